//! The next version of `running-total`: it also keeps the greatest value, and takes over the first
//! version's state in a swap.

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// The dotted path of the number to add up.
    field: String,
}

/// What `running-total` stores.
#[derive(Deserialize)]
struct TotalsV1 {
    count: u64,
    total: Number,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    count: u64,
    total: Number,
    max: Option<Number>,
}

/// Version 1 kept no maximum, so `max` covers the records that come after the upgrade.
fn upgrade(old: TotalsV1) -> Totals {
    Totals { count: old.count, total: old.total, max: None }
}

#[derive(Serialize)]
struct Row {
    key: Key,
    count: u64,
    total: Number,
    max: Number,
}

struct RunningTotal {
    field: Field,
    totals: Value<Totals>,
    rows: Output<Row>,
}

impl Operator for RunningTotal {
    type Config = Config;
    type Input = Selected;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            field: setup.field(&config.field)?,
            totals: setup.value(State::named("totals").version(2).migrate_from(1, upgrade)),
            rows: setup.output(),
        })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let amount = self.field.number(&record.value)?;
        let mut totals = self.totals.get()?.unwrap_or_default();
        let max = totals.max.map_or(amount, |max| max.max(amount));
        totals.count += 1;
        totals.total = totals.total.plus(amount)?;
        totals.max = Some(max);
        self.totals.put(&totals)?;
        self.rows.emit(&Row { key: record.key, count: totals.count, total: totals.total, max })
    }
}

export!(RunningTotal);

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidemill_sdk::testing::Harness;

    use super::*;

    /// Stores each record as `running-total` would have stored its totals.
    struct FirstVersion(Value<serde_json::Value>);

    impl Operator for FirstVersion {
        type Config = Config;
        type Input = serde_json::Value;

        fn open(_: Config, setup: &mut Setup) -> Result<Self> {
            Ok(Self(setup.value("totals")))
        }

        fn on_record(&mut self, record: Record<Self::Input>) -> Result<()> {
            self.0.put(&record.value)
        }
    }

    #[test]
    fn takes_over_from_the_first_version_and_cannot_go_back() -> Result<()> {
        let config = json!({"field": "v"});
        let mut job = Harness::open::<FirstVersion>(&config)?;
        job.record("x", 1, json!({"count": 1, "total": 10}));
        job.upgrade::<RunningTotal>(&config)?;
        job.record("x", 2, json!({"v": -3}));

        let refusal = job.upgrade::<FirstVersion>(&config).unwrap_err();
        assert!(refusal.to_string().contains("from version 2 to 1"));
        job.record("x", 3, json!({"v": -5}));
        assert_eq!(
            job.take_output(),
            [
                json!({"key": "x", "count": 2, "total": 7, "max": -3}),
                json!({"key": "x", "count": 3, "total": 2, "max": -3}),
            ]
        );
        Ok(())
    }

    #[test]
    fn money_adds_up_exactly() -> Result<()> {
        let mut job = Harness::open::<RunningTotal>(json!({"field": "v"}))?;
        for amount in [json!(19.99), json!("4.99"), json!(0.99)] {
            job.record("x", 0, json!({"v": amount}));
        }
        assert_eq!(job.take_output()[2], json!({"key": "x", "count": 3, "total": 25.97, "max": 19.99}));
        Ok(())
    }
}
