//! What the jobs of one host share: the worker threads, the memory for staged output, and the checkpoints' rhythm.

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tidemill_core::error::{At, Result};
use tidemill_core::limits::GUEST_THREAD_STACK_BYTES;
use tidemill_core::time::Timestamp;

use super::turns::Turns;
use crate::staging::StagingPool;

pub struct SharedResources {
    pub(super) pool: Arc<ThreadPool>,
    /// Jobs that feed a shuffle take their checkpoints a whole number of intervals after this.
    pub(super) epoch: Timestamp,
    pub(super) staging: Arc<StagingPool>,
    pub(super) turns: Arc<Turns>,
}

impl SharedResources {
    pub fn start(threads: usize, staging_bytes: usize, now: Timestamp) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            pool: start_workers(threads)?,
            epoch: now,
            staging: StagingPool::new(staging_bytes),
            turns: Turns::new(threads.max(2)),
        }))
    }
}

/// Starts the threads that run operators.
pub(super) fn start_workers(count: usize) -> Result<Arc<ThreadPool>> {
    let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("worker-{index}"));
    pool.stack_size(GUEST_THREAD_STACK_BYTES).build().at("the worker threads").map(Arc::new)
}
