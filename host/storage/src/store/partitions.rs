//! Keeps a manifest small when a job has thousands of partitions, of which only a few advance at a time.
//!
//! All positions are written once to a list object, and each manifest holds only its differences from the list.

use std::collections::HashMap;

use bytes::Bytes;
use tidemill_core::error::{Error, Result};
use tidemill_dataflow::input::PartitionProgress;

use crate::manifest::{Manifest, PartitionList, Snapshot};
use crate::store::Store;

/// A new list is written when a manifest would hold more than this many positions, or this many outdated indexes.
const INLINE_MAX: usize = 256;

/// The partition list that a committer last wrote.
#[derive(Default)]
pub struct Listed(Vec<PartitionProgress>);

impl Listed {
    /// Returns the partitions that are new or changed since the list was written, and the indexes of outdated entries.
    fn difference(&self, partitions: &[PartitionProgress]) -> (Vec<PartitionProgress>, Vec<usize>) {
        let indexes: HashMap<_, _> = self.0.iter().enumerate().map(|(index, listed)| (&listed.name, index)).collect();
        let mut inline = Vec::new();
        let mut is_current = vec![false; self.0.len()];
        for partition in partitions {
            match indexes.get(&partition.name) {
                Some(&index) if !is_current[index] && self.0[index] == *partition => is_current[index] = true,
                _ => inline.push(partition.clone()),
            }
        }
        (inline, (0..is_current.len()).filter(|index| !is_current[*index]).collect())
    }

    /// Chooses the partition list for `snapshot`: none, the one that `last` uses, or a new one written to `path`.
    pub fn choose(&mut self, snapshot: &mut Snapshot, last: &Snapshot, store: &Store, path: String) -> Result<()> {
        if snapshot.partitions.len() <= INLINE_MAX {
            self.0 = Vec::new();
            snapshot.partition_list = None;
            return Ok(());
        }
        let (inline, outdated) = self.difference(&snapshot.partitions);
        if inline.len().max(outdated.len()) <= INLINE_MAX {
            snapshot.partition_list.clone_from(&last.partition_list);
            return Ok(());
        }
        let list = serde_json::to_vec(&snapshot.partitions).expect("positions are plain data");
        snapshot.partition_list = Some(PartitionList { object: store.put(path, list.into())?, outdated: Vec::new() });
        self.0.clone_from(&snapshot.partitions);
        Ok(())
    }

    /// Returns the manifest to store, which omits the positions that are in the list.
    pub fn shorten(&self, manifest: &Manifest) -> Manifest {
        let mut short = manifest.clone();
        if let Some(list) = &mut short.snapshot.partition_list {
            let (inline, outdated) = self.difference(&manifest.snapshot.partitions);
            short.snapshot.partitions = inline;
            list.outdated = outdated;
        }
        short
    }
}

/// Undoes `Listed::shorten`.
pub(super) fn complete(mut manifest: Manifest, store: &Store) -> Result<Manifest> {
    let snapshot = &mut manifest.snapshot;
    let Some(list) = &mut snapshot.partition_list else { return Ok(manifest) };
    let listed: Vec<PartitionProgress> = serde_json::from_slice(&Bytes::from(store.get(&list.object)?))
        .map_err(|cause| Error::damaged(store.place(&list.object.path), cause))?;
    let outdated = std::mem::take(&mut list.outdated);
    let current = listed.into_iter().enumerate().filter(|(index, _)| outdated.binary_search(index).is_err());
    snapshot.partitions.extend(current.map(|(_, partition)| partition));
    Ok(manifest)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fastrand::Rng;
    use object_store::memory::InMemory;

    use super::*;
    use crate::CheckpointId;
    use tidemill_core::connector::Position;
    use tidemill_core::time::Timestamp;

    fn partition(random: &mut Rng) -> PartitionProgress {
        PartitionProgress {
            source: "in".into(),
            name: format!("in/{}", random.u32(..1_000_000)).into(),
            position: Some(Position::new(1, &random.u64(..), 0)),
            greatest_time: Timestamp(random.i64(..)),
            last_time: Timestamp(0),
            read_at: Timestamp(0),
        }
    }

    fn sorted(mut partitions: Vec<PartitionProgress>) -> Vec<PartitionProgress> {
        partitions.sort_by_key(|partition| partition.greatest_time);
        partitions
    }

    #[test]
    fn a_manifest_stays_short_and_gives_back_every_position() {
        let random = &mut Rng::with_seed(1);
        let store = Store::new(Arc::new(InMemory::new()), "store");
        let mut listed = Listed::default();
        let mut last = Snapshot::default();
        for id in 0..200 {
            let mut snapshot = last.clone();
            for _ in 0..random.choice([0, 1, 30, 500]).unwrap().min(snapshot.partitions.len()) {
                snapshot.partitions.swap_remove(random.usize(..snapshot.partitions.len()));
            }
            snapshot.partitions.extend((0..random.choice([0, 1, 30, 500]).unwrap()).map(|_| partition(random)));
            listed.choose(&mut snapshot, &last, &store, format!("{id}.json")).unwrap();
            let manifest = Manifest::new(CheckpointId(id), "job", Timestamp(0), snapshot);
            let short = listed.shorten(&manifest);
            // Duplicate names are rare, and one partition of each such pair stays in the manifest.
            assert!(short.snapshot.partitions.len() <= 2 * INLINE_MAX);
            let read = complete(Manifest::decode(&short.encode(), "here").unwrap(), &store).unwrap();
            assert_eq!(sorted(read.snapshot.partitions), sorted(manifest.snapshot.partitions.clone()));
            last = manifest.snapshot;
        }
        assert!((10..150).contains(&store.list("").unwrap().len()));
    }
}
