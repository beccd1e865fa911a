//! A broker, object store or PostgreSQL of one test's own, which it may kill and start again on the same data and port.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use tidemill_e2e::{Process, Signal, repository, wait_for};

const KAFKA_READY_WORDS: &str = "Kafka Server started";

pub struct Server {
    /// Declared before the folder, so that the server ends before the folder is deleted.
    process: Option<Process>,
    /// Is or holds `folder`. The nodes of a Kafka cluster share it.
    _scratch: Arc<TempDir>,
    folder: PathBuf,
    kind: &'static str,
    ready_words: &'static str,
    arguments: Vec<String>,
}

impl Server {
    pub fn kafka() -> Self {
        Self::new("kafka", KAFKA_READY_WORDS, Vec::new())
    }

    /// The nodes of one cluster, with the ids 1, 2 and 3. Each one's `KAFKA_BROKERS` names all three.
    pub fn kafka_cluster() -> [Self; 3] {
        let scratch = scratch();
        let mut nodes = ["1", "2", "3"].map(|id| Self {
            process: None,
            _scratch: Arc::clone(&scratch),
            folder: scratch.path().join(id),
            kind: "kafka-node",
            ready_words: KAFKA_READY_WORDS,
            arguments: Vec::new(),
        });
        // No node is ready until a majority is running.
        nodes.iter_mut().for_each(Self::spawn);
        nodes.iter_mut().for_each(Self::wait_until_ready);
        nodes
    }

    pub fn s3() -> Self {
        Self::new("s3", "API: ", Vec::new())
    }

    pub fn azure() -> Self {
        Self::new("azure", "successfully listens", Vec::new())
    }

    /// A server with default settings apart from these, such as `wal_level=logical`.
    pub fn postgres(settings: &[&str]) -> Self {
        let arguments = settings.iter().map(|setting| format!("--{setting}")).collect();
        Self::new("postgres", "ready to accept connections", arguments)
    }

    fn new(kind: &'static str, ready_words: &'static str, arguments: Vec<String>) -> Self {
        let scratch = scratch();
        let folder = scratch.path().to_owned();
        let mut server = Self { process: None, _scratch: scratch, folder, kind, ready_words, arguments };
        server.start();
        server
    }

    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    fn spawn(&mut self) {
        let mut command = Command::new(repository().join("scripts/services"));
        command.args(["serve", self.kind]).arg(&self.folder).args(&self.arguments);
        self.process = Some(Process::spawn(command));
    }

    fn wait_until_ready(&mut self) {
        let process = self.process.as_mut().unwrap();
        wait_for("the server to start", || {
            assert!(process.is_running(), "the server ended as it started");
            (process.stdout() + &process.stderr()).contains(self.ready_words)
        });
    }

    pub fn kill(&mut self) {
        let mut process = self.process.take().unwrap();
        if self.kind == "postgres" {
            // SIGQUIT is a crash too, but leaves no child process or shared memory behind.
            assert!(process.is_running(), "the server ended before the kill");
            process.end_with(Signal::SIGQUIT);
        } else {
            process.kill();
        }
    }

    /// Shuts PostgreSQL down cleanly, as `pg_ctl stop` does.
    pub fn stop(&mut self) {
        self.process.take().unwrap().end_with(Signal::SIGINT).succeeds();
    }

    /// Like [`super::variable`], but for this server.
    pub fn variable(&self, name: &str) -> String {
        let all = fs::read_to_string(self.folder.join("variables")).unwrap();
        all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap().into()
    }
}

fn scratch() -> Arc<TempDir> {
    Arc::new(TempDir::with_prefix("tidemill-server-").unwrap())
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = self.process.take_if(|_| self.kind == "postgres") {
            process.end_with(Signal::SIGQUIT);
        }
    }
}
