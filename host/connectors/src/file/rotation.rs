//! Finds a followed source's files again at the start of a run, by their bytes and not their names.
//!
//! Each file is a partition for as long as it lasts, wherever it is moved. The first at a path is
//! named by that path, and each later one by the path, `//` and a rising number.

use std::collections::HashSet;
use std::fs::Metadata;
use std::path::Path;
use std::sync::Arc;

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

/// The files that were at `name` after `earlier` and have been rotated away too, oldest first.
pub fn missed(listing: &Listing, name: &str, earlier: &Metadata, is_earlier_compressed: bool) -> Vec<String> {
    let age = |file: &Metadata| (file.modified().ok(), file.created().ok());
    let ((modified, created), mut found) = (age(earlier), Vec::new());
    for other in listing.neighbours(name).into_iter().filter(|other| is_rotation_of(other, name)) {
        let Ok(later) = listing.locate(&other).metadata().as_ref().map(age) else { continue };
        // Compressing a file makes a new one, but keeps the time of its last change.
        let is_later = match is_earlier_compressed || is_compressed(&other) || created.is_none() {
            true => later.0 > modified,
            false => later.0 >= modified && later.1 > created,
        };
        found.extend(is_later.then_some((later, other)));
    }
    found.sort();
    found.into_iter().map(|(_, other)| other).collect()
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
        if search.open(partition, path, path, from)? {
            continue;
        }
        let mut others = listing.neighbours(path);
        others.sort_by_key(|other| !is_rotation_of(other, path));
        // A neighbour may be anything at all, so failing to read it only means that it is not the one.
        let mut others = others.iter().chain(&names).filter(|other| !is_output(&listing.locate(other)));
        match others.find(|other| search.open(partition, path, other, from).unwrap_or(false)) {
            Some(moved) => {
                let later =
                    listing.locate(moved).metadata().map(|file| missed(listing, path, &file, is_compressed(moved)));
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
    let taken: HashSet<_> = saved.iter().map(|((_, path), ..)| *path).collect();
    for (path, now) in between.into_iter().chain(names.iter().map(|name| (name.as_str(), name.clone()))) {
        number += u64::from(taken.contains(path));
        let partition = if taken.contains(path) { successor(path, number) } else { path.into() };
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
