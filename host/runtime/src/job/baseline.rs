//! Tells whether the configuration from before a change would have failed a record too.
//!
//! Nothing is written to the store during a trial, so the old operators can run over the same input beside the new
//! ones. They are started only once the new operators fail a record.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tidemill_core::connector::Sink;
use tidemill_core::error::Result;
use tidemill_core::limits::Budget;
use tidemill_core::record::{DeadLetter, Origin, Stage};
use tidemill_core::store::StateStore;
use tidemill_core::time::{Timestamp, WallClock};
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::input::Decoder;
use tidemill_dataflow::metrics::Stopwatch;
use tidemill_dataflow::operator::{FailFast, Rejected};
use tidemill_dataflow::step::Dataflow;
use tidemill_storage::Snapshot;

use super::inbox::Inbox;
use super::memory::load_due_timers;
use super::records;

/// Tells whether a line of text would have become a record.
pub type LineTest = Box<dyn Fn(&str) -> bool + Send>;

/// How a source read its input before its settings changed.
pub(super) struct OldSource {
    pub decoder: Decoder,
    /// Set only if the source's pattern has changed.
    pub takes_line: Option<LineTest>,
    /// Whether a record may now get a different event time.
    pub is_retimed: bool,
}

/// How the old configuration would have done on a record that the new one fails.
pub(super) enum OldOutcome {
    Passed,
    FailedOtherwise,
    /// Failed for the same cause, or the old outcome cannot be determined.
    FailedAlike,
}

impl OldOutcome {
    /// `cause` is the old configuration's error, if it fails the record.
    fn of(cause: Option<&String>, letter: &DeadLetter) -> Self {
        match cause {
            None => Self::Passed,
            Some(cause) if *cause == letter.error => Self::FailedAlike,
            Some(_) => Self::FailedOtherwise,
        }
    }
}

pub(super) struct Baseline {
    /// The job as it was when the trial began.
    snapshot: Snapshot,
    graph: Box<dyn FnMut() -> Result<Arc<Graph>> + Send>,
    pub sources: BTreeMap<String, OldSource>,
    /// Sinks that are new or have changed settings. The old configuration never failed a record there.
    pub new_sinks: Vec<String>,
    /// `None` until first needed. `Some(None)` if the old operators cannot be started, for example because one of their
    /// variables is no longer set.
    replay: Option<Option<Replay>>,
}

/// What the old operators share with the job.
pub(super) struct Shared<'a> {
    graph: &'a Graph,
    budget: Budget,
    processing_time: Timestamp,
    watermark: Timestamp,
    inbox: &'a Inbox,
    sinks: &'a [Arc<dyn Sink>],
    store: &'a Arc<dyn StateStore>,
    clock: &'a dyn WallClock,
    workers: usize,
}

impl<'a> Shared<'a> {
    pub fn new(
        dataflow: &'a Dataflow,
        inbox: &'a Inbox,
        sinks: &'a [Arc<dyn Sink>],
        store: &'a Arc<dyn StateStore>,
        clock: &'a dyn WallClock,
        workers: usize,
    ) -> Self {
        Self {
            graph: &dataflow.graph,
            budget: dataflow.budget,
            processing_time: dataflow.clocks.processing,
            watermark: dataflow.clocks.target,
            inbox,
            sinks,
            store,
            clock,
            workers,
        }
    }
}

struct Replay {
    dataflow: Dataflow,
    snapshot: Snapshot,
    sinks: Vec<Arc<dyn Sink>>,
    /// How many of the trial's batches have been replayed.
    batches: usize,
    /// The records that the old operators failed, each with its first error.
    failed: HashMap<Origin, String>,
}

