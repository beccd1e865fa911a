//! Defines a shuffle's wire format, which is all MessagePack arrays. Checkpoints and topics hold these bytes, so the
//! format can only be added to.
//!
//! A sender stages one stream for all tasks. Publishing splits that stream into *shuffle messages* for each task. A
//! message names the range of the stream that it covers, so a receiver can detect a repeat or a gap. One message
//! of the log is either a shuffle message or a *bundle* of them, each from a different sender.

use std::ops::Range;

use bytes::Bytes;
use rmp_serde::decode::Error as Unreadable;
use serde::{Deserialize, Serialize};
use tidemill_core::connector::{Block, Framed, Message, ShuffleInfo};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::step::ShuffledRecord;

use super::bookmark::Bookmark;

pub(super) const FORMAT: u8 = 1;
const BUNDLE_FORMAT: u8 = 2;
/// Do not change this. A repeated publish must split the stream at the same points, even in a later release.
pub(super) const MESSAGE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct ShuffleMessage<'a> {
    pub format: u8,
    pub sender: u32,
    #[serde(rename = "stretch")]
    pub range: Range<u64>,
    /// Where this checkpoint's part of the stream begins. Everything before that has been delivered.
    pub publish: u64,
    pub is_caught_up: bool,
    /// A sequence of [`Entry`] values.
    #[serde(with = "serde_bytes")]
    pub entries: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct Bundle<'a> {
    format: u8,
    /// Shuffle messages, end to end.
    #[serde(with = "serde_bytes")]
    messages: &'a [u8],
}

/// Makes one message of the log from encoded shuffle messages that lie end to end.
pub(super) fn bundle(messages: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&Bundle { format: BUNDLE_FORMAT, messages }, &mut bytes);
    bytes
}

/// Reads one message of the log.
pub(super) fn unbundle(bytes: &[u8]) -> Result<Vec<ShuffleMessage<'_>>, Unreadable> {
    match rmp_serde::from_slice(bytes) {
        Ok(Bundle { format: BUNDLE_FORMAT, messages }) => read_all(messages).collect(),
        _ => rmp_serde::from_slice(bytes).map(|message| vec![message]),
    }
}

/// How far the watermark rises, and an optional record. Each message starts from `Timestamp::NONE`.
pub(super) type Entry<'a> = (u64, Option<ShuffledRecord<'a>>);

pub(super) fn write(value: &impl Serialize, out: &mut Vec<u8>) {
    rmp_serde::encode::write(out, value).expect("memory takes any write");
}

/// Reads the values that lie end to end in `bytes`.
pub(super) fn read_all<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> impl Iterator<Item = Result<T, Unreadable>> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    std::iter::from_fn(move || {
        Some(T::deserialize(&mut reader)).filter(|read| !matches!(read, Err(Unreadable::InvalidMarkerRead(_))))
    })
}

/// Makes a block from a message's entries, leaving out the records that `from` marks as processed.
pub(super) fn unpack(data: Bytes, from: Bookmark, end: Bookmark) -> Result<Block, Unreadable> {
    let range = |part: &[u8]| {
        let start = (part.as_ptr().addr() - data.as_ptr().addr()) as u32;
        start..start + part.len() as u32
    };
    let mut shuffle = ShuffleInfo { rises: vec![(0, Timestamp::NONE)], origins: Vec::new(), end: end.into() };
    let mut records = Vec::new();
    let mut messages = Vec::new();
    let mut watermark = Timestamp::NONE;
    let mut done = 0;
    for entry in read_all::<Entry<'_>>(&data) {
        let (rise, record) = entry?;
        if rise > 0 {
            watermark.0 = watermark.0.saturating_add_unsigned(rise);
            shuffle.rises.push((records.len(), watermark));
        }
        let Some(ShuffledRecord { time, key, value, origin }) = record else { continue };
        if done < from.records {
            done += 1;
            continue;
        }
        records.push(Framed { value: value.map_or(0..0, range), line: from.offset });
        messages.push(Message { key: key.map(range), time: Some(time), is_tombstone: value.is_none() });
        shuffle.origins.push(range(origin));
    }
    let position_after = Box::new(move |index| Bookmark { records: done + index as u32 + 1, ..from }.into());
    Ok(Block { data, records, messages, refused: Vec::new(), position_after, shuffle: Some(shuffle) })
}
