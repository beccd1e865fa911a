//! Decides which file is which as files appear, are renamed, are rewritten and are deleted.
//!
//! When a file is rotated, reading continues under its new name, and the next file at the old path is a new file. When
//! a file leaves its path in any other way, the next file there may be a new version of it, so the two are compared:
//!
//! - If the new file starts with all the bytes that were read, reading continues from the same position.
//! - If it has the same first or last records but other bytes, it was edited, and the job stops.
//! - Otherwise it is a new file, and is read from its start.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::Result;
use tidemill_core::connector::{Found, Outages};

use super::index::FileIndex;
use super::position::{FilePosition, Rest, name_parts, partition_name};
use super::rotation::{is_later, is_rotation_of, is_since, live_names, may_be_sibling, original_names};
use super::sink::is_output;
use super::source::Files;
use super::stamp::{FileId, Stamp, now};
use super::tracked::{State, Tracked, partition};
use crate::format::{Mismatch, StreamPosition, is_compressed, uncompressed_name};

/// A new file is compared with its predecessor once it has been untouched for the first duration, or has waited for the
/// second.
const SETTLED_AFTER: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
/// A new version that is shorter than what was read may still be being written. It gets until it has been untouched for
/// this long.
const REWRITE_WAIT: Duration = Duration::from_secs(5);
/// How long a glob remembers a deleted file, in case another version takes its place.
const VACANCY_WAIT: Duration = Duration::from_secs(2);
/// How long an empty file with a rotation's name is left alone. It may be a copy in progress, whose original is about
/// to be truncated; the copy is then read in the original's place.
const COPY_WAIT: Duration = Duration::from_secs(2);

pub type Shared = Arc<Mutex<Tracked>>;

/// A file that was written and rotated between two scans: its origin, its present path and its stamp.
pub type Missed = (String, String, Stamp);

pub struct Tracker {
    pub files: Arc<Files>,
    /// Whether files may have been rotated: the source has `follow`, or had it in an earlier run.
    rotates: bool,
    outages: Outages,
    /// The files that are partitions. The engine has been told of the first `announced` of them.
    pub known: Vec<Shared>,
    announced: usize,
    /// New files that have yet to be compared with a predecessor, each with the time at which it first had a record.
    pending: Vec<(Tracked, Option<Instant>)>,
    /// The highest number in any partition's name. `None` while new partitions may still be named by path alone.
    number: Option<u64>,
    /// Whether some decision was put off until a later scan.
    has_deferred: bool,
    /// Whether an earlier run has left positions.
    pub is_resumed: bool,
}

/// How a new file relates to the file that was at its path before.
enum Comparison {
    NotYet,
    Same,
    New,
}

impl Tracker {
    pub fn new(files: Arc<Files>, rotates: bool, outages: Outages) -> Self {
        Self {
            files,
            rotates,
            outages,
            known: Vec::new(),
            announced: 0,
            pending: Vec::new(),
            number: None,
            has_deferred: false,
            is_resumed: false,
        }
    }

    /// Drops compressed files from `names` if they may be rotations of files that were already read. Also updates the
    /// warnings about skipped and missing files.
    pub fn wanted(&self, mut names: Vec<String>) -> Vec<String> {
        let listing = &self.files.listing;
        let source = &self.files.source;
        let is_unwanted = |name: &mut String| self.rotates && is_compressed(name) && !is_compressed(&listing.path);
        let unwanted: Vec<_> = names.extract_if(.., is_unwanted).collect();
        let is_rotation = |name: &&String| live_names(name).iter().any(|live| names.binary_search(live).is_ok());
        let passed_over = unwanted.iter().find(|name| !is_rotation(name));
        let warning = passed_over.map(|name| {
            format!("compressed files such as {name:?} are followed only by a `path` that ends as they do")
        });
        self.outages.set_warning(&format!("compressed files of {source}"), warning);
        let is_missing = names.is_empty()
            && self.files.is_watched()
            && self.known.iter().all(|known| known.lock().left_for().is_some_and(|left| left >= VACANCY_WAIT));
        let warning =
            is_missing.then(|| format!("{}; source `{source}` is waiting for one to appear", listing.no_match_error()));
        self.outages.set_warning(&format!("files of {source}"), warning);
        names
    }

