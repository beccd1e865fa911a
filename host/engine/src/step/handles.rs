//! The calls that a guest makes on its handles, for the current item's key. TTLs are applied here.

use std::ops::ControlFlow;

use super::cursor::Cursor;
use crate::error::{Error, Result};
use crate::guest::Fault;
use crate::json;
use crate::limits::{CALL_BYTES, ITEM_BYTES_MAX, KEY_BYTES_MAX, PAGE_BYTES_MAX, RECORD_BYTES_MAX};
use crate::plan::LATE_OUTPUT;
use crate::record::{Row, Span};
use crate::state::layout::Expiry;
use crate::state::{Address, Cell, Direction, Queue, TimerKey};
use crate::time::{PerClock, Timestamp};

/// Bounds the clean-up that one read does on its way.
const PURGED_MAX: usize = 4096;

/// Entries end to end, as the WIT's `map-page`. A list's keys are empty.
#[derive(Debug, Default)]
pub struct Page {
    pub data: Vec<u8>,
    pub key_ends: Vec<u32>,
    pub value_ends: Vec<u32>,
    pub more: bool,
    /// For a list that has more, where to go on.
    pub next: Option<u64>,
}

type Call<T = ()> = Result<T, Fault>;

impl Cursor {
    pub fn value_get(&mut self, state: u32) -> Call<Option<&[u8]>> {
        let (at, now) = (self.address(state)?, self.now());
        if let Some(expiry) = self.renewal(at) {
            let cell = self.state.value(at).map_err(|error| halt(&mut self.store_error, error))?;
            if let Some(cell) = cell.and_then(|cell| renew(cell, now, expiry)) {
                self.spend(CALL_BYTES + cell.bytes.len())?;
                self.state.set_value(at, Some(cell));
            }
        }
        let cell = self.state.value(at).map_err(|error| halt(&mut self.store_error, error))?;
        Ok(cell.filter(|cell| is_live(cell, now)).map(|cell| &cell.bytes[..]))
    }

    /// What `value_get` would give, if that needs no read of the store.
    pub(super) fn value_at_hand(&self, state: u32) -> Option<Option<&[u8]>> {
        let at = self.item.is_open.then_some(Address { key: self.item.index, state: state as usize })?;
        Some(self.state.cached_value(at)?.filter(|cell| is_live(cell, self.now())).map(|cell| &cell.bytes[..]))
    }

    pub fn value_put(&mut self, state: u32, value: &[u8]) -> Call {
        let at = self.address(state)?;
        self.charge(&[], value)?;
        self.largest_value = self.largest_value.max(value.len());
        let old = self.state.value(at).map_err(|error| halt(&mut self.store_error, error))?;
        let expiry = old.and_then(|old| old.expiry);
        self.state.set_value(at, Some(self.cell(at, value, expiry)));
        Ok(())
    }

    pub fn value_clear(&mut self, state: u32) -> Call {
        let at = self.address(state)?;
        self.charge(&[], &[])?;
        self.state.set_value(at, None);
        Ok(())
    }

    pub fn list_append(&mut self, state: u32, value: &[u8]) -> Call {
        let at = self.address(state)?;
        self.charge(&[], value)?;
        self.state.set_element(at, &self.next_element.to_be_bytes(), Some(self.cell(at, value, None)), true);
        self.next_element += 1;
        Ok(())
    }

    pub fn list_read(&mut self, state: u32, start: Option<u64>, limit: u32) -> Call<Page> {
        let at = self.collection(state)?;
        self.page(at, (&start.unwrap_or(0).to_be_bytes(), None), Direction::Ascending, limit, false)
    }

    pub fn map_get(&mut self, state: u32, key: &[u8]) -> Call<Option<&[u8]>> {
        let (at, now) = (self.collection(state)?, self.now());
        if let Some(expiry) = self.renewal(at) {
            let cell = self.state.element(at, key).map_err(|error| halt(&mut self.store_error, error))?;
            if let Some(cell) = cell.and_then(|cell| renew(cell, now, expiry)) {
                self.spend(CALL_BYTES + key.len() + cell.bytes.len())?;
                self.state.set_element(at, key, Some(cell), false);
            }
        }
        let cell = self.state.element(at, key).map_err(|error| halt(&mut self.store_error, error))?;
        Ok(cell.filter(|cell| is_live(cell, now)).map(|cell| &cell.bytes[..]))
    }

