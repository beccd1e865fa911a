//! Keeps a job's state in one RocksDB. The only crate that names it.

mod expiry;
mod options;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BottommostLevelCompaction, ColumnFamily, CompactOptions, DB, DEFAULT_COLUMN_FAMILY_NAME, ReadOptions, WriteBatch,
    WriteOptions,
};
use tidemill_engine::Result;
use tidemill_engine::error::At;
use tidemill_engine::state::{Change, Direction, StateBackend, StateStore, Visit, layout};
use tidemill_engine::time::{PerClock, Timestamp};

use crate::expiry::Horizon;

/// Small beside a memtable, so that a large write-back does not overshoot the budget.
const BATCH_BYTES_MAX: usize = 256 << 10;

pub struct RocksDb;

impl StateBackend for RocksDb {
    fn open(&self, folder: &Path, memory_bytes: usize) -> Result<Arc<dyn StateStore>> {
        let horizon = Horizon::default();
        let options = options::options(memory_bytes, horizon.clone());
        let families = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, folder, families).at(folder.display())?;
        Ok(Arc::new(Store { db, horizon }))
    }

    fn is_immutable(&self, file: &str) -> bool {
        Path::new(file).extension().is_some_and(|extension| extension == "sst")
    }
}

struct Store {
    db: DB,
    horizon: Horizon,
}

impl Store {
    fn family(&self) -> &ColumnFamily {
        self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("it was opened by name")
    }

    fn place(&self) -> std::path::Display<'_> {
        self.db.path().display()
    }
}

impl StateStore for Store {
    fn get(&self, keys: &[&[u8]], found: &mut dyn FnMut(usize, &[u8])) -> Result<()> {
        for (index, value) in self.db.batched_multi_get_cf(self.family(), keys, false).into_iter().enumerate() {
            if let Some(value) = value.at(self.place())? {
                found(index, &value);
            }
        }
        Ok(())
    }

    fn scan(&self, range: Range<&[u8]>, direction: Direction, visit: Visit<'_>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let is_ascending = direction == Direction::Ascending;
        let has_one_owner = layout::owner_of(range.start).is_some_and(|owner| *range.end <= *layout::after(owner));
        let mut options = ReadOptions::default();
        options.set_iterate_range(range.clone());
        // A filter speaks for the owner of the key that is sought, which a range's end may not be.
        options.set_total_order_seek(!(is_ascending && has_one_owner));
        // A pass over a whole table would only push out what the job is using.
        options.fill_cache(has_one_owner);
        let mut cursor = self.db.raw_iterator_opt(options);
        if is_ascending {
            cursor.seek(range.start)
        } else {
            cursor.seek_to_last()
        }
        while cursor.item().is_some_and(|(key, value)| visit(key, value).is_continue()) {
            if is_ascending { cursor.next() } else { cursor.prev() }
        }
        cursor.status().at(self.place())
    }

    fn write(&self, changes: &mut dyn Iterator<Item = Change<'_>>) -> Result<()> {
        let mut options = WriteOptions::default();
        // After a crash the job restores a checkpoint, so a log would never be read.
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        let mut batch = WriteBatch::default();
        for change in changes {
            match change {
                Change::Put(key, value) => batch.put(key, value),
                Change::Delete(key) => batch.delete(key),
                Change::DeleteRange(range) => batch.delete_range(range.start, range.end),
            }
            if batch.size_in_bytes() > BATCH_BYTES_MAX {
                self.db.write_opt(std::mem::take(&mut batch), &options).at(self.place())?;
            }
        }
        self.db.write_opt(batch, &options).at(self.place())
    }

    fn expire(&self, horizon: PerClock<Timestamp>) {
        self.horizon.set(horizon);
    }

    fn sweep(&self) {
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db.compact_range_opt(None::<&[u8]>, None::<&[u8]>, &options);
    }

    fn snapshot(&self, folder: &Path) -> Result<()> {
        // With no log, only what has been flushed is in a checkpoint.
        self.db.flush().at(self.place())?;
        Checkpoint::new(&self.db).and_then(|checkpoint| checkpoint.create_checkpoint(folder)).at(folder.display())
    }

    fn disk_bytes_in(&self, range: Range<&[u8]>) -> u64 {
        self.db.get_approximate_sizes(&[rocksdb::Range::new(range.start, range.end)])[0]
    }

    fn disk_bytes(&self) -> u64 {
        self.db.property_int_value(rocksdb::properties::LIVE_SST_FILES_SIZE).ok().flatten().unwrap_or(0)
    }
}
