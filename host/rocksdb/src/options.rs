//! Configures RocksDB for one memory budget, no write-ahead log, and small checkpoints.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, DataBlockIndexType, LogLevel, Options,
    SliceTransform, WriteBufferManager,
};
use tidemill_core::store::layout::owner_of;

use crate::expiry::Horizon;

/// Leaves most of the usual 1,024 descriptors to sources and sinks.
const OPEN_FILES_MAX: i32 = 400;
/// Caps RocksDB's MANIFEST file, which every checkpoint copies and which by default grows to 1 GiB.
pub const MANIFEST_BYTES_MAX: usize = 64 << 10;
/// Removes expired entries that neither ordinary compactions nor those that the engine requests have reached.
const PERIODIC_COMPACTION_SECONDS: u64 = 24 * 60 * 60;

/// The block cache and memtable budget, which any number of databases can share.
pub struct Memory {
    bytes: usize,
    cache: Cache,
    memtables: WriteBufferManager,
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        let cache = Cache::new_lru_cache(bytes);
        let memtables = WriteBufferManager::new_write_buffer_manager_with_cache(bytes / 2, false, cache.clone());
        Self { bytes, cache, memtables }
    }
}

pub fn options(memory: &Memory, horizon: Horizon) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&memory.cache);
    table.set_bloom_filter(10.0, false);
    // Indexes and filters grow with the state, so they are partitioned and share the block cache.
    table.set_cache_index_and_filter_blocks(true);
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_pin_top_level_index_and_filter(true);
    // Pin the filters of the few level-0 files, since every read checks them all.
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);

    // These options have no setters. Range deletes are capped because a read sorts all of those in a memtable. Closing
    // skips the flush because no data needs to outlive the process.
    let mut options = Options::default()
        .get_options_from_string("memtable_max_range_deletions=1000;avoid_flush_during_shutdown=true")
        .expect("the settings are fixed, and valid");
    // By default one compaction runs at a time, so a full compaction would block the others, and eventually flushes.
    options.set_max_background_jobs(3);
    options.set_max_compaction_bytes(256 << 20);
    options.set_block_based_table_factory(&table);
    let memtable_bytes = (memory.bytes / 4).min(128 << 20);
    options.set_write_buffer_size(memtable_bytes);
    // Every flush spans all tables, so compacting level 0 rewrites the whole base level, which is then uploaded again.
    // To limit that cost, keep the base level small and compact several flushes at once.
    options.set_level_zero_file_num_compaction_trigger(6);
    options.set_max_bytes_for_level_base(8 * memtable_bytes as u64);
    options.set_write_buffer_manager(&memory.memtables);
    // `KeyFilter` answers for most keys that are absent, so the largest level needs no filters.
    options.set_optimize_filters_for_hits(true);
    options.set_compression_type(DBCompressionType::Lz4);
    // A prefix extractor lets RocksDB's filters rule out keys that have no list or map entries.
    let owner = SliceTransform::create(
        "tidemill.owner",
        |key| owner_of(key).unwrap_or(key),
        Some(|key| owner_of(key).is_some()),
    );
    options.set_prefix_extractor(owner);
    options.set_compaction_filter_factory(horizon);
    options.set_periodic_compaction_seconds(PERIODIC_COMPACTION_SECONDS);
    options.set_max_open_files(OPEN_FILES_MAX);
    options.set_max_manifest_file_size(MANIFEST_BYTES_MAX);
    options.set_manifest_preallocation_size(MANIFEST_BYTES_MAX);
    options.set_log_level(LogLevel::Warn);
    options.set_max_log_file_size(1 << 20);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options
}
