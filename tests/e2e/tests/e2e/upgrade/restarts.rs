//! Upgrades that `run` makes when the pipeline has changed since the job stopped.

use super::*;

fn with_second(pipeline: Pipeline) -> Pipeline {
    pipeline
        .table("operators.second", "module = \"running-total.wasm\"\ninputs = [\"in\"]\nkey = \"k\"")
        .table("operators.second", r#"config = { field = "n" }"#)
        .table("sinks.seconds", "inputs = [\"second\"]\npath = \"second.jsonl\"")
}

#[test]
fn run_migrates_after_a_savepoint_by_which_the_job_can_go_back() {
    let job = idle_after(totals(), ones(0..2));
    job.set_pipeline(totals_v2());
    job.feed(ones(2..3));
    let upgraded = job.run(&["--until-idle"]).succeeds().says("from version 1 to 2");
    let savepoint = automatic_savepoints(&job).pop().unwrap();
    upgraded.says(&savepoint);

    job.set_pipeline(totals());
    job.run(&[]).exits(1).says("lower version");
    job.run(&["--from-savepoint", &savepoint, "--rewind"]).succeeds();
    assert_eq!(column(&job.output(), "count"), json!([1, 2, 3, 3]));
    assert_eq!(column(&job.output(), "max"), json!([null, null, 1, null]));
}

#[test]
fn a_migration_reaches_every_element_and_keeps_its_expiry() {
    let job = idle_after(holding(), a_bit_of_everything());
    let mut expected = export(&job, ".");
    let versions = r#"versions = { value = 2, list = 2, map = 2 }, migrate = "wrap""#;
    job.set_pipeline(
        holding().operator(&format!(r#"config = {{ ttl = {{ map = {{ after = "9h" }} }}, {versions} }}"#)),
    );
    job.run(&["--until-idle"]).succeeds();
    for entry in expected.iter_mut().filter(|entry| entry["state"].as_str().is_some_and(|name| name != "scripts")) {
        entry["value"] = json!({"from": 1, "was": entry["value"]});
        entry["version"] = json!(2);
    }
    assert_eq!(export(&job, "."), expected);
}

#[test]
fn a_migration_may_drop_values() {
    let job = idle_after(probe(), [script("a", 0, json!([{"put": 1}, {"append": 2}]))]);
    job.set_pipeline(probe_with(r#"versions = { value = 2 }, migrate = "drop""#));
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&export(&job, "."), "state"), json!(["list"]));
}

#[test]
fn an_added_operator_starts_empty_and_removing_it_needs_drop_state() {
    let job = idle_after(totals(), ones(0..2));
    let run_on = |pipeline, time, flags: &[&str]| {
        job.set_pipeline(pipeline);
        job.feed([at("a", time)]);
        job.run(&[&["--until-idle"], flags].concat())
    };
    run_on(with_second(totals()), 2, &[]).succeeds().says("`second` is new");
    run_on(totals(), 3, &[]).exits(1).says("--drop-state second");
    run_on(totals(), 4, &["--drop-state", "second"]).succeeds().says("`second` is removed");
    // A supervisor repeats the command line.
    run_on(totals(), 5, &["--drop-state", "second"]).succeeds().says("drops nothing");
    assert_eq!(column(&job.rows("second.jsonl"), "count"), json!([1]));

    fs::remove_file(job.path("second.jsonl")).unwrap();
    run_on(with_second(totals()), 6, &[]).succeeds();
    assert_eq!(column(&job.rows("second.jsonl"), "count"), json!([1]));
    assert_eq!(column(&job.output(), "count"), counted_to(7));
}

#[test]
fn an_input_whose_records_are_held_cannot_be_taken_away() {
    let both = holding().table("sources.other", "path = \"other.jsonl\"\ntime = { field = \"ts\", unit = \"ms\" }");
    let job = Job::new(both.clone().operator(r#"inputs = ["in", "other"]"#));
    job.feed([at("a", 0)]);
    job.feed_to("other.jsonl", [at("a", 1)]);
    job.run(&["--until-idle"]).succeeds();
    job.set_pipeline(both);
    job.run(&[]).exits(1).says("holds records from `other`");
}
