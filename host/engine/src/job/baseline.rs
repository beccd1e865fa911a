//! Says whether the set-up from before a change would have failed a record too.
//!
//! Nothing is written to the store during a trial, so the old operators can run over the same input
//! beside the new ones. They are started only once the new ones fail a record.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::inbox::Inbox;
use super::memory::load_due_timers;
use super::records;
use crate::checkpoint::Snapshot;
use crate::connector::Sink;
use crate::error::Result;
use crate::graph::Graph;
use crate::intake::Decoder;
use crate::limits::Budget;
use crate::meters::Stopwatch;
use crate::record::{DeadLetter, Origin, Stage};
use crate::state::StateStore;
use crate::step::{Dataflow, Probation};
use crate::time::{Timestamp, WallClock};

/// Tells whether a line of text would have become a record.
pub type LineTest = Box<dyn Fn(&str) -> bool + Send>;

/// How a source whose settings have changed used to read.
pub(super) struct OldSource {
    pub decoder: Decoder,
    /// Only if its pattern is among the changes.
    pub takes_line: Option<LineTest>,
}

pub(super) struct Baseline {
    /// The job as it was when the trial began.
    snapshot: Snapshot,
    graph: Box<dyn FnMut() -> Result<Arc<Graph>> + Send>,
    pub sources: BTreeMap<String, OldSource>,
    /// Sinks that are new or have other settings, so that the old set-up never failed a record there.
    pub new_sinks: Vec<String>,
    replay: Option<Replay>,
}

/// What the old operators share with the job.
pub(super) struct Shared<'a> {
    pub graph: &'a Graph,
    pub budget: Budget,
    pub processing_time: Timestamp,
    pub inbox: &'a Inbox,
    pub sinks: &'a [Arc<dyn Sink>],
    pub store: &'a Arc<dyn StateStore>,
    pub clock: &'a dyn WallClock,
    pub workers: usize,
}

struct Replay {
    dataflow: Dataflow,
    snapshot: Snapshot,
    sinks: Vec<Arc<dyn Sink>>,
    /// How many of the trial's batches it has done.
    batches: usize,
    failed: HashSet<Origin>,
}

impl Baseline {
    pub fn new(snapshot: Snapshot, graph: impl FnMut() -> Result<Arc<Graph>> + Send + 'static) -> Self {
        Self { snapshot, graph: Box::new(graph), sources: BTreeMap::new(), new_sinks: Vec::new(), replay: None }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The first of a step's dead letters that the old set-up would not have given.
    pub fn first_new<'a>(
        &mut self,
        letters: impl Iterator<Item = &'a DeadLetter>,
        shared: &Shared<'_>,
    ) -> Result<Option<&'a DeadLetter>> {
        let mut has_caught_up = false;
        for letter in letters {
            let is_new = match &letter.stage {
                Stage::Source(name) => self.sources.get(name).is_some_and(|old| old.takes(letter, shared.clock.now())),
                Stage::Sink(name) if self.new_sinks.contains(name) => true,
                Stage::Operator(_) | Stage::Sink(_) => {
                    if self.replay.is_none() {
                        self.replay = Some(Replay::new((self.graph)()?, &self.snapshot, shared));
                    }
                    let replay = self.replay.as_mut().expect("it was just made");
                    if !std::mem::replace(&mut has_caught_up, true) {
                        replay.catch_up(shared)?;
                    }
                    !replay.failed.contains(&letter.origin)
                }
            };
            if is_new {
                return Ok(Some(letter));
            }
        }
        Ok(None)
    }
}

impl OldSource {
    fn takes(&self, letter: &DeadLetter, now: Timestamp) -> bool {
        let record = letter.record().unwrap_or_default();
        match serde_json::from_str::<String>(record) {
            Ok(line) => self.takes_line.as_ref().is_some_and(|takes| takes(&line)),
            Err(_) => record.starts_with('{') && self.decoder.accepts(record.as_bytes(), now),
        }
    }
}

impl Replay {
    fn new(graph: Arc<Graph>, snapshot: &Snapshot, shared: &Shared<'_>) -> Self {
        let mut snapshot = snapshot.clone();
        let record = |name: &String| snapshot.operators.iter().find(|record| record.name == *name).cloned();
        snapshot.operators = graph.plan.operators.iter().filter_map(|operator| record(&operator.name)).collect();
        // The dead letters come after all the sinks.
        let present = &shared.graph.plan.sinks;
        let kept = graph.plan.sinks.iter().filter_map(|sink| present.iter().position(|other| other.name == sink.name));
        let sinks = kept.chain([present.len()]).map(|index| shared.sinks[index].clone()).collect();
        let mut dataflow = records::dataflow(graph, &snapshot, shared.store, shared.workers, shared.budget, false);
        // No number of failures stops it.
        dataflow.streaks = None;
        dataflow.source_probation.fill(Probation::new(true));
        for operator in &mut dataflow.operators {
            operator.probation = Probation::new(true);
            operator.expectations.clear();
        }
        Self { dataflow, snapshot, sinks, batches: 0, failed: HashSet::new() }
    }

    /// Goes to the end of the batch that the job is in, and through all timers that are due by then.
    fn catch_up(&mut self, shared: &Shared<'_>) -> Result<()> {
        self.dataflow.clocks.processing = shared.processing_time;
        let batches: Vec<_> = shared.inbox.since_bookmark().skip(self.batches).collect();
        self.batches += batches.len();
        for (batch, mut from) in batches.into_iter().chain([Default::default()]) {
            loop {
                let horizon = self.dataflow.horizon(&batch);
                load_due_timers(&mut self.dataflow, &self.snapshot, &**shared.store, horizon)?;
                let stepped = self.dataflow.step(&batch, from, &self.sinks, shared.clock, &Stopwatch::default())?;
                self.failed
                    .extend(stepped.dead.into_iter().filter(|dead| !dead.is_late).map(|dead| dead.letter.origin));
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
