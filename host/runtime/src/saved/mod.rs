//! Works on a checkpoint's or a savepoint's state with no job running: read, compare, import, erase and regroup.

mod compare;
mod elements;
mod encoding;
mod entries;
mod erase;
#[cfg(test)]
mod fuzz;
mod import;
mod key_fields;
mod pieces;
mod queued;
mod regroup;
mod summary;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

pub use compare::{Differences, compare};
pub use entries::{Entry, Selection, State};
pub use erase::{Erasure, Match, StoppedState};
pub use import::{Import, Imported};
pub use pieces::{Piece, outline, sum_up};
pub use queued::QueuePosition;
pub use regroup::{OpenPart, Regroup, own_part};
pub use summary::{KeySize, Part, Summary};

use tidemill_core::error::{At, Error, Result};
use tidemill_core::store::{StateBackend, StateStore};
use tidemill_storage::{Snapshot, SstCache, Store};

/// Opens a snapshot's state in `scratch`. Files that are already there may hold writes that belong to no checkpoint, so
/// the only ones reused are those that the SST cache holds for this snapshot. A cluster's savepoint is merged into
/// one store.
pub fn restore(
    from: &Store,
    snapshot: &Snapshot,
    backend: &dyn StateBackend,
    scratch: &Path,
    memory_bytes: usize,
) -> Result<Arc<dyn StateStore>> {
    if let Some(parts) = &snapshot.parts {
        return Regroup { backend, scratch, memory_bytes }.merge(from, snapshot, parts);
    }
    // The name is unique because the job's folder may be deleted while a process runs. That process must not write into
    // the next process's state.
    let sst_cache = SstCache::within(scratch);
    let folder = scratch.join(format!("state-{}", uuid::Uuid::new_v4()));
    sst_cache.clear_around()?;
    // The parent folder is private already, but `scratch` may be a link to another disk.
    drop(std::fs::set_permissions(scratch, Permissions::from_mode(0o700)));
    sst_cache.keep_only(snapshot)?;
    std::fs::create_dir(&folder).at(folder.display())?;
    let mut reused = Vec::new();
    let mut downloads = Vec::new();
    for (name, object) in &snapshot.files {
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(Error::damaged(&from.label, format!("its manifest names the file {name:?}")));
        }
        let file = folder.join(name);
        if sst_cache.take(snapshot, object, &file) { reused.push(object) } else { downloads.push((object, file)) }
    }
    // Later checkpoints will refer to the stored objects, so check that they are there.
    from.check_lengths(&reused)?;
    from.download_all(&downloads)?;
    for (name, object) in snapshot.files.iter().filter(|(name, _)| backend.is_immutable(name)) {
        if sst_cache.find(snapshot, object).is_none() {
            sst_cache.add(snapshot, object, &folder.join(name));
        }
    }
    match backend.open(&folder, snapshot.files.is_empty(), memory_bytes) {
        Err(_) if !reused.is_empty() && sst_cache.discard() => restore(from, snapshot, backend, scratch, memory_bytes),
        opened => opened,
    }
}
