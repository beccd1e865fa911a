//! Distinguishes state that grows without bound from state that is filling up to a steady size.

use std::time::Duration;

use tidemill_runtime::metrics::Size;

/// Older samples are dropped, so that a leak shows even after a long flat period.
const HISTORY: Duration = Duration::from_secs(6 * 60 * 60);
const SAMPLES_MAX: usize = 128;
/// Growth below this is never reported, however steady.
const GROWN_BYTES_MIN: u64 = 8 << 10;

/// Samples of one state's size, each with the time since the job started.
#[derive(Default)]
pub struct Growth(Vec<(Duration, Size)>);

impl Growth {
    pub fn add(&mut self, at: Duration, size: Size) {
        self.0.retain(|(earlier, _)| at - *earlier < HISTORY);
        // Thin the samples: the new one replaces the last unless that is far enough from the one before it.
        if let [(first, _), .., (before, _), (last, _)] = self.0[..]
            && last - before < (at - first) / SAMPLES_MAX as u32
        {
            self.0.pop();
        }
        self.0.push((at, size));
    }

    /// The growth in bytes a second, and the length of the history. `None` unless the state grew nearly as fast in the
    /// last third of the history as in the middle third.
    pub fn steady_rate(&self) -> Option<(f64, Duration)> {
        let first = self.0.first()?;
        let last = self.0.last()?;
        let third = (last.0 - first.0) / 3;
        let mark = |thirds| self.0.iter().rfind(|(at, _)| *at <= first.0 + third * thirds).unwrap_or(first);
        let rate = |from: &(Duration, Size), to: &(Duration, Size)| {
            let grown = to.1.bytes.checked_sub(from.1.bytes).filter(|grown| *grown >= GROWN_BYTES_MIN)?;
            Some(grown as f64 / (to.0 - from.0).as_secs_f64())
        };
        let middle = rate(mark(1), mark(2))?;
        let late = rate(mark(2), last)?;
        (late >= 0.7 * middle).then_some((late, last.0 - first.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate_after(seconds: u64, bytes_at: impl Fn(f64) -> f64) -> Option<f64> {
        let mut growth = Growth::default();
        for second in 0..=seconds {
            growth.add(Duration::from_secs(second), Size { bytes: bytes_at(second as f64) as u64, ..Size::default() });
        }
        assert!(growth.0.len() < 10 * SAMPLES_MAX, "{} counts", growth.0.len());
        growth.steady_rate().map(|(rate, _)| rate)
    }

    #[test]
    fn only_growth_that_goes_on_counts() {
        assert_eq!(rate_after(12, |at| at * 1e4), Some(1e4));
        assert_eq!(rate_after(1, |at| at * 1e4), None, "too soon to tell");
        assert_eq!(rate_after(60, |at| 1e8 * (1.0 - (-at / 20.0).exp())), None, "it is levelling off");
        assert_eq!(rate_after(600, |at| 1e6 * (at % 70.0)), None, "it is cleared now and then");
        assert_eq!(rate_after(100_000, |at| (at - 80_000.0).max(0.0) * 100.0), Some(100.0), "it began late");
    }
}
