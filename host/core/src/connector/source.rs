//! A source: partitions of records, each of which can be read again from a position.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Outages, Position};
use crate::connector::ShuffleInfo;
use crate::error::{Error, Result};
use crate::time::Timestamp;

/// By partition name. Names stay the same from run to run.
pub type Positions<'a> = BTreeMap<&'a str, Position>;

pub trait Source: Send + Sync {
    /// The partitions that are there now, for showing to a person.
    fn survey(&self) -> Result<Vec<String>>;

    /// Opens each partition where it was left. Passes any saved position that no longer holds to
    /// [`Reading::lost`]. A saved partition that is left out of the answer is forgotten.
    fn open(&self, reading: &Reading<'_>) -> Result<Opened>;

    /// Learns how far a checkpoint got, for others to see. `is_last` allows a short wait.
    fn committed(&self, _positions: &Positions<'_>, _is_last: bool) {}
}

#[derive(Clone)]
pub struct Reading<'a> {
    pub source: &'a str,
    pub saved: Positions<'a>,
    /// Those of sources that are gone. One that is renamed goes on where it was.
    pub orphans: &'a Positions<'a>,
    /// End at the last whole record that was there when the source was first opened so.
    pub until_idle: bool,
    /// Input that has not changed for this long is taken to be complete.
    pub idle_after: Duration,
    pub skip_lost: bool,
    pub read_ahead_bytes: usize,
    pub outages: &'a Outages,
}

impl Reading<'_> {
    pub fn position(&self, partition: &str) -> Option<Position> {
        self.saved.get(partition).or(self.orphans.get(partition)).cloned()
    }

    /// Input that may not all have been read is gone. The job stops, unless its file allows that.
    pub fn lost(&self, what: impl Display, way_back: &str) -> Result<()> {
        lost(self.source, self.skip_lost, what, way_back)
    }
}

/// As [`Reading::lost`], for a source that finds it out while it runs.
pub fn lost(source: &str, skip_lost: bool, what: impl Display, way_back: &str) -> Result<()> {
    if skip_lost {
        tracing::warn!("{:?}; going on without it, as `skip_lost` allows", what.to_string());
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{what}; {way_back}start over with `--fresh`, or set `skip_lost = true` under [sources.{source}] to go on with \
         what is there now"
    )))
}

pub struct Opened {
    /// In the order that breaks ties between them.
    pub partitions: Vec<Found>,
    /// For a source that may get more partitions, and so never ends.
    pub watcher: Option<Box<dyn Watcher>>,
}

pub trait Watcher: Send {
    /// The partitions that have appeared. It is called often, so it paces itself.
    fn discover(&mut self) -> Result<Vec<Found>>;

    /// The names of the partitions that gave `Read::Dormant`, and should now be read again.
    fn woken(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// How much lies after a position's `progress`, if that is known: bytes of a file, offsets of a topic.
pub type Lag = Arc<dyn Fn(u64) -> Option<u64> + Send + Sync>;

pub struct Found {
    pub name: String,
    pub locator: Locator,
    /// `None` if there is nothing to remember until a record has been read.
    pub from: Option<Position>,
    /// The `progress` at which it will end, if that is known.
    pub end: Option<u64>,
    pub lag: Lag,
    pub partition: Box<dyn Partition>,
}

/// How a person would look for a partition.
#[derive(Clone, Debug)]
pub enum Locator {
    File(Arc<str>),
    Topic(Arc<str>, i32),
    /// What an earlier stage of this task sends.
    Task(u32),
}

impl Display for Locator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(name) => write!(f, "the file {name:?}"),
            Self::Topic(topic, partition) => write!(f, "partition {partition} of topic {topic}"),
            Self::Task(task) => write!(f, "task {task}"),
        }
    }
}

pub trait Partition: Send {
    /// Gives about `bytes` of records, or one if it is longer. Never waits for more to be written.
    fn read(&mut self, bytes: usize) -> Result<Read>;

    /// Says more of a `Read::Empty`, `Read::Dormant` or `Read::End`.
    fn quiet(&self) -> Quiet {
        Quiet::default()
    }
}

/// What a partition knows while it has no record to give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quiet {
    /// When it was last written to. `Timestamp::NONE` says that no more is expected, so it is idle at once.
    pub since: Option<Timestamp>,
    /// The number of a line that has been begun, and is not read until it is whole.
    pub unfinished_line: Option<u64>,
}

pub enum Read {
    Block(Block),
    /// Nothing now; there may be more later.
    Empty,
    /// The same, and it need not be read again until its watcher wakes it.
    Dormant,
    /// There is more, and it is on its way. The job waits for it.
    Waiting,
    /// Whether there is more cannot be told, so the partition does not count as idle.
    Unreachable,
    /// No record lies between the last one and this position.
    Moved(Position),
    End,
    /// It has ended and left the source, so no later run will look for it.
    Gone,
}

/// One or more records of a partition, cut apart but not parsed.
pub struct Block {
    pub data: Bytes,
    pub records: Vec<Framed>,
    /// One for each record, or none if the source's records are only values.
    pub messages: Vec<Message>,
    /// Records that the connector could not give whole, by rising index, with the cause.
    pub refused: Vec<(usize, String)>,
    /// Where to resume after the record at an index.
    pub position_after: Box<dyn Fn(usize) -> Position + Send + Sync>,
    /// Only a relay's block has this, and only that may have no record.
    pub shuffle: Option<ShuffleInfo>,
}

#[derive(Clone, Debug)]
pub struct Framed {
    pub value: Range<u32>,
    /// In a topic, its offset.
    pub line: u64,
}

/// What a record has beside its value.
pub struct Message {
    pub key: Option<Range<u32>>,
    pub time: Option<Timestamp>,
    pub is_tombstone: bool,
}
