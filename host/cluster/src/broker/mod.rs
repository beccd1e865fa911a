//! What the coordinator needs from a message broker: topics of its own, and a group that assigns tasks to hosts.
//!
//! Records do not pass through these traits. They go through `Source`, `Sink` and `ShuffleWriter`.

mod kafka;
#[cfg(test)]
pub(crate) mod memory;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidemill_core::Result;

pub use self::kafka::Kafka;

/// A topic's settings by name, such as `max.message.bytes`.
pub type TopicSettings = BTreeMap<String, String>;

/// How to create a topic.
pub struct TopicSpec<'a> {
    pub partitions: u32,
    pub replicas: i32,
    /// Alternative settings, the best first. The first that the broker's policy allows is used.
    pub choices: &'a [TopicSettings],
}

/// A pipeline's source topics, as they were when the host started.
pub struct SourceTopics {
    /// The partition count of each source.
    pub partitions: BTreeMap<String, u32>,
    /// The replication factor of the first source by name.
    pub replicas: i32,
    /// The end offset of each partition, by the name that checkpoints give the partition.
    pub end_offsets: BTreeMap<String, u64>,
}

/// Manages the cluster's internal topics.
///
/// Several hosts may make the same call at once, and any call may be repeated. `Error::Unavailable` means that a retry
/// may succeed; any other error is permanent.
pub trait TopicAdmin {
    /// Returns the settings that `create` would choose, or the error that it would give. Creates nothing.
    fn validate<'a>(&self, topic: &str, spec: &TopicSpec<'a>) -> Result<&'a TopicSettings>;

    /// Creates the topic, and returns once it is visible. An existing topic is left as it is.
    fn create(&self, topic: &str, spec: &TopicSpec<'_>) -> Result<()>;

    /// Returns the topic's current settings, or `None` if the broker does not show them to this user.
    fn settings(&self, topic: &str) -> Result<Option<TopicSettings>>;

    /// Deletes the topic. Succeeds if there is no such topic.
    fn delete(&self, topic: &str) -> Result<()>;
}

/// A change to the tasks that are assigned to one host.
#[derive(Debug, PartialEq, Eq)]
pub enum Rebalance {
    /// These tasks are added to those that the host has.
    Assigned(Vec<u32>),
    /// These tasks go to other hosts once the listener returns, so the listener can checkpoint them first.
    Revoked(Vec<u32>),
    /// The group has expelled the host, so all of its tasks may already run elsewhere.
    Lost,
}

pub type RebalanceListener = Box<dyn Fn(Rebalance) + Send + Sync>;

/// Assigns each task to at most one member of a group.
///
/// An expelled host may not know it yet, so two hosts can run one task for a while. Fencing in the checkpoint store,
/// not the assignment, is what keeps the task's state and output correct.
pub trait TaskAssigner: Send + Sync {
    /// Joins the group that shares `task_topic`, which must exist and has one partition for each task.
    ///
    /// A member that the broker has not heard from for `session_timeout` is expelled, and then rejoins by itself.
    fn join(
        &self,
        task_topic: &str,
        session_timeout: Duration,
        listener: RebalanceListener,
    ) -> Result<Arc<dyn GroupMember>>;
}

/// One host's membership of a group. Dropping it leaves the group, which may block and may call the listener.
pub trait GroupMember: Send + Sync {
    /// Waits up to `wait` for changes, and calls the listener on this thread. An outage is not an error.
    fn poll(&self, wait: Duration) -> Result<()>;

    /// Asks the broker whether `task` is still this member's. False if the broker cannot be reached.
    ///
    /// Other threads call this, even while `poll` runs.
    fn is_confirmed(&self, task: u32) -> bool;
}