    pub fn keep(&mut self, tracked: Tracked) {
        self.number = self.number.max(Some(name_parts(&tracked.name).0).filter(|number| *number > 0));
        self.known.push(Arc::new(Mutex::new(tracked)));
    }

    /// Whether another scan is needed even if no folder changes.
    pub fn is_unsettled(&self) -> bool {
        self.has_deferred || !self.pending.is_empty()
    }

    /// Checks every file, and returns the new partitions.
    pub fn scan(&mut self) -> Result<Vec<Found>> {
        let files = self.files.clone();
        let mut index = FileIndex::new(&files.listing, self.wanted(files.listing.names()?));
        let mut claimed = self.claimed();
        let mut missed_files = Vec::new();
        for known in &self.known {
            missed_files.extend(check(&mut known.lock(), &mut index, &mut claimed, &files)?);
        }
        for (pending, _) in &mut self.pending {
            missed_files.extend(check(pending, &mut index, &mut claimed, &files)?);
        }
        self.pending.retain(|(pending, _)| pending.has_file());
        self.admit(missed_files, &index)?;
        self.forget();
        self.announce()
    }

    /// The files that already belong to a partition, or are pending.
    fn claimed(&self) -> HashSet<FileId> {
        let id = |tracked: &Tracked| tracked.has_file().then(|| tracked.position.stamp.id());
        let known = self.known.iter().filter_map(|known| id(&known.lock()));
        known.chain(self.pending.iter().filter_map(|(pending, _)| id(pending))).collect()
    }

    /// Adds new files to `pending`: first the missed rotations in `missed_files`, then the listed files.
    pub fn admit(&mut self, missed_files: Vec<Missed>, index: &FileIndex<'_>) -> Result<()> {
        let mut claimed = self.claimed();
        let mut by_origin = HashMap::<_, Vec<_>>::new();
        self.known
            .iter()
            .for_each(|known| by_origin.entry(known.lock().origin().to_string()).or_default().push(known.clone()));
        self.has_deferred = false;
        let listed = index.listed.iter().map(|(name, file)| (name.clone(), name.clone(), *file));
        for (origin, path, file) in missed_files.into_iter().chain(listed) {
            if claimed.contains(&file.id()) {
                continue;
            }
            let position = FilePosition {
                origin: Some(origin.clone()),
                followed_at: self.files.follows.then(now),
                ..FilePosition::default()
            };
            let mut new = Tracked::new(&self.files, String::new(), position);
            new.adopt(&path, file, StreamPosition::default())?;
            new.is_listed = index.listed.contains_key(&path);
            // Without this, a rotation just before each run would leave an empty file that holds the watermark back for
            // ever.
            new.is_idle_while_empty = self.is_resumed && self.files.until_idle;
            if self.rotates {
                // These samples identify the file if it is compressed or copied before any of it has been read.
                new.position.stream.first = new.first_samples();
            }
            // Skip a copy of a tracked file, since reading it would repeat that file's records.
            let originals: Vec<_> = original_names(&path)
                .iter()
                .filter(|_| self.rotates)
                .filter_map(|live| by_origin.get(live))
                .flatten()
                .collect();
            let is_copy =
                |original: &&Shared| new.content().is_some_and(|content| original.lock().is_copied_in(&content));
            let is_half_copied = self.files.is_watched()
                && origin == path
                && file.untouched_for() < COPY_WAIT
                && new.first_samples().is_empty();
            if !originals.is_empty() && (is_half_copied || originals.iter().any(is_copy)) {
                self.has_deferred |= is_half_copied;
                continue;
            }
            claimed.insert(file.id());
            self.pending.push((new, None));
        }
        Ok(())
    }

