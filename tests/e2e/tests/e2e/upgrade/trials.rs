//! The trial after a switch: output is held back, and a failure returns the job to the old version.

use super::*;

const LOGGED: &str = "the new version has a record";

fn old() -> Pipeline {
    probe_with("on_record = [{ add = 1 }]")
}

/// The config of a new version that adds 1000, and runs the command `mishap` on any record dated before 0.
fn new(mishap: &str) -> String {
    let ending = format!(r#"{{ before = [0, [{{ {mishap} = "too early" }}]] }}"#);
    format!(
        r#"config = {{ versions = {{ value = 2 }}, on_record = [{{ add = 1000 }}, {{ log = "{LOGGED}" }}, {ending}] }}"#
    )
}

/// Starts a trial that outlasts any test, and returns once the new version has passed a record.
/// Also returns how many records were fed.
fn begin_trial(job: &Job, process: &mut Process, feed: impl Fn(&mut Process, Value)) -> (Process, i64) {
    let (mut swap, mut fed) = (spawn_swap(job, &["--trial", "1h"]), 0);
    swap.wait_for("the trial", || {
        feed(process, at("a", 0));
        fed += 1;
        process.stderr().contains(LOGGED)
    });
    (swap, fed)
}

fn assert_failed_trial_leaves_no_trace(pipeline: Pipeline, mishap: &str, feed: impl Fn(&Job, &mut Process, Value)) {
    let job = Job::new(&pipeline);
    let mut process = start(&job, &[]);
    feed(&job, &mut process, at("a", 0));
    process.wait_for("the first record", || job.committed() == 1);
    job.set_pipeline(pipeline.operator(&new(mishap)));
    let (swap, fed) = begin_trial(&job, &mut process, |process, record| feed(&job, process, record));
    feed(&job, &mut process, json!({"k": "a", "ts": -1, "id": "the culprit"}));
    swap.wait().exits(1).says("failed its trial").says("the culprit").says("too early");

    feed(&job, &mut process, at("a", 0));
    process.wait_for("all records", || job.committed() == fed as u64 + 3);
    let printed = process.stop().succeeds().rows();
    assert_eq!(column(&[job.output(), printed].concat(), "read.0"), counted_to(fed + 3));
    assert_eq!(job.read("dead.jsonl"), "");
    assert_eq!(column(&export(&job, "."), "version"), json!([1]));
}

fn by_file(job: &Job, _: &mut Process, record: Value) {
    job.feed([record]);
}

#[test]
fn a_failed_trial_loses_and_repeats_nothing_in_a_file() {
    assert_failed_trial_leaves_no_trace(followed(old()), "fail", by_file);
}

#[test]
fn a_panic_on_trial_shows_nothing_to_an_at_least_once_sink() {
    assert_failed_trial_leaves_no_trace(followed(old()).sink(r#"delivery = "at-least-once""#), "panic", by_file);
}

#[test]
fn a_failed_trial_loses_and_repeats_nothing_between_standard_input_and_output() {
    let pipeline = old().source(r#"path = "-""#).sink(r#"path = "-""#);
    assert_failed_trial_leaves_no_trace(pipeline, "fail", |_, process, record| process.send(&lines([record])));
}

#[test]
fn a_failed_trial_does_not_stop_a_job_whose_policy_is_to_stop() {
    assert_failed_trial_leaves_no_trace(followed(old()).table("errors", r#"policy = "stop""#), "fail", by_file);
}

fn on_trial() -> (Job, Process, Process, i64) {
    let job = Job::new(followed(old()));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, [at("a", 0)]);
    job.set_pipeline(followed(old()).operator(&new("fail")));
    let (swap, fed) = begin_trial(&job, &mut process, |_, record| job.feed([record]));
    (job, process, swap, fed + 1)
}

#[test]
fn a_kill_on_trial_leaves_the_old_version() {
    let (job, process, swap, fed) = on_trial();
    job.tidemill(&["swap"]).exits(1).says("another swap");
    process.kill();
    swap.wait().exits(1);
    job.set_pipeline(old());
    job.run(&[]).succeeds().never_says("upgraded");
    assert_eq!(column(&job.output(), "read.0"), counted_to(fed));
}

#[test]
fn bad_input_does_not_fail_a_trial_and_a_stop_ends_it_in_the_new_versions_favour() {
    let (job, mut process, swap, fed) = on_trial();
    job.append("in.jsonl", "not JSON\n{\"ts\":0}\n");
    job.feed([script("a", 0, json!([{"log": "past the bad input"}]))]);
    process.wait_to_say("past the bad input");
    job.tidemill(&["stop"]).succeeds();
    swap.wait().succeeds().says("is swapped");
    process.wait().succeeds();
    assert_eq!((job.output().len() as i64, job.dead().len()), (fed + 1, 2));
    assert_eq!(column(&export(&job, "."), "version"), json!([2]));
}

/// Feeds a job while a swap to `next` runs, which must fail its trial and cost no record.
fn fail_trial(pipeline: Pipeline, next: Pipeline, flags: &[&str]) -> Outcome {
    let job = Job::new(followed(pipeline));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, [at("a", 0)]);
    job.set_pipeline(followed(next));
    let feed_slowly = || {
        job.feed([at("a", 0)]);
        // Feed slowly, so that there are too few failures for the job to fail fast.
        std::thread::sleep(Duration::from_millis(100));
    };
    let outcome = keep_feeding(spawn_swap(&job, &[&["--trial", "5s"], flags].concat()), feed_slowly).exits(1);
    process_all(&job, &mut process, []);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(job.rows("in.jsonl").len() as i64));
    outcome.says("failed its trial")
}

#[test]
fn output_that_the_next_operator_cannot_take_fails_the_trial() {
    let chain = |emit: &str| {
        let first = format!("config = {{ quiet = true, on_record = [{{ emit = {emit} }}] }}");
        totals()
            .operator(r#"inputs = ["first"]"#)
            .table("operators.first", &format!("module = \"probe.wasm\"\ninputs = [\"in\"]\nkey = \"k\"\n{first}"))
    };
    fail_trial(chain("{}"), chain(r#"{ value = { k = "a", n = "many" } }"#), &[]).says("`op`").says("many");
}

#[test]
fn a_new_key_that_records_lack_fails_the_trial() {
    fail_trial(totals(), totals().operator(r#"key = "typo""#), &["--drop-state", "op"]).says("typo");
}
