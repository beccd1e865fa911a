//! Gives a task its share of the savepoint that the cluster began from.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tidemill_core::{Error, Result};
use tidemill_pipeline::stores;
use tidemill_runtime::saved::{OpenPart, Regroup, own_part, restore};
use tidemill_storage::{Part, Saved};

use super::Host;
use crate::spec::Restored;
use crate::version::Version;

/// What the host has downloaded of the savepoint, for the tasks that start together. Keyed by the store's label.
#[derive(Default)]
pub(super) struct OpenSavepoint(Mutex<BTreeMap<String, Arc<(OpenPart, TempDir)>>>);

impl OpenSavepoint {
    /// Does nothing while a task is opening a part.
    pub fn close(&self) {
        drop(self.0.try_lock().map(|mut parts| std::mem::take(&mut *parts)));
    }
}

impl Host {
    /// The share of one stage of one task. If it had to be put together, it lasts as long as the folder.
    pub(super) fn share_of_savepoint(
        &self,
        restored: &Restored,
        (task, stage): (u32, usize),
        version: &Version,
    ) -> Result<(Saved, Option<TempDir>)> {
        let whole = self.find_savepoint(restored)?;
        if restored.same_division.is_some() {
            return Ok((own_part(&whole, task, stage)?, None));
        }
        let stages = version.stages();
        let partitions = &self.cluster.spec().partitions;
        let spread = |operator: &str| (stages.stage_of(operator) == stage).then(|| stages.spread(operator, partitions));
        let snapshot = &whole.manifest.snapshot;
        let operators = snapshot.operators.iter().filter_map(|record| Some((&record.name, spread(&record.name)?)));
        let opened = match &snapshot.parts {
            None if operators.clone().next().is_none() => Vec::new(),
            None => vec![self.open_part(&whole, None)?],
            Some(parts) => {
                let is_needed =
                    |part: &&Part| operators.clone().any(|(name, tasks)| parts.may_hold(part, name, task, tasks));
                let open = |part: &Part| {
                    self.open_part(&parts.open(&whole.store, part)?, (!part.is_hashed).then_some(part.task))
                };
                parts.list.iter().filter(is_needed).map(open).collect::<Result<_>>()?
            }
        };
        let folder = self.disk.new_folder()?;
        let work = self.disk.new_folder()?;
        let regroup = Regroup { backend: &*self.backend, scratch: work.path(), memory_bytes: 0 };
        let parts = opened.iter().map(|opened| &opened.0);
        let saved = regroup.deal(&whole, parts, (task, stage), spread, &stores::open(folder.path())?)?;
        Ok((saved, Some(folder)))
    }

    fn find_savepoint(&self, restored: &Restored) -> Result<Saved> {
        let place = &restored.savepoint;
        let is_it = |saved: &Saved| saved.manifest.owner == restored.owner;
        let found = match self.settings.savepoint.clone().filter(is_it) {
            None if place.exists() => Some(Saved::savepoint(&place.open()?)?).filter(is_it),
            given => given,
        };
        found.ok_or_else(|| {
            Error::Refused(format!(
                "the cluster began from the savepoint {place}, which this host does not find there; give it a copy with \
                 `--from-savepoint`"
            ))
        })
    }

    fn open_part(&self, saved: &Saved, may_overlap: Option<u32>) -> Result<Arc<(OpenPart, TempDir)>> {
        let mut open = self.savepoint.0.lock();
        if let Some(part) = open.get(&saved.store.label) {
            return Ok(part.clone());
        }
        let folder = self.disk.new_folder()?;
        let snapshot = saved.manifest.snapshot.clone();
        let state = restore(&self.within_budget(&saved.store), &snapshot, &*self.backend, folder.path(), 0)?;
        let part = Arc::new((OpenPart { snapshot, state, may_overlap }, folder));
        open.insert(saved.store.label.clone(), part.clone());
        Ok(part)
    }
}
