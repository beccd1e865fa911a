//! Tells when two paths are one file, however they are spelt and whether or not it exists yet.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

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
    let (a, b) = (resolve(a), resolve(b));
    a == b || a.metadata().is_ok_and(|a| b.metadata().is_ok_and(|b| identity(&a) == identity(&b)))
}
