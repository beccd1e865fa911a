//! What a step stages for a later stage of a cluster. Checkpoints hold these bytes, so they can only be added to.

use serde::{Deserialize, Serialize};
use tidemill_core::task::{Task, place_of};
use tidemill_core::time::Timestamp;

/// With more tasks than this, only some rises of the watermark go to all, so that each costs no more.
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

/// The sender's watermark rises, and then there may be a record for one task.
#[derive(Serialize, Deserialize)]
pub struct Staged<'a> {
    pub watermark: Timestamp,
    #[serde(borrow)]
    pub record: Option<(u32, ShuffledRecord<'a>)>,
    /// Whether the sender has read all that there is, so that nobody need wait for more.
    pub is_caught_up: bool,
}

impl Staged<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        rmp_serde::encode::write(out, self).expect("memory takes any write");
    }

    /// Which rises are left out depends on nothing but their times, so that a run can be repeated.
    pub fn write_rise(watermark: Timestamp, task: Task, out: &mut Vec<u8>) {
        if place_of(&watermark.0.to_be_bytes(), task.count.div_ceil(BROADCAST_TASKS_MAX)) == 0 {
            Self { watermark, record: None, is_caught_up: false }.write(out);
        }
    }
}
