//! Describes which partitions hold the watermark back, and why.

use std::fmt;

use tidemill_core::connector::Locator;
use tidemill_core::time::Timestamp;

/// How many holders are listed for each source.
pub const HOLDERS_MAX: usize = 10;

#[derive(Clone, Default)]
pub struct Holds {
    /// Lowest watermark first, so the first holder's watermark is the job's.
    pub holders: Vec<Holder>,
    /// Whether all timed input is idle, so that the watermark stands still until a record comes.
    pub is_stalled: bool,
}

#[derive(Clone)]
pub struct Holder {
    pub partition: usize,
    pub source: usize,
    pub locator: Locator,
    pub watermark: Timestamp,
    pub cause: HoldCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldCause {
    /// The partition has records that have yet to be read.
    Backlog,
    Unreachable,
    /// The partition has nothing new, but is not idle yet.
    Quiet,
    /// The line with this number is only half written.
    UnfinishedLine(u64),
    /// This many of the partition's latest records have no usable time or key.
    BadRecords(u64),
}

impl fmt::Display for HoldCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backlog => write!(f, "it has records that have yet to be read"),
            Self::Unreachable => write!(f, "whether it has more cannot be told just now"),
            Self::Quiet => write!(f, "it has nothing new, but has not been quiet for `idle_after` yet"),
            Self::UnfinishedLine(line) => {
                write!(f, "its line {line} is half written: it has no line break yet, or opens a quote")
            }
            Self::BadRecords(1) => write!(f, "its last record is a dead letter, which moves no watermark"),
            Self::BadRecords(count) => write!(f, "its last {count} records are dead letters, which move no watermark"),
        }
    }
}
