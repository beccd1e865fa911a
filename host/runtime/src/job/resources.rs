//! What the jobs of one host share: the worker threads, the memory for staged output, and the checkpoints' rhythm.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tidemill_core::error::{At, Result};
use tidemill_core::limits::GUEST_THREAD_STACK_BYTES;
use tidemill_core::time::Timestamp;

pub struct SharedResources {
    pub(super) pool: Arc<ThreadPool>,
    /// Jobs that feed a shuffle take their checkpoints a whole number of intervals after this.
    pub(super) epoch: Timestamp,
    staging_bytes: usize,
    /// How much each job has staged.
    staged: Mutex<Vec<Weak<AtomicUsize>>>,
}

impl SharedResources {
    pub fn start(threads: usize, staging_bytes: usize, now: Timestamp) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { pool: start_workers(threads)?, epoch: now, staging_bytes, staged: Mutex::default() }))
    }
}

/// Starts the threads that run operators.
pub(super) fn start_workers(count: usize) -> Result<Arc<ThreadPool>> {
    let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("worker-{index}"));
    pool.stack_size(GUEST_THREAD_STACK_BYTES).build().at("the worker threads").map(Arc::new)
}

/// One job's part in the host's memory for staged output. A job may use whatever the others leave.
pub(super) struct StagingShare {
    resources: Arc<SharedResources>,
    own: Arc<AtomicUsize>,
}

impl StagingShare {
    pub fn join(resources: Arc<SharedResources>) -> Self {
        let own = Arc::default();
        let mut staged = resources.staged.lock();
        staged.retain(|job| job.strong_count() > 0);
        staged.push(Arc::downgrade(&own));
        drop(staged);
        Self { resources, own }
    }

    /// Records how much this job has staged, and returns whether it should take a checkpoint to make room.
    pub fn is_full(&self, bytes: usize) -> bool {
        self.own.store(bytes, Relaxed);
        if bytes == 0 {
            return false;
        }
        let staged = self.resources.staged.lock();
        let all: Vec<_> = staged.iter().filter_map(Weak::upgrade).map(|job| job.load(Relaxed)).collect();
        must_make_room(bytes, &all, self.resources.staging_bytes)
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
