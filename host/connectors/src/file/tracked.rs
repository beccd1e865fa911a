//! One file as a partition: tracks where the file is and how far it has been read, and reads its next records.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::connector::{Found, Locator, Partition, Quiet, Read};
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};

use super::compare::Content;
use super::input::{FileInput, Handle};
use super::position::{FilePosition, Rest, name_parts};
use super::source::Files;
use super::stamp::{Stamp, now};
use crate::format::{Next, Records, StreamPosition, is_compressed};

/// A followed file that has been quiet for this long is no longer polled. If it has also left its origin, it stops
/// holding the watermark back, since a program writes to a rotated file only until it opens the new one.
const DORMANT_AFTER: Duration = Duration::from_secs(5);

pub struct Tracked {
    files: Arc<Files>,
    pub name: String,
    /// The position after the last record that was returned.
    pub position: FilePosition,
    /// The last position that the engine was given.
    reported: FilePosition,
    /// `None` once the file is gone and no copy has been found.
    handle: Option<Handle>,
    /// `None` until there is something to read.
    reader: Option<(Records, FileInput)>,
    /// Whether the source's `path` matches the file.
    pub is_listed: bool,
    /// Whether the file counts as idle while it is empty, like a file that has yet to appear.
    pub is_idle_while_empty: bool,
    /// Whether the file has left its path for no known name: it was moved to another folder, or deleted.
    has_unknown_path: bool,
    /// When the file was seen to leave its origin.
    left_at: Option<Instant>,
    pub state: State,
    /// Set while the engine does not poll the partition. Holds the file's stamp, if any, at the last read.
    pub dormant_stamp: Option<Option<Stamp>>,
    quiet: Quiet,
    /// The file's stamp when it was last seen to grow, or was last verified.
    grown: Stamp,
    /// The file's last known length, from which the lag is computed.
    bytes: Arc<AtomicU64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Reading,
    /// The file no longer has the bytes that were read. Reading waits for the tracker to find out why.
    Mismatched,
    /// The partition ends at its next read.
    Gone,
}

impl Tracked {
    pub fn new(files: &Arc<Files>, name: String, position: FilePosition) -> Self {
        Self {
            files: files.clone(),
            name,
            reported: position.clone(),
            position,
            handle: None,
            reader: None,
            is_listed: false,
            is_idle_while_empty: false,
            has_unknown_path: false,
            left_at: None,
            state: State::Reading,
            dormant_stamp: None,
            quiet: Quiet::default(),
            grown: Stamp::default(),
            bytes: Arc::default(),
        }
    }

    pub fn origin(&self) -> &str {
        self.position.origin.as_deref().unwrap_or(name_parts(&self.name).1)
    }

    pub fn path(&self) -> &str {
        self.position.path.as_deref().unwrap_or(self.origin())
    }

    /// The file's present stamp. Also updates the length that the lag uses.
    pub fn stamp(&self) -> Option<Stamp> {
        self.handle.as_ref()?.stamp().inspect(|stamp| self.bytes.store(stamp.bytes, Relaxed))
    }

    pub fn content(&self) -> Option<Content> {
        Some(self.files.content(self.origin(), self.path(), self.handle.clone()?))
    }

    /// Like `content`, for another file that may be a copy or a version of this one.
    pub fn content_at(&self, path: &str, file: Stamp) -> Content {
        self.files.content(self.origin(), path, self.files.handle(path, file))
    }

    pub fn is_held(&self) -> bool {
        matches!(self.handle, Some(Handle::Held(_)))
    }

    /// The checksums of the file's first records, whether or not they have been read.
    pub fn first_samples(&self) -> Vec<u32> {
        match &self.position.stream {
            StreamPosition { offset: 0, first, .. } if first.is_empty() => {
                self.content().map(|content| content.first_samples()).unwrap_or_default()
            }
            read => read.first.clone(),
        }
    }

    /// Whether `other` is a copy of this file, or the start of one.
    pub fn is_copied_in(&self, other: &Content) -> bool {
        let first = self.first_samples();
        // Once this file has been truncated, the samples are the only evidence left.
        other.starts_like(&first)
            && self.content().is_none_or(|own| other.may_be_start_of(&own) || !own.starts_like(&first))
    }

