//! A host's membership of a consumer group, which assigns tasks to hosts. Each task is a partition of a topic that
//! stays empty.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use tidemill_core::{Error, Result};

use super::client::{Consumer, Topic, offset_list};

pub enum Change {
    Assigned(Vec<u32>),
    /// These tasks go to other hosts once the callback returns.
    Revoked(Vec<u32>),
    /// The group has dropped this host, so all of its tasks may already run elsewhere.
    Lost,
}

/// Dropping this leaves the group, which may wait for the broker.
pub struct Membership {
    consumer: Arc<Consumer>,
    notified: Receiver<()>,
}

impl Membership {
    /// `on_change` is called from within `poll`.
    pub fn join(
        topic: &Topic,
        failover_after: Duration,
        on_change: impl Fn(Change) + Send + Sync + 'static,
    ) -> Result<Self> {
        // The topic has a source's properties, for their credentials. Drop those that would break the group's protocol.
        let mut topic = topic.clone();
        let own = ["group.", "partition.assignment.", "session.timeout.", "heartbeat.", "max.poll."];
        topic.properties.retain(|name, _| own.iter().all(|start| !name.starts_with(start)));
        let (consumer, notified) = topic.notifying_consumer(&[
            ("group.id", &topic.name),
            ("enable.auto.commit", "false"),
            // Only the tasks that move are taken away.
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", &failover_after.as_millis().to_string()),
            // A member finds out about a rebalance only at its next heartbeat.
            ("heartbeat.interval.ms", "250"),
        ])?;
        consumer.context().on_change.get_or_init(|| Box::new(on_change));
        consumer.subscribe(&[&topic.name]).map_err(|error| consumer.context().failure(&error))?;
        Ok(Self { consumer, notified })
    }

    /// Fails only for errors that a retry would not fix.
    pub fn poll(&self, wait: Duration) -> Result<()> {
        let polled = self.consumer.poll(Duration::ZERO);
        if polled.is_none() {
            let _ = self.notified.recv_timeout(wait);
        }
        match polled.and_then(Result::err).map(|error| self.consumer.context().failure(&error)) {
            None | Some(Error::Unavailable { .. }) => Ok(()),
            Some(failure) => Err(failure),
        }
    }

    /// Asks the broker whether this host is still in the group and has `task`. A host that was suspended cannot know
    /// that by itself.
    pub fn is_confirmed(&self, task: u32) -> bool {
        let offsets = offset_list(&self.consumer.context().topic, [(task as i32, Offset::Offset(0))]);
        let is_own = || {
            self.consumer
                .assignment()
                .is_ok_and(|own| own.elements().iter().any(|found| found.partition() as u32 == task))
        };
        is_own() && self.consumer.commit(&offsets, CommitMode::Sync).is_ok()
    }
}
