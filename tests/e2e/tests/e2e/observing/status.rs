//! The figures in `tidemill status`, and the log as JSON.

use tidemill_e2e::*;

use super::status_when;
use crate::fixtures::*;

#[test]
fn status_counts_what_each_part_has_done() {
    let job = Job::new(
        probe()
            .source("follow = true")
            .operator(r#"config = { on_record = [{ add = 1 }, { count = 2 }, { set = { at = 5000 } }] }"#),
    );
    job.feed((0..30).map(|time| at(&format!("k{}", time % 10), time)));
    job.feed([at("k0", 3), script("k0", 40, json!([{"fail": "no"}]))]);
    job.append("in.jsonl", "oops\n{\"unfinished");
    let mut process = job.spawn(&[]);
    let status = status_when(&job, &mut process, "the state to be counted", |status| {
        status["operators"][0]["timers"] == 10 && status["totals"]["read"] == 33
    });

    let fields = |part: &Value, names: &[&str]| names.iter().map(|name| part[name].clone()).collect::<Value>();
    assert_eq!(
        fields(&status["sources"][0], &["read", "late", "dead", "lag", "lag_unit", "watermark"]),
        json!([33, 1, 1, 12, "bytes", 40])
    );
    let operator = &status["operators"][0];
    assert_eq!(
        fields(operator, &["records", "emitted", "late", "dead", "state_entries", "counters"]),
        json!([32, 31, 1, 1, 10, {"probed": 62}])
    );
    assert_eq!(status["sinks"][0]["written"], 31);
    assert!(operator["state_bytes"].as_u64() > Some(0) && status["checkpoint"]["bytes"].as_u64() > Some(0));
    assert!(status["checkpoint"]["duration_seconds"].is_number());

    let text = job.tidemill(&["status"]).succeeds().stdout;
    assert!(
        text.contains("33 in, 31 out, 1 late, 2 dead") && text.contains(operator["module"].as_str().unwrap()),
        "{text}"
    );
    process.stop().succeeds();
    assert_eq!(job.tidemill(&["status", "--json"]).succeeds().rows()[0]["phase"], "stopped");
}

#[test]
fn a_failed_trial_is_not_counted_and_status_needs_none_of_the_jobs_variables() {
    let pipeline = probe().source("follow = true\npath = \"${E2E_INPUT}\"");
    let job = Job::new(&pipeline);
    let with_variable = |arguments: &[&str]| {
        let mut command = job.command(arguments);
        command.env("E2E_INPUT", "in.jsonl");
        Process::spawn(command)
    };
    job.feed(ones(0..5));
    let mut process = with_variable(&["run"]);
    status_when(&job, &mut process, "the records", |status| status["totals"]["read"] == 5);

    job.set_pipeline(pipeline.operator("config = { on_record = [{ fail = \"no\" }] }"));
    let (mut swap, mut fed) = (with_variable(&["swap", "--trial", "1h"]), 5);
    wait_for("the trial to fail", || {
        job.feed(ones(fed..fed + 1));
        fed += 1;
        !swap.is_running()
    });
    swap.wait().exits(1).says("failed its trial");
    let status = status_when(&job, &mut process, "the records", |status| status["totals"]["read"] == fed);
    assert_eq!([&status["sources"][0]["read"], &status["operators"][0]["dead"]], [fed, 0]);
}

#[test]
fn large_state_is_estimated() {
    // Take only one checkpoint, which writes one file. With several, the bytes for each entry would depend on timing.
    let job = Job::new(totals().source("follow = true").table("checkpoints", r#"interval = "1h""#));
    job.feed((0..200_000).map(|time| at(&format!("{time:08}"), time)));
    job.run(&["--until-idle"]).succeeds();
    let mut process = job.spawn(&[]);
    let status = status_when(&job, &mut process, "the state to be counted", |status| {
        status["operators"][0]["state_entries"] != 0
    });
    let state = &status["operators"][0]["states"][0];
    assert!(
        state["is_estimate"] == true && (160_000..240_000).contains(&state["entries"].as_u64().unwrap()),
        "{state}"
    );
}

#[test]
fn watching_prints_again_and_a_job_that_never_ran_says_so() {
    let job = Job::new(totals());
    job.tidemill(&["status"]).exits(1).says("has no checkpoint yet");
    job.feed(ones(0..2));
    job.run(&[]).succeeds();
    let watcher = Process::spawn(job.command(&["status", "--watch", "--json"]));
    wait_for("two reports", || watcher.stdout().matches(r#""phase":"finished""#).count() >= 2);
}

#[test]
fn with_json_every_line_of_the_log_is_an_object_and_guests_are_named_and_held_to_a_rate() {
    let job = Job::new(probe());
    job.feed([script("a", 0, json!([{"repeat": [20_000, [{"log": "two\nlines"}]]}]))]);
    let log = parse_rows(&job.run(&["--log-format", "json"]).succeeds().stderr);
    let guests: Vec<_> = log.iter().filter(|line| line["operator"] == "op").collect();
    assert!((1..20_000).contains(&guests.len()) && guests[0]["level"] == "WARN");
    assert_contains(&log.last().unwrap()["message"], "1 in, 1 out");

    let failure = parse_rows(&job.tidemill(&["check", "absent.toml", "--log-format", "json"]).exits(2).stderr);
    assert_eq!(column(&failure, "level"), json!(["ERROR"]));
}