    /// Turns pending files into partitions, and returns those that the engine does not know yet. A file that may still
    /// prove to be a version of a known one stays pending.
    pub fn announce(&mut self) -> Result<Vec<Found>> {
        let vacancy = |known: &Shared| Some((known.lock().position.vacated.clone()?, known.clone()));
        let mut vacancies: HashMap<_, _> = self.known.iter().filter_map(vacancy).collect();
        let mut names: HashSet<_> = self.known.iter().map(|known| known.lock().name.clone()).collect();
        for (mut new, mut since) in std::mem::take(&mut self.pending) {
            let comparison = match vacancies.get(new.path()) {
                Some(predecessor) => self.compare_versions(&mut predecessor.lock(), &new, &mut since)?,
                None => Comparison::New,
            };
            if let Comparison::NotYet = comparison {
                self.pending.push((new, since));
                continue;
            }
            vacancies.remove(new.path()).inspect(|predecessor| predecessor.lock().position.vacated = None);
            if let Comparison::New = comparison {
                let origin = new.position.origin.take().expect("it was given one");
                // Numbers keep a followed source's files in the order that they came.
                if (self.rotates && self.number.is_some()) || names.contains(&origin) {
                    self.number = Some(self.number.unwrap_or(0) + 1);
                    new.name = partition_name(&origin, self.number.unwrap_or(0));
                } else {
                    new.name = origin;
                }
                names.insert(new.name.clone());
                self.keep(new);
                vacancies.extend(self.known.last().and_then(vacancy));
            }
        }
        if !self.rotates {
            self.known.sort_by_cached_key(|known| known.lock().path().to_string());
        }
        let found = self.known[self.announced..].iter().map(partition).collect();
        self.announced = self.known.len();
        self.number.get_or_insert(0);
        Ok(found)
    }