    pub fn map_put(&mut self, state: u32, key: &[u8], value: &[u8]) -> Call {
        let at = self.collection(state)?;
        self.charge(key, value)?;
        let old = match self.node.declared.states[at.state].ttl {
            Some(_) => self.state.element(at, key).map_err(|error| halt(&mut self.store_error, error))?,
            None => None,
        };
        let expiry = old.and_then(|old| old.expiry);
        self.state.set_element(at, key, Some(self.cell(at, value, expiry)), false);
        Ok(())
    }

    pub fn map_remove(&mut self, state: u32, key: &[u8]) -> Call {
        let at = self.collection(state)?;
        self.charge(key, &[])?;
        self.state.set_element(at, key, None, false);
        Ok(())
    }

    pub fn map_scan(
        &mut self,
        state: u32,
        range: (&[u8], Option<&[u8]>),
        direction: Direction,
        limit: u32,
    ) -> Call<Page> {
        let at = self.collection(state)?;
        self.page(at, range, direction, limit, true)
    }

    /// Clears a list or a map.
    pub fn collection_clear(&mut self, state: u32) -> Call {
        let at = self.collection(state)?;
        self.charge(&[], &[])?;
        self.state.clear_collection(at);
        Ok(())
    }

    pub fn timer_set(&mut self, timer: u32, time: Timestamp) -> Call {
        // Only timers past all of the data can go on for ever, so only those count as re-armed.
        let is_rearm = self.is_ending() && time > self.item.clocks.event.max(self.view().latest);
        let rearms = self.item.rearms.saturating_add(is_rearm.into());
        self.change_timer(timer, time, Some(&rearms.to_be_bytes()[..if rearms == 0 { 0 } else { 4 }]))
    }

    pub fn timer_cancel(&mut self, timer: u32, time: Timestamp) -> Call {
        self.change_timer(timer, time, None)
    }

    fn change_timer(&mut self, timer: u32, time: Timestamp, payload: Option<&[u8]>) -> Call {
        self.charge(&[], &[])?;
        self.spend(self.item.key.len())?;
        let declared = &self.node.declared.timers[timer as usize];
        let (clock, timer) = (declared.clock, TimerKey::timer(time, &self.item.key, &declared.name));
        let now = self.item.clocks[clock];
        if time == now {
            // Its twin may be waiting behind the timer that is firing.
            self.state.set_timer(Queue::Pending(clock), timer.clone(), None);
        }
        self.state.set_timer(if time <= now { Queue::Past(clock) } else { Queue::Pending(clock) }, timer, payload);
        Ok(())
    }

    pub fn emit(&mut self, output: u32, value: &[u8]) -> Call {
        self.emit_record(output, None, Some(value), self.item.time)
    }

    pub fn emit_record(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>, time: Timestamp) -> Call {
        self.charge(key.unwrap_or_default(), value.unwrap_or_default())?;
        self.spend(self.item.key.len())?;
        let port = &self.node.ports[output as usize];
        if !port.is_read() {
            if port.name == LATE_OUTPUT {
                self.bury_late(value, time);
            }
            return Ok(());
        }
        if let Some(value) = value.filter(|value| port.must_be_json && !json::is_json(value)) {
            return Err(Fault(format!(
                "a sink cannot take what it emitted to `{}`: {}",
                port.name,
                json::explain(value)
            )));
        }
        let emitted = &mut self.work.outputs[output as usize];
        let start = emitted.data.len();
        let key = Span::append(key.or(self.item.has_key.then_some(&self.item.key)), &mut emitted.data);
        emitted.rows.push(Row { time, key, value: Span::append(value, &mut emitted.data) });
        emitted.turns.push(self.work.turns.len() as u32 - 1);
        self.item.emitted.push((output as u16, start));
        self.bytes_out += CALL_BYTES + emitted.data.len() - start;
        Ok(())
    }

    fn bury_late(&mut self, value: Option<&[u8]>, time: Timestamp) {
        let watermark = self.item.clocks.event;
        let cause = format!(
            "it is late: its time is {time} and the watermark is {watermark}; raise the source's `max_delay`, or \
             read `{}.late` with a sink",
            self.node.plan.name
        );
        self.bury(self.letter(&cause, value), Some(watermark.since(time)));
    }

    pub fn count(&mut self, counter: u32, amount: u64) -> Call {
        self.charge(&[], &[])?;
        self.state.count(counter as usize, amount);
        Ok(())
    }

    fn address(&self, state: u32) -> Call<Address> {
        if self.item.is_open { Ok(Address { key: self.item.index, state: state as usize }) } else { Err(no_item()) }
    }

    fn collection(&mut self, state: u32) -> Call<Address> {
        let at = self.address(state)?;
        self.state.read_front(at).map_err(|error| halt(&mut self.store_error, error))?;
        Ok(at)
    }

