//! Links to the local copies of a checkpoint's large files, so that a restart need not download them.
//!
//! A link is named for the object that it equals, so a file of another attempt is never taken for it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tidemill_core::config::digest;
use tidemill_core::error::{At, Error, Result};
use tidemill_core::store::StateBackend;

use crate::manifest::{Object, Snapshot};
use crate::savepoint::Saved;

/// Smaller files are quick to download, which also checks them whole.
const BYTES_MIN: u64 = 1 << 20;

pub struct SstCache {
    pub folder: PathBuf,
}

impl SstCache {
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
        // A standby's mirror may be at the same work as its task starts.
        let remove = |link: PathBuf| {
            fs::remove_file(&link).or_else(|error| if link.exists() { Err(error) } else { Ok(()) }).at(link.display())
        };
        links.filter(|link| !needed.contains(link)).try_for_each(remove)
    }

    /// Empties the scratch folder of all else.
    pub fn clear_around(&self) -> Result<()> {
        let scratch = self.folder.parent().expect("it is within one");
        fs::create_dir_all(scratch).at(scratch.display())?;
        for entry in fs::read_dir(scratch).at(scratch.display())? {
            match entry.at(scratch.display())?.path() {
                old if old == self.folder => {}
                old if old.is_dir() => fs::remove_dir_all(&old).at(old.display())?,
                old => fs::remove_file(&old).at(old.display())?,
            }
        }
        Ok(())
    }

    /// Brings it up to a checkpoint that another host wrote, for as long as `is_wanted` holds. Tells
    /// whether it got there.
    pub fn mirror(&self, saved: &Saved, backend: &dyn StateBackend, is_wanted: impl Fn() -> bool) -> Result<bool> {
        let (snapshot, partial) = (&saved.manifest.snapshot, self.folder.join("partial"));
        self.keep_only(snapshot)?;
        fs::create_dir_all(&self.folder).at(self.folder.display())?;
        for (name, object) in &snapshot.files {
            if object.bytes >= BYTES_MIN && backend.is_immutable(name) && self.find(snapshot, object).is_none() {
                if !is_wanted() {
                    return Ok(false);
                }
                saved.store.download(object, &partial)?;
                self.add(snapshot, object, &partial);
                fs::remove_file(&partial).at(partial.display())?;
            }
        }
        Ok(true)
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