    /// Whether the file was moved out of its folder and still exists.
    pub fn is_kept_elsewhere(&self) -> bool {
        self.has_unknown_path && self.is_held() && !self.is_deleted()
    }

    /// When the file last got new bytes. Rewriting the same bytes does not count.
    fn grown_at(&self, file: Stamp) -> Timestamp {
        let earlier = self.position.grown_to.filter(|(bytes, _)| *bytes == file.bytes);
        earlier.map_or(Timestamp::END, |(_, at)| at).min(file.written_at())
    }

    /// A cheap check that the file has not been rewritten under its reader.
    pub fn still_fits(&self) -> bool {
        self.reader.as_ref().is_none_or(|(_, input)| input.still_fits())
    }

    /// Whether the file has been written to without growing.
    pub fn is_rewritten(&mut self, file: Stamp) -> bool {
        /// A write updates the modification time a moment before the length. This bounds that moment.
        const WRITE_TIME_MAX: Duration = Duration::from_millis(200);
        if file.bytes != self.grown.bytes || file.id() != self.grown.id() {
            self.grown = file;
        }
        file.modified != self.grown.modified && file.untouched_for() >= WRITE_TIME_MAX
    }

    /// Records the result of rereading the file up to its position. `file` is its stamp at that time.
    pub fn note_reread(&mut self, file: Stamp, is_intact: bool) {
        if !self.has_file() {
            return;
        }
        if !is_intact {
            self.state = State::Mismatched;
            return;
        }
        // Without a reader, storing the new stamp would wrongly say that nothing is left to read.
        if self.reader.is_some() {
            self.position.stamp = file;
        }
        self.grown = file;
    }

    /// Notes that the same file now has another name.
    pub fn rename(&mut self, path: &str, file: Stamp) {
        self.has_unknown_path = false;
        self.position.path = (path != self.origin()).then(|| path.into());
        self.left_at = self.position.path.as_ref().map(|_| self.left_at.unwrap_or_else(Instant::now));
        if !self.is_held() {
            self.handle = Some(self.files.handle(path, file));
            self.reader = None;
        }
    }

    /// Continues from `stream` in the file at `path`. The caller has checked that the file, at stamp `file`, has all
    /// the bytes before `stream`.
    pub fn adopt(&mut self, path: &str, file: Stamp, stream: StreamPosition) -> Result<()> {
        self.drop_file();
        self.left_at = None;
        self.rename(path, file);
        let old = self.position.stamp;
        if old != file {
            let is_rewritten = old != Stamp::default() && old.bytes == file.bytes;
            self.position.grown_to = is_rewritten.then(|| (old.bytes, self.grown_at(old)));
            self.position.rest = if file.bytes == 0 { Rest::Nothing } else { Rest::Unread };
        }
        self.position.stamp = file;
        self.grown = file;
        self.position.stream = stream;
        self.bytes.store(file.bytes, Relaxed);
        if self.files.follows && self.position.rest != Rest::Nothing {
            self.hold()?;
        }
        Ok(())
    }

    /// Keeps the file open, so that it can be read to its end even if it is deleted.
    pub fn hold(&mut self) -> Result<()> {
        if let Some(held) = self.handle.as_ref().map(Handle::hold).transpose()?.flatten() {
            self.handle = Some(held);
        }
        Ok(())
    }

    /// Closes a file that has nothing unread.
    pub fn release(&mut self) {
        self.handle = self.stamp().map(|file| self.files.handle(self.path(), file));
        self.reader = None;
    }

    /// Notes that the file has left its path, and that its new name is unknown.
    pub fn leave(&mut self) {
        self.is_listed = false;
        self.has_unknown_path = true;
        self.left_at.get_or_insert_with(Instant::now);
    }

    pub fn left_for(&self) -> Option<Duration> {
        self.left_at.map(|left| left.elapsed())
    }

