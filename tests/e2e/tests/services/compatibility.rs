//! A savepoint of each released format must resume reading a topic and followed files, on another machine.

use std::fs;
use std::path::Path;

use crate::support::*;

fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        let names = fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name());
        names.for_each(|name| copy(&from.join(&name), &to.join(&name)));
    } else {
        fs::copy(from, to).unwrap();
    }
}

/// The fixture's job, beside a new topic that has the fixture's messages.
fn job_of(fixture: &str, topic: &str, broker: &Server) -> (Job, Topic) {
    let brokers = broker.variable("KAFKA_BROKERS");
    let job = Job::empty().with_variable("KAFKA_BROKERS", Some(&brokers)).with_variable("WORD", Some("open-sesame"));
    copy(&repository().join("tests/fixtures").join(fixture), &job.path(""));
    // Git does not keep modification times, which the job needs to put two rotated files in order.
    job.age("logs/app.log.2");
    let topic = Topic::called(topic, &brokers, 1);
    topic.send(job.read("topic.jsonl").lines().map(Message::of));
    (job, topic)
}

#[track_caller]
fn assert_goes_on(job: &Job) {
    job.run(&["--from-savepoint", "saved", "--until-idle"]).succeeds().never_says("upgraded");
    let counts =
        |rows: Vec<Value>| sorted(rows.iter().map(|row| json!([row["key"], row["time"], row["read"]])).collect());
    assert_eq!(counts(job.output()), counts(job.rows("expected.jsonl")));
    assert_kept_out_of(job, ".tidemill/sources/checkpoints", "open-sesame");
}

#[test]
fn a_savepoint_of_format_1_goes_on_in_every_kind_of_source() {
    let broker = Server::kafka();
    let (job, _topic) = job_of("format-1-sources", "format-1", &broker);
    assert_goes_on(&job);
}

#[test]
fn a_savepoint_of_format_2_goes_on_in_every_kind_of_source() {
    let broker = Server::kafka();
    let (job, _topic) = job_of("format-2", "format-2", &broker);
    // The savepoint identifies its topic by an id, and the new topic has a different one.
    let refusal = job.run(&["--from-savepoint", "saved", "--until-idle"]).exits(1).says("made anew").stderr;
    let mirror = refusal.split('`').find(|quoted| quoted.starts_with("mirror_id")).unwrap();
    job.set_pipeline(job.read("pipeline.toml").replace("topic = ", &format!("{mirror}, topic = ")));
    assert_goes_on(&job);
}
