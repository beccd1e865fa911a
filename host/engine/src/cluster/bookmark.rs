//! How far a relay's receiver has got with one sender, as its checkpoints hold that.

use crate::checkpoint::Snapshot;
use crate::connector::Position;
use crate::intake::positions;

/// A lane's `Position`, taken apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Bookmark {
    /// In the log.
    pub offset: u64,
    /// How much of the sender's stream lies before it.
    pub received: u64,
    pub is_caught_up: bool,
    /// The records that are done of the parcel at `offset`.
    pub records: u32,
}

impl From<Position> for Bookmark {
    fn from(Position { offset, line, fingerprint }: Position) -> Self {
        Self { offset, received: line >> 2, is_caught_up: line & 2 != 0, records: fingerprint }
    }
}

impl From<Bookmark> for Position {
    /// The lowest bit tells it from a partition that was never opened.
    fn from(Bookmark { offset, received, is_caught_up, records }: Bookmark) -> Self {
        Self { offset, line: received << 2 | u64::from(is_caught_up) << 1 | 1, fingerprint: records }
    }
}

pub(super) fn lane_name(source: &str, sender: u32) -> String {
    format!("{source} from task {sender}")
}

/// How much of each sender's stream a checkpoint has wholly processed.
pub fn received(snapshot: &Snapshot, source: &str, senders: u32) -> Vec<u64> {
    let lanes = positions(snapshot.partitions.iter());
    let received = |sender| lanes.get(&*lane_name(source, sender)).map_or(0, |lane| Bookmark::from(*lane).received);
    (0..senders).map(received).collect()
}
