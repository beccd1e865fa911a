//! Finds a followed source's files again at the start of a run, by their bytes and not their names.
//!
//! Each file is a partition for as long as it lasts, wherever it is moved. The first at a path is
//! named by that path, and each later one by the path, `//` and a rising number. One from which no record
//! has been read has no bytes to be known by, so its position is an *anchor*: its inode, and the time.

use std::collections::HashSet;
use std::fs::Metadata;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tidemill_engine::Result;
use tidemill_engine::connector::{Found, Opened, Position, Reading};

use super::follow::{Follower, Tail};
use super::listing::Listing;
use super::paths::{Identity, identity};
use super::sink::is_output;
use super::source::{FileSource, WAY_BACK};
use crate::format::is_compressed;

/// No path that is listed has this in it.
const MARK: &str = "//";

pub fn is_successor(partition: &str) -> bool {
    partition.contains(MARK)
}

pub fn successor(path: &str, number: u64) -> String {
    format!("{path}{MARK}{number}")
}

fn parts(partition: &str) -> (u64, &str) {
    partition.rsplit_once(MARK).map_or((0, partition), |(path, number)| (number.parse().unwrap_or(0), path))
}

/// Whether `other` is named as rotation names the old files of `name`: `a.log.1`, `a.log-2024`, `a-2024.log`.
pub fn is_rotation_of(other: &str, name: &str) -> bool {
    let stem = Path::new(name).with_extension("").to_string_lossy().into_owned();
    let is_numbered = |rest: &str| {
        rest.strip_prefix(['.', '-', '_']).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let dated = other
        .strip_prefix(&stem)
        .filter(|rest| rest.contains(&name[stem.len()..]) && rest.matches(char::is_numeric).count() >= 8);
    other.strip_prefix(name).or(dated).is_some_and(is_numbered)
}

pub fn anchor(file: &Metadata) -> Position {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    Position { offset: 0, line: (now.as_nanos() as u64).max(1), fingerprint: identity(file).1 as u32 }
}

/// When a file was last changed, and when it was made.
type Age = (Option<SystemTime>, Option<SystemTime>);

fn age(file: &Metadata) -> Age {
    (file.modified().ok(), file.created().ok())
}

/// The rotated files of `name` that are wanted, oldest first.
fn rotated(listing: &Listing, name: &str, is_wanted: impl Fn(&str, &Metadata) -> bool) -> Vec<String> {
    let others = listing.neighbours(name).into_iter().filter(|other| is_rotation_of(other, name));
    let found = others.filter_map(|other| Some((listing.locate(&other).metadata().ok()?, other)));
    let mut found: Vec<_> =
        found.filter(|(file, other)| is_wanted(other, file)).map(|(file, other)| (age(&file), other)).collect();
    found.sort();
    found.into_iter().map(|(_, other)| other).collect()
}

/// The files that were at `name` after `earlier`, which is now at `moved`, and have been rotated away too.
pub fn missed(listing: &Listing, name: &str, earlier: &Metadata, moved: &str) -> Vec<String> {
    let (modified, created) = age(earlier);
    let number = |other: &str| other.strip_prefix(name)?.split('.').nth(1)?.parse::<u8>().ok();
    rotated(listing, name, |other, file| match age(file) {
        // Compressing makes a new file, which mostly but not always keeps the time of the last change.
        _ if is_compressed(other) && number(moved).is_some() && number(other) > number(moved) => false,
        (later, _) if is_compressed(moved) || is_compressed(other) || created.is_none() => later > modified,
        later => later.0 >= modified && later.1 > created,
    })
}

/// The files that have been rotated away from `name` since it held the one with this anchor.
fn missed_since(listing: &Listing, name: &str, from: Position) -> Vec<String> {
    let then = Some(UNIX_EPOCH + Duration::from_nanos(from.line));
    rotated(listing, name, |other, file| {
        let (modified, created) = age(file);
        let began = if is_compressed(other) { modified } else { created.or(modified) };
        began > then || anchor(file).fingerprint == from.fingerprint
    })
}

/// Rotation compresses files that have been read, and a wide glob would have them read again.
pub fn is_wanted(listing: &Listing, name: &str) -> bool {
    !is_compressed(name) || is_compressed(&listing.path)
}

pub fn open(source: &FileSource, mut names: Vec<String>, reading: &Reading<'_>) -> Result<Opened> {
    let listing = &source.listing;
    if let Some(name) = names.iter().find(|name| !is_wanted(listing, name)) {
        tracing::warn!("compressed files such as {name:?} are followed only by a `path` that ends as they do");
    }
    names.retain(|name| is_wanted(listing, name));
    let identity_of = |name: &String| listing.locate(name).metadata().ok().as_ref().map(identity);
    let listed = names.iter().filter_map(identity_of).collect();
    let mut search =
        Search { source, reading, listed, claimed: HashSet::new(), tails: Vec::new(), partitions: Vec::new() };

    let adopted = reading.orphans.iter().filter(|(name, _)| names.binary_search(&parts(name).1.into()).is_ok());
    let mut saved: Vec<_> = adopted.chain(&reading.saved).map(|(name, from)| (parts(name), *name, *from)).collect();
    saved.sort_by_key(|(order, ..)| *order);
    let (mut number, mut between) = (saved.last().map_or(0, |((number, _), ..)| *number), Vec::new());
    for &((_, path), partition, from) in &saved {
        if from.offset == 0 {
            between.extend(missed_since(listing, path, from).into_iter().map(|other| (path, other)));
            continue;
        }
        if search.open(partition, path, path, from)? {
            continue;
        }
        let mut others = listing.neighbours(path);
        others.sort_by_key(|other| !is_rotation_of(other, path));
        // A neighbour may be anything at all, so failing to read it only means that it is not the one.
        let mut others = others.iter().chain(&names).filter(|other| !is_output(&listing.locate(other)));
        match others.find(|other| search.open(partition, path, other, from).unwrap_or(false)) {
            Some(moved) => {
                let later = listing.locate(moved).metadata().map(|file| missed(listing, path, &file, moved));
                between.extend(later.into_iter().flatten().map(|other| (path, other)));
            }
            None if reading.saved.contains_key(partition) => {
                let (path, line) = (listing.locate(path), from.line);
                let what = "has been edited, replaced or removed, and no file beside it holds what was read";
                reading.lost(format!("{} {what}, up to line {line}", path.display()), WAY_BACK)?;
            }
            None => {}
        }
    }
    let mut taken: HashSet<_> =
        saved.iter().filter(|(.., from)| from.offset > 0).map(|((_, path), ..)| *path).collect();
    for (path, now) in between.into_iter().chain(names.iter().map(|name| (name.as_str(), name.clone()))) {
        let is_first = taken.insert(path) && number == 0;
        number += u64::from(!is_first);
        let partition = if is_first { path.into() } else { successor(path, number) };
        search.open(&partition, path, &now, Position::default())?;
    }

    let Search { tails, partitions, .. } = search;
    if !source.follow || reading.until_idle {
        return if names.is_empty() && partitions.is_empty() {
            Err(listing.absence())
        } else {
            Ok(Opened { partitions, watcher: None })
        };
    }
    if names.is_empty() {
        tracing::warn!("{:?}; waiting for one to appear", listing.absence().to_string());
    }
    Ok(Opened { partitions, watcher: Some(Follower::start(source, tails, number)?) })
}

struct Search<'a> {
    source: &'a FileSource,
    reading: &'a Reading<'a>,
    listed: HashSet<Identity>,
    claimed: HashSet<Identity>,
    tails: Vec<Arc<Tail>>,
    partitions: Vec<Found>,
}

impl Search<'_> {
    /// Makes the file at `now`, which was at `path`, a partition, if it is unclaimed and fits `from`.
    fn open(&mut self, partition: &str, path: &str, now: &str, from: Position) -> Result<bool> {
        let source = self.source;
        let Some(tail) = Tail::open(&source.listing, path, now, |file| source.bound(file, self.reading.until_idle))?
        else {
            return Ok(false);
        };
        if self.claimed.contains(&tail.identity()) {
            return Ok(false);
        }
        tail.note_listed(self.listed.contains(&tail.identity()));
        let Some(found) = tail.partition(partition.into(), now, from, &source.format)? else { return Ok(false) };
        self.claimed.insert(tail.identity());
        self.tails.push(tail);
        self.partitions.push(found);
        Ok(true)
    }
}
