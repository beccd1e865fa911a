//! Timestamps that are missing, implausible or ambiguous.

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

fn hourly(time: &str) -> Pipeline {
    let config = r#"config = { kind = "tumbling", size = "1h", aggregates = { n = "count" } }"#;
    windows().operator(config).source(&format!("time = {{ field = \"ts\"{time} }}"))
}

#[test]
fn a_new_source_that_begins_with_a_number_before_1973_stops_and_loses_nothing() {
    for (first, advice) in [
        (json!(19783), "`unit = \"ms\"`"),
        (json!("19783"), "write it as a date"),
        (json!(20240301), "%Y%m%d"),
        (json!(202403011200_i64), "%H%M"),
    ] {
        let job = Job::new(hourly(""));
        job.feed([json!({"k": "a", "ts": first})]);
        job.run(&[]).exits(1).says("in.jsonl, line 1").says(advice);
        job.set_pipeline(hourly(", unit = \"ms\""));
        job.run(&[]).succeeds().says("1 in, 1 out");
    }
}

#[test]
fn an_ordered_log_keeps_the_repeated_autumn_hour_apart_across_a_restart() {
    let job = Job::new(hourly(", zone = \"Europe/Paris\""));
    let feed =
        |times: &[&str]| job.feed(times.iter().map(|time| json!({"k": "a", "ts": format!("2023-10-29 {time}")})));
    feed(&["01:50", "02:10", "02:35", "02:55"]);
    job.run(UNTIL_IDLE).succeeds();
    feed(&["02:05", "02:30", "03:10"]);
    job.run(&[]).succeeds().says("0 late");
    assert_eq!(column(&job.output(), "n"), json!([1, 3, 2, 1]));
}

#[test]
fn half_hourly_readings_go_forward_through_the_repeated_hour() {
    let job = Job::new(hourly(", zone = \"Europe/Paris\""));
    job.feed(["02:00", "02:30", "02:00", "02:30"].map(|time| json!({"k": "a", "ts": format!("2023-10-29 {time}")})));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "n"), json!([2, 2]));
}

#[test]
fn times_as_logs_write_them_are_read() {
    let job = Job::new(hourly(", zone = \"Europe/Paris\""));
    let times =
        ["2023-07-01 12:00:00 CEST", "2023-07-01 10:30:00.25 +0000 UTC", "Sat Jul  1 12:45:00 2023", "Jan  1 00:00:01"];
    job.feed(times.map(|time| json!({"k": "a", "ts": time})));
    job.run(&[]).succeeds().says("0 late, 0 dead");
    assert_eq!(column(&job.output(), "n"), json!([3, 1]));
    assert_eq!(job.output()[0]["start"], 1_688_205_600_000_i64);
}

#[test]
fn event_time_on_a_finite_file_with_no_time_is_refused_unless_the_clock_is_meant() {
    let dedup = Pipeline::of("dedup").operator(r#"config = { within = "1m" }"#);
    for pipeline in [windows(), dedup] {
        let job = Job::new(pipeline.clone().without("sources.in", "time"));
        job.feed(ones(0..1));
        job.tidemill(&["check"]).exits(2).says("sources.in").says("wall_clock = true");
        job.set_pipeline(pipeline.source("time = { wall_clock = true }"));
        job.run(&[]).succeeds().says("1 in, 1 out");
    }
}
