//! Shares the memory for staged output among the jobs of one host. A job may use whatever the others leave.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tidemill_core::time::start_timing;

/// How long a job waits for the others' commits. Some may be stuck on a sink that this job does not use.
const ROOM_WAIT_MAX: Duration = Duration::from_secs(1);

pub(crate) struct StagingPool {
    /// The limit on what is staged, and separately on what is being committed.
    limit: usize,
    /// How much each job has staged.
    staged: Mutex<Vec<Weak<AtomicUsize>>>,
    committing: Mutex<usize>,
    has_room: Condvar,
}

impl StagingPool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, staged: Mutex::default(), committing: Mutex::default(), has_room: Condvar::new() })
    }

    pub fn join(self: &Arc<Self>) -> StagingShare {
        let own = Arc::default();
        let mut staged = self.staged.lock();
        staged.retain(|job| job.strong_count() > 0);
        staged.push(Arc::downgrade(&own));
        StagingShare { pool: self.clone(), own }
    }
}

/// One job's part in the pool.
pub(crate) struct StagingShare {
    pool: Arc<StagingPool>,
    own: Arc<AtomicUsize>,
}

impl StagingShare {
    /// Records how much this job has staged, and returns whether it should take a checkpoint to make room.
    pub fn is_full(&self, bytes: usize) -> bool {
        self.own.store(bytes, Relaxed);
        if bytes == 0 {
            return false;
        }
        let all: Vec<_> =
            self.pool.staged.lock().iter().filter_map(Weak::upgrade).map(|job| job.load(Relaxed)).collect();
        must_make_room(bytes, &all, self.pool.limit)
    }

    /// Hands the job's staged `bytes` to a checkpoint. More than an equal share first waits for room, which is the
    /// backpressure on a host whose commits fall behind.
    pub fn begin_commit(&self, bytes: usize) -> Committing {
        let pool = &self.pool;
        let is_large = bytes > pool.limit / pool.staged.lock().len();
        let deadline = start_timing() + ROOM_WAIT_MAX;
        let mut committing = pool.committing.lock();
        while is_large && *committing > pool.limit && !pool.has_room.wait_until(&mut committing, deadline).timed_out() {
        }
        *committing += bytes;
        self.own.store(0, Relaxed);
        Committing { pool: pool.clone(), bytes }
    }
}

/// Counts a checkpoint's output against the pool until it is dropped.
pub(crate) struct Committing {
    pool: Arc<StagingPool>,
    bytes: usize,
}

impl Drop for Committing {
    fn drop(&mut self) {
        *self.pool.committing.lock() -= self.bytes;
        self.pool.has_room.notify_all();
    }
}

/// A checkpoint has a fixed cost, so the job with the most goes first. It may be waiting for something, so past a
/// margin every job with more than an equal share goes too.
fn must_make_room(own: usize, all: &[usize], limit: usize) -> bool {
    let total: usize = all.iter().sum();
    (total > limit && all.iter().all(|other| *other <= own)) || (total > limit + limit / 2 && own > limit / all.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn staged_output_stays_bounded_while_the_job_with_the_most_is_stuck() {
        const LIMIT: usize = 10_000;
        let mut random = fastrand::Rng::with_seed(1);
        for stuck in [0, LIMIT] {
            let mut all = vec![0; 20];
            all[0] = stuck;
            let mut published = Vec::new();
            for _ in 0..10_000 {
                let job = random.usize(1..all.len());
                all[job] += 20;
                if must_make_room(all[job], &all, LIMIT) {
                    published.push(std::mem::take(&mut all[job]));
                }
                assert!(all.iter().sum::<usize>() <= 2 * LIMIT);
            }
            let mean = published.iter().sum::<usize>() / published.len();
            assert!(stuck > 0 || mean > LIMIT / all.len() * 3 / 2, "{mean} is no better than equal shares");
        }
    }
}
