//! Followed files that are rotated, while the job runs and while it is stopped, and files that appear.

use std::fs::{self, File};
use std::io::Write;

use tidemill_e2e::*;

use crate::fixtures::*;

/// Copies its input through, so that the output shows each line that was read.
fn following(path: &str) -> Pipeline {
    totals()
        .source(&format!(
            "path = {path:?}\nfollow = true\ntime = {{ field = \"ts\", unit = \"ms\", max_delay = \"1h\" }}"
        ))
        .sink("inputs = [\"in\"]")
}

#[track_caller]
fn reads(job: &Job, process: &mut Process, records: i64) {
    process.wait_for("the records", || job.output().len() >= records as usize);
    assert_eq!(column(&job.output(), "ts"), (0..records).collect::<Value>());
}

/// Stops the job and checks its output. Also checks that a restart finds nothing more to read.
#[track_caller]
fn ends_with(job: &Job, process: Process, records: i64) {
    process.stop().succeeds().says("0 dead");
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "ts"), (0..records).collect::<Value>());
}

fn rotate(job: &Job, how: &str) {
    let path = |number: u32| job.path(&format!("in.jsonl.{number}"));
    (1..4).rev().for_each(|number| drop(fs::rename(path(number), path(number + 1))));
    match how {
        "rename" => fs::rename(job.path("in.jsonl"), path(1)).unwrap(),
        "delete" => fs::remove_file(job.path("in.jsonl")).unwrap(),
        _ => {
            fs::copy(job.path("in.jsonl"), path(1)).unwrap();
            job.write("in.jsonl", "");
        }
    }
}

#[test]
fn lines_written_just_before_a_rotation_are_read_once() {
    for (path, how) in [
        ("in.jsonl", "rename"),
        ("in.jsonl", "delete"),
        ("in.jsonl", "copy"),
        ("in.jsonl*", "rename"),
        ("in.jsonl*", "copy"),
    ] {
        println!("{path} by {how}");
        let job = Job::new(following(path));
        job.feed(ones(0..3));
        let mut process = job.spawn(&[]);
        for start in [3, 9, 15] {
            reads(&job, &mut process, start);
            process.signal(Signal::SIGSTOP);
            job.feed(ones(start..start + 2));
            rotate(&job, how);
            job.feed(ones(start + 2..start + 6));
            process.signal(Signal::SIGCONT);
        }
        reads(&job, &mut process, 21);
        ends_with(&job, process, 21);
    }
}

