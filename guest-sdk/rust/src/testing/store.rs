//! The harness's state: one sorted table, with expiry and an undo log. Knows nothing of items.

use std::collections::BTreeMap;

use super::declared::DeclaredState;
use super::schedule::Clocks;
use crate::Result;
use crate::host::{Clock, Direction, ListPage, MapPage};

const PAGE_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub state: String,
    pub key: Vec<u8>,
    /// A map's key, a list element's number, or nothing for a value.
    pub part: Vec<u8>,
}

#[derive(Clone)]
struct Cell {
    value: Vec<u8>,
    expiry: Option<(Clock, i64)>,
}

impl Cell {
    fn is_live(&self, now: Clocks) -> bool {
        (self.expiry).is_none_or(|(clock, expiry)| now.of(clock) < expiry)
    }
}

#[derive(Clone, Default)]
pub struct Store {
    cells: BTreeMap<Slot, Cell>,
    undo: Vec<(Slot, Option<Cell>)>,
    appended: u64,
    pub entries_read: u64,
}

impl Store {
    pub fn view<'a>(&'a mut self, state: &'a DeclaredState, key: &'a [u8], now: Clocks) -> View<'a> {
        View { store: self, state, key, now }
    }

    pub fn commit(&mut self) {
        self.undo.clear();
    }

    pub fn roll_back(&mut self) {
        while let Some((slot, before)) = self.undo.pop() {
            self.replace(slot, before);
        }
    }

    pub fn live(&self, now: Clocks) -> impl Iterator<Item = (&Slot, &[u8])> {
        let live = self.cells.iter().filter(move |(_, cell)| cell.is_live(now));
        live.map(|(slot, cell)| (slot, &cell.value[..]))
    }

    /// A copy with each live value converted or dropped, and its expiry kept.
    pub fn rewrite(&self, now: Clocks, convert: impl Fn(&Slot, &[u8]) -> Result<Option<Vec<u8>>>) -> Result<Self> {
        let mut copy = self.clone();
        copy.cells.clear();
        for (slot, old) in self.live(now) {
            let expiry = self.cells[slot].expiry;
            let cell = convert(slot, old)?.map(|value| Cell { value, expiry });
            copy.replace(slot.clone(), cell);
        }
        Ok(copy)
    }

    fn replace(&mut self, slot: Slot, cell: Option<Cell>) -> Option<Cell> {
        match cell {
            Some(cell) => self.cells.insert(slot, cell),
            None => self.cells.remove(&slot),
        }
    }

    fn change(&mut self, slot: Slot, cell: Option<Cell>) {
        let before = self.replace(slot.clone(), cell);
        self.undo.push((slot, before));
    }
}

/// One state of one key, at one moment.
pub struct View<'a> {
    store: &'a mut Store,
    state: &'a DeclaredState,
    key: &'a [u8],
    now: Clocks,
}

impl View<'_> {
    pub fn get(&mut self, part: &[u8]) -> Option<Vec<u8>> {
        let cell = self.store.cells.get(&self.slot(part))?;
        let value = cell.is_live(self.now).then(|| cell.value.clone())?;
        self.note_read(part, &value);
        Some(value)
    }

    pub fn put(&mut self, part: &[u8], value: &[u8]) {
        let slot = self.slot(part);
        let expiry = self.state.ttl.map(|ttl| {
            let renewed = self.now.of(ttl.clock).saturating_add_unsigned(ttl.millis);
            let stored = self.store.cells.get(&slot).and_then(|cell| cell.expiry);
            (ttl.clock, stored.map_or(renewed, |(_, at)| at.max(renewed)))
        });
        let value = value.to_vec();
        self.store.change(slot, Some(Cell { value, expiry }));
    }

    pub fn remove(&mut self, part: &[u8]) {
        self.store.change(self.slot(part), None);
    }

    pub fn clear(&mut self) {
        let slots = self.between(None, None).map(|(slot, _)| slot.clone());
        for slot in slots.collect::<Vec<_>>() {
            self.store.change(slot, None);
        }
    }

    pub fn append(&mut self, value: &[u8]) {
        self.store.appended += 1;
        self.put(&self.store.appended.to_be_bytes(), value);
    }

    pub fn read(&mut self, start: Option<u64>, limit: u32) -> ListPage {
        let start = start.unwrap_or(0).to_be_bytes();
        let (entries, more) = self.page(Some(&start), None, Direction::Ascending, limit);
        let last = entries.last().filter(|_| more);
        let mut page = ListPage {
            data: Vec::new(),
            ends: Vec::new(),
            next: last.and_then(|(part, _)| Some(u64::from_be_bytes(*part.first_chunk()?) + 1)),
        };
        for (_, value) in entries {
            page.data.extend(value);
            page.ends.push(page.data.len() as u32);
        }
        page
    }

    pub fn scan(&mut self, start: Option<&[u8]>, end: Option<&[u8]>, direction: Direction, limit: u32) -> MapPage {
        let (entries, more) = self.page(start, end, direction, limit);
        let mut page = MapPage { data: Vec::new(), key_ends: Vec::new(), value_ends: Vec::new(), more };
        for (key, value) in entries {
            page.data.extend(key);
            page.key_ends.push(page.data.len() as u32);
            page.data.extend(value);
            page.value_ends.push(page.data.len() as u32);
        }
        page
    }

    /// Reads one page. Like the host, it reports that more may follow a full page, without checking.
    fn page(
        &mut self,
        start: Option<&[u8]>,
        end: Option<&[u8]>,
        direction: Direction,
        limit: u32,
    ) -> (Vec<Pair>, bool) {
        let (mut entries, mut bytes, mut full) = (Vec::new(), 0, false);
        let mut live = (self.between(start, end)).filter(|(_, cell)| cell.is_live(self.now));
        while !full
            && let Some((slot, cell)) = match direction {
                Direction::Ascending => live.next(),
                Direction::Descending => live.next_back(),
            }
        {
            entries.push((slot.part.clone(), cell.value.clone()));
            bytes += slot.part.len() + cell.value.len();
            full = entries.len() >= limit as usize || bytes > PAGE_BYTES_MAX;
        }
        for (part, value) in &entries {
            self.note_read(part, value);
        }
        (entries, full)
    }

    fn between(&self, start: Option<&[u8]>, end: Option<&[u8]>) -> std::collections::btree_map::Range<'_, Slot, Cell> {
        let start = self.slot(start.unwrap_or_default());
        let mut stop = self.slot(end.unwrap_or_default());
        if end.is_none() {
            stop.key.push(0);
        }
        self.store.cells.range(start.clone()..stop.max(start))
    }

    fn note_read(&mut self, part: &[u8], value: &[u8]) {
        self.store.entries_read += 1;
        if self.state.ttl.is_some_and(|ttl| ttl.refresh_on_read) {
            self.put(part, value);
        }
    }

    fn slot(&self, part: &[u8]) -> Slot {
        Slot { state: self.state.name.clone(), key: self.key.to_vec(), part: part.to_vec() }
    }
}

type Pair = (Vec<u8>, Vec<u8>);
