//! Keeps a sink from writing output that its topic would delete at once.
//!
//! A broker deletes a partition's segments from the front, each once its newest message is older than the retention. So
//! an old message survives as long as a recent one is in the same segment or an earlier one.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use rdkafka::Offset;
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};

use super::client::{Consumer, Topic, count_partitions, find_offsets, now_millis};
use super::encode::unstage;
use super::rules::Rules;

/// A checkpoint's output may consist of just a few late records. More than this many count as a backfill.
const STRAGGLERS_MAX: usize = 100;

pub struct RetentionGuard {
    topic: Topic,
    retention_millis: i64,
    is_assumed: bool,
    /// The latest timestamp that is known to be in the topic, or being sent to it.
    newest: AtomicI64,
}

impl RetentionGuard {
    /// `None` if the topic does not delete by message timestamp.
    pub fn new(rules: &Rules, topic: &Topic) -> Option<Self> {
        let retention_millis = rules.retention_millis?;
        Some(Self { topic: topic.clone(), retention_millis, is_assumed: rules.is_assumed, newest: i64::MIN.into() })
    }

    /// Refuses staged messages that are all past the retention, unless they are stragglers behind recent ones.
    pub fn check(&self, staged: &[u8]) -> Result<()> {
        let now = now_millis();
        let mut count = 0;
        let mut newest = i64::MIN;
        for message in unstage(staged).map_while(Result::ok) {
            if message.time >= now.saturating_sub(self.retention_millis) {
                self.newest.fetch_max(message.time, Relaxed);
                return Ok(());
            }
            count += 1;
            newest = newest.max(message.time);
        }
        // Look back only half the retention, because a message that is about to be deleted protects nothing.
        if count == 0 || count <= STRAGGLERS_MAX && self.has_message_since(now - self.retention_millis / 2)? {
            return Ok(());
        }
        Err(self.refusal(Timestamp(newest)))
    }

    fn has_message_since(&self, time: i64) -> Result<bool> {
        if self.newest.load(Relaxed) >= time {
            return Ok(true);
        }
        // This is seldom needed, so no client is kept for it. The client also sees uncommitted messages.
        let client: Arc<Consumer> = self.topic.client(&[("isolation.level", "read_uncommitted")])?;
        let partitions: Vec<_> = (0..count_partitions(&client)?.unwrap_or(0)).collect();
        Ok(find_offsets(&client, &partitions, Offset::Offset(time.max(0)))?.iter().any(Option::is_some))
    }

    fn refusal(&self, newest: Timestamp) -> Error {
        let retention = humantime::format_duration(Duration::from_millis(self.retention_millis as u64));
        let (source, way_out) = match self.is_assumed {
            true => (
                "Kafka's default, since the topic's settings cannot be read",
                "grant this user DescribeConfigs on the topic",
            ),
            false => ("its `retention.ms`", "raise the topic's `retention.ms`"),
        };
        Error::Refused(format!(
            "{}: the output to be written is from {newest} or earlier, and the broker would delete it at once, as it \
             keeps messages for {retention} after their time ({source}). Add `timestamp = \"clock\"` to the sink's \
             `kafka` to stamp messages with the time of writing, or {way_out}. Then run again; nothing is lost",
            self.topic.place()
        ))
    }
}