#[test]
fn a_file_that_is_truncated_and_rewritten_between_two_looks_gives_each_new_line_once() {
    for new in [1, 3, 9] {
        let job = Job::new(following("in.jsonl"));
        job.feed(ones(0..3));
        job.append("in.jsonl", r#"{"k": "cut"#);
        let mut process = job.spawn(&[]);
        reads(&job, &mut process, 3);
        process.signal(Signal::SIGSTOP);
        job.write("in.jsonl", lines(ones(3..3 + new)));
        process.signal(Signal::SIGCONT);
        reads(&job, &mut process, 3 + new);
        ends_with(&job, process, 3 + new);
    }
}

#[test]
fn a_writer_that_has_not_reopened_its_file_is_still_read() {
    let job = Job::new(following("in.jsonl"));
    job.feed(ones(0..1));
    let (mut process, mut writer) = (job.spawn(&[]), File::options().append(true).open(job.path("in.jsonl")).unwrap());
    reads(&job, &mut process, 1);
    rotate(&job, "rename");
    job.feed(ones(1..2));
    reads(&job, &mut process, 2);
    writer.write_all(lines(ones(2..3)).as_bytes()).unwrap();
    reads(&job, &mut process, 3);
}

#[test]
fn rotations_while_the_job_is_stopped_lose_and_repeat_nothing() {
    for (path, how) in [("in.jsonl", "rename"), ("in.jsonl", "copy"), ("in.jsonl*", "rename")] {
        println!("{path} by {how}");
        let job = Job::new(following(path));
        job.feed(ones(0..2));
        for start in [2, 8] {
            job.run(&["--until-idle"]).succeeds();
            for start in [start, start + 2] {
                job.feed(ones(start..start + 2));
                rotate(&job, how);
                // Rotated files are ordered by their timestamps, which are only as precise as the kernel's tick.
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            job.feed(ones(start + 4..start + 6));
        }
        job.run(&["--until-idle"]).succeeds();
        assert_eq!(column(&job.output(), "ts"), (0..14).collect::<Value>());
    }
}

#[test]
fn a_file_that_was_empty_at_a_stop_is_read_after_it_has_been_filled_and_rotated() {
    for how in ["rename", "copy"] {
        let job = Job::new(following("in.jsonl"));
        job.feed(ones(0..2));
        job.run(&["--until-idle"]).succeeds();
        rotate(&job, how);
        job.feed([]);
        job.run(&["--until-idle"]).succeeds();
        job.run(&["--until-idle"]).succeeds();
        job.feed(ones(2..4));
        rotate(&job, how);
        job.feed(ones(4..6));
        job.run(&["--until-idle"]).succeeds();
        assert_eq!(column(&job.output(), "ts"), (0..6).collect::<Value>(), "by {how}");
    }
}

#[test]
fn a_copy_that_lacks_the_last_lines_is_not_read_again() {
    let job = Job::new(following("in.jsonl*"));
    job.feed(ones(0..4));
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 4);
    process.signal(Signal::SIGSTOP);
    job.write("in.jsonl.1", lines(ones(0..3)));
    job.write("in.jsonl", lines(ones(4..6)));
    process.signal(Signal::SIGCONT);
    let names = || job.checkpoint().unwrap().manifest["snapshot"]["partitions"].to_string();
    process.wait_for("the copy to be known", || names().contains("in.jsonl.1"));
    ends_with(&job, process, 6);
}

#[test]
fn a_longer_version_that_takes_a_files_place_goes_on_from_it() {
    let job = Job::new(following("in.jsonl"));
    job.feed(ones(0..3));
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 3);
    job.feed_to(".new", ones(0..5));
    fs::rename(job.path(".new"), job.path("in.jsonl")).unwrap();
    reads(&job, &mut process, 5);
    ends_with(&job, process, 5);
}

#[test]
fn a_file_that_was_rotated_and_compressed_is_read_to_its_end() {
    let job = Job::new(following("in.jsonl"));
    job.feed(ones(0..2));
    job.run(&["--until-idle"]).succeeds();
    job.write("in.jsonl.1.zst", zstd::encode_all(lines(ones(0..4)).as_bytes(), 1).unwrap());
    job.write("in.jsonl", lines(ones(4..6)));
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "ts"), (0..6).collect::<Value>());
}

#[test]
fn a_file_that_went_while_the_job_was_stopped_is_named_until_the_loss_is_accepted() {
    for pipeline in [following("in.jsonl"), following("in.jsonl").without("sources.in", "follow")] {
        let job = Job::new(&pipeline);
        job.feed(ones(0..3));
        job.run(&["--until-idle"]).succeeds();
        job.write("in.jsonl", lines(ones(3..8)));
        job.run(&["--until-idle"]).exits(1).says("in.jsonl").says("`skip_lost = true`");
        job.set_pipeline(pipeline.source("skip_lost = true"));
        job.run(&["--until-idle"]).succeeds().says("going on without it");
        assert_eq!(column(&job.output(), "ts"), (0..8).collect::<Value>());
    }
}

#[test]
fn new_files_of_a_glob_are_picked_up_and_deleted_ones_forgotten() {
    let job = Job::new(following("logs/*.csv"));
    let mut process = job.spawn(&[]);
    process.wait_to_say("waiting for one to appear");
    for (file, text) in [("logs/b.csv", "k,ts,n\na,0,1\n"), ("logs/a.csv", "ts;k;n\n1;a;1\n")] {
        let before = job.output().len();
        job.write(file, text);
        process.wait_for("the new file", || job.output().len() > before);
    }
    fs::remove_file(job.path("logs/b.csv")).unwrap();
    let partitions = || job.checkpoint().unwrap().manifest["snapshot"]["partitions"].as_array().unwrap().len();
    process.wait_for("the deleted file to be forgotten", || partitions() == 1);
    process.kill();
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "ts"), json!(["0", "1"]));
}