    /// Forgets the file, and keeps only the position.
    pub fn drop_file(&mut self) {
        self.handle = None;
        self.reader = None;
        self.bytes.store(0, Relaxed);
        self.leave();
        if self.state == State::Mismatched {
            self.state = State::Reading;
        }
    }

    pub fn has_file(&self) -> bool {
        self.handle.is_some()
    }

    /// Whether the position has changed since the engine was last given it.
    pub fn has_unreported_position(&self) -> bool {
        self.position != self.reported
    }

    /// Whether the file has been read to its end, and is deleted or moved to where nothing will append to it.
    pub fn is_finished(&self) -> bool {
        let Some(file) = self.stamp().filter(|_| self.position.rest == Rest::Nothing) else { return false };
        match self.is_deleted() {
            true => self.reader.is_none() && self.position.stamp == file,
            false => {
                self.has_unknown_path
                    && self.dormant_stamp == Some(Some(file))
                    && file.quiet_for() >= self.files.idle_after
            }
        }
    }

    fn is_deleted(&self) -> bool {
        matches!(&self.handle, Some(Handle::Held(file)) if file.metadata().is_ok_and(|file| file.nlink() == 0))
    }

    fn read(&mut self, bytes: usize) -> Result<Read> {
        match self.state {
            State::Gone => return Ok(Read::Gone),
            State::Mismatched => return Ok(Read::Unreachable),
            State::Reading => self.dormant_stamp = None,
        }
        if !self.has_file() {
            return Ok(self.no_records(None, true));
        }
        let Some(file) = self.stamp() else { return self.on_mismatch() };
        if self.reader.is_none() {
            if self.position.rest == Rest::Nothing && self.position.stamp == file {
                return Ok(self.no_records(Some(file), true));
            }
            if !self.open(file)? {
                return self.on_mismatch();
            }
        }
        loop {
            let quiet_for = Timestamp(now() / 1_000_000).since(self.grown_at(file));
            let is_idle = quiet_for >= self.files.idle_after && self.stamp() == Some(file);
            let is_complete = self.is_complete(file, is_idle);
            let is_verbatim = self.files.format.is_verbatim(self.path());
            let (records, input) = self.reader.as_mut().expect("it was just opened");
            let next = match records.read(bytes)? {
                Next::Empty if input.has_changed() => return self.on_mismatch(),
                Next::Empty if is_complete && input.make_final() => continue,
                Next::Empty if is_idle => records.read_whole_lines(bytes)?,
                next => next,
            };
            self.quiet.unfinished_line = records.unfinished_line();
            match next {
                Next::Piece(piece) => {
                    let end = piece.end();
                    let is_open = records.is_open();
                    let is_all = is_verbatim && !is_open && self.stamp().is_some_and(|file| file.bytes == end.offset);
                    self.advance(end, if is_all { Rest::Nothing } else { Rest::Unread });
                    let last = self.position.clone();
                    return Ok(Read::Block(piece.into_block(move |stream| {
                        let rest = if stream.offset == last.stream.offset { last.rest } else { Rest::Unread };
                        FilePosition { stream, rest, ..last.clone() }.write()
                    })));
                }
                Next::End => {
                    self.reader = None;
                    self.position.rest = Rest::Nothing;
                    if self.is_deleted() {
                        self.position.stamp = file;
                    }
                }
                Next::Empty => {
                    if is_idle && self.files.limit(file) >= file.bytes {
                        records.check_closed()?;
                    }
                    self.position.rest = match self.quiet.unfinished_line {
                        None if self.files.limit(file) < file.bytes => Rest::Unread,
                        None if is_compressed(self.path())
                            || self.reader.as_ref().is_some_and(|(records, _)| records.is_open()) =>
                        {
                            Rest::Unsure
                        }
                        None => Rest::Nothing,
                        Some(_) => Rest::Unread,
                    };
                }
            }

            return Ok(self.no_records(Some(file), is_idle || self.position.rest == Rest::Nothing));
        }
    }

