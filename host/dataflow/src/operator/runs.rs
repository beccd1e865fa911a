//! Hands a guest several records and their keys' state in one call, as the WIT's `packed` interface specifies.
//!
//! The guest works through such a *run* without calling the host, and then sends all of its calls
//! together. The host still applies them item by item, so a run may only hold records that no timer can
//! come between.

use tidemill_core::declaration::{Fault, StateDeclaration, StateKind};
use tidemill_core::time::{Clock, PerClock, Timestamp};

use super::Call;
use super::keyed_state::is_live;
use super::records::Prepared;
use super::replies::{write_bytes, write_item_rest};
use super::scheduler::{Item, Scheduler};
use crate::state::{Address, Cell, KeyIndex, ShardState};

const ITEMS_MAX: usize = 64;
/// Only the states with lower numbers are sent.
const STATES_MAX: usize = 16;
/// A reply of this size still fits the WIT's `frame`.
const REPLY_BYTES_MAX: usize = 1020;
const COUNT_AT: usize = 1;
const HORIZON_AT: usize = 6;
const ROWS_AT: usize = 14;
/// The table of a run's keys is never more than half full.
const SEEN_KEYS: usize = 2 * ITEMS_MAX;

pub(super) struct Runs {
    /// How many records were announced after the current one.
    left: usize,
    /// The next run's length. It adapts to how much of each run the guest gets through.
    length: usize,
    announced: usize,
    /// How many records are still to be sent one by one, to find the record that caused a trap.
    singly: usize,
    /// The states that are sent, each with whether it is a map.
    sent: Vec<(usize, bool)>,
    row_bytes: usize,
    /// The shortest TTL on the event clock.
    ttl_millis: u64,
}

impl Runs {
    pub fn new(states: &[StateDeclaration]) -> Self {
        let sent = states.iter().enumerate().take(STATES_MAX);
        let sent = sent
            .filter(|(_, state)| state.kind != StateKind::List && !state.ttl.is_some_and(|ttl| ttl.refresh_on_read));
        let ttls = states.iter().filter_map(|state| state.ttl).filter(|ttl| ttl.clock == Clock::EventTime);
        Self {
            left: 0,
            length: 1,
            announced: 0,
            singly: 0,
            sent: sent.map(|(id, state)| (id, state.kind == StateKind::Map)).collect(),
            row_bytes: 2 * states.len().min(STATES_MAX),
            ttl_millis: ttls.map(|ttl| ttl.millis).min().unwrap_or(u64::MAX),
        }
    }

    /// Ends the run. Its remaining records no longer count as announced.
    #[inline]
    pub fn end(&mut self) {
        if self.announced > 0 {
            let done = std::mem::take(&mut self.announced) - std::mem::take(&mut self.left);
            // After an unfinished run, allow one record more than was done, so that a guest that never
            // gets far wastes little.
            self.length = if done < self.length { done + 1 } else { 2 * done }.min(ITEMS_MAX);
        }
    }

    /// Ends the run after a trap. Any announced record may have caused the trap, so they are sent again singly.
    pub fn fall_back(&mut self) {
        self.singly = self.left + 1;
        self.end();
    }

    /// Whether records were announced after the current one.
    #[inline(always)]
    pub fn has_more(&self) -> bool {
        self.left > 0
    }

    /// Moves on to the run's next record. `is_next` says whether that record is still the worker's next item.
    #[inline(always)]
    pub fn advance(&mut self, is_next: bool) -> Call {
        if !is_next || self.left == 0 {
            return Err(past_its_run());
        }
        self.left -= 1;
        Ok(())
    }

    /// How many records the next run may have.
    #[inline(always)]
    pub fn next_length(&self) -> usize {
        if self.singly > 0 { 1 } else { self.length }
    }

    /// Completes a reply after `write_header`, which returned `first`. Adds the current item's state,
    /// and then the records that are sure to follow, up to `length` in all.
    #[inline(always)]
    pub fn announce(
        &mut self,
        first: Option<usize>,
        length: usize,
        scheduler: &Scheduler,
        shard: &ShardState,
        reply: &mut Vec<u8>,
    ) {
        let item = scheduler.item();
        if !item.is_open() {
            return;
        }
        let mut stable = Stable { from: Timestamp::NONE, until: Timestamp::END };
        let row = self.write_row(shard, item.key_index(), item.ttl_clocks(), &mut stable, reply);
        set_offset(reply, ROWS_AT, row.unwrap_or(0));
        let Some(first) = first else { return };
        let count = row.map_or(1, |row| self.extend(scheduler, shard, (first, length), row, stable, reply));
        let horizon = scheduler.records().batch()[first + count - 1].clocks.event;
        reply[COUNT_AT] = count as u8;
        reply[HORIZON_AT..ROWS_AT].copy_from_slice(&horizon.0.to_le_bytes());
        self.announced = count;
        self.left = count - 1;
        self.singly = self.singly.saturating_sub(1);
    }

