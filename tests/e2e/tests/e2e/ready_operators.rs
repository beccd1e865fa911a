//! The ready operators, run with their default settings on everyday input.

use tidemill_e2e::*;

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
/// Friday 1 March 2024, at midnight in UTC.
const MARCH: i64 = 1_709_251_200_000;
const TOTALS: [&str; 3] = ["running-total", "running-total-python", "running-total-js"];

fn total_of(module: &str, field: &str) -> Pipeline {
    Pipeline::of(module).operator(&format!(r#"config = {{ field = "{field}" }}"#))
}

/// `settings` are those of the config beside `kind`.
fn tumbling(settings: &str) -> Pipeline {
    Pipeline::of("window").operator(&format!(r#"config = {{ kind = "tumbling", {settings} }}"#))
}

fn daily(aggregates: &str) -> Pipeline {
    tumbling(&format!(r#"size = "1d", aggregates = {{ {aggregates} }}"#))
}

fn dedup() -> Pipeline {
    Pipeline::of("dedup").operator(r#"config = { within = "1m" }"#)
}

fn sale(time: i64, amount: impl Into<Value>) -> Value {
    json!({"k": "a", "ts": time, "amount": amount.into()})
}

#[test]
fn money_adds_up_exactly_in_a_window_from_csv() {
    let job = Job::new(daily(r#"sum = "sum(price (EUR))", avg = "avg(unit tax)""#).source(r#"path = "in.csv""#));
    let rows = ["19.99", "4.99", "0.99"].map(|price| format!("a,{MARCH},{price},0.1\n"));
    job.write("in.csv", format!("k,ts,price (EUR),unit tax\n{}", rows.concat()));
    job.run(&[]).succeeds();
    assert!(job.read("out.jsonl").ends_with("\"avg\":0.1,\"sum\":25.97}\n"), "{}", job.read("out.jsonl"));
}

#[test]
fn an_exact_total_passes_between_the_languages_and_through_an_export() {
    let job = Job::empty();
    let steps = [
        ("19.99", "19.99"),
        ("4.99", "24.98"),
        ("0.99", "25.97"),
        ("1000000000000000.001", "1000000000000025.971"),
        ("0.00000000000000000001", "1000000000000025.97100000000000000001"),
        ("-1000000000000000.001", "25.97000000000000000001"),
        ("-0.00000000000000000001", "25.97"),
    ];
    for ((amount, total), module) in steps.into_iter().zip(TOTALS.iter().cycle()) {
        job.set_pipeline(total_of(module, "amount"));
        job.append("in.jsonl", format!("{{\"k\":\"a\",\"ts\":{MARCH},\"amount\":{amount}}}\n"));
        job.run(&["--until-idle"]).succeeds();
        assert!(job.read("out.jsonl").ends_with(&format!("\"total\":{total}}}\n")), "{}", job.read("out.jsonl"));

        let exported = job.tidemill(&["state", "export", "pipeline.toml"]).succeeds().stdout;
        assert!(exported.contains(total) && !exported.contains("_hex"), "{exported}");
        job.write("state.jsonl", exported);
        job.tidemill(&["state", "import", "pipeline.toml", "state.jsonl"]).succeeds();
    }
}

#[test]
fn a_path_reaches_dotted_names_and_arrays_in_every_language() {
    for module in TOTALS {
        let job = Job::new(total_of(module, "order.items.1.price.net"));
        let items = json!([{"price.net": 1}, {"price": {"gross": 2}, "price.net": 3}]);
        job.feed([json!({"k": "a", "ts": MARCH, "order": {"items": items}})]);
        job.feed([json!({"k": "a", "ts": MARCH, "order": {}, "order.items": items})]);
        job.run(&[]).succeeds();
        assert_eq!(column(&job.output(), "total"), json!([3, 6]), "{module}");
    }
}

#[test]
fn a_decimal_comma_is_a_dead_letter_that_names_the_setting() {
    let job = Job::new(total_of("running-total", "amount"));
    job.feed([sale(MARCH, 1), sale(MARCH, "12,50")]);
    job.run(&[]).succeeds();
    assert_contains(&job.dead()[0]["error"], r#"`decimal = ","`"#);
}

#[test]
fn a_formula_that_cannot_be_computed_is_refused() {
    for formula in ["count(distinct user)", "sum(price * qty)"] {
        let job = Job::new(daily(&format!(r#"s = "{formula}""#)));
        job.feed([sale(MARCH, 1)]);
        job.run(&[]).exits(2).says(formula).says("in backticks");
    }
}

#[test]
fn two_windows_count_distinct_values_as_the_refusal_advises() {
    let second = r#"module = "window.wasm"
        inputs = ["op"]
        key = []
        config = { kind = "tumbling", size = "1d", aggregates = { users = "count" } }"#;
    let job = Job::new(daily("").table("operators.users", second).sink(r#"inputs = ["users"]"#));
    job.feed(["ada", "bo", "ada"].map(|user| json!({"k": user, "ts": MARCH})));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "users"), json!([2]));
}

#[test]
fn a_misspelt_field_stops_the_job_unless_it_is_optional() {
    let job = Job::new(daily(r#"s = "sum(amout)""#));
    job.feed([sale(MARCH, 1)]);
    job.run(&[]).exits(1).says("amout").says("`optional`");
    assert_eq!(job.output(), [] as [Value; 0]);

    job.set_pipeline(tumbling(r#"size = "1d", aggregates = { s = "sum(amout)" }, optional = ["amout"]"#));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "s"), json!([null]));
}

#[test]
fn a_field_that_few_records_have_is_summed() {
    let job = Job::new(daily(r#"s = "sum(discount)""#));
    job.feed((0..2000).map(|_| sale(MARCH, 1)));
    job.feed([json!({"k": "a", "ts": MARCH, "discount": 5})]);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "s"), json!([5]));
}

#[test]
fn days_weeks_and_months_follow_the_zone() {
    // The clocks of New York go forward on Sunday 10 March.
    let [winter, summer] = [5, 4].map(|hours| move |day: i64| MARCH + (day - 1) * DAY + hours * HOUR);
    for (size, start, end) in
        [("1d", winter(10), summer(11)), ("1w", winter(4), summer(11)), ("1mo", winter(1), summer(32))]
    {
        let settings = format!(r#"size = "{size}", zone = "America/New_York", aggregates = {{ n = "count" }}"#);
        let job = Job::new(tumbling(&settings));
        job.feed([sale(winter(10), 1), sale(summer(11) - 1, 1)]);
        job.run(&[]).succeeds();
        assert_eq!(job.output(), [json!({"key": "a", "start": start, "end": end, "n": 2})], "{size}");
    }
}

#[test]
fn an_aggregate_added_in_mid_window_is_null_there() {
    let job = Job::new(daily(r#"n = "count""#));
    job.feed([sale(MARCH, 1)]);
    job.run(&["--until-idle"]).succeeds();
    job.set_pipeline(daily(r#"n = "count", s = "sum(amount)""#));
    job.feed([sale(MARCH + 1, 2), sale(MARCH + DAY, 4)]);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "n"), json!([2, 1]));
    assert_eq!(column(&job.output(), "s"), json!([null, 4]));
}

#[test]
fn dedup_passes_records_days_apart_in_any_order() {
    for max_delay in ["all", "3d"] {
        let job = Job::new(dedup().source(&format!(r#"time = {{ field = "ts", max_delay = "{max_delay}" }}"#)));
        job.feed([2, 0, 3, 1, 0, 1, 2, 3, 6, 3].map(|day| sale(MARCH + day * DAY, day)));
        job.run(&[]).succeeds().says(" 0 dead");
        assert_eq!(column(&job.output(), "amount"), json!([2, 0, 3, 1, 6]), "{max_delay}");
    }
}

#[test]
fn dedup_sends_a_batch_that_comes_again_after_its_keys_expired_to_late() {
    let job = Job::new(dedup().keeping("late"));
    let batch = [("a", 0), ("b", 1), ("c", 2)].map(|(key, hour)| json!({"k": key, "ts": MARCH + hour * HOUR}));
    job.feed(batch.clone());
    job.feed(batch);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "k"), json!(["a", "b", "c"]));
    assert_eq!(column(&job.rows("late.jsonl"), "k"), json!(["a", "b"]));
}
