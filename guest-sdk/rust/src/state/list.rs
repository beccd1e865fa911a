//! One list per key, read a page at a time.

use serde::Serialize;

use super::{Codec, PAGE_ENTRIES_FIRST, Page, Stored, grow_page};
use crate::{Result, host};

/// A list of `T` for each key. It may be larger than memory, and each element has its own TTL.
pub struct List<T> {
    handle: host::ListState,
    codec: Codec<T>,
}

impl<T: Stored> List<T> {
    pub(crate) fn declare(declaration: host::Declaration) -> Self {
        Self { handle: host::ListState::new(&declaration), codec: Codec::new(declaration.name) }
    }

    /// Adds an element at the end, without reading the list.
    pub fn append(&self, value: &T) -> Result<()> {
        self.append_view(value)
    }

    /// Appends a borrowed view that serialises like a `T`, which avoids building a `T`.
    pub(crate) fn append_view(&self, value: &impl Serialize) -> Result<()> {
        self.codec.write(value, |bytes| self.handle.append(bytes))
    }

    /// The elements, oldest first.
    pub fn iter(&self) -> Elements<'_, T> {
        Elements { list: self, page: None, index: 0, limit: PAGE_ENTRIES_FIRST }
    }

    /// Removes every element.
    pub fn clear(&self) {
        self.handle.clear();
    }
}

/// The elements of a [`List`].
pub struct Elements<'a, T> {
    list: &'a List<T>,
    page: Option<Page>,
    index: usize,
    limit: u32,
}

impl<T> Elements<'_, T> {
    /// Sets how many elements the first page holds. Later pages grow.
    pub fn first_page(mut self, elements: u32) -> Self {
        self.limit = elements.max(1);
        self
    }
}

impl<T: Stored> Iterator for Elements<'_, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        loop {
            let resume = match &self.page {
                Some(page) if self.index < page.len() => {
                    self.index += 1;
                    return Some(self.list.codec.read(page.entry(self.index - 1).1));
                }
                Some(page) => Some(page.next()?),
                None => None,
            };
            self.page = Some(self.list.handle.read(resume, self.limit));
            self.index = 0;
            self.limit = grow_page(self.limit);
        }
    }
}
