//! Timers, which call an operator back for the current key.

use crate::{Clock, Timestamp, host};

/// A named family of timers on one clock. There is at most one for each key and time.
pub struct Timer {
    handle: host::Timer,
    id: u32,
}

impl Timer {
    pub(crate) fn declare(name: &str, clock: Clock) -> Self {
        let handle = host::Timer::new(name, clock.to_host());
        let id = handle.id();
        Self { handle, id }
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    /// Schedules a call to `on_timer` for when the clock reaches `time`, or for straight after the current item if it
    /// already has. Does nothing if that timer is already set.
    pub fn set(&self, time: Timestamp) {
        self.handle.set(time.millis());
    }

    /// Does nothing if that timer is not set.
    pub fn cancel(&self, time: Timestamp) {
        self.handle.cancel(time.millis());
    }
}
