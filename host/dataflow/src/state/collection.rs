//! One key's list or map. A small one lives wholly in memory, and a large one is read from the store a
//! page at a time.

use std::ops::ControlFlow;

use smallvec::SmallVec;
use tidemill_core::error::Result;
use tidemill_core::limits::PAGE_BYTES_MAX;
use tidemill_core::store::{Direction, StateStore, layout};

use super::overlay::{Cell, Overlay};

pub type Element = SmallVec<[u8; 24]>;

/// A collection of up to this many entries costs one read of the store.
const LOAD_ENTRIES: usize = 256;

#[derive(Debug)]
pub(super) struct Collection {
    pub entries: Overlay<Element>,
    /// Whether all of the store's entries must be deleted before the overlay's are written.
    pub wiped: bool,
}

/// One key's entries in the store.
pub(super) struct Stored<'a> {
    pub store: &'a dyn StateStore,
    pub owner: Vec<u8>,
}

impl Stored<'_> {
    fn key(&self, element: &[u8]) -> Vec<u8> {
        [&self.owner[..], element].concat()
    }

    pub fn get(&self, element: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut value = None;
        self.store.get(&[&self.key(element)], &mut |_, stored| value = Some(stored.to_vec()))?;
        Ok(value)
    }

    /// Reads up to `entries` entries, and the key of the entry that follows, if any.
    fn page(&self, start: &[u8], end: Option<&[u8]>, direction: Direction, entries: usize) -> Result<Page> {
        let end = end.map_or_else(|| layout::after(&self.owner), |end| self.key(end));
        let mut page = Page::default();
        let mut bytes = 0;
        self.store.scan(&self.key(start)[..]..&end[..], direction, &mut |key, stored| {
            let element = Element::from_slice(&key[self.owner.len()..]);
            if page.entries.len() == entries || bytes > PAGE_BYTES_MAX {
                page.next = Some(element);
                return ControlFlow::Break(());
            }
            bytes += key.len() + stored.len();
            page.entries.push((element, stored.to_vec()));
            ControlFlow::Continue(())
        })?;
        Ok(page)
    }
}

#[derive(Default)]
struct Page {
    entries: Vec<(Element, Vec<u8>)>,
    next: Option<Element>,
}

impl Collection {
    pub fn new(may_be_stored: bool) -> Self {
        Self { entries: Overlay::new(may_be_stored.then(Element::default)), wiped: false }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.entries.bytes()
    }

    /// Whether the entries that were read from the front are used up. Reading more only then keeps a
    /// queue fast, and keeps a walk through a huge map from filling memory.
    #[inline]
    pub fn runs_low(&self) -> bool {
        let Some(unread) = &self.entries.unread else { return false };
        self.entries.cells().first().is_none_or(|(first, _)| first >= unread)
    }

    pub fn read_more(&mut self, stored: &Stored<'_>) -> Result<()> {
        let Some(unread) = &self.entries.unread else { return Ok(()) };
        let page = stored.page(unread, None, Direction::Ascending, LOAD_ENTRIES)?;
        for (element, value) in page.entries {
            self.entries.load(element, &value);
        }
        self.entries.unread = page.next;
        Ok(())
    }

    /// Visits `start..end`. `expected` is about how many entries the caller will take.
    pub fn scan<'a>(
        &self,
        (start, end): (&[u8], Option<&[u8]>),
        direction: Direction,
        expected: usize,
        stored: impl FnOnce() -> Stored<'a>,
        mut visit: impl FnMut(&Element, &Cell) -> ControlFlow<()>,
    ) -> Result<()> {
        let Some(unread) = self.entries.unread.as_deref().filter(|unread| end.is_none_or(|end| *unread < end)) else {
            let _ = self.in_memory(start, end, direction).try_for_each(|(element, cell)| visit(element, cell));
            return Ok(());
        };
        let mut front = self.in_memory(start, Some(unread), direction);
        if direction == Direction::Ascending && front.try_for_each(|(element, cell)| visit(element, cell)).is_break() {
            return Ok(());
        }
        let flow = self.read_through((start.max(unread), end), direction, expected, &stored(), &mut visit)?;
        if flow.is_continue() {
            let _ = front.try_for_each(|(element, cell)| visit(element, cell));
        }
        Ok(())
    }

    fn in_memory(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        direction: Direction,
    ) -> impl Iterator<Item = (&Element, &Cell)> + use<'_> {
        let end = end.map(|end| Element::from_slice(end.max(start)));
        let mut range = self.entries.cells().range(&Element::from_slice(start), end.as_ref());
        std::iter::from_fn(move || if direction == Direction::Ascending { range.next() } else { range.next_back() })
    }

    /// Merges the overlay with the store, a page at a time, without caching what it reads.
    fn read_through(
        &self,
        (start, end): (&[u8], Option<&[u8]>),
        direction: Direction,
        expected: usize,
        stored: &Stored<'_>,
        visit: &mut dyn FnMut(&Element, &Cell) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let mut overlay = self.in_memory(start, end, direction).peekable();
        let mut start = Element::from_slice(start);
        let mut end = end.map(Element::from_slice);
        let mut entries = expected.clamp(1, LOAD_ENTRIES);
        loop {
            let page = stored.page(&start, end.as_deref(), direction, entries)?;
            for (element, value) in &page.entries {
                let comes_first = |other: &Element| (other < element) == (direction == Direction::Ascending);
                while let Some((other, cell)) = overlay.next_if(|(other, _)| *other == element || comes_first(other)) {
                    if visit(other, cell).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                if !self.entries.shadows(element) && visit(element, &Cell::from_store(value)).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            match (page.next, direction) {
                (None, _) => return Ok(overlay.try_for_each(|(element, cell)| visit(element, cell))),
                (Some(next), Direction::Ascending) => start = next,
                (Some(_), Direction::Descending) => end = page.entries.last().map(|(last, _)| last.clone()),
            }
            entries = LOAD_ENTRIES;
        }
    }
}
