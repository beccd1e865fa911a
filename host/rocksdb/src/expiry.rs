//! Drops expired entries whenever RocksDB compacts.

use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use rocksdb::compaction_filter::{CompactionFilter, Decision};
use rocksdb::compaction_filter_factory::{CompactionFilterContext, CompactionFilterFactory};
use tidemill_core::store::layout;
use tidemill_core::time::{PerClock, Timestamp};

/// The times up to which entries may be dropped.
#[derive(Clone, Default)]
pub struct Horizon(Arc<Mutex<PerClock<Timestamp>>>);

impl Horizon {
    pub fn set(&self, horizon: PerClock<Timestamp>) {
        *self.0.lock().expect("nothing panics under this lock") = horizon;
    }
}

impl CompactionFilterFactory for Horizon {
    type Filter = Expired;

    fn create(&mut self, _: CompactionFilterContext) -> Expired {
        Expired(*self.0.lock().expect("nothing panics under this lock"))
    }

    fn name(&self) -> &CStr {
        c"tidemill.expiry"
    }
}

pub struct Expired(PerClock<Timestamp>);

impl CompactionFilter for Expired {
    fn filter(&mut self, _level: u32, _key: &[u8], value: &[u8]) -> Decision {
        if layout::is_expired(value, self.0) { Decision::Remove } else { Decision::Keep }
    }

    fn name(&self) -> &CStr {
        c"tidemill.expired"
    }
}
