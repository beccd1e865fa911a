//! Has the jobs of one host take turns with their backlogs, so that each fills a large checkpoint. Working side by side,
//! they would divide the memory for staged output among them, and take many small ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tidemill_core::time::Timestamp;

/// A job may be stuck, or produce little output, so the others end its turn after this long.
const TURN_MAX: Duration = Duration::from_secs(1);

pub(super) struct Turns {
    at_once: usize,
    next_id: AtomicU64,
    /// The jobs in order of arrival. Each of the first `at_once` has the time when its turn began.
    queue: Mutex<VecDeque<(u64, Option<Timestamp>)>>,
}

impl Turns {
    pub fn new(at_once: usize) -> Arc<Self> {
        Arc::new(Self { at_once, next_id: AtomicU64::new(0), queue: Mutex::default() })
    }

    pub fn join(self: &Arc<Self>) -> Ticket {
        Ticket { turns: self.clone(), id: self.next_id.fetch_add(1, Relaxed) }
    }
}

pub(super) struct Ticket {
    turns: Arc<Turns>,
    id: u64,
}

impl Ticket {
    /// Whether it is this job's turn. If not, the job keeps its place in the queue, and should ask again soon.
    pub fn ask(&self, now: Timestamp) -> bool {
        let mut queue = self.turns.queue.lock();
        // The wall clock may have jumped back.
        queue.retain(|(_, began)| began.is_none_or(|began| now.since(began).max(began.since(now)) < TURN_MAX));
        if queue.iter().all(|(id, _)| *id != self.id) {
            queue.push_back((self.id, None));
        }
        queue.iter_mut().take(self.turns.at_once).for_each(|(_, began)| _ = began.get_or_insert(now));
        queue.iter().any(|(id, began)| *id == self.id && began.is_some())
    }

    /// Keeps the job's place if it is still waiting.
    pub fn end_turn(&self) {
        self.turns.queue.lock().retain(|(id, began)| *id != self.id || began.is_none());
    }

    /// Ends the job's turn, or gives up its place.
    pub fn leave(&self) {
        self.turns.queue.lock().retain(|(id, _)| *id != self.id);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_go_in_order_and_a_stuck_job_loses_its_own() {
        let turns = Turns::new(2);
        let jobs = [(); 4].map(|()| turns.join());
        let ask = |millis| jobs.each_ref().map(|job| job.ask(Timestamp(millis)));
        assert_eq!(ask(0), [true, true, false, false]);
        jobs[0].end_turn();
        jobs[2].end_turn();
        assert_eq!(ask(500), [false, true, true, false]);
        assert!(!jobs[3].ask(Timestamp(999)) && jobs[3].ask(Timestamp(1000)));
        assert_eq!(ask(1500), [true, false, false, true]);
    }
}
