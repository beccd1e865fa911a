//! Where a source's columns come from, and that they do not change under a job.

use super::*;
use crate::UNTIL_IDLE;

#[test]
fn types_and_columns_are_kept_across_restarts_until_a_fresh_start() {
    let job = Job::new(following("SELECT * FROM events"));
    job.feed([json!({"k": "a", "v": 1})]);
    job.run(UNTIL_IDLE).succeeds();
    job.feed([json!({"k": "b", "v": "many", "extra": 1}), json!({"k": "c", "v": 3, "extra": 1})]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead").never_says("upgraded");
    assert_eq!(job.output(), [json!({"k": "a", "v": 1}), json!({"k": "c", "v": 3})]);
    assert_eq!(column(&job.dead(), "origin.line"), json!([2]));
    assert_contains(&job.dead()[0]["error"], "many");

    job.run(&["--until-idle", "--fresh"]).succeeds().says("0 dead");
    assert_eq!(column(&job.output(), "extra"), json!([null, 1, 1]));
}

#[test]
fn a_savepoint_brings_its_types() {
    let job = Job::new(following("SELECT * FROM events"));
    job.feed([json!({"v": 1})]);
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    job.feed([json!({"v": 2, "extra": 1})]);
    job.run(&["--until-idle", "--fresh", "--from-savepoint", "saved"]).succeeds();
    assert_eq!(job.output(), [json!({"v": 2})]);
}

#[test]
fn an_edit_can_read_a_new_column_without_changing_what_star_means() {
    let job = Job::new(following("SELECT * FROM events"));
    job.feed([json!({"v": 1})]);
    job.run(UNTIL_IDLE).succeeds();
    job.feed([json!({"v": 2, "extra": 7, "other": 8})]);
    let second = following("SELECT * FROM events").table("operators.more", r#"sql = "SELECT extra FROM events""#);
    job.set_pipeline(second.table("sinks.more", "inputs = [\"more\"]\npath = \"more.jsonl\""));
    job.run(UNTIL_IDLE).succeeds();
    job.feed([json!({"v": 3, "extra": 9})]);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output(), [json!({"v": 1}), json!({"v": 2}), json!({"v": 3})]);
    assert_eq!(column(&job.rows("more.jsonl"), "extra"), json!([7, 9]));
}

#[test]
fn a_schema_overrides_a_stored_type() {
    let csv = pipeline("path = \"in.csv\"\nfollow = true", "SELECT zip FROM events");
    let job = Job::new(&csv);
    job.write("in.csv", "city,zip\nBerlin,10115\n");
    job.run(UNTIL_IDLE).succeeds();
    job.append("in.csv", "Dresden,01067\n");
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    job.set_pipeline(csv.table("sources.events", r#"schema = { zip = "STRING" }"#));
    job.append("in.csv", "Leipzig,04109\n");
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "zip"), json!([10115, "04109"]));
}

#[test]
fn a_partial_schema_leaves_the_columns_in_the_inputs_order() {
    let source = "path = \"in/*\"\nschema = { b = \"STRING\" }";
    let job = Job::new(pipeline(source, "SELECT * FROM events"));
    job.write("in/1.csv", "a,b,c\n1,2,\n");
    job.write("in/2.csv", "a,b,c\n4,5,6");
    job.run(&[]).succeeds();
    assert_eq!(job.read("out.jsonl"), "{\"a\":1,\"b\":\"2\",\"c\":null}\n{\"a\":4,\"b\":\"5\",\"c\":6}\n");
}

#[test]
fn a_source_with_nothing_to_read_needs_a_schema() {
    let job = Job::new(following("SELECT v FROM events"));
    job.tidemill(&["check"]).exits(2).says("it cannot be read").says("declare them under [sources.events]");
    job.write("in.jsonl", "not json\n");
    job.tidemill(&["check"]).exits(2).says("it has no rows").says("`schema = ");
    job.set_pipeline(following("SELECT * FROM events").table("sources.events", r#"schema = { at.v = "BIGINT" }"#));
    job.tidemill(&["check"]).succeeds().says("at: ROW<");
}

#[test]
fn sampling_loses_nothing_of_standard_input() {
    const RECORDS: usize = 100_000;
    let job = Job::new(pipeline(r#"path = "-""#, "SELECT v FROM events"));
    let input = lines((0..RECORDS).map(|v| json!({"v": v})));
    let mut process = job.spawn(&[]);
    process.send(&input);
    process.wait().succeeds();
    assert_same_bytes(&job.read("out.jsonl"), &input, "the output");
}