    /// Adds records to the run and returns their number, including the current record, which is at
    /// `first` in the batch.
    fn extend(
        &self,
        scheduler: &Scheduler,
        shard: &ShardState,
        (first, length): (usize, usize),
        row: usize,
        mut stable: Stable,
        reply: &mut Vec<u8>,
    ) -> usize {
        let item = scheduler.item();
        let records = scheduler.records();
        // A guest can ask whether the job is ending without saying how far it is in its run, so the
        // answer must be the same for the whole run.
        let is_ending = |record: &Prepared| scheduler.view().frame.target(record.seq) == Timestamp::END;
        if length == 1 || records.batch().last().is_some_and(|last| is_ending(last) && !scheduler.is_ending()) {
            return 1;
        }
        let mut seen = [None::<(KeyIndex, u16)>; SEEN_KEYS];
        seen[item.key_index().scattered() % SEEN_KEYS] = Some((item.key_index(), row as u16));
        stable.until = stable.until.min(item.ttl_clocks().event.plus_millis(self.ttl_millis));
        let mut count = 1;
        for next in records.batch()[first + 1..].iter().take(length - 1) {
            let now = next.time.max(next.clocks.event);
            if !next.is_valid
                || next.is_tombstone
                || !records.is_before_timers(next)
                || !(stable.from..stable.until).contains(&now)
            {
                break;
            }
            let mut at = next.index.scattered() % SEEN_KEYS;
            while seen[at].is_some_and(|(key, _)| key != next.index) {
                at = (at + 1) % SEEN_KEYS;
            }
            let row = match seen[at] {
                Some((_, row)) => row.into(),
                None => {
                    let now = PerClock { event: now, processing: item.processing_time() };
                    let Some(row) = self.write_row(shard, next.index, now, &mut stable, reply) else { break };
                    seen[at] = Some((next.index, row as u16));
                    row
                }
            };
            set_offset(reply, ROWS_AT + 2 * count, row);
            stable.until = stable.until.min(now.plus_millis(self.ttl_millis));
            count += 1;
        }
        count
    }

    /// Writes those of a key's states that are cached and fit. Returns the row's offset, or `None` if
    /// there is no room.
    #[inline(always)]
    fn write_row(
        &self,
        shard: &ShardState,
        key: KeyIndex,
        now: PerClock<Timestamp>,
        stable: &mut Stable,
        reply: &mut Vec<u8>,
    ) -> Option<usize> {
        /// A key's first record is not worth announcing with less room than this for its state.
        const ROOM_MIN: usize = 160;
        let row = reply.len();
        if row + ROOM_MIN > REPLY_BYTES_MAX {
            return None;
        }
        reply.extend_from_slice(&[0; 2 * STATES_MAX]);
        reply.truncate(row + self.row_bytes);
        for &(state, is_map) in &self.sent {
            let at = Address { key, state };
            let entry = match is_map {
                false => shard
                    .cached_value(at)
                    .map(|cell| cell.filter(|cell| stable.is_live(cell, now)).map(|cell| (None, cell))),
                true => shard
                    .cached_last(at)
                    .filter(|last| last.is_none_or(|(_, cell)| stable.is_live(cell, now)))
                    .map(|last| last.map(|(key, cell)| (Some(key), cell))),
            };
            let Some(entry) = entry else { continue };
            let start = reply.len();
            let bytes = entry.map_or(0, |(key, cell)| key.map_or(0, |key| key.len()) + cell.bytes.len());
            if start + 8 + bytes <= REPLY_BYTES_MAX {
                if let Some((Some(key), _)) = entry {
                    write_bytes(Some(&key[..]), reply);
                }
                write_bytes(entry.map(|(_, cell)| &cell.bytes[..]), reply);
                set_offset(reply, row + 2 * state, start);
            }
        }
        Some(row)
    }
}

/// The range of event times in which no TTL changes what the guest sees. It covers the state that has
/// been sent, and any that the run can write.
struct Stable {
    from: Timestamp,
    until: Timestamp,
}

impl Stable {
    #[inline(always)]
    fn is_live(&mut self, cell: &Cell, now: PerClock<Timestamp>) -> bool {
        let is_live = is_live(cell, now);
        match cell.expiry.filter(|expiry| expiry.clock == Clock::EventTime) {
            Some(expiry) if is_live => self.until = self.until.min(expiry.time),
            Some(expiry) => self.from = self.from.max(expiry.time),
            None => {}
        }
        is_live
    }
}

#[inline(always)]
fn set_offset(reply: &mut [u8], at: usize, offset: usize) {
    reply[at..at + 2].copy_from_slice(&(offset as u16).to_le_bytes());
}

/// Writes a reply's first item, with room for up to `length` rows. Returns the item's index in the
/// batch if it is a record that can start a run.
#[inline(always)]
pub(super) fn write_header(item: Item<'_>, length: usize, reply: &mut Vec<u8>) -> Option<usize> {
    let (kind, number, rows) = match item {
        Item::Event(index) => (0, index, length),
        Item::Tombstone(index) => (1, index, 1),
        Item::Single { input, .. } => (2, input.into(), 1),
        Item::Timer { timer, .. } => (3, timer, 1),
        Item::End => (4, 0, 1),
    };
    reply.extend_from_slice(&[kind, 1]);
    reply.extend_from_slice(&number.to_le_bytes());
    reply.resize(ROWS_AT + 2 * rows, 0);
    write_item_rest(item, reply);
    (kind == 0).then_some(number as usize)
}

#[cold]
fn past_its_run() -> Fault {
    Fault(
        "it went on to a record that was not next; a run ends with a read, and with a timer that comes due in it"
            .into(),
    )
}
