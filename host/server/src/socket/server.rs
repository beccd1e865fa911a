//! The job's end of the control socket. Each request gets a thread, so a slow one does not block others.

use std::fs::{self, DirBuilder, Permissions};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::RwLock;
use serde::Serialize;
use tidemill_connectors::Location;
use tidemill_core::error::At;
use tidemill_core::limits::GUEST_THREAD_STACK_BYTES;
use tidemill_core::{Error, Result};
use tidemill_pipeline::journal::{self, Event};
use tidemill_pipeline::{Loader, Pipeline};
use tidemill_runtime::job::Swapped;

use super::{FOLDER, Failure, Pinned, Request, SOCKET, receive, send, wait_for_close, with_path};
use crate::running::{Running, SwapRequest, lookup};

/// Room for a dead letter that holds the largest record, with escapes.
const REQUEST_BYTES_MAX: u64 = 2 << 30;
/// How long an ending job waits for its answers to go out.
const LAST_ANSWERS_WAIT: Duration = Duration::from_secs(5);

pub struct Server(Arc<Handler>);

struct Handler {
    pipeline: Arc<Pipeline>,
    loader: Arc<Loader>,
    running: Arc<dyn Running>,
    folder: PathBuf,
    /// Read-locked while a request awaits its answer.
    answering: RwLock<()>,
}

impl Server {
    /// The caller must hold the lock on `home`, so an existing socket can only be left from a dead process.
    pub fn start(home: &Path, pipeline: Arc<Pipeline>, loader: Arc<Loader>, running: Arc<dyn Running>) -> Result<Self> {
        let folder = home.join(FOLDER);
        if folder.exists() {
            fs::remove_dir_all(&folder).at(folder.display())?;
        }
        DirBuilder::new().mode(0o700).create(&folder).at(folder.display())?;
        let listener = with_path(home, |path| UnixListener::bind(path)).at(folder.display())?;
        fs::set_permissions(folder.join(SOCKET), Permissions::from_mode(0o600)).at(folder.display())?;
        let handler = Arc::new(Handler { pipeline, loader, running, folder, answering: RwLock::new(()) });
        let server = Self(handler.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let handler = handler.clone();
                // A swap instantiates guests, which needs a large stack.
                drop(thread::Builder::new().stack_size(GUEST_THREAD_STACK_BYTES).spawn(move || handler.serve(&stream)));
            }
        });
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(fs::remove_dir_all(&self.0.folder));
        drop(self.0.answering.try_write_for(LAST_ANSWERS_WAIT));
    }
}

impl Handler {
    fn serve(&self, stream: &UnixStream) {
        let request = receive(stream.take(REQUEST_BYTES_MAX)).at("the request");
        let answering = self.answering.read();
        let mut pin = None;
        match request {
            Err(error) => answer::<()>(stream, Err(error)),
            Ok(Request::Stop) => {
                tracing::info!("taking a checkpoint and stopping, as `tidemill stop` asks");
                answer(stream, self.running.stop());
            }
            Ok(Request::Pin) => {
                let pinned = self.running.pin().and_then(|saved| {
                    let checkpoints = self.pipeline.checkpoints()?.absolute()?;
                    Ok(Pinned { checkpoints, manifest: pin.insert(saved).manifest.clone() })
                });
                answer(stream, pinned);
            }
            Ok(Request::Status) => answer(stream, Ok(self.running.status())),
            Ok(Request::Get(selection)) => answer(stream, lookup::in_running(&*self.running, &selection)),
            Ok(Request::Repair(repair)) => answer(stream, self.running.repair(repair)),
            Ok(Request::Swap { pipeline, drop_state, trial, savepoint }) => {
                let swapped = self.swap(&pipeline, drop_state, trial, savepoint);
                self.note(&swapped);
                answer(stream, swapped);
            }
        }
        drop(answering);
        // Keep the connection open: that keeps a pin alive, and lets a client that asked for a stop see the process
        // exit.
        wait_for_close(stream);
    }

    fn note(&self, swapped: &Result<Swapped>) {
        match swapped {
            Ok(Swapped { upgraded, .. }) if upgraded.changes.is_empty() => {}
            Ok(Swapped { upgraded, .. }) => {
                upgraded.changes.iter().for_each(|change| tracing::info!("swapped: {change}"));
                self.pipeline.note_upgrade(upgraded);
            }
            Err(error) => {
                tracing::warn!("no swap: {:?}", error.to_string());
                journal::add(&self.pipeline.home(), Event::RefusedSwap { cause: error.to_string() });
            }
        }
    }

    fn swap(
        &self,
        path: &Path,
        drop_state: Vec<String>,
        trial: Duration,
        savepoint: Option<Location>,
    ) -> Result<Swapped> {
        let pipeline = Pipeline::read(path)?;
        if let Some(table) = self.pipeline.first_difference_outside_operators(&pipeline) {
            return Err(Error::Refused(format!(
                "a swap changes only operators, and [{table}] has changed too; `tidemill stop` the job and run it \
                 again, which keeps its state"
            )));
        }
        let graph = Arc::new(pipeline.graph_with(&self.loader, &self.running.known_tables(&pipeline)?)?);
        for verified in pipeline.verify_sinks(&graph, None) {
            verified?.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        self.running.swap(SwapRequest { pipeline, graph, drop_state, trial, savepoint })
    }
}

fn answer<T: Serialize>(stream: &UnixStream, outcome: Result<T>) {
    let failure =
        |error: Error| Failure { message: error.to_string(), is_pipeline_mistake: matches!(error, Error::Pipeline(_)) };
    // A failed send means that the client has gone.
    drop(send(stream, &outcome.map_err(failure)));
}
