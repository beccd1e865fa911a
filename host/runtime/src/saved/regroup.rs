//! Merges a cluster's checkpoints into one ordinary savepoint, and splits such a savepoint among tasks.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use tidemill_core::error::{Error, Result, excerpt};
use tidemill_core::store::layout::{self, TableId};
use tidemill_core::store::{Direction, StateBackend, StateStore};
use tidemill_core::task::place_of;
use tidemill_core::time::{Clock, PerClock, Timestamp};
use tidemill_dataflow::state::{ExpiryLedger, TimerKey, Writes};
use tidemill_dataflow::step::{Clocks, Totals};
use tidemill_storage::{Manifest, OperatorRecord, Saved, Snapshot, Store};

use super::restore;

const BATCH_BYTES: usize = 8 << 20;

/// The checkpoint of one stage of one task.
pub struct Piece {
    pub task: u32,
    pub stage: usize,
    pub saved: Saved,
}

/// Combines the pieces' snapshots, leaving out operators and their state.
pub fn sum_up(pieces: &[Piece]) -> Snapshot {
    let mut whole = Snapshot::default();
    for (index, Piece { stage, saved, .. }) in pieces.iter().enumerate() {
        let part = &saved.manifest.snapshot;
        let Totals { read, written, late, dead } = &mut whole.totals;
        *written += part.totals.written;
        *dead += part.totals.dead;
        // Later stages read what earlier ones wrote, so only the first stage counts as input.
        if *stage == 0 {
            *read += part.totals.read;
            *late += part.totals.late;
            whole.partitions.extend(part.partitions.iter().cloned());
            whole.succeeded_sources.extend(part.succeeded_sources.iter().cloned());
        }
        let all = if index == 0 { part.clocks } else { whole.clocks };
        whole.clocks = Clocks {
            target: all.target.min(part.clocks.target),
            reached: all.reached.min(part.clocks.reached),
            latest: all.latest.max(part.clocks.latest),
            processing: all.processing.max(part.clocks.processing),
        };
        whole.dead_letters.merge(&part.dead_letters);
        whole.needed_delay = whole.needed_delay.max(part.needed_delay);
    }
    whole.succeeded_sources.sort();
    whole.succeeded_sources.dedup();
    whole
}

/// Refuses pieces whose operators differ from task to task.
pub fn check_versions(pieces: &[Piece]) -> Result<()> {
    let mut whole = Snapshot::default();
    pieces.iter().try_for_each(|piece| add_operators(piece, &mut whole))
}

pub struct Regroup<'a> {
    pub backend: &'a dyn StateBackend,
    /// An empty folder, with room for the result and for one piece.
    pub scratch: &'a Path,
    pub memory_bytes: usize,
}

