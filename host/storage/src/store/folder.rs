//! Manages the folder of a store on the local disk: its permissions and its removal.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tidemill_core::error::{At, Result};

const GROUP_AND_OTHERS: u32 = 0o077;
/// The mode bit of a folder that all users share, such as `/tmp`. It identifies such a folder even when it is empty.
const STICKY: u32 = 0o1000;

/// See `Store::keep_private`.
pub(super) fn keep_private(folder: &Path, own: &[&str]) -> Result<()> {
    fs::create_dir_all(folder).at(folder.display())?;
    // Changing the mode fails if another user owns the folder, as with the root of a mounted volume.
    if holds_only(folder, own).at(folder.display())? && make_private(folder).is_ok() {
        return Ok(());
    }
    for name in own {
        let path = folder.join(name.trim_end_matches('/'));
        // A symlink may point to a folder that holds unrelated files.
        if path.is_symlink() {
            continue;
        }
        if name.ends_with('/') {
            fs::create_dir_all(&path).at(path.display())?;
        }
        match make_private(&path) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            // Some file systems have no modes to set.
            Err(error) => tracing::warn!(
                "{} cannot be closed to other users: {error}; own it, or mount its disk so that only you can read it",
                path.display()
            ),
        }
    }
    Ok(())
}

fn holds_only(folder: &Path, own: &[&str]) -> io::Result<bool> {
    if folder.metadata()?.permissions().mode() & STICKY != 0 {
        return Ok(false);
    }
    for entry in fs::read_dir(folder)? {
        let found = entry?.file_name();
        if own.iter().all(|name| found != name.trim_end_matches('/')) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn make_private(path: &Path) -> io::Result<()> {
    let mode = path.metadata()?.permissions().mode();
    if mode & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
}

/// Removes a folder that holds only empty folders. Failure, as on a mount point, is harmless and ignored.
pub(super) fn remove_if_empty(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_if_empty(&entry.path());
        }
    }
    drop(fs::remove_dir(folder));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::local::LocalFileSystem;

    use crate::Store;

    #[test]
    fn clearing_removes_a_stores_objects_and_folder_and_nothing_beside_it() {
        let root = tempfile::tempdir().unwrap();
        let objects = Arc::new(LocalFileSystem::new_with_prefix(root.path()).unwrap());
        let store = Store::local(objects, root.path());
        for path in ["saved/savepoint.json", "saved/state/1.sst", "saved-too/savepoint.json"] {
            store.put(path.into(), "bytes".into()).unwrap();
        }
        store.within("saved").clear().unwrap();
        assert!(!root.path().join("saved").exists());
        assert_eq!(store.list("").unwrap(), ["saved-too/savepoint.json"]);
    }
}
