//! What the engine needs of the sorted store on the local disk.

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

/// Is given a key and its value.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

/// A snapshot on the local disk. Someone may be deleting its folder, so a listing cannot tell what belongs to it.
pub struct Files {
    pub folder: PathBuf,
    pub names: BTreeSet<String>,
}

pub trait StateBackend: Send + Sync {
    /// Opens the files of a snapshot that were put in `folder`, or starts empty there if `is_new`.
    fn open(&self, folder: &Path, is_new: bool, memory_bytes: usize) -> Result<Arc<dyn StateStore>>;

    /// Whether every snapshot of one store that has a file of this name has the same bytes in it.
    fn is_immutable(&self, file: &str) -> bool;
}

/// Keys and values follow `layout`. Nothing need survive a crash except through `snapshot`.
pub trait StateStore: Send + Sync {
    /// Calls `found` with the index and value of each key that is there.
    fn get(&self, keys: &[&[u8]], found: &mut dyn FnMut(usize, &[u8])) -> Result<()>;

    fn scan(&self, range: Range<&[u8]>, direction: Direction, visit: Visit<'_>) -> Result<()>;

    /// Applies changes in order. Writes never overlap each other.
    fn write(&self, changes: &mut dyn Iterator<Item = Change<'_>>) -> Result<()>;

    /// As `write`, for many changes that are in the order of their keys, with none twice.
    fn ingest(&self, changes: &mut dyn Iterator<Item = Change<'_>>) -> Result<()> {
        self.write(changes)
    }

    /// From now on, entries that are expired at these times may vanish.
    fn expire(&self, horizon: PerClock<Timestamp>);

    /// Rewrites everything, so that expired and deleted entries leave the disk. This may be slow.
    fn compact(&self);

    /// Creates `folder`, with files that hold all writes so far.
    fn snapshot(&self, folder: &Path) -> Result<Files>;

    fn disk_bytes(&self) -> u64;

    /// About how much of that holds these keys.
    fn disk_bytes_in(&self, range: Range<&[u8]>) -> u64;
}
