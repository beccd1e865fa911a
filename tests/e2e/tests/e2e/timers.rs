//! Timers across stops and kills. The rules of their order are in the conformance cases.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use tidemill_e2e::*;

use crate::fixtures::*;

fn fired(job: &Job) -> usize {
    job.output().iter().filter(|row| row.get("timer").is_some()).count()
}

#[test]
fn a_wall_clock_timer_fires_and_is_published_with_no_more_input() {
    let job = Job::new(probe().source("follow = true"));
    job.feed([script("a", 0, json!([{"set": {"timer": "pa", "after": 300}}, "quiet"]))]);
    let mut process = job.spawn(&[]);
    process.wait_for("the timer", || fired(&job) > 0);
    process.kill();
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "timer"), json!(["pa"]));
}

#[test]
fn a_wall_clock_timer_that_came_due_while_the_job_was_down_fires_once() {
    // The timer must outlast the first run, so a slow machine gets a longer one.
    let set_but_not_fired = |millis: u64| {
        let job = Job::new(probe().source("follow = true"));
        job.feed([script("a", 0, json!([{"set": {"timer": "pa", "after": millis}}]))]);
        let mut process = job.spawn(&[]);
        process.wait_for("a checkpoint", || job.committed() == 1);
        process.stop().succeeds();
        (fired(&job) == 0).then_some((job, millis))
    };
    let (job, millis) = [1000, 5000, 30_000].into_iter().find_map(set_but_not_fired).unwrap();
    std::thread::sleep(Duration::from_millis(millis));

    let mut process = job.spawn(&[]);
    process.wait_for("the timer", || fired(&job) > 0);
    process.kill();
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(fired(&job), 1);
}

#[test]
fn a_wall_clock_timer_that_is_not_due_at_the_end_of_input_never_fires() {
    let job = Job::new(probe());
    job.feed([script("a", 0, json!([{"set": {"timer": "pa", "after": 3_600_000}}, {"set": {"at": 5}}, "quiet"]))]);
    job.run(&[]).succeeds().says("finished");
    assert_eq!(column(&job.output(), "timer"), json!(["a"]));
}

#[test]
fn a_flood_of_timers_killed_midway_fires_each_once_in_order() {
    const KEYS: usize = 200;
    const EACH: usize = 1000;
    let job = Job::new(probe().table("sinks.tap", "inputs = [\"op\"]\npath = \"-\""));
    let set = json!([{"set": {"at": 1, "count": EACH}}, "quiet"]);
    job.feed((0..KEYS).rev().map(|key| script(&format!("{key:03}"), 0, set.clone())));
    job.feed([script("last", 1_000_000, json!(["quiet"]))]);

    // The job blocks until its standard output is read, so the kill lands during the flood of timers.
    let (process, pipe) = Process::spawn_piped(job.command(&["run", "--memory", "16MiB", "--workers", "3"]));
    let mut tap = BufReader::new(pipe).lines();
    assert!(tap.nth(KEYS * EACH / 2).is_some());
    process.kill();
    assert!((1..KEYS * EACH).contains(&job.read("out.jsonl").lines().count()), "no checkpoint fell in the flood");

    job.run(&["--memory", "16MiB", "--workers", "2"]).succeeds();
    let output = job.output();
    assert_eq!(output.len(), KEYS * EACH);
    for (index, row) in output.iter().enumerate() {
        assert_eq!((&row["time"], &row["key"]), (&json!(1 + index / KEYS), &json!(format!("{:03}", index % KEYS))));
    }
}
