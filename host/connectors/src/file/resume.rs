//! Matches a checkpoint's positions to the files that exist now, at the start of a run.
//!
//! Each position is matched by inode, then by path, then by content. A match counts only if the file still starts with
//! the bytes that were read. A position that matches no file stops the job, unless no input can have been lost.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidemill_core::Result;
use tidemill_core::connector::{Found, Reading};

use super::index::FileIndex;
use super::position::{FilePosition, Rest, name_parts};
use super::rotation::is_rotation_of;
use super::source::Files;
use super::stamp::{FileId, Stamp};
use super::tracked::Tracked;
use super::tracker::{Tracker, find_copy, missed};
use crate::format::Mismatch;

/// A position from the checkpoint, while its file is being looked for.
struct SavedFile {
    tracked: Tracked,
    /// Whether the position came from another source. If so, it is used only if one of this source's files matches it.
    is_optional: bool,
    /// Why the file that is now at the position's path does not match it.
    mismatch: Option<Mismatch>,
}

struct Search<'a> {
    files: &'a Files,
    index: FileIndex<'a>,
    claimed: HashSet<FileId>,
    rotates: bool,
}

/// Returns the partitions of all files, known and new, in the order that breaks ties between them.
pub fn resume(files: &Arc<Files>, names: Vec<String>, reading: &Reading<'_>) -> Result<(Tracker, Vec<Found>)> {
    let mut saved = Vec::new();
    for (name, position) in &reading.saved {
        let tracked = Tracked::new(files, name.to_string(), FilePosition::read(position, name)?);
        saved.push(SavedFile { tracked, is_optional: false, mismatch: None });
    }
    // An orphan is a position of a source that no longer exists. Skip any that is not a position in a file.
    for (name, position) in reading.orphans.iter().filter(|(name, _)| !reading.saved.contains_key(*name)) {
        let Ok(position) = FilePosition::read(position, name) else { continue };
        let tracked = Tracked::new(files, name.to_string(), position);
        let is_optional = names.binary_search(&tracked.origin().into()).is_err();
        saved.push(SavedFile { tracked, is_optional, mismatch: None });
    }
    saved.sort_by(|a, b| name_parts(&a.tracked.name).cmp(&name_parts(&b.tracked.name)));
    let rotates =
        files.follows || saved.iter().any(|saved| !saved.is_optional && saved.tracked.position.followed_at.is_some());
    let mut tracker = Tracker::new(files.clone(), rotates, reading.outages.clone());
    tracker.is_resumed = !reading.saved.is_empty();
    let index = FileIndex::new(&files.listing, tracker.wanted(names));
    let mut search = Search { files, index, claimed: HashSet::new(), rotates };
    // Try each method on all positions before the next method, so that the surest match gets a contested file.
    for way in [Search::by_id, Search::by_path, Search::by_content] {
        saved.iter_mut().filter(|saved| !saved.tracked.has_file()).try_for_each(|saved| way(&mut search, saved))?;
    }
    saved.retain(|saved| !saved.is_optional || saved.tracked.has_file());
    let newest: HashMap<_, _> =
        saved.iter().map(|saved| (saved.tracked.origin().to_string(), saved.tracked.name.clone())).collect();
    let mut missed_files = Vec::new();
    for SavedFile { mut tracked, mismatch, .. } in saved {
        let is_newest = newest[tracked.origin()] == tracked.name;
        if rotates && is_newest {
            missed_files.extend(missed(&tracked, tracked.stamp(), &mut search.index));
        }
        // The job saw this file replaced and moved on, but stopped before a checkpoint recorded that it was gone.
        if !tracked.has_file() && !is_newest && mismatch.is_some() && tracked.position.path.is_none() {
            continue;
        }
        if tracked.has_file() || search.keep_unfound(&mut tracked, mismatch, reading)? {
            tracker.keep(tracked);
        }
    }
    tracker.admit(missed_files, &search.index)?;
    let partitions = tracker.announce()?;
    Ok((tracker, partitions))
}

