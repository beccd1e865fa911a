//! The repairs that a command can ask of a job: replaying dead letters, and erasing keys.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use tidemill_core::error::Result;
use tidemill_core::record::{DeadLetter, Ledger};
use tidemill_dataflow::input::Batch;
use tidemill_dataflow::replay::{self, Placed};
use tidemill_dataflow::step::Dataflow;

use super::background::Background;
use super::parts::JobParts;
use super::records;
use crate::saved::{Erasure, Match, State};

/// Each repair ends with a checkpoint, and may be repeated.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Repair {
    /// Only takes the checkpoint, which publishes the dead letters so far.
    Checkpoint,
    Replay(Letters),
    Erase(Erasure),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Letters {
    pub letters: Vec<DeadLetter>,
    /// Whether the user has supplied them.
    pub are_corrected: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Repaired {
    /// As of the checkpoint.
    pub ledger: Ledger,
    pub replayed: Replayed,
    pub matches: Vec<Match>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Replayed {
    /// The letters that were given to their stages.
    pub given: u64,
    /// The dead letters that those led to, at any stage, and the first of them.
    pub failures: u64,
    pub first_failure: Option<String>,
    /// How many letters were left pending, for each reason.
    pub left: BTreeMap<String, u64>,
}

impl Repaired {
    /// Adds the outcome of another batch, or of another task.
    pub fn merge(&mut self, other: Self) {
        self.ledger.merge(&other.ledger);
        self.replayed.given += other.replayed.given;
        self.replayed.failures += other.replayed.failures;
        self.replayed.first_failure = self.replayed.first_failure.take().or(other.replayed.first_failure);
        for (reason, count) in other.replayed.left {
            *self.replayed.left.entry(reason).or_default() += count;
        }
        for found in other.matches {
            let is_same = |known: &&mut Match| known.operator == found.operator && known.fields == found.fields;
            match self.matches.iter_mut().find(is_same) {
                Some(known) => {
                    known.entries += found.entries;
                    known.timers += found.timers;
                    known.held += found.held;
                }
                None => self.matches.push(found),
            }
        }
    }
}

impl Replayed {
    pub fn leave(&mut self, reason: String) {
        *self.left.entry(reason).or_default() += 1;
    }

    pub(super) fn note_failures<'a>(&mut self, mut letters: impl ExactSizeIterator<Item = &'a DeadLetter>) {
        self.failures += letters.len() as u64;
        if self.first_failure.is_none() {
            self.first_failure = letters.next().map(|letter| format!("{} failed {letter}", letter.stage));
        }
    }
}

/// Turns the letters that have not been replayed yet into batches, in their order.
pub(super) fn plan_replay(Letters { letters, are_corrected }: Letters, dataflow: &Dataflow) -> (Vec<Batch>, Replayed) {
    let Dataflow { graph, clocks, .. } = dataflow;
    let mut replayed = Replayed::default();
    let mut seen = HashSet::new();
    let mut placed = Vec::new();
    for letter in letters {
        let is_new = |id| !dataflow.letters.ledger.is_replayed(&id) && seen.insert(id);
        if letter.replay.id.clone().is_some_and(is_new) {
            match replay::place(graph, letter, are_corrected, *clocks) {
                Ok(letter) => placed.push(letter),
                Err(reason) => replayed.leave(reason),
            }
        }
    }
    replayed.given = placed.len() as u64;
    let runs = placed.chunk_by(|a: &Placed, b| a.target == b.target);
    (runs.map(|run| replay::batch(graph, run[0].target, run, *clocks)).collect(), replayed)
}

/// Applies an erasure to the store, to which all changes must have been written.
pub(super) fn erase(erasure: &Erasure, mut job: JobParts<'_>) -> Result<Vec<Match>> {
    records::update(job.snapshot, job.dataflow);
    let mut has_deleted = false;
    let matches = erasure.apply(State { store: &**job.store, snapshot: job.snapshot }, |writes| {
        has_deleted = true;
        job.background.write(vec![writes]);
        job.background.wait(Background::is_written)
    })?;
    if has_deleted {
        // The caches still have the keys, so the operators start again from the store.
        job.adopt(job.dataflow.graph.clone(), |_| false);
    }
    Ok(matches)
}
