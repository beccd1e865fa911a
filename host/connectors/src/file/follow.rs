//! Watches a followed source's files for changes. Its cost while idle does not depend on how many files there are.
//!
//! It runs on its own thread, so that a file that appears and is deleted during backpressure is still opened in time.
//! Each round checks a few files, and scans all of them only if a folder has changed or a check fails.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use tidemill_core::Result;
use tidemill_core::connector::{Found, Watcher};
use tidemill_core::error::At;

use super::position::Rest;
use super::stamp::Stamp;
use super::tracked::State;
use super::tracker::{Shared, Tracker};

const ROUND_INTERVAL: Duration = Duration::from_millis(50);
/// After a scan, the thread sleeps this many times as long as the scan took.
const ROUND_REST: u32 = 10;
/// How many files one round checks. The next round continues with the following ones.
const CHECKS_MAX: usize = 128;
/// A folder's modification time is only as fine as the file system's tick. A time newer than this may hide a second
/// change.
const FOLDER_TICK: Duration = Duration::from_millis(1100);
/// Scans also run this often, in case a folder's time misses a change. The interval grows so that these scans take at
/// most a thousandth of the time.
const SCAN_INTERVAL: Duration = Duration::from_secs(5);
const SCAN_REST: u32 = 1000;
/// A file that has grown is reread to detect edits. The next reread waits this many times as long as that took.
const REREAD_REST: u32 = 200;
/// A longer file is reread only if it changes without growing, and at the next start.
const REREAD_BYTES_MAX: u64 = 256 << 20;
/// With more files than this, those that are fully read and quiet are closed.
const HELD_FILES_MAX: usize = 64;
/// Reopening a file means verifying all of it, so a larger file stays open until it has been quiet for `LONG_QUIET`.
const REOPENED_BYTES_MAX: u64 = 1 << 20;
const LONG_QUIET: Duration = Duration::from_secs(60 * 60);

pub struct Follower {
    tracker: Tracker,
    folders: Vec<(PathBuf, Option<Stamp>)>,
    next_scan: Instant,
    next_reread: Instant,
    /// The index in `tracker.known` of the next file to check.
    next_file: usize,
    arrivals: Sender<Result<Option<Found>>>,
    woken: Sender<String>,
}

struct FollowerEvents {
    found: Receiver<Result<Option<Found>>>,
    woken: Receiver<String>,
}

impl Watcher for FollowerEvents {
    fn discover(&mut self) -> Result<Vec<Found>> {
        self.found.try_iter().filter_map(Result::transpose).collect()
    }

    fn woken(&mut self) -> Vec<String> {
        self.woken.try_iter().collect()
    }
}

fn folder_stamp(folder: &std::path::Path) -> Option<Stamp> {
    folder.metadata().ok().as_ref().map(Stamp::of)
}

impl Follower {
    pub fn start(tracker: Tracker) -> Result<Box<dyn Watcher>> {
        let (arrivals, found) = unbounded();
        let (wake, woken) = unbounded();
        let now = Instant::now();
        let follower = Self {
            tracker,
            folders: Vec::new(),
            next_scan: now,
            next_reread: now,
            next_file: 0,
            arrivals,
            woken: wake,
        };
        std::thread::Builder::new().name("follower".into()).spawn(move || follower.run()).at("a new thread")?;
        Ok(Box::new(FollowerEvents { found, woken }))
    }

    fn run(mut self) {
        loop {
            let rest = match self.round() {
                Ok(took) => (took * ROUND_REST).max(ROUND_INTERVAL),
                Err(error) => return drop(self.arrivals.send(Err(error))),
            };
            // A failed send is how this thread finds out that the job has ended.
            if self.arrivals.is_empty() && self.arrivals.send(Ok(None)).is_err() {
                return;
            }
            std::thread::sleep(rest);
        }
    }

