//! Recognising a file, and the position in it, after edits, rewrites, renames and deletions.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::time::Duration;

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

fn copying(path: &str) -> Pipeline {
    Pipeline::direct().source(&format!("path = {path:?}"))
}

fn following(path: &str) -> Pipeline {
    copying(path).source("follow = true")
}

fn times(job: &Job) -> Value {
    column(&job.output(), "ts")
}

#[track_caller]
fn reads(job: &Job, process: &mut Process, records: i64) {
    process.wait_for("the records", || job.output().len() >= records as usize);
    assert_eq!(times(job), (0..records).collect::<Value>());
}

/// A hundred records, of which one may have another `n`.
fn hundred(edited: i64, n: i64) -> String {
    lines((0..100).map(|time| json!({"k": "a", "ts": time, "n": if time == edited { n } else { 1 }})))
}

fn edit_in_place(job: &Job, file: &str, text: &str) {
    File::options().write(true).open(job.path(file)).unwrap().write_all(text.as_bytes()).unwrap();
}

#[test]
fn an_edit_of_a_followed_file_stops_the_job_however_it_is_saved() {
    let with_backup = |job: &Job, file: &str, text: &str| {
        fs::rename(job.path(file), job.path("in.jsonl.bak")).unwrap();
        job.write(file, text);
    };
    let ways: [fn(&Job, &str, &str); 4] = [
        |job, file, text| job.replace(file, text),
        |job, file, text| job.write(file, text),
        edit_in_place,
        with_backup,
    ];
    for (way, save) in ways.into_iter().enumerate() {
        for (line, n) in [(0, 22), (50, 7)] {
            println!("way {way}, line {line}");
            let job = Job::new(following("in.jsonl"));
            job.write("in.jsonl", hundred(0, 1));
            let mut process = job.spawn(&[]);
            reads(&job, &mut process, 100);
            save(&job, "in.jsonl", &hundred(line, n));
            process.wait().exits(1).says("in.jsonl has been edited");
            job.run(UNTIL_IDLE).exits(1).says("in.jsonl");

            job.replace("in.jsonl", hundred(0, 1) + &lines(ones(100..101)));
            drop(fs::remove_file(job.path("in.jsonl.bak")));
            job.run(UNTIL_IDLE).succeeds();
            assert_eq!(times(&job), (0..101).collect::<Value>());
        }
    }
}

#[test]
fn a_followed_file_that_is_slowly_overwritten_with_its_old_lines_and_more_is_read_on() {
    for path in ["in.jsonl", "in*.jsonl"] {
        let job = Job::new(following(path));
        job.feed(ones(0..50));
        let mut process = job.spawn(&[]);
        reads(&job, &mut process, 50);
        job.write("in.jsonl", "");
        for start in [0, 20, 40] {
            std::thread::sleep(Duration::from_millis(400));
            job.feed(ones(start..start + 20));
        }
        reads(&job, &mut process, 60);
        process.kill();
        job.run(UNTIL_IDLE).succeeds();
        assert_eq!(times(&job), (0..60).collect::<Value>());
    }
}

#[test]
fn an_edit_of_the_same_length_between_runs_is_noticed_even_if_the_time_is_put_back() {
    let job = Job::new(copying("in.jsonl"));
    job.write("in.jsonl", hundred(0, 1));
    job.run(UNTIL_IDLE).succeeds();
    let modified = job.path("in.jsonl").metadata().unwrap().modified().unwrap();
    edit_in_place(&job, "in.jsonl", &hundred(50, 7));
    File::options().write(true).open(job.path("in.jsonl")).unwrap().set_modified(modified).unwrap();
    job.run(UNTIL_IDLE).exits(1).says("in.jsonl has been edited");
}

#[test]
fn an_unchanged_file_is_not_read_again() {
    let job = Job::new(following("in.jsonl"));
    job.feed((0..40).map(|time| json!({"ts": time, "pad": "x".repeat(1 << 20)})));
    job.run(UNTIL_IDLE).succeeds();
    let mut process = job.spawn(&[]);
    process.wait_to_say("resuming");
    let counts = fs::read_to_string(format!("/proc/{}/io", process.id())).unwrap();
    let bytes_read: u64 = counts.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap();
    assert!(bytes_read < 10 << 20, "it read {bytes_read} bytes");
}

