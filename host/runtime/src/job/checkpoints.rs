//! Decides when a checkpoint is due, and builds the draft of one.

use std::time::Duration;

use tidemill_core::connector::Outages;
use tidemill_core::store::StateStore;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::step::{Clocks, Dataflow};
use tidemill_storage::Snapshot;

use super::inbox::Inbox;
use super::outbox::Outbox;
use super::{checks, records};
use crate::committer::Draft;

/// How long results wait for the first success of a source or operator that has only failed so far.
const FAIL_FAST_WAIT_MAX: Duration = Duration::from_secs(10);

/// Tracks what has happened since the last checkpoint.
pub(super) struct CheckpointSchedule {
    /// When the last checkpoint began, or was skipped because nothing had changed.
    last_at: Timestamp,
    /// Whether a step has processed an item since the last checkpoint.
    has_changes: bool,
    /// Whether the last checkpoint was followed by a manifest that records all output as published.
    is_at_rest: bool,
    /// If set, intervals are counted from this, so that the shuffle can bundle the output of several jobs.
    epoch: Option<Timestamp>,
}

impl CheckpointSchedule {
    pub fn new(now: Timestamp, epoch: Option<Timestamp>) -> Self {
        Self { last_at: now, has_changes: false, is_at_rest: false, epoch }
    }

    fn due_at(&self, dataflow: &Dataflow) -> Timestamp {
        let interval = dataflow.graph.plan.checkpoint_interval;
        let since_epoch = self.epoch.map_or(0, |epoch| self.last_at.since(epoch).as_millis());
        let used = Duration::from_millis(since_epoch.checked_rem(interval.as_millis()).unwrap_or(0) as u64);
        self.last_at.plus(interval - used)
    }

    /// When the interval ends, or `Timestamp::END` if it has ended by `now`.
    pub fn next_after(&self, now: Timestamp, dataflow: &Dataflow) -> Timestamp {
        let due_at = self.due_at(dataflow);
        if due_at > now { due_at } else { Timestamp::END }
    }

    pub fn is_at_rest(&self) -> bool {
        self.is_at_rest
    }

    /// Whether a checkpoint would hold anything new: a processed item, or a watermark that a later stage awaits.
    pub fn has_progress(&self, dataflow: &Dataflow, inbox: &Inbox, outbox: &Outbox) -> bool {
        self.has_changes || (inbox.is_caught_up(dataflow) && outbox.is_awaited(dataflow.clocks.reached))
    }

    /// Whether the interval and `spacing` have passed, and no fail-fast check delays the checkpoint. Once they have
    /// passed, this also updates the job's warnings.
    pub fn check_due(
        &self,
        now: Timestamp,
        spacing: Duration,
        dataflow: &Dataflow,
        outbox: &Outbox,
        outages: &Outages,
    ) -> bool {
        let waited = now.since(self.last_at);
        if now < self.due_at(dataflow) || waited < spacing {
            return false;
        }
        checks::warn_of_fields(dataflow, outages);
        // These records may have failed only because the configuration is wrong, so leave them for the next run.
        let suspicion = dataflow.check().err();
        let warning =
            suspicion.as_ref().map(|suspicion| format!("checkpoints wait until a record passes: {suspicion}"));
        outages.set_warning("probation", warning);
        suspicion.is_none() || ((outbox.has_results() || checks::is_task(dataflow)) && waited > FAIL_FAST_WAIT_MAX)
    }

    pub fn note_step(&mut self, has_changes: bool) {
        self.has_changes |= has_changes;
    }

    pub fn note_checkpoint(&mut self, now: Timestamp) {
        *self = Self::new(now, self.epoch);
    }

    /// Starts the next interval without a checkpoint.
    pub fn note_skipped(&mut self, now: Timestamp) {
        self.last_at = now;
    }

    pub fn note_at_rest(&mut self) {
        self.is_at_rest = true;
    }
}

/// Whether enough of the store has expired for a compaction to be worth its cost.
pub(super) fn is_compaction_due(snapshot: &Snapshot, store: &dyn StateStore, clocks: Clocks) -> bool {
    clocks.reached < Timestamp::END && snapshot.expiries.is_due(clocks.horizon(), store.disk_bytes())
}

/// Builds a checkpoint of the job as the steps have left it. Takes all staged output from `outbox`.
pub(super) fn draft(
    taken_at: Timestamp,
    dataflow: &Dataflow,
    snapshot: &mut Snapshot,
    inbox: &Inbox,
    outbox: &mut Outbox,
) -> Draft {
    outbox.close_shuffles(dataflow.clocks.reached, inbox.is_caught_up(dataflow));
    let committing = outbox.begin_commit();
    let (sinks, staged) = outbox.take();
    records::update(snapshot, dataflow);
    let mut snapshot = Snapshot { sinks, ..snapshot.clone() };
    snapshot.partitions = snapshot.begun_partitions().cloned().collect();
    let operators = snapshot.operators.iter().zip(&dataflow.graph.operators);
    let modules = operators.map(|(record, node)| (record.module.clone(), node.plan.module.code())).collect();
    Draft { snapshot, taken_at, modules, staged, files: None, committing }
}
