//! The state store contract: a sorted key-value store on the local disk, which can take snapshots.

pub mod layout;

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Result;
use crate::time::{PerClock, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

#[derive(Clone, Debug)]
pub enum Change<'a> {
    Put(&'a [u8], &'a [u8]),
    Delete(&'a [u8]),
    DeleteRange(Range<&'a [u8]>),
}

/// A scan's callback. It receives each key and value, and returns `Break` to stop the scan.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

/// The files of a snapshot on the local disk. They are named explicitly because another process may be deleting the
/// folder, so a listing of it could be incomplete.
pub struct Files {
    pub folder: PathBuf,
    pub names: BTreeSet<String>,
}

/// Opens state stores of one kind, such as RocksDB.
pub trait StateBackend: Send + Sync {
    /// Opens the store whose snapshot files were placed in `folder`, or creates an empty store there if `is_new`.
    fn open(&self, folder: &Path, is_new: bool, memory_bytes: usize) -> Result<Arc<dyn StateStore>>;

    /// Whether a file of this name has the same contents in every snapshot of one store. If so, it is uploaded only
    /// once.
    fn is_immutable(&self, file: &str) -> bool;
}

/// A sorted key-value store that holds a job's state and timers, encoded as [`layout`] describes.
///
/// Writes need not be durable: after a crash, the engine restores the files of an earlier [`StateStore::snapshot`]. The
/// engine never runs two writes at once, but it may read from other threads during a write.
pub trait StateStore: Send + Sync {
    /// Looks up `keys`, and calls `found` with the index and value of each key that exists.
    fn get(&self, keys: &[&[u8]], found: &mut dyn FnMut(usize, &[u8])) -> Result<()>;

    /// Visits the entries in `range`, which excludes its end, in key order or the reverse.
    fn scan(&self, range: Range<&[u8]>, direction: Direction, visit: Visit<'_>) -> Result<()>;

    /// Applies `changes` in order.
    fn write(&self, changes: &mut dyn Iterator<Item = Change<'_>>) -> Result<()>;

    /// Like `write`, for a large batch that is sorted by key and has no duplicate keys.
    fn ingest(&self, changes: &mut dyn Iterator<Item = Change<'_>>) -> Result<()> {
        self.write(changes)
    }

    /// Allows the store to drop, at any time from now on, the entries that are expired at `horizon`.
    fn expire(&self, horizon: PerClock<Timestamp>);

    /// Rewrites the data in `range`, to free the disk space of expired and deleted entries. May be slow.
    fn compact(&self, range: Range<&[u8]>);

    /// Rewrites the whole store, so that none of its files has any bytes of an entry that has been deleted. May be slow,
    /// and may run beside a write.
    fn purge(&self) -> Result<()> {
        self.compact(&[][..]..&[u8::MAX; 5][..]);
        Ok(())
    }

    /// Creates `folder` and fills it with files that hold all writes so far. [`StateBackend::open`] can open them.
    fn snapshot(&self, folder: &Path) -> Result<Files>;

    /// The approximate disk space that the store uses.
    fn disk_bytes(&self) -> u64;

    /// The approximate disk space that the keys in `range` use.
    fn disk_bytes_in(&self, range: Range<&[u8]>) -> u64;
}
