//! Implements the state store on one RocksDB database. No other crate depends on RocksDB directly.

mod expiry;
mod key_filter;
mod options;
mod purge;
mod snapshot;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rocksdb::checkpoint::Checkpoint;
use rocksdb::properties::{self, PropName};
use rocksdb::{
    BottommostLevelCompaction, ColumnFamily, CompactOptions, DB, DEFAULT_COLUMN_FAMILY_NAME, IngestExternalFileOptions,
    Options, ReadOptions, SstFileWriter, WriteBatch, WriteOptions,
};
use tidemill_core::error::At;
use tidemill_core::store::{Change, Direction, Files, StateBackend, StateStore, Visit, layout};
use tidemill_core::time::{PerClock, Timestamp};
use tidemill_core::{Error, Result};

use crate::expiry::Horizon;
use crate::key_filter::KeyFilter;
use crate::options::Memory;

/// Much smaller than a memtable, so that a large flush of the state cache does not overshoot the memory budget.
const BATCH_BYTES_MAX: usize = 256 << 10;

/// Keys are added to the key filter this many at a time.
const CHUNK_CHANGES: usize = 1024;
/// Thresholds on the number of level-0 files waiting for compaction. At the first, `ingest` falls back to `write`. The
/// other two are just below where RocksDB would stall a flush and a write.
const WAITING_FILES_INGEST: u64 = 16;
const WAITING_FILES_FLUSH: u64 = 18;
const WAITING_FILES_WRITE: u64 = 32;

/// A backend in which each store has its own memory budget, given when the store is opened.
pub struct RocksDb;

/// A backend in which all stores share one memory budget, given when the backend is created.
pub struct SharedRocksDb {
    memory: Memory,
    filter_bytes: Arc<u64>,
}

impl SharedRocksDb {
    pub fn new(memory_bytes: usize) -> Self {
        Self { memory: Memory::new(memory_bytes / 2), filter_bytes: Arc::new(memory_bytes as u64 / 2) }
    }
}

impl StateBackend for SharedRocksDb {
    fn open(&self, folder: &Path, is_new: bool, _: usize) -> Result<Arc<dyn StateStore>> {
        Ok(Arc::new(Store::open(folder, is_new, self)?))
    }

    fn is_immutable(&self, file: &str) -> bool {
        RocksDb.is_immutable(file)
    }
}

impl StateBackend for RocksDb {
    fn open(&self, folder: &Path, is_new: bool, memory_bytes: usize) -> Result<Arc<dyn StateStore>> {
        SharedRocksDb::new(memory_bytes).open(folder, is_new, memory_bytes)
    }

    fn is_immutable(&self, file: &str) -> bool {
        Path::new(file).extension().is_some_and(|extension| extension == "sst")
    }
}

struct Store {
    key_filter: KeyFilter,
    db: Arc<DB>,
    options: Options,
    horizon: Horizon,
}

