//! Tries a changed set-up before anything that it does is committed. `run` and `swap` share this.
//!
//! A trial fails on the first record that the new set-up fails and the old one would have passed. It also
//! fails if a changed stage passes nothing, and fails many records for another cause than the old one.

//! A changed stage that passes no record meanwhile is then treated as a new one is, so it stops the
//! job if its first records all fail.

use std::time::Duration;

use tidemill_core::error::{Error, Result};
use tidemill_core::limits::FAIL_FAST_RECORDS;
use tidemill_core::plan::producer_of;
use tidemill_core::record::Stage;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::operator::FailFast;
use tidemill_dataflow::step::{Dataflow, Stepped};

use super::baseline::{Baseline, Fate, Shared};
use super::run::Job;

pub(super) struct Trial {
    baseline: Baseline,
    began: Timestamp,
    length: Duration,
    /// The records that a stage with no pass has failed, and the old set-up would have failed otherwise.
    failed_otherwise: u32,
}

/// What a trial covered before it passed.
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

impl Job {
    /// `changed` names sources and operators. `is_baseline_exact` says whether the old operators
    /// would have got the same records as the new ones; if not, what they fail too proves nothing.
    pub(super) fn begin_trial(
        &mut self,
        baseline: Baseline,
        length: Duration,
        changed: &[String],
        is_baseline_exact: bool,
    ) {
        // What reads a changed operator may get other records too.
        let (mut changed, operators) = (changed.to_vec(), &self.dataflow.graph.plan.operators);
        for reader in operators {
            let is_changed = |name| operators.iter().any(|other| other.name == name && changed.contains(&other.name));
            if reader.inputs.iter().any(|input| is_changed(producer_of(&input.from))) {
                changed.push(reader.name.clone());
            }
        }
        for (_, fail_fast) in fail_fast_checks(&mut self.dataflow).filter(|(name, _)| changed.contains(name)) {
            fail_fast.is_on_trial = std::mem::take(&mut fail_fast.has_succeeded) && is_baseline_exact;
        }
        self.inbox.set_bookmark();
        self.control.metrics.set_trial(Some(length));
        self.trial = Some(Box::new(Trial { baseline, began: self.clock.now(), length, failed_otherwise: 0 }));
    }

    /// A trial also ends once the input that it keeps fills its share of memory.
    pub(super) fn is_trial_over(&self) -> bool {
        self.trial.as_ref().is_none_or(|trial| {
            self.inbox.bookmarked_bytes() > self.dataflow.budget.staging_bytes
                || self.clock.now().since(trial.began) >= trial.length
        })
    }

    /// Passes a step on, unless it fails the trial. Then a swap goes back, and a start gives an error.
    pub(super) fn judge(&mut self, stepped: Result<Stepped>) -> Result<Option<Stepped>> {
        let Some(trial) = &mut self.trial else { return stepped.map(Some) };
        let without_success = fail_fast_checks(&mut self.dataflow).filter(|(_, fail_fast)| !fail_fast.has_succeeded);
        let without_success: Vec<_> = without_success.map(|(name, _)| name.clone()).collect();
        let shared = Shared {
            graph: &self.dataflow.graph,
            budget: self.dataflow.budget,
            processing_time: self.dataflow.clocks.processing,
            watermark: self.dataflow.clocks.target,
            inbox: &self.inbox,
            sinks: &self.outbox.sinks,
            store: &self.store,
            clock: &*self.clock,
            workers: self.workers,
        };
        let judged = stepped.and_then(|stepped| {
            let dead = stepped.dead.iter().chain(&stepped.refused);
            for (letter, fate) in self.pool.install(|| trial.baseline.fates(dead, &shared))? {
                let (Stage::Source(stage) | Stage::Operator(stage) | Stage::Sink(stage)) = &letter.stage;
                trial.failed_otherwise +=
                    u32::from(matches!(fate, Fate::FailedOtherwise) && without_success.contains(stage));
                if matches!(fate, Fate::Passed) || trial.failed_otherwise >= FAIL_FAST_RECORDS {
                    return Err(Error::Refused(format!("{} failed {letter}", letter.stage)));
                }
            }
            Ok(stepped)
        });
        match judged {
            Err(Error::Refused(failure)) => self.fail_trial(&failure).map(|()| None),
            judged => judged.map(Some),
        }
    }

    pub(super) fn fail_trial(&mut self, failure: &str) -> Result<()> {
        let trial = self.trial.take().expect("there is a trial");
        self.control.metrics.set_trial(None);
        if self.swap.is_on_trial() {
            self.swap_back(trial.baseline.snapshot().clone(), failure);
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the changed pipeline failed its trial, so nothing is committed:\n  {failure}\n  mend the pipeline file or put \
             it back, and run again; `--trial 0s` takes the change as it is"
        )))
    }

    /// Ends a trial, if there is one, in the new set-up's favour. It must come before any write.
    pub(super) fn accept_trial(&mut self) -> Result<()> {
        let Some(trial) = self.trial.take() else { return Ok(()) };
        self.control.metrics.set_trial(None);
        fail_fast_checks(&mut self.dataflow).for_each(|(_, fail_fast)| fail_fast.is_on_trial = false);
        let records = self.dataflow.totals.read - trial.baseline.snapshot().totals.read;
        self.swap.accept(&Tried { time: self.clock.now().since(trial.began), records });
        self.inbox.drop_bookmark();
        self.drop_unused_tables();
        self.outbox.release()
    }
}