#[test]
fn a_file_keeps_its_position_when_its_source_is_renamed_and_its_path_respelt() {
    let job = Job::new(copying("in.jsonl"));
    job.feed(ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    let respelt = copying(job.path("in.jsonl").to_str().unwrap()).to_string();
    job.set_pipeline(respelt.replace("sources.in", "sources.events").replace("[\"in\"]", "[\"events\"]"));
    for end in [3, 4] {
        job.feed(ones(end - 1..end));
        job.run(UNTIL_IDLE).succeeds();
        assert_eq!(times(&job), (0..end).collect::<Value>());
    }
}

#[test]
fn a_file_that_is_renamed_or_compressed_within_a_glob_is_not_read_again() {
    let job = Job::new(copying("in/*"));
    job.feed_to("in/today.jsonl", ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    fs::rename(job.path("in/today.jsonl"), job.path("in/monday.jsonl")).unwrap();
    job.feed_to("in/today.jsonl", ones(2..4));
    job.run(UNTIL_IDLE).succeeds();
    job.write("in/monday.jsonl.zst", zstd::encode_all(lines(ones(0..2)).as_bytes(), 1).unwrap());
    fs::remove_file(job.path("in/monday.jsonl")).unwrap();
    job.run(UNTIL_IDLE).succeeds();
    job.run(&[]).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2, 3]));
}

#[test]
fn a_writer_that_adds_to_the_renamed_file_much_later_is_read_also_after_a_restart() {
    let job = Job::new(following("in.jsonl"));
    job.feed(ones(0..1));
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 1);
    fs::rename(job.path("in.jsonl"), job.path("in.jsonl.1")).unwrap();
    job.feed(ones(1..2));
    std::thread::sleep(Duration::from_secs(8));
    job.feed_to("in.jsonl.1", ones(2..3));
    reads(&job, &mut process, 3);
    process.stop().succeeds();
    job.feed_to("in.jsonl.1", ones(3..4));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2, 3]));
}

#[test]
fn rotations_that_are_numbered_before_the_extension_or_compressed_unseen_are_read() {
    let job = Job::new(following("app.log"));
    job.feed_to("app.log", ones(0..1));
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 1);
    process.signal(Signal::SIGSTOP);
    job.feed_to("app.log", ones(1..2));
    fs::rename(job.path("app.log"), job.path("app.3.log")).unwrap();
    // Rotated files are ordered by their timestamps, which are only as precise as the kernel's tick.
    std::thread::sleep(Duration::from_millis(20));
    job.write("app.2.log.zst", zstd::encode_all(lines(ones(2..3)).as_bytes(), 1).unwrap());
    job.feed_to("app.1.log", ones(3..4));
    job.feed_to("app.log", ones(4..5));
    process.signal(Signal::SIGCONT);
    reads(&job, &mut process, 5);
    process.stop().succeeds();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output().len(), 5);
}

#[test]
fn the_line_after_the_hole_that_copytruncate_leaves_is_read() {
    let job = Job::new(following("in.jsonl"));
    job.feed(ones(0..3));
    let (mut process, mut writer) = (job.spawn(&[]), File::options().write(true).open(job.path("in.jsonl")).unwrap());
    writer.seek(SeekFrom::End(0)).unwrap();
    reads(&job, &mut process, 3);
    fs::copy(job.path("in.jsonl"), job.path("in.jsonl.1")).unwrap();
    writer.set_len(0).unwrap();
    writer.write_all(lines(ones(3..5)).as_bytes()).unwrap();
    reads(&job, &mut process, 5);
    process.stop().succeeds().says("0 dead");
    writer.write_all(lines(ones(5..6)).as_bytes()).unwrap();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), (0..6).collect::<Value>());
}

