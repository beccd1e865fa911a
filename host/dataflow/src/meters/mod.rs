//! What steps measure as they run: counts, times, and a sample of keys.
#![expect(clippy::disallowed_methods, reason = "measurements bear on no result")]

mod keys;
mod stopwatch;
mod tally;

pub use keys::{KeySample, Sampling};
pub use stopwatch::{Activity, Stopwatch, Times};
pub use tally::{Counts, Tally};
