//! Timestamps, watermarks, idleness and late records.

use std::io::{self, BufRead, BufReader};
use std::time::{Duration, SystemTime};

use tidemill_e2e::*;

use crate::fixtures::*;

fn followed_parts(pipeline: Pipeline, idle_after: &str) -> Pipeline {
    let time = format!("time = {{ field = \"ts\", unit = \"ms\", idle_after = {idle_after:?} }}");
    pipeline.source("path = \"parts/*.jsonl\"\nfollow = true").source(&time)
}

fn timed(times: impl IntoIterator<Item = Value>) -> impl Iterator<Item = Value> {
    times.into_iter().map(|time| json!({"k": "a", "ts": time}))
}

#[test]
fn timestamps_are_read_by_their_settings_and_never_in_the_machines_zone() {
    for (settings, written) in [
        ("", json!(1_700_000_000_000_i64)),
        ("", json!("2023-11-14T23:13:20+01:00")),
        ("", json!("2023-11-14 22:13:20")),
        (r#", unit = "s""#, json!(1_700_000_000)),
        (r#", zone = "-05:00", format = "%d/%m/%Y %H:%M:%S""#, json!("14/11/2023 17:13:20")),
    ] {
        let job = Job::new(probe().source(&format!("time = {{ field = \"ts\"{settings} }}")));
        job.feed(timed([written.clone()]));
        let mut command = job.command(&["run"]);
        command.env("TZ", "JST-9");
        Process::spawn(command).wait().succeeds();
        assert_eq!(column(&job.output(), "time"), json!([1_700_000_000_000_i64]), "{written}");
    }
}

#[test]
fn epoch_seconds_are_refused_until_the_unit_is_given() {
    let job = Job::new(probe().source(r#"time = { field = "ts" }"#));
    job.feed(timed([json!(1_700_000_000)]));
    job.run(&[]).exits(1).says(r#"unit = "s""#);
}

#[test]
fn extreme_timestamps_are_read_or_dead_lettered() {
    let times = [json!(-1), json!("9999-12-30T00:00:00Z"), json!(i64::MIN), json!(i64::MAX), json!(null), json!("abc")];
    for (max_ahead, dead_lines) in [("1d", json!([2, 3, 4, 5, 6])), ("9000000d", json!([3, 4, 5, 6]))] {
        let time = format!("time = {{ field = \"ts\", unit = \"ms\", max_ahead = {max_ahead:?} }}");
        let job = Job::new(windows().source(&time));
        job.feed(timed(times.clone()));
        job.run(&[]).succeeds();
        assert_eq!(column(&job.dead(), "origin.line"), dead_lines);
        assert_eq!((job.output().len(), &job.output()[0]["start"]), (6 - job.dead().len(), &json!(-10)));
    }
}

#[test]
fn one_record_from_the_far_future_makes_nothing_late() {
    let job = Job::new(windows());
    job.feed(timed([json!(1), json!("2099-01-01T00:00:00Z"), json!(2)]));
    job.run(&[]).succeeds().says("0 late, 1 dead");
    assert_contains(&job.dead()[0]["error"], "max_ahead");
    assert_eq!(column(&job.output(), "n"), json!([2]));
}

#[test]
fn a_source_with_no_time_is_stamped_with_the_wall_clock() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let (job, before) = (Job::new(probe().without("sources.in", "time").source("follow = true")), now());
    job.feed([script("a", 0, json!([{"set": {"after": 100}}]))]);
    let mut process = job.spawn(&[]);
    process.wait_for("the watermark to follow the clock", || job.output().len() == 2);
    assert!((before..=now()).contains(&job.output()[0]["time"].as_i64().unwrap()));
}

#[test]
fn the_partition_furthest_behind_is_read_and_one_not_yet_read_holds_the_watermark_at_its_first_record() {
    let job = Job::new(probe().source(r#"path = "parts/*.jsonl""#));
    job.feed_to("parts/a.jsonl", [at("a", 10), at("a", 40)]);
    job.feed_to("parts/b.jsonl", [at("b", 1), at("b", 20), at("b", 30), at("b", 50)]);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "time"), json!([1, 10, 20, 30, 40, 50]));
    assert_eq!(column(&job.output(), "watermark"), json!([1, 1, 10, 10, 30, 50]));
}

#[test]
fn partitions_that_never_get_a_record_hold_windows_open_until_they_are_idle() {
    let job = Job::new(followed_parts(windows(), "1h"));
    job.feed_to("parts/a.jsonl", [at("a", 1), at("a", 25)]);
    job.feed_to("parts/b.jsonl", []);
    job.feed_to("parts/c.jsonl", []);
    let mut process = job.spawn(&[]);
    process.wait_for("both records", || job.committed() == 2);
    process.stop().succeeds();
    assert_eq!(job.read("out.jsonl"), "");

    job.set_pipeline(followed_parts(windows(), "200ms"));
    let mut process = job.spawn(&[]);
    process.wait_for("a window to close", || !job.output().is_empty());
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "start"), json!([0]), "idleness alone does not close the last window");
}

#[test]
fn partitions_going_idle_in_either_order_give_the_same_watermark() {
    for (first, last) in [(5, 4), (4, 5)] {
        let job = Job::new(followed_parts(probe(), "300ms"));
        job.feed_to("parts/first.jsonl", [at("a", first)]);
        job.feed_to("parts/last.jsonl", [at("a", last)]);
        let mut process = job.spawn(&[]);
        for records in 2..8 {
            process.wait_for("a checkpoint", || job.committed() == records);
            std::thread::sleep(Duration::from_millis(50));
            job.feed_to("parts/last.jsonl", [script("a", last, json!([{"set": {"at": 5}}, {"set": {"at": 6}}]))]);
        }
        let has_fired = || job.output().iter().any(|row| row["timer"] == "a");
        process.wait_for("both to be idle", || job.committed() == 8 && has_fired());
        process.stop().succeeds();
        assert_eq!(job.checkpoint().unwrap().watermark(), 5);
    }
}

#[test]
fn a_finished_partition_does_not_pull_idle_ones_forward() {
    let pipeline = |idle_after| {
        followed_parts(probe(), idle_after)
            .table("sources.plans", "path = \"plans.jsonl\"\ntime = { field = \"ts\", unit = \"ms\" }")
            .operator(r#"inputs = ["in", "plans"]"#)
    };
    let job = Job::new(pipeline("1h"));
    job.feed_to("parts/live.jsonl", [at("a", 1)]);
    job.feed_to("plans.jsonl", [at("b", 900_000)]);
    job.run(&["--until-idle"]).succeeds();
    job.set_pipeline(pipeline("50ms"));
    let mut process = job.spawn(&[]);
    process.wait_to_say("resuming");
    std::thread::sleep(Duration::from_millis(500));

    job.feed_to("parts/live.jsonl", [at("a", 2)]);
    process.wait_for("the next record", || job.committed() == 3);
    process.stop().succeeds().says("0 late");
}

#[test]
fn backpressure_is_not_idleness() {
    const EACH: i64 = 20_000;
    let pipeline = followed_parts(totals(), "1s").sink(r#"path = "-""#);
    let job = Job::new(pipeline);
    job.feed_to("parts/behind.jsonl", ones(0..EACH));
    job.feed_to("parts/ahead.jsonl", ones(10_000_000..10_000_000 + EACH));
    let (mut process, pipe) = Process::spawn_piped(job.command(&["run", "--memory", "16MiB"]));
    let mut pipe = BufReader::new(pipe);
    assert!(!pipe.fill_buf().unwrap().is_empty());
    std::thread::sleep(Duration::from_secs(3));
    assert!(job.committed() < EACH as u64, "the sink did not stall");

    let reader = std::thread::spawn(move || io::copy(&mut pipe, &mut io::sink()));
    process.wait_for("all records", || job.committed() == 2 * EACH as u64);
    process.stop().succeeds().says("40,000 in, 40,000 out, 0 late");
    reader.join().unwrap().unwrap();
}

#[test]
fn a_window_that_closed_before_a_kill_stays_closed() {
    let job = Job::new(windows().keeping("late").source("follow = true"));
    job.feed([at("a", 1), at("a", 15)]);
    let mut process = job.spawn(&[]);
    process.wait_for("the window to close", || job.output().len() == 1);
    process.kill();

    job.feed([at("a", 2)]);
    job.set_pipeline(windows().keeping("late"));
    job.run(&[]).succeeds().says("1 late, 0 dead");
    assert_eq!((column(&job.output(), "start"), column(&job.output(), "n")), (json!([0, 10]), json!([1, 1])));
    assert_eq!(job.rows("late.jsonl"), [at("a", 2)]);
}

#[test]
fn unread_late_records_are_dead_letters_and_the_suggested_delay_keeps_them() {
    for pipeline in [windows(), probe().operator(r#"order = "event-time""#)] {
        let job = Job::new(pipeline.clone().source(r#"time = { field = "ts", unit = "ms", max_delay = "1s" }"#));
        job.feed([at("a", 100_000), at("a", 95_000), at("b", 26_543), at("a", 99_500)]);
        let outcome = job.run(&[]).succeeds().says("2 late, 2 dead");
        assert_eq!(column(&job.dead(), "record"), json!([at("a", 95_000), at("b", 26_543)]));

        let advice = outcome.stderr.split('`').rfind(|quoted| quoted.starts_with("max_delay = ")).unwrap();
        assert_eq!(advice, r#"max_delay = "74s""#);
        job.set_pipeline(pipeline.source(&format!("time = {{ field = \"ts\", unit = \"ms\", {advice} }}")));
        job.run(&["--fresh"]).succeeds().says("4 in, 4 out, 0 late, 0 dead");
    }
}

#[test]
fn the_suggested_delay_covers_earlier_runs_too() {
    let job = Job::new(windows());
    job.feed([at("a", 90_000), at("a", 0)]);
    job.run(&["--until-idle"]).succeeds().says(r#"max_delay = "90s""#);
    job.feed([at("a", 89_000)]);
    job.run(&[]).succeeds().says(r#"max_delay = "90s""#);
}

#[test]
fn held_records_spill_outlast_a_restart_and_come_out_by_time() {
    const RECORDS: i64 = 20_000;
    let mut random = seeded();
    let mut times: Vec<_> = (0..RECORDS).collect();
    random.shuffle(&mut times);
    let pipeline =
        probe().source(r#"time = { field = "ts", unit = "ms", max_delay = "1h" }"#).operator(r#"order = "event-time""#);
    let job = Job::new(pipeline);
    job.feed(times.iter().map(|time| json!({"k": time % 50, "ts": time, "id": time, "pad": noise(&mut random, 500)})));
    job.run(&["--until-idle", "--memory", "16MiB", "--workers", "3"]).succeeds().says("0 out");
    job.run(&["--memory", "16MiB", "--workers", "2"]).succeeds();
    assert!(column(&job.output(), "id") == (0..RECORDS).collect::<Value>());
}