    /// Returns how long the scan took, or zero if none was needed.
    fn round(&mut self) -> Result<Duration> {
        let known = &self.tracker.known;
        let to_check: Vec<_> =
            known.iter().cycle().skip(self.next_file).take(known.len().min(CHECKS_MAX)).cloned().collect();
        self.next_file = (self.next_file + to_check.len()) % known.len().max(1);
        let mut must_scan = self.tracker.is_unsettled() || Instant::now() >= self.next_scan;
        for file in &to_check {
            must_scan |= !self.check_file(file)?;
        }
        let has_changed = |(folder, seen): &(PathBuf, Option<Stamp>)| folder_stamp(folder) != *seen;
        if !must_scan && !self.folders.iter().any(has_changed) {
            return Ok(Duration::ZERO);
        }
        let began = Instant::now();
        let stamped = |folder: PathBuf| {
            let stamp = folder_stamp(&folder)
                .map(|stamp| if stamp.untouched_for() < FOLDER_TICK { Stamp::default() } else { stamp });
            (folder, stamp)
        };
        self.folders = self.tracker.files.listing.folders().into_iter().map(stamped).collect();
        for found in self.tracker.scan()? {
            drop(self.arrivals.send(Ok(Some(found))));
        }
        for name in self.tracker.take_gone() {
            drop(self.woken.send(name));
        }
        self.tracker.known.iter().try_for_each(|file| self.wake_if_changed(file))?;
        self.next_scan = Instant::now() + SCAN_INTERVAL.max(began.elapsed() * SCAN_REST);
        Ok(began.elapsed())
    }

    fn wake_if_changed(&self, file: &Shared) -> Result<()> {
        let mut file = file.lock();
        if let Some(seen) = file.dormant_stamp
            && (seen != file.stamp() || file.has_unreported_position() || file.state != State::Reading)
        {
            file.dormant_stamp = None;
            file.hold()?;
            drop(self.woken.send(file.name.clone()));
        }
        Ok(())
    }

    /// Checks one file. Returns false if it has moved or changed in a way that needs a scan.
    fn check_file(&mut self, shared: &Shared) -> Result<bool> {
        self.wake_if_changed(shared)?;
        let mut file = shared.lock();
        let Some(stamp) = file.stamp() else { return Ok(!file.has_file() && file.position.vacated.is_some()) };
        let is_in_place = self.tracker.files.listing.stamp(file.path()).is_some_and(|there| there.id() == stamp.id());
        if file.state == State::Mismatched || file.is_finished() || (!is_in_place && file.left_for().is_none()) {
            return Ok(false);
        }
        let checked = file.position.stamp;
        if stamp == checked {
            let is_cheap = stamp.bytes <= REOPENED_BYTES_MAX || stamp.quiet_for() >= LONG_QUIET;
            let is_done = file.dormant_stamp.is_some() && file.position.rest == Rest::Nothing;
            if is_done && is_in_place && is_cheap && self.tracker.known.len() > HELD_FILES_MAX {
                file.release();
            } else if self.tracker.known.len() <= HELD_FILES_MAX {
                file.hold()?;
            }
            return Ok(true);
        }
        if stamp.bytes < checked.bytes || !file.still_fits() {
            return Ok(false);
        }
        let is_rewritten = file.is_rewritten(stamp);
        let is_due = stamp.bytes <= REREAD_BYTES_MAX && Instant::now() >= self.next_reread;
        let (Some(content), true) = (file.content(), is_rewritten || is_due) else { return Ok(true) };
        let read = file.position.stream.clone();
        let began = Instant::now();
        // Release the lock, so that reading continues during the reread.
        drop(file);
        let is_intact = content.holds(&read)?.is_ok();
        self.next_reread = self.next_reread.max(began.checked_sub(Duration::from_secs(1)).unwrap_or(began))
            + began.elapsed() * REREAD_REST;
        shared.lock().note_reread(stamp, is_intact);
        Ok(is_intact)
    }
}
