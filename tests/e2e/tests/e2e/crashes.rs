//! Exactly once and repeatable: neither kills, workers nor memory change a byte of the output.

use std::collections::HashMap;
use std::time::Duration;

use tidemill_e2e::*;

use crate::fixtures::*;

const FILES: [&str; 2] = ["out.jsonl", "dead.jsonl"];
const SMALL: [&str; 2] = ["--memory", "16MiB"];
const KILLS: usize = 8;

fn orders(random: &mut fastrand::Rng, count: i64) -> Vec<Value> {
    (0..count).map(|time| json!({"k": random.u32(..5000), "ts": time, "n": random.i64(-50..1000)})).collect()
}

/// Counts by key, then sums those by group. Open windows outgrow the smallest budget.
fn two_stages() -> Pipeline {
    Pipeline::of("window")
        .source(r#"time = { field = "ts", unit = "ms", max_delay = "50ms" }"#)
        .operator(r#"config = { kind = "tumbling", size = "25s", aggregates = { n = "count", s = "sum(n)" } }"#)
        .table(
            "operators.groups",
            r#"module = "window.wasm"
            inputs = ["op"]
            key = "s"
            config = { kind = "sliding", size = "50s", slide = "25s", aggregates = { records = "sum(n)" } }"#,
        )
        .sink(r#"inputs = ["op", "groups"]"#)
}

/// Long keys, a little disorder, and now and then a record that fails in each possible place.
fn rough_input(random: &mut fastrand::Rng, count: i64) -> String {
    let line = |time: i64| {
        let key = format!("{:0200}", random.u32(..30_000));
        match random.u32(..400) {
            0 => "{\"k\": torn\n".into(),
            1 => lines([json!({"ts": time, "n": 1})]),
            2 => lines([json!({"k": key, "ts": time, "n": "many"})]),
            3 => lines([json!({"k": key, "ts": time - 30_000, "n": 1})]),
            _ => lines([json!({"k": key, "ts": time - random.i64(0..50), "n": random.u32(..100)})]),
        }
    };
    (0..count).map(line).collect()
}

/// Kills a job repeatedly, each time later in its input, and then lets it finish. Returns a job that ran with no kills.
///
/// The input is followed and grows between kills, so a kill lands however fast the machine is.
fn survives_kills(pipeline: Pipeline, input: &str, flags: &[&str], random: &mut fastrand::Rng) -> Job {
    let clean = Job::new(&pipeline);
    clean.write("in.jsonl", input);
    clean.run(&[]).succeeds();
    let expected = FILES.map(|file| clean.read(file));

    let job = Job::new(pipeline.clone().source("follow = true"));
    let (mut pieces, mut interrupted) = (input.as_bytes().chunks(input.len().div_ceil(KILLS + 1)), 0);
    for (kill, piece) in pieces.by_ref().take(KILLS).enumerate() {
        job.append("in.jsonl", piece);
        let (before, workers) = (job.committed(), random.u32(1..=5).to_string());
        let mut process = job.spawn(&[flags, &["--workers", &workers]].concat());
        // The other kills land during start-up, recovery and the first steps.
        if kill % 2 == 0 {
            process.wait_for("a checkpoint", || job.committed() > before);
        }
        std::thread::sleep(Duration::from_millis(random.u64(..if kill % 2 == 0 { 40 } else { 50 * kill as u64 })));
        process.kill();
        interrupted += usize::from(job.committed() < job.read("in.jsonl").matches('\n').count() as u64);
        for (file, expected) in FILES.iter().zip(&expected) {
            assert!(expected.starts_with(&job.read(file)), "after kill {kill}, {file} is not a prefix");
        }
    }
    assert!(interrupted > 0, "no kill cut work short");

    job.append("in.jsonl", pieces.next().unwrap());
    job.set_pipeline(pipeline);
    job.run(flags).succeeds().says("resuming");
    for (file, expected) in FILES.iter().zip(&expected) {
        assert_same_bytes(&job.read(file), expected, file);
    }
    clean
}

#[test]
fn running_totals_survive_kills_on_changing_workers() {
    let mut random = seeded();
    let orders = orders(&mut random, 150_000);
    let clean = survives_kills(totals(), &lines(orders.clone()), &[], &mut random);

    let mut sums = HashMap::new();
    let total = |order: &Value| {
        let sum = sums.entry(order["k"].to_string()).or_insert(0);
        *sum += order["n"].as_i64().unwrap();
        *sum
    };
    assert!(column(&clean.output(), "total") == orders.iter().map(total).collect::<Value>());
}

#[test]
fn spilled_windows_and_dead_letters_survive_kills() {
    let mut random = seeded();
    let clean = survives_kills(two_stages(), &rough_input(&mut random, 60_000), &SMALL, &mut random);

    let dead = clean.read("dead.jsonl");
    for cause in ["not JSON", "key field", "many", "late"] {
        assert!(dead.contains(cause), "no dead letter says {cause:?}");
    }
    // Each record that is not a dead letter counts in two of the second stage's windows.
    let counted: u64 = clean.output().iter().filter_map(|row| row["records"].as_u64()).sum();
    assert_eq!(counted, 2 * (60_000 - dead.lines().count() as u64));
}

#[test]
fn workers_and_memory_change_no_byte() {
    let job = Job::new(two_stages());
    job.write("in.jsonl", rough_input(&mut seeded(), 30_000));
    job.run(&["--workers", "1"]).succeeds();
    let expected = FILES.map(|file| job.read(file));
    assert!(expected.iter().all(|text| !text.is_empty()));

    for (workers, memory) in [("1", "16MiB"), ("2", "1GiB"), ("7", "24MiB")] {
        job.run(&["--fresh", "--workers", workers, "--memory", memory]).succeeds();
        for (file, expected) in FILES.iter().zip(&expected) {
            assert_same_bytes(&job.read(file), expected, &format!("{file} on {workers} workers in {memory}"));
        }
    }
}

#[test]
fn state_that_reached_the_disk_but_no_checkpoint_is_forgotten() {
    let pipeline = probe().operator(r#"config = { on_record = [{ add = 1 }] }"#);
    let job = Job::new(pipeline.clone().source("follow = true").table("checkpoints", r#"interval = "1h""#));
    job.feed([at("a", 0)]);
    job.run(&["--until-idle"]).succeeds();

    let (mut random, tables) = (seeded(), job.checkpoint().unwrap().tables().len());
    let filler = |key: i64| script(&key.to_string(), 1, json!([{"put": noise(&mut random, 4000)}, "quiet"]));
    job.feed([at("a", 1)].into_iter().chain((0..4000).map(filler)).chain([at("a", 2)]));
    let mut process = job.spawn(&SMALL);
    let local = || job.files(".tidemill/test/scratch").iter().filter(|(name, _)| name.ends_with(".sst")).count();
    process.wait_for("state to spill", || local() > tables);
    process.kill();
    assert_eq!(job.committed(), 1);

    job.set_pipeline(pipeline);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "read.0"), counted_to(3));
}

#[test]
fn at_least_once_publishes_before_the_checkpoint_and_repeats_after_a_kill() {
    let pipeline = totals().sink(r#"delivery = "at-least-once""#).table("checkpoints", r#"interval = "1h""#);
    let job = Job::new(pipeline.clone().source("follow = true"));
    job.feed(ones(0..3));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 3);
    process.kill();
    assert_eq!(job.committed(), 0);

    job.set_pipeline(pipeline);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), json!([1, 2, 3, 1, 2, 3]));
}

#[test]
fn exactly_once_publishes_nothing_before_the_checkpoint() {
    let job = Job::new(
        totals()
            .source("follow = true")
            .table("sinks.early", "inputs = [\"op\"]\npath = \"-\"")
            .table("checkpoints", r#"interval = "1h""#),
    );
    job.feed(ones(0..3));
    let mut process = job.spawn(&[]);
    wait_for("the records to be processed", || process.stdout().lines().count() == 3 || !process.is_running());
    assert_eq!(job.read("out.jsonl"), "");
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}
