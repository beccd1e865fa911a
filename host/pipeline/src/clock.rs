//! The machine's wall clock.

use std::sync::atomic::{AtomicI64, Ordering};

use tidemill_core::time::{Timestamp, WallClock};

/// Never goes backwards. If the machine's clock is set back, this clock stands still until that one catches up.
#[derive(Default)]
pub struct SystemClock(AtomicI64);

impl WallClock for SystemClock {
    fn now(&self) -> Timestamp {
        let now = jiff::Timestamp::now().as_millisecond();
        Timestamp(self.0.fetch_max(now, Ordering::Relaxed).max(now))
    }
}
