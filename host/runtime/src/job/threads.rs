//! Starts the pool of worker threads, which several jobs may share.

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tidemill_core::error::{At, Result};
use tidemill_core::limits::GUEST_THREAD_STACK_BYTES;

/// The threads that run operators.
#[derive(Clone)]
pub struct Threads(Arc<ThreadPool>);

impl Threads {
    pub fn start(count: usize) -> Result<Self> {
        let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("worker-{index}"));
        pool.stack_size(GUEST_THREAD_STACK_BYTES).build().at("the worker threads").map(|pool| Self(pool.into()))
    }

    pub(super) fn into_pool(self) -> Arc<ThreadPool> {
        self.0
    }
}
