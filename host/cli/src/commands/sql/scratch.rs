//! A query's temporary folder, which is removed however the query ends.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use tidemill_core::Result;
use tidemill_core::error::At;
use tidemill_pipeline::stores;
use tidemill_runtime::job::Control;

/// How long the job has to stop after a signal. It may be blocked on its output, or be in a long step.
const STOP_WAIT: Duration = Duration::from_secs(1);
/// RocksDB's threads may add a file while the folder is being removed.
const REMOVALS_MAX: usize = 10;

pub struct Scratch {
    folder: PathBuf,
    signal: Arc<OnceLock<i32>>,
}

impl Scratch {
    /// From now on, a signal stops the job.
    pub fn create(control: Control) -> Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).at("the signal handler")?;
        let scratch = Self { folder: stores::scratch()?.keep(), signal: Arc::default() };
        let folder = scratch.folder.clone();
        let received = scratch.signal.clone();
        thread::spawn(move || {
            let Some(signal) = signals.forever().next() else { return };
            received.get_or_init(|| signal);
            control.stop();
            thread::sleep(STOP_WAIT);
            die(&folder, signal);
        });
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// If a signal has come, ends the process as that signal would have.
    pub fn pass_signal_on(&self) {
        if let Some(signal) = self.signal.get() {
            die(&self.folder, *signal);
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

fn die(folder: &Path, signal: i32) {
    remove(folder);
    // This fails only for a signal that does not exist.
    drop(emulate_default_handler(signal));
}

fn remove(folder: &Path) {
    for _ in 0..REMOVALS_MAX {
        if std::fs::remove_dir_all(folder).is_ok() || !folder.exists() {
            return;
        }
    }
}
