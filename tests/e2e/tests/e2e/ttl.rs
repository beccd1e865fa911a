//! Expired state is invisible, and leaves the disk. What reads see is in the conformance cases.

use std::time::Duration;

use tidemill_e2e::*;

use crate::fixtures::*;

const VALUE_BYTES: usize = 500;

fn expiring(after: &str, clock: &str) -> Pipeline {
    let ttl = format!("{{ after = {after:?}, clock = {clock:?} }}");
    probe().operator(&format!("config = {{ ttl = {{ value = {ttl}, list = {ttl}, map = {ttl} }} }}"))
}

/// A new key for each time, with a value, a list element or a map entry.
fn new_keys(random: &mut fastrand::Rng, times: std::ops::Range<i64>) -> Vec<Value> {
    let record = |time: i64| {
        let value = noise(random, VALUE_BYTES);
        let writes = [json!({"put": value}), json!({"append": value}), json!({"map_put": [1, value]})];
        script(&format!("key-{time}"), time, json!([writes[time as usize % 3], "quiet"]))
    };
    times.map(record).collect()
}

fn table_bytes(job: &Job, folder: &str) -> u64 {
    let files = job.files(&format!(".tidemill/test/{folder}"));
    files.iter().filter(|(name, _)| name.ends_with(".sst")).map(|(_, bytes)| bytes).sum()
}

/// Restores the job, and follows its input until almost no state is stored.
fn wait_until_swept(job: &Job, pipeline: Pipeline, written: u64) {
    job.set_pipeline(pipeline.source("follow = true"));
    let mut process = job.spawn(&[]);
    process.wait_to_say("resuming");
    process.wait_for("a checkpoint without it", || job.checkpoint().unwrap().state_bytes() < written / 10);
    process.wait_for("it to leave the local disk", || table_bytes(job, "scratch") < written / 10);
    process.stop().succeeds();
    assert!(table_bytes(job, "checkpoints") < written / 10, "{:?}", job.stored(".sst"));
}

#[test]
fn restored_state_that_is_never_touched_again_leaves_the_disk_on_the_event_clock() {
    let pipeline = expiring("1h", "event-time");
    let job = Job::new(&pipeline);
    job.feed(new_keys(&mut seeded(), 0..3000));
    job.run(&["--until-idle"]).succeeds();
    let written = job.checkpoint().unwrap().state_bytes();
    assert!(written > 3000 * VALUE_BYTES as u64 / 2);

    job.feed([at("other", 7_200_000)]);
    wait_until_swept(&job, pipeline, written);
}

#[test]
fn restored_state_that_is_never_touched_again_leaves_the_disk_on_the_wall_clock() {
    // The state must outlast the first run, so a slow machine gets a longer TTL.
    let stored = |after: &str| {
        let pipeline = expiring(after, "processing-time");
        let job = Job::new(&pipeline);
        job.feed(new_keys(&mut seeded(), 0..1000));
        job.run(&["--until-idle"]).succeeds();
        let written = job.checkpoint().unwrap().state_bytes();
        (written > 1000 * VALUE_BYTES as u64 / 2).then_some((job, pipeline, written))
    };
    let (job, pipeline, written) = ["2s", "30s"].into_iter().find_map(stored).unwrap();
    wait_until_swept(&job, pipeline, written);
}

#[test]
fn state_levels_off_under_an_endless_stream_of_new_keys() {
    const ROUNDS: i64 = 20;
    const KEYS: i64 = 1000;
    let (job, mut random) = (Job::new(expiring("1s", "event-time").source("follow = true")), seeded());
    job.feed([]);
    let mut process = job.spawn(&["--memory", "16MiB"]);
    // Only one round's keys are unexpired at a time.
    let alive = KEYS as u64 * VALUE_BYTES as u64;
    for round in 1..=ROUNDS {
        job.feed(new_keys(&mut random, (round - 1) * KEYS..round * KEYS));
        process.wait_for("the round", || job.committed() == (round * KEYS) as u64);
        process.wait_for("expired state to go", || job.checkpoint().unwrap().state_bytes() < 4 * alive);
    }
    process.stop().succeeds();
    let stored = table_bytes(&job, "checkpoints");
    assert!((alive / 2..8 * alive).contains(&stored), "{stored} bytes are stored");
}

#[test]
fn an_entry_expires_on_the_wall_clock_while_the_job_is_down() {
    for (after, expected) in [("1h", json!([7])), ("200ms", json!([null]))] {
        let job = Job::new(expiring(after, "processing-time"));
        job.feed([script("a", 0, json!([{"put": 7}, "quiet"]))]);
        job.run(&["--until-idle"]).succeeds();
        std::thread::sleep(Duration::from_millis(200));
        job.feed([script("a", 0, json!(["get"]))]);
        job.run(&[]).succeeds();
        assert_eq!(column(&job.output(), "read.0"), expected, "{after}");
    }
}

#[test]
fn the_pipeline_file_overrides_a_declared_ttl_and_expiry_survives_a_restart() {
    let job = Job::new(expiring("1h", "event-time").operator(r#"ttl = { value = "10ms" }"#));
    job.feed([script("a", 0, json!([{"put": 1}, {"map_put": [0, 2]}, "quiet"]))]);
    job.run(&["--until-idle"]).succeeds();
    job.feed([9, 10].map(|time| script("a", time, json!(["get", {"map_get": 0}]))));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "read"), json!([[1, 2], [null, 2]]));
}
