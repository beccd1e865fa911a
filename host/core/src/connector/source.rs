//! The source contract. A source is a set of partitions, each of which can be replayed from a saved position.
//!
//! The engine calls [`Source::open`] with the positions in its last checkpoint, and then polls each [`Partition`] for
//! blocks of records. A connector only frames records. The engine parses them, and tracks time and watermarks.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;

use super::{Outages, Position};
use crate::connector::ShuffleInfo;
use crate::error::{Error, Result};
use crate::schema::Schema;
use crate::time::Timestamp;

/// Positions by partition name. A partition must keep its name from run to run.
pub type Positions<'a> = BTreeMap<&'a str, Position>;

/// An origin of records, such as a set of files or a topic.
pub trait Source: Send + Sync {
    /// Lists the partitions that exist now, for display to the user.
    fn survey(&self) -> Result<Vec<String>>;

    /// The columns and types that the input itself states, as a Parquet file or a database does. May read the input.
    /// If there are none, a query infers them from a sample.
    fn schema(&self) -> Result<Option<Schema>> {
        Ok(None)
    }

    /// Opens each partition at its saved position. May be called more than once.
    ///
    /// A saved position that is no longer valid must be reported to [`Reading::lost`]. The engine forgets any saved
    /// partition that the result omits.
    fn open(&self, reading: &Reading<'_>) -> Result<Opened>;

    /// Like `open`, for a run that is thrown away. It must create and consume nothing that the real job relies on.
    fn open_read_only(&self, reading: &Reading<'_>) -> Result<Opened> {
        self.open(reading)
    }

    /// Reports the positions in a committed checkpoint, so that the source can show progress to other systems, as with
    /// Kafka's group offsets. Recovery does not depend on this call. It may block briefly only if `is_last`.
    fn committed(&self, _positions: &Positions<'_>, _is_last: bool) {}

    /// Removes whatever keeps input for the job on a server, such as a replication slot. Returns a sentence for each
    /// thing that it looked for.
    fn release(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// The saved positions and settings with which a source is opened.
#[derive(Clone)]
pub struct Reading<'a> {
    pub source: &'a str,
    pub saved: Positions<'a>,
    /// The saved positions of sources that have left the pipeline. They let a renamed source resume where it was.
    pub orphans: &'a Positions<'a>,
    /// Whether to end at the last whole record that existed when the source was first opened with this flag.
    pub until_idle: bool,
    /// Input that has not changed for this long is considered complete.
    pub idle_after: Duration,
    pub skip_lost: bool,
    pub read_ahead_bytes: usize,
    pub outages: &'a Outages,
}

impl Reading<'_> {
    pub fn position(&self, partition: &str) -> Option<Position> {
        self.saved.get(partition).or(self.orphans.get(partition)).cloned()
    }

    /// Reports that input which may be unread has disappeared. Returns an error that stops the job, unless the source
    /// sets `skip_lost`.
    pub fn lost(&self, what: impl Display, way_back: &str) -> Result<()> {
        lost(self.source, self.skip_lost, what, way_back)
    }
}

/// Like [`Reading::lost`], for a loss that a source discovers after it has opened.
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

/// The result of opening a source.
pub struct Opened {
    /// The partitions, in the order that the engine uses to break ties between them.
    pub partitions: Vec<Found>,
    /// Present if the source may gain partitions. Such a source never ends.
    pub watcher: Option<Box<dyn Watcher>>,
}

/// Watches an open source for new partitions, and for new input in dormant ones.
pub trait Watcher: Send {
    /// Returns the partitions that have appeared since the last call. The engine calls this often, so an implementation
    /// must limit the rate of any costly work.
    fn discover(&mut self) -> Result<Vec<Found>>;

    /// Returns the names of partitions that returned [`Read::Dormant`] and should now be read again.
    fn woken(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// Maps a position's `progress` to the amount of input after it, if known: bytes for a file, offsets for a topic.
pub type Lag = Arc<dyn Fn(u64) -> Option<u64> + Send + Sync>;

/// Returns how many bytes of its log a server is keeping for the job, if that is known yet.
pub type Retained = Arc<dyn Fn() -> Option<u64> + Send + Sync>;

/// An open partition and its description.
pub struct Found {
    pub name: String,
    pub locator: Locator,
    /// The starting position, or `None` if there is nothing to save until a record has been read.
    pub from: Option<Position>,
    /// The `progress` at which the partition will end, if known.
    pub end: Option<u64>,
    pub lag: Lag,
    pub partition: Box<dyn Partition>,
}

/// Identifies a partition to the user, in messages and dead letters.
#[derive(Clone, Debug)]
pub enum Locator {
    File(Arc<str>),
    Topic(Arc<str>, i32),
    /// The shuffled output of an earlier stage of the task with this number.
    Task(u32),
    /// A database's table. A record's `line` is its place in the database's log.
    Table(Arc<str>),
}

impl Display for Locator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(name) => write!(f, "the file {name:?}"),
            Self::Topic(topic, partition) => write!(f, "partition {partition} of topic {topic}"),
            Self::Task(task) => write!(f, "task {task}"),
            Self::Table(name) => write!(f, "the table {name}"),
        }
    }
}

/// An ordered sequence of records. Reopening it at a position must yield the same records that followed that position
/// before, since exactly-once recovery replays them.
pub trait Partition: Send {
    /// Returns the next records, about `bytes` in total, or the reason that there are none. A record longer than
    /// `bytes` is still returned whole. Must never block waiting for new input.
    fn read(&mut self, bytes: usize) -> Result<Read>;

