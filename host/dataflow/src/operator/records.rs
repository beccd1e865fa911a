//! Packs a worker's next records for its guest, and finds their keys' state ahead of them.

use tidemill_core::error::Result;
use tidemill_core::plan::Order;
use tidemill_core::time::{PerClock, Timestamp};

use super::cursor::Cursor;
use super::order::Place;
use crate::operator::Packed;
use crate::state::{ItemKey, KeyIndex};

/// Keeps a batch in the core's cache, and small beside the guest's memory limit.
const BATCH_BYTES_MAX: usize = 128 << 10;
/// With larger values, a batch's misses could outgrow the budget if fetched together.
const PREFETCHED_VALUE_BYTES_MAX: usize = 4 << 10;

/// All that it takes to make a record of the batch the current item.
pub(super) struct Prepared {
    pub place: Place,
    pub clocks: PerClock<Timestamp>,
    pub time: Timestamp,
    hash: u64,
    pub key: ItemKey,
    pub index: KeyIndex,
    /// False if it lacks a key that the operator needs, so that no guest is to see it.
    pub is_sound: bool,
    pub has_key: bool,
    pub is_tombstone: bool,
}

impl Cursor {
    /// Takes up to `records_max` of the records to come.
    pub(super) fn pack(&mut self, batch: &mut Packed, records_max: usize) -> Result<()> {
        batch.clear();
        self.runs.end();
        self.prepared.clear();
        (self.packed_from, self.unpacked_left) = (self.taken, records_max);
        if self.node.plan.order == Order::EventTime {
            return Ok(());
        }
        let view = self.view.as_deref().expect("a step has begun");
        for &record in self.mine[self.taken..].iter().take(records_max) {
            let (entry, keyed) = (&view.records[record as usize], view.keyed(&self.node, record).ok());
            let (key, value) = keyed.map_or((None, None), |keyed| (keyed.key, keyed.value));
            if !self.prepared.is_empty() && batch.data.len() + value.unwrap_or_default().length > BATCH_BYTES_MAX {
                break;
            }
            let clocks = view.frame.clocks(entry.place);
            key.unwrap_or_default().append_to(&mut batch.data);
            batch.key_ends.push(batch.data.len() as u32);
            value.unwrap_or_default().append_to(&mut batch.data);
            batch.value_ends.push(batch.data.len() as u32);
            self.prepared.push(Prepared {
                place: entry.place,
                clocks,
                time: entry.time,
                hash: keyed.map_or(0, |keyed| keyed.hash),
                key: ItemKey::from_padded(key.unwrap_or_default()),
                index: KeyIndex::default(),
                is_sound: keyed.is_some(),
                has_key: key.is_some(),
                is_tombstone: value.is_none(),
            });
        }
        batch.times.extend(self.prepared.iter().map(|prepared| prepared.time.0));
        batch.watermarks.extend(self.prepared.iter().map(|prepared| prepared.clocks.event.0));
        batch
            .inputs
            .extend(self.mine[self.taken..][..self.prepared.len()].iter().map(|&record| view.records.input(record)));
        // In a loop of their own, the lookups wait for memory together and not one by one.
        let mut misses = Vec::new();
        for prepared in self.prepared.iter_mut().filter(|prepared| prepared.is_sound) {
            let is_miss;
            (prepared.index, is_miss) = self.state.resolve(prepared.hash, &prepared.key);
            if is_miss {
                misses.push(prepared.index);
            }
        }
        if self.largest_value <= PREFETCHED_VALUE_BYTES_MAX { self.state.prefetch(&misses) } else { Ok(()) }
    }
}
