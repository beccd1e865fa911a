//! Mistakes in the pipeline file, its modules or the command line are named before anything runs.

use std::fmt::Display;
use std::fs;

use tidemill_e2e::*;

use crate::fixtures::*;

/// Asserts that `check` and `run` refuse the pipeline in the same way, and create no files.
#[track_caller]
fn refused(job: &Job) -> Outcome {
    let outcome = job.run(&[]).exits(2);
    assert_eq!(job.tidemill(&["check"]).exits(2).stderr, outcome.stderr);
    assert!(!job.path(".tidemill").exists() && !job.path("out.jsonl").exists());
    outcome
}

#[track_caller]
fn refused_at(pipeline: impl Display, line: &str, cause: &str) {
    let number = pipeline.to_string().lines().position(|written| written == line).unwrap() + 1;
    refused(&Job::new(pipeline)).says(&format!("pipeline.toml, line {number}:")).says(line).says(cause);
}

#[test]
fn a_wrong_key_or_value_is_shown_on_its_line() {
    for (table, line, cause) in [
        ("sources.in", "folow = true", "unknown field `folow`"),
        ("sources.in", "path = payments.jsonl", "quoted"),
        ("sources.in", r#"time = "ts""#, r#"{ field = "ts""#),
        ("sources.in", r#"time = { field = "ts", unit = "ms", max_delay = 5 }"#, "a duration such as"),
        ("sources.in", r#"time = { field = "ts", unit = "ms", max_delay = "5M" }"#, "minutes or months"),
        ("sources.in", r#"time = { field = "ts", unit = "ms", zone = "Atlantis" }"#, "a time zone such as"),
        ("operators.op", "key = 7", "dotted path"),
        ("operators.op", r#"key = { other = "k" }"#, "one for each input"),
        ("operators.op", r#"order = "time""#, "event-time"),
        ("operators.op", r#"limits = { memory = "plenty" }"#, "a size such as"),
        ("checkpoints", r#"interval = "often""#, "a duration such as"),
        ("errors", r#"policy = "skip""#, "dead-letter"),
    ] {
        refused_at(totals().table(table, line), line, cause);
    }
    refused_at(totals().without("operators.op", "inputs"), "[operators.op]", "missing field `inputs`");
}

#[test]
fn parts_that_do_not_fit_together_are_named() {
    for (pipeline, cause) in [
        (totals().operator(r#"inputs = ["inn"]"#), "`inn` is not a source or an operator"),
        (totals().operator(r#"inputs = ["in", "op"]"#), "cycle"),
        (totals().keeping("rest"), "no output `rest`"),
        (totals().without("operators.op", "key"), "there is no key"),
        (totals().operator(r#"ttl = { absent = "1h" }"#), "no such state"),
    ] {
        refused(&Job::new(pipeline)).says(cause);
    }
}

#[test]
fn variables_come_from_the_environment() {
    let pipeline = totals().source(r#"path = "${E2E_NAME}.jsonl""#).sink(r#"path = "$${E2E_NAME}.jsonl""#);
    refused_at(&pipeline, r#"path = "${E2E_NAME}.jsonl""#, "E2E_NAME");

    let job = Job::new(pipeline);
    job.feed_to("a \"quoted\" name.jsonl", ones(0..2));
    let mut command = job.command(&["run"]);
    command.env("E2E_NAME", "a \"quoted\" name");
    Process::spawn(command).wait().succeeds();
    assert_eq!(column(&job.rows("${E2E_NAME}.jsonl"), "count"), counted_to(2));
}

#[test]
fn a_module_that_is_no_operator_is_named() {
    let job = Job::new(totals().operator(r#"build = "make it""#));
    let sound = fs::read(job.path("running-total.wasm")).unwrap();
    let (empty_core_module, empty_component) = (b"\0asm\x01\0\0\0", b"\0asm\x0d\0\x01\0");
    for (bytes, cause) in [
        (&b"fn main() {}"[..], "not WebAssembly"),
        (b"", "not WebAssembly"),
        (&sound[..sound.len() / 2], "running-total.wasm"),
        (empty_core_module, "does not fit"),
        (empty_component, "does not fit"),
    ] {
        job.write("running-total.wasm", bytes);
        refused(&job).says("operator `op`").says(cause);
    }
    fs::remove_file(job.path("running-total.wasm")).unwrap();
    refused(&job).says("build it with: make it");
}

#[test]
fn a_module_that_does_not_open_is_named_with_its_cause() {
    for (pipeline, cause) in [
        (totals().operator(r#"config = { feild = "n" }"#), "field"),
        (probe().operator(r#"config = { open = "fail" }"#), "asked `open` to fail"),
        (probe().operator(r#"config = { open = "panic" }"#), "asked `open` to panic"),
        (probe().operator("config = { open = \"spin\" }\nlimits = { time = \"200ms\" }"), "time limit"),
    ] {
        refused(&Job::new(pipeline)).says("operator `op`").says(cause);
    }
}

#[test]
fn a_sink_cannot_overwrite_a_file_that_the_job_uses() {
    for (source, sink) in [
        ("in.jsonl", "in.jsonl"),
        ("in.jsonl", "./in.jsonl"),
        ("in.jsonl", "link.jsonl"),
        ("*.jsonl", "new.jsonl"),
        ("in.jsonl", "pipeline.toml"),
        ("in.jsonl", "running-total.wasm"),
    ] {
        let job = Job::new(totals().source(&format!("path = {source:?}")).sink(&format!("path = {sink:?}")));
        job.feed(ones(0..3));
        std::os::unix::fs::symlink("in.jsonl", job.path("link.jsonl")).unwrap();
        let before = job.read(sink);
        job.run(&["--fresh"]).exits(2).says(&format!("path = {sink:?}"));
        assert!(job.read(sink) == before, "{sink} has changed");
    }
}

#[test]
fn a_sink_cannot_reach_an_input_by_another_name() {
    for sink in ["absent/../in.jsonl", "hard-link.jsonl"] {
        let job = Job::new(totals().sink(&format!("path = {sink:?}")));
        job.feed(ones(0..3));
        fs::hard_link(job.path("in.jsonl"), job.path("hard-link.jsonl")).unwrap();
        let outcome = job.run(&["--fresh"]);
        assert_eq!(job.read("in.jsonl"), lines(ones(0..3)), "{sink} has destroyed the input");
        assert!(!outcome.status.success());
    }
}

#[test]
fn bad_usage_exits_with_two() {
    let job = Job::empty();
    job.run(&[]).exits(2).says("pipeline.toml");
    job.run(&["--workers", "0"]).exits(2).says("--workers");
    job.run(&["--memory", "1MiB"]).exits(2).says("at least 16MiB");
    job.tidemill(&["walk"]).exits(2).says("walk");
}

#[test]
fn input_that_is_not_there_is_named() {
    for (path, cause) in [("in.jsonl", "in.jsonl"), ("logs/*.jsonl", "no file matches"), ("logs", "logs/*.jsonl")] {
        let job = Job::new(totals().source(&format!("path = {path:?}")));
        job.write("logs/notes.txt", "");
        job.run(&[]).exits(1).says(cause);
    }
}