impl Search<'_> {
    /// Assigns the file at `path` to the position, if the file starts with the bytes that were read.
    fn try_at(
        &mut self,
        SavedFile { tracked, .. }: &mut SavedFile,
        path: &str,
        file: Stamp,
    ) -> Result<Result<(), Mismatch>> {
        let read = &tracked.position.stream;
        let content = tracked.content_at(path, file);
        let stream = match tracked.position.stamp == file {
            true => Ok(read.clone()),
            // The file was truncated before any of it was read, so its records can only be in a copy.
            false if read.offset == 0 && !read.first.is_empty() && !content.starts_like(&read.first) => {
                Err(Mismatch::Different)
            }
            false => content.holds(read)?,
        };
        let Ok(stream) = stream else { return Ok(stream.map(drop)) };
        let old_path = tracked.path().to_string();
        let is_listed = self.index.listed.contains_key(path);
        if path != old_path && !is_rotation_of(path, tracked.origin()) && tracked.position.path.is_none() {
            let is_replaced = self.files.listing.stamp(&old_path).is_some_and(|there| there.id() != file.id());
            tracked.position.vacated = is_replaced.then_some(old_path);
            if is_listed {
                tracked.position.origin = Some(path.into());
            }
        }
        tracked.adopt(path, file, stream)?;
        tracked.is_listed = is_listed;
        self.claimed.insert(file.id());
        Ok(Ok(()))
    }

    /// Looks for the same inode, under whatever name it now has.
    fn by_id(&mut self, saved: &mut SavedFile) -> Result<()> {
        let id = saved.tracked.position.stamp.id();
        let old_path = saved.tracked.path().to_string();
        let path = match self.index.listed_name(id) {
            _ if self.index.listed.get(&old_path).is_some_and(|file| file.id() == id) => Some(old_path.clone()),
            None if self.rotates && !saved.is_optional => self.index.find(id, &old_path),
            listed => listed.cloned(),
        };
        let Some((path, file)) = path.and_then(|path| self.files.listing.stamp(&path).map(|file| (path, file))) else {
            return Ok(());
        };
        // If the job saw this file being rewritten, the tracker compares it like any new file at that path.
        if !self.claimed.contains(&id) && saved.tracked.position.vacated.as_ref() != Some(&path) {
            saved.mismatch = self.try_at(saved, &path, file)?.err().filter(|_| path == old_path);
        }
        Ok(())
    }

    /// Looks for another inode at the same path, such as a copy or a longer version.
    fn by_path(&mut self, saved: &mut SavedFile) -> Result<()> {
        let position = &saved.tracked.position;
        let path = saved.tracked.path().to_string();
        let is_covered = self.index.listed.contains_key(&path) || (self.rotates && !saved.is_optional);
        let is_untried =
            position.stream.offset > 0 && saved.mismatch.is_none() && position.vacated.as_ref() != Some(&path);
        let file = self.files.listing.stamp(&path).filter(|_| is_covered && is_untried);
        // In version 1 of the position format, two names of one file were two partitions.
        if let Some(file) = file.filter(|file| !self.rotates || !self.claimed.contains(&file.id())) {
            saved.mismatch = self.try_at(saved, &path, file)?.err();
        }
        Ok(())
    }

    /// Looks for a copy that rotation made, or a file of the same name that is compressed or in another folder.
    fn by_content(&mut self, saved: &mut SavedFile) -> Result<()> {
        let old_path = saved.tracked.path().to_string();

        if !saved.is_optional && find_copy(&mut saved.tracked, &mut self.index, &self.claimed, self.rotates)? {
            self.claimed.extend(saved.tracked.stamp().map(Stamp::id));
            return Ok(());
        }
        if saved.tracked.position.stream.offset == 0 {
            return Ok(());
        }
        let mut others = self.index.namesakes(&old_path).to_vec();
        // Version 1 stored no inode, so any file in the same folder is a candidate.
        if self.rotates && saved.tracked.position.stamp == Stamp::default() {
            others.extend(self.files.listing.neighbours(&old_path));
        }
        for other in others.into_iter().filter(|other| *other != old_path) {
            let file = self.files.listing.stamp(&other).filter(|file| !self.claimed.contains(&file.id()));
            let file = file.filter(|_| !super::sink::is_output(&self.files.listing.locate(&other)));
            // A candidate may be any kind of file, so a failure to read it only means that it does not match.
            if file.is_some_and(|file| matches!(self.try_at(saved, &other, file), Ok(Ok(())))) {
                break;
            }
        }
        Ok(())
    }

    /// Handles a position that matches no file. Returns true if the position is kept, to be compared with the next file
    /// at its path.
    fn keep_unfound(&self, tracked: &mut Tracked, mismatch: Option<Mismatch>, reading: &Reading<'_>) -> Result<bool> {
        let listing = &self.files.listing;
        let position = &tracked.position;
        let path = tracked.path().to_string();
        let is_read = position.rest != Rest::Unread;
        match mismatch {
            _ if position.stream.offset == 0 && !is_read && !position.stream.first.is_empty() => {
                tracing::warn!("{path:?} was replaced or removed before any of it had been read, and there is no copy beside it");
            }
            _ if position.stream.offset == 0 => {}
            _ if is_read && position.vacated.is_some() => {
                tracked.drop_file();
                return Ok(true);
            }
            // The file was rotated and fully read, and a later rotation now has its name.
            _ if is_read && position.path.is_some() => {}
            Some(mismatch) => self.files.lost(&path, &mismatch.to_string(), position.stream.line)?,
            None if !self.rotates && !self.index.listed.contains_key(&path) && listing.stamp(&path).is_some() => reading.lost(
                format!("source `{}` has read {path}, which its `path` no longer covers", reading.source),
                "spell the path as it was, widen it to a glob, give the source a new name to leave that input behind, ",
            )?,
            // The folder must exist. Otherwise an unmounted disk would look like deleted files, and all would be read
            // again once it was back.
            None if is_read && listing.root().is_dir() => tracing::debug!("{path:?} was read to its end, and is now gone"),
            None => self.files.lost(&path, "has gone", position.stream.line)?,
        }
        Ok(false)
    }
}
