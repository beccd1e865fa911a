//! Jobs that keep running: followed files, standard input and output, signals and backpressure.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use tidemill_e2e::*;

use crate::fixtures::*;

const STDIO: &str = r#"path = "-""#;

#[test]
fn a_followed_file_is_read_as_whole_lines_arrive() {
    let job = Job::new(totals().source("follow = true"));
    job.feed(ones(0..1));
    job.append("in.jsonl", r#"{"k": "a", "ts": 1, "n": 4"#);
    let mut process = job.spawn(&[]);
    process.wait_for("the whole line", || job.output().len() == 1);

    job.append("in.jsonl", "0}\n");
    process.wait_for("the completed line", || job.output().len() == 2);
    process.stop().succeeds().says("0 dead");
    assert_eq!(column(&job.output(), "total"), json!([1, 41]));
}

#[test]
fn a_signal_checkpoints_and_stops_with_windows_left_open() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let pipeline = windows()
            .table("sinks.echo", "inputs = [\"in\"]\npath = \"echo.jsonl\"\ndelivery = \"at-least-once\"")
            .table("checkpoints", r#"interval = "1h""#);
        let job = Job::new(pipeline.clone().source("follow = true"));
        job.feed([at("a", 1), at("a", 11)]);
        let mut process = job.spawn(&[]);
        process.wait_for("both records", || job.rows("echo.jsonl").len() == 2);
        process.end_with(signal).succeeds().says("stopped").says("run it again");
        assert_eq!((job.committed(), job.output().len()), (2, 1), "{signal}");

        job.feed([at("a", 12)]);
        job.set_pipeline(pipeline);
        job.run(&[]).succeeds();
        assert_eq!(column(&job.output(), "n"), json!([1, 2]), "{signal}");
    }
}

#[test]
fn a_second_signal_ends_a_job_that_cannot_stop() {
    let job = Job::new(probe().operator(r#"limits = { time = "1h" }"#));
    job.feed([script("a", 0, json!([{"log": "spinning"}, "spin"]))]);
    let mut process = job.spawn(&[]);
    process.wait_to_say("spinning");
    process.signal(Signal::SIGINT);
    process.wait_to_say("a second signal");
    assert_eq!(process.end_with(Signal::SIGINT).status.code(), None);
}

#[test]
fn standard_input_flows_to_standard_output_record_by_record() {
    let job = Job::new(totals().source(STDIO).sink(STDIO).table("checkpoints", r#"interval = "1h""#));
    let (mut process, pipe) = Process::spawn_piped(job.command(&["run"]));
    let mut answers = BufReader::new(pipe).lines();
    for time in 0..3 {
        process.send(&lines([at("a", time)]));
        let answer = answers.next().unwrap().unwrap();
        assert_eq!(answer, format!(r#"{{"key":"a","count":{0},"total":{0}}}"#, time + 1));
    }
    process.wait().succeeds().says("finished");
    assert!(answers.next().is_none(), "only data goes to standard output");
}

#[test]
fn resuming_standard_input_warns_and_keeps_the_state() {
    let job = Job::new(totals().source(STDIO));
    let mut first = job.spawn(&["--until-idle"]);
    first.send(&lines(ones(0..2)));
    first.wait().succeeds().never_says("cannot be read again");

    let mut second = job.spawn(&[]);
    second.send(&lines(ones(2..3)));
    second.wait().succeeds().says("standard input cannot be read again");
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}

#[test]
fn a_closed_pipe_ends_the_job_quietly() {
    let job = Job::new(totals().source("follow = true").sink(STDIO));
    job.feed(ones(0..20_000));
    let (process, mut pipe) = Process::spawn_piped(job.command(&["run"]));
    pipe.read_exact(&mut [0; 10]).unwrap();
    drop(pipe);
    assert_eq!(process.wait().succeeds().stderr, "");
}

#[test]
fn a_stalled_reader_holds_the_source_back_and_loses_nothing() {
    const RECORDS: i64 = 60_000;
    let job = Job::new(
        totals()
            .sink(STDIO)
            .table("sinks.seen", "inputs = [\"in\"]\npath = \"seen.jsonl\"\ndelivery = \"at-least-once\""),
    );
    job.feed(ones(0..RECORDS));
    let (mut process, pipe) = Process::spawn_piped(job.command(&["run", "--memory", "16MiB"]));
    let mut pipe = BufReader::new(pipe);
    assert!(!pipe.fill_buf().unwrap().is_empty());
    std::thread::sleep(Duration::from_secs(1));
    assert!(process.is_running());
    assert!(job.rows("seen.jsonl").len() < RECORDS as usize / 2);

    let rows = parse_rows(&io::read_to_string(pipe).unwrap());
    process.wait().succeeds();
    assert!(column(&rows, "count") == counted_to(RECORDS));
}

#[test]
#[cfg(target_os = "linux")]
fn a_job_takes_no_huge_pages() {
    let job = Job::new(totals().source("follow = true"));
    job.feed(ones(0..1));
    let mut process = job.spawn(&[]);
    process.wait_for("a result", || job.output().len() == 1);
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    assert!(status.contains("THP_enabled:\t0"), "{status}");
}
