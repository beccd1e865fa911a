//! Turns the records that sinks reject as they publish into dead letters, and applies the error policy to them.

use tidemill_core::connector::{RejectedRecord, Rejections};
use tidemill_core::error::{Error, Result};
use tidemill_core::plan::ErrorPolicy;
use tidemill_core::record::{DeadLetter, Ledger, LetterKind, Origin, Stage};
use tidemill_dataflow::graph::Plan;
use tidemill_dataflow::metrics::Counters;
use tidemill_dataflow::step::Totals;
use tidemill_storage::{CheckpointId, SinkRecord};

/// What the committer needs to know of the job's plan. No swap changes any of it.
pub(crate) struct RejectionRules {
    /// The name and target of each sink, in the plan's order.
    sinks: Vec<(String, String)>,
    policy: ErrorPolicy,
    failures_max: u32,
    /// The sink of the dead letters, as it was at the start.
    pub dead_letters: SinkRecord,
}

/// A dead letter, and the index in the plan of the sink that rejected its record.
pub(crate) type Letter = (usize, DeadLetter);

/// Dead letters that the committer has committed, and that the job's loop has yet to count.
#[derive(Default)]
pub(crate) struct Uncounted {
    /// By the sink's index in the plan.
    records: Vec<u64>,
    /// How far they have advanced the stream of dead letters.
    pub bytes: u64,
    /// The ledger in which they are numbered.
    pub ledger: Ledger,
}

impl RejectionRules {
    pub fn new(plan: &Plan, dead_letters: &SinkRecord) -> Self {
        Self {
            sinks: plan.sinks.iter().map(|sink| (sink.name.clone(), sink.target.clone())).collect(),
            policy: plan.policy,
            failures_max: plan.caps.failures,
            dead_letters: SinkRecord { end: dead_letters.staged_from(), staged: None, ..dead_letters.clone() },
        }
    }

    /// Runs one attempt to publish to `target`, and returns the dead letters for what it rejects.
    pub fn collect(
        &self,
        target: &str,
        checkpoint: CheckpointId,
        publish: impl FnOnce(&mut Rejections) -> Result<()>,
    ) -> Result<Vec<Letter>> {
        let Some(index) = self.sinks.iter().position(|(_, other)| other == target) else {
            let mut rejections = Rejections::stopping_at(1);
            let published = publish(&mut rejections);
            return rejections.fatal().map_or(published, |fatal| Err(no_dead_letter(fatal))).map(|()| Vec::new());
        };
        let limit = if self.policy == ErrorPolicy::Stop { 1 } else { self.failures_max };
        let mut rejections = Rejections::stopping_at(limit.into());
        let published = publish(&mut rejections);
        let letter = |record: &RejectedRecord| {
            let stage = Stage::Sink(self.sinks[index].0.clone());
            let origin = Origin::Output { checkpoint: checkpoint.0 };
            let letter = DeadLetter::new(origin, stage, &record.cause, record.value.as_deref());
            // The sink does not report the key, without which a tombstone means nothing.
            if record.value.is_none() { letter.of_kind(LetterKind::Unread) } else { letter }
        };
        if let Some(fatal) = rejections.fatal() {
            return Err(self.stopped_at(&letter(fatal)));
        }
        published.map(|()| rejections.records().iter().map(|record| (index, letter(record))).collect())
    }

    fn stopped_at(&self, letter: &DeadLetter) -> Error {
        let (what, way_out) = match self.policy {
            ErrorPolicy::Stop => {
                ("a record, and the policy is to stop".into(), "set `policy = \"dead-letter\"` under [errors]")
            }
            ErrorPolicy::DeadLetter => (
                format!("{} records in a row, so its configuration or its input looks wrong", self.failures_max),
                "raise `failures` under [limits] to go on past them",
            ),
        };
        Error::Refused(format!(
            "{} rejected {what}; the checkpoint keeps the output, so nothing is lost. Make the destination accept \
             it and run again, or {way_out}.\n  {letter}",
            letter.stage
        ))
    }
}

fn no_dead_letter(record: &RejectedRecord) -> Error {
    Error::Refused(format!(
        "the sink under [errors] rejected a dead letter: {}. Make it accept the letter and run again; nothing is lost",
        record.cause
    ))
}

impl Uncounted {
    pub fn new(letters: &[Letter], bytes: u64, ledger: Ledger) -> Self {
        let mut records = vec![0; letters.iter().map(|(sink, _)| sink + 1).max().unwrap_or(0)];
        letters.iter().for_each(|(sink, _)| records[*sink] += 1);
        Self { records, bytes, ledger }
    }

    pub fn merge(&mut self, more: &Self) {
        self.records.resize(self.records.len().max(more.records.len()), 0);
        self.records.iter_mut().zip(&more.records).for_each(|(all, more)| *all += more);
        self.bytes += more.bytes;
        self.ledger.merge(&more.ledger);
    }

    pub fn total(&self) -> u64 {
        self.records.iter().sum()
    }

    /// The records were counted as written when they were staged.
    pub fn add_to_totals(&self, totals: &mut Totals) {
        totals.written = totals.written.saturating_sub(self.total());
        totals.dead += self.total();
    }

    /// Leaves each sink's count of staged records as it is, because a published counter must never fall.
    pub fn add_to_counters(&self, counters: &mut Counters) {
        counters.sinks.iter_mut().zip(&self.records).for_each(|(counts, rejected)| counts.dead += rejected);
    }
}