impl Baseline {
    pub fn new(snapshot: Snapshot, graph: impl FnMut() -> Result<Arc<Graph>> + Send + 'static) -> Self {
        Self { snapshot, graph: Box::new(graph), sources: BTreeMap::new(), new_sinks: Vec::new(), replay: None }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Returns the old outcome for each of a step's dead letters, up to the first that the old configuration would have
    /// passed.
    pub fn outcomes<'a>(
        &mut self,
        dead: impl Iterator<Item = &'a Rejected>,
        shared: &Shared<'_>,
    ) -> Result<Vec<(&'a DeadLetter, OldOutcome)>> {
        let mut outcomes = Vec::new();
        let mut has_caught_up = false;
        let now = shared.clock.now();
        for Rejected { letter, is_late, .. } in dead {
            let outcome = match &letter.stage {
                _ if *is_late && self.sources.values().any(|old| old.is_on_time(letter, shared)) => OldOutcome::Passed,
                _ if *is_late => continue,
                Stage::Source(name) => {
                    self.sources.get(name).map_or(OldOutcome::FailedAlike, |old| old.outcome(letter, now))
                }
                Stage::Sink(name) if self.new_sinks.contains(name) => OldOutcome::Passed,
                Stage::Operator(_) | Stage::Sink(_) => {
                    let start = || {
                        let graph = (self.graph)().inspect_err(
                            |why| tracing::debug!(target: crate::LOG_TARGET, "no old operators: {:?}", why.to_string()),
                        );
                        graph.ok().map(|graph| Replay::new(graph, &self.snapshot, shared))
                    };
                    let Some(replay) = self.replay.get_or_insert_with(start) else { continue };
                    if !std::mem::replace(&mut has_caught_up, true) {
                        replay.catch_up(shared)?;
                    }
                    OldOutcome::of(replay.failed.get(&letter.origin), letter)
                }
            };
            outcomes.push((letter, outcome));
            if matches!(outcomes.last(), Some((_, OldOutcome::Passed))) {
                break;
            }
        }
        Ok(outcomes)
    }
}

impl OldSource {
    fn outcome(&self, letter: &DeadLetter, now: Timestamp) -> OldOutcome {
        let Some(record) = letter.record() else { return OldOutcome::FailedAlike };
        match serde_json::from_str::<String>(record) {
            Ok(line) if self.takes_line.as_ref().is_some_and(|takes| takes(&line)) => OldOutcome::Passed,
            Ok(_) => OldOutcome::FailedAlike,
            Err(_) => OldOutcome::of(self.decoder.time_of(record.as_bytes(), now).err().as_ref(), letter),
        }
    }

    /// Whether a late record would have been on time with the old way of reading its time.
    fn is_on_time(&self, letter: &DeadLetter, shared: &Shared<'_>) -> bool {
        let time_of = |record: &str| self.decoder.time_of(record.as_bytes(), shared.clock.now()).ok();
        self.is_retimed && letter.record().and_then(time_of).is_some_and(|time| time >= shared.watermark)
    }
}

impl Replay {
    fn new(graph: Arc<Graph>, snapshot: &Snapshot, shared: &Shared<'_>) -> Self {
        let mut snapshot = snapshot.clone();
        let record = |name: &String| snapshot.operators.iter().find(|record| record.name == *name).cloned();
        snapshot.operators = graph.plan.operators.iter().filter_map(|operator| record(&operator.name)).collect();
        // The dead-letter sink comes after all the other sinks.
        let present = &shared.graph.plan.sinks;
        let kept = graph.plan.sinks.iter().filter_map(|sink| present.iter().position(|other| other.name == sink.name));
        let sinks = kept.chain([present.len()]).map(|index| shared.sinks[index].clone()).collect();
        let mut dataflow = records::dataflow(graph, &snapshot, shared.store, shared.workers, shared.budget, false);
        // No number of failures may stop the replay.
        dataflow.streaks = None;
        dataflow.source_fail_fast.fill(FailFast::new(true));
        for operator in &mut dataflow.operators {
            operator.fail_fast = FailFast::new(true);
            operator.expectations.clear();
        }
        Self { dataflow, snapshot, sinks, batches: 0, failed: HashMap::new() }
    }

    /// Replays to the end of the job's current batch, and fires all timers that are due by then.
    fn catch_up(&mut self, shared: &Shared<'_>) -> Result<()> {
        self.dataflow.clocks.processing = shared.processing_time;
        let batches: Vec<_> = shared.inbox.since_bookmark().skip(self.batches).collect();
        self.batches += batches.len();
        for (batch, mut from) in batches.into_iter().chain([Default::default()]) {
            loop {
                let horizon = self.dataflow.horizon(&batch);
                load_due_timers(&mut self.dataflow, &self.snapshot, &**shared.store, horizon)?;
                let stepped = self.dataflow.step(&batch, from, &self.sinks, shared.clock, &Stopwatch::default())?;
                for Rejected { letter, .. } in stepped.dead.into_iter().filter(|dead| !dead.is_late) {
                    self.failed.entry(letter.origin).or_insert(letter.error);
                }
                from += stepped.ticks;
                let clocks = self.dataflow.clocks;
                if from == batch.ticks.len()
                    && !clocks.is_rising()
                    && self.dataflow.next_wall_timer() > clocks.processing
                {
                    break;
                }
            }
        }
        Ok(())
    }
}
