//! A broker or an S3 server of one test's own, which it may kill and start again on the same data and port.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use tidemill_e2e::{Process, repository, wait_for};

pub struct Server {
    /// Declared before the folder, so that the server ends before the folder is deleted.
    process: Option<Process>,
    folder: TempDir,
    kind: &'static str,
    ready_words: &'static str,
}

impl Server {
    pub fn kafka() -> Self {
        Self::new("kafka", "Kafka Server started")
    }

    pub fn s3() -> Self {
        Self::new("s3", "API: ")
    }

    fn new(kind: &'static str, ready_words: &'static str) -> Self {
        let folder = TempDir::with_prefix("tidemill-server-").unwrap();
        let mut server = Self { process: None, folder, kind, ready_words };
        server.start();
        server
    }

    pub fn start(&mut self) {
        let mut command = Command::new(repository().join("scripts/services"));
        command.args(["serve", self.kind]).arg(self.folder.path());
        let process = self.process.insert(Process::spawn(command));
        wait_for("the server to start", || {
            assert!(process.is_running(), "the server ended as it started");
            (process.stdout() + &process.stderr()).contains(self.ready_words)
        });
    }

    pub fn kill(&mut self) {
        self.process.take().unwrap().kill();
    }

    /// Like [`super::variable`], but for this server.
    pub fn variable(&self, name: &str) -> String {
        let all = fs::read_to_string(self.folder.path().join("variables")).unwrap();
        all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap().into()
    }
}
