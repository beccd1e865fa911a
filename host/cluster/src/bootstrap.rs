//! How a job becomes a cluster, becomes another, or goes back to one host.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use tidemill_connectors::Location;
use tidemill_connectors::kafka::Shape;
use tidemill_core::connector::Outages;
use tidemill_core::error::list_names;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Pipeline;
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::{needs_rewind, retire};
use tidemill_runtime::saved::sum_up;
use tidemill_runtime::upgrade::check_upgrade;
use tidemill_storage::{Manifest, Saved, SinkRecord, Snapshot, Store};
use uuid::Uuid;

use crate::spec::{ClusterSpec, FORMAT, Restored};
use crate::{Cluster, Version};

/// What `run` was asked to start from.
pub struct Bootstrap<'a> {
    pub fresh: bool,
    pub savepoint: Option<(&'a Saved, Location)>,
    pub rewind: bool,
}

fn partitions(shapes: &BTreeMap<String, Shape>) -> BTreeMap<String, u32> {
    shapes.iter().map(|(source, shape)| (source.clone(), shape.ends.len() as u32)).collect()
}

impl Bootstrap<'_> {
    /// Gives the cluster that a host is to join, which it first founds if need be.
    pub fn enter(&self, version: &Version, shapes: &BTreeMap<String, Shape>, outages: &Outages) -> Result<Cluster> {
        let (pipeline, root) = (&version.pipeline, version.pipeline.open_checkpoints()?);
        let last = Cluster::latest(pipeline)?;
        let number = last.as_ref().map_or(1, |last| last.spec.number + 1);
        let (mut cluster, is_bootstrapper) = match last.map_or(Ok(None), |last| last.if_current(pipeline.name()))? {
            Some(current) if self.joins(&current.spec, version) => (current, false),
            former => {
                let mut spec = self.draw_up(number, version, shapes, former.as_ref(), &root)?;
                // Before the founding too, since the brokers may refuse.
                spec.message_bytes_max = version.rehearse_topics(&spec, outages)?;
                self.found(&spec, former.as_ref(), &root, pipeline)?
            }
        };
        cluster.spec.check_layout(&version.layout)?;
        if let Some((_, place)) = &self.savepoint {
            tracing::info!(
                "the cluster began from the savepoint {place}; a task that has a checkpoint goes on from that"
            );
        }
        // By every host, since the founder may have been cut short.
        cluster.predecessor()?.map_or(Ok(()), |former| former.clear_away(pipeline))?;
        // Only now, so that a crash leaves the job somewhere.
        cluster.retire_single(is_bootstrapper)?;
        version.create_topics(&cluster.spec, outages)?;
        // Someone may have changed it since the founding.
        cluster.spec.message_bytes_max = version.find_message_bytes_max(&cluster.spec, outages)?;
        Ok(cluster)
    }

    fn joins(&self, spec: &ClusterSpec, version: &Version) -> bool {
        let is_redrawn = self.rewind && self.savepoint.is_some() && spec.layout != version.layout;
        !self.fresh && self.descends(spec) && !is_redrawn
    }

    /// Of hosts that start together, one founds it and the others join. Tells whether this is the one.
    fn found(
        &self,
        spec: &ClusterSpec,
        former: Option<&Cluster>,
        root: &Store,
        pipeline: &Pipeline,
    ) -> Result<(Cluster, bool)> {
        let is_bootstrapper = match spec.create(root) {
            Err(Error::Fenced) => false,
            created => created.map(|()| true)?,
        };
        if is_bootstrapper && self.fresh {
            pipeline.clear_folders(former.map(Cluster::tag).as_deref())?;
        }
        let Some(founded) = Cluster::of(pipeline)?.filter(|founded| self.descends(&founded.spec)) else {
            let why = "another host has meanwhile founded the cluster, and not from this savepoint. Stop it, and give \
                       every host the same `--from-savepoint`";
            return Err(Error::Refused(why.into()));
        };
        Ok((founded, is_bootstrapper))
    }

    /// Whether it is from the savepoint, if one was given. A supervisor may repeat a restore.
    fn descends(&self, spec: &ClusterSpec) -> bool {
        let origin = spec.restored.as_ref().map(|restored| restored.owner);
        self.savepoint.as_ref().is_none_or(|(saved, _)| origin == Some(saved.manifest.owner))
    }

    /// Whatever can refuse the new cluster comes here, since founding it deletes what was there.
    fn draw_up(
        &self,
        number: u64,
        version: &Version,
        shapes: &BTreeMap<String, Shape>,
        former: Option<&Cluster>,
        root: &Store,
    ) -> Result<ClusterSpec> {
        let (pipeline, partitions) = (&version.pipeline, partitions(shapes));
        let tasks = pipeline.count_tasks(&version.stages, &partitions)?;
        // First, since it is slow, and what follows should still hold at the founding.
        self.savepoint.as_ref().map_or(Ok(()), |(saved, _)| check_savepoint(saved, version))?;
        former.map_or(Ok(()), |former| self.check_may_replace(former))?;
        let single = root.latest()?;
        if let Some(single) = &single {
            self.check_may_replace_single(single, root, pipeline)?;
        }
        let saved = self.savepoint.iter().map(|(saved, _)| &saved.manifest.snapshot.sinks);
        let mut sinks = single.iter().map(|single| &single.snapshot.sinks).chain(saved).find(|sinks| !sinks.is_empty());
        sinks = sinks.or(former.map(|former| &former.spec.sinks));
        Ok(ClusterSpec {
            format: FORMAT,
            number,
            id: Uuid::new_v4(),
            job: pipeline.name().into(),
            is_decommissioned: false,
            tasks,
            partitions,
            replicas: shapes.values().next().expect("a pipeline has a source").replicas,
            message_bytes_max: None,
            layout: version.layout.clone(),
            replaces: single.as_ref().map(|single| single.snapshot.lineage),
            restored: self.savepoint.as_ref().map(|(saved, place)| Restored {
                savepoint: place.clone(),
                owner: saved.manifest.owner,
                drop_state: version.drop_state.clone(),
            }),
            sinks: sinks.into_iter().flatten().map(|sink| SinkRecord { staged: None, ..sink.clone() }).collect(),
        })
    }

    fn check_rewind(&self, stored: impl FnOnce() -> Result<Snapshot>) -> Result<()> {
        match &self.savepoint {
            Some((saved, _)) if !self.fresh && !self.rewind && stored()?.has_output_since(&saved.manifest.snapshot) => {
                Err(needs_rewind())
            }
            _ => Ok(()),
        }
    }

    fn check_may_replace_single(&self, single: &Manifest, root: &Store, pipeline: &Pipeline) -> Result<()> {
        if single.job != pipeline.name() {
            return Err(Error::Refused(format!(
                "the checkpoints in {} belong to the job `{}`; give this one a `url` of its own",
                root.label, single.job
            )));
        }
        if !self.fresh && self.savepoint.is_none() && !single.snapshot.is_blank() {
            return Err(Error::Refused(format!(
                "{} has this job's checkpoints from one host. To carry its state over, stop it, take `tidemill \
                 savepoint --to URL`, and run `--cluster --from-savepoint URL`; `--fresh` starts over",
                root.label
            )));
        }
        self.check_rewind(|| Ok(single.snapshot.clone()))
    }

    /// Refuses a start that would take a cluster's place, unless that is meant and is safe.
    pub fn check_may_replace(&self, cluster: &Cluster) -> Result<()> {
        if !self.fresh && self.savepoint.is_none() {
            return Err(Error::Refused(format!(
                "this job runs as a cluster, from {}; add `--cluster` to join it. To go back to one host, run `tidemill \
                 stop --savepoint URL`, and then `run --from-savepoint URL`",
                cluster.root.label
            )));
        }
        let hosts = cluster.reports()?;
        if !hosts.is_empty() {
            return Err(Error::Refused(format!(
                "the job's cluster is still running, on {}. Stop every host first, and allow `failover_after` for any \
                 that was killed; a host that is to join it needs only `--cluster`",
                list_names(hosts.iter().map(|report| &report.host.name))
            )));
        }
        self.check_rewind(|| {
            Ok(Snapshot { lineage: cluster.spec.id, ..sum_up(&cluster.pieces(0..cluster.spec.tasks)?) })
        })
    }
}

