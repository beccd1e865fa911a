//! Tries a changed configuration before any of its effects are committed. Both `run` and `swap` use this.
//!
//! A trial fails on the first record that the new configuration fails and the old one would have passed. It also
//! fails if a changed stage passes nothing, and fails many records for a different cause than the old one did.
//!
//! A changed stage that passes no record during the trial is then treated like a new stage: it stops the job if its
//! first records all fail.

use std::time::Duration;

use rayon::ThreadPool;
use tidemill_core::error::{Error, Result};
use tidemill_core::limits::FAIL_FAST_RECORDS;
use tidemill_core::plan::producer_of;
use tidemill_core::record::Stage;
use tidemill_core::time::{Timestamp, WallClock};
use tidemill_dataflow::operator::FailFast;
use tidemill_dataflow::step::{Dataflow, Stepped};
use tidemill_storage::Snapshot;

use super::baseline::{Baseline, OldOutcome, Shared};
use super::inbox::Inbox;
use crate::metrics::Metrics;

/// What a trial tries, and what it compares that with.
pub(super) struct Changes {
    pub baseline: Baseline,
    /// The sources and operators that may now treat records differently.
    pub stages: Vec<String>,
    /// Whether the old operators can be run as they were, over the same records as the new ones. If not, a record
    /// that both fail proves nothing.
    pub is_baseline_exact: bool,
}

pub(super) struct Trial {
    baseline: Baseline,
    began: Timestamp,
    length: Duration,
    /// Counts records that a stage with no success has failed, and the old configuration failed for another cause.
    failed_otherwise: u32,
}

/// How much a trial covered before it passed.
#[derive(Default)]
pub(super) struct Tried {
    pub time: Duration,
    pub records: u64,
}

fn fail_fast_checks(dataflow: &mut Dataflow) -> impl Iterator<Item = (&String, &mut FailFast)> {
    let sources = dataflow.graph.plan.sources.iter().map(|source| &source.name).zip(&mut dataflow.source_fail_fast);
    let operators = dataflow.graph.plan.operators.iter().map(|operator| &operator.name);
    sources.chain(operators.zip(dataflow.operators.iter_mut().map(|operator| &mut operator.fail_fast)))
}

/// The sources and operators that have yet to pass a record.
pub(super) fn stages_without_success(dataflow: &mut Dataflow) -> Vec<String> {
    let without_success = fail_fast_checks(dataflow).filter(|(_, fail_fast)| !fail_fast.has_succeeded);
    without_success.map(|(name, _)| name.clone()).collect()
}

impl Trial {
    /// Resets the changed stages' fail-fast checks, and has `inbox` keep the input from here on.
    pub fn begin(
        changes: Changes,
        length: Duration,
        dataflow: &mut Dataflow,
        inbox: &mut Inbox,
        metrics: &Metrics,
        clock: &dyn WallClock,
    ) -> Self {
        let Changes { baseline, stages: mut changed, is_baseline_exact } = changes;
        // An operator that reads a changed operator may get different records too.
        let operators = &dataflow.graph.plan.operators;
        for reader in operators {
            let is_changed = |name| operators.iter().any(|other| other.name == name && changed.contains(&other.name));
            if reader.inputs.iter().any(|input| is_changed(producer_of(&input.from))) {
                changed.push(reader.name.clone());
            }
        }
        for (_, fail_fast) in fail_fast_checks(dataflow).filter(|(name, _)| changed.contains(name)) {
            fail_fast.is_on_trial = std::mem::take(&mut fail_fast.has_succeeded) && is_baseline_exact;
        }
        inbox.set_bookmark();
        metrics.set_trial(Some(length));
        Self { baseline, began: clock.now(), length, failed_otherwise: 0 }
    }

    /// The job as it was when the trial began.
    pub fn snapshot(&self) -> &Snapshot {
        self.baseline.snapshot()
    }

    /// A trial ends when its time is up, or when the input that it keeps fills its share of memory.
    pub fn is_over(&self, dataflow: &Dataflow, inbox: &Inbox, clock: &dyn WallClock) -> bool {
        inbox.bookmarked_bytes() > dataflow.budget.staging_bytes || clock.now().since(self.began) >= self.length
    }

    /// Compares a step's dead letters with the baseline. Returns `Error::Refused` if they fail the trial.
    pub fn check(
        &mut self,
        stepped: &Stepped,
        without_success: &[String],
        shared: &Shared<'_>,
        pool: &ThreadPool,
    ) -> Result<()> {
        let dead = stepped.dead.iter().chain(&stepped.refused);
        for (letter, outcome) in pool.install(|| self.baseline.outcomes(dead, shared))? {
            let (Stage::Source(stage) | Stage::Operator(stage) | Stage::Sink(stage)) = &letter.stage;
            self.failed_otherwise +=
                u32::from(matches!(outcome, OldOutcome::FailedOtherwise) && without_success.contains(stage));
            if matches!(outcome, OldOutcome::Passed) || self.failed_otherwise >= FAIL_FAST_RECORDS {
                return Err(Error::Refused(format!("{} failed {letter}", letter.stage)));
            }
        }
        Ok(())
    }

    /// Ends the trial in favour of the new configuration.
    pub fn accept(&self, dataflow: &mut Dataflow, clock: &dyn WallClock) -> Tried {
        fail_fast_checks(dataflow).for_each(|(_, fail_fast)| fail_fast.is_on_trial = false);
        let records = dataflow.totals.read - self.snapshot().totals.read;
        Tried { time: clock.now().since(self.began), records }
    }
}
