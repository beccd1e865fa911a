//! Links to the local copies of a checkpoint's large files, so that a restart need not download them.
//!
//! A link is named for the object that it equals, so a file of another attempt is never taken for it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::manifest::{Object, Snapshot, digest};
use crate::error::{At, Error, Result};

/// Smaller files are quick to download, which also checks them whole.
const BYTES_MIN: u64 = 1 << 20;

pub(crate) struct Kept {
    pub folder: PathBuf,
}

impl Kept {
    pub fn within(scratch: &Path) -> Self {
        Self { folder: scratch.join("kept") }
    }

    fn link(&self, snapshot: &Snapshot, Object { path, bytes, crc32 }: &Object) -> PathBuf {
        self.folder.join(digest(format!("{} {path} {bytes} {crc32}", snapshot.lineage).as_bytes()))
    }

    /// `file` must never change. Where it cannot be linked, it is downloaded next time.
    pub fn add(&self, snapshot: &Snapshot, object: &Object, file: &Path) {
        if object.bytes >= BYTES_MIN {
            let ready = fs::File::open(file).and_then(|file| file.sync_data()).and(fs::create_dir_all(&self.folder));
            drop(ready.and_then(|()| fs::hard_link(file, self.link(snapshot, object))));
        }
    }

    pub fn find(&self, snapshot: &Snapshot, object: &Object) -> Option<PathBuf> {
        Some(self.link(snapshot, object)).filter(|link| link.metadata().is_ok_and(|found| found.len() == object.bytes))
    }

    /// Puts the object's copy at `file`, if there is one.
    pub fn take(&self, snapshot: &Snapshot, object: &Object, file: &Path) -> bool {
        self.find(snapshot, object).is_some_and(|link| fs::hard_link(link, file).is_ok())
    }

    pub fn keep_only(&self, snapshot: &Snapshot) -> Result<()> {
        let needed: BTreeSet<_> = snapshot.files.values().map(|object| self.link(snapshot, object)).collect();
        let links = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        links.filter(|link| !needed.contains(link)).try_for_each(|link| fs::remove_file(&link).at(link.display()))
    }

    /// After some failures a local file may have gone bad, and the next run must not meet it again.
    pub fn doubt<T>(&self, outcome: &Result<T>) {
        if let Err(Error::Io { .. }) = outcome {
            self.discard();
        }
    }

    /// For when the local disk is in doubt. Tells whether there was anything.
    pub fn discard(&self) -> bool {
        fs::remove_dir_all(&self.folder).is_ok()
    }
}
