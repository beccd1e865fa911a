//! Savepoints, swaps, upgrades at a restart and the `state` commands, with what their tests share.

mod compatibility;
mod expiry;
mod importing;
mod inspecting;
mod refusals;
mod rehearsal;
mod restarts;
mod restoring;
mod savepoints;
mod swaps;
mod trials;

use std::fs;
use std::path::Path;
use std::time::Duration;

use tidemill_e2e::*;

use crate::fixtures::*;

fn followed(pipeline: Pipeline) -> Pipeline {
    pipeline.source("follow = true")
}

fn totals_v2() -> Pipeline {
    totals().operator(r#"module = "running-total-v2.wasm""#)
}

/// The probe, with these members in its config.
fn probe_with(config: &str) -> Pipeline {
    probe().operator(&format!("config = {{ {config} }}"))
}

/// Starts a job, and returns once commands can reach it. A job opens its socket before its first commit.
#[track_caller]
fn start(job: &Job, flags: &[&str]) -> Process {
    let last = || job.checkpoint().map(|checkpoint| checkpoint.id());
    let before = last();
    job.feed([]);
    let mut process = job.spawn(flags);
    process.wait_for("its first checkpoint", || last() != before);
    process
}

/// Feeds a running job, and waits until a checkpoint covers all of its input.
#[track_caller]
fn process_all(job: &Job, process: &mut Process, records: impl IntoIterator<Item = Value>) {
    job.feed(records);
    let fed = job.read("in.jsonl").lines().count() as u64;
    process.wait_for("the input to be committed", || job.committed() == fed);
}

/// A job that has read `records`, and stopped with its windows open.
#[track_caller]
fn idle_after(pipeline: Pipeline, records: impl IntoIterator<Item = Value>) -> Job {
    let job = Job::new(pipeline);
    job.feed(records);
    job.run(&["--until-idle"]).succeeds();
    job
}

/// Like the job above, but with a savepoint in `saved`.
#[track_caller]
fn saved_after(pipeline: Pipeline, records: impl IntoIterator<Item = Value>) -> Job {
    let job = idle_after(pipeline, records);
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    job
}

/// A new folder with a copy of the job's input, into which its savepoint `saved` is moved.
fn moved(job: &Job, pipeline: Pipeline) -> Job {
    let other = Job::new(pipeline);
    other.write("in.jsonl", job.read("in.jsonl"));
    fs::rename(job.path("saved"), other.path("saved")).unwrap();
    other
}

fn spawn_swap(job: &Job, flags: &[&str]) -> Process {
    Process::spawn(job.command(&[&["swap"], flags].concat()))
}

/// Swaps to `pipeline` with no trial.
#[track_caller]
fn swap_to(job: &Job, pipeline: Pipeline, flags: &[&str]) -> Outcome {
    job.set_pipeline(followed(pipeline));
    spawn_swap(job, &[&["--trial", "0s"], flags].concat()).wait()
}

/// Calls `feed` again and again until `command` ends.
#[track_caller]
fn keep_feeding(mut command: Process, mut feed: impl FnMut()) -> Outcome {
    wait_for("the command to end", || {
        feed();
        std::thread::sleep(Duration::from_millis(5));
        !command.is_running()
    });
    command.wait()
}

#[track_caller]
fn export(job: &Job, target: &str) -> Vec<Value> {
    job.tidemill(&["state", "export", target]).succeeds().rows()
}

/// Each file's name and bytes.
fn contents(job: &Job, folder: &str) -> Vec<(String, Vec<u8>)> {
    let read = |(name, _): (String, u64)| (name.clone(), fs::read(job.path(&name)).unwrap());
    job.files(folder).into_iter().map(read).collect()
}

/// The savepoints that upgrades took by themselves, oldest first.
fn automatic_savepoints(job: &Job) -> Vec<String> {
    let files = job.files(".tidemill/test/savepoints");
    files.iter().filter_map(|(name, _)| name.strip_suffix("/savepoint.json")).map(Into::into).collect()
}

/// The first file of the savepoint `saved` that has this extension.
fn saved_file(job: &Job, extension: &str) -> String {
    let mut names = job.files("saved").into_iter().map(|(name, _)| name);
    names.find(|name| Path::new(name).extension().is_some_and(|found| found == extension)).unwrap()
}

fn flip_a_bit(job: &Job, file: &str) {
    let mut bytes = fs::read(job.path(file)).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    job.write(file, bytes);
}

/// A probe that holds records for 100 ms, and has a TTL on its map.
fn holding() -> Pipeline {
    probe_with(r#"ttl = { map = { after = "1h" } }"#)
        .source(r#"time = { field = "ts", unit = "ms", max_delay = "100ms" }"#)
        .operator(r#"order = "event-time""#)
}

/// Leaves `holding` with every kind of state, a timer on each clock and a held record.
fn a_bit_of_everything() -> Vec<Value> {
    let reads = json!(["get", {"list_read": {}}, {"map_scan": {}}]);
    let writes = json!([
        {"put": {"n": 1.5, "tags": ["é", null]}},
        {"append": "x"}, {"append": "y"}, {"append": "z"},
        {"map_put": [-3, true]}, {"map_put": [["pair", 2], "p"]},
        {"set": {"at": 5000, "then": reads}},
        {"set": {"timer": "pa", "at": 9_000_000_000_000_i64}},
    ]);
    vec![script("a", 0, writes), script("b", 10, json!([{"put": 7}])), script("a", 200, reads)]
}
