//! Runs `window` in the harness.

use serde_json::{Value as Json, json};
use tidemill_sdk::testing::Harness;

use super::*;

fn tumbling(aggregates: Json) -> Json {
    json!({"kind": "tumbling", "size": "1s", "aggregates": aggregates})
}

#[test]
fn every_formula_skips_nulls() -> Result<()> {
    let mut job = Harness::open::<Windowed>(tumbling(json!({
        "n": "count", "named": "count(name)", "sum": "sum(a.b)",
        "min": "min(a.b)", "max": "MAX( a.b )", "avg": "avg(a.b)",
    })))?;
    job.record("k", 0, json!({"a": {"b": 5}, "name": "x"}));
    job.record("k", 1, json!({"a": {"b": "-2"}}));
    job.record("k", 2, json!({"a": {"b": null}}));
    job.record("k", 1000, json!({}));
    job.finish();
    assert_eq!(
        job.take_output(),
        [
            json!({"key": "k", "start": 0, "end": 1000,
                "n": 3, "named": 1, "sum": 3, "min": -2, "max": 5, "avg": 1.5}),
            json!({"key": "k", "start": 1000, "end": 2000,
                "n": 1, "named": 0, "sum": null, "min": null, "max": null, "avg": null}),
        ]
    );
    Ok(())
}

#[test]
fn a_late_record_counts_until_the_window_closes_and_then_leaves_whole() -> Result<()> {
    let mut config = tumbling(json!({"s": "sum(v)"}));
    config["allowed_lateness"] = json!("500ms");
    let mut job = Harness::open::<Windowed>(config)?;
    job.advance_watermark(1499);
    job.record("k", 10, json!({"v": 1}));
    assert!(job.take_output().is_empty());
    job.advance_watermark(1500);
    job.record("k", 20, json!({"v": 2, "note": "kept"}));

    let rows = job.take_records("main");
    assert_eq!(rows.len(), 1);
    assert_eq!(rows[0].time.millis(), 999);
    assert_eq!(rows[0].json()["s"], 1);
    assert_eq!(job.take_json("late"), [json!({"v": 2, "note": "kept"})]);
    Ok(())
}

#[test]
fn text_in_a_summed_field_costs_one_record() -> Result<()> {
    let config = json!({"kind": "session", "gap": "1s", "aggregates": {"s": "sum(v)"}});
    let mut job = Harness::open::<Windowed>(config)?;
    job.record("k", 0, json!({"v": 1}));
    job.record("k", 500, json!({"v": "many"}));
    job.finish();
    assert_eq!(job.take_output(), [json!({"key": "k", "start": 0, "end": 1000, "s": 1})]);
    let error = &job.take_dead_letters()[0].error;
    assert_eq!(error, "field `v`: expected a number, found \"many\"");
    Ok(())
}

#[test]
fn a_swap_may_change_the_formulas_but_not_the_size_of_open_windows() -> Result<()> {
    let mut job = Harness::open::<Windowed>(tumbling(json!({"s": "sum(v)"})))?;
    job.record("k", 0, json!({"v": 4, "u": 100}));
    let mut config = tumbling(json!({"new": "sum(u)", "top": "max(v)"}));
    job.upgrade::<Windowed>(&config)?;
    config["size"] = json!("2s");
    let refusal = job.upgrade::<Windowed>(&config).unwrap_err();
    assert!(refusal.to_string().contains("`windows-1s`"));
    job.record("k", 1, json!({"v": 3, "u": 7}));
    job.finish();
    let row = json!({"key": "k", "start": 0, "end": 1000, "new": null, "top": 4});
    assert_eq!(job.take_output(), [row]);
    Ok(())
}

