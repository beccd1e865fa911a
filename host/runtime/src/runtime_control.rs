//! What a host changes about a task's job while it runs.

use std::sync::Arc;

use parking_lot::Mutex;
use tidemill_core::limits::Budget;
use tidemill_core::time::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct Directives {
    /// Make nothing new, and pass on what is under way: the job's sources and wall-clock timers rest.
    pub is_paused: bool,
    /// Delete no object, since a savepoint may be copying it.
    pub keeps_objects: bool,
    /// The cluster's watermark, which the job takes for its own while all its partitions are idle.
    pub idle_watermark: Timestamp,
    /// Its share of the host's memory now.
    pub budget: Option<Budget>,
    /// Set by the job: whether all its partitions are idle.
    pub is_idle: bool,
    /// Set by the job: whether it takes no input, and its last manifest has all that it has done.
    pub is_at_rest: bool,
}

#[derive(Clone, Default)]
pub struct RuntimeControl(Arc<Mutex<Directives>>);

impl RuntimeControl {
    pub fn get(&self) -> Directives {
        *self.0.lock()
    }

    pub fn set(&self, change: impl FnOnce(&mut Directives)) {
        change(&mut self.0.lock());
    }
}
