//! Describes a cluster's checkpoints as those of one job. Reads no state.

use tidemill_core::error::{Error, Result};
use tidemill_core::time::PerClock;
use tidemill_dataflow::step::{Clocks, Totals};
use tidemill_storage::{OperatorRecord, Saved, Snapshot};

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

/// Like `sum_up`, with the operators as they would be in one store. Refuses any that differ from task to task.
pub fn outline(pieces: &[Piece]) -> Result<Snapshot> {
    let mut whole = sum_up(pieces);
    for piece in pieces {
        add_operators(piece, &mut whole)?;
        whole.expiries.merge(&piece.saved.manifest.snapshot.expiries);
    }
    Ok(whole)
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
