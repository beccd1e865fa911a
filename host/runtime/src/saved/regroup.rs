//! Moves a savepoint's state to where a restore needs it: into one store, or into the task that owns each key.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use tidemill_core::error::{At, Error, Result, excerpt};
use tidemill_core::store::layout::{self, TableId};
use tidemill_core::store::{Direction, StateBackend, StateStore};
use tidemill_core::task::place_of;
use tidemill_core::time::{Clock, PerClock, Timestamp};
use tidemill_dataflow::state::{ExpiryLedger, TimerKey, Writes};
use tidemill_dataflow::step::Totals;
use tidemill_storage::{OperatorRecord, Parts, Saved, Snapshot, Store};

use super::restore;

const BATCH_BYTES: usize = 8 << 20;

/// The opened state of a savepoint's part, or of a savepoint that has no parts.
pub struct OpenPart {
    pub snapshot: Snapshot,
    pub state: Arc<dyn StateStore>,
    /// Set if other parts may have the same keys: this part's task. Nothing makes a topic's producers keep a key in one
    /// partition.
    pub may_overlap: Option<u32>,
}

/// The part for one stage of one task, as a savepoint that a cluster with the same tasks and stages can start from.
pub fn own_part(whole: &Saved, task: u32, stage: usize) -> Result<Saved> {
    let missing = || Error::damaged(&whole.store.label, format!("it has no part for stage {stage} of task {task}"));
    let parts = whole.manifest.snapshot.parts.as_ref().ok_or_else(missing)?;
    let part = parts.list.iter().find(|part| (part.task, part.stage) == (task, stage)).ok_or_else(missing)?;
    let mut saved = parts.open(&whole.store, part)?;
    saved.manifest.owner = whole.manifest.owner;
    saved.manifest.snapshot.settings.clear();
    leave_old_streams(&mut saved.manifest.snapshot, stage);
    Ok(saved)
}

/// A new cluster has repartition topics of its own, and writes to its sinks under new names.
fn leave_old_streams(snapshot: &mut Snapshot, stage: usize) {
    snapshot.sinks.clear();
    if stage > 0 {
        snapshot.partitions.clear();
        // If timers were still firing, the earlier stages have yet to send the output of theirs.
        snapshot.clocks.target = snapshot.clocks.reached;
    }
}

pub struct Regroup<'a> {
    pub backend: &'a dyn StateBackend,
    /// A folder with room for the result and for one part.
    pub scratch: &'a Path,
    pub memory_bytes: usize,
}

impl Regroup<'_> {
    fn new_store(&self, from: &Store) -> Result<StoreBuilder> {
        restore(from, &Snapshot::default(), self.backend, self.scratch, self.memory_bytes).map(StoreBuilder::new)
    }

    /// Puts the state of all the parts of `whole` into one store.
    pub(super) fn merge(&self, from: &Store, whole: &Snapshot, parts: &Parts) -> Result<Arc<dyn StateStore>> {
        let mut builder = self.new_store(from)?;
        let folder = self.scratch.join("part");
        for part in parts.list.iter().filter(|part| !parts.stages[part.stage].is_empty()) {
            let Saved { store, manifest } = parts.open(from, part)?;
            let state = restore(&store, &manifest.snapshot, self.backend, &folder, self.memory_bytes / 4)?;
            let may_overlap = (!part.is_hashed).then_some(part.task);
            builder
                .add(&OpenPart { snapshot: manifest.snapshot, state, may_overlap }, &whole.operators, |_, _| true)?;
            std::fs::remove_dir_all(&folder).at(folder.display())?;
        }
        Ok(builder.store)
    }

    /// Saves the share of `whole` for one stage of one task. `parts` are those that may hold some of it. For each of
    /// the stage's operators, `spread` returns the number of tasks that its keys are spread over.
    pub fn deal<'a>(
        &self,
        whole: &Saved,
        parts: impl Iterator<Item = &'a OpenPart>,
        (task, stage): (u32, usize),
        spread: impl Fn(&str) -> Option<u32>,
        to: &Store,
    ) -> Result<Saved> {
        let mut manifest = whole.manifest.clone();
        let share = &mut manifest.snapshot;
        share.parts = None;
        share.operators.retain(|record| spread(&record.name).is_some());
        leave_old_streams(share, stage);
        // Only one piece keeps the totals so far, so that they are summed once.
        if (task, stage) != (0, 0) {
            share.totals = Totals::default();
        }
        share.operators.iter_mut().for_each(|record| record.counters.retain(|_, _| task == 0));
        let spreads: Vec<_> = share.operators.iter().filter_map(|record| spread(&record.name)).collect();
        let mut builder = self.new_store(to)?;
        for part in parts {
            builder.add(part, &share.operators, |operator, key| place_of(key, spreads[operator]) == task)?;
        }
        let files = builder.store.snapshot(&self.scratch.join("snapshot"))?;
        share.expiries = builder.expiries;
        Saved::assemble(manifest, &files, whole, to)
    }
}

