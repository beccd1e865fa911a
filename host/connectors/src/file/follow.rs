//! Follows files as they grow, are rotated and appear.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use tidemill_engine::connector::{Found, Locator, Partition, Position, Read, Watcher};
use tidemill_engine::error::At;
use tidemill_engine::{Error, Result};

use super::bookmark::Bookmark;
use super::listing::Listing;
use super::paths::{Identity, identity};
use super::rotation::{anchor, is_rotation_of, is_wanted, missed, successor};
use super::sink::is_output;
use super::source::{Bound, FileSource};
use crate::format::{Filled, Format, Input, Records, is_compressed};

/// `EMFILE`.
const TOO_MANY_OPEN_FILES: i32 = 24;
const SCAN_INTERVAL_MIN: Duration = Duration::from_millis(50);
/// A program goes on writing to a renamed file until it is told to open the new one.
const RENAMED_WAIT: Duration = Duration::from_secs(5);
/// A file that is being copied is about to be truncated, and the copy is then read in its place.
const COPY_WAIT: Duration = Duration::from_secs(2);

/// One file, held open so that it can be read to its end under any name or none.
pub struct Tail {
    listing: Listing,
    /// Where it was first listed.
    path: String,
    bound: Bound,
    state: Mutex<State>,
}

struct State {
    /// `None` once it has been truncated, with no copy to go on in.
    file: Option<File>,
    identity: Identity,
    bookmark: Bookmark,
    /// If the source's `path` no longer covers it: since when it has not grown either.
    quiet_since: Option<Instant>,
    has_ended: bool,
}

impl Tail {
    /// `None` if there is no file at `now`.
    pub fn open(
        listing: &Listing,
        path: &str,
        now: &str,
        bound: impl FnOnce(&Metadata) -> Bound,
    ) -> Result<Option<Arc<Self>>> {
        let place = listing.locate(now);
        let file = match File::open(&place) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.raw_os_error() == Some(TOO_MANY_OPEN_FILES) => {
                let way_out = "each followed file is held open, so raise `ulimit -Hn`, or narrow the glob";
                return Err(Error::io(place.display(), format!("{error}; {way_out}")));
            }
            file => file.at(place.display())?,
        };
        let found = file.metadata().at(place.display())?;
        let bookmark = Bookmark::default();
        let state =
            State { file: Some(file), identity: identity(&found), bookmark, quiet_since: None, has_ended: false };
        Ok(Some(Arc::new(Self {
            listing: listing.clone(),
            path: path.into(),
            bound: bound(&found),
            state: state.into(),
        })))
    }

    /// `None` if `from` is no position in this file.
    pub fn partition(
        self: &Arc<Self>,
        name: String,
        now: &str,
        from: Position,
        format: &Arc<Format>,
    ) -> Result<Option<Found>> {
        // It keeps the format of its first name, under any compression that rotation has added.
        let added = now.rsplit_once('.').filter(|_| is_compressed(now) && !is_compressed(&self.path));
        let shown = added.map_or(self.path.clone(), |(_, extension)| format!("{}.{extension}", self.path));
        let mut records = format.records(&self.listing.locate(&shown).to_string_lossy(), Box::new(self.clone()))?;
        if records.seek(from)?.is_err() {
            return Ok(None);
        }
        let from = self.metadata().filter(|_| from.offset == 0).map_or(from, |file| anchor(&file));
        let (tail, is_verbatim) = (Arc::downgrade(self), format.is_verbatim(&shown));
        let lag = Arc::new(move |done: Position| {
            let bytes = tail.upgrade().and_then(|tail| tail.metadata()).map_or(0, |file| file.len());
            is_verbatim.then(|| bytes.saturating_sub(done.offset))
        });
        let (locator, partition) =
            (Locator::File(self.path.as_str().into()), Box::new(Followed(records, self.clone())));
        Ok(Some(Found { name, locator, from, end: None, lag, partition }))
    }

    pub fn identity(&self) -> Identity {
        self.state.lock().identity
    }

    fn metadata(&self) -> Option<Metadata> {
        self.state.lock().file.as_ref()?.metadata().ok()
    }

    /// Tells whether it has just left the listing.
    pub fn note_listed(&self, is_listed: bool) -> bool {
        let since = &mut self.state.lock().quiet_since;
        let has_left = !is_listed && since.is_none();
        *since = (!is_listed).then(|| since.unwrap_or_else(Instant::now));
        has_left
    }

    /// Goes on in another file that holds what was read: the copy that was made before a truncation,
    /// or a longer version that has been put in its place.
    fn check(&self, state: &mut State) -> io::Result<()> {
        let Some(file) = &state.file else { return Ok(()) };
        if state.bookmark.fits(file)? {
            let is_replaced = state.bookmark.offset > 0 && file.metadata()?.nlink() == 0;
            if let Some(Ok(new)) = is_replaced.then(|| File::open(self.listing.locate(&self.path)))
                && state.bookmark.fits(&new)?
            {
                (state.identity, state.file) = (identity(&new.metadata()?), Some(new));
            }
            return Ok(());
        }
        let mut others = self.listing.neighbours(&self.path);
        others.retain(|other| other.starts_with(&self.path) || is_rotation_of(other, &self.path));
        others.retain(|other| !is_output(&self.listing.locate(other)));
        let copies = others.iter().filter_map(|other| File::open(self.listing.locate(other)).ok());
        let copies = copies.filter(|copy| state.bookmark.fits(copy).unwrap_or(false));
        state.file = copies.max_by_key(|copy| copy.metadata().and_then(|found| found.modified()).ok());
        match &state.file {
            Some(copy) => state.identity = identity(&copy.metadata()?),
            None => {
                tracing::warn!("{:?} was truncated, so it is read from its start; any rest of it is gone", self.path)
            }
        }
        Ok(())
    }
}

