//! Records in a checkpoint how far a shuffle's receiver has got with one sender.

use serde::{Deserialize, Serialize};
use tidemill_core::connector::Position;
use tidemill_core::error::Result;
use tidemill_storage::Snapshot;

use crate::source_reader::positions;

const VERSION: u32 = 2;

/// The content of a channel's `Position`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// The offset in the log.
    pub offset: u64,
    /// How much of the sender's stream lies before `offset`.
    pub received: u64,
    pub is_caught_up: bool,
    /// How many records of the message at `offset` have been processed.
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
    pub fn read(position: &Position, channel: &str) -> Result<Self> {
        if position.version() > 1 {
            return position.read(VERSION, channel);
        }
        let Version1 { offset, line, fingerprint } = position.read(VERSION, channel)?;
        Ok(Self { offset, received: line >> 2, is_caught_up: line & 2 != 0, records: fingerprint })
    }
}

impl From<Bookmark> for Position {
    fn from(bookmark: Bookmark) -> Self {
        Self::new(VERSION, &bookmark, bookmark.offset)
    }
}

pub(super) fn channel_name(source: &str, sender: u32) -> String {
    format!("{source} from task {sender}")
}

/// How much of each sender's stream a checkpoint has fully processed.
pub fn received(snapshot: &Snapshot, source: &str, senders: u32) -> Vec<u64> {
    let channels = positions(snapshot.partitions.iter());
    let received = |sender| {
        let name = channel_name(source, sender);
        channels
            .get(&*name)
            .and_then(|channel| Bookmark::read(channel, &name).ok())
            .map_or(0, |channel| channel.received)
    };
    (0..senders).map(received).collect()
}
