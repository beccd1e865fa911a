//! One simulated process, which runs the job on its own threads, and the checks on how it ends.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tempfile::TempDir;
use tidemill_core::{Error, Result};
use tidemill_runtime::job::{self, Control, Setup, Started};

use super::faults::{Fault, Gate, Point, Stage};
use crate::doubles::INJECTED;

pub struct Process {
    pub gate: Arc<Gate>,
    pub control: Control,
    /// Whether another process was alive at the same time.
    pub has_rival: bool,
    job: JoinHandle<Result<()>>,
    /// The threads that run its savepoints and swaps.
    operations: Vec<JoinHandle<Result<()>>>,
    _scratch: Arc<TempDir>,
}

impl Process {
    pub fn spawn(setup: Setup, gate: Arc<Gate>, scratch: Arc<TempDir>) -> Self {
        let control = setup.control.clone();
        let started = gate.clone();
        let job = thread::spawn(move || {
            let Started::Running(mut job) = job::start(setup)? else { panic!("its input has no end") };
            if started.life().stage == Stage::Start {
                started.enter(Stage::Run);
            }
            job.run().map(drop)
        });
        Self { gate, control, has_rival: false, job, operations: Vec::new(), _scratch: scratch }
    }

    pub fn begin(&mut self, stage: Stage, operation: impl FnOnce(Control) -> Result<()> + Send + 'static) {
        let control = self.control.clone();
        self.gate.enter(stage);
        self.operations.push(thread::spawn(move || operation(control)));
    }

    pub fn has_operation(&self) -> bool {
        self.operations.iter().any(|operation| !operation.is_finished())
    }

    pub fn has_ended(&self) -> bool {
        self.job.is_finished() && !self.has_operation()
    }

    /// Whether the process is dead, suspended or finished, and so will make no progress.
    pub fn is_down(&self) -> bool {
        let life = self.gate.life();
        life.is_dead || life.is_frozen || self.job.is_finished()
    }

    /// Panics if the process ended with an error that its faults do not explain. Returns the faults that struck.
    pub fn check_ending(self) -> Vec<(Point, Fault)> {
        let struck = self.gate.life().struck;
        let says = |error: &Error, words: &[&str]| words.iter().any(|words| error.to_string().contains(words));
        let is_explained = |error: &Error| match error {
            Error::Fenced => self.has_rival,
            // While this process was suspended, a rival migrated the state to a newer version.
            Error::Refused(_) if self.has_rival && says(error, &["lower"]) => true,
            _ => says(error, &[INJECTED]),
        };
        if let Err(error) = self.job.join().unwrap() {
            assert!(is_explained(&error), "after {struck:?}, the job ended with: {error}");
        }
        for error in self.operations.into_iter().filter_map(|operation| operation.join().unwrap().err()) {
            // A new owner may delete the objects that an old owner is still copying.
            let is_overtaken = self.has_rival && matches!(error, Error::Damaged { .. });
            let is_refused = says(&error, &["failed its trial", "the job ended"]);
            assert!(is_overtaken || is_refused || is_explained(&error), "after {struck:?}, an errand gave: {error}");
        }
        struck
    }
}
