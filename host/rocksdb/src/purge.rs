//! Removes every trace of deleted keys from a database's files.

use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, WriteOptions};
use tidemill_core::error::At;
use tidemill_core::store::layout::TableId;
use tidemill_core::{Error, Result};

use crate::options::MANIFEST_BYTES_MAX;

/// RocksDB lets a MANIFEST grow to several times the size of its live contents, so a large store needs many rounds.
const ROUNDS_MAX: usize = 10_000;

pub fn purge(db: &DB) -> Result<()> {
    compact(db, None);
    // RocksDB reports a failed compaction only by refusing the next write.
    replace_manifest(db)?;
    let errors = db.property_int_value(rocksdb::properties::BACKGROUND_ERRORS).at(db.path().display())?;
    if errors.unwrap_or(0) > 0 {
        let cause = "RocksDB cannot compact its files, most likely for lack of space; make room, and try again";
        return Err(Error::io(db.path().display(), cause));
    }
    Ok(())
}

/// Compacts one key, or all of them.
fn compact(db: &DB, key: Option<&[u8]>) {
    let mut options = CompactOptions::default();
    options.set_exclusive_manual_compaction(false);
    // A file that was only moved to the last level still has its tombstones, which hold their keys.
    options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
    db.compact_range_opt(key, key, &options);
}

/// The MANIFEST keeps the first and last key of files that are long gone. RocksDB starts a new one only once the old
/// one is large, so this writes and drops files whose only key is long.
fn replace_manifest(db: &DB) -> Result<()> {
    let place = db.path().display();
    let current = || std::fs::read(db.path().join("CURRENT")).at(&place);
    let mut filler = TableId(u32::MAX).owner(&[]);
    filler.resize(MANIFEST_BYTES_MAX / 2, 0);
    let mut options = WriteOptions::default();
    options.disable_wal(true);
    let old = current()?;
    for _ in 0..ROUNDS_MAX {
        db.delete_opt(&filler, &options).at(&place)?;
        db.flush().at(&place)?;
        compact(db, Some(&filler));
        if current()? != old {
            return Ok(());
        }
    }
    Err(Error::io(place, "RocksDB has not started a new MANIFEST; stop the job, and try again"))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use tidemill_core::store::{Change, StateBackend};

    use super::*;
    use crate::RocksDb;

    fn files_with(folder: &Path, text: &[u8]) -> Vec<String> {
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let has_it = |path: &std::path::PathBuf| fs::read(path).unwrap().windows(text.len()).any(|part| part == text);
        paths.filter(has_it).map(|path| path.file_name().unwrap().to_string_lossy().into()).collect()
    }

    #[test]
    fn no_file_has_a_deleted_key_after_a_purge() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("state");
        let store = RocksDb.open(&folder, true, 16 << 20).unwrap();
        let [gone, kept] = [&b"jane@example.com"[..], b"kept"].map(|key| TableId(1).owner(key));
        store.write(&mut [Change::Put(&gone, b"\0a"), Change::Put(&kept, b"\0b")].into_iter()).unwrap();
        store.snapshot(&scratch.path().join("before")).unwrap();
        store.write(&mut [Change::Delete(&gone)].into_iter()).unwrap();
        store.compact(&[0][..]..&[1][..]);
        assert!(files_with(&folder, b"jane@example").iter().any(|name| name.starts_with("MANIFEST")));

        store.purge().unwrap();
        let after = store.snapshot(&scratch.path().join("after")).unwrap().folder;
        for folder in [&folder, &after] {
            assert_eq!(files_with(folder, b"jane@example"), [""; 0]);
        }
        let mut found = Vec::new();
        store.get(&[&gone, &kept], &mut |index, _| found.push(index)).unwrap();
        assert_eq!(found, [1]);
    }
}
