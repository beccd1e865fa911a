//! q3: joins the auctions of one category to their sellers in three states.
//!
//! The inputs are persons and then auctions, keyed by the person.

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;

const PERSONS: usize = 0;
const CATEGORY: u64 = 10;
const STATES: [&str; 3] = ["or", "id", "ca"];

#[derive(Serialize, Deserialize)]
struct Person {
    name: String,
    city: String,
    state: String,
}

#[derive(Deserialize)]
struct Auction {
    id: u64,
    category: u64,
}

#[derive(Serialize)]
struct Item {
    name: String,
    city: String,
    state: String,
    auction: u64,
}

pub struct LocalItems {
    seller: Value<Person>,
    /// Auctions that came before their seller. The query has no window, so they wait for ever.
    waiting: List<u64>,
    items: Output<Item>,
}

impl LocalItems {
    fn on_person(&self, person: Person) -> Result<()> {
        if !STATES.contains(&person.state.as_str()) {
            return Ok(());
        }
        self.seller.put(&person)?;
        let mut item = Item { name: person.name, city: person.city, state: person.state, auction: 0 };
        let waiting: Vec<u64> = self.waiting.iter().collect::<Result<_>>()?;
        if !waiting.is_empty() {
            self.waiting.clear();
        }
        waiting.into_iter().try_for_each(|auction| {
            item.auction = auction;
            self.items.emit(&item)
        })
    }

    fn on_auction(&self, auction: Auction) -> Result<()> {
        if auction.category != CATEGORY {
            return Ok(());
        }
        match self.seller.get()? {
            Some(Person { name, city, state }) => self.items.emit(&Item { name, city, state, auction: auction.id }),
            None => self.waiting.append(&auction.id),
        }
    }
}

impl Operator for LocalItems {
    type Config = NoConfig;
    type Input = Selected;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        setup.fields(["name", "city", "state", "id", "category"])?;
        Ok(Self { seller: setup.value("seller"), waiting: setup.list("waiting"), items: setup.output() })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        match record.input {
            PERSONS => self.on_person(record.value.parse()?),
            _ => self.on_auction(record.value.parse()?),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn joins_in_either_order_within_the_category_and_the_states() -> Result<()> {
        let mut job = crate::harness("local-items", &["persons", "auctions"])?;
        job.record_on(1, "ann", 0, json!({"id": 1, "category": 10}));
        job.record_on(0, "ann", 0, json!({"name": "ann", "city": "bend", "state": "or"}));
        job.record_on(1, "ann", 0, json!({"id": 2, "category": 11}));
        job.record_on(1, "ann", 0, json!({"id": 3, "category": 10}));
        job.record_on(0, "bob", 0, json!({"name": "bob", "city": "kent", "state": "wa"}));
        job.record_on(1, "bob", 0, json!({"id": 4, "category": 10}));
        let item = |auction| json!({"name": "ann", "city": "bend", "state": "or", "auction": auction});
        assert_eq!(job.take_output(), [item(1), item(3)]);
        assert!(job.list::<u64>("waiting", "ann").is_empty());
        Ok(())
    }
}
