//! Exactly once from topic to topic, wherever in a checkpoint the job is killed.

use std::time::Duration;

use crate::support::*;

/// A job that has published the counts 1 to 3, and has three more records to read.
struct Scene {
    job: Job,
    proxy: Proxy,
    input: Topic,
    output: Topic,
}

impl Scene {
    fn new() -> Self {
        let scene = Self { job: Job::empty(), proxy: Proxy::kafka(), input: Topic::new(1), output: Topic::new(1) };
        scene.set_sink("");
        scene.input.feed(0, ones(0..3));
        scene.job.run(UNTIL_IDLE).succeeds();
        scene.output.wait_for_transactions();
        scene.input.feed(0, ones(3..6));
        scene
    }

    fn set_sink(&self, members: &str) {
        let sink = self.output.line_through(&self.proxy, members);
        self.job.set_pipeline(totals().reading(&self.input.line("")).writing(&sink).unhurried().witnessed());
    }

    /// Runs the job until its publish triggers the proxy's fault.
    fn run_into_fault(&self) -> Process {
        let mut process = self.job.spawn(UNTIL_IDLE);
        process.wait_for("the fault", || self.proxy.is_triggered());
        assert_eq!(self.job.committed(), 6, "the manifest comes first");
        process
    }

    fn killed_before_publishing() -> Self {
        let scene = Self::new();
        scene.proxy.hold(&["Produce"]);
        scene.run_into_fault().kill();
        scene.proxy.fix();
        assert_eq!(scene.output.read("read_uncommitted").len(), 3);
        scene
    }

    /// Runs the job until the broker has committed the transaction, and keeps the answer from reaching the job.
    fn run_past_commit(&self) -> Process {
        self.proxy.lose_answers(&["EndTxn"]);
        let process = self.run_into_fault();
        assert_eq!(self.output.messages().len(), 6);
        process
    }

    fn killed_after_committing() -> Self {
        let scene = Self::new();
        scene.run_past_commit().kill();
        scene.proxy.fix();
        scene
    }

    /// Resumes the job with a seventh record, and returns all the counts that consumers see.
    #[track_caller]
    fn resume(&self) -> Value {
        self.input.feed(0, ones(6..7));
        self.job.run(UNTIL_IDLE).succeeds();
        column(&self.output.rows(), "count")
    }
}

#[test]
fn a_kill_before_the_manifest_repeats_nothing() {
    let scene = Scene::new();
    let mut process = scene.job.spawn(&[]);
    wait_for_rows(&mut process, 3);
    process.kill();
    assert_eq!(scene.job.committed(), 3);
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn a_kill_after_the_manifest_loses_nothing() {
    assert_eq!(Scene::killed_before_publishing().resume(), counted_to(7));
}

#[test]
fn a_kill_in_the_middle_of_a_publish_shows_readers_none_of_it() {
    let scene = Scene::new();
    scene.proxy.hold(&["EndTxn"]);
    scene.run_into_fault().kill();
    scene.proxy.fix();
    assert_eq!((scene.output.read("read_uncommitted").len(), scene.output.read("read_committed").len()), (6, 3));
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn a_kill_after_the_commit_repeats_nothing() {
    assert_eq!(Scene::killed_after_committing().resume(), counted_to(7));
}

#[test]
fn a_change_of_the_brokers_address_after_a_kill_repeats_nothing() {
    let scene = Scene::killed_after_committing();
    scene.job.set_pipeline(totals().reading(&scene.input.line("")).writing(&scene.output.line("")).witnessed());
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn a_commit_whose_answer_is_lost_is_not_made_twice() {
    let scene = Scene::new();
    let process = scene.run_past_commit();
    scene.proxy.fix();
    process.wait().succeeds();
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn messages_whose_answer_is_lost_are_not_written_twice() {
    let scene = Scene::new();
    scene.proxy.lose_answers(&["Produce"]);
    let mut process = scene.run_into_fault();
    process.wait_for("the broker to take them", || scene.output.has_open_transaction());
    scene.proxy.fix();
    process.wait().succeeds();
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn a_publish_in_doubt_waits_to_be_told_to_publish() {
    let scene = Scene::killed_before_publishing();
    scene.output.forget_publishes();
    for _ in 0..2 {
        scene.job.run(UNTIL_IDLE).exits(1).says("if_unsure").says(&scene.output.name);
    }
    scene.set_sink(r#"if_unsure = "publish""#);
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn a_publish_in_doubt_waits_to_be_told_to_skip() {
    let scene = Scene::killed_after_committing();
    scene.output.forget_publishes();
    scene.job.run(UNTIL_IDLE).exits(1).says("if_unsure");
    scene.set_sink(r#"if_unsure = "skip""#);
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn skip_skips_nothing_that_is_known_to_be_unpublished() {
    let scene = Scene::killed_before_publishing();
    scene.set_sink(r#"if_unsure = "skip""#);
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn the_record_of_publishes_is_not_needed_after_a_clean_stop() {
    let scene = Scene::new();
    scene.output.forget_publishes();
    assert_eq!(scene.resume(), counted_to(7));
}

#[test]
fn a_kill_in_a_new_jobs_first_publish_leaves_no_doubt() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(totals().writing(&topic.line_through(&proxy, "")).unhurried());
    job.feed(ones(0..3));
    proxy.hold(&["Produce"]);
    let mut process = job.spawn(&[]);
    process.wait_for("the publish", || proxy.is_triggered());
    process.kill();
    proxy.fix();
    assert_eq!(job.committed(), 3);

    job.run(&[]).succeeds();
    assert_eq!(column(&topic.rows(), "count"), counted_to(3));
}

#[test]
fn totals_survive_random_kills_on_changing_workers() {
    const KILLS: i64 = 6;
    const ROUND: i64 = 5000;
    let (input, output, mut random) = (Topic::new(3), Topic::new(3), seeded());
    let job = Job::new(totals().reading(&input.line("")).writing(&output.line("")));
    let mut interrupted = 0;
    for kill in 0..KILLS {
        let before = job.committed();
        let mut process = job.spawn(&["--workers", &random.u32(1..=4).to_string()]);
        let mut feed = |times: std::ops::Range<i64>| {
            input.send(times.map(|time| Message::json(at(&(time % 50).to_string(), time)).to(random.i32(0..3))));
        };
        feed(kill * ROUND..kill * ROUND + ROUND / 2);
        process.wait_for("a checkpoint", || job.committed() > before);
        feed(kill * ROUND + ROUND / 2..(kill + 1) * ROUND);
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        process.kill();
        interrupted += usize::from(output.read("read_committed").len() < ((kill + 1) * ROUND) as usize);
    }
    assert!(interrupted > 0, "no kill cut work short");

    job.run(UNTIL_IDLE).succeeds();
    let rows = output.rows();
    for key in (0..50).map(|key| key.to_string()) {
        let counts: Value = rows.iter().filter(|row| row["key"] == key).map(|row| row["count"].clone()).collect();
        assert!(counts == counted_to(KILLS * ROUND / 50), "the counts of {key} are {counts}");
    }
}
