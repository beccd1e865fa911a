//! A file's bytes as an `Input`, which notices if the file is rewritten while it is being read.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tidemill_core::{Error, Result};

use super::bookmark::Bookmark;
use super::stamp::{FileId, Stamp};
use crate::format::{Filled, Input};

/// `EMFILE`.
const TOO_MANY_OPEN_FILES: i32 = 24;

/// Refers to one particular file, and never to another file that takes over its name.
#[derive(Clone)]
pub enum Handle {
    /// An open file. It can be read to its end even after it is renamed or deleted.
    Held(Arc<File>),
    /// A file that is reopened for each use, so that any number of files needs only one descriptor.
    Named(PathBuf, FileId),
}

impl Handle {
    /// `None` if the file is no longer at its path.
    pub fn open(&self) -> io::Result<Option<Arc<File>>> {
        match self {
            Self::Held(file) => Ok(Some(file.clone())),
            Self::Named(path, id) => match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => Err(error),
                Ok(file) => Ok((Stamp::of(&file.metadata()?).id() == *id).then(|| file.into())),
            },
        }
    }

    /// `None` if the file is no longer at its path.
    pub fn hold(&self) -> Result<Option<Self>> {
        let Self::Named(path, _) = self else { return Ok(Some(self.clone())) };
        self.open().map(|file| file.map(Self::Held)).map_err(|error| match error.raw_os_error() {
            Some(TOO_MANY_OPEN_FILES) => {
                let way_out =
                    "each followed file is held open until it is read, so raise `ulimit -Hn`, or narrow the glob";
                Error::io(path.display(), format!("{error}; {way_out}"))
            }
            _ => Error::io(path.display(), error),
        })
    }

    pub fn stamp(&self) -> Option<Stamp> {
        match self {
            Self::Held(file) => file.metadata().ok().as_ref().map(Stamp::of),
            Self::Named(path, id) => path.metadata().ok().as_ref().map(Stamp::of).filter(|stamp| stamp.id() == *id),
        }
    }
}

/// Clones share one offset in the file.
#[derive(Clone)]
pub struct FileInput(Arc<Mutex<State>>);

struct State {
    handle: Handle,
    bookmark: Bookmark,
    /// Reading stops at this offset.
    limit: u64,
    /// Whether reaching the file's present end ends the input.
    is_final: bool,
    has_changed: bool,
}

impl FileInput {
    pub fn new(handle: Handle, limit: u64, is_final: bool) -> Self {
        Self(Arc::new(Mutex::new(State { handle, bookmark: Bookmark::default(), limit, is_final, has_changed: false })))
    }

    /// Makes the file's present end the end of the input. Returns false if it already was.
    pub fn make_final(&self) -> bool {
        !std::mem::replace(&mut self.0.lock().is_final, true)
    }

    /// Whether a read has found the file gone or changed. After that, the input returns no more bytes.
    pub fn has_changed(&self) -> bool {
        self.0.lock().has_changed
    }

    /// A cheap check of both ends of what has been read.
    pub fn still_fits(&self) -> bool {
        let state = self.0.lock();
        matches!(state.handle.open(), Ok(Some(file)) if state.bookmark.fits(&file).unwrap_or(false))
    }
}

impl Input for FileInput {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let state = &mut *self.0.lock();
        let read = match state.handle.open()?.filter(|_| !state.has_changed) {
            Some(file) => state.bookmark.read(&file, buffer, bytes, state.limit)?,
            None => None,
        };
        state.has_changed = read.is_none();
        Ok(match read {
            Some(1..) => Filled::Some,
            Some(0) if state.is_final => Filled::End,
            _ => Filled::Empty,
        })
    }

    fn jump(&mut self, bytes: u64) -> io::Result<u64> {
        let state = &mut *self.0.lock();
        let length = state.handle.stamp().map_or(0, |stamp| stamp.bytes);
        Ok(state.bookmark.jump(bytes.min(length.saturating_sub(state.bookmark.offset))))
    }
}
