//! What a step stages for a later stage of a cluster. Checkpoints hold these bytes, so the format may
//! only be extended.

use serde::{Deserialize, Serialize};
use tidemill_core::task::{Task, place_of};
use tidemill_core::time::Timestamp;

/// With more tasks than this, only some rises of the watermark are broadcast, so that the average cost
/// of a rise stays the same.
const BROADCAST_TASKS_MAX: u32 = 16;

#[derive(Serialize, Deserialize)]
pub struct ShuffledRecord<'a> {
    pub time: Timestamp,
    #[serde(borrow, with = "serde_bytes")]
    pub key: Option<&'a [u8]>,
    #[serde(borrow, with = "serde_bytes")]
    pub value: Option<&'a [u8]>,
    /// An `Origin`, which is read only for a dead letter.
    #[serde(with = "serde_bytes")]
    pub origin: &'a [u8],
}

/// A rise of the sender's watermark, optionally followed by a record for one task.
#[derive(Serialize, Deserialize)]
pub struct Staged<'a> {
    pub watermark: Timestamp,
    #[serde(borrow)]
    pub record: Option<(u32, ShuffledRecord<'a>)>,
    /// Whether the sender has read all available input, so that receivers need not wait for more.
    pub is_caught_up: bool,
}

impl Staged<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        rmp_serde::encode::write(out, self).expect("memory takes any write");
    }

    /// Writes a rise of the watermark, or skips it. The choice depends only on the watermark, so a
    /// replay makes the same choice.
    pub fn write_rise(watermark: Timestamp, task: Task, out: &mut Vec<u8>) {
        if place_of(&watermark.0.to_be_bytes(), task.count.div_ceil(BROADCAST_TASKS_MAX)) == 0 {
            Self { watermark, record: None, is_caught_up: false }.write(out);
        }
    }
}
