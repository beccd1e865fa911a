//! Connector support for the shuffle, which moves records between the stages of a cluster's tasks.

use std::ops::Range;

use super::Position;
use crate::error::Result;
use crate::record::Origin;
use crate::time::Timestamp;

/// Sends a shuffle message to the task with the given number.
pub type SendToTask<'a> = &'a mut dyn FnMut(u32, &[u8]) -> Result<()>;

/// Writes to the shuffle log, which has one partition for each task.
pub trait ShuffleWriter: Send + Sync {
    /// Calls `fill` once with a function that sends messages, and returns when every message sent is durable.
    ///
    /// Delivery need not be atomic: after a failure, the log may hold any subset of the messages. Several threads
    /// may deliver at once.
    fn deliver(&self, fill: &mut dyn FnMut(SendToTask<'_>) -> Result<()>) -> Result<()>;
}

/// The extra data in a block that was read from the shuffle.
pub struct ShuffleInfo {
    /// The sender's watermarks, each with the number of records before it. Never empty.
    pub rises: Vec<(usize, Timestamp)>,
    /// For each record, the range of the block's data that holds its encoded [`Origin`].
    pub origins: Vec<Range<u32>>,
    /// The position at which to resume after the whole block.
    pub end: Position,
}

impl ShuffleInfo {
    pub fn origin(&self, row: u32, data: &[u8]) -> Option<Origin> {
        let at = &self.origins[row as usize];
        rmp_serde::from_slice(&data[at.start as usize..at.end as usize]).ok()
    }
}
