//! Decides whether a starting host joins the job's cluster or creates a new one, and refuses an unsafe start.

use std::collections::BTreeMap;

use rayon::prelude::*;
use tidemill_connectors::Location;
use tidemill_core::connector::Outages;
use tidemill_core::error::list_names;
use tidemill_core::{Error, Result};
use tidemill_pipeline::queries::KnownTables;
use tidemill_pipeline::{Pipeline, stores};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::needs_rewind;
use tidemill_runtime::saved::{restore, sum_up};
use tidemill_runtime::upgrade::check_upgrade;
use tidemill_storage::{Manifest, Saved, SinkRecord, Snapshot, Store};
use uuid::Uuid;

use crate::broker::{SourceTopics, TopicAdmin};
use crate::cluster::Cluster;
use crate::spec::{ClusterSpec, Division, FORMAT, Restored};
use crate::topics::InternalTopics;
use crate::version::Version;

const CHECK_MEMORY_BYTES: usize = 64 << 20;

/// What `run` was asked to start from.
pub struct Bootstrap<'a> {
    pub fresh: bool,
    pub savepoint: Option<(&'a Saved, Location)>,
    pub rewind: bool,
}

impl Bootstrap<'_> {
    /// The column types to plan with before the host has joined a cluster.
    pub fn known_tables(&self, pipeline: &Pipeline) -> Result<KnownTables> {
        match &self.savepoint {
            Some((saved, _)) => KnownTables::of(saved),
            None if self.fresh => Ok(KnownTables::default()),
            None => Cluster::known_tables_of_job(pipeline),
        }
    }

    /// Returns the cluster that this host is to join, creating it first if need be.
    pub fn join_or_create(
        &self,
        version: &Version,
        sources: &SourceTopics,
        admin: &dyn TopicAdmin,
        outages: &Outages,
    ) -> Result<Cluster> {
        let topics = InternalTopics::new(admin, version.graph().plan.caps, outages);
        let pipeline = version.pipeline();
        let root = version.pipeline().open_checkpoints()?;
        let last = Cluster::latest(pipeline)?;
        let number = last.as_ref().map_or(1, |last| last.spec().number + 1);
        let (mut cluster, is_bootstrapper) = match last.map_or(Ok(None), |last| last.if_current(pipeline.name()))? {
            Some(current) if self.joins(current.spec(), version) => (current, false),
            former => {
                let mut spec = self.draft_spec(number, version, sources, former.as_ref(), &root)?;
                // Validate before the spec is written, since the brokers may refuse the topics.
                spec.message_bytes_max = topics.validate(&spec)?;
                self.create_cluster(&spec, former.as_ref(), &root, pipeline)?
            }
        };
        cluster.spec().check_layout(version.layout())?;
        if let Some((_, place)) = &self.savepoint {
            tracing::info!(
                "the cluster began from the savepoint {place}; a task that has a checkpoint goes on from that"
            );
        }
        cluster.finish_bootstrap(&topics, is_bootstrapper)?;
        Ok(cluster)
    }

    fn joins(&self, spec: &ClusterSpec, version: &Version) -> bool {
        let has_new_layout = self.rewind && self.savepoint.is_some() && spec.layout != *version.layout();
        !self.fresh && self.descends(spec) && !has_new_layout
    }

    /// Writes the spec. If hosts start together, one succeeds and the others join its cluster.
    ///
    /// The flag is true on the host that succeeded.
    fn create_cluster(
        &self,
        spec: &ClusterSpec,
        former: Option<&Cluster>,
        root: &Store,
        pipeline: &Pipeline,
    ) -> Result<(Cluster, bool)> {
        if !self.fresh {
            pipeline.flush_folders()?;
        }
        let is_bootstrapper = match spec.create(root) {
            Err(Error::Fenced) => false,
            created => created.map(|()| true)?,
        };
        if is_bootstrapper && self.fresh {
            pipeline.clear_folders(former.map(Cluster::tag).as_deref())?;
        }
        let Some(created) = Cluster::of(pipeline)?.filter(|created| self.descends(created.spec())) else {
            let why = "another host has meanwhile created the cluster, and not from this savepoint. Stop it, and give \
                       every host the same `--from-savepoint`";
            return Err(Error::Refused(why.into()));
        };
        Ok((created, is_bootstrapper))
    }

    /// Whether the cluster began from the given savepoint, or none was given. A supervisor may repeat a restore.
    fn descends(&self, spec: &ClusterSpec) -> bool {
        let origin = spec.restored.as_ref().map(|restored| restored.owner);
        self.savepoint.as_ref().is_none_or(|(saved, _)| origin == Some(saved.manifest.owner))
    }

    /// Builds the new cluster's spec. Every check belongs here, since creating the cluster deletes what it replaces.
    fn draft_spec(
        &self,
        number: u64,
        version: &Version,
        sources: &SourceTopics,
        former: Option<&Cluster>,
        root: &Store,
    ) -> Result<ClusterSpec> {
        let pipeline = version.pipeline();
        let partitions = sources.partitions.clone();
        let tasks = pipeline.count_tasks(version.stages(), &partitions)?;
        let same_division =
            self.savepoint.as_ref().and_then(|(saved, _)| find_same_division(saved, version, &partitions));
        // Check the savepoint first: that is slow, and the later checks should still hold when the spec is written.
        if let Some((saved, _)) = &self.savepoint {
            let replaces_state = former.is_some() || root.latest()?.is_some_and(|single| !single.snapshot.is_blank());
            check_savepoint(saved, version, replaces_state)?;
            if replaces_state && same_division.is_none() {
                check_no_key_twice(saved)?;
            }
        }
        former.map_or(Ok(()), |former| self.check_may_replace(former))?;
        let single = root.latest()?;
        if let Some(single) = &single {
            self.check_may_replace_single(single, root, pipeline)?;
        }
        let saved = self.savepoint.iter().map(|(saved, _)| &saved.manifest.snapshot.sinks);
        let mut sinks = single.iter().map(|single| &single.snapshot.sinks).chain(saved).find(|sinks| !sinks.is_empty());
        sinks = sinks.or(former.map(|former| &former.spec().sinks));
        Ok(ClusterSpec {
            format: FORMAT,
            number,
            id: Uuid::new_v4(),
            job: pipeline.name().into(),
            is_decommissioned: false,
            tasks,
            partitions,
            replicas: sources.replicas,
            message_bytes_max: None,
            layout: version.layout().clone(),
            replaces: single.as_ref().map(|single| single.snapshot.lineage),
            restored: self.savepoint.as_ref().map(|(saved, place)| Restored {
                savepoint: place.clone(),
                owner: saved.manifest.owner,
                drop_state: version.drop_state().to_vec(),
                same_division,
            }),
            sinks: sinks.into_iter().flatten().map(|sink| SinkRecord { staged: None, ..sink.clone() }).collect(),
            tables: KnownTables::in_graph(version.graph()),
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

    /// Refuses to replace a cluster unless the user asked for that and it is safe.
    pub fn check_may_replace(&self, cluster: &Cluster) -> Result<()> {
        if !self.fresh && self.savepoint.is_none() {
            return Err(Error::Refused(format!(
                "this job runs as a cluster, from {}; add `--cluster` to join it. To go back to one host, run `tidemill \
                 stop --savepoint URL`, and then `run --from-savepoint URL`",
                cluster.store_label()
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
            Ok(Snapshot { lineage: cluster.spec().id, ..sum_up(&cluster.pieces(0..cluster.spec().tasks)?) })
        })
    }
}

/// The division of the savepoint's cluster, if every key and operator stays where it was.
fn find_same_division(saved: &Saved, version: &Version, partitions: &BTreeMap<String, u32>) -> Option<Division> {
    let parts = saved.manifest.snapshot.parts.as_ref()?;
    let division: Division = serde_json::from_value(parts.division.clone()).ok()?;
    let has_moved = |name: &String| {
        let old = parts.stages.iter().position(|operators| operators.contains(name));
        old.is_some_and(|old| old != version.stages().stage_of(name))
    };
    let is_same = division.layout == *version.layout()
        && division.partitions == *partitions
        && !version.graph().plan.operators.iter().any(|operator| has_moved(&operator.name));
    is_same.then_some(division)
}

/// Merges the state whose keys were placed by a topic's producers. A task would find a key that is in two parts only
/// once the old cluster is gone.
fn check_no_key_twice(saved: &Saved) -> Result<()> {
    let mut snapshot = saved.manifest.snapshot.clone();
    let Some(parts) = &mut snapshot.parts else { return Ok(()) };
    parts.list.retain(|part| !part.is_hashed);
    let folder = stores::scratch()?;
    restore(&saved.store, &snapshot, &RocksDb, folder.path(), CHECK_MEMORY_BYTES).map(drop)
}

/// Each task verifies what it downloads. But if the new cluster `replaces_state`, damage must be found before that state
/// is deleted, so this reads all of the savepoint.
fn check_savepoint(saved: &Saved, version: &Version, replaces_state: bool) -> Result<()> {
    let snapshot = &saved.manifest.snapshot;
    let place = &saved.store.label;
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
    check_upgrade(snapshot, version.graph(), version.drop_state())?;
    if replaces_state {
        return saved.verify().into_iter().next().map_or(Ok(()), Err);
    }
    let check_lengths = |part: &Saved| part.store.check_lengths(&Vec::from_iter(part.manifest.snapshot.objects()));
    saved.parts()?.par_iter().try_for_each(check_lengths)
}
