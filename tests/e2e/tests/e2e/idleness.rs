//! When a partition holds the watermark: files that come one after another, go quiet, or hold bad records.

use std::time::SystemTime;

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

fn daily() -> Pipeline {
    windows().source("path = \"in/*.jsonl\"")
}

fn starts(job: &Job) -> Value {
    column(&job.output(), "start")
}

#[test]
fn a_nightly_run_closes_the_windows_that_each_new_file_completes() {
    let (nightly, whole) = (Job::new(daily()), Job::new(windows()));
    nightly.write("in/empty.jsonl", "");
    nightly.age("in/empty.jsonl");
    for day in 0..4 {
        let (file, records) = (format!("in/{day}.jsonl"), [1, 5, 9].map(|time| at("a", day * 10 + time)));
        whole.feed(records.clone());
        nightly.feed_to(&file, records);
        nightly.age(&file);
        nightly.run(UNTIL_IDLE).succeeds().says("all input is idle");
        assert_eq!(starts(&nightly), (0..day).map(|day| day * 10).collect::<Value>());
    }
    nightly.run(&[]).succeeds();
    whole.run(&[]).succeeds();
    assert_eq!(nightly.read("out.jsonl"), whole.read("out.jsonl"));
}

#[test]
fn files_that_are_still_being_written_hold_the_watermark_and_the_summary_names_the_one_behind() {
    let job = Job::new(daily());
    job.feed_to("in/a.jsonl", [at("a", 1), at("a", 12)]);
    job.feed_to("in/b.jsonl", [at("a", 2), at("a", 45)]);
    job.run(UNTIL_IDLE)
        .succeeds()
        .says("the watermark is 1970-01-01T00:00:00.012Z")
        .says("\"in/a.jsonl\" of source `in` holds it");
    assert_eq!(starts(&job), json!([0]));

    job.age("in/a.jsonl");
    job.run(UNTIL_IDLE).succeeds().says("\"in/b.jsonl\" of source `in` holds it");
    assert_eq!(starts(&job), json!([0, 10]));
}

#[test]
fn a_followed_file_that_was_idle_before_the_start_holds_nothing() {
    let job = Job::new(daily().source("follow = true"));
    job.feed_to("in/a.jsonl", [at("a", 1)]);
    job.age("in/a.jsonl");
    job.feed_to("in/b.jsonl", [at("a", 2), at("a", 45)]);
    job.spawn(&[]).wait_for("the first window", || starts(&job) == json!([0]));
}

#[test]
fn a_backlog_of_consecutive_files_has_a_watermark_from_its_first_record() {
    let job = Job::new(daily().table("errors", "policy = \"stop\""));
    for day in 0..5 {
        job.feed_to(&format!("in/{day}.jsonl"), [at("a", day * 10), at("a", day * 10 + 5)]);
    }
    // The job stops here, before the last two files have begun.
    job.append("in/2.jsonl", "not JSON\n");
    job.run(&[]).exits(1);
    assert_eq!(starts(&job), json!([0, 10]));
}

#[test]
fn follow_clock_closes_the_last_window_of_a_quiet_stream() {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let job = Job::new(
        windows().source("follow = true\ntime = { field = \"ts\", idle_after = \"100ms\", follow_clock = true }"),
    );
    job.feed([at("a", now)]);
    job.spawn(&[]).wait_for("the window", || column(&job.output(), "n") == json!([1]));
}

#[test]
fn a_record_that_no_reader_can_key_moves_no_watermark() {
    let job = Job::new(windows());
    job.feed([at("a", 1), json!({"ts": 1_000_000})]);
    job.run(UNTIL_IDLE).succeeds();
    job.feed([json!({"ts": 2_000_000}), at("a", 2)]);
    job.run(&[]).succeeds().says("0 late, 2 dead");
    assert_eq!(column(&job.output(), "n"), json!([2]));
}

#[test]
fn the_summary_gives_the_delay_that_would_have_kept_a_record_in_all_its_sliding_windows() {
    let sliding = r#"config = { kind = "sliding", size = "10s", slide = "1s", aggregates = { n = "count" } }"#;
    let job = Job::new(windows().operator(sliding));
    job.feed([at("a", 25_000), at("a", 22_000)]);
    job.run(&[]).succeeds().says("1 late, 0 dead").says("`max_delay = \"3s\"`");
}

#[test]
fn a_late_record_under_max_delay_all_gets_advice_that_can_be_followed() {
    let job = Job::new(windows());
    job.feed([at("a", 1), at("a", 50)]);
    job.run(UNTIL_IDLE).succeeds();
    job.set_pipeline(windows().source(r#"time = { field = "ts", unit = "ms", max_delay = "all" }"#));
    job.feed([at("a", 2)]);
    job.run(&[]).succeeds().says("1 late, 1 dead").never_says("would have kept");
    assert_contains(&job.dead()[0]["error"], "`--fresh`");
}

#[test]
fn a_file_that_is_copied_again_with_the_same_bytes_stays_idle() {
    let job = Job::new(daily());
    job.feed_to("in/0.jsonl", [at("a", 1)]);
    job.age("in/0.jsonl");
    job.run(UNTIL_IDLE).succeeds();
    for day in 1..3 {
        job.replace("in/0.jsonl", lines([at("a", 1)]));
        job.feed_to("in/live.jsonl", [at("a", day * 10 + 1)]);
        job.run(UNTIL_IDLE).succeeds();
        assert_eq!(starts(&job), (0..day).map(|day| day * 10).collect::<Value>());
    }
}

#[test]
fn an_empty_file_that_has_just_appeared_does_not_hold_a_nightly_run() {
    let job = Job::new(daily());
    job.feed_to("in/0.jsonl", [at("a", 1)]);
    job.run(UNTIL_IDLE).succeeds();
    job.feed_to("in/0.jsonl", [at("a", 11)]);
    job.write("in/1.jsonl", "");
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(starts(&job), json!([0]));
}
