//! Batches of records that share one buffer, with each consumer's key computed once.

mod dead;
mod key;
mod ledger;
mod origin;
mod router;

use std::ops::Range;

use bytes::Bytes;

use crate::buffer::{PADDING_BYTES, Padded};

pub use dead::{DeadLetter, LetterKind, ReplayInfo, Stage};
pub use key::{KeyPlan, hash_key, worker_of};
pub use ledger::{Ledger, LetterId};
pub use origin::{Origin, show_lsn};
pub use router::{Keyed, Routed, Router};

use crate::time::Timestamp;

/// The records of one block of input, or those that one worker sent to one output in a step.
pub struct Run {
    pub data: Bytes,
    pub rows: Vec<Row>,
    /// One for each operator input that reads these records.
    pub routes: Vec<Routed>,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub time: Timestamp,
    pub key: Span,
    pub value: Span,
}

/// A range of a buffer, or `ABSENT`, which is distinct from an empty range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub const ABSENT: Self = Self { start: u32::MAX, end: u32::MAX };

    /// The span from `start` to the current end of `buffer`.
    #[inline(always)]
    pub fn since(start: usize, buffer: &[u8]) -> Self {
        let end = u32::try_from(buffer.len()).expect("steps and items are capped far below 4 GiB");
        Self { start: start as u32, end }
    }

    #[inline(always)]
    pub fn append(bytes: Option<Padded<'_>>, buffer: &mut Vec<u8>) -> Self {
        let Some(bytes) = bytes else { return Self::ABSENT };
        let start = buffer.len();
        bytes.append_to(buffer);
        Self::since(start, buffer)
    }

    #[inline(always)]
    pub fn padded(self, buffer: &[u8]) -> Option<Padded<'_>> {
        let (start, end) = (self.start as usize, self.end as usize);
        (self.start != u32::MAX)
            .then(|| Padded { bytes: &buffer[start..buffer.len().min(end + PADDING_BYTES)], length: end - start })
    }

    pub fn range(self) -> Option<Range<u32>> {
        (self.start != u32::MAX).then_some(self.start..self.end)
    }

    /// Zero if the span is absent.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline(always)]
    pub fn of(self, buffer: &[u8]) -> Option<&[u8]> {
        (self.start != u32::MAX).then(|| &buffer[self.start as usize..self.end as usize])
    }
}

impl From<Range<u32>> for Span {
    fn from(range: Range<u32>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

impl Run {
    /// The record's own key.
    pub fn key(&self, row: u32) -> Option<&[u8]> {
        self.rows[row as usize].key.of(&self.data)
    }

    pub fn value(&self, row: u32) -> Option<&[u8]> {
        self.rows[row as usize].value.of(&self.data)
    }

    /// Returns the record as seen by the operator input on `route`, or the reason that it has no key.
    #[inline(always)]
    pub fn keyed(&self, route: usize, row: u32) -> Result<Keyed<'_>, &str> {
        self.routes[route].get(row as usize, &self.rows, &self.data)
    }
}
