//! The input that has been read and is not yet done with, and a way back through it for a trial.

use std::collections::VecDeque;
use std::sync::Arc;

use tidemill_dataflow::input::Batch;

use crate::source_reader::Feed;

#[derive(Default)]
pub(super) struct Inbox {
    batches: VecDeque<Arc<Batch>>,
    /// The first batch's first tick that is not done.
    from: usize,
    ended: bool,
    /// As the last batch that is done says.
    was_caught_up: bool,
    pub has_tables: bool,
    bookmark: Option<Bookmark>,
}

/// Input that is done, but may have to be done again. Standard input could not be read twice.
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

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Whether nothing more will be added.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether the steps have done all that was there when it was read.
    pub fn is_caught_up(&self) -> bool {
        self.was_caught_up && self.from == 0
    }

    /// The batch in hand, which may be an empty one, and its first tick that is not done.
    pub fn current(&self) -> (Arc<Batch>, usize) {
        (self.batches.front().cloned().unwrap_or_default(), self.from)
    }

    pub fn advance(&mut self, ticks: usize) {
        self.from += ticks;
        let Some(done) = self.batches.pop_front_if(|batch| batch.ticks.len() == self.from) else { return };
        (self.from, self.was_caught_up, self.has_tables) = (0, done.is_caught_up, done.has_tables);
        if let Some(bookmark) = &mut self.bookmark {
            bookmark.bytes += done.bytes();
            bookmark.batches.push(done);
        }
    }

    pub fn set_bookmark(&mut self) {
        self.bookmark = Some(Bookmark { batches: Vec::new(), from: self.from, bytes: 0 });
    }

    /// The batches since the bookmark and the one in hand, each with its first tick that was not done then.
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
        (self.from, self.was_caught_up) = (bookmark.from, self.was_caught_up && self.batches.is_empty());
    }
}
