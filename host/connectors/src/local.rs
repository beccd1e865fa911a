//! Helpers for the local file system: comparing paths that may not exist yet, locking output and syncing folders.

use std::fs::{File, Metadata, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use tidemill_core::error::At;
use tidemill_core::{Error, Result};

/// A device and an inode.
pub type Identity = (u64, u64);

pub fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino())
}

/// Where `path` leads once its missing folders are made.
pub fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let a = resolve(a);
    let b = resolve(b);
    a == b || a.metadata().is_ok_and(|a| b.metadata().is_ok_and(|b| identity(&a) == identity(&b)))
}

pub fn lock(file: File, path: &Path) -> Result<File> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(Error::Refused(format!("another job is writing {}; stop it first", path.display())))
        }
        locked => locked.at(path.display()).map(|()| file),
    }
}

/// Makes the names in a folder durable. Syncing a file does not do that for its name.
pub fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).at(folder.display())
}