impl Regroup<'_> {
    fn open(&self, from: &Store, snapshot: &Snapshot, folder: &str) -> Result<Arc<dyn StateStore>> {
        restore(from, snapshot, self.backend, &self.scratch.join(folder), self.memory_bytes / 2)
    }

    fn seal(&self, builder: StoreBuilder, mut manifest: Manifest, from: &[&Saved], to: &Store) -> Result<Saved> {
        let files = builder.store.snapshot(&self.scratch.join("snapshot"))?;
        manifest.snapshot.expiries = builder.expiries;
        Saved::assemble(manifest, &files, from, to)
    }

    /// Adds the pieces' operators and state to `manifest`, which already has everything else.
    pub fn gather(&self, pieces: &[Piece], mut manifest: Manifest, to: &Store) -> Result<Saved> {
        let whole = &mut manifest.snapshot;
        pieces.iter().try_for_each(|piece| add_operators(piece, whole))?;
        let mut builder = StoreBuilder::new(self.open(to, &Snapshot::default(), "whole")?);
        for Piece { task, stage, saved } in pieces {
            let part = &saved.manifest.snapshot;
            let store = self.open(&saved.store, part, "piece")?;
            for record in &part.operators {
                let gathered = whole.operators.iter().find(|known| known.name == record.name).expect("it was added");
                for ((from, is_timers), (to, _)) in tables(record).zip(tables(gathered)) {
                    // A shuffle sends each key to one task, but nothing forces a topic's producers to do so.
                    let is_checked = *stage == 0 && *task > 0 && !is_timers;
                    let mut last = None;
                    let target = builder.store.clone();
                    builder.copy(&*store, (from, is_timers), to, part.clocks.horizon(), |key| {
                        if is_checked
                            && last.replace(key.to_vec()).is_none_or(|last| last != key)
                            && has(&*target, to, key)?
                        {
                            return Err(in_two_tasks(record, key, *task));
                        }
                        Ok(true)
                    })?;
                }
            }
        }
        self.seal(builder, manifest, &pieces.iter().map(|piece| &piece.saved).collect::<Vec<_>>(), to)
    }

    /// Saves the share of `whole` for one stage of one task. `state` is the opened state of `whole`. For each of the
    /// stage's operators, `spread` returns the number of tasks that its keys are spread over.
    pub fn deal(
        &self,
        (whole, state): (&Saved, &dyn StateStore),
        (task, stage): (u32, usize),
        spread: impl Fn(&str) -> Option<u32>,
        to: &Store,
    ) -> Result<Saved> {
        let mut manifest = whole.manifest.clone();
        let part = &mut manifest.snapshot;
        part.operators.retain(|record| spread(&record.name).is_some());
        part.sinks.clear();
        if stage > 0 {
            part.partitions.clear();
            // If timers were still firing, the earlier stages have yet to send the output of theirs.
            part.clocks.target = part.clocks.reached;
        }
        // Only one piece keeps the totals so far, so that they are summed once.
        if (task, stage) != (0, 0) {
            part.totals = Totals::default();
        }
        let mut builder = StoreBuilder::new(self.open(to, &Snapshot::default(), "part")?);
        for record in &mut part.operators {
            record.counters.retain(|_, _| task == 0);
            let tasks = spread(&record.name).expect("the others are gone");
            for table in tables(record) {
                builder.copy(state, table, table.0, part.clocks.horizon(), |key| Ok(place_of(key, tasks) == task))?;
            }
        }
        self.seal(builder, manifest, &[whole], to)
    }
}

/// An operator's tables, each with whether it holds timers.
fn tables(record: &OperatorRecord) -> impl Iterator<Item = (TableId, bool)> {
    let states = record.states.iter().map(|state| (state.table, false));
    states.chain(Clock::BOTH.map(|clock| (record.timer_tables[clock], true)))
}

fn add_operators(piece: &Piece, whole: &mut Snapshot) -> Result<()> {
    let own = &piece.saved.manifest.snapshot.operators;
    if piece.task == 0 {
        for record in own {
            let record = whole.operators.push_mut(record.clone());
            record.states.iter_mut().for_each(|state| state.table = whole.next_table.take());
            record.timer_tables = PerClock::from_fn(|_| whole.next_table.take());
        }
        return Ok(());
    }
    for record in own {
        let version = |record: &OperatorRecord| {
            let states: Vec<_> = record.states.iter().map(|state| state.declared.clone()).collect();
            (
                record.name.clone(),
                record.module.clone(),
                record.config.clone(),
                record.inputs.clone(),
                record.order,
                states,
            )
        };
        let Some(all) = whole.operators.iter_mut().find(|known| version(known) == version(record)) else {
            return Err(Error::Refused(format!(
                "tasks 0 and {} have different versions of operator `{}`; finish the upgrade on every host first",
                piece.task, record.name
            )));
        };
        for (name, count) in &record.counters {
            let total = all.counters.entry(name.clone()).or_default();
            *total = total.wrapping_add(*count);
        }
        all.has_succeeded = all.has_succeeded || record.has_succeeded;
        all.arrivals = all.arrivals.max(record.arrivals);
        all.next_element = all.next_element.max(record.next_element);
        all.largest_value = all.largest_value.max(record.largest_value);
    }
    Ok(())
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
