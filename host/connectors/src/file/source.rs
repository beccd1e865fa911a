//! Reads a file, or each file of a glob as a partition.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tidemill_engine::Result;
use tidemill_engine::connector::{Found, Locator, Opened, Position, Reading, Source};
use tidemill_engine::error::At;

use super::bookmark::Bookmark;
use super::listing::Listing;
use super::paths::{Identity, identity};
use super::rotation;
use crate::format::{Filled, Format, Input};

pub(super) const WAY_BACK: &str = "put the file back as it was, ";

pub struct FileSource {
    pub(super) listing: Listing,
    pub(super) format: Arc<Format>,
    pub(super) follow: bool,
    /// The files and their ends when it was first opened until idle, so that a second run agrees.
    present_names: OnceLock<Vec<String>>,
    present_ends: Mutex<HashMap<Identity, u64>>,
}

/// Where reading a file stops, and what that means.
#[derive(Clone, Copy)]
pub struct Bound {
    pub limit: u64,
    pub at_end: Filled,
}

impl FileSource {
    pub fn new(base: &Path, path: &str, format: Arc<Format>, follow: bool) -> Self {
        let (present_names, present_ends) = Default::default();
        Self { listing: Listing::new(base, path), format, follow, present_names, present_ends }
    }

    /// Whether a source with this `path` would read `file`, now or once that exists.
    pub fn covers(base: &Path, path: &str, file: &Path) -> bool {
        Listing::new(base, path).covers(file)
    }

    pub(super) fn bound(&self, file: &Metadata, until_idle: bool) -> Bound {
        match (until_idle, self.follow) {
            (true, _) => Bound {
                limit: *self.present_ends.lock().entry(identity(file)).or_insert(file.len()),
                at_end: Filled::Pause,
            },
            (false, true) => Bound { limit: u64::MAX, at_end: Filled::Empty },
            (false, false) => Bound { limit: u64::MAX, at_end: Filled::End },
        }
    }

    fn open_file(&self, name: &str, from: Position, reading: &Reading<'_>) -> Result<Found> {
        let path = self.listing.locate(name);
        let file = File::open(&path).and_then(|file| file.metadata()).at(path.display())?;
        let bound = self.bound(&file, reading.until_idle);
        let input = FileInput { path: path.clone(), identity: identity(&file), bookmark: Bookmark::default(), bound };
        let mut records = self.format.records(&path.to_string_lossy(), Box::new(input))?;
        if let Err(mismatch) = records.seek(from)? {
            reading.lost(format!("{} {mismatch} since line {} was read", path.display(), from.line), WAY_BACK)?;
            return self.open_file(name, Position::default(), reading);
        }
        let end = self.format.is_verbatim(name).then_some(file.len());
        let lag = Arc::new(move |done: Position| Some(end?.saturating_sub(done.offset)));
        Ok(Found {
            name: name.into(),
            locator: Locator::File(name.into()),
            from,
            end,
            lag,
            partition: Box::new(records),
        })
    }
}

impl Source for FileSource {
    fn survey(&self) -> Result<Vec<String>> {
        Some(self.listing.names()?).filter(|names| !names.is_empty()).ok_or_else(|| self.listing.absence())
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        let mut names = self.listing.names()?;
        if reading.until_idle {
            names = self.present_names.get_or_init(|| names).clone();
        }
        if self.follow || reading.saved.keys().any(|name| rotation::is_successor(name)) {
            return rotation::open(self, names, reading);
        }
        let listed: BTreeSet<_> = names.iter().map(String::as_str).collect();
        for (name, from) in reading.saved.iter().filter(|(name, from)| !listed.contains(*name) && from.offset > 0) {
            match self.listing.locate(name) {
                path if path.exists() => reading.lost(
                    format!("source `{}` has read {name}, which its `path` no longer covers", reading.source),
                    "spell the path as it was, widen it to a glob, give the source a new name to leave that input behind, ",
                ),
                path => reading.lost(format!("{} has gone since line {} was read", path.display(), from.line), WAY_BACK),
            }?;
        }
        if names.is_empty() {
            return Err(self.listing.absence());
        }
        let open = |name: &String| self.open_file(name, reading.position(name).unwrap_or_default(), reading);
        Ok(Opened { partitions: names.iter().map(open).collect::<Result<_>>()?, watcher: None })
    }
}

/// Opens the file anew for each block, so that any number of partitions needs one descriptor.
struct FileInput {
    path: PathBuf,
    identity: Identity,
    bookmark: Bookmark,
    bound: Bound,
}

impl Input for FileInput {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let changed = |how| {
            let way_out = "start over with `--fresh`, or set `follow = true` for a file that is rotated";
            io::Error::other(format!("it was {how} while it was being read; {WAY_BACK}{way_out}"))
        };
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(changed("moved or removed")),
            file => file?,
        };
        if identity(&file.metadata()?) != self.identity {
            return Err(changed("replaced"));
        }
        let read = self.bookmark.read(&file, buffer, bytes, self.bound.limit)?;
        Ok(if read.ok_or_else(|| changed("cut short or written anew"))? == 0 {
            self.bound.at_end
        } else {
            Filled::Some
        })
    }

    fn jump(&mut self, bytes: u64) -> io::Result<u64> {
        Ok(self.bookmark.jump(bytes.min(self.path.metadata()?.len().saturating_sub(self.bookmark.offset))))
    }
}