impl Store {
    fn open(folder: &Path, is_new: bool, shared: &SharedRocksDb) -> Result<Self> {
        let horizon = Horizon::default();
        let mut options = options::options(&shared.memory, horizon.clone());
        // Otherwise a snapshot that lacks one small file would open as an empty store.
        options.create_if_missing(is_new);
        let families = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, folder, families).at(folder.display())?;
        Ok(Self { key_filter: KeyFilter::new(shared.filter_bytes.clone()), db: db.into(), options, horizon })
    }

    /// Adds each change's key to the key filter, and then passes the change to `write`.
    fn write_through_filter(
        &self,
        changes: &mut dyn Iterator<Item = Change<'_>>,
        mut write: impl FnMut(Change<'_>) -> Result<(), rocksdb::Error>,
    ) -> Result<()> {
        let filter = self.key_filter.before_write(&self.db);
        loop {
            let chunk: Vec<_> = (&mut *changes).take(CHUNK_CHANGES).collect();
            if chunk.is_empty() {
                return Ok(());
            }
            self.wait_for_compaction(WAITING_FILES_WRITE)?;
            let keys =
                chunk.iter().filter_map(|change| if let Change::Put(key, _) = change { Some(*key) } else { None });
            filter.as_ref().inspect(|filter| filter.add(keys));
            chunk.into_iter().try_for_each(&mut write).at(self.place())?;
        }
    }

    fn count(&self, property: &PropName) -> Result<u64> {
        Ok(self.db.property_int_value(property).at(self.place())?.unwrap_or(0))
    }

    fn waiting_files(&self) -> Result<u64> {
        self.count(&properties::num_files_at_level(0))
    }

    /// Waits until fewer than `files_max` files await compaction. RocksDB's own stall would never end on a disk that
    /// has room for a flush but not for a compaction.
    fn wait_for_compaction(&self, files_max: u64) -> Result<()> {
        while self.waiting_files()? >= files_max {
            if self.count(properties::BACKGROUND_ERRORS)? > 0 {
                let cause = "RocksDB cannot compact its files, most likely for lack of space; make room, and run again";
                return Err(Error::io(self.place(), cause));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn family(&self) -> &ColumnFamily {
        self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("it was opened by name")
    }

    fn place(&self) -> std::path::Display<'_> {
        self.db.path().display()
    }
}

impl StateStore for Store {
    fn get(&self, keys: &[&[u8]], found: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        let likely = self.key_filter.may_contain(keys);
        if likely.is_empty() {
            return Ok(());
        }
        if let [index] = likely[..] {
            // A batch of one costs more than a plain read.
            let value = self.db.get_pinned(keys[index]).at(self.place())?;
            self.key_filter.note_wasted(usize::from(value.is_none()));
            value.inspect(|value| found(index, value));
            return Ok(());
        }
        let values = self.db.batched_multi_get_cf(self.family(), likely.iter().map(|&index| &keys[index]), false);
        let mut wasted = 0;
        for (&index, value) in likely.iter().zip(values) {
            match value.at(self.place())? {
                Some(value) => found(index, &value),
                None => wasted += 1,
            }
        }
        self.key_filter.note_wasted(wasted);
        Ok(())
    }

    fn scan(&self, range: Range<&[u8]>, direction: Direction, visit: Visit<'_>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let is_ascending = direction == Direction::Ascending;
        let has_one_owner = layout::owner_of(range.start).is_some_and(|owner| *range.end <= *layout::after(owner));
        if has_one_owner && self.key_filter.may_contain(&[range.start]).is_empty() {
            return Ok(());
        }
        let mut options = ReadOptions::default();
        options.set_iterate_range(range.clone());
        // A prefix filter checks only the owner of the seek key, and the end of a range may have another owner.
        options.set_total_order_seek(!(is_ascending && has_one_owner));
        // A scan of a whole table would only evict the blocks that the job is using.
        options.fill_cache(has_one_owner);
        let mut cursor = self.db.raw_iterator_opt(options);
        if is_ascending {
            cursor.seek(range.start)
        } else {
            cursor.seek_to_last()
        }
        self.key_filter.note_wasted(usize::from(has_one_owner && !cursor.valid()));
        while cursor.item().is_some_and(|(key, value)| visit(key, value).is_continue()) {
            if is_ascending { cursor.next() } else { cursor.prev() }
        }
        cursor.status().at(self.place())
    }

    fn write(&self, changes: &mut dyn Iterator<Item = Change<'_>>) -> Result<()> {
        let mut options = WriteOptions::default();
        // After a crash the job restores a checkpoint, so a write-ahead log would never be read.
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        let mut batch = WriteBatch::default();
        self.write_through_filter(changes, |change| {
            match change {
                Change::Put(key, value) => batch.put(key, value),
                Change::Delete(key) => batch.delete(key),
                Change::DeleteRange(range) => batch.delete_range(range.start, range.end),
            }
            let is_full = batch.size_in_bytes() > BATCH_BYTES_MAX;
            if is_full { self.db.write_opt(std::mem::take(&mut batch), &options) } else { Ok(()) }
        })?;
        self.db.write_opt(batch, &options).at(self.place())
    }

    /// Writes an SST file directly, which avoids inserting each key into a memtable.
    fn ingest(&self, changes: &mut dyn Iterator<Item = Change<'_>>) -> Result<()> {
        // RocksDB throttles writes that outrun compaction, but does not throttle ingested files.
        if self.waiting_files()? >= WAITING_FILES_INGEST {
            return self.write(changes);
        }
        let file = self.db.path().join("incoming");
        let mut writer = SstFileWriter::create(&self.options);
        writer.open(&file).at(file.display())?;
        self.write_through_filter(changes, |change| match change {
            Change::Put(key, value) => writer.put(key, value),
            Change::Delete(key) => writer.delete(key),
            Change::DeleteRange(range) => writer.delete_range(range.start, range.end),
        })?;
        writer.finish().at(file.display())?;
        // Read the file back into the page cache. The writer evicts it, and lookups would fetch it a block at a time.
        File::open(&file).and_then(|mut file| io::copy(&mut file, &mut io::sink())).at(file.display())?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        self.db.ingest_external_file_opts(&options, vec![&file]).at(self.place())
    }

    fn expire(&self, horizon: PerClock<Timestamp>) {
        self.horizon.set(horizon);
    }

    fn compact(&self, range: Range<&[u8]>) {
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_opt(Some(range.start), Some(range.end), &options);
    }

    fn purge(&self) -> Result<()> {
        purge::purge(&self.db)
    }

    fn snapshot(&self, folder: &Path) -> Result<Files> {
        self.wait_for_compaction(WAITING_FILES_FLUSH)?;
        // Without a write-ahead log, a RocksDB checkpoint holds only what has been flushed.
        self.db.flush().at(self.place())?;
        Checkpoint::new(&self.db).and_then(|checkpoint| checkpoint.create_checkpoint(folder)).at(folder.display())?;
        snapshot::files_of(folder, self.options.clone())
    }

    fn disk_bytes_in(&self, range: Range<&[u8]>) -> u64 {
        self.db.get_approximate_sizes(&[rocksdb::Range::new(range.start, range.end)])[0]
    }

    fn disk_bytes(&self) -> u64 {
        self.count(properties::LIVE_SST_FILES_SIZE).unwrap_or(0)
    }
}
