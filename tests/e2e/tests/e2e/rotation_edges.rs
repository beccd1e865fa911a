//! Rotations that the job sees only in part, and files whose names only look like those of rotated files.

use std::fs;
use std::io::Write;

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

fn copying(path: &str) -> Pipeline {
    Pipeline::direct().source(&format!("path = {path:?}"))
}

fn following(path: &str) -> Job {
    Job::new(copying(path).source("follow = true"))
}

fn rename(job: &Job, from: &str, to: &str) {
    fs::rename(job.path(from), job.path(to)).unwrap();
}

fn compress(job: &Job, from: &str, to: &str) {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(job.read(from).as_bytes()).unwrap();
    job.replace(to, packer.finish().unwrap());
    fs::remove_file(job.path(from)).unwrap();
}

/// Asserts that the output has each record once, in any order.
#[track_caller]
fn assert_has_each_once(job: &Job, records: i64) {
    let mut times: Vec<_> = job.output().iter().map(|row| row["ts"].as_i64().unwrap()).collect();
    times.sort_unstable();
    assert_eq!(times, Vec::from_iter(0..records));
}

#[track_caller]
fn ends_with(job: &Job, mut process: Process, records: i64) {
    process.wait_for("the records", || job.output().len() >= records as usize);
    process.stop().succeeds();
    job.run(UNTIL_IDLE).succeeds();
    assert_has_each_once(job, records);
}

#[test]
fn a_file_that_is_compressed_before_any_of_it_is_committed_is_read_from_the_copy() {
    let pipeline = copying("app.log").source("follow = true");
    let job = Job::new(pipeline.clone().table("checkpoints", "interval = \"1h\""));
    job.feed_to("app.log", ones(0..3));
    let mut process = job.spawn(&[]);
    process.wait_for("its claim", || job.checkpoint().is_some());
    drop(process);
    compress(&job, "app.log", "app.log.1.gz");
    let packed = fs::File::options().write(true).open(job.path("app.log.1.gz")).unwrap();
    packed.set_modified(job.path("pipeline.toml").metadata().unwrap().modified().unwrap()).unwrap();
    job.feed_to("app.log", ones(3..6));
    job.run(UNTIL_IDLE).succeeds();
    assert_has_each_once(&job, 6);
}

#[test]
fn the_rest_of_a_dated_log_is_read_after_it_is_compressed_under_its_own_name() {
    let job = following("in/app-*.log");
    job.feed_to("in/app-2024-03-01.log", ones(0..3));
    job.run(UNTIL_IDLE).succeeds();
    job.feed_to("in/app-2024-03-01.log", ones(3..6));
    compress(&job, "in/app-2024-03-01.log", "in/app-2024-03-01.log.gz");
    job.feed_to("in/app-2024-03-02.log", ones(6..9));
    for _ in 0..2 {
        job.run(UNTIL_IDLE).succeeds();
        assert_has_each_once(&job, 9);
    }
}

#[test]
fn a_glob_over_all_rotations_needs_no_follow() {
    let job = Job::new(copying("in/app.log*"));
    let run_with = |night: i64| {
        job.feed_to("in/app.log", ones(night * 3..night * 3 + 3));
        job.run(UNTIL_IDLE).succeeds();
        assert_has_each_once(&job, night * 3 + 3);
    };
    run_with(0);
    rename(&job, "in/app.log", "in/app.log.1");
    run_with(1);
    compress(&job, "in/app.log.1", "in/app.log.2.gz");
    compress(&job, "in/app.log", "in/app.log.1.gz");
    run_with(2);
    run_with(3);
}

#[test]
fn another_programs_log_is_no_rotation() {
    let job = following("access.log");
    job.feed_to("access.log", ones(0..3));
    job.run(UNTIL_IDLE).succeeds();
    for other in ["access-8080.log", "access_2fa.log", "access-2.log"] {
        job.feed_to(other, ones(100..103));
    }
    rename(&job, "access.log", "access.log.1");
    job.feed_to("access.log", ones(3..6));
    job.run(UNTIL_IDLE).succeeds();
    assert_has_each_once(&job, 6);
}

#[test]
fn a_log_that_only_starts_like_its_neighbour_is_no_copy() {
    let job = following("in/*.log");
    job.feed_to("in/worker.log", ones(0..1));
    job.run(UNTIL_IDLE).succeeds();
    job.feed_to("in/worker-2.log", ones(0..3));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "ts"), json!([0, 0, 1, 2]));
}

#[test]
fn an_empty_file_that_is_filled_copied_and_truncated_between_two_looks_is_read_from_the_copy() {
    let job = following("in.jsonl");
    job.write("in.jsonl", "");
    let mut process = job.spawn(&[]);
    process.wait_for("its claim", || job.checkpoint().is_some());
    // A file's creation time is only precise to a few milliseconds.
    std::thread::sleep(std::time::Duration::from_millis(50));
    job.feed_to("in.jsonl.1", ones(0..3));
    ends_with(&job, process, 3);
}

#[test]
fn an_editors_backup_within_the_glob_is_not_read() {
    let job = following("in.jsonl*");
    job.feed(ones(0..3));
    let mut process = job.spawn(&[]);
    process.wait_for("the records", || job.output().len() == 3);
    rename(&job, "in.jsonl", "in.jsonl.bak");
    job.replace("in.jsonl", lines(ones(0..4)));
    ends_with(&job, process, 4);
}

#[test]
fn a_short_log_that_is_rotated_into_another_folder_may_share_a_line_with_the_next() {
    let job = following("in.jsonl");
    job.feed(ones(0..2));
    job.write("old/keep", "");
    let mut process = job.spawn(&[]);
    process.wait_for("the records", || job.output().len() == 2);
    rename(&job, "in.jsonl", "old/in.jsonl.1");
    job.feed(ones(0..1).chain(ones(2..3)));
    process.wait_for("the records", || job.output().len() == 4);
    process.stop().succeeds();
}
