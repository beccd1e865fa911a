//! Tells open dashboards how the job ended, so that a stop does not look like a crash.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tidemill_core::Error;
use tokio::sync::watch;

use crate::observe::status::Status;
use crate::running::Running;

/// The long poll's timeout. It is short because a browser's tabs share a few connections to each server.
const WAIT_MAX: Duration = Duration::from_secs(3);
/// How long the process outlives its job when a dashboard is open, so that the responses can be sent.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Serialize)]
pub struct Ending {
    pub status: Status,
    /// `None` if the job stopped or finished without an error.
    error: Option<String>,
}

pub struct Announcer {
    running: Arc<dyn Running>,
    ending: watch::Sender<Option<Arc<Ending>>>,
    asked_at: Mutex<Option<Instant>>,
}

impl Announcer {
    pub fn new(running: Arc<dyn Running>) -> Arc<Self> {
        Arc::new(Self { running, ending: watch::Sender::new(None), asked_at: Mutex::default() })
    }

    pub fn ending(&self) -> Option<Arc<Ending>> {
        self.ending.borrow().clone()
    }

    /// Waits for the job to end. Returns `None` if it is still running after `WAIT_MAX`.
    pub async fn wait(&self) -> Option<Arc<Ending>> {
        *self.asked_at.lock() = Some(Instant::now());
        let mut ending = self.ending.subscribe();
        drop(tokio::time::timeout(WAIT_MAX, ending.wait_for(Option::is_some)).await);
        self.ending()
    }

    fn is_watched(&self) -> bool {
        self.asked_at.lock().is_some_and(|at| at.elapsed() < 2 * WAIT_MAX)
    }

    fn announce(&self) {
        // The job has already ended, so `stop` only returns its outcome.
        let error = match self.running.stop() {
            Ok(()) | Err(Error::SinkClosed) => None,
            Err(error) => Some(error.to_string()),
        };
        self.ending.send_replace(Some(Arc::new(Ending { status: self.running.status(), error })));
    }
}

/// Announces the ending when it is dropped, which must be after the job has ended.
#[derive(Default)]
pub struct AnnounceOnDrop(pub OnceLock<Arc<Announcer>>);

impl Drop for AnnounceOnDrop {
    fn drop(&mut self) {
        let Some(announcer) = self.0.take().filter(|announcer| announcer.is_watched()) else { return };
        // Use a thread, since `announce` would block forever on a job that never started.
        if std::thread::Builder::new().spawn(move || announcer.announce()).is_ok() {
            std::thread::sleep(LINGER);
        }
    }
}
