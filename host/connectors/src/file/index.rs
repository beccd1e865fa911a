//! The files that a source's `path` matches at one moment, and the files beside them, indexed for quick lookup.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::listing::Listing;
use super::rotation::live_names;
use super::stamp::{FileId, Stamp};
use crate::format::uncompressed_name;

pub struct FileIndex<'a> {
    listing: &'a Listing,
    /// The files that the source's `path` matches.
    pub listed: BTreeMap<String, Stamp>,
    by_id: HashMap<FileId, String>,
    by_file_name: HashMap<String, Vec<String>>,
    /// The folders whose unlisted files have been indexed too. That is done on first need.
    folders: HashSet<String>,
    beside_by_id: HashMap<FileId, String>,
    /// Rotated files, by the name that they are rotations of.
    rotations: HashMap<String, Vec<(String, Stamp)>>,
}

fn file_name(name: &str) -> &str {
    uncompressed_name(name.rsplit('/').next().unwrap_or(name))
}

impl<'a> FileIndex<'a> {
    pub fn new(listing: &'a Listing, names: Vec<String>) -> Self {
        let listed: BTreeMap<_, _> =
            names.into_iter().filter_map(|name| listing.stamp(&name).map(|stamp| (name, stamp))).collect();
        let mut by_file_name = HashMap::<_, Vec<_>>::new();
        listed.keys().for_each(|name| by_file_name.entry(file_name(name).into()).or_default().push(name.clone()));
        Self {
            by_id: listed.iter().rev().map(|(name, stamp)| (stamp.id(), name.clone())).collect(),
            listing,
            listed,
            by_file_name,
            folders: HashSet::new(),
            beside_by_id: HashMap::new(),
            rotations: HashMap::new(),
        }
    }

    pub fn locate(&self, name: &str) -> PathBuf {
        self.listing.locate(name)
    }

    pub fn listed_name(&self, id: FileId) -> Option<&String> {
        self.by_id.get(&id)
    }

    /// The listed files that have the same file name in any folder, compressed or not.
    pub fn namesakes(&self, name: &str) -> &[String] {
        self.by_file_name.get(file_name(name)).map_or(&[], Vec::as_slice)
    }

    fn index_folder_of(&mut self, name: &str) {
        let folder = Path::new(name).parent().unwrap_or(Path::new(""));
        if !self.folders.insert(folder.to_string_lossy().into()) {
            return;
        }
        for other in self.listing.neighbours(name) {
            let Some(stamp) = self.listed.get(&other).copied().or_else(|| self.listing.stamp(&other)) else { continue };
            for live in live_names(&other) {
                self.rotations.entry(live).or_default().push((other.clone(), stamp));
            }
            self.beside_by_id.insert(stamp.id(), other);
        }
    }

    /// The present path of the file that was at `name`, if it is listed or in the same folder.
    pub fn find(&mut self, id: FileId, name: &str) -> Option<String> {
        self.listed_name(id).cloned().or_else(|| {
            self.index_folder_of(name);
            self.beside_by_id.get(&id).cloned()
        })
    }

    /// The files that compressing `name` in place would have made, if they exist.
    pub fn compressed(&self, name: &str) -> impl Iterator<Item = (String, Stamp)> {
        let names = ["gz", "zst"].map(|extension| format!("{name}.{extension}"));
        names.into_iter().filter_map(|name| self.listing.stamp(&name).map(|stamp| (name, stamp)))
    }

    /// The rotations of `name`, oldest first.
    pub fn rotations(&mut self, name: &str) -> Vec<(String, Stamp)> {
        self.index_folder_of(name);
        let mut found = self.rotations.get(name).cloned().unwrap_or_default();
        found.sort_by(|(a_name, a), (b_name, b)| (a.modified, a.created, a_name).cmp(&(b.modified, b.created, b_name)));
        found
    }
}
