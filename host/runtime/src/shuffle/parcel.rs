//! The bytes of a relay, all MessagePack arrays. Checkpoints and topics hold them, so they can only be added to.
//!
//! A sender stages one stream for all tasks. Publishing cuts that into *parcels* for each of them.
//! A parcel names the stretch of the stream that it stands for, by which a repeat or a gap is told.

use std::ops::Range;

use bytes::Bytes;
use rmp_serde::decode::Error as Unreadable;
use serde::{Deserialize, Serialize};

use super::Task;
use super::bookmark::Bookmark;
use crate::connector::{Block, Framed, Message, Position};
use crate::record::Origin;
use crate::time::Timestamp;

pub(super) const FORMAT: u8 = 1;
/// With more tasks than this, only some rises of the watermark go to all, so that each costs no more.
const TOLD_TASKS_MAX: u32 = 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct Carried<'a> {
    pub time: Timestamp,
    #[serde(borrow, with = "serde_bytes")]
    pub key: Option<&'a [u8]>,
    #[serde(borrow, with = "serde_bytes")]
    pub value: Option<&'a [u8]>,
    /// An `Origin`, which is read only for a dead letter.
    #[serde(with = "serde_bytes")]
    pub origin: &'a [u8],
}

/// The sender's watermark rises, and then there may be a record for one task.
#[derive(Serialize, Deserialize)]
pub(crate) struct Staged<'a> {
    pub watermark: Timestamp,
    #[serde(borrow)]
    pub record: Option<(u32, Carried<'a>)>,
    /// Whether the sender has read all that there is, so that nobody need wait for more.
    pub is_caught_up: bool,
}

impl Staged<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        write(self, out);
    }

    /// Which rises are left out depends on nothing but their times, so that a run can be repeated.
    pub fn write_rise(watermark: Timestamp, task: Task, out: &mut Vec<u8>) {
        if super::place_of(&watermark.0.to_be_bytes(), task.count.div_ceil(TOLD_TASKS_MAX)) == 0 {
            Self { watermark, record: None, is_caught_up: false }.write(out);
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Parcel<'a> {
    pub format: u8,
    pub sender: u32,
    pub stretch: Range<u64>,
    /// Where its checkpoint's part of the stream begins. All before that has been delivered.
    pub publish: u64,
    pub is_caught_up: bool,
    /// Each an `Entry`.
    #[serde(with = "serde_bytes")]
    pub entries: &'a [u8],
}

/// How far the watermark rises, from `Timestamp::NONE` at a parcel's start; and perhaps a record.
pub(super) type Entry<'a> = (u64, Option<Carried<'a>>);

pub(super) fn write(value: &impl Serialize, out: &mut Vec<u8>) {
    rmp_serde::encode::write(out, value).expect("memory takes any write");
}

/// The values that lie end to end in `bytes`.
pub(super) fn read_all<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> impl Iterator<Item = Result<T, Unreadable>> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    std::iter::from_fn(move || {
        Some(T::deserialize(&mut reader)).filter(|read| !matches!(read, Err(Unreadable::InvalidMarkerRead(_))))
    })
}

/// What a relay's block has beside its records.
pub struct Relayed {
    /// The sender's watermarks, each with the number of records before it. There is at least one.
    pub(crate) rises: Vec<(usize, Timestamp)>,
    origins: Vec<Range<u32>>,
    /// Where to resume after all of it.
    pub(crate) end: Position,
}

impl Relayed {
    pub(crate) fn origin(&self, row: u32, data: &[u8]) -> Option<Origin> {
        let at = &self.origins[row as usize];
        rmp_serde::from_slice(&data[at.start as usize..at.end as usize]).ok()
    }
}

/// The block for a parcel's entries, without the records that `from` has already done.
pub(super) fn unpack(data: Bytes, from: Bookmark, end: Bookmark) -> Result<Block, Unreadable> {
    let range = |part: &[u8]| {
        let start = (part.as_ptr().addr() - data.as_ptr().addr()) as u32;
        start..start + part.len() as u32
    };
    let mut relayed = Relayed { rises: vec![(0, Timestamp::NONE)], origins: Vec::new(), end: end.into() };
    let (mut records, mut messages, mut watermark, mut done) = (Vec::new(), Vec::new(), Timestamp::NONE, 0);
    for entry in read_all::<Entry<'_>>(&data) {
        let (rise, record) = entry?;
        if rise > 0 {
            watermark.0 = watermark.0.saturating_add_unsigned(rise);
            relayed.rises.push((records.len(), watermark));
        }
        let Some(Carried { time, key, value, origin }) = record else { continue };
        if done < from.records {
            done += 1;
            continue;
        }
        records.push(Framed { value: value.map_or(0..0, range), line: from.offset });
        messages.push(Message { key: key.map(range), time: Some(time), is_tombstone: value.is_none() });
        relayed.origins.push(range(origin));
    }
    let position_after = Box::new(move |index| Bookmark { records: done + index as u32 + 1, ..from }.into());
    Ok(Block { data, records, messages, refused: Vec::new(), position_after, relayed: Some(relayed) })
}
