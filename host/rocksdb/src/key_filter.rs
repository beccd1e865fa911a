//! Rules out keys that have no state without asking RocksDB, which would check a filter in every sorted run.
//!
//! The key filter is one Bloom filter over the owners (see `layout`) of all stored keys. A background scan builds it
//! once reads of absent keys have cost about as much as the scan will. The same rule rebuilds it when growth or expiry
//! has raised its false-positive rate. A job that seldom reads absent keys never builds one.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::JoinHandle;

use foldhash::quality::RandomState;
use parking_lot::Mutex;
use rocksdb::{DB, ReadOptions};
use tidemill_core::store::layout::owner_of;

/// A read of an absent key costs about as much as scanning this many keys.
const KEYS_PER_READ: u64 = 16;
const WASTED_READS_MIN: u64 = 20_000;
/// A new filter has room for the state to grow sixteenfold, if the budget allows.
const BYTES_PER_KEY: u64 = 16;
/// With fewer bits per key, the filter would have too many false positives to be worth building.
const BITS_PER_KEY_MIN: u64 = 3;

pub struct KeyFilter {
    /// The memory budget for the filters of all stores that share this `Arc`.
    shared_bytes: Arc<u64>,
    filter: Mutex<Option<Arc<Filter>>>,
    scan: Mutex<Option<JoinHandle<()>>>,
    wasted_reads: AtomicU64,
}

pub struct Filter {
    /// Each owner sets four bits of one word, so a lookup costs one CPU cache miss.
    words: Box<[AtomicU64]>,
    hasher: RandomState,
    is_complete: AtomicBool,
    is_abandoned: AtomicBool,
}

impl Filter {
    fn probe(&self, stored_key: &[u8]) -> (&AtomicU64, u64) {
        let hash = self.hasher.hash_one(owner_of(stored_key).unwrap_or(stored_key));
        let word = (u128::from(hash) * self.words.len() as u128) >> u64::BITS;
        (&self.words[word as usize], [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)))
    }

    /// Adds keys to the filter. Must be called before the keys become readable in the store.
    pub fn add<'a>(&self, stored_keys: impl Iterator<Item = &'a [u8]>) {
        let probes: Vec<_> = stored_keys.map(|key| self.probe(key)).collect();
        // Check with plain loads first: their cache misses overlap, while those of atomic writes do not.
        let missing: Vec<_> = probes.into_iter().filter(|(word, bits)| word.load(Relaxed) & bits != *bits).collect();
        for (word, bits) in missing {
            word.fetch_or(bits, Relaxed);
        }
    }

    fn fill(&self, db: &DB) {
        const KEYS_AT_ONCE: usize = 1024;
        let mut options = ReadOptions::default();
        options.set_total_order_seek(true);
        options.fill_cache(false);
        let mut cursor = db.raw_iterator_opt(options);
        let mut keys = vec![Vec::new(); KEYS_AT_ONCE];
        cursor.seek_to_first();
        while cursor.valid() && !self.is_abandoned.load(Relaxed) {
            for slot in &mut keys {
                let Some(key) = cursor.key() else { break };
                owner_of(key).unwrap_or(key).clone_into(slot);
                cursor.next();
            }
            self.add(keys.iter().map(Vec::as_slice));
        }
        // After an error the filter stays unused. The error is reported by any read that meets it.
        self.is_complete.store(!cursor.valid() && cursor.status().is_ok(), Release);
    }
}

impl KeyFilter {
    pub fn new(shared_bytes: Arc<u64>) -> Self {
        Self { shared_bytes, filter: None.into(), scan: None.into(), wasted_reads: 0.into() }
    }

    /// Returns the indexes of the keys whose owners may have stored entries.
    pub fn may_contain(&self, stored_keys: &[&[u8]]) -> Vec<usize> {
        let all = 0..stored_keys.len();
        let Some(filter) = self.filter.lock().clone().filter(|filter| filter.is_complete.load(Acquire)) else {
            return all.collect();
        };
        let probes: Vec<_> = stored_keys.iter().map(|key| filter.probe(key)).collect();
        all.filter(|&index| probes[index].0.load(Relaxed) & probes[index].1 == probes[index].1).collect()
    }

