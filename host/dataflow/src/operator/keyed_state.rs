//! The calls that a guest makes on its state and timers, for the current item's key. TTLs are applied here.

use std::ops::ControlFlow;

use tidemill_core::declaration::Fault;
use tidemill_core::error::{Error, Result};
use tidemill_core::limits::{CALL_BYTES, PAGE_BYTES_MAX, past_cap, size};
use tidemill_core::store::Direction;
use tidemill_core::store::layout::Expiry;
use tidemill_core::time::{PerClock, Timestamp};

use super::cursor::Cursor;
use crate::state::{Address, Cell, Element, Queue, TimerKey};

/// Bounds the clean-up that one read does on its way.
const PURGED_MAX: usize = 4096;

/// Entries end to end, as the WIT's `map-page`. A list's keys are empty.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub data: Vec<u8>,
    pub key_ends: Vec<u32>,
    pub value_ends: Vec<u32>,
    pub more: bool,
    /// For a list that has more, where to go on.
    pub next: Option<u64>,
}

impl Page {
    fn clear(&mut self) {
        self.data.clear();
        self.key_ends.clear();
        self.value_ends.clear();
        (self.more, self.next) = (false, None);
    }
}

pub(super) type Call<T = ()> = Result<T, Fault>;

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
    #[inline(always)]
    pub(super) fn value_at_hand(&self, state: usize) -> Option<Option<&[u8]>> {
        let cell = self.state.cached_value(Address { key: self.item.index, state })?;
        Some(cell.filter(|cell| is_live(cell, self.now())).map(|cell| &cell.bytes[..]))
    }

    #[inline(always)]
    pub fn value_put(&mut self, state: u32, value: &[u8]) -> Call {
        let at = self.address(state)?;
        self.charge(&[], value)?;
        self.largest_value = self.largest_value.max(value.len());
        let old = self.state.value(at).map_err(|error| halt(&mut self.store_error, error))?;
        let expiry = old.and_then(|old| old.expiry);
        self.state.put_value(at, value, self.expiry(at, expiry));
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
        self.state.set_element(
            at,
            Element::new(&self.next_element.to_be_bytes()),
            Some(Cell::new(value, self.expiry(at, None))),
            true,
        );
        self.next_element += 1;
        Ok(())
    }

    pub fn list_read(&mut self, state: u32, start: Option<u64>, limit: u32) -> Call<&Page> {
        let at = self.collection(state)?;
        self.page(at, (&start.unwrap_or(0).to_be_bytes(), None), Direction::Ascending, limit, false)
    }

    pub fn map_get(&mut self, state: u32, key: &[u8]) -> Call<Option<&[u8]>> {
        let (at, now, key) = (self.collection(state)?, self.now(), &Element::new(key));
        if let Some(expiry) = self.renewal(at) {
            let cell = self.state.element(at, key).map_err(|error| halt(&mut self.store_error, error))?;
            if let Some(cell) = cell.and_then(|cell| renew(cell, now, expiry)) {
                self.spend(CALL_BYTES + key.len() + cell.bytes.len())?;
                self.state.set_element(at, key.clone(), Some(cell), false);
            }
        }
        let cell = self.state.element(at, key).map_err(|error| halt(&mut self.store_error, error))?;
        Ok(cell.filter(|cell| is_live(cell, now)).map(|cell| &cell.bytes[..]))
    }

    pub fn map_put(&mut self, state: u32, key: &[u8], value: &[u8]) -> Call {
        let at = self.collection(state)?;
        self.charge(key, value)?;
        let key = Element::new(key);
        let old = match self.node.declared.states[at.state].ttl {
            Some(_) => self.state.element(at, &key).map_err(|error| halt(&mut self.store_error, error))?,
            None => None,
        };
        let expiry = old.and_then(|old| old.expiry);
        self.state.set_element(at, key, Some(Cell::new(value, self.expiry(at, expiry))), false);
        Ok(())
    }

    pub fn map_remove(&mut self, state: u32, key: &[u8]) -> Call {
        let at = self.collection(state)?;
        self.charge(key, &[])?;
        self.state.set_element(at, Element::new(key), None, false);
        Ok(())
    }

    pub fn map_scan(
        &mut self,
        state: u32,
        range: (&[u8], Option<&[u8]>),
        direction: Direction,
        limit: u32,
    ) -> Call<&Page> {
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
        if payload.is_some() {
            self.calm_until[clock] = self.calm_until[clock].min(time);
        }
        if time == now {
            // Its twin may be waiting behind the timer that is firing.
            self.state.set_timer(Queue::Pending(clock), timer.clone(), None);
        }
        self.state.set_timer(if time <= now { Queue::Past(clock) } else { Queue::Pending(clock) }, timer, payload);
        Ok(())
    }

    #[inline(always)]
    fn address(&self, state: u32) -> Call<Address> {
        if self.item.is_open { Ok(Address { key: self.item.index, state: state as usize }) } else { Err(no_item()) }
    }

    #[inline(always)]
    fn collection(&mut self, state: u32) -> Call<Address> {
        let at = self.address(state)?;
        self.state.read_front(at).map_err(|error| halt(&mut self.store_error, error))?;
        Ok(at)
    }

    /// Counts one call against the item's limits.
    #[inline(always)]
    pub(super) fn charge(&mut self, key: &[u8], value: &[u8]) -> Call {
        match () {
            () if !self.item.is_open => Err(no_item()),
            () if key.len() > self.caps.key_bytes => Err(too_long("key", key.len(), self.caps.key_bytes)),
            () if value.len() > self.caps.value_bytes => Err(too_long("value", value.len(), self.caps.value_bytes)),
            () => self.spend(CALL_BYTES + key.len() + value.len()),
        }
    }

    #[inline(always)]
    pub(super) fn spend(&mut self, bytes: usize) -> Call {
        self.item.bytes += bytes;
        if self.item.bytes > self.caps.item_bytes() { Err(too_much(self.caps.item_bytes())) } else { Ok(()) }
    }

    /// What TTLs are measured against.
    #[inline(always)]
    pub(super) fn now(&self) -> PerClock<Timestamp> {
        PerClock { event: self.item.time.max(self.item.clocks.event), processing: self.processing_time() }
    }

    /// The expiry that a read gives now, if reads renew this state.
    fn renewal(&self, at: Address) -> Option<Expiry> {
        let ttl = self.node.declared.states[at.state].ttl.filter(|ttl| ttl.refresh_on_read)?;
        Some(Expiry { clock: ttl.clock, time: self.now()[ttl.clock].plus_millis(ttl.millis) })
    }

    /// For a value written now, over one that had the expiry `old`.
    #[inline(always)]
    fn expiry(&self, at: Address, old: Option<Expiry>) -> Option<Expiry> {
        self.node.declared.states[at.state].ttl.map(|ttl| {
            let time = self.now()[ttl.clock].plus_millis(ttl.millis);
            Expiry {
                clock: ttl.clock,
                time: old.filter(|old| old.clock == ttl.clock).map_or(time, |old| time.max(old.time)),
            }
        })
    }

    fn page(
        &mut self,
        at: Address,
        range: (&[u8], Option<&[u8]>),
        direction: Direction,
        limit: u32,
        is_map: bool,
    ) -> Call<&Page> {
        let (now, renewal, limit) = (self.now(), self.renewal(at), limit.max(1) as usize);
        // A later item may have an earlier time, so only the watermark says what is gone for good.
        let settled = PerClock { event: self.item.clocks.event, ..now };
        let (page, mut changes) = (&mut self.page, Vec::new());
        page.clear();
        let scanned = self.state.scan(at, range, direction, limit, |element, cell| {
            if !is_live(cell, now) {
                if !is_live(cell, settled) && changes.len() < PURGED_MAX {
                    changes.push((Element::new(element), None));
                }
                return ControlFlow::Continue(());
            }
            page.data.extend_from_slice(if is_map { element } else { &[] });
            page.key_ends.push(page.data.len() as u32);
            page.data.extend_from_slice(&cell.bytes);
            page.value_ends.push(page.data.len() as u32);
            if let Some(renewed) = renewal.and_then(|expiry| renew(cell, now, expiry)) {
                changes.push((Element::new(element), Some(renewed)));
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
            self.spend(self.page.data.len() + self.page.key_ends.len() * CALL_BYTES)?;
        }
        for (element, cell) in changes {
            self.state.set_element(at, element, cell, false);
        }
        Ok(&self.page)
    }
}

#[inline(always)]
pub(super) fn is_live(cell: &Cell, now: PerClock<Timestamp>) -> bool {
    !cell.expiry.is_some_and(|expiry| expiry.has_passed(now))
}

/// `None` if the cell has expired, or already lives that long.
fn renew(cell: &Cell, now: PerClock<Timestamp>, expiry: Expiry) -> Option<Cell> {
    let is_sooner = cell.expiry.is_none_or(|old| { old.time } < { expiry.time });
    (is_live(cell, now) && is_sooner).then(|| Cell::new(&cell.bytes, Some(expiry)))
}

#[cold]
fn too_long(what: &str, bytes: usize, limit: usize) -> Fault {
    Fault(format!("it passed a {what} of {bytes} bytes, and {}", past_cap(what, limit)))
}

#[cold]
fn too_much(limit: usize) -> Fault {
    Fault(format!("it wrote and emitted over {:.0} for one item; spread the work over timers", size(limit)))
}

#[cold]
fn no_item() -> Fault {
    Fault("it used a handle while there was no current item".into())
}

/// A store that fails is no fault of the item's: the guest is unwound, and then the job stops.
#[cold]
fn halt(kept: &mut Option<Error>, error: Error) -> Fault {
    Fault(kept.insert(error).to_string())
}
