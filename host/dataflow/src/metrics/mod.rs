//! What steps measure as they run: counts, times, and a sample of keys.
#![expect(clippy::disallowed_methods, reason = "measurements bear on no result")]

mod counters;
mod keys;
mod stopwatch;

pub use counters::{Counters, Counts};
pub use keys::{KeySample, Sampling};
pub use stopwatch::{Activity, Stopwatch, Times};