/// An operator's tables, each with whether it holds timers.
fn tables(record: &OperatorRecord) -> impl Iterator<Item = (TableId, bool)> {
    let states = record.states.iter().map(|state| (state.table, false));
    states.chain(Clock::BOTH.map(|clock| (record.timer_tables[clock], true)))
}

fn has(store: &dyn StateStore, table: TableId, key: &[u8]) -> Result<bool> {
    let owner = table.owner(key);
    let mut is_found = false;
    store.scan(&owner[..]..&layout::after(&owner)[..], Direction::Ascending, &mut |_, _| {
        is_found = true;
        ControlFlow::Break(())
    })?;
    Ok(is_found)
}

fn in_two_tasks(record: &OperatorRecord, key: &[u8], task: u32) -> Error {
    Error::Refused(format!(
        "operator `{0}` has state for the key {1:?} in task {task} and in an earlier one, so its input has that key in \
         two partitions, and the two cannot be made one. Give the operator `repartition = true`, and start over with \
         `--fresh` or from an earlier savepoint",
        record.name,
        excerpt(key, 200)
    ))
}

/// A new store that is being filled, and the ledger of what will expire in it.
struct StoreBuilder {
    store: Arc<dyn StateStore>,
    expiries: ExpiryLedger,
}

impl StoreBuilder {
    fn new(store: Arc<dyn StateStore>) -> Self {
        Self { store, expiries: ExpiryLedger::default() }
    }

    /// Copies the part's state for `operators` into their tables. `takes` gets an operator's index, and a key.
    fn add(
        &mut self,
        part: &OpenPart,
        operators: &[OperatorRecord],
        takes: impl Fn(usize, &[u8]) -> bool,
    ) -> Result<()> {
        let target = self.store.clone();
        for (index, record) in operators.iter().enumerate() {
            let Some(own) = part.snapshot.operators.iter().find(|own| own.name == record.name) else { continue };
            for ((from, is_timers), (to, _)) in tables(own).zip(tables(record)) {
                let mut last = None;
                self.copy(&*part.state, (from, is_timers), to, part.snapshot.clocks.horizon(), |key| {
                    let is_taken = takes(index, key);
                    if let Some(task) = part.may_overlap.filter(|task| *task > 0 && is_taken && !is_timers)
                        && last.replace(key.to_vec()).is_none_or(|last| last != key)
                        && has(&*target, to, key)?
                    {
                        return Err(in_two_tasks(record, key, task));
                    }
                    Ok(is_taken)
                })?;
            }
        }
        Ok(())
    }

    /// Copies the live entries of the keys that `takes` wants.
    fn copy(
        &mut self,
        from: &dyn StateStore,
        (table, is_timers): (TableId, bool),
        to: TableId,
        horizon: PerClock<Timestamp>,
        mut takes: impl FnMut(&[u8]) -> Result<bool>,
    ) -> Result<()> {
        let keys = table.keys();
        let mut batch = Writes::default();
        let mut outcome = Ok(());
        let mut copy = |stored_key: &[u8], stored: &[u8]| {
            let (key, element) = layout::split_key(stored_key);
            let is_taken = !layout::is_expired(stored, horizon)
                && if is_timers { takes(&TimerKey::from_element(element).parts().0)? } else { takes(key)? };
            if is_taken {
                batch.set(to, key, element, Some(layout::split_value(stored)));
            }
            if batch.bytes() > BATCH_BYTES { self.write(std::mem::take(&mut batch)) } else { Ok(()) }
        };
        from.scan(&keys.start[..]..&keys.end[..], Direction::Ascending, &mut |stored_key, stored| {
            outcome = copy(stored_key, stored);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome.and_then(|()| self.write(batch))
    }

    fn write(&mut self, mut batch: Writes) -> Result<()> {
        batch.report_expiries(&mut self.expiries);
        batch.write_to(&*self.store)
    }
}
