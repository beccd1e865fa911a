//! A topic that was recreated under its old name is a different topic, however many records it has.

use crate::support::*;

fn copying(topic: &Topic, members: &str) -> Pipeline {
    Pipeline::direct().reading(&topic.line(members))
}

fn times(job: &Job) -> Value {
    column(&job.output(), "ts")
}

/// A job that has read the times 0 and 1, of a topic that has since been replaced by one with 10 to 13.
fn replaced() -> (Job, Topic) {
    let topic = Topic::new(1);
    let job = Job::new(copying(&topic, ""));
    topic.feed(0, ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    topic.replace();
    topic.feed(0, ones(10..14));
    (job, topic)
}

#[test]
fn a_longer_topic_that_was_made_anew_stops_the_job_and_is_read_from_its_start_if_that_is_allowed() {
    let (job, topic) = replaced();
    job.run(UNTIL_IDLE).exits(1).says(&topic.name).says("made anew").says("skip_lost = true");
    assert_eq!(times(&job), json!([0, 1]));

    job.set_pipeline(copying(&topic, "").source("skip_lost = true"));
    job.run(UNTIL_IDLE).succeeds().says("made anew");
    job.set_pipeline(copying(&topic, ""));
    job.run(UNTIL_IDLE).succeeds().never_says("made anew");
    assert_eq!(times(&job), json!([0, 1, 10, 11, 12, 13]));
}

#[test]
fn the_offsets_hold_in_a_topic_that_is_named_as_a_mirror() {
    let (job, topic) = replaced();
    let said = job.run(UNTIL_IDLE).exits(1).stderr;
    let setting = said.split('`').find(|quoted| quoted.starts_with("mirror_id")).unwrap();
    job.set_pipeline(copying(&topic, setting));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 12, 13]));
}

/// Replaces the topic by a longer one under a running job, which gets no record in between.
fn replace_under(job: &Job, topic: &Topic, proxy: &Proxy, setting: &str) -> Process {
    job.set_pipeline(Pipeline::direct().reading(&topic.line_through(proxy, "")).source(setting));
    topic.feed(0, ones(0..2));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 2);
    proxy.hold(&["Fetch"]);
    process.wait_for("its next fetch", || proxy.is_triggered());
    topic.replace();
    topic.feed(0, ones(10..14));
    process
}

#[test]
fn a_topic_that_is_made_anew_under_a_running_job_stops_it() {
    let (job, topic, proxy) = (Job::empty(), Topic::new(1), Proxy::kafka());
    replace_under(&job, &topic, &proxy, "").wait().exits(1).says("made anew");
    assert_eq!(times(&job), json!([0, 1]));
}

#[test]
fn a_running_job_that_may_skip_what_is_lost_reads_the_new_topic_from_its_start() {
    let (job, topic, proxy) = (Job::empty(), Topic::new(1), Proxy::kafka());
    let mut process = replace_under(&job, &topic, &proxy, "skip_lost = true");
    process.wait_to_say("made anew");
    proxy.fix();
    process.wait_for("the new records", || job.output().len() >= 6);
    process.stop().succeeds();
    job.run(UNTIL_IDLE).succeeds().never_says("made anew");
    assert_eq!(times(&job), json!([0, 1, 10, 11, 12, 13]));
}

#[test]
fn a_log_that_was_cut_short_is_not_read_twice() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let pipeline = Pipeline::direct().reading(&topic.line_through(&proxy, ""));
    let job = Job::new(&pipeline);
    topic.feed(0, ones(0..5));
    job.run(UNTIL_IDLE).succeeds();
    proxy.misreport_end(5, 3);
    job.run(UNTIL_IDLE).exits(1).says("cut the log short").says("skip_lost = true");

    job.set_pipeline(pipeline.source("skip_lost = true"));
    job.run(UNTIL_IDLE).succeeds().says("0 in");
    assert_eq!(topic.offsets_of("tidemill-test-in"), [Some(3)]);
}
