//! Gives the rows with the highest score in each tumbling window, with all ties.
//!
//! q5 runs it over the counts of a sliding window. q7 runs it twice: for each auction, and then over
//! those leaders, which leave keyed by their window.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use tidemill_sdk::Stored;
use tidemill_sdk::prelude::*;

use crate::TICK;

/// A row that competes with the others of its window.
pub trait Scored: Stored {
    const WINDOW: Duration;
    const SCORE: &str;
    const OTHER_FIELDS: &[&str];
}

/// A row of the `window` operator.
#[derive(Serialize, Deserialize)]
pub struct BidCount {
    #[serde(alias = "key")]
    auction: u64,
    start: Timestamp,
    n: u64,
}

impl Scored for BidCount {
    /// The slide, so that each of these holds the results of one sliding window.
    const WINDOW: Duration = Duration::from_secs(2);
    const SCORE: &str = "n";
    const OTHER_FIELDS: &[&str] = &["key", "start"];
}

#[derive(Serialize, Deserialize)]
pub struct Bid {
    auction: u64,
    bidder: u64,
    price: u64,
    date_time: Timestamp,
    extra: String,
}

impl Scored for Bid {
    const WINDOW: Duration = Duration::from_secs(10);
    const SCORE: &str = "price";
    const OTHER_FIELDS: &[&str] = &["auction", "bidder", "date_time", "extra"];
}

/// Both maps are by the window's end. They are apart so that a row that loses reads one number.
pub struct Highest<T> {
    score: Field,
    best: Map<Timestamp, u64>,
    leaders: Map<Timestamp, Vec<T>>,
    close: Timer,
    winners: Output<T>,
}

impl<T: Scored> Operator for Highest<T> {
    type Config = NoConfig;
    type Input = Selected;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        // First, so that the host puts it first, and a row that loses is read no further.
        let score = setup.field(T::SCORE)?;
        setup.fields(T::OTHER_FIELDS)?;
        Ok(Self {
            score,
            best: setup.map("best"),
            leaders: setup.map("leaders"),
            close: setup.timer("close", Clock::EventTime),
            winners: setup.output(),
        })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let end = record.time.floor(T::WINDOW) + T::WINDOW;
        ensure!(record.watermark < end, "its window has closed");
        let Some(score) = self.score.get::<u64>(&record.value)? else {
            bail!("field `{}` is missing", T::SCORE);
        };
        let best = self.best.get(&end)?;
        if best.is_none() {
            self.close.set(end);
        }
        let mut leaders = match Some(score).cmp(&best) {
            Ordering::Less => return Ok(()),
            Ordering::Equal => self.leaders.get(&end)?.unwrap_or_default(),
            Ordering::Greater => {
                self.best.put(&end, &score)?;
                Vec::new()
            }
        };
        leaders.push(record.value.parse()?);
        self.leaders.put(&end, &leaders)
    }

    fn on_timer(&mut self, Fired { time: end, .. }: Fired) -> Result<()> {
        let window = end.millis().to_string();
        for winner in self.leaders.get(&end)?.unwrap_or_default() {
            self.winners.emit_keyed(&window, end - TICK, &winner)?;
        }
        self.best.remove(&end);
        self.leaders.remove(&end);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bid(bidder: u64, price: u64, time: i64) -> serde_json::Value {
        json!({"auction": 1, "bidder": bidder, "price": price, "date_time": time, "extra": "x"})
    }

    #[test]
    fn each_window_gives_its_highest_bids_with_ties() -> Result<()> {
        let mut job = crate::harness("highest-bid", &["bids"])?;
        for (bidder, price, time) in [(1, 5, 0), (2, 9, 1), (3, 99, 10_000), (4, 7, 2), (5, 9, 9_999)] {
            job.record("1", time, bid(bidder, price, time));
        }
        job.advance_watermark(10_000);
        assert_eq!(job.take_output(), [bid(2, 9, 1), bid(5, 9, 9_999)]);
        job.finish();
        assert_eq!(job.take_output(), [bid(3, 99, 10_000)]);
        assert_eq!(job.stored_entries(), 0);
        Ok(())
    }

    #[test]
    fn a_bid_for_a_closed_window_is_a_dead_letter() -> Result<()> {
        let mut job = crate::harness("highest-bid", &["bids"])?;
        job.advance_watermark(10_000);
        job.record("1", 9_999, bid(1, 5, 9_999));
        assert_eq!(job.take_dead_letters()[0].error, "its window has closed");
        Ok(())
    }

    #[test]
    fn the_hot_item_has_the_most_bids() -> Result<()> {
        let mut job = crate::harness("hot-items", &["counts"])?;
        for (auction, n) in [("1", 3), ("2", 8), ("3", 4)] {
            job.record("2000", 11_999, json!({"key": auction, "start": 2_000, "end": 12_000, "n": n}));
        }
        job.advance_watermark(12_000);
        assert_eq!(job.take_output(), [json!({"auction": 2, "start": 2_000, "n": 8})]);
        Ok(())
    }
}
