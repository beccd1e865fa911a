//! Pipelines, records and checks that several areas share.

use std::time::SystemTime;

use tidemill_e2e::*;

pub const UNTIL_IDLE: &[&str] = &["--until-idle"];
pub const AT_LEAST_ONCE: &str = r#"delivery = "at-least-once""#;

/// Changes to a pipeline. The first three take a `kafka = ...` or `path = ...` line that replaces the default file.
pub trait Plumbing {
    fn reading(self, line: &str) -> Self;
    fn writing(self, line: &str) -> Self;
    fn dead_letters(self, line: &str) -> Self;
    /// Leaves records the time that the source gives them.
    fn untimed(self) -> Self;
    fn followed(self) -> Self;
    /// Checkpoints only as it starts and stops.
    fn unhurried(self) -> Self;
    /// Copies the output to standard output too, where it appears without waiting for a checkpoint.
    fn witnessed(self) -> Self;
}

impl Plumbing for Pipeline {
    fn reading(self, line: &str) -> Self {
        self.without("sources.in", "path").source(line)
    }

    fn writing(self, line: &str) -> Self {
        self.without("sinks.out", "path").sink(line)
    }

    fn dead_letters(self, line: &str) -> Self {
        self.without("errors", "path").table("errors", line)
    }

    fn untimed(self) -> Self {
        self.without("sources.in", "time")
    }

    fn followed(self) -> Self {
        self.source("follow = true")
    }

    fn unhurried(self) -> Self {
        self.table("checkpoints", r#"interval = "1h""#)
    }

    fn witnessed(self) -> Self {
        self.table("sinks.witness", "inputs = [\"op\"]\npath = \"-\"")
    }
}

/// The clock, in milliseconds since 1970.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[track_caller]
pub fn wait_for_rows(process: &mut Process, count: usize) {
    wait_for("rows on standard output", || parse_rows(&process.stdout()).len() >= count || !process.is_running());
    assert_eq!(parse_rows(&process.stdout()).len(), count);
}

/// Looks through every file under the folder, which must hold a manifest.
#[track_caller]
pub fn assert_kept_out_of(job: &Job, folder: &str, secret: &str) {
    let files = job.files(folder);
    assert!(files.iter().any(|(name, _)| name.ends_with(".json")), "{folder} holds no manifest");
    for (name, _) in files {
        assert!(!job.read(&name).contains(secret), "{name} holds the secret");
    }
}

pub fn sorted(rows: Vec<Value>) -> Vec<String> {
    let mut rows: Vec<_> = rows.iter().map(Value::to_string).collect();
    rows.sort();
    rows
}
