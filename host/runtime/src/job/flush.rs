//! Hands the workers' changes to the writer: at once, or for a checkpoint a slice between two steps.

use std::time::{Duration, Instant};

use rayon::prelude::*;
use tidemill_core::error::Result;
use tidemill_core::time::start_timing;
use tidemill_dataflow::state::{ShardState, Writes};

use super::background::Background;
use super::memory::shards;
use super::run::Job;
use crate::committer::Draft;

/// The entries that each worker copies between two steps, which take it about a millisecond.
const SLICE_ENTRIES: usize = 8192;

pub(super) struct Freezing {
    lots: Vec<Writes>,
    /// The checkpoint that these changes are for.
    pub draft: Option<Box<Draft>>,
    dirty_keys: usize,
    /// Since when it has kept the loop from stepping, if it does now; and its longest such time.
    holding_since: Option<Instant>,
    held: Duration,
}

impl Job {
    pub(super) fn freeze(&mut self) -> Result<()> {
        self.freezing = Some(self.begin_freeze()?);
        self.finish_freeze();
        Ok(())
    }

    /// Waits for the lot before to be written, so that the copies are bounded too.
    pub(super) fn begin_freeze(&mut self) -> Result<Freezing> {
        let holding_since = Some(start_timing());
        self.finish_freeze();
        self.accept_trial()?;
        self.background.wait(Background::is_written)?;
        let dirty_keys = self.total(ShardState::dirty_keys);
        let (generation, shards) = (self.background.next_generation(), shards(&mut self.dataflow.operators));
        self.pool.install(|| shards.into_par_iter().for_each(|shard| shard.begin_flush(generation)));
        Ok(Freezing { lots: Vec::new(), draft: None, dirty_keys, holding_since, held: Duration::ZERO })
    }

    /// Must come before anything else is sent to the writer, or is evicted.
    pub(super) fn finish_freeze(&mut self) {
        self.copy_out(usize::MAX / 2);
    }

    pub(super) fn freeze_on(&mut self) {
        self.copy_out(SLICE_ENTRIES);
    }

    fn copy_out(&mut self, entries: usize) {
        let Some(mut freezing) = self.freezing.take() else { return };
        let began = freezing.holding_since.take().unwrap_or_else(start_timing);
        let shards = shards(&mut self.dataflow.operators).into_par_iter();
        let slices: Vec<_> = self.pool.install(|| shards.map(|shard| shard.flush_slice(entries)).collect());
        let is_done = slices.iter().all(|(_, is_done)| *is_done);
        freezing.lots.extend(slices.into_iter().map(|(writes, _)| writes).filter(|writes| !writes.is_empty()));
        freezing.held = freezing.held.max(began.elapsed());
        if !is_done {
            self.freezing = Some(freezing);
            return;
        }
        let Freezing { lots, draft, dirty_keys, held, .. } = freezing;
        lots.iter().for_each(|writes| writes.report_expiries(&mut self.snapshot.expiries));
        self.background.write(lots);
        if let Some(draft) = draft {
            tracing::debug!(target: crate::LOG_TARGET, "checkpoint began dirty_keys={dirty_keys} held_micros={}", held.as_micros());
            self.send_checkpoint(draft);
        }
    }
}
