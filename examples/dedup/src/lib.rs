//! Passes a record on, byte for byte, unless its key has passed less than `within` before or after it.
//!
//! A record near the watermark costs one read and one write of a value with a TTL. One that is far
//! ahead must not write that value: by its own time the value has expired, so it would overwrite
//! times that earlier records still need. Its time waits in a map, and timers bring it over.

mod passes;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tidemill_sdk::prelude::*;

use passes::Passes;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    within: Duration,
}

struct Dedup {
    within: Duration,
    /// A record this far ahead of the watermark, or `within` behind it, can be judged by `seen` alone.
    margin: Duration,
    /// The TTL keeps state from growing with every key ever seen.
    seen: Value<Passes>,
    /// The passes that were beyond the margin, until the watermark reaches them.
    ahead: Map<Timestamp, ()>,
    approach: Timer,
    fresh: Output<Raw>,
    late: Output<Raw>,
    duplicates: Counter,
}

impl Dedup {
    #[inline(always)]
    fn remember(&self, seen: Option<Passes>, time: Timestamp, watermark: Timestamp) -> Result<()> {
        self.seen.put(&match seen {
            None => Passes::One(time),
            Some(seen) => seen.with(time, watermark - self.within - self.within),
        })
    }

    #[inline(never)]
    fn judge_ahead(&self, time: Timestamp) -> Result<()> {
        let earliest = time - self.within + Duration::TICK;
        if self.ahead.first(earliest..time + self.within)?.is_some() {
            self.duplicates.add(1);
            return Ok(());
        }
        // From the first, records within the margin can repeat it. The second renews its TTL.
        self.approach.set(time - self.within - self.margin);
        self.approach.set(time);
        self.fresh.forward();
        self.ahead.put(&time, &())
    }
}

impl Operator for Dedup {
    type Config = Config;
    type Input = IgnoredAny;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let within = config.within.above_zero("within")?;
        let margin = Duration::from_millis(within.millis() / 2);
        let ttl = Ttl::event_time(within * 2 + margin);
        Ok(Self {
            within,
            margin,
            seen: setup.value(State::named("seen").ttl(ttl)),
            ahead: setup.map(State::named("ahead").ttl(ttl)),
            approach: setup.timer("approach", Clock::EventTime),
            fresh: setup.output(),
            late: setup.named_output("late"),
            duplicates: setup.counter("duplicates"),
        })
    }

    fn on_record(&mut self, record: Record<IgnoredAny>) -> Result<()> {
        let Record { time, watermark, .. } = record;
        let seen = self.seen.get()?;
        let is_close = |passed: Timestamp| time - passed < self.within && passed - time < self.within;
        if seen.as_ref().is_some_and(|seen| seen.any(is_close)) {
            self.duplicates.add(1);
            return Ok(());
        }
        let lead = time - watermark;
        if lead > self.margin {
            return self.judge_ahead(time);
        }
        if lead < -self.within {
            // A pass that it repeats may have been forgotten.
            self.late.forward();
            return Ok(());
        }
        self.remember(seen, time, watermark)?;
        self.fresh.forward();
        Ok(())
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        let reach = fired.watermark + self.margin + self.within;
        for entry in self.ahead.range(..=reach) {
            let (time, ()) = entry?;
            self.remember(self.seen.get()?, time, fired.watermark)?;
            if time <= fired.watermark {
                self.ahead.remove(&time);
            }
        }
        Ok(())
    }

    /// A delete is no duplicate of anything, and what follows it is news again.
    fn on_tombstone(&mut self, tombstone: Tombstone) -> Result<()> {
        self.seen.clear();
        self.ahead.clear();
        self.fresh.emit_tombstone(&tombstone.key, tombstone.time);
        Ok(())
    }
}

export!(Dedup);

#[cfg(test)]
mod tests;
