//! What a pipeline file means for a cluster: whether it can run as one, and each task's sources and sinks.
//!
//! A cluster shares out work by Kafka's partitions, so this is the one module that knows about Kafka sources.

use std::collections::BTreeMap;
use std::time::Duration;

use tidemill_connectors::folder::FolderDestination;
use tidemill_connectors::kafka::{Share, Topic};
use tidemill_core::limits::Caps;
use tidemill_core::plan::{SinkPlan, SourcePlan};
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_runtime::shuffle::Stages;

use crate::Pipeline;
use crate::sinks::Output;

const FAILOVER_AFTER: Duration = Duration::from_secs(10);
/// librdkafka refuses a session timeout that is longer than its maximum interval between polls.
const FAILOVER_AFTER_MAX: Duration = Duration::from_secs(300);

impl Pipeline {
    pub fn is_meant_for_cluster(&self) -> bool {
        self.file.cluster.is_some()
    }

    pub fn failover_after(&self) -> Duration {
        self.file.cluster.as_ref().and_then(|table| table.failover_after).map_or(FAILOVER_AFTER, |span| span.0)
    }

    pub fn standbys(&self) -> usize {
        self.file.cluster.as_ref().and_then(|table| table.standbys).unwrap_or(1) as usize
    }

    /// Refuses a pipeline that needs something that only one machine has.
    pub fn check_for_cluster(&self) -> Result<()> {
        let refuse = |key: &str, why: &str| Err(self.document.mistake_by_key(&format!("{key}: {why}")));
        if let Some((name, _)) = self.file.sources.iter().find(|(_, table)| table.kafka.is_none()) {
            let why = "a cluster reads only Kafka, whose partitions its hosts can share out and take over; load this \
                       input into a topic, or run without `--cluster`";
            return refuse(&format!("sources.{}.path", name.0), why);
        }
        if !self.checkpoints()?.is_remote() {
            let why = "a cluster's hosts take each other's tasks over from an object store that all of them reach; \
                       give [checkpoints] a `url` such as \"s3://bucket/job\"";
            return refuse("checkpoints.url", why);
        }
        if !(Duration::from_secs(1)..=FAILOVER_AFTER_MAX).contains(&self.failover_after()) {
            return refuse(
                "cluster.failover_after",
                "give from \"1s\" to \"5m\"; most brokers allow no less than \"6s\"",
            );
        }
        if !(1..=2).contains(&self.standbys()) {
            return refuse("cluster.standbys", "give 1 or 2; for none, run the hosts without `--standby`");
        }
        let Some(local) = self.shared_outputs()?.into_iter().find(|output| !output.destination.is_shared()) else {
            return Ok(());
        };
        let why = "a task that moves to another host could not go on writing there; in a cluster, write to `kafka`, \
                   `postgres` or an object-store URL";
        refuse(&format!("{}.path", local.key), why)
    }

    pub fn stages(&self, graph: &Graph) -> Stages {
        let moved = self.file.operators.iter().filter(|(_, table)| table.repartition);
        // A part's key is made by the part before it, so it says nothing of which task has the record.
        let parts = graph.operators.iter().filter(|node| node.is_keyed() && self.is_part(&node.plan.name));
        let moved = moved.map(|(name, _)| &*name.0).chain(parts.map(|node| &*node.plan.name));
        Stages::split(graph, &moved.collect::<Vec<_>>())
    }

    pub fn count_tasks(&self, stages: &Stages, partitions: &BTreeMap<String, u32>) -> Result<u32> {
        stages.count_tasks(partitions).map_err(|error| self.document.mistake_by_key(&error.to_string()))
    }

    /// The sources' topics, by source name.
    pub fn topics(&self) -> Result<BTreeMap<String, Topic>> {
        let tables = self.file.sources.iter().filter_map(|(name, table)| Some((&name.0, table.kafka.as_ref()?)));
        let topics = tables.map(|(name, kafka)| {
            let mistake = |(key, why)| self.document.mistake_by_key(&format!("sources.{name}{key}: {why}"));
            Ok::<_, Error>((name.clone(), kafka.topic().map_err(mistake)?))
        });
        topics.collect()
    }

    pub fn task_sources(
        &self,
        share_of: impl Fn(&str) -> Share,
        caps_of: impl Fn(&str) -> Caps,
    ) -> Result<Vec<SourcePlan>> {
        let sources = self.file.sources.iter();
        sources.map(|(name, table)| self.source(&name.0, table, caps_of(&name.0), share_of(&name.0))).collect()
    }

    /// Like `outputs`, but the dead letters default to a folder beside the checkpoints.
    pub(crate) fn shared_outputs(&self) -> Result<Vec<Output>> {
        let mut outputs = self.outputs()?;
        if self.file.errors.has_default_target() {
            let dead = outputs.last_mut().expect("the dead letters come last");
            dead.destination = Box::new(FolderDestination::new(self.checkpoints()?.join("dead-letters")));
        }
        Ok(outputs)
    }

    /// For a fresh start: deletes the remote output of a single-host run, and that of the cluster with this tag.
    pub fn clear_folders(&self, tag: Option<&str>) -> Result<()> {
        self.shared_outputs()?.iter().try_for_each(|output| output.destination.clear_remote_data(tag))
    }

    /// Shows readers whatever output the job's earlier processes have kept back.
    pub fn flush_folders(&self) -> Result<()> {
        self.shared_outputs()?.iter().try_for_each(|output| output.destination.flush_remote_data())
    }

    /// The outputs of one task. Each `writer` gets its own transactional id or folder.
    pub fn task_outputs(&self, writer: &str, sinks: &[SinkPlan]) -> Result<Vec<Output>> {
        let mut outputs = self.with_schemas(self.shared_outputs()?, sinks)?;
        for output in &mut outputs {
            output.destination.set_writer(writer);
        }
        Ok(outputs)
    }
}
