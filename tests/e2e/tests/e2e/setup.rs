//! Failures caused by the configuration: trials of a change, consecutive failures, and secrets in a config.

use std::ops::Range;

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

fn after_three(pipeline: Pipeline) -> Job {
    let job = Job::new(pipeline);
    job.feed(ones(0..3));
    job.run(UNTIL_IDLE).succeeds();
    job
}

fn summing(field: &str) -> Pipeline {
    totals().operator(&format!("config = {{ field = {field:?} }}"))
}

/// Records that `totals` fails.
fn bad(times: Range<i64>) -> impl Iterator<Item = Value> {
    times.map(|time| json!({"k": "a", "ts": time}))
}

#[test]
fn a_restart_with_a_typo_commits_nothing_of_a_backlog() {
    for (typo, word) in [(summing("m"), "`m`"), (totals().source(r#"time = { field = "st", unit = "ms" }"#), "`st`")] {
        let job = after_three(totals());
        job.feed(ones(3..30_000));
        job.set_pipeline(typo);
        for _ in 0..2 {
            job.run(UNTIL_IDLE).exits(1).says("failed its trial").says("line 4").says(word);
        }
        assert_eq!((job.committed(), job.dead().len(), job.files(".tidemill/test/savepoints").len()), (3, 0, 0));
        job.set_pipeline(totals());
        job.run(&[]).succeeds().never_says("upgraded");
        assert!(column(&job.output(), "count") == counted_to(30_000));
    }
}

#[test]
fn a_typo_in_the_fix_of_a_renamed_field_commits_nothing() {
    let job = after_three(totals());
    job.feed((3..500).map(|time| json!({"k": "a", "ts": time, "cents": 1})));
    job.set_pipeline(summing("cent"));
    job.run(UNTIL_IDLE).exits(1).says("failed its trial").says("`cent`");
    job.set_pipeline(summing("cents"));
    job.run(UNTIL_IDLE).succeeds().says("497 in, 497 out, 0 late, 0 dead");
}

#[test]
fn a_typo_in_a_variable_commits_nothing_and_a_renamed_variable_is_no_failure() {
    let job = Job::new(summing("${OLD}")).with_variable("OLD", Some("n"));
    job.feed(ones(0..3));
    job.run(UNTIL_IDLE).succeeds();
    job.feed(ones(3..500).chain(bad(500..501)));
    let job = job.with_variable("OLD", Some("m"));
    job.run(UNTIL_IDLE).exits(1).says("failed its trial");

    let job = job.with_variable("OLD", None).with_variable("NEW", Some("n"));
    job.set_pipeline(summing("${NEW}"));
    job.run(UNTIL_IDLE).succeeds().says("498 in, 497 out, 0 late, 1 dead");
}

#[test]
fn a_typo_that_makes_records_late_fails_its_trial() {
    let job = after_three(windows());
    job.feed(ones(100..101));
    job.run(UNTIL_IDLE).succeeds();
    job.feed(ones(101..500));
    job.set_pipeline(windows().source(r#"time = { field = "ts", unit = "us" }"#));
    job.run(UNTIL_IDLE).exits(1).says("failed its trial").says("line 5");
    assert_eq!(job.dead().len(), 0);
}

#[test]
fn a_limit_that_is_lowered_below_every_record_fails_its_trial() {
    let job = after_three(totals());
    job.feed((3..200).map(|time| json!({"k": "a", "ts": time, "n": 1, "padding": "x".repeat(5000)})));
    job.set_pipeline(totals().table("limits", "record = \"4KiB\""));
    job.run(UNTIL_IDLE).exits(1).says("failed its trial");
    assert_eq!(job.dead().len(), 0);
}

#[test]
fn what_reads_a_changed_operator_must_pass_a_record_too() {
    let naming = |name: &str| {
        let reader = "module = \"running-total.wasm\"\ninputs = [\"op\"]\nkey = \"key\"\nconfig = { field = \"n\" }";
        let config = format!(r#"config = {{ kind = "tumbling", size = "10ms", aggregates = {{ {name} = "count" }} }}"#);
        windows().operator(&config).table("operators.reader", reader).sink("inputs = [\"reader\"]")
    };
    let job = Job::new(naming("n"));
    job.feed(ones(0..15));
    job.run(UNTIL_IDLE).succeeds().says("1 out");
    job.set_pipeline(naming("nn"));
    job.run(UNTIL_IDLE).succeeds();
    job.feed(ones(15..5000));
    job.run(UNTIL_IDLE).exits(1).says("operator `reader` failed on each of its first 100 records");
    assert_eq!(job.dead().len(), 0);
}

#[test]
fn a_field_that_a_variable_names_is_not_shown_when_it_is_missing() {
    let config = r#"config = { kind = "tumbling", size = "10ms", aggregates = { sum = "sum(${FIELD})" } }"#;
    let job = Job::new(windows().operator(config)).with_variable("FIELD", Some("hunter2xyz"));
    job.feed(ones(0..3));
    job.run(&[]).exits(1).says("reads the field `${FIELD}`").never_says("hunter2xyz");
}

#[test]
fn a_pattern_that_loses_some_lines_fails_its_trial_but_lines_that_never_matched_do_not() {
    let reading = |level: &str| {
        Pipeline::direct().without("sources.in", "time").source(&format!("pattern = '^(?<level>{level}) '"))
    };
    let job = Job::new(reading("[A-Z]+"));
    job.write("in.jsonl", "INFO a\n");
    job.run(UNTIL_IDLE).succeeds();
    job.append("in.jsonl", "INFO b\nnoise\nERROR c\n");
    job.set_pipeline(reading("[A-Z]{4}"));
    job.run(UNTIL_IDLE).exits(1).says("failed its trial").says("line 4");
    job.set_pipeline(reading("[A-Z]{4,5}"));
    job.run(UNTIL_IDLE).succeeds().says("3 in, 2 out, 0 late, 1 dead");
}

#[test]
fn records_that_the_old_set_up_would_have_failed_too_pass_the_trial_of_a_restart() {
    let job = after_three(totals());
    job.feed(bad(3..200).chain([json!({"k": "a", "ts": "soon"}), json!({"ts": 200})]).chain(ones(200..201)));
    let changed = totals().operator(r#"module = "running-total-v2.wasm""#);
    job.set_pipeline(changed.source(r#"time = { field = "ts", unit = "ms", max_delay = "1s" }"#));
    job.run(UNTIL_IDLE).succeeds().says("is upgraded").says("200 in, 1 out, 0 late, 199 dead");
}

#[test]
fn records_that_the_old_version_would_have_failed_too_pass_the_trial_of_a_swap() {
    let job = after_three(totals().source("follow = true"));
    let mut process = job.spawn(&[]);
    process.wait_to_say("resuming");
    job.set_pipeline(totals().source("follow = true").operator(r#"module = "running-total-v2.wasm""#));
    let (mut swap, mut fed) = (Process::spawn(job.command(&["swap"])), 0);
    wait_for("the swap", || {
        job.feed(bad(3..4).chain(ones(3..4)));
        fed += 1;
        std::thread::sleep(std::time::Duration::from_millis(20));
        !swap.is_running()
    });
    swap.wait().succeeds().says("is swapped").never_says("none was tried");
    process.wait_for("the dead letters", || job.dead().len() == fed);
}

#[test]
fn a_trial_of_no_length_takes_the_change_as_it_is() {
    let job = after_three(totals());
    job.feed([json!({"k": "a", "ts": 3, "n": 1}), json!({"k": "a", "ts": 4, "m": 5})]);
    job.set_pipeline(summing("m"));
    job.run(UNTIL_IDLE).exits(1).says("`--trial 0s`");
    job.run(&["--until-idle", "--trial", "0s"]).succeeds().says("2 in, 1 out, 0 late, 1 dead");
}

#[test]
fn a_change_that_met_no_record_on_trial_must_still_pass_one() {
    let job = after_three(totals());
    job.set_pipeline(summing("m"));
    job.run(UNTIL_IDLE).succeeds();
    job.feed(ones(3..500));
    job.run(UNTIL_IDLE).exits(1).says("a wrong key, field or config");
    job.set_pipeline(totals());
    job.run(&[]).succeeds().says("0 dead");
    assert_eq!(column(&job.output(), "count"), counted_to(500));
}

#[test]
fn failures_in_a_row_stop_the_job_and_stop_it_again_until_the_limit_is_raised() {
    let job = Job::new(totals());
    job.feed(ones(0..5).chain(bad(5..12_000)).chain(ones(12_000..12_001)));
    for _ in 0..2 {
        job.run(&[]).exits(1).says("operator `op` failed 10000 records in a row").says("line 10005");
        assert_eq!((job.output().len(), job.dead().len()), (5, 9999));
    }
    job.set_pipeline(totals().table("limits", "failures = 20000"));
    job.run(&[]).succeeds();
    assert_eq!((job.output().len(), job.dead().len()), (6, 11_995));
}

#[test]
fn sources_and_sinks_have_that_limit_too_and_late_records_do_not_count() {
    let limited = |pipeline: Pipeline| Job::new(pipeline.table("limits", "failures = 3"));
    let job = limited(totals());
    job.write("in.jsonl", lines(ones(0..1)) + "x\nx\n" + &lines(ones(1..2)) + "x\nx\nx\n");
    job.run(&[]).exits(1).says("source `in` failed 3 records in a row").says("line 7");

    let job = limited(Pipeline::direct().sink("path = \"out.csv\""));
    job.feed(bad(0..1).chain(ones(1..9)));
    job.run(&[]).exits(1).says("sink `out` failed 3 records in a row").says("line 4");

    let job = limited(windows());
    job.feed(ones(50..51).chain(ones(0..9)));
    job.run(&[]).succeeds().says("9 late, 9 dead");
}

#[test]
fn the_value_of_a_variable_in_a_config_is_in_no_file_and_no_message() {
    const SECRET: &str = "correct-horse-battery";
    let config = r#"config = { on_record = [{ log = "${SECRET}" }, { before = [0, [{ fail = "bad ${SECRET}" }]] }] }"#;
    let job = Job::new(probe().operator(config)).with_variable("SECRET", Some(SECRET));
    job.feed([at("a", 0), at("a", -1)]);
    job.run(UNTIL_IDLE).succeeds().says("${SECRET}").never_says(SECRET);
    job.run(UNTIL_IDLE).succeeds().never_says("upgraded");
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    job.tidemill(&["rehearse", "--from-savepoint", "saved"]).succeeds();

    let job = job.with_variable("SECRET", Some("another-secret"));
    job.run(UNTIL_IDLE).succeeds().says("changes its config");
    assert_contains(&job.dead()[0]["error"], "bad ${SECRET}");
    for (file, _) in job.files(".") {
        assert!(!job.read(&file).contains(SECRET) && !job.read(&file).contains("another-secret"), "{file}");
    }
}
