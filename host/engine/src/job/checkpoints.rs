//! When the loop takes a checkpoint, and what it puts in one.

use std::time::Duration;

use super::background::{Background, Commit};
use super::records;
use super::run::Job;
use super::writer::Task;
use crate::checkpoint::{Draft, Snapshot};
use crate::error::Result;
use crate::time::Timestamp;

/// How long results wait for a source or operator that has only failed to prove itself.
const PROBATION_WAIT_MAX: Duration = Duration::from_secs(10);

impl Job {
    pub(super) fn checkpoint_if_due(&mut self) -> Result<()> {
        if self.outbox.staged_bytes() > self.dataflow.budget.staging_bytes {
            return self.checkpoint();
        }
        if !self.background.is_idle() || self.swap.holds_checkpoints() {
            return Ok(());
        }
        if !self.pins.is_empty() || self.swap.needs_checkpoint() {
            return self.checkpoint();
        }
        let now = self.read_clock();
        let waited = now.since(self.checkpointed_at);
        if waited < self.dataflow.graph.plan.checkpoint_interval {
            return Ok(());
        }
        // Records that may have failed only for a wrong set-up are kept for the next run.
        if let Err(suspicion) = self.dataflow.verdict()
            && !(self.outbox.has_results() && waited > PROBATION_WAIT_MAX)
        {
            if !std::mem::replace(&mut self.warned, true) {
                tracing::warn!("checkpoints wait until a record passes: {:?}", suspicion.to_string());
            }
            return Ok(());
        }
        if self.changed || self.background.tidied || self.is_sweep_due() {
            return self.checkpoint();
        }
        self.checkpointed_at = now;
        Ok(())
    }

    fn is_sweep_due(&self) -> bool {
        let clocks = self.dataflow.clocks;
        clocks.reached < Timestamp::END && self.snapshot.expiries.is_due(clocks.horizon(), self.store.disk_bytes())
    }

    /// Waits for the checkpoint before, which is the backpressure of a slow sink or store.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        self.background.wait(Background::is_idle)?;
        self.freeze()?;
        (self.checkpointed_at, self.changed, self.background.tidied) = (self.read_clock(), false, false);
        let sweep = self.is_sweep_due();
        if sweep {
            self.snapshot.expiries.swept(self.dataflow.clocks.horizon());
        }
        let (sinks, staged) = self.outbox.take();
        let mut snapshot = Snapshot { sinks, ..self.present() };
        snapshot.partitions = snapshot.begun_partitions().cloned().collect();
        let operators = snapshot.operators.iter().zip(&self.dataflow.graph.operators);
        let modules = operators.map(|(record, node)| (record.module.clone(), node.plan.module.code())).collect();
        let draft = Box::new(Draft { snapshot, taken_at: self.checkpointed_at, modules, staged, files: None });
        self.background.send(Task::Checkpoint { draft, sweep });
        for reply in self.pins.drain(..) {
            self.background.send(Task::Pass(Commit::Pin(reply)));
        }
        self.swap.note_checkpoint(self.background.commits_asked);
        Ok(())
    }

    /// The job as the steps have left it.
    pub(super) fn present(&mut self) -> Snapshot {
        records::update(&mut self.snapshot, &self.dataflow);
        self.snapshot.clone()
    }

    /// Makes a restore or an upgrade durable, with any output that its savepoint still owed.
    pub(super) fn commit_start(&mut self, unpublished: Vec<Vec<u8>>) -> Result<()> {
        self.outbox.add(unpublished);
        self.outbox.release()?;
        self.background.send(Task::Differs);
        self.checkpoint()?;
        self.background.wait(Background::is_idle)
    }

    /// Waits until all is committed and published.
    pub(super) fn close(&mut self) -> Result<()> {
        self.background.send(Task::Pass(Commit::Settle));
        self.background.wait(Background::is_idle)?;
        self.advance_swap()
    }
}