#[test]
fn config_mistakes_are_named() {
    for (key, value, cause) in [
        ("kind", json!("hopping"), "config key `kind`: unknown variant"),
        ("kind", json!("sliding"), "take `size` and `slide`"),
        ("size", json!(60), "config key `size`"),
        ("size", json!("0s"), "`size` must be above zero"),
        ("allowed_lateness", json!("-1s"), "`allowed_lateness` must"),
        ("sise", json!("1s"), "unknown field `sise`"),
        ("aggregates", json!({"s": "sum"}), "`aggregates.s`: \"sum\" is not"),
        ("zone", json!("Europe/Berlin"), "`zone` places days, weeks and months"),
        ("optional", json!(["discount"]), "no formula uses the field `discount`"),
        ("aggregates", json!({"end": "count"}), "choose another name"),
    ] {
        let mut config = tumbling(json!({"n": "count"}));
        config[key] = value;
        let error = Harness::open::<Windowed>(config).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn only_row(aggregates: Json, records: &[Json]) -> Result<Json> {
    let mut job = Harness::open::<Windowed>(tumbling(aggregates))?;
    records.iter().for_each(|record| job.record("k", 0, record));
    job.finish();
    Ok(job.take_output().remove(0))
}

#[test]
fn money_is_summed_and_averaged_exactly() -> Result<()> {
    let records = [json!({"v": 19.99, "u": 0.1}), json!({"v": "4.99", "u": "0.1"}), json!({"v": 0.99, "u": 0.1})];
    let row = only_row(json!({"sum": "sum(v)", "avg": "avg(u)"}), &records)?;
    assert_eq!([&row["sum"], &row["avg"]], [25.97, 0.1]);
    Ok(())
}

#[test]
fn a_formula_that_cannot_be_computed_is_refused_with_a_way_out() {
    for (formula, way_out) in [
        ("count(distinct user)", "key a first `window`"),
        ("COUNT(DISTINCT(user))", "key a first `window`"),
        ("count(1)", "write \"count\""),
        ("sum(price * qty)", "in an operator before this one"),
        ("sum(price*2)", "in an operator before this one"),
        ("sum(a) / count(b)", "in an operator before this one"),
        ("sum(case when a then 1 end)", "in an operator before this one"),
    ] {
        let error = Harness::open::<Windowed>(tumbling(json!({"s": formula}))).err().unwrap().to_string();
        assert!(error.contains(formula) && error.contains(way_out) && error.contains("backticks"), "{error}");
    }
}

#[test]
fn an_expression_that_could_be_a_name_fails_the_records_that_show_it_is_not() -> Result<()> {
    for argument in ["a-b", "a + b", "a / 100", "abs(a)", "coalesce(a, 0)", "a = 'x'"] {
        let mut job = Harness::open::<Windowed>(tumbling(json!({"s": format!("sum({argument})")})))?;
        job.record("k", 0, json!({"a": 1, "b": 2}));
        let error = &job.take_dead_letters()[0].error;
        assert!(error.contains(argument) && error.contains("does no arithmetic"), "{error}");
    }
    Ok(())
}

#[test]
fn names_with_spaces_and_punctuation_are_fields() -> Result<()> {
    let plain =
        ["unit price", "price (EUR)", "a-b", "Cost / unit", "price*", "price-2", "No.", "1) Age", "distinction"];
    let quoted = [("`w * h`", "w * h"), ("\"distinct users\"", "distinct users")];
    for (argument, name) in plain.map(|name| (name, name)).into_iter().chain(quoted) {
        let records = [json!({name: 2, "a": 0, "b": 0}), json!({name: "3"}), json!({"price-1": 1, "a": 1})];
        assert_eq!(only_row(json!({"s": format!("sum({argument})")}), &records)?["s"], 5, "{argument}");
    }
    assert_eq!(only_row(json!({"n": "count(address-2)"}), &[json!({"address": "x"})])?["n"], 0);
    Ok(())
}

#[test]
fn every_field_is_expected_unless_it_is_optional() -> Result<()> {
    let mut config = tumbling(json!({"n": "count", "s": "sum(amout)", "m": "max(amout)", "d": "sum(discount)"}));
    config["optional"] = json!(["discount"]);
    assert_eq!(Harness::open::<Windowed>(config)?.expected_fields(), ["amout"]);
    Ok(())
}

#[test]
fn an_aggregate_that_missed_records_of_a_window_is_null_there() -> Result<()> {
    let all = json!({"count": "count(v)", "sum": "sum(v)"});
    let counted = json!({"count": "count(v)"});
    let none = json!({"n": "count"});
    for (stages, count, sum) in [
        ([&none, &none, &all], None, None),
        ([&counted, &counted, &all], Some(3), None),
        ([&all, &none, &all], None, None),
        ([&all, &counted, &all], Some(3), None),
        ([&all, &all, &all], Some(3), Some(6)),
    ] {
        let shapes = [
            json!({"kind": "tumbling", "size": "1s"}),
            json!({"kind": "sliding", "size": "1s", "slide": "100ms"}),
            json!({"kind": "session", "gap": "1s"}),
        ];
        for mut config in shapes {
            config["aggregates"] = stages[0].clone();
            let mut job = Harness::open::<Windowed>(&config)?;
            for (time, aggregates) in [0, 300, 600].into_iter().zip(stages) {
                config["aggregates"] = aggregates.clone();
                job.upgrade::<Windowed>(&config)?;
                job.record("k", time, json!({"v": 2}));
            }
            job.record("k", 5000, json!({"v": 2}));
            job.finish();
            let rows = job.take_output();
            let first = rows.iter().find(|row| row["start"] == 0).unwrap();
            assert_eq!(json!([first["count"], first["sum"]]), json!([count, sum]), "{stages:?} of {config}");
            assert_eq!(rows[rows.len() - 1]["sum"], 2, "a later window is whole");
        }
    }
    Ok(())
}

/// Stores each record as the summary of the window of seven days that starts at the epoch.
struct StoredWeek(Map<Timestamp, Json>, Timer);

impl Operator for StoredWeek {
    type Config = NoConfig;
    type Input = Json;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        Ok(Self(setup.map("windows-7d"), setup.timer("windows-7d-close", Clock::EventTime)))
    }

    fn on_record(&mut self, record: Record<Json>) -> Result<()> {
        self.1.set(Timestamp::from_millis(7 * DAY));
        self.0.put(&Timestamp::from_millis(0), &record.value)
    }
}

const DAY: i64 = 86_400_000;

#[test]
fn a_summary_stored_with_no_count_of_reads_keeps_its_results() -> Result<()> {
    let mut job = Harness::open::<StoredWeek>(json!({}))?;
    let column = json!({"values": 2, "numbers": {"count": 2, "sum": 24.98, "min": 4.99, "max": 19.99}});
    job.record("k", 0, json!({"records": 3, "columns": {"v": column}}));
    let aggregates = json!({"n": "count", "s": "sum(v)", "sparse": "sum(u)", "never": "count(w)"});
    let mut config = json!({"kind": "tumbling", "size": "7d", "aggregates": aggregates});
    assert!(job.upgrade::<Windowed>(&config).is_err(), "its windows start on Thursday");
    config["size"] = json!("168h");
    job.upgrade::<Windowed>(&config)?;
    job.record("k", 1, json!({"v": 0.99, "u": 1}));
    job.finish();
    let row = json!({"key": "k", "start": 0, "end": 7 * DAY, "n": 4, "s": 25.97, "sparse": 1, "never": 0});
    assert_eq!(job.take_output(), [row]);
    Ok(())
}

#[test]
fn days_weeks_and_months_follow_the_calendar_and_weeks_start_on_monday() -> Result<()> {
    let hours = |days: i64, hours: i64| days * DAY + hours * 3_600_000;
    // Sunday 10 March 2024, when the clocks of New York go forward.
    const SUNDAY: i64 = 19_792;
    for (size, zone, start, end) in [
        ("1d", None, hours(SUNDAY, 0), hours(SUNDAY + 1, 0)),
        ("7d", None, hours(SUNDAY - 6, 0), hours(SUNDAY + 1, 0)),
        ("168h", None, hours(SUNDAY - 3, 0), hours(SUNDAY + 4, 0)),
        ("1d", Some("America/New_York"), hours(SUNDAY, 5), hours(SUNDAY + 1, 4)),
        ("1w", Some("America/New_York"), hours(SUNDAY - 6, 5), hours(SUNDAY + 1, 4)),
        ("1mo", Some("America/New_York"), hours(SUNDAY - 9, 5), hours(SUNDAY + 22, 4)),
    ] {
        let config = json!({"kind": "tumbling", "size": size, "zone": zone, "aggregates": {}});
        let mut job = Harness::open::<Windowed>(config)?;
        job.record("k", hours(SUNDAY, 12), json!({}));
        job.finish();
        assert_eq!(job.take_output(), [json!({"key": "k", "start": start, "end": end})], "{size} in {zone:?}");
    }
    Ok(())
}
