//! Keeps the ledger of dead letters up to date with what each step has failed and replayed.

use std::sync::Arc;

use tidemill_core::record::{DeadLetter, Ledger, LetterKind, Stage};

use crate::graph::Graph;
use crate::operator::Rejected;
use crate::operator::order::{Frame, Root};

pub struct Letters {
    pub ledger: Ledger,
    /// The series in which the steps number their letters.
    pub series: Arc<str>,
}

impl Letters {
    /// Gives each of `dead` its id, and marks the letters that the frame's first `ticks` have replayed.
    ///
    /// A replayed letter that fails again is undone, so it keeps its id and stays pending.
    pub(super) fn record(&mut self, graph: &Graph, frame: &Frame, ticks: usize, dead: &mut [Rejected]) {
        let replay = frame.batch.replay.as_ref();
        let replayed = |tick| replay.map(|replay| &replay.letters[frame.record(tick).1 as usize]);
        let mut has_failed_again = vec![false; replay.map_or(0, |_| ticks)];
        for Rejected { seq, letter, .. } in dead {
            if let Root::Record(tick) = seq.root() {
                match replay.zip(replayed(tick)) {
                    Some((replay, first)) if !has_failed_again[tick] && is_repeat(letter, first, &replay.stage) => {
                        has_failed_again[tick] = true;
                        letter.replay.id = first.replay.id.clone();
                        letter.replay.time = letter.replay.time.filter(|_| first.replay.time.is_some());
                        continue;
                    }
                    _ if graph.plan.sources[frame.record(tick).0.partition.source].time.is_none() => {
                        letter.replay.time = None;
                    }
                    _ => {}
                }
            }
            letter.replay.id = Some(self.ledger.issue(&self.series));
        }
        let passed = (0..has_failed_again.len()).filter(|&tick| !has_failed_again[tick]).filter_map(replayed);
        passed.flat_map(|letter| &letter.replay.id).for_each(|id| self.ledger.mark_replayed(id));
    }
}

/// Whether `letter` is the failure of the very item that `first` stands for, and not of something that it led to.
fn is_repeat(letter: &DeadLetter, first: &DeadLetter, stage: &Stage) -> bool {
    let is_timer = |letter: &DeadLetter| letter.replay.kind == LetterKind::Timer;
    // Where letters are known by their place, the new one has another place, and so must be another letter.
    let keeps_id = first.replay.id.as_ref().is_some_and(|id| !id.is_place());
    keeps_id
        && letter.stage == *stage
        && letter.origin == first.origin
        && is_timer(letter) == is_timer(first)
        && letter.replay.kind != LetterKind::Derived
}
