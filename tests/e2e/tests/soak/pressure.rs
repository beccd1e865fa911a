//! A stalled sink, input that half fails, and a line of a gigabyte: none makes memory grow.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use crate::support::*;
use crate::usage::{MIB, memory, peak};

const BUDGET: [&str; 2] = ["--memory", "64MiB"];
/// The budget, and room for the program and the allocator.
const PEAK_MAX: u64 = (64 + 200) * MIB;

#[test]
fn a_stalled_sink_holds_the_job_and_its_memory_still() {
    const RECORDS: usize = 5_000_000;
    let job = Job::new(totals().sink(r#"path = "-""#));
    job.write("in.jsonl", format!("{}\n", at("a", 0)).repeat(RECORDS));
    let (process, pipe) = Process::spawn_piped(job.command(&[&["run"][..], &BUDGET].concat()));
    let [early, late] = [5, 25].map(|seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        memory(&process, "VmHWM").unwrap()
    });
    assert_eq!(BufReader::new(pipe).lines().count(), RECORDS);
    process.wait().succeeds();
    println!("a stalled sink: peak {} MiB after 5 s, and {} MiB after 30 s", early / MIB, late / MIB);
    assert!(late < early + 4 * MIB && late < PEAK_MAX);
}

#[test]
fn a_job_whose_every_second_record_fails_keeps_its_memory() {
    let with = |commands| script("b", 0, commands).to_string();
    for (kind, line, pairs) in [
        ("passes", with(json!([])), 1_000_000),
        ("is not JSON", "{torn".into(), 1_000_000),
        ("fails", with(json!([{"fail": "no"}])), 1_000_000),
        ("traps", with(json!([{"panic": "no"}])), 50_000),
    ] {
        let job = Job::new(probe().table("checkpoints", r#"interval = "1s""#));
        job.tidemill(&["check"]).succeeds();
        job.write("in.jsonl", format!("{}\n{line}\n", script("a", 0, json!([{"add": 1}]))).repeat(pairs));
        let (began, mut process) = (Instant::now(), job.spawn(&BUDGET));
        let (peak, rate) = (peak(&mut process), 2.0 * pairs as f64 / began.elapsed().as_secs_f64());
        process.wait().succeeds();
        assert_eq!(job.read("dead.jsonl").lines().count(), if kind == "passes" { 0 } else { pairs });
        println!("every second record {kind}: {rate:.0} records a second, peak {} MiB", peak / MIB);
        assert!(peak < PEAK_MAX);
    }
}

#[test]
fn a_line_of_a_gigabyte_is_one_dead_letter() {
    for (file, before, after) in [
        ("in.jsonl", "{\"k\":\"a\",\"ts\":0,\"n\":1}\n{\"k\":\"", "\"}\n{\"k\":\"a\",\"ts\":1,\"n\":1}\n"),
        ("in.csv", "k,ts,n\na,0,1\n\"", "\",0,1\na,1,1\n"),
    ] {
        let job = Job::new(totals().source(&format!("path = {file:?}")));
        job.tidemill(&["check"]).succeeds();
        let mut text = before.as_bytes().chain(io::repeat(b'x').take(1 << 30)).chain(after.as_bytes());
        io::copy(&mut text, &mut File::create(job.path(file)).unwrap()).unwrap();
        let (began, mut process) = (Instant::now(), job.spawn(&BUDGET));
        let peak = peak(&mut process);
        println!("a line of 1 GiB in {file}: {:.1} s, peak {} MiB", began.elapsed().as_secs_f64(), peak / MIB);
        process.wait().succeeds();
        assert_eq!((column(&job.output(), "count"), job.dead().len()), (counted_to(2), 1));
        assert!(peak < PEAK_MAX);
    }
}
