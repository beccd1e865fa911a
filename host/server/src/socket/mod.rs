//! The local socket by which commands reach a running job: one line of JSON each way.

mod server;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use server::Server;
use tidemill_connectors::Location;
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use tidemill_runtime::job::Repair;
use tidemill_runtime::saved::Selection;
use tidemill_storage::Manifest;

/// The socket's folder. Only the job's owner may enter it, and the socket has no other authentication.
const FOLDER: &str = "control";
const SOCKET: &str = "socket";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Answered once the job has ended.
    Stop,
    /// Answered with `Pinned`, whose objects are kept until the connection is closed.
    Pin,
    /// Answered with a `Status`, even by a job that is stuck.
    Status,
    /// Answered with `Found`.
    Get(Selection),
    /// Answered with the engine's `Repaired`.
    Repair(Repair),
    /// Answered with the engine's `Swapped`. Paths are absolute.
    Swap { pipeline: PathBuf, drop_state: Vec<String>, trial: Duration, savepoint: Option<Location> },
}

#[derive(Serialize, Deserialize)]
pub struct Pinned {
    pub checkpoints: Location,
    pub manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    message: String,
    is_pipeline_mistake: bool,
}

/// Calls `open` with a path to the socket. A socket's path is limited to about 100 bytes, so a longer one is reached
/// through a symlink.
fn with_path<T>(home: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    const PATH_BYTES_MAX: usize = 100;
    let path = home.join(FOLDER).join(SOCKET);
    if path.as_os_str().len() <= PATH_BYTES_MAX {
        return open(&path);
    }
    let links = tempfile::tempdir_in("/tmp")?;
    std::os::unix::fs::symlink(std::path::absolute(home.join(FOLDER))?, links.path().join(FOLDER))?;
    open(&links.path().join(FOLDER).join(SOCKET))
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())
}

fn receive<T: DeserializeOwned>(stream: impl Read) -> io::Result<T> {
    let mut line = String::new();
    if BufReader::new(stream).read_line(&mut line)? == 0 {
        return Err(io::Error::other("it ended before it answered; its own output says why"));
    }
    serde_json::from_str(&line)
        .map_err(|error| io::Error::other(format!("{error}; is it another release of tidemill?")))
}

fn wait_for_close(mut stream: &UnixStream) {
    // A failed read also means that the peer has gone.
    drop(io::copy(&mut stream, &mut io::sink()));
}

pub struct Client(UnixStream);

impl Client {
    /// `None` if the job is not running on this machine.
    pub fn connect(home: &Path) -> Result<Option<Self>> {
        match with_path(home, |path| UnixStream::connect(path)) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                Ok(None)
            }
            stream => stream.map(|stream| Some(Self(stream))).at(home.join(FOLDER).display()),
        }
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let answer: Result<T, Failure> =
            send(&self.0, request).and_then(|()| receive(&self.0)).at("the running job")?;
        answer.map_err(|failure| match failure.is_pipeline_mistake {
            true => Error::Pipeline(failure.message),
            false => Error::Refused(failure.message),
        })
    }

    /// Returns once the job's process has exited and released its locks.
    pub fn wait_for_exit(self) {
        wait_for_close(&self.0);
    }
}
