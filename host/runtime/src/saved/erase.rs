//! Finds and deletes all that is stored under some keys: state, timers and held records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemill_core::connector::Outages;
use tidemill_core::error::Result;
use tidemill_core::limits::Caps;
use tidemill_core::store::{Direction, StateBackend, StateStore, layout};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::state::{TimerKey, Writes};
use tidemill_storage::{Manifest, Saved, Snapshot, SstCache};

use super::entries::{State, Table};
use super::key_fields::KeyFields;
use super::restore;
use crate::committer::{Committer, Draft};
use crate::upgrade::drop_unused_tables;

const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Erasure {
    pub keys: BTreeSet<String>,
    /// The key fields under which to erase. With `None`, the keys are only looked for, under every field.
    pub fields: Option<Vec<String>>,
}

/// What one operator has under the keys, in one field of its key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Match {
    pub operator: String,
    /// The field's names. A join's inputs may each have their own.
    pub fields: BTreeSet<String>,
    pub entries: u64,
    pub timers: u64,
    pub held: u64,
}

impl Erasure {
    /// Returns the matches. If there are `fields`, it passes their deletion to `write`, in batches.
    pub(crate) fn apply(&self, state: State<'_>, mut write: impl FnMut(Writes) -> Result<()>) -> Result<Vec<Match>> {
        let horizon = state.snapshot.clocks.horizon();
        let mut matches = Vec::new();
        for operator in &state.snapshot.operators {
            let Some(key_fields) = KeyFields::of(operator, state.snapshot) else { continue };
            let is_chosen = |names: &&BTreeSet<String>| {
                self.fields.as_ref().is_none_or(|fields| fields.iter().any(|field| names.contains(field)))
            };
            if !key_fields.all().any(|names| is_chosen(&names)) {
                continue;
            }
            let mut found = BTreeMap::<&BTreeSet<String>, Match>::new();
            for table in Table::all(operator) {
                let id = table.id(operator);
                for range in self.ranges(id, table, &key_fields) {
                    let visit = |stored_key: &[u8], stored: &[u8], writes: &mut Writes| {
                        let (owner, element) = layout::split_key(stored_key);
                        let timer = matches!(table, Table::Timers(_)).then(|| TimerKey::from_element(element));
                        let key = timer.as_ref().map_or(owner.into(), |timer| timer.parts().0);
                        let fields: Vec<_> = key_fields.matching(&key, &self.keys).filter(is_chosen).collect();
                        if !fields.is_empty() && self.fields.is_some() {
                            writes.set(id, owner, element, None);
                        }
                        for names in fields.into_iter().filter(|_| !layout::is_expired(stored, horizon)) {
                            let counts = found.entry(names).or_default();
                            match timer.as_ref().map(TimerKey::arrival) {
                                None => counts.entries += 1,
                                Some(None) => counts.timers += 1,
                                Some(Some(_)) => counts.held += 1,
                            }
                        }
                    };
                    scan(state, range, visit, &mut write)?;
                }
            }
            let named = |(fields, counts): (&BTreeSet<String>, Match)| Match {
                operator: operator.name.clone(),
                fields: fields.clone(),
                ..counts
            };
            matches.extend(found.into_iter().map(named));
        }
        Ok(matches)
    }

    /// Timers are stored by time, and a key may be one part of a composite key, so those tables are read whole.
    fn ranges(&self, id: layout::TableId, table: Table<'_>, key_fields: &KeyFields) -> Vec<Range<Vec<u8>>> {
        if matches!(table, Table::Timers(_)) || key_fields.is_composite() {
            return Vec::from([id.keys().start.into()..id.keys().end.into()]);
        }
        let keys = self.keys.iter().filter(|key| key.len() <= Caps::GREATEST.key_bytes);
        keys.map(|key| id.owner(key.as_bytes())).map(|owner| owner.clone()..layout::after(&owner)).collect()
    }
}

/// Visits a range. The scan pauses while each batch is written, since a store need not take a write during a scan.
fn scan(
    state: State<'_>,
    range: Range<Vec<u8>>,
    mut visit: impl FnMut(&[u8], &[u8], &mut Writes),
    write: &mut impl FnMut(Writes) -> Result<()>,
) -> Result<()> {
    let mut next = Some(range.start);
    while let Some(start) = next.take() {
        let mut writes = Writes::default();
        state.store.scan(&start[..]..&range.end[..], Direction::Ascending, &mut |key, stored| {
            if writes.bytes() > BATCH_BYTES {
                next = Some(key.into());
                return ControlFlow::Break(());
            }
            visit(key, stored, &mut writes);
            ControlFlow::Continue(())
        })?;
        if !writes.is_empty() {
            write(writes)?;
        }
    }
    Ok(())
}

/// The last checkpoint of a job that is not running, opened so that keys can be erased from it.
pub struct StoppedState<'a> {
    last: &'a Saved,
    backend: Arc<dyn StateBackend>,
    scratch: &'a Path,
    store: Arc<dyn StateStore>,
}

impl<'a> StoppedState<'a> {
    /// `scratch` must be the job's own, so that the files that the job left there are replaced.
    pub fn open(
        last: &'a Saved,
        backend: Arc<dyn StateBackend>,
        scratch: &'a Path,
        memory_bytes: usize,
    ) -> Result<Self> {
        let store = restore(&last.store, &last.manifest.snapshot, &*backend, scratch, memory_bytes)?;
        Ok(Self { last, backend, scratch, store })
    }

    /// If the erasure has `fields`, this commits a checkpoint without the keys, and deletes all earlier ones.
    pub fn erase(&self, erasure: &Erasure, now: Timestamp) -> Result<Vec<Match>> {
        let Manifest { id, job, snapshot, .. } = &self.last.manifest;
        let store = &*self.store;
        let matches = erasure.apply(State { store, snapshot }, |mut writes| writes.write_to(store))?;
        if erasure.fields.is_none() {
            return Ok(matches);
        }
        // A kill during a migration leaves copies in tables that no operator names.
        drop_unused_tables(store, snapshot)?;
        store.expire(snapshot.clocks.horizon());
        store.purge()?;
        let files = store.snapshot(&self.scratch.join("snapshot"))?;
        let claim = Manifest::new(id.next(), job, now, snapshot.clone());
        let (checkpoints, backend) = (self.last.store.clone(), self.backend.clone());
        let mut committer =
            Committer::claim(checkpoints, claim, BTreeMap::new(), backend, Outages::default(), Arc::default())?;
        // The draft keeps the modules and any staged output as they are stored.
        let snapshot = Snapshot { files: BTreeMap::new(), partition_list: None, ..snapshot.clone() };
        let modules = BTreeMap::new();
        committer.commit(Draft {
            snapshot,
            taken_at: now,
            modules,
            staged: Vec::new(),
            files: Some(files),
            committing: None,
        })?;
        committer.drop_history()?;
        Ok(matches)
    }

    /// Closes the store, and deletes its working copy.
    pub fn close(self) -> Result<()> {
        drop(self.store);
        SstCache::within(self.scratch).clear_around()
    }
}
