//! The keys that one worker has in memory for one operator, and which of them to let go.

use hashbrown::HashTable;
use tidemill_core::buffer::Small;

use super::collection::Collection;
use super::overlay::{Cell, HeapBytes};
use super::shard::Generation;

/// The key of an item that is on its way to a guest. There is room for a UUID.
pub type ItemKey = Small<46>;

/// Valid until the next eviction, which happens only between steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyIndex(u32);

impl KeyIndex {
    /// A hash that is good in its low bits.
    #[inline(always)]
    pub fn scattered(self) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9) >> 16) as usize
    }
}

/// One key's entry in one state.
#[derive(Debug, Default)]
pub(super) enum Slot {
    /// The store may have something.
    #[default]
    Unread,
    /// Neither here nor in the store.
    Empty,
    /// Gone, but still in the store.
    Removed,
    Value(Cell),
    Collection(Box<Collection>),
}

impl HeapBytes for Slot {
    #[inline(always)]
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Unread | Self::Empty | Self::Removed => 0,
            Self::Value(cell) => cell.bytes.heap_bytes(),
            Self::Collection(collection) => collection.bytes(),
        }
    }
}

struct Entry {
    key: Small<22>,
    hash: u64,
    /// The store is behind this entry until that generation is written.
    flushed_in: Generation,
    /// The `round` of its changes that have yet to be copied out.
    dirty: Option<bool>,
    used: bool,
}

pub(super) struct Cache {
    index: HashTable<u32>,
    /// Oldest first.
    entries: Vec<Entry>,
    /// One for each state, for each entry.
    slots: Vec<Slot>,
    states: usize,
    /// Flips when a flush begins, which tells the changes that it owes from those that came after.
    round: bool,
    dirty: Vec<u32>,
    /// The entries that were dirty when the flush began. Some may have been copied out since.
    pending: Vec<u32>,
    heap_bytes: usize,
    /// Whether the store may have keys that are not here. Until it does, a miss costs no read.
    partial: bool,
}

/// What a key needs before an item can use it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    /// It is new to memory, and may be in the store.
    Read,
    /// The flush in progress owes its changes.
    CopyOut,
}

impl Cache {
    pub fn new(states: usize, partial: bool) -> Self {
        Self {
            index: HashTable::new(),
            entries: Vec::new(),
            slots: Vec::new(),
            states,
            round: false,
            dirty: Vec::new(),
            pending: Vec::new(),
            heap_bytes: 0,
            partial,
        }
    }

    #[inline]
    fn entry_bytes(&self) -> usize {
        // The index and the dirty list take about three words of 32 bits for each entry.
        size_of::<Entry>() + self.states * size_of::<Slot>() + 12
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.entries.len() * self.entry_bytes() + self.heap_bytes
    }

    pub fn dirty_keys(&self) -> usize {
        self.dirty.len()
    }

    pub fn dirty_bytes(&self) -> usize {
        self.bytes() / self.entries.len().max(1) * self.dirty.len()
    }

    /// Finds or adds a key.
    #[inline(always)]
    pub fn resolve(&mut self, hash: u64, key: &ItemKey) -> (KeyIndex, Need) {
        let entries = &mut self.entries;
        let Some(&index) = self.index.find(
            hash,
            #[inline(always)]
            |&index| entries[index as usize].key == *key,
        ) else {
            return (self.add(hash, key), if self.partial { Need::Read } else { Need::Nothing });
        };
        let entry = &mut entries[index as usize];
        entry.used = true;
        (KeyIndex(index), if entry.dirty == Some(!self.round) { Need::CopyOut } else { Need::Nothing })
    }

    #[inline(never)]
    fn add(&mut self, hash: u64, key: &[u8]) -> KeyIndex {
        let entries = &mut self.entries;
        let key = Small::new(key);
        let index = entries.len() as u32;
        self.heap_bytes += key.heap_bytes();
        entries.push(Entry { key, hash, flushed_in: Generation::default(), dirty: None, used: false });
        self.index.insert_unique(hash, index, |&index| entries[index as usize].hash);
        self.slots.extend((0..self.states).map(|_| if self.partial { Slot::Unread } else { Slot::Empty }));
        KeyIndex(index)
    }

    pub fn key(&self, key: KeyIndex) -> &[u8] {
        &self.entries[key.0 as usize].key
    }

    #[inline(always)]
    pub fn slot(&self, key: KeyIndex, state: usize) -> &Slot {
        &self.slots[key.0 as usize * self.states + state]
    }