impl Input for Arc<Tail> {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let state = &mut *self.state.lock();
        loop {
            let Some(file) = &state.file else { return Ok(Filled::Pause) };
            let Some(read) = state.bookmark.read(file, buffer, bytes, self.bound.limit)? else {
                self.check(state)?;
                continue;
            };
            let Some(since) = &mut state.quiet_since else {
                return Ok(if read > 0 { Filled::Some } else { self.bound.at_end });
            };
            if read > 0 {
                *since = Instant::now();
                return Ok(Filled::Some);
            }
            let is_over =
                self.bound.at_end != Filled::Empty || since.elapsed() > RENAMED_WAIT || file.metadata()?.nlink() == 0;
            return Ok(if is_over { Filled::End } else { Filled::Empty });
        }
    }

    fn jump(&mut self, bytes: u64) -> io::Result<u64> {
        let length = self.metadata().map_or(0, |file| file.len());
        let bookmark = &mut self.state.lock().bookmark;
        Ok(bookmark.jump(bytes.min(length.saturating_sub(bookmark.offset))))
    }
}

struct Followed(Records, Arc<Tail>);

impl Partition for Followed {
    fn read(&mut self, bytes: usize) -> Result<Read> {
        let read = self.0.read(bytes)?;
        let Read::End = read else { return Ok(read) };
        let mut state = self.1.state.lock();
        state.has_ended = true;
        Ok(if state.quiet_since.is_some() || state.file.is_none() { Read::Gone } else { Read::End })
    }
}

/// Scans on a thread of its own, so that a file that comes and goes under backpressure is held too.
pub struct Follower {
    listing: Listing,
    format: Arc<Format>,
    tails: Vec<Arc<Tail>>,
    /// Those that were lately truncated with no whole copy, and when.
    truncated: Vec<(Instant, Arc<Tail>)>,
    /// The last that was given to a partition.
    number: u64,
}

struct Arrivals(Receiver<Result<Option<Found>>>);

impl Watcher for Arrivals {
    fn discover(&mut self) -> Result<Vec<Found>> {
        self.0.try_iter().filter_map(Result::transpose).collect()
    }
}

