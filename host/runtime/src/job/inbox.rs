//! Holds the input that has been read but not processed, and says whether the loop has work. During a trial it also
//! keeps processed input, so that the job can roll back.

use std::collections::VecDeque;
use std::sync::Arc;

use tidemill_core::plan::SourcePlan;
use tidemill_core::time::{Timestamp, WallClock};
use tidemill_dataflow::input::Batch;
use tidemill_dataflow::step::Dataflow;

use crate::source_reader::Feed;

#[derive(Default)]
pub(super) struct Inbox {
    batches: VecDeque<Arc<Batch>>,
    /// The index of the first unprocessed tick in the first batch.
    from: usize,
    ended: bool,
    /// Whether the source reader had caught up, as of the last finished batch.
    was_caught_up: bool,
    /// Whether a batch has been full since the reader last caught up.
    has_backlog: bool,
    /// Whether the lookup tables are fully loaded, as of the last finished batch.
    has_tables: bool,
    is_paused: bool,
    bookmark: Option<Bookmark>,
}

/// Processed input that may have to be processed again. It is kept because standard input cannot be read twice.
struct Bookmark {
    batches: Vec<Arc<Batch>>,
    from: usize,
    bytes: usize,
}

impl Inbox {
    pub fn add(&mut self, feed: Feed) {
        match feed {
            Feed::Batch(batch) => self.batches.push_back(Arc::new(batch)),
            Feed::End => self.ended = true,
        }
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// A paused job still takes input from a shuffle. It also finishes loading its lookup tables, because later
    /// stages go on without this job's input during a pause.
    pub fn takes_input(&self, dataflow: &Dataflow) -> bool {
        let must_go_on = |source: &SourcePlan| source.is_shuffle || (source.preload && !self.has_tables);
        !self.is_paused || dataflow.graph.plan.sources.iter().any(must_go_on)
    }

    /// Whether the loop should receive from the source reader.
    pub fn wants_more(&self, dataflow: &Dataflow) -> bool {
        !self.ended && self.takes_input(dataflow)
    }

    pub fn has_input(&self, dataflow: &Dataflow) -> bool {
        !self.batches.is_empty() && self.takes_input(dataflow)
    }

    /// When the next wall-clock timer is due. None fires during a pause.
    pub fn next_alarm(&self, dataflow: &Dataflow) -> Timestamp {
        if self.is_paused { Timestamp::END } else { dataflow.next_wall_timer() }
    }

    /// Whether a step would have input to process or timers to fire.
    pub fn has_work(&self, dataflow: &Dataflow, clock: &dyn WallClock) -> bool {
        self.has_input(dataflow) || dataflow.clocks.is_rising() || self.next_alarm(dataflow) <= clock.now()
    }

    /// Whether the input has ended, all of it is processed, and no timer is due.
    pub fn is_done(&self, dataflow: &Dataflow) -> bool {
        let clocks = dataflow.clocks;
        self.ended && self.batches.is_empty() && !clocks.is_rising() && dataflow.next_wall_timer() > clocks.processing
    }

    /// Whether the steps have processed all input that was available at the last read, and the timers that it made due.
    pub fn is_caught_up(&self, dataflow: &Dataflow) -> bool {
        ((self.was_caught_up && self.from == 0) || !self.takes_input(dataflow)) && !dataflow.clocks.is_rising()
    }

    /// Whether more input is waiting than one batch holds.
    pub fn has_backlog(&self, dataflow: &Dataflow) -> bool {
        self.has_backlog && self.takes_input(dataflow)
    }

    /// The current batch, which may be empty, and the index of its first unprocessed tick.
    pub fn current(&self) -> (Arc<Batch>, usize) {
        (self.batches.front().cloned().unwrap_or_default(), self.from)
    }

    pub fn advance(&mut self, ticks: usize) {
        self.from += ticks;
        let Some(done) = self.batches.pop_front_if(|batch| batch.ticks.len() == self.from) else { return };
        self.from = 0;
        self.was_caught_up = done.is_caught_up;
        self.has_backlog = (self.has_backlog || done.is_full) && !done.is_caught_up;
        self.has_tables = done.has_tables;
        if let Some(bookmark) = &mut self.bookmark {
            bookmark.bytes += done.bytes();
            bookmark.batches.push(done);
        }
    }

    pub fn set_bookmark(&mut self) {
        self.bookmark = Some(Bookmark { batches: Vec::new(), from: self.from, bytes: 0 });
    }

    /// The batches since the bookmark, including the current one. Each comes with the index of its first tick after the
    /// bookmark.
    pub fn since_bookmark(&self) -> impl Iterator<Item = (Arc<Batch>, usize)> {
        let bookmark = self.bookmark.as_ref().expect("one was set");
        let firsts = [bookmark.from].into_iter().chain(std::iter::repeat(0));
        bookmark.batches.iter().chain(self.batches.front()).cloned().zip(firsts)
    }

    pub fn bookmarked_bytes(&self) -> usize {
        self.bookmark.as_ref().map_or(0, |bookmark| bookmark.bytes)
    }

    pub fn drop_bookmark(&mut self) {
        self.bookmark = None;
    }

    pub fn return_to_bookmark(&mut self) {
        let bookmark = self.bookmark.take().expect("one was set");
        bookmark.batches.into_iter().rev().for_each(|batch| self.batches.push_front(batch));
        self.from = bookmark.from;
        self.was_caught_up = self.was_caught_up && self.batches.is_empty();
    }
}
