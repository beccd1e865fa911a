//! Locks a user out for a while after several failed logins in a row.

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;

/// The operator's `config` in pipeline.toml.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    attempts: u32,
    lock_for: Duration,
}

#[derive(Deserialize)]
struct Login {
    ok: bool,
}

#[derive(Serialize)]
struct Notice {
    user: Key,
    locked: bool,
    time: Timestamp,
}

/// Each handle works on the key of the record or timer in hand.
struct Lockout {
    failures: Value<u32>,
    unlock: Timer,
    notices: Output<Notice>,
    config: Config,
}

impl Operator for Lockout {
    type Config = Config;
    type Input = Login;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        // Without a TTL, a user who fails once and never returns would be kept for ever.
        let forget = Ttl::event_time(config.lock_for.above_zero("lock_for")? + Duration::from_hours(1));
        Ok(Self {
            failures: setup.value(State::named("failures").ttl(forget)),
            unlock: setup.timer("unlock", Clock::EventTime),
            notices: setup.output(),
            config,
        })
    }

    fn on_record(&mut self, login: Record<Login>) -> Result<()> {
        let failures = self.failures.get()?.unwrap_or(0);
        if failures >= self.config.attempts {
            return Ok(());
        }
        if login.value.ok {
            self.failures.clear();
            return Ok(());
        }
        if failures + 1 == self.config.attempts {
            self.unlock.set(login.time + self.config.lock_for);
            self.notices.emit(&Notice { user: login.key, locked: true, time: login.time })?;
        }
        self.failures.put(&(failures + 1))
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        self.failures.clear();
        self.notices.emit(&Notice { user: fired.key, locked: false, time: fired.time })
    }
}

export!(Lockout);

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidemill_sdk::testing::Harness;

    use super::*;

    #[test]
    fn failures_in_a_row_lock_a_user_until_the_timer_fires() -> Result<()> {
        let mut job = Harness::open::<Lockout>(json!({"attempts": 2, "lock_for": "1s"}))?;
        for (time, ok) in [(0, false), (10, true), (20, false), (30, false), (40, false)] {
            job.record("u-1", time, json!({"ok": ok}));
        }
        assert_eq!(job.take_output(), [json!({"user": "u-1", "locked": true, "time": 30})]);

        job.advance_watermark(1030);
        assert_eq!(job.take_output(), [json!({"user": "u-1", "locked": false, "time": 1030})]);
        assert_eq!(job.stored_entries(), 0);
        Ok(())
    }
}
