//! Writes the benchmark's input as JSON Lines, the same bytes on every run.
//!
//! The files stand for a topic's partitions: each is in time order and spans the whole run.

mod keys;
mod nexmark;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use ::nexmark::event::EventType;

/// 2025-01-01T00:00:00Z.
const FIRST_EVENT_MILLIS: u64 = 1_735_689_600_000;

#[derive(Clone, Copy)]
pub enum Kind {
    Nexmark(EventType),
    Keys,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "persons" => Some(Self::Nexmark(EventType::Person)),
            "auctions" => Some(Self::Nexmark(EventType::Auction)),
            "bids" => Some(Self::Nexmark(EventType::Bid)),
            "keys" => Some(Self::Keys),
            _ => None,
        }
    }
}

/// `count` is the number of Nexmark events, or of distinct keys.
pub fn write(kind: Kind, count: u32, paths: &[PathBuf]) -> io::Result<()> {
    let mut files = paths.iter().map(|path| File::create(path).map(BufWriter::new)).collect::<io::Result<Vec<_>>>()?;
    match kind {
        Kind::Nexmark(kind) => nexmark::deal(kind, count as usize, &mut files)?,
        Kind::Keys => keys::partition(count, &mut files)?,
    }
    files.iter_mut().try_for_each(Write::flush)
}