    /// For a change that keeps the length, and so the memory that it takes.
    #[inline(always)]
    pub fn value_of_length(&mut self, key: KeyIndex, state: usize, length: usize) -> Option<&mut Cell> {
        match &mut self.slots[key.0 as usize * self.states + state] {
            Slot::Value(cell) if cell.bytes.len() == length => Some(cell),
            _ => None,
        }
    }

    /// Changes a slot, keeping count of its memory.
    #[inline(always)]
    pub fn edit<T>(&mut self, key: KeyIndex, state: usize, change: impl FnOnce(&mut Slot) -> T) -> T {
        let slot = &mut self.slots[key.0 as usize * self.states + state];
        self.heap_bytes -= slot.heap_bytes();
        let result = change(slot);
        self.heap_bytes += slot.heap_bytes();
        result
    }

    #[inline(always)]
    pub fn mark_dirty(&mut self, key: KeyIndex) {
        if self.entries[key.0 as usize].dirty.replace(self.round).is_none() {
            self.dirty.push(key.0);
        }
    }

    /// From now on the dirty entries are owed. The flush before must have copied all of its own.
    pub fn begin_flush(&mut self) {
        assert!(self.pending.is_empty(), "freezes do not overlap");
        std::mem::swap(&mut self.dirty, &mut self.pending);
        self.round = !self.round;
    }

    /// The next entry that the flush in progress owes.
    pub fn next_pending(&mut self) -> Option<KeyIndex> {
        let mut pending = std::iter::from_fn(|| self.pending.pop());
        pending.find(|&index| self.entries[index as usize].dirty == Some(!self.round)).map(KeyIndex)
    }

    /// Hands `write` the key, state and slot of all that may have changed in an entry that is owed.
    pub fn copy_out(&mut self, key: KeyIndex, generation: Generation, mut write: impl FnMut(&[u8], usize, &mut Slot)) {
        let entry = &mut self.entries[key.0 as usize];
        entry.dirty = None;
        entry.flushed_in = generation;
        for (state, slot) in self.slots[key.0 as usize * self.states..][..self.states].iter_mut().enumerate() {
            self.heap_bytes -= slot.heap_bytes();
            write(&entry.key, state, slot);
            self.heap_bytes += slot.heap_bytes();
        }
    }

    /// Drops about `bytes` of keys that the store has caught up with: first those that hold
    /// nothing, then the oldest that were not used again since the last eviction, then any.
    pub fn evict(&mut self, bytes: usize, written: Generation) {
        assert!(self.pending.is_empty(), "entries do not move during a freeze");
        let mut evicted = vec![false; self.entries.len()];
        let mut freed = 0;
        for pass in 0..3 {
            for (index, entry) in self.entries.iter().enumerate() {
                let slots = &self.slots[index * self.states..][..self.states];
                let is_blank = slots.iter().all(|slot| matches!(slot, Slot::Empty));
                if pass > 0 && freed >= bytes {
                    break;
                }
                if evicted[index]
                    || entry.dirty.is_some()
                    || entry.flushed_in > written
                    || ![is_blank, !entry.used, true][pass]
                {
                    continue;
                }
                let heap_bytes = entry.key.heap_bytes() + slots.iter().map(Slot::heap_bytes).sum::<usize>();
                freed += self.entry_bytes() + heap_bytes;
                self.heap_bytes -= heap_bytes;
                self.partial |= !is_blank;
                evicted[index] = true;
            }
        }
        if freed > 0 {
            self.compact(&evicted);
        }
    }

    fn compact(&mut self, evicted: &[bool]) {
        let mut entries = evicted.iter();
        self.entries.retain(|_| entries.next() == Some(&false));
        let mut slots = evicted.iter().flat_map(|&evicted| std::iter::repeat_n(evicted, self.states));
        self.slots.retain(|_| slots.next() == Some(false));
        // Room to grow back is kept, unless another operator has taken over the budget.
        if self.entries.capacity() > 3 * self.entries.len() {
            self.entries.shrink_to_fit();
            self.slots.shrink_to_fit();
            self.index = HashTable::with_capacity(self.entries.len());
        }
        self.index.clear();
        self.dirty.clear();
        for (index, entry) in self.entries.iter().enumerate() {
            self.index.insert_unique(entry.hash, index as u32, |&index| self.entries[index as usize].hash);
            self.dirty.extend(entry.dirty.map(|_| index as u32));
        }
        self.entries.iter_mut().for_each(|entry| entry.used = false);
    }
}
