//! Lists the files that a snapshot needs, even if some of them have been deleted.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use rocksdb::{DB, Options};
use tidemill_core::Result;
use tidemill_core::error::At;
use tidemill_core::store::Files;

/// RocksDB's minimum. With this setting it loads only two SST files on opening.
const OPEN_FILES_MAX: i32 = 20;

pub fn files_of(folder: &Path, mut options: Options) -> Result<Files> {
    let listed = folder.read_dir().at(folder.display())?;
    let listed = listed.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = listed.collect::<io::Result<BTreeSet<_>>>().at(folder.display())?;
    options.create_if_missing(false);
    options.set_max_open_files(OPEN_FILES_MAX);
    options.set_max_file_opening_threads(1);
    options.set_skip_stats_update_on_db_open(true);
    // A successful open shows that the listing included the MANIFEST, and the MANIFEST names the SST files.
    let tables = DB::open_for_read_only(&options, folder, false).and_then(|db| db.live_files()).at(folder.display())?;
    names.extend(tables.iter().map(|table| table.name.trim_start_matches('/').to_owned()));
    Ok(Files { folder: folder.into(), names })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tidemill_core::store::{Change, StateBackend};

    use super::*;
    use crate::RocksDb;

    const MEMORY_BYTES: usize = 16 << 20;

    #[test]
    fn a_snapshot_that_has_lost_a_file_fails_or_still_names_it() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("snapshot");
        let away = scratch.path().join("away");
        let store = RocksDb.open(&scratch.path().join("state"), true, MEMORY_BYTES).unwrap();
        for key in 0..5 {
            store.write(&mut [Change::Put(&[key; 16], &[0; 16])].into_iter()).unwrap();
            store.snapshot(&scratch.path().join(key.to_string())).unwrap();
        }
        let whole = store.snapshot(&folder).unwrap().names;
        assert_eq!(whole.iter().filter(|name| RocksDb.is_immutable(name)).count(), 5);
        assert_eq!(whole.len(), folder.read_dir().unwrap().count());
        // A restore reads neither the options nor the empty log.
        for name in whole.iter().filter(|name| !name.starts_with("OPTIONS") && !name.ends_with(".log")) {
            fs::rename(folder.join(name), &away).unwrap();
            let found = files_of(&folder, Options::default());
            assert!(!found.is_ok_and(|files| files.names != whole), "without {name}");
            fs::rename(&away, folder.join(name)).unwrap();
        }
    }

    #[test]
    fn a_snapshot_that_has_lost_every_file_is_no_empty_store() {
        let folder = tempfile::tempdir().unwrap();
        assert!(files_of(folder.path(), Options::default()).is_err());
        assert!(RocksDb.open(folder.path(), false, MEMORY_BYTES).is_err());
    }
}
