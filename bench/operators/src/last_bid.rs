//! q18: gives each bid that becomes the last of its bidder in its auction, as an upsert.
//!
//! Bids of the same millisecond go by price and then by `extra`, so the one that is left standing
//! does not depend on the order of arrival.

use serde::Deserialize;
use tidemill_sdk::prelude::*;

#[derive(Deserialize)]
struct Bid {
    date_time: Timestamp,
    price: u64,
    extra: String,
}

pub struct LastBid {
    rank: Value<(Timestamp, u64, String)>,
    upserts: Output<Raw>,
}

impl Operator for LastBid {
    type Config = NoConfig;
    type Input = Selected;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        setup.fields(["date_time", "price", "extra"])?;
        Ok(Self { rank: setup.value("rank"), upserts: setup.output() })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let bid: Bid = record.value.parse()?;
        let rank = (bid.date_time, bid.price, bid.extra);
        if self.rank.get()?.is_some_and(|last| last >= rank) {
            return Ok(());
        }
        self.rank.put(&rank)?;
        self.upserts.forward();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_later_bid_replaces_the_last() -> Result<()> {
        let bids = [(5, 10, "b"), (4, 99, "b"), (5, 9, "b"), (5, 10, "a"), (5, 10, "c"), (5, 11, "a"), (6, 1, "a")];
        let bids = bids.map(|(time, price, extra)| {
            json!({
                "auction": 1, "bidder": 2, "price": price, "channel": "c", "url": "u", "date_time": time, "extra": extra
            })
        });
        let mut job = crate::harness("last-bid", &["bids"])?;
        for bid in &bids {
            job.record("pair", 0, bid);
        }
        assert_eq!(job.take_output(), [0, 4, 5, 6].map(|at| bids[at].clone()));
        Ok(())
    }
}
