//! Provokes each diagnosis, and looks for it in the status and the log.

use std::time::Duration;

use tidemill_e2e::*;

use super::status_when;
use crate::fixtures::*;

fn live(pipeline: Pipeline) -> Job {
    let job = Job::new(pipeline.source("follow = true").table("checkpoints", "interval = \"1s\""));
    job.feed([]);
    job
}

/// `feed` is called before each look, with a rising number. Gives the finding's message.
#[track_caller]
fn provoke(job: &Job, mut process: Process, [kind, part, name]: [&str; 3], mut feed: impl FnMut(i64)) -> String {
    let (mut round, mut message) = (0, None);
    status_when(job, &mut process, kind, |status| {
        feed(round);
        round += 1;
        let mut findings = status["findings"].as_array().unwrap().iter();
        let found = findings.find(|found| found["kind"] == kind && found["part"] == part && found["name"] == name);
        message = found.map(|found| found["message"].as_str().unwrap().to_string());
        message.is_some()
    });
    let message = message.unwrap();
    let start: String = message.chars().take(30).collect();
    wait_for("the log to say it", || {
        std::thread::sleep(Duration::from_millis(100));
        feed(round);
        round += 1;
        process.stderr().contains(&start)
    });
    message
}

#[test]
fn a_slow_operator_is_the_bottleneck_and_its_quick_neighbour_is_not() {
    let slow = "module = \"probe.wasm\"\ninputs = [\"op\"]\nkey = \"@key\"\nconfig = { on_record = [{ repeat = [200000, [\"quiet\"]] }] }";
    let job = live(totals().table("operators.slow", slow).sink("inputs = [\"slow\"]"));
    let message = provoke(&job, job.spawn(&[]), ["bottleneck", "operator", "slow"], |round| {
        job.feed(ones(round * 2000..(round + 1) * 2000))
    });
    assert!(message.contains("--workers"), "{message}");
}

#[test]
fn a_sink_that_nobody_reads_is_the_bottleneck_even_while_it_holds_the_job_still() {
    let job = live(totals().sink("path = \"-\""));
    job.feed(ones(0..50_000));
    let (process, _unread) = Process::spawn_piped(job.command(&["run"]));
    provoke(&job, process, ["bottleneck", "sink", "out"], drop);
}

#[test]
fn the_partition_that_holds_the_watermark_back_is_named() {
    let job = live(
        windows().source("path = \"logs/*.jsonl\"\ntime = { field = \"ts\", unit = \"ms\", idle_after = \"1h\" }"),
    );
    job.feed_to("logs/quiet.jsonl", ones(0..1));
    job.feed_to("logs/busy.jsonl", ones(7_200_000..7_200_001));
    let message = provoke(&job, job.spawn(&[]), ["held-watermark", "source", "in"], drop);
    assert!(
        ["logs/quiet.jsonl", "2 hours behind", "`idle_after`"].iter().all(|words| message.contains(words)),
        "{message}"
    );
}

#[test]
fn a_hot_key_is_named() {
    let job = live(totals());
    let key = |index: i64| if index % 25 == 0 { index.to_string() } else { "unknown".into() };
    let feed = |round| job.feed((0..100).map(|index| at(&key(round * 100 + index), round)));
    let message = provoke(&job, job.spawn(&[]), ["hot-key", "operator", "op"], feed);
    assert!(message.contains("\"unknown\""), "{message}");
}

#[test]
fn state_with_no_ttl_that_keeps_growing_is_named_with_when_the_disk_fills() {
    let job = live(totals());
    let feed = |round| job.feed((0..100).map(|index| at(&format!("{round}-{index:01000}"), round)));
    let message = provoke(&job, job.spawn(&[]), ["growing-state", "operator", "op"], feed);
    assert!(message.contains("`op.totals`") && message.contains("will fill the disk"), "{message}");
}

#[test]
fn checkpoints_that_outlast_their_interval_are_named() {
    let job = Job::new(totals().source("follow = true").table("checkpoints", "interval = \"1ms\""));
    let feed = |round| job.feed((0..5000).map(|index| at(&index.to_string(), round)));
    feed(0);
    let message = provoke(&job, job.spawn(&[]), ["slow-checkpoints", "job", "test"], feed);
    assert!(message.contains("raise `interval`"), "{message}");
}

#[test]
fn records_that_are_all_late_after_one_from_the_future_are_named() {
    let job = live(windows());
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    job.feed([at("a", now + 20 * 3_600_000)]);
    let message =
        provoke(&job, job.spawn(&[]), ["failing-records", "operator", "op"], |_| job.feed(ones(now..now + 10)));
    assert!(message.contains("`max_ahead`"), "{message}");
}

#[test]
fn a_healthy_job_shows_none() {
    let dedup = "module = \"dedup.wasm\"\ninputs = [\"in\"]\nkey = \"id\"\nconfig = { within = \"1h\" }";
    let job = live(totals().table("operators.once", dedup).operator("inputs = [\"once\"]"));
    job.set_pipeline(job.read("pipeline.toml").replace("interval = \"1s\"", "interval = \"3s\""));
    let (mut process, mut id) = (job.spawn(&[]), 0);
    status_when(&job, &mut process, "longer than any diagnosis takes", |status| {
        job.feed((id..id + 100).map(|id| json!({"id": id, "k": id % 50, "ts": id, "n": 1})));
        id += 100;
        assert_eq!(status["findings"], json!([]));
        status["uptime_seconds"].as_f64() > Some(15.0) && status["operators"][0]["state_entries"].as_u64() > Some(0)
    });
    process.stop().succeeds().never_says("WARN");
}