fn check_savepoint(saved: &Saved, version: &Version) -> Result<()> {
    let (snapshot, place) = (&saved.manifest.snapshot, &saved.store.label);
    snapshot.check_whole()?;
    if snapshot.is_finished() {
        return Err(Error::Refused(format!(
            "{place} is of a job that has finished, so it can take no more input; take one of a job that was run with \
             `--until-idle` or stopped"
        )));
    }
    if let Some(owed) = snapshot.sinks.iter().find(|sink| sink.staged.is_some()) {
        return Err(Error::Refused(format!(
            "{place} is of a job that broke off, and may still owe output to {}; run it on one host, stop it, and take \
             another savepoint",
            owed.target
        )));
    }
    check_upgrade(snapshot, &version.graph, &version.drop_state)?;
    saved.verify().into_iter().next().map_or(Ok(()), Err)
}

impl Cluster {
    /// Ends it, now that its job has been restored or started afresh on one host.
    pub fn decommission(&self, pipeline: &Pipeline, fresh: bool) -> Result<()> {
        ClusterSpec { number: self.spec.number + 1, is_decommissioned: true, ..self.spec.clone() }
            .create(&self.root)?;
        if fresh {
            pipeline.clear_folders(Some(&self.tag()))?;
        }
        pipeline.clear_hosts();
        Ok(())
    }

    /// Ends the job that one host ran there before. Other hosts may be at the same work.
    fn retire_single(&self, is_bootstrapper: bool) -> Result<()> {
        let is_replaced = |Manifest { snapshot, .. }: &Manifest| {
            // Any other lineage may be the job on its way back to one host.
            (is_bootstrapper || Some(snapshot.lineage) == self.spec.replaces)
                && (!snapshot.operators.is_empty() || !snapshot.is_blank())
        };
        while let Some(single) = self.root.latest()?.filter(is_replaced) {
            match retire(&self.root, &single, Arc::new(RocksDb)) {
                Ok(()) | Err(Error::Fenced) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Deletes its checkpoints and topics, once it has been dissolved or replaced.
    pub fn clear_away(&self, pipeline: &Pipeline) -> Result<()> {
        let (manifests, rest): (Vec<_>, Vec<_>) =
            self.own.list("")?.into_iter().partition(|path| path.contains("/manifests/"));
        if manifests.is_empty() && rest.is_empty() {
            return Ok(());
        }
        // Without these a host that was frozen can publish nothing.
        manifests.par_iter().try_for_each(|path| self.own.delete(path))?;
        let brokers = pipeline.topics()?.into_values().next();
        let shuffles = (0..self.spec.layout.shuffles.len()).map(|index| self.spec.shuffle_topic(index));
        for name in shuffles.chain([self.spec.task_topic()]) {
            if brokers.as_ref().is_none_or(|topic| topic.sibling(&name).delete().is_err()) {
                tracing::warn!("the topic {name} is no longer used, and can be deleted");
            }
        }
        rest.par_iter().try_for_each(|path| self.own.delete(path))
    }
}
