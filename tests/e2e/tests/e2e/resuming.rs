//! Running a job again: when it resumes, when it starts over, and when it is refused.

use std::fs;

use tidemill_e2e::*;

use crate::fixtures::*;

fn after_three_records(flags: &[&str]) -> Job {
    let job = Job::new(totals());
    job.feed(ones(0..3));
    job.run(flags).succeeds();
    job
}

/// Asserts that the refusal names the change and both remedies, and that the output is unchanged.
#[track_caller]
fn assert_finished_but_changed(job: &Job, change: &str) {
    job.run(&[]).exits(1).says(change).says("--fresh").says("--until-idle");
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}

#[test]
fn until_idle_leaves_windows_open_for_the_next_run() {
    let job = Job::new(windows());
    job.feed([at("a", 1), at("a", 11)]);
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "start"), json!([0]));

    job.feed([at("a", 12)]);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "n"), json!([1, 2]));
}

#[test]
fn until_idle_leaves_a_half_written_line_for_the_next_run() {
    let job = Job::new(totals());
    job.feed(ones(0..1));
    job.append("in.jsonl", r#"{"k": "a", "ts": 1, "n": 4"#);
    job.run(&["--until-idle"]).succeeds().says("1 in, 1 out, 0 late, 0 dead");

    job.append("in.jsonl", "0}\n");
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "total"), json!([1, 41]));
}

#[test]
fn fresh_replaces_state_output_and_dead_letters() {
    let job = Job::new(totals());
    job.feed([at("a", 0), json!({"ts": 1}), at("a", 2)]);
    job.run(&["--until-idle"]).succeeds().says("1 dead");
    let before = job.checkpoint().unwrap().id();

    job.write("in.jsonl", lines(ones(0..1)));
    job.run(&["--fresh"]).succeeds().never_says("resuming");
    assert_eq!(column(&job.output(), "count"), counted_to(1));
    assert_eq!(job.read("dead.jsonl"), "");
    assert!(job.checkpoint().unwrap().id() > before, "checkpoint numbers never start again");
}

#[test]
fn fresh_destroys_nothing_if_the_job_cannot_start() {
    let job = after_three_records(&[]);
    fs::remove_file(job.path("in.jsonl")).unwrap();
    job.run(&["--fresh"]).exits(1).says("in.jsonl");
    assert_eq!((job.output().len(), job.committed()), (3, 3));
}

#[test]
fn a_finished_job_says_so_and_writes_nothing_more() {
    let job = after_three_records(&[]);
    job.run(&[]).succeeds().says("already finished: 3 in, 3 out").says("out.jsonl");
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}

#[test]
fn a_finished_job_names_more_input() {
    let job = after_three_records(&[]);
    job.feed(ones(3..4));
    assert_finished_but_changed(&job, "in.jsonl");
}

#[test]
fn a_finished_job_names_a_changed_config_or_module() {
    let job = after_three_records(&[]);
    job.set_pipeline(totals().operator(r#"config = { field = "ts" }"#));
    assert_finished_but_changed(&job, "config");

    job.set_pipeline(totals());
    job.install("running-total-v2", "running-total.wasm");
    assert_finished_but_changed(&job, "module");
}

#[test]
fn a_finished_job_names_a_changed_max_delay() {
    let job = after_three_records(&[]);
    job.set_pipeline(totals().source(r#"time = { field = "ts", unit = "ms", max_delay = "5s" }"#));
    assert_finished_but_changed(&job, "`in`");
}

#[test]
fn a_finished_job_names_a_new_sink() {
    let job = after_three_records(&[]);
    job.set_pipeline(totals().table("sinks.copy", "inputs = [\"op\"]\npath = \"copy.jsonl\""));
    assert_finished_but_changed(&job, "copy");
}

#[test]
fn input_that_changed_under_the_saved_position_stops_the_job() {
    let job = after_three_records(&["--until-idle"]);
    job.write("in.jsonl", lines((0..9).map(|time| at("b", time))));
    job.run(&[]).exits(1).says("in.jsonl").says("replaced").says("--fresh");
    job.write("in.jsonl", lines(ones(0..1)));
    job.run(&[]).exits(1).says("in.jsonl").says("cut short");

    fs::remove_file(job.path("in.jsonl")).unwrap();
    job.feed(ones(0..4));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(4), "a copy with the same start is the same input");
}

#[test]
fn respelling_an_input_path_repeats_nothing() {
    let job = after_three_records(&["--until-idle"]);
    job.set_pipeline(totals().source(r#"path = "./in.jsonl""#));
    // The job may either resume or refuse. Both are safe.
    job.run(&[]).never_says("panicked");
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}

#[test]
fn a_new_job_refuses_an_output_file_that_holds_data() {
    let job = Job::new(totals());
    job.feed(ones(0..3));
    job.write("out.jsonl", "precious\n");
    job.run(&[]).exits(1).says("out.jsonl already holds data").says("--fresh");
    assert_eq!(job.read("out.jsonl"), "precious\n");

    job.run(&["--fresh"]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}

#[test]
fn output_that_was_edited_between_runs_is_refused() {
    let job = after_three_records(&["--until-idle"]);
    let published = job.read("out.jsonl");
    for edited in [format!("{published}a note\n"), published[..10].into()] {
        job.write("out.jsonl", &edited);
        job.run(&[]).exits(1).says("out.jsonl");
        assert_eq!(job.read("out.jsonl"), edited);
    }
}

#[test]
fn a_refused_upgrade_that_drops_a_source_keeps_its_position() {
    let one = probe().operator("config = { on_record = [{ add = 1 }] }");
    let both = one
        .clone()
        .table("sources.more", "path = \"more.jsonl\"\ntime = { wall_clock = true }")
        .operator("inputs = [\"in\", \"more\"]");
    let job = Job::new(&both);
    job.feed(ones(0..1));
    job.feed_to("more.jsonl", ones(0..1));
    job.run(&["--until-idle"]).succeeds();

    job.set_pipeline(one.operator("config = { versions = { value = 2 }, migrate = \"fail\" }"));
    job.run(&["--until-idle"]).exits(1).says("migrate");
    job.set_pipeline(both);
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(job.output().len(), 2);
}

#[test]
fn a_second_process_is_refused_and_the_first_runs_on() {
    let pipeline = totals().source("follow = true");
    let job = Job::new(&pipeline);
    job.feed(ones(0..1));
    let mut first = job.spawn(&[]);
    first.wait_for("the first record", || job.output().len() == 1);

    job.run(&[]).exits(1).says("already running");
    job.run(&["--fresh"]).exits(1).says("already running");
    job.write("other.toml", pipeline.to_string().replace("\"test\"", "\"other\""));
    job.run(&["other.toml", "--fresh"]).exits(1).says("another job is writing out.jsonl");

    job.feed(ones(1..2));
    first.wait_for("the second record", || job.output().len() == 2);
    first.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(2));
}