    /// Compares a new file with the one that was at its path. If they are the same, `old` continues in the new file.
    fn compare_versions(&self, old: &mut Tracked, new: &Tracked, since: &mut Option<Instant>) -> Result<Comparison> {
        let (Some(content), Some(file)) = (new.content(), new.stamp()) else { return Ok(Comparison::NotYet) };
        let may_grow = self.files.is_watched() && new.left_for().is_none();
        let mut read = old.position.stream.clone();
        read.first = old.first_samples();
        let read = &read;
        if read.offset == 0 && read.first.is_empty() {
            return Ok(Comparison::New);
        }
        // Until the new file has a record, there is no telling whether it is a rewrite or a different file.
        let may_fill = file.bytes == 0 || file.quiet_for() < self.files.idle_after;
        if self.files.follows && new.left_for().is_none() && may_fill && content.first_samples().is_empty() {
            return Ok(Comparison::NotYet);
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        if may_grow && file.untouched_for() < SETTLED_AFTER.0 && waited < SETTLED_AFTER.1 {
            return Ok(Comparison::NotYet);
        }
        // Two short logs may share a line by chance, so ask for more evidence if the old file still exists elsewhere.
        let few = if old.is_kept_elsewhere() { 3 } else { 2 };
        match content.holds(&old.position.stream)? {
            // If nothing was read, every file passes `holds`, so the samples must match too.
            Ok(stream) if stream.offset > 0 || content.resembles(read, few) => {
                old.adopt(new.path(), file, stream)?;
                old.is_listed = new.is_listed;
                Ok(Comparison::Same)
            }
            Err(Mismatch::Shorter)
                if may_grow && file.untouched_for() < REWRITE_WAIT && content.starts_like(&read.first) =>
            {
                Ok(Comparison::NotYet)
            }
            Err(_) if content.resembles(read, few) => {
                self.files.lost(new.path(), "has been edited", read.line).map(|()| Comparison::New)
            }
            _ => Ok(Comparison::New),
        }
    }

    /// Ends the partitions whose files are gone, once no new version can take their place.
    fn forget(&mut self) {
        let is_glob = self.files.listing.is_glob();
        let mut origins = HashSet::new();
        let awaited: HashSet<_> = self.pending.iter().map(|(pending, _)| pending.path()).collect();
        for known in &self.known {
            let mut known = known.lock();
            let is_awaited = |path: &String| {
                !is_glob || awaited.contains(path.as_str()) || known.left_for().is_some_and(|left| left < VACANCY_WAIT)
            };
            if !known.position.vacated.as_ref().is_some_and(is_awaited) {
                known.position.vacated = None;
            }
            self.has_deferred |=
                known.position.vacated.is_some() && known.left_for().is_some_and(|left| left < VACANCY_WAIT * 2);
            if !known.has_file() && known.position.vacated.is_none() && known.state != State::Gone {
                known.state = State::Gone;
                origins.insert(known.origin().to_string());
            }
        }
        // Rotations of the files that just ended must not later be mistaken for missed files.
        for known in self.known.iter().filter(|_| !origins.is_empty()) {
            let mut known = known.lock();
            if known.position.stream.offset == 0 && origins.contains(known.origin()) {
                known.position.followed_at = Some(now());
            }
        }
    }

    /// Drops the partitions that have ended, and returns their names.
    pub fn take_gone(&mut self) -> Vec<String> {
        let gone = self.known.extract_if(.., |known| known.lock().state == State::Gone);
        let names = gone.map(|gone| gone.lock().name.clone()).collect();
        self.announced = self.known.len();
        names
    }
}

/// Finds out whether a tracked file was renamed, truncated or deleted, and updates it. Returns the later files at its
/// origin that were rotated away before any scan saw them.
fn check(
    tracked: &mut Tracked,
    index: &mut FileIndex<'_>,
    claimed: &mut HashSet<FileId>,
    files: &Files,
) -> Result<Vec<Missed>> {
    if !tracked.has_file() {
        // The last scan may have missed the copy while it was being renamed.
        if tracked.position.vacated.is_some()
            && tracked.state != State::Gone
            && find_copy(tracked, index, claimed, true)?
        {
            claimed.insert(tracked.position.stamp.id());
        }
        return Ok(Vec::new());
    }
    let id = tracked.position.stamp.id();
    let old_path = tracked.path().to_string();
    let was_at_origin = tracked.left_for().is_none();
    let there = index.listed.get(&old_path).copied().or_else(|| files.listing.stamp(&old_path));
    let path =
        if there.is_some_and(|there| there.id() == id) { Some(old_path.clone()) } else { index.find(id, &old_path) };
    match path.as_ref().and_then(|path| Some((path, files.listing.stamp(path).filter(|file| file.id() == id)?))) {
        Some((path, file)) if *path != old_path || (path == tracked.origin() && !was_at_origin) => {
            // The reader failed only because it opened the file by its old name. The content is not in doubt.
            if !tracked.is_held() && tracked.state == State::Mismatched {
                tracked.state = State::Reading;
            }
            tracked.rename(path, file);
        }
        Some(_) => {}
        None => tracked.leave(),
    }
    tracked.is_listed = path.as_ref().is_some_and(|path| index.listed.contains_key(path));
    let file = tracked.stamp();
    let has_shrunk = file.is_some_and(|file| file.bytes < tracked.position.stamp.bytes);
    if file.is_none()
        || has_shrunk
        || tracked.state == State::Mismatched
        || (file != Some(tracked.position.stamp) && !tracked.still_fits())
    {
        claimed.remove(&id);
        let had_unread = tracked.position.rest == Rest::Unread;
        tracked.drop_file();
        if find_copy(tracked, index, claimed, true)? {
            claimed.insert(tracked.position.stamp.id());
        } else if had_unread && tracked.position.stream.offset > 0 {
            tracing::warn!(
                "{old_path:?} was truncated or removed before all of it had been read, and there is no copy beside it"
            );
            tracked.position.rest = Rest::Nothing;
        }
    } else if path.is_none() && tracked.is_finished() {
        tracked.drop_file();
    }
    if !was_at_origin {
        return Ok(Vec::new());
    }

    if tracked.left_for().is_some() && (!tracked.has_file() || !is_rotation_of(tracked.path(), tracked.origin())) {
        tracked.position.vacated = Some(old_path);
    }
    // Even a file that is still at its origin may have been filled, copied and truncated between two scans. A
    // compressed file beside it, though, is more likely an earlier rotation that was already read.
    let mut missed_files = missed(tracked, tracked.stamp(), index);
    missed_files.retain(|(_, name, _)| tracked.left_for().is_some() || !is_compressed(name));
    Ok(missed_files)
}

/// Looks for a copy of the file that rotation made, and continues reading there. Returns whether it found one. Unless
/// the source `follows`, the copy must be listed.
pub fn find_copy(
    tracked: &mut Tracked,
    index: &mut FileIndex<'_>,
    claimed: &HashSet<FileId>,
    follows: bool,
) -> Result<bool> {
    let read = tracked.position.stream.clone();
    let mut copies = index.rotations(tracked.origin());
    copies.extend(index.compressed(tracked.path()));
    // If nothing was read, only the first records and the modification time tell the copy from an earlier rotation.
    let written = tracked.position.stamp.modified - 1_000_000_000;
    let may_be_it = |file: &Stamp| read.offset > 0 || (!read.first.is_empty() && file.modified >= written);
    copies.retain(|(path, file)| {
        let is_covered = follows || index.listed.contains_key(path);
        is_covered && may_be_it(file) && !claimed.contains(&file.id()) && !is_output(&index.locate(path))
    });
    for (path, file) in copies.into_iter().rev() {
        let content = tracked.content_at(&path, file);
        // A candidate may be any kind of file, so a failure to read it only means that it is not the copy.
        let stream = match (read.first.is_empty() || content.starts_like(&read.first)).then(|| content.holds(&read)) {
            Some(Ok(Ok(stream))) => stream,
            // The copy was made just before the last lines that were read, so it has nothing unread.
            Some(Ok(Err(Mismatch::Shorter)))
                if !read.first.is_empty()
                    && follows
                    && !is_compressed(&path)
                    && file.modified >= tracked.position.stamp.modified =>
            {
                content.end()?
            }
            _ => continue,
        };
        tracked.adopt(&path, file, stream)?;
        tracked.is_listed = index.listed.contains_key(&path);
        tracked.position.vacated = None;
        return Ok(true);
    }
    Ok(false)
}

/// The files that were at `tracked`'s origin after it, and have since been rotated away too. `file` is `tracked`'s
/// present stamp, if it still has a file.
pub fn missed(tracked: &Tracked, file: Option<Stamp>, index: &mut FileIndex<'_>) -> Vec<Missed> {
    let position = &tracked.position;
    let origin = tracked.origin();
    let is_in_place = file.is_some() && tracked.left_for().is_none();
    if is_in_place && position.stream.offset > 0 {
        return Vec::new();
    }
    let then = position.followed_at.unwrap_or(i64::MAX).max(position.stamp.changed);
    let rotations = index.rotations(origin);
    let is_being_compressed =
        |name: &str| is_compressed(name) && rotations.iter().any(|(other, _)| other == uncompressed_name(name));
    let is_missed = |(name, other): &&(String, Stamp)| match file {
        _ if is_being_compressed(name) || may_be_sibling((name, *other), origin) => false,
        _ if position.stream.offset == 0 => {
            let is_version_1_anchor =
                position.stamp.changed == 0 && u64::from(other.inode as u32) == position.stamp.inode;
            is_version_1_anchor || is_since((name, *other), position.followed_at.unwrap_or(i64::MAX))
        }
        Some(file) => is_later((name, *other), (tracked.path(), file)),
        None => is_since((name, *other), then),
    };
    rotations.iter().filter(is_missed).map(|(name, other)| (origin.into(), name.clone(), *other)).collect()
}
