//! A page of list or map entries, in the byte format of the WIT's `packed` interface.

use crate::bytes::Spare;
use crate::host::{ListPage, MapPage};

const HEADER_BYTES: usize = 13;

pub struct Page(pub Spare);

impl Page {
    fn new(next: Option<u64>, ends: impl ExactSizeIterator<Item = [u32; 2]>, data: &[u8]) -> Self {
        let mut bytes = Spare::new();
        bytes.push(next.is_some().into());
        bytes.extend(next.unwrap_or_default().to_le_bytes());
        bytes.extend((ends.len() as u32).to_le_bytes());
        bytes.extend(ends.flatten().flat_map(u32::to_le_bytes));
        bytes.extend(data);
        Self(bytes)
    }

    pub fn of_map(data: &[u8], key_ends: &[u32], value_ends: &[u32], more: bool) -> Self {
        let ends = key_ends.iter().zip(value_ends).map(|(&key_end, &value_end)| [key_end, value_end]);
        Self::new(more.then_some(0), ends, data)
    }

    pub fn of_list(data: &[u8], ends: &[u32], next: Option<u64>) -> Self {
        let mut start = 0;
        Self::new(next, ends.iter().map(|&end| [std::mem::replace(&mut start, end), end]), data)
    }

    #[inline(always)]
    fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("the host gives whole pages")
    }

    #[inline(always)]
    fn number(&self, at: usize) -> usize {
        u32::from_le_bytes(self.array(at)) as usize
    }

    /// `None` if this is the last page. For a list, the value is the position at which to continue.
    #[inline]
    pub fn next(&self) -> Option<u64> {
        (self.0[0] != 0).then(|| u64::from_le_bytes(self.array(1)))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.number(9)
    }

    /// A key and its value.
    #[inline]
    pub fn entry(&self, index: usize) -> (&[u8], &[u8]) {
        let (at, data) = (HEADER_BYTES + 8 * index, &self.0[HEADER_BYTES + 8 * self.len()..]);
        let (start, key_end) = (if index == 0 { 0 } else { self.number(at - 4) }, self.number(at));
        (&data[start..key_end], &data[key_end..self.number(at + 4)])
    }
}

impl From<MapPage> for Page {
    fn from(page: MapPage) -> Self {
        Self::of_map(&page.data, &page.key_ends, &page.value_ends, page.more)
    }
}

impl From<ListPage> for Page {
    fn from(page: ListPage) -> Self {
        Self::of_list(&page.data, &page.ends, page.next)
    }
}
