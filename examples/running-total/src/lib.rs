//! Keeps a count and a sum for each key, and emits both after every record.

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// The dotted path of the number to add up.
    field: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    count: u64,
    total: Number,
}

#[derive(Serialize)]
struct Row {
    key: Key,
    count: u64,
    total: Number,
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
        Ok(Self { field: setup.field(&config.field)?, totals: setup.value("totals"), rows: setup.output() })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let amount = self.field.number(&record.value)?;
        let mut totals = self.totals.get()?.unwrap_or_default();
        totals.count += 1;
        totals.total = totals.total.plus(amount)?;
        self.totals.put(&totals)?;
        self.rows.emit(&Row { key: record.key, count: totals.count, total: totals.total })
    }
}

export!(RunningTotal);

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidemill_sdk::testing::Harness;

    use super::*;

    #[test]
    fn each_key_has_its_own_total() -> Result<()> {
        let mut job = Harness::open::<RunningTotal>(json!({"field": "a.b"}))?;
        job.record("x", 1, json!({"a": {"b": 9_007_199_254_740_993u64}}));
        job.record("y", 2, json!({"a.b": "0.5"}));
        job.record("x", 3, json!({"a": {"b": "2"}}));
        assert_eq!(
            job.take_output(),
            [
                json!({"key": "x", "count": 1, "total": 9_007_199_254_740_993u64}),
                json!({"key": "y", "count": 1, "total": 0.5}),
                json!({"key": "x", "count": 2, "total": 9_007_199_254_740_995u64}),
            ]
        );
        Ok(())
    }

    #[test]
    fn a_record_with_no_number_costs_only_itself() -> Result<()> {
        let mut job = Harness::open::<RunningTotal>(json!({"field": "v"}))?;
        for (record, cause) in [
            (json!({}), "field `v` is missing; expected a number"),
            (json!({"v": null}), "field `v` is null; expected a number"),
            (json!({"v": "many"}), "field `v`: expected a number, found \"many\""),
            (json!({"v": true}), "field `v`: invalid type: boolean `true`, expected a number"),
        ] {
            job.record("x", 0, record);
            assert_eq!(job.take_dead_letters()[0].error, cause);
        }
        job.record("x", 0, json!({"v": 1}));
        assert_eq!(job.take_output(), [json!({"key": "x", "count": 1, "total": 1})]);
        Ok(())
    }

    #[test]
    fn a_total_goes_past_64_bits_with_four_host_calls_a_record() -> Result<()> {
        let mut job = Harness::open::<RunningTotal>(json!({"field": "v"}))?;
        job.record("x", 0, json!({"v": u64::MAX}));
        let before = job.host_calls();
        job.record("x", 0, json!({"v": u64::MAX}));
        // `next`, `get`, `put` and `emit`, and the `next` that ends the harness's batch of one.
        assert_eq!(job.host_calls() - before, 5);
        let row = job.take_records("main").remove(1).value.unwrap();
        assert_eq!(row.text()?, r#"{"key":"x","count":2,"total":36893488147419103230}"#);
        Ok(())
    }

    #[test]
    fn money_adds_up_exactly() -> Result<()> {
        let mut job = Harness::open::<RunningTotal>(json!({"field": "v"}))?;
        for amount in [json!(19.99), json!("4.99"), json!(0.99)] {
            job.record("x", 0, json!({"v": amount}));
        }
        assert_eq!(job.take_output()[2], json!({"key": "x", "count": 3, "total": 25.97}));
        Ok(())
    }
}
