//! Opens the savepoints and stores that a command line names, and private temporary folders.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use object_store::memory::InMemory;
use tempfile::TempDir;
use tidemill_connectors::Location;
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use tidemill_storage::{Saved, Store};

pub fn locate(url: &str) -> Result<Location> {
    Location::parse(Path::new(""), url).map_err(|why| Error::Pipeline(format!("{url}: {why}")))
}

pub fn open_savepoint(url: &str) -> Result<Saved> {
    let location = locate(url)?;
    if !location.exists() {
        return Err(Error::Refused(format!(
            "{url} is not a folder; give the one that `tidemill savepoint --to` wrote"
        )));
    }
    Saved::savepoint(&location.open()?)
}

/// Opens a store for a new savepoint, and checks that it is vacant.
pub fn open_vacant(url: &str) -> Result<Store> {
    let store = locate(url)?.open()?;
    Saved::check_vacant(&store).map(|()| store)
}

/// Opens a local folder as a store, and creates it if need be.
pub fn open(folder: &Path) -> Result<Store> {
    Location::Local(folder.into()).open()
}

/// A store for a job that is never resumed.
pub fn in_memory() -> Store {
    Store::new(Arc::new(InMemory::new()), "memory")
}

/// Removes the files named like `object#1` that a killed process leaves behind. The store neither lists nor deletes
/// them.
pub fn remove_unfinished_uploads(checkpoints: &Location) {
    let Location::Local(folder) = checkpoints else { return };
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    for pattern in ["task-*/manifests/*#[0-9]*", "task-*/data/*/*#[0-9]*"] {
        for path in glob::glob(&format!("{folder}/{pattern}")).into_iter().flatten().flatten() {
            // The file only wastes space, so failing to remove it is no reason to stop.
            drop(std::fs::remove_file(path));
        }
    }
}

/// Creates a temporary folder. Only its owner may enter it, since it holds copies of state and output.
pub fn scratch() -> Result<TempDir> {
    let made = tempfile::Builder::new().prefix("tidemill-").permissions(Permissions::from_mode(0o700)).tempdir();
    made.at("the temporary folder, which TMPDIR can move")
}