    /// Offers to wake the engine when there is new input, so that it need poll only a few times a second. A partition
    /// that returns true also promises that `read` does not wait for a server in the ordinary course.
    fn set_waker(&mut self, _waker: &Waker) -> bool {
        false
    }

    /// Gives details of the last [`Read::Empty`], [`Read::Dormant`] or [`Read::End`].
    fn quiet(&self) -> Quiet {
        Quiet::default()
    }

    /// Present if a server keeps input until the job has committed it. The engine asks once.
    fn retained(&self) -> Option<Retained> {
        None
    }
}

/// The status of a partition that has no record to return.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quiet {
    /// When the partition was last written to. `Timestamp::NONE` means that no more input is expected, which makes the
    /// partition idle at once.
    pub since: Option<Timestamp>,
    /// The number of a partly written line, which will not be read until it is complete.
    pub unfinished_line: Option<u64>,
}

/// The result of polling a partition.
pub enum Read {
    Block(Block),
    /// There are no records now, but there may be later. The engine polls again.
    Empty,
    /// Like `Empty`, but the engine need not poll again until [`Watcher::woken`] names the partition.
    Dormant,
    /// More records exist and are being fetched. The job waits for them.
    Waiting,
    /// The connector cannot tell whether more records exist, so the partition does not count as idle.
    Unreachable,
    /// The position advanced without a record: none lies between the last record and this position.
    Moved(Position),
    /// The partition has no more records in this run. Its position is kept for later runs.
    End,
    /// The partition has ended and left the source, so later runs will not look for it.
    Gone,
}

/// One or more consecutive records of a partition, framed but not parsed. All ranges index into `data`.
pub struct Block {
    pub data: Bytes,
    pub records: Vec<Framed>,
    /// One entry for each record, or empty if the source's records have only values.
    pub messages: Vec<Message>,
    /// The index and cause of each record that the connector could not read intact, in ascending order of index.
    pub refused: Vec<(usize, String)>,
    /// Maps a record's index to the position at which to resume after that record.
    pub position_after: Box<dyn Fn(usize) -> Position + Send + Sync>,
    /// Present only in a block from the shuffle, which is also the only kind of block that may have no records.
    pub shuffle: Option<ShuffleInfo>,
}

/// The location of one record.
#[derive(Clone, Debug)]
pub struct Framed {
    pub value: Range<u32>,
    /// The record's line number in a file, or its offset in a topic.
    pub line: u64,
}

/// A record's metadata, such as a Kafka message carries.
pub struct Message {
    pub key: Option<Range<u32>>,
    pub time: Option<Timestamp>,
    pub is_tombstone: bool,
}
