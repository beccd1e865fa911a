//! When the loop takes a checkpoint, and what it puts in one.

use std::time::Duration;

use tidemill_core::error::Result;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::step::Clocks;
use tidemill_storage::Snapshot;

use super::background::{Background, Commit};
use super::records;
use super::run::Job;
use super::swap::Swap;
use super::writer::Task;
use crate::committer::Draft;

/// How long results wait for a source or operator that has only failed to prove itself.
const FAIL_FAST_WAIT_MAX: Duration = Duration::from_secs(10);

impl Job {
    pub(super) fn checkpoint_if_due(&mut self) -> Result<()> {
        if self.outbox.staged_bytes() > self.dataflow.budget.staging_bytes {
            return self.checkpoint();
        }
        if self.freezing.is_some() {
            self.freeze_on();
            return Ok(());
        }
        if !self.background.is_idle() || self.swap.holds_checkpoints() {
            return Ok(());
        }
        if !self.pins.is_empty() || self.swap.needs_checkpoint() {
            return self.checkpoint();
        }
        if self.is_paused {
            return self.come_to_rest();
        }
        let now = self.read_clock();
        let waited = now.since(self.checkpointed_at);
        if waited < self.dataflow.graph.plan.checkpoint_interval {
            return Ok(());
        }
        self.warn_of_fields();
        // Records that may have failed only for a wrong set-up are kept for the next run.
        let suspicion = self.dataflow.check().err();
        let warning =
            suspicion.as_ref().map(|suspicion| format!("checkpoints wait until a record passes: {suspicion}"));
        self.control.outages.set_warning("probation", warning);
        if suspicion.is_some() && !((self.outbox.has_results() || self.is_task()) && waited > FAIL_FAST_WAIT_MAX) {
            return Ok(());
        }
        if self.has_news() || self.background.has_dropped_tables || self.is_compaction_due(self.dataflow.clocks) {
            // A swap steers by what has been written, so it gets its checkpoints whole.
            return if matches!(self.swap, Swap::None) { self.begin_checkpoint() } else { self.checkpoint() };
        }
        self.checkpointed_at = now;
        Ok(())
    }

    /// For a field that looks misspelt, before there have been enough records to stop for.
    pub(super) fn warn_of_fields(&self) {
        let suspicion = self.dataflow.check_fields(|_, expectation| expectation.is_suspect()).err();
        self.control.outages.set_warning("fields", suspicion.map(|suspicion| suspicion.to_string()));
    }

    /// Leaves a manifest that has all that the job has done, and owes no output.
    fn come_to_rest(&mut self) -> Result<()> {
        if self.has_news() || !self.is_at_rest {
            self.checkpoint()?;
            self.background.send(Task::Pass(Commit::Rest));
            self.is_at_rest = true;
        } else {
            self.control
                .runtime_control
                .set(|directives| directives.is_at_rest = directives.is_paused && !self.takes_input());
        }
        Ok(())
    }

    fn has_news(&self) -> bool {
        self.changed || (self.is_caught_up() && self.outbox.is_awaited(self.dataflow.clocks.reached))
    }

    fn is_caught_up(&self) -> bool {
        (self.inbox.is_caught_up() || !self.takes_input()) && !self.dataflow.clocks.is_rising()
    }

    fn is_compaction_due(&self, clocks: Clocks) -> bool {
        clocks.reached < Timestamp::END && self.snapshot.expiries.is_due(clocks.horizon(), self.store.disk_bytes())
    }

    /// Takes a checkpoint, and hands it to the background before the next step.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        self.begin_checkpoint()?;
        self.finish_freeze();
        for reply in self.pins.drain(..) {
            self.background.send(Task::Pass(Commit::Pin(reply)));
        }
        self.swap.note_checkpoint(self.background.commits_asked);
        Ok(())
    }

    /// Waits for the checkpoint before, which is the backpressure of a slow sink or store.
    fn begin_checkpoint(&mut self) -> Result<()> {
        self.finish_freeze();
        self.background.wait(Background::is_idle)?;
        let mut freezing = self.begin_freeze()?;
        (self.checkpointed_at, self.changed, self.background.has_dropped_tables) = (self.read_clock(), false, false);
        self.is_at_rest = false;
        self.outbox.close_shuffles(self.dataflow.clocks.reached, self.is_caught_up());
        let (sinks, staged) = self.outbox.take();
        let mut snapshot = Snapshot { sinks, ..self.present() };
        snapshot.partitions = snapshot.begun_partitions().cloned().collect();
        let operators = snapshot.operators.iter().zip(&self.dataflow.graph.operators);
        let modules = operators.map(|(record, node)| (record.module.clone(), node.plan.module.code())).collect();
        let draft = Draft { snapshot, taken_at: self.checkpointed_at, modules, staged, files: None };
        freezing.draft = Some(Box::new(draft));
        self.freezing = Some(freezing);
        self.freeze_on();
        Ok(())
    }

    /// Follows the checkpoint's changes to the writer.
    pub(super) fn send_checkpoint(&mut self, mut draft: Box<Draft>) {
        let compact = self.is_compaction_due(draft.snapshot.clocks);
        if compact {
            self.snapshot.expiries.compacted(draft.snapshot.clocks.horizon());
        }
        draft.snapshot.expiries = self.snapshot.expiries.clone();
        self.background.send(Task::Checkpoint { draft, compact });
    }

    /// The job as the steps have left it.
    pub(super) fn present(&mut self) -> Snapshot {
        records::update(&mut self.snapshot, &self.dataflow);
        self.snapshot.clone()
    }

    /// Makes a restore or an upgrade durable.
    pub(super) fn commit_start(&mut self) -> Result<()> {
        self.outbox.release()?;
        self.background.send(Task::Differs);
        self.checkpoint()?;
        self.background.wait(Background::is_idle)
    }

    /// Waits until all is committed and published.
    pub(super) fn close(&mut self) -> Result<()> {
        self.finish_freeze();
        self.background.send(Task::Pass(Commit::Settle));
        self.background.wait(Background::is_idle)?;
        self.advance_swap()
    }
}
