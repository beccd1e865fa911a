//! A spawned `tidemill` process, which cannot outlive its test, and its exit status and output.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::parse_rows;

/// Only a failing test waits this long, so it can allow for a very busy machine.
const WAIT_MAX: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_millis(5);

#[track_caller]
pub fn wait_for(what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < WAIT_MAX, "gave up waiting for {what}");
        std::thread::sleep(PAUSE);
    }
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Standard input is a pipe. Standard output and error go to files, so that they never block the process.
    pub fn spawn(command: Command) -> Self {
        Self::spawn_to(command, |file| file.reopen().unwrap().into())
    }

    /// Standard output is a pipe, for the test to read, leave full or close.
    pub fn spawn_piped(command: Command) -> (Self, ChildStdout) {
        let mut process = Self::spawn_to(command, |_| Stdio::piped());
        let pipe = process.child.stdout.take().unwrap();
        (process, pipe)
    }

    fn spawn_to(mut command: Command, output: impl FnOnce(&NamedTempFile) -> Stdio) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(output(&stdout)).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// Writes to its standard input.
    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until `is_done` holds. Fails at once if the process ends first.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut is_done: impl FnMut() -> bool) {
        let mut met = false;
        wait_for(what, || {
            let has_ended = !self.is_running();
            met = is_done();
            met || has_ended
        });
        assert!(met, "it ended before {what}");
    }

    /// Waits for these words on standard error.
    #[track_caller]
    pub fn wait_to_say(&mut self, words: &str) {
        let log = self.stderr.path().to_owned();
        self.wait_for(&format!("saying {words:?}"), || read(&log).contains(words));
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once the process has been reaped, its id may belong to another process.
        if self.is_running() {
            kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        }
    }

    /// Sends a signal and waits for the end. Standard input stays open until then.
    #[track_caller]
    pub fn end_with(mut self, signal: Signal) -> Outcome {
        self.signal(signal);
        self.outcome()
    }

    #[track_caller]
    pub fn stop(self) -> Outcome {
        self.end_with(Signal::SIGTERM)
    }

    /// Sends SIGKILL. Fails if the process had already ended.
    #[track_caller]
    pub fn kill(self) {
        let outcome = self.end_with(Signal::SIGKILL);
        assert!(outcome.was_killed(), "it ended before the kill:\n{}", outcome.stderr);
    }

    /// Closes its standard input and waits for the end.
    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        self.child.stdin = None;
        self.outcome()
    }

    #[track_caller]
    fn outcome(mut self) -> Outcome {
        wait_for("the process to end", || !self.is_running());
        Outcome { status: self.child.wait().unwrap(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
        if std::thread::panicking() {
            eprintln!("tidemill said:\n{}", self.stderr());
        }
    }
}

fn read(file: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned()
}

/// A finished process. The assertions chain, and show standard error when they fail.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}:\n{}", self.status, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "expected {words:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(!self.stderr.contains(words), "did not expect {words:?} in:\n{}", self.stderr);
        self
    }

    pub fn was_killed(&self) -> bool {
        self.status.signal() == Some(Signal::SIGKILL as i32)
    }

    /// Standard output, as JSON Lines.
    pub fn rows(&self) -> Vec<Value> {
        parse_rows(&self.stdout)
    }
}
