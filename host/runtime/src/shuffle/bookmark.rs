//! How far a relay's receiver has got with one sender, as its checkpoints hold that.

use serde::{Deserialize, Serialize};
use tidemill_core::connector::Position;
use tidemill_core::error::Result;
use tidemill_storage::Snapshot;

use crate::source_reader::positions;

const VERSION: u32 = 2;

/// What a lane's `Position` holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// In the log.
    pub offset: u64,
    /// How much of the sender's stream lies before it.
    pub received: u64,
    pub is_caught_up: bool,
    /// The records that are done of the parcel at `offset`.
    pub records: u32,
}

#[derive(Deserialize)]
struct Version1 {
    offset: u64,
    /// `received`, then a bit for `is_caught_up`, then a bit that is always set.
    line: u64,
    fingerprint: u32,
}

impl Bookmark {
    pub fn read(position: &Position, lane: &str) -> Result<Self> {
        if position.version() > 1 {
            return position.read(VERSION, lane);
        }
        let Version1 { offset, line, fingerprint } = position.read(VERSION, lane)?;
        Ok(Self { offset, received: line >> 2, is_caught_up: line & 2 != 0, records: fingerprint })
    }
}

impl From<Bookmark> for Position {
    fn from(bookmark: Bookmark) -> Self {
        Self::new(VERSION, &bookmark, bookmark.offset)
    }
}

pub(super) fn lane_name(source: &str, sender: u32) -> String {
    format!("{source} from task {sender}")
}

/// How much of each sender's stream a checkpoint has wholly processed.
pub fn received(snapshot: &Snapshot, source: &str, senders: u32) -> Vec<u64> {
    let lanes = positions(snapshot.partitions.iter());
    let received = |sender| {
        let name = lane_name(source, sender);
        lanes.get(&*name).and_then(|lane| Bookmark::read(lane, &name).ok()).map_or(0, |lane| lane.received)
    };
    (0..senders).map(received).collect()
}