#[test]
fn a_last_line_with_no_break_is_read_once_the_file_is_idle_and_may_not_go_on() {
    let job = Job::new(totals().source("path = \"in.csv\""));
    job.write("in.csv", "k,ts,n\na,0,1\na,1,2");
    job.run(UNTIL_IDLE).succeeds().says("1 in");
    job.age("in.csv");
    job.run(UNTIL_IDLE).succeeds();
    job.append("in.csv", "\r\na,2,many\na,3,4");
    job.age("in.csv");
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "total"), json!([1, 3, 7]));
    assert_eq!(column(&job.dead(), "origin.line"), json!([4]));

    job.append("in.csv", "0\n");
    job.run(UNTIL_IDLE).exits(1).says("in.csv, line 5").says("now it goes on");
}

#[test]
fn follow_waits_for_a_line_break_however_old_the_file_is() {
    let job = Job::new(following("in.jsonl"));
    job.write("in.jsonl", "{\"ts\":0}\n{\"ts\":1");
    job.age("in.jsonl");
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 1);
    job.append("in.jsonl", "}\n");
    reads(&job, &mut process, 2);
}

#[test]
fn a_file_that_was_read_and_deleted_is_forgotten_but_one_with_unread_records_is_missed() {
    let job = Job::new(following("in/*.jsonl"));
    job.feed_to("in/a.jsonl", ones(0..2));
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 2);
    process.signal(Signal::SIGSTOP);
    fs::remove_file(job.path("in/a.jsonl")).unwrap();
    process.kill();
    job.write("in/b.jsonl", lines(ones(2..3)) + "bad\n" + &lines(ones(3..4)));
    job.set_pipeline(following("in/*.jsonl").table("errors", "policy = \"stop\""));
    job.run(UNTIL_IDLE).exits(1).says("line 2");
    assert_eq!(times(&job), json!([0, 1, 2]));

    fs::remove_file(job.path("in/b.jsonl")).unwrap();
    job.run(UNTIL_IDLE).exits(1).says("in/b.jsonl has gone");
}

#[test]
fn a_folder_that_is_not_mounted_does_not_pass_for_deleted_files() {
    let job = Job::new(copying("in/*.jsonl"));
    job.feed_to("in/a.jsonl", ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    fs::rename(job.path("in"), job.path("away")).unwrap();
    job.run(UNTIL_IDLE).exits(1).says("has gone");
    fs::rename(job.path("away"), job.path("in")).unwrap();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1]));
}

#[test]
fn many_files_that_were_read_are_closed_and_stay_out_of_each_manifest() {
    let (job, name) = (Job::new(following("in/*.jsonl")), |number: i64| format!("in/{number:04}.jsonl"));
    for number in 0..600 {
        job.feed_to(&name(number), ones(number..number + 1));
        job.age(&name(number));
    }
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 600);
    let descriptors = format!("/proc/{}/fd", process.id());
    process.wait_for("the files to be closed", || fs::read_dir(&descriptors).unwrap().count() < 100);
    let stored = || job.stored("partitions.json").last().unwrap().1;
    let before = stored();

    (0..300).for_each(|number| fs::remove_file(job.path(&name(number))).unwrap());
    job.feed_to(&name(600), ones(600..601));
    reads(&job, &mut process, 601);
    job.feed_to(&name(400), ones(601..602));
    reads(&job, &mut process, 602);
    process.wait_for("the deleted files to be forgotten", || stored() < before * 2 / 3);
    process.stop().succeeds();
    assert!(job.read(&job.checkpoint().unwrap().file).len() < 64 << 10);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output().len(), 602);
}

#[test]
fn a_glob_passes_over_the_names_that_writers_keep_for_themselves() {
    let job = Job::new(copying("in/**/*"));
    job.feed_to("in/_temporary/0/part-0.jsonl", ones(0..1));
    job.feed_to("in/_committed_17", ones(0..1));
    job.feed_to("in/_2024.jsonl", ones(1..2));
    job.run(&[]).succeeds();
    assert_eq!(times(&job), json!([1]));
}

#[test]
fn an_output_file_that_is_deleted_under_the_job_stops_it() {
    let job = Job::new(following("in.jsonl"));
    job.feed(ones(0..1));
    let mut process = job.spawn(&[]);
    reads(&job, &mut process, 1);
    let published = job.read("out.jsonl");
    fs::remove_file(job.path("out.jsonl")).unwrap();
    job.feed(ones(1..2));
    process.wait().exits(1).says("out.jsonl was deleted");
    job.write("out.jsonl", published);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1]));
}