impl Follower {
    pub fn start(source: &FileSource, tails: Vec<Arc<Tail>>, number: u64) -> Result<Box<dyn Watcher>> {
        let (send, arrivals) = unbounded();
        let mut follower = Self {
            listing: source.listing.clone(),
            format: source.format.clone(),
            tails,
            truncated: Vec::new(),
            number,
        };
        let run = move || loop {
            let began = Instant::now();
            if let Err(error) = follower.scan(&send) {
                return drop(send.send(Err(error)));
            }
            // Sending is also how it learns that the job has ended.
            if send.is_empty() && send.send(Ok(None)).is_err() {
                return;
            }
            std::thread::sleep((began.elapsed() * 20).max(SCAN_INTERVAL_MIN));
        };
        std::thread::Builder::new().name("follower".into()).spawn(run).at("a new thread")?;
        Ok(Box::new(Arrivals(arrivals)))
    }

    /// Whether the file is a copy that rotation made just before the last lines that were read.
    fn is_early_copy(&self, name: &str) -> bool {
        let copy = File::open(self.listing.locate(name));
        let mut originals = self.truncated.iter().filter(|(_, tail)| is_rotation_of(name, &tail.path));
        copy.is_ok_and(|copy| originals.any(|(_, tail)| tail.state.lock().bookmark.extends(&copy)))
    }

    fn scan(&mut self, send: &Sender<Result<Option<Found>>>) -> Result<()> {
        let listing = &self.listing;
        let names = listing.names()?.into_iter().filter(|name| is_wanted(listing, name));
        let files: Vec<_> = names.filter_map(|name| Some((listing.locate(&name).metadata().ok()?, name))).collect();
        let listed: HashSet<_> = files.iter().map(|(file, _)| identity(file)).collect();
        let mut arrivals = Vec::new();
        for tail in &self.tails {
            tail.check(&mut tail.state.lock()).at(&tail.path)?;
            if let (true, Some(file)) = (tail.note_listed(listed.contains(&tail.identity())), tail.metadata()) {
                let (packed, between): (Vec<_>, _) =
                    missed(listing, &tail.path, &file, "").into_iter().partition(|other| is_compressed(other));
                packed.iter().for_each(|other| {
                    tracing::warn!("{other:?} was compressed before the job saw it, and is not read")
                });
                arrivals.extend(between.into_iter().map(|other| (tail.path.clone(), other)));
            }
        }
        let truncated = self.tails.extract_if(.., |tail| tail.state.lock().file.is_none());
        self.truncated.extend(truncated.map(|tail| (Instant::now(), tail)));
        self.truncated.retain(|(at, _)| at.elapsed() < COPY_WAIT * 5);
        self.tails.retain(|tail| !tail.state.lock().has_ended);
        let mut held: HashSet<_> = self.tails.iter().map(|tail| tail.identity()).collect();
        for (file, name) in files.into_iter().filter(|(file, _)| !held.contains(&identity(file))) {
            let is_fresh = file.modified().is_ok_and(|at| at.elapsed().is_ok_and(|age| age < COPY_WAIT));
            if !(is_fresh && self.tails.iter().any(|tail| is_rotation_of(&name, &tail.path))) {
                arrivals.push((name.clone(), name));
            }
        }
        for (path, now) in arrivals {
            let tail = Tail::open(listing, &path, &now, |_| Bound { limit: u64::MAX, at_end: Filled::Empty })?;
            let Some(tail) = tail.filter(|tail| held.insert(tail.identity())) else { continue };
            tail.note_listed(path == now);
            self.number += 1;
            let mut found = tail.partition(successor(&path, self.number), &now, Position::default(), &self.format)?;
            if let Some(found) = found.as_mut().filter(|_| self.is_early_copy(&now)) {
                while let Read::Block(block) = found.partition.read(1 << 20)? {
                    found.from = (block.position_after)(block.records.len() - 1);
                }
            }
            drop(send.send(Ok(found)));
            self.tails.push(tail);
        }
        Ok(())
    }
}
