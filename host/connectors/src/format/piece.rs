//! Whole records that have been cut from a stream, and the position after each.

use std::sync::Arc;

use bytes::Bytes;
use tidemill_engine::connector::{Block, Framed, Position};

use super::position::{SAMPLES_MAX, StreamPosition};

/// One or more records.
pub struct Piece {
    pub(super) records: Vec<Framed>,
    pub(super) refused: Vec<(usize, String)>,
    pub(super) text: Arc<Text>,
}

/// The stretch of the stream that a piece was cut from.
pub(super) struct Text {
    /// The stretch, and then the records that are not a part of it.
    pub data: Bytes,
    pub before: StreamPosition,
    /// For each record, where in `data` it ends, and the lines up to there.
    pub ends: Vec<(usize, u64)>,
    pub refused: Vec<usize>,
    /// The checksum up to the last record's end, which is the one that is mostly wanted.
    pub crc32: u32,
    pub lacks_line_break: bool,
}

impl Text {
    fn samples(&self, records: std::ops::Range<usize>) -> impl DoubleEndedIterator<Item = u32> {
        records.filter(|index| self.refused.binary_search(index).is_err()).map(|index| {
            let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0);
            let text = self.data[start..self.ends[index].0].trim_ascii();
            crc32fast::hash(text.strip_prefix(b",").unwrap_or(text).trim_ascii_start())
        })
    }

    pub fn position_after(&self, record: usize) -> StreamPosition {
        let ((end, line), before) = (self.ends[record], &self.before);
        let is_last = record + 1 == self.ends.len();
        let earlier = before.last.iter().rev().copied();
        let mut last: Vec<_> = self.samples(0..record + 1).rev().chain(earlier).take(SAMPLES_MAX).collect();
        last.reverse();
        StreamPosition {
            offset: before.offset + end as u64,
            line,
            crc32: if is_last { self.crc32 } else { extend(before.crc32, &self.data[..end]) },
            first: before.first.iter().copied().chain(self.samples(0..record + 1)).take(SAMPLES_MAX).collect(),
            last,
            sample: before.sample,
            lacks_line_break: is_last && self.lacks_line_break,
            fingerprint: None,
        }
    }
}

pub(super) fn extend(crc32: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc32);
    hasher.update(bytes);
    hasher.finalize()
}

impl Piece {
    /// The position after its last record.
    pub fn end(&self) -> StreamPosition {
        self.text.position_after(self.records.len() - 1)
    }

    /// Each record's checksum, as a position has them.
    pub fn samples(&self) -> impl Iterator<Item = u32> {
        self.text.samples(0..self.records.len())
    }

    /// `wrap` makes a position in the stream the connector's own.
    pub fn into_block(self, wrap: impl Fn(StreamPosition) -> Position + Send + Sync + 'static) -> Block {
        let Self { records, refused, text } = self;
        let data = text.data.clone();
        let position_after = Box::new(move |record| wrap(text.position_after(record)));
        Block { data, records, messages: Vec::new(), refused, position_after, relayed: None }
    }
}
