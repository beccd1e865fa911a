//! Reads a sink's marker: the offset of its consumer group that counts the staged bytes published so far.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rdkafka::Offset;
use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use tidemill_core::{Error, Result};

use super::client::{Consumer, REQUEST_WAIT, Topic, ask, offset_list, plain};

pub struct MarkerReader {
    consumer: Arc<Consumer>,
    group: String,
}

impl MarkerReader {
    pub fn new(topic: &Topic, group: &str, isolation: &str) -> Result<Self> {
        let properties = [("group.id", group), ("isolation.level", isolation), ("enable.auto.commit", "false")];
        Ok(Self { consumer: topic.client(&properties)?, group: group.into() })
    }

    /// `None` if the group has no offset.
    pub fn read(&self) -> Result<Option<u64>> {
        let context = self.consumer.context();
        let read = ask(&self.consumer, |consumer| {
            let found =
                consumer.committed_offsets(offset_list(&context.topic, [(0, Offset::Invalid)]), REQUEST_WAIT)?;
            found.elements().first().map_or(Ok(None), |found| found.error().map(|()| plain(found.offset())))
        });
        // A request about a group that is denied only times out.
        read.map_err(|error| match context.is_group_denied.load(Relaxed) {
            true => Error::io(
                context.topic.place(),
                format!(
                    "exactly once keeps its marker in the group `{}`, which is denied; grant this user Read on \
                         that group",
                    self.group
                ),
            ),
            false => error,
        })
    }

    /// What a transaction needs to move the marker.
    pub fn metadata(&self) -> ConsumerGroupMetadata {
        self.consumer.group_metadata().expect("it has a group")
    }
}
