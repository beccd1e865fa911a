//! What a checkpoint keeps of a partition: the next offset, and the id of the topic that the offset refers to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_core::connector::Position;

/// Version 1 has the same `offset`, no topic id, and two fields that only files use.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct TopicOffset {
    pub offset: u64,
    /// `None` if the broker gives topics no ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<Arc<str>>,
}

impl TopicOffset {
    pub fn read(position: &Position, partition: &str) -> Result<Self> {
        position.read(VERSION, partition)
    }

    pub fn position(&self) -> Position {
        Position::new(VERSION, self, self.offset)
    }
}

/// A position with no topic id, which is valid in any topic of the right name.
pub fn position_at(offset: u64) -> Position {
    TopicOffset { offset, topic_id: None }.position()
}

/// `None` if `position` is not a position in a topic.
pub fn offset_of(position: &Position) -> Option<u64> {
    TopicOffset::read(position, "a topic").ok().map(|stored| stored.offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_of_the_first_release_is_read_with_no_topic_id() {
        let stored = r#"{"version":1,"data":{"offset":42,"line":1,"fingerprint":0}}"#;
        let read = TopicOffset::read(&serde_json::from_str(stored).unwrap(), "orders:0").unwrap();
        assert_eq!((read.offset, read.topic_id), (42, None));
    }
}