    /// Opens a reader at the position. Returns false if the file no longer has the bytes that were read.
    fn open(&mut self, file: Stamp) -> Result<bool> {
        if self.files.follows {
            self.hold()?;
        }
        let content = self.content().expect("it has a file");
        let (mut records, input) =
            content.open(self.files.limit(file), !self.files.follows && !self.files.until_idle)?;
        if records.seek(&self.position.stream, self.position.stamp == file)?.is_err() {
            return Ok(false);
        }
        self.position.stamp = file;
        self.reader = Some((records, input));
        Ok(true)
    }

    /// Whether the file is taken to be finished, so that its last line needs no line break.
    fn is_complete(&self, file: Stamp, is_idle: bool) -> bool {
        let waits_for_line_break = self.files.follows && self.left_at.is_none() && !is_compressed(self.path());
        self.is_deleted() || (is_idle && !waits_for_line_break && self.files.limit(file) >= file.bytes)
    }

    fn advance(&mut self, stream: StreamPosition, rest: Rest) {
        self.position.stream = stream;
        self.position.rest = rest;
        self.reported = self.position.clone();
    }

    /// The result of a read that found no record. `is_settled` means that only a change to the file could bring one.
    fn no_records(&mut self, file: Option<Stamp>, is_settled: bool) -> Read {
        if self.has_unreported_position() {
            self.reported = self.position.clone();
            return Read::Moved(self.position.write());
        }
        let quiet_for = file.map_or(Duration::MAX, Stamp::quiet_for);
        let is_quiet = quiet_for >= DORMANT_AFTER && self.left_for().is_none_or(|left| left >= DORMANT_AFTER);
        let is_over = self.left_at.is_some() && !self.is_listed && (is_quiet || !self.files.is_watched());
        let is_blank = self.is_idle_while_empty && file.is_some_and(|file| file.bytes == 0);
        self.quiet.since =
            if is_over || is_blank { Some(Timestamp::NONE) } else { file.map(|file| self.grown_at(file)) };
        if !self.files.is_watched() {
            if let Some(line) = self.quiet.unfinished_line {
                let name = self.files.listing.locate(self.path());
                tracing::warn!(
                    "{name:?} is not read from line {line} on, where a record may be unfinished: it has no line break \
                     yet, opens a quote, or may get more lines"
                );
            }
            return Read::End;
        }
        if !(is_quiet && is_settled) {
            return Read::Empty;
        }
        self.dormant_stamp = Some(file);
        Read::Dormant
    }

    /// The result of a read that found the file gone or changed.
    fn on_mismatch(&mut self) -> Result<Read> {
        self.reader = None;
        if self.files.is_watched() {
            self.state = State::Mismatched;
            return Ok(Read::Unreachable);
        }
        if self.files.follows {
            // The file may have been rotated. The next run works that out.
            self.position.rest = Rest::Unread;
            self.quiet = Quiet { since: Some(Timestamp(now() / 1_000_000)), unfinished_line: None };
            return Ok(Read::End);
        }
        Err(Error::io(
            self.files.listing.locate(self.path()).display(),
            "it was moved, removed, cut short or written anew while it was being read; put the file back as it was, start \
             over with `--fresh`, or set `follow = true` for a file that is rotated",
        ))
    }
}

/// The engine's handle on a file, which it shares with the tracker.
struct Reader(Arc<Mutex<Tracked>>);

impl Partition for Reader {
    fn read(&mut self, bytes: usize) -> Result<Read> {
        self.0.lock().read(bytes)
    }

    fn quiet(&self) -> Quiet {
        self.0.lock().quiet
    }
}

pub fn partition(shared: &Arc<Mutex<Tracked>>) -> Found {
    let mut tracked = shared.lock();
    tracked.reported = tracked.position.clone();
    let bytes = tracked.bytes.clone();
    let is_verbatim = tracked.files.format.is_verbatim(tracked.path());
    Found {
        name: tracked.name.clone(),
        locator: Locator::File(tracked.origin().into()),
        from: Some(tracked.position.write()),
        end: is_verbatim.then(|| bytes.load(Relaxed)),
        lag: Arc::new(move |done| is_verbatim.then(|| bytes.load(Relaxed).saturating_sub(done))),
        partition: Box::new(Reader(shared.clone())),
    }
}
