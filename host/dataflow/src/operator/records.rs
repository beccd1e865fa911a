//! A worker's position in its records for one step. Packs the next ones into a batch for the guest,
//! and looks up their keys in advance.

use tidemill_core::plan::Order;
use tidemill_core::record::Span;
use tidemill_core::time::{Clock, PerClock, Timestamp};

use super::order::SequenceNumber;
use super::view::View;
use crate::operator::{Node, Packed};
use crate::state::{KeyIndex, ShardState};

/// Keeps a batch in the CPU's cache, and small relative to the guest's memory limit.
const BATCH_BYTES_MAX: usize = 128 << 10;

/// Everything needed to make a record of the batch the current item.
pub(super) struct Prepared {
    pub seq: SequenceNumber,
    pub clocks: PerClock<Timestamp>,
    pub time: Timestamp,
    hash: u64,
    /// In the buffer that `pack` was given.
    pub key: Span,
    pub index: KeyIndex,
    /// False if the record lacks a key that the operator needs. The guest must not see such a record.
    pub is_valid: bool,
    pub is_tombstone: bool,
}

#[derive(Default)]
pub(super) struct RecordQueue {
    /// This worker's records, as indexes into the view's.
    assigned: Vec<u32>,
    /// How many of `assigned` have been taken.
    taken: usize,
    /// The index in `assigned` at which the batch starts.
    packed_from: usize,
    /// One for each record of the batch.
    prepared: Vec<Prepared>,
    /// No timer is due before these times, so most records need no look at the timer queues.
    no_timer_before: PerClock<Timestamp>,
}

impl RecordQueue {
    pub fn begin_step(&mut self, assigned: Vec<u32>) {
        self.assigned = assigned;
        self.taken = 0;
        self.no_timer_before = PerClock::default();
    }

    /// The next record, as an index into the view's.
    #[inline(always)]
    pub fn peek(&self) -> Option<u32> {
        self.assigned.get(self.taken).copied()
    }

    #[inline(always)]
    pub fn take(&mut self) -> u32 {
        let record = self.assigned[self.taken];
        self.taken += 1;
        record
    }

    pub fn last_taken(&self) -> u32 {
        self.assigned[self.taken - 1]
    }

    /// Reverses the last `take`.
    pub fn put_back(&mut self) {
        self.taken -= 1;
    }

    #[inline(always)]
    pub fn batch(&self) -> &[Prepared] {
        &self.prepared
    }

    #[inline(always)]
    pub fn is_batch_done(&self) -> bool {
        self.taken == self.packed_from + self.prepared.len()
    }

    /// The batch's next record, with its index in the batch. The batch must not be done.
    #[inline(always)]
    pub fn next_prepared(&self) -> (usize, &Prepared) {
        let index = self.taken - self.packed_from;
        (index, &self.prepared[index])
    }

    /// Whether the batch has another record, and no timer can fire before that record.
    #[inline(always)]
    pub fn is_next_before_timers(&self) -> bool {
        self.prepared.get(self.taken - self.packed_from).is_some_and(|next| self.is_before_timers(next))
    }

    #[inline(always)]
    pub fn is_before_timers(&self, Prepared { clocks, .. }: &Prepared) -> bool {
        clocks.event < self.no_timer_before.event && clocks.processing < self.no_timer_before.processing
    }

    #[inline(always)]
    pub fn set_no_timer_before(&mut self, times: PerClock<Timestamp>) {
        self.no_timer_before = times;
    }

    /// Must be called for every timer that is set.
    #[inline(always)]
    pub fn note_timer(&mut self, clock: Clock, time: Timestamp) {
        self.no_timer_before[clock] = self.no_timer_before[clock].min(time);
    }

    /// Packs up to `records_max` of the next records into `batch`, and their keys into `keys` too. Returns the keys that
    /// missed the cache.
    pub fn pack(
        &mut self,
        node: &Node,
        view: &View,
        state: &mut ShardState,
        batch: &mut Packed,
        keys: &mut Vec<u8>,
        records_max: usize,
    ) -> Vec<KeyIndex> {
        batch.clear();
        self.prepared.clear();
        self.packed_from = self.taken;
        if node.plan.order == Order::EventTime || view.replayed_timer.is_some() {
            return Vec::new();
        }
        for &record in self.assigned[self.taken..].iter().take(records_max) {
            let entry = &view.records[record as usize];
            let keyed = view.keyed(node, record).ok();
            let (key, value) = keyed.map_or((None, None), |keyed| (keyed.key, keyed.value));
            if !self.prepared.is_empty() && batch.data.len() + value.unwrap_or_default().length > BATCH_BYTES_MAX {
                break;
            }
            let clocks = view.frame.clocks(entry.seq);
            key.unwrap_or_default().append_to(&mut batch.data);
            batch.key_ends.push(batch.data.len() as u32);
            value.unwrap_or_default().append_to(&mut batch.data);
            batch.value_ends.push(batch.data.len() as u32);
            self.prepared.push(Prepared {
                seq: entry.seq,
                clocks,
                time: entry.time,
                hash: keyed.map_or(0, |keyed| keyed.hash),
                key: Span::append(key, keys),
                index: KeyIndex::default(),
                is_valid: keyed.is_some(),
                is_tombstone: value.is_none(),
            });
        }
        batch.times.extend(self.prepared.iter().map(|prepared| prepared.time.0));
        batch.watermarks.extend(self.prepared.iter().map(|prepared| prepared.clocks.event.0));
        let packed = &self.assigned[self.taken..][..self.prepared.len()];
        batch.inputs.extend(packed.iter().map(|&record| view.records.input(record)));
        let mut misses = Vec::new();
        if node.declared.states.is_empty() {
            return misses;
        }
        state.warm(self.prepared.iter().map(|prepared| prepared.hash));
        for prepared in self.prepared.iter_mut().filter(|prepared| prepared.is_valid) {
            let (index, is_miss) = state.resolve(prepared.hash, prepared.key.of(keys).unwrap_or_default());
            prepared.index = index;
            if is_miss {
                misses.push(index);
            }
        }
        misses
    }
}
