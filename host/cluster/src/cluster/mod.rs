//! A cluster as the object store has it: its spec and checkpoints, its hosts' reports and its savepoint leases.
//!
//! Hosts and commands both work through `Cluster`. Nothing here runs a task.

mod cut;
mod lease;
mod loans;
pub(crate) mod repair;
pub(crate) mod report;
mod savepoint;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rayon::prelude::*;
use tidemill_core::record::Ledger;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Pipeline;
use tidemill_pipeline::queries::KnownTables;
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::retire;
use tidemill_runtime::saved::{Piece, sum_up};
use tidemill_storage::{Manifest, Saved, Store};

pub(crate) use self::lease::Lease;
pub use self::lease::LeaseLevel;
pub use self::repair::ClusterRepair;
use crate::broker::TopicAdmin;
use crate::spec::ClusterSpec;
use crate::topics::InternalTopics;

#[derive(Clone)]
pub struct Cluster {
    spec: ClusterSpec,
    /// `root` is the pipeline's `[checkpoints]` store, and `own` is this cluster's folder in it.
    root: Store,
    own: Store,
}

impl Cluster {
    /// The cluster that a pipeline's job runs as, if it does.
    pub fn of(pipeline: &Pipeline) -> Result<Option<Self>> {
        Self::latest(pipeline)?.map_or(Ok(None), |last| last.if_current(pipeline.name()))
    }

    /// The most recent cluster in the pipeline's store, even if it is decommissioned or belongs to another job.
    pub fn latest(pipeline: &Pipeline) -> Result<Option<Self>> {
        let place = pipeline.checkpoints()?;
        if !place.is_remote() {
            return Ok(None);
        }
        let root = place.open()?;
        Ok(ClusterSpec::latest(&root)?.map(|spec| Self::new(spec, &root)))
    }

    /// The column types of a pipeline's job, whether it runs as a cluster or on one host.
    pub fn known_tables_of_job(pipeline: &Pipeline) -> Result<KnownTables> {
        let cluster = if pipeline.has_queries() { Self::of(pipeline)? } else { None };
        cluster.map_or_else(|| pipeline.known_tables(), |cluster| cluster.known_tables())
    }

    /// The column types in the tasks' last checkpoints, or else those at bootstrap.
    pub(crate) fn known_tables(&self) -> Result<KnownTables> {
        let mut known = KnownTables::default();
        self.pieces(0..self.spec.tasks)?.iter().try_for_each(|piece| known.add(&piece.saved))?;
        Ok(known.or(&self.spec.tables))
    }

    pub fn tag(&self) -> String {
        self.spec.tag()
    }

    /// Returns `None` if the cluster is decommissioned. Fails if it is live and belongs to another job.
    pub fn if_current(&self, job: &str) -> Result<Option<Self>> {
        let Self { spec, root, .. } = self;
        if spec.job != job && !spec.is_decommissioned {
            return Err(Error::Refused(format!(
                "the checkpoints in {} belong to the job `{}`; use that name, or give this job a `url` of its own \
                 under [checkpoints]",
                root.label, spec.job
            )));
        }
        Ok((!spec.is_decommissioned).then(|| self.clone()))
    }

    fn new(spec: ClusterSpec, root: &Store) -> Self {
        Self { own: root.within(&format!("cluster/{}", spec.tag())), root: root.clone(), spec }
    }

    pub(crate) fn check_current(&self) -> Result<()> {
        if self.spec.is_latest(&self.root)? {
            return Ok(());
        }
        Err(Error::Refused("the job has been restored or started afresh elsewhere, so this host stops".into()))
    }

    pub(crate) fn spec(&self) -> &ClusterSpec {
        &self.spec
    }

    /// Names the job's checkpoint store, for messages.
    pub(crate) fn store_label(&self) -> &str {
        &self.root.label
    }

    /// This cluster's folder in the store.
    pub(crate) fn folder(&self) -> &Store {
        &self.own
    }

    pub(crate) fn checkpoints(&self, task: u32, stage: usize) -> Store {
        self.own.within(&self.spec.stage_name(stage)).of_task(task)
    }

    /// The ledger of dead letters, as of the tasks' last checkpoints.
    pub fn ledger(&self) -> Result<Ledger> {
        Ok(sum_up(&self.pieces(0..self.spec.tasks)?).dead_letters)
    }

    /// The last checkpoint of each stage of these tasks, by task and then stage. Skips stages that have none.
    pub(crate) fn pieces(&self, tasks: impl Iterator<Item = u32>) -> Result<Vec<Piece>> {
        let all: Vec<_> = tasks.flat_map(|task| (0..self.spec.stages()).map(move |stage| (task, stage))).collect();
        let piece = |(task, stage)| {
            Ok(Saved::latest(&self.checkpoints(task, stage))?.map(|saved| Piece { task, stage, saved }))
        };
        all.into_par_iter().map(piece).filter_map(Result::transpose).collect()
    }

    /// Deletes what this cluster replaces, and creates its topics.
    ///
    /// Every host does this, because the host that wrote the spec may have crashed right afterwards.
    pub(crate) fn finish_bootstrap(&mut self, topics: &InternalTopics<'_>, is_bootstrapper: bool) -> Result<()> {
        if let Some(former) = self.spec.predecessor(&self.root)? {
            Self::new(former, &self.root).delete_data(Some(topics.admin()))?;
        }
        // Only after the spec is written, so that a crash never leaves the job in neither place.
        self.retire_single(is_bootstrapper)?;
        topics.create(&self.spec)?;
        // Someone may have changed the topics' settings since the bootstrap.
        self.spec.message_bytes_max = topics.find_message_bytes_max(&self.spec)?;
        Ok(())
    }

    /// Ends the cluster, after its job has been restored or started afresh on one host.
    pub fn decommission(&self, pipeline: &Pipeline, fresh: bool) -> Result<()> {
        if !fresh {
            pipeline.flush_folders()?;
        }
        self.mark_decommissioned()?;
        if fresh {
            pipeline.clear_folders(Some(&self.tag()))?;
        }
        pipeline.clear_hosts();
        Ok(())
    }

    fn mark_decommissioned(&self) -> Result<()> {
        ClusterSpec { number: self.spec.number + 1, is_decommissioned: true, ..self.spec.clone() }.create(&self.root)
    }

    /// Fences and deletes the single-host job that this cluster replaces. Other hosts may be doing the same.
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

    /// Deletes the checkpoints and topics of a cluster that has been decommissioned or replaced.
    ///
    /// With no `admin`, or if a topic cannot be deleted, a warning names the topic instead.
    pub fn delete_data(&self, admin: Option<&dyn TopicAdmin>) -> Result<()> {
        let (manifests, rest): (Vec<_>, Vec<_>) =
            self.own.list("")?.into_iter().partition(|path| path.contains("/manifests/"));
        if manifests.is_empty() && rest.is_empty() {
            return Ok(());
        }
        // Delete the manifests first: without them, a suspended host that wakes up cannot publish anything.
        manifests.par_iter().try_for_each(|path| self.own.delete(path))?;
        let shuffles = (0..self.spec.layout.shuffles.len()).map(|index| self.spec.shuffle_topic(index));
        for name in shuffles.chain([self.spec.task_topic()]) {
            if admin.is_none_or(|admin| admin.delete(&name).is_err()) {
                tracing::warn!("the topic {name} is no longer used, and can be deleted");
            }
        }
        rest.par_iter().try_for_each(|path| self.own.delete(path))
    }
}
