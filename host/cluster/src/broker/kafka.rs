//! Implements the broker traits with Kafka's admin API and a consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidemill_connectors::kafka::{Change, CreateTopic, Membership, Topic};
use tidemill_core::Result;
use tidemill_core::connector::Outages;
use tidemill_pipeline::Pipeline;

use super::{
    GroupMember, Rebalance, RebalanceListener, SourceTopics, TaskAssigner, TopicAdmin, TopicSettings, TopicSpec,
};

/// A broker may not yet know of a topic that was just created.
const DESCRIBE_TRIES: u64 = 3;

/// The brokers that hold a cluster's internal topics: those of the pipeline's first Kafka source by name.
pub struct Kafka {
    /// Supplies the brokers' addresses and the login.
    source: Topic,
}

impl Kafka {
    /// Returns `None` if the pipeline has no Kafka source. Does not connect.
    pub fn of(pipeline: &Pipeline) -> Result<Option<Self>> {
        Ok(pipeline.topics()?.into_values().next().map(|source| Self { source }))
    }

    /// Describes each source's topic, on that source's own brokers. The pipeline must have a Kafka source.
    pub fn describe_sources(pipeline: &Pipeline, outages: &Outages) -> Result<SourceTopics> {
        let mut partitions = BTreeMap::new();
        let mut end_offsets = BTreeMap::new();
        let mut replicas = None;
        for (source, topic) in pipeline.topics()? {
            let layout = outages.retry(|| topic.layout())?;
            end_offsets.extend((0..).zip(&layout.ends).map(|(partition, end)| (topic.partition_name(partition), *end)));
            partitions.insert(source, layout.ends.len() as u32);
            replicas.get_or_insert(layout.replicas);
        }
        Ok(SourceTopics { partitions, replicas: replicas.expect("a pipeline has a source"), end_offsets })
    }
}

fn creation<'a>(spec: &TopicSpec<'a>) -> CreateTopic<'a> {
    CreateTopic { partitions: spec.partitions, replicas: spec.replicas, choices: spec.choices }
}

impl TopicAdmin for Kafka {
    fn validate<'a>(&self, topic: &str, spec: &TopicSpec<'a>) -> Result<&'a TopicSettings> {
        self.source.sibling(topic).validate_creation(&creation(spec))
    }

    fn create(&self, topic: &str, spec: &TopicSpec<'_>) -> Result<()> {
        self.source.sibling(topic).create(&creation(spec))
    }

    fn settings(&self, topic: &str) -> Result<Option<TopicSettings>> {
        self.source.sibling(topic).settings(DESCRIBE_TRIES)
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.source.sibling(topic).delete()
    }
}

impl TaskAssigner for Kafka {
    fn join(
        &self,
        task_topic: &str,
        session_timeout: Duration,
        listener: RebalanceListener,
    ) -> Result<Arc<dyn GroupMember>> {
        let on_change = move |change| {
            listener(match change {
                Change::Assigned(tasks) => Rebalance::Assigned(tasks),
                Change::Revoked(tasks) => Rebalance::Revoked(tasks),
                Change::Lost => Rebalance::Lost,
            })
        };
        Ok(Arc::new(Membership::join(&self.source.sibling(task_topic), session_timeout, on_change)?))
    }
}

impl GroupMember for Membership {
    fn poll(&self, wait: Duration) -> Result<()> {
        Membership::poll(self, wait)
    }

    fn is_confirmed(&self, task: u32) -> bool {
        Membership::is_confirmed(self, task)
    }
}