    pub fn note_wasted(&self, reads: usize) {
        self.wasted_reads.fetch_add(reads as u64, Relaxed);
    }

    /// Returns the filter that a write must add its keys to, and starts a rebuild if one is due. Writes must not run
    /// concurrently, or a scan that starts here could miss the keys of another write.
    pub fn before_write(&self, db: &Arc<DB>) -> Option<Arc<Filter>> {
        let mut scan = self.scan.lock();
        // Reads that were wasted while the filter was being built do not count against it.
        if scan.take_if(|scan| scan.is_finished()).is_some() {
            self.wasted_reads.store(0, Relaxed);
        }
        let wasted = self.wasted_reads.load(Relaxed);
        // Split the budget among the stores. One reference is the backend's, if it can still open more stores.
        let bytes_max = *self.shared_bytes / (Arc::strong_count(&self.shared_bytes) as u64 - 1).max(1);
        self.filter.lock().take_if(|filter| scan.is_none() && filter.words.len() as u64 > bytes_max.div_ceil(8));
        if scan.is_none() && wasted >= WASTED_READS_MIN {
            let keys = db.property_int_value(rocksdb::properties::ESTIMATE_NUM_KEYS).ok().flatten().unwrap_or(0);
            if wasted >= keys / KEYS_PER_READ && keys * BITS_PER_KEY_MIN <= bytes_max * 8 {
                *scan = self.rebuild(db.clone(), (keys.max(wasted) * BYTES_PER_KEY).min(bytes_max));
            }
        }
        self.filter.lock().clone()
    }

    fn rebuild(&self, db: Arc<DB>, bytes: u64) -> Option<JoinHandle<()>> {
        // Drop the old filter first, so that two are never in memory at once.
        *self.filter.lock() = None;
        let filter = Arc::new(Filter {
            words: (0..bytes.div_ceil(8)).map(|_| AtomicU64::new(0)).collect(),
            hasher: RandomState::default(),
            is_complete: false.into(),
            is_abandoned: false.into(),
        });
        *self.filter.lock() = Some(filter.clone());
        std::thread::Builder::new().name("key-filter".into()).spawn(move || filter.fill(&db)).ok()
    }
}

impl Drop for KeyFilter {
    /// Stops the background scan, which would otherwise keep the database open.
    fn drop(&mut self) {
        self.filter.lock().iter().for_each(|filter| filter.is_abandoned.store(true, Relaxed));
        drop(self.scan.lock().take().map(JoinHandle::join));
    }
}

#[cfg(test)]
mod tests {
    use tidemill_core::store::{Change, StateStore};

    use super::*;
    use crate::Store;

    fn stored_key(number: u32) -> Vec<u8> {
        [&[0, 0, 0, 1, 0, 4][..], &number.to_be_bytes()].concat()
    }

    #[test]
    fn a_filter_that_is_filled_beside_writes_hides_no_key_and_spares_most_reads() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), true, &crate::SharedRocksDb::new(8 << 20)).unwrap();
        let keys: Vec<_> = (0..120_000).map(stored_key).collect();
        let keys: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
        let (stored, absent) = keys.split_at(80_000);
        for (round, chunk) in stored.chunks(10_000).enumerate() {
            let changes: Vec<_> = chunk.iter().map(|key| Change::Put(key, &[0, 7])).collect();
            // Alternate between the two write paths.
            if round % 2 == 0 { store.write(&mut changes.into_iter()) } else { store.ingest(&mut changes.into_iter()) }
                .unwrap();
            let mut found = Vec::new();
            store.get(&keys, &mut |index, _| found.push(index)).unwrap();
            assert!(found.iter().copied().eq(0..(round + 1) * chunk.len()), "round {round}");
        }
        drop(store.key_filter.scan.lock().take().map(JoinHandle::join));
        assert_eq!(store.key_filter.may_contain(stored).len(), stored.len());
        assert!(store.key_filter.may_contain(absent).len() < absent.len() / 20);
    }
}
