//! Passes a record on, byte for byte, unless its key passed less than `within` before.

use serde::Deserialize;
use serde::de::IgnoredAny;
use tidemill_sdk::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    within: Duration,
}

struct Dedup {
    within: Duration,
    /// When the key last passed. The TTL keeps state from growing with every key ever seen.
    seen: Value<Timestamp>,
    fresh: Output<Raw>,
    duplicates: Counter,
}

impl Operator for Dedup {
    type Config = Config;
    type Input = IgnoredAny;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let within = config.within.above_zero("within")?;
        Ok(Self {
            within,
            seen: setup.value(State::named("seen").ttl(Ttl::event_time(within))),
            fresh: setup.output(),
            duplicates: setup.counter("duplicates"),
        })
    }

    fn on_record(&mut self, record: Record<IgnoredAny>) -> Result<()> {
        // The TTL alone would not do: after a late record it counts from the watermark.
        if (self.seen.get()?).is_some_and(|passed| record.time - passed < self.within) {
            self.duplicates.add(1);
            return Ok(());
        }
        self.seen.put(&record.time)?;
        self.fresh.forward();
        Ok(())
    }

    /// A delete is no duplicate of anything, and what follows it is news again.
    fn on_tombstone(&mut self, tombstone: Tombstone) -> Result<()> {
        self.seen.clear();
        self.fresh.emit_tombstone(&tombstone.key, tombstone.time);
        Ok(())
    }
}

export!(Dedup);

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidemill_sdk::testing::Harness;

    use super::*;

    #[test]
    fn a_key_passes_again_once_the_time_is_up() -> Result<()> {
        let mut job = Harness::open::<Dedup>(json!({"within": "100ms"}))?;
        for (key, time) in [("a", 0), ("b", 50), ("a", 99), ("a", 100), ("a", 199)] {
            job.record(key, time, time);
        }
        assert_eq!(job.take_output(), [0, 50, 100]);
        assert_eq!(job.counter("duplicates"), 2);
        job.advance_watermark(200);
        assert_eq!(job.stored_entries(), 0);
        Ok(())
    }

    #[test]
    fn a_late_record_blocks_its_key_only_from_its_own_time() -> Result<()> {
        let mut job = Harness::open::<Dedup>(json!({"within": "100ms"}))?;
        job.advance_watermark(1000);
        job.record("a", 0, "late");
        job.record("a", 1001, "on time");
        assert_eq!(job.take_output(), ["late", "on time"]);
        Ok(())
    }

    #[test]
    fn any_bytes_and_tombstones_pass_unchanged() -> Result<()> {
        let mut job = Harness::open::<Dedup>(json!({"within": "1s"}))?;
        let bytes = Some(Raw::from(b"{ not JSON \xff".to_vec()));
        let sent = [bytes.clone(), None, bytes];
        for value in &sent {
            job.send(0, "a", 0, value.clone());
        }
        let passed = job.take_records("main").into_iter().map(|record| record.value);
        assert_eq!(passed.collect::<Vec<_>>(), sent);
        Ok(())
    }
}
