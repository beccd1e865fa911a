//! What moving records between a cluster's stages needs of a connector, and adds to a source's blocks.

use std::ops::Range;

use super::Position;
use crate::error::Result;
use crate::record::Origin;
use crate::time::Timestamp;

/// Takes a task's number, and a parcel for it.
pub type SendToTask<'a> = &'a mut dyn FnMut(u32, &[u8]) -> Result<()>;

/// A log with a partition for each task. A delivery that fails may leave any of its messages there.
pub trait ShuffleWriter: Send + Sync {
    /// Calls `fill` once with a way to send, and returns when all that it sent is safe.
    fn deliver(&self, fill: &mut dyn FnMut(SendToTask<'_>) -> Result<()>) -> Result<()>;
}

/// What a relay's block has beside its records.
pub struct ShuffleInfo {
    /// The sender's watermarks, each with the number of records before it. There is at least one.
    pub rises: Vec<(usize, Timestamp)>,
    /// Where in the block's data each record's origin is.
    pub origins: Vec<Range<u32>>,
    /// Where to resume after all of it.
    pub end: Position,
}

impl ShuffleInfo {
    pub fn origin(&self, row: u32, data: &[u8]) -> Option<Origin> {
        let at = &self.origins[row as usize];
        rmp_serde::from_slice(&data[at.start as usize..at.end as usize]).ok()
    }
}
