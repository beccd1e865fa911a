//! Whole records that have been read from a stream, and the position after each.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tidemill_core::connector::{Block, Framed, Position};

use super::position::{SAMPLES_MAX, StreamPosition};

/// One or more records.
pub struct Piece {
    pub(super) records: Vec<Framed>,
    pub(super) refused: Vec<(usize, String)>,
    pub(super) text: Arc<Text>,
}

/// The part of the stream that a piece's records came from.
pub(super) struct Text {
    /// The stream's bytes, followed by the records that had to be rewritten, such as CSV rows as JSON.
    pub data: Bytes,
    pub before: StreamPosition,
    /// For each record, its range of the stream's bytes in `data`, and the number of lines up to its end.
    pub stretches: Vec<(Range<u32>, u64)>,
    pub refused: Vec<usize>,
    /// The stream's checksum up to the last record's end. It is computed ahead, since that position is the one usually
    /// asked for.
    pub crc32: u32,
    pub lacks_line_break: bool,
}

impl Text {
    fn samples(&self, records: Range<usize>) -> impl DoubleEndedIterator<Item = u32> {
        records.filter(|index| self.refused.binary_search(index).is_err()).map(|index| {
            let (stretch, _) = &self.stretches[index];
            crc32fast::hash(self.data[stretch.start as usize..stretch.end as usize].trim_ascii())
        })
    }

    pub fn position_after(&self, record: usize) -> StreamPosition {
        let (stretch, line) = self.stretches[record].clone();
        let before = &self.before;
        let end = stretch.end as usize;
        let is_last = record + 1 == self.stretches.len();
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
    /// The position after the last record.
    pub fn end(&self) -> StreamPosition {
        self.text.position_after(self.records.len() - 1)
    }

    /// Each record's checksum, in the form that positions store.
    pub fn samples(&self) -> impl Iterator<Item = u32> {
        self.text.samples(0..self.records.len())
    }

    /// `wrap` turns a position in the stream into the connector's own position.
    pub fn into_block(self, wrap: impl Fn(StreamPosition) -> Position + Send + Sync + 'static) -> Block {
        let Self { records, refused, text } = self;
        let data = text.data.clone();
        let position_after = Box::new(move |record| wrap(text.position_after(record)));
        Block { data, records, messages: Vec::new(), refused, position_after, shuffle: None }
    }
}
