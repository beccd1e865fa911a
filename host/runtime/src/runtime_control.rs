//! Lets a cluster's host direct a task's job while it runs, and lets the job report back.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidemill_core::limits::Budget;
use tidemill_core::time::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct Directives {
    /// Pauses the job's sources and wall-clock timers. Records that are already on their way are still passed on.
    pub is_paused: bool,
    /// Stops the job from deleting any object, since a savepoint may be copying it.
    pub keeps_objects: bool,
    /// The cluster's watermark. The job adopts it while all of the job's partitions are idle.
    pub idle_watermark: Timestamp,
    /// The job's current share of the host's memory.
    pub budget: Option<Budget>,
    /// The number of workers that the job should split its keys among.
    pub workers: Option<usize>,
    /// While the job is behind with its input, it leaves at least this long between checkpoints, memory permitting.
    pub backlog_interval: Duration,
    /// Set by the job: whether all its partitions are idle.
    pub is_idle: bool,
    /// Set by the job: whether it takes no input, and its last manifest holds all of its work.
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
