//! The caps on one record or item, and how the memory budget is shared out.

use bytesize::ByteSize;

/// The caps that a pipeline file can set, under `[limits]`.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// A record of input. The guest gets it whole, and must have room to parse it.
    pub record_bytes: usize,
    /// A key or a map key. Keys are copied into every entry and timer that they own.
    pub key_bytes: usize,
    /// A value that is stored or emitted.
    pub value_bytes: usize,
    /// Nested arrays and objects in a record; bounds the scanner's stack.
    pub nesting: usize,
    /// Failures in a row at one source, operator or sink that stop the job.
    pub failures: u32,
}

impl Caps {
    /// A dead letter quotes more of a record than a lower cap would allow.
    pub const LEAST: Self =
        Self { record_bytes: 4 << 10, key_bytes: 16, value_bytes: 4 << 10, nesting: 8, failures: 1 };
    pub const USUAL: Self =
        Self { record_bytes: 16 << 20, key_bytes: 32 << 10, value_bytes: 16 << 20, nesting: 128, failures: 10_000 };
    /// A stored key has 16 bits for its length, and a step's buffers 32 for their offsets.
    pub const GREATEST: Self = Self {
        record_bytes: 128 << 20,
        key_bytes: 63 << 10,
        value_bytes: 128 << 20,
        nesting: 1024,
        failures: u32::MAX,
    };

    /// One item's writes and output, which stay in memory until the item is known to stand.
    #[inline(always)]
    pub fn item_bytes(&self) -> usize {
        4 * self.value_bytes.max(Self::USUAL.value_bytes)
    }
}

impl Default for Caps {
    fn default() -> Self {
        Self::USUAL
    }
}

pub fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}

/// The end of a message about something that is past one of the `Caps`.
pub fn past_cap(setting: &str, bytes: usize) -> String {
    format!("the limit is {}, which `{setting}` under [limits] can raise", size(bytes))
}

/// What one operator emits because of one source record or timer. A step cannot be cut within that.
pub const FAN_OUT_BYTES_MAX: usize = 512 << 20;
/// What each call adds to an item's bytes, so that empty writes are bounded too.
pub const CALL_BYTES: usize = 64;
/// Caps one page of a list or map, so that reading a huge one needs little guest memory.
pub const PAGE_BYTES_MAX: usize = 1 << 20;
/// A guest chooses the words for its failures. This leaves room for a stack trace.
pub const FAULT_BYTES_MAX: usize = 8 << 10;
/// Timers in the past that may follow one item. They cannot be cut into steps.
pub const PAST_TIMERS_MAX: u32 = 10_000;
/// A source or operator that fails this many records before it passes one is set up wrong.
pub const FAIL_FAST_RECORDS: u32 = 100;
/// An expected field is misspelt if this many records have a similar name, and none has the field.
pub const MISSPELLING_RECORDS: u64 = 1000;
/// The states, timers, outputs or counters that one operator declares, and its inputs.
pub const DECLARATIONS_MAX: usize = 256;
/// An operator's rank must fit the byte that it has in the total order.
pub const OPERATORS_MAX: usize = 255;
/// With `Budget::step_items`, keeps a step's timers within the 24 bits that number them.
pub const WORKERS_MAX: usize = 256;
/// For each thread that runs a guest, whose own limit is well within this.
pub const GUEST_THREAD_STACK_BYTES: usize = 8 << 20;
/// Below this, RocksDB's own minimum sizes outweigh the budget.
pub const MEMORY_BYTES_MIN: usize = 16 << 20;

/// Shares of the memory budget. No result depends on them.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Cached state and timers, over all operators and workers.
    pub cache_bytes: usize,
    /// The state store's memtables, blocks, indexes and filters.
    pub store_bytes: usize,
    /// Unpublished output that forces a checkpoint. As much again may be in the one before.
    pub staging_bytes: usize,
    /// Input that is read but not yet in a step.
    pub read_ahead_bytes: usize,
    /// One step's input; and its output, undo log and newly cached state.
    pub step_bytes: usize,
    /// One step's records, and the timers that each worker fires in it.
    pub step_items: usize,
}

impl Budget {
    /// What is not shared out here covers entries on their way to the store, and allocator slack.
    pub fn split(memory_bytes: usize) -> Self {
        let percent = |share: usize| memory_bytes / 100 * share;
        Self {
            cache_bytes: percent(32),
            store_bytes: percent(36),
            staging_bytes: percent(6),
            read_ahead_bytes: percent(3).min(32 << 20),
            step_bytes: percent(2).min(32 << 20),
            step_items: (memory_bytes >> 15).clamp(1024, 1 << 15),
        }
    }
}