    /// Counts one call against the item's limits.
    fn charge(&mut self, key: &[u8], value: &[u8]) -> Call {
        if !self.item.is_open {
            return Err(no_item());
        }
        for (what, bytes, limit) in [("key", key.len(), KEY_BYTES_MAX), ("value", value.len(), RECORD_BYTES_MAX)] {
            if bytes > limit {
                return Err(Fault(format!("it passed a {what} of {bytes} bytes, and the limit is {limit}")));
            }
        }
        self.spend(CALL_BYTES + key.len() + value.len())
    }

    fn spend(&mut self, bytes: usize) -> Call {
        self.item.bytes += bytes;
        if self.item.bytes > ITEM_BYTES_MAX {
            let limit = ITEM_BYTES_MAX >> 20;
            return Err(Fault(format!(
                "it wrote and emitted over {limit} MiB for one item; spread the work over timers"
            )));
        }
        Ok(())
    }

    /// What TTLs are measured against.
    fn now(&self) -> PerClock<Timestamp> {
        PerClock { event: self.item.time.max(self.item.clocks.event), processing: self.processing_time() }
    }

    /// The expiry that a read gives now, if reads renew this state.
    fn renewal(&self, at: Address) -> Option<Expiry> {
        let ttl = self.node.declared.states[at.state].ttl.filter(|ttl| ttl.refresh_on_read)?;
        Some(Expiry { clock: ttl.clock, time: self.now()[ttl.clock].plus(ttl.span()) })
    }

    /// A value written now, over one that had the expiry `old`.
    fn cell(&self, at: Address, value: &[u8], old: Option<Expiry>) -> Cell {
        let expiry = self.node.declared.states[at.state].ttl.map(|ttl| {
            let time = self.now()[ttl.clock].plus(ttl.span());
            Expiry {
                clock: ttl.clock,
                time: old.filter(|old| old.clock == ttl.clock).map_or(time, |old| old.time.max(time)),
            }
        });
        Cell::new(value, expiry)
    }

    fn page(
        &mut self,
        at: Address,
        range: (&[u8], Option<&[u8]>),
        direction: Direction,
        limit: u32,
        is_map: bool,
    ) -> Call<Page> {
        let (now, renewal, limit) = (self.now(), self.renewal(at), limit.max(1) as usize);
        // A later item may have an earlier time, so only the watermark says what is gone for good.
        let settled = PerClock { event: self.item.clocks.event, ..now };
        let (mut page, mut changes) = (Page::default(), Vec::new());
        let scanned = self.state.scan(at, range, direction, limit, |element, cell| {
            if !is_live(cell, now) {
                if !is_live(cell, settled) && changes.len() < PURGED_MAX {
                    changes.push((element.to_vec(), None));
                }
                return ControlFlow::Continue(());
            }
            page.data.extend_from_slice(if is_map { element } else { &[] });
            page.key_ends.push(page.data.len() as u32);
            page.data.extend_from_slice(&cell.bytes);
            page.value_ends.push(page.data.len() as u32);
            if let Some(renewed) = renewal.and_then(|expiry| renew(cell, now, expiry)) {
                changes.push((element.to_vec(), Some(renewed)));
            }
            page.more = page.key_ends.len() == limit || page.data.len() + page.key_ends.len() * 8 > PAGE_BYTES_MAX;
            if !page.more {
                return ControlFlow::Continue(());
            }
            page.next = element.try_into().ok().filter(|_| !is_map).map(|number| u64::from_be_bytes(number) + 1);
            ControlFlow::Break(())
        });
        scanned.map_err(|error| halt(&mut self.store_error, error))?;
        if renewal.is_some() {
            self.spend(page.data.len() + page.key_ends.len() * CALL_BYTES)?;
        }
        for (element, cell) in changes {
            self.state.set_element(at, &element, cell, false);
        }
        Ok(page)
    }
}

fn is_live(cell: &Cell, now: PerClock<Timestamp>) -> bool {
    !cell.expiry.is_some_and(|expiry| expiry.has_passed(now))
}

/// `None` if the cell has expired, or already lives that long.
fn renew(cell: &Cell, now: PerClock<Timestamp>, expiry: Expiry) -> Option<Cell> {
    let is_sooner = cell.expiry.is_none_or(|old| old.time < expiry.time);
    (is_live(cell, now) && is_sooner).then(|| Cell::new(&cell.bytes, Some(expiry)))
}

fn no_item() -> Fault {
    Fault("it used a handle while there was no current item".into())
}

/// A store that fails is no fault of the item's: the guest is unwound, and then the job stops.
fn halt(kept: &mut Option<Error>, error: Error) -> Fault {
    Fault(kept.insert(error).to_string())
}
