//! The first stage of q4: gives each auction's highest bid when the auction expires.
//!
//! The inputs are auctions and then bids, keyed by the auction. A bid counts from the auction's own
//! time to its expiry, both included. An auction with no such bid gives nothing.

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;

use crate::TICK;

const AUCTIONS: usize = 0;

#[derive(Deserialize)]
struct Auction {
    category: u64,
    expires: Timestamp,
}

#[derive(Deserialize)]
struct Bid {
    price: u64,
}

#[derive(Serialize, Deserialize)]
struct Lot {
    category: u64,
    opens: Timestamp,
    expires: Timestamp,
    best: Option<u64>,
}

impl Lot {
    /// Whether the bid took the lead.
    fn offer(&mut self, time: Timestamp, price: u64) -> bool {
        let leads = (self.opens..=self.expires).contains(&time) && Some(price) > self.best;
        if leads {
            self.best = Some(price);
        }
        leads
    }
}

#[derive(Serialize)]
struct Sale {
    auction: Key,
    category: u64,
    price: u64,
}

pub struct WinningBids {
    lot: Value<Lot>,
    /// Bids that found no open lot. Only an auction no later than a bid can claim it, hence the TTL.
    unclaimed: List<(Timestamp, u64)>,
    close: Timer,
    sales: Output<Sale>,
}

impl WinningBids {
    fn on_auction(&self, opens: Timestamp, Auction { category, expires }: Auction) -> Result<()> {
        let mut lot = Lot { category, opens, expires, best: None };
        for bid in self.unclaimed.iter() {
            let (time, price) = bid?;
            lot.offer(time, price);
        }
        self.close.set(expires + TICK);
        self.lot.put(&lot)
    }

    fn on_bid(&self, time: Timestamp, Bid { price }: Bid) -> Result<()> {
        let Some(mut lot) = self.lot.get()? else {
            return self.unclaimed.append(&(time, price));
        };
        if lot.offer(time, price) {
            self.lot.put(&lot)?;
        }
        Ok(())
    }
}

impl Operator for WinningBids {
    type Config = NoConfig;
    type Input = Selected;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        setup.fields(["category", "expires", "price"])?;
        Ok(Self {
            lot: setup.value("lot"),
            unclaimed: setup.list(State::named("unclaimed").ttl(Ttl::event_time(TICK))),
            close: setup.timer("close", Clock::EventTime),
            sales: setup.output(),
        })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        match record.input {
            AUCTIONS => self.on_auction(record.time, record.value.parse()?),
            _ => self.on_bid(record.time, record.value.parse()?),
        }
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        if let Some(Lot { category, best: Some(price), .. }) = self.lot.take()? {
            self.sales.emit(&Sale { auction: fired.key, category, price })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bid_counts_from_opening_to_expiry_whichever_arrives_first() -> Result<()> {
        for (time, winner) in [(9, 5), (10, 50), (20, 50), (21, 5)] {
            for bid_comes_first in [true, false] {
                let mut job = crate::harness("winning-bids", &["auctions", "bids"])?;
                let mut records = [(0, 10, json!({"category": 3, "expires": 20})), (1, time, json!({"price": 50}))];
                records.rotate_left(usize::from(bid_comes_first));
                for (input, time, value) in records {
                    job.record_on(input, "a", time, value);
                }
                job.record_on(1, "a", 15, json!({"price": 5}));
                job.advance_watermark(20);
                assert!(job.take_output().is_empty());
                job.advance_watermark(22);
                assert_eq!(job.take_output(), [json!({"auction": "a", "category": 3, "price": winner})]);
                assert_eq!(job.stored_entries(), 0);
            }
        }
        Ok(())
    }

    #[test]
    fn an_auction_with_no_bid_gives_nothing() -> Result<()> {
        let mut job = crate::harness("winning-bids", &["auctions", "bids"])?;
        job.record_on(0, "a", 10, json!({"category": 3, "expires": 20}));
        job.finish();
        assert!(job.take_output().is_empty());
        Ok(())
    }
}
