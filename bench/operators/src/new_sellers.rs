//! q8: gives each person who opens an auction in the tumbling window that they joined in.
//!
//! The inputs are persons and then auctions, keyed by the person.

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;

const PERSONS: usize = 0;
const WINDOW: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Person {
    id: u64,
    name: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    person: Option<Person>,
    sells: bool,
}

#[derive(Serialize)]
struct Seller {
    id: u64,
    name: String,
    start: Timestamp,
}

pub struct NewSellers {
    /// By the window's end.
    seen: Map<Timestamp, Seen>,
    close: Timer,
    sellers: Output<Seller>,
}

impl Operator for NewSellers {
    type Config = NoConfig;
    type Input = Selected;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        setup.fields(["id", "name"])?;
        Ok(Self { seen: setup.map("seen"), close: setup.timer("close", Clock::EventTime), sellers: setup.output() })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let end = record.time.floor(WINDOW) + WINDOW;
        ensure!(record.watermark < end, "its window has closed");
        let mut seen = self.seen.get(&end)?.unwrap_or_else(|| {
            self.close.set(end);
            Seen::default()
        });
        match record.input {
            PERSONS => seen.person = Some(record.value.parse()?),
            _ if seen.sells => return Ok(()),
            _ => seen.sells = true,
        }
        self.seen.put(&end, &seen)
    }

    fn on_timer(&mut self, Fired { time: end, .. }: Fired) -> Result<()> {
        if let Some(Seen { person: Some(Person { id, name }), sells: true }) = self.seen.get(&end)? {
            self.sellers.emit(&Seller { id, name, start: end - WINDOW })?;
        }
        self.seen.remove(&end);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_person_comes_once_and_only_for_auctions_in_the_same_window() -> Result<()> {
        let mut job = crate::harness("new-sellers", &["persons", "auctions"])?;
        job.record_on(1, "1", 10_000, json!({"id": 70}));
        job.record_on(0, "1", 15_000, json!({"id": 1, "name": "ann"}));
        job.record_on(1, "1", 19_999, json!({"id": 71}));
        job.record_on(0, "2", 19_999, json!({"id": 2, "name": "bob"}));
        job.record_on(1, "2", 20_000, json!({"id": 72}));
        job.finish();
        assert_eq!(job.take_output(), [json!({"id": 1, "name": "ann", "start": 10_000})]);
        assert_eq!(job.stored_entries(), 0);
        Ok(())
    }
}
