//! A running job: one loop that takes steps, and between them checkpoints, swaps and stops.

mod background;
mod baseline;
mod checkpoints;
mod checks;
mod control;
mod flush;
mod inbox;
mod memory;
mod outbox;
mod records;
mod recovery;
mod reporting;
mod restart;
mod run;
mod start;
mod swap;
mod threads;
mod trial;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use rayon::ThreadPool;
use serde::{Deserialize, Serialize};

pub use baseline::LineTest;
pub use control::{Control, Progress, Swapped};
pub use recovery::needs_rewind;
pub use restart::{OldSetup, StartTrial};
pub use run::Job;
pub use start::{Started, retire, start, start_on_trial};
pub use threads::Threads;

use tidemill_core::connector::Sink;
use tidemill_core::error::Result;
use tidemill_core::limits::Budget;
use tidemill_core::store::StateBackend;
use tidemill_core::time::WallClock;
use tidemill_dataflow::graph::Graph;
use tidemill_storage::{Saved, Store};

use crate::source_reader::ReaderContext;

/// All that a job runs with.
pub struct Setup {
    pub graph: Arc<Graph>,
    /// One for each of the plan's sinks, then one for the dead letters.
    pub sinks: Vec<Arc<dyn Sink>>,
    pub checkpoints: Store,
    /// Gives a new, empty place for the savepoint that is taken before an upgrade.
    pub savepoints: Arc<dyn Fn() -> Result<Store> + Send + Sync>,
    pub backend: Arc<dyn StateBackend>,
    /// A local folder that only this process uses. Nothing in it is trusted after a restart.
    pub scratch: PathBuf,
    /// How many ways each operator's keys are split.
    pub workers: usize,
    /// Those that it shares with other jobs. With none it starts one for each worker.
    pub threads: Option<Threads>,
    pub budget: Budget,
    pub clock: Arc<dyn WallClock>,
    pub control: Control,
    /// Start over, replacing the job's checkpoints and output.
    pub fresh: bool,
    /// Read what is there, and stop with windows left open.
    pub until_idle: bool,
    /// Start from this, unless the job's checkpoints already descend from it.
    pub from_savepoint: Option<Saved>,
    /// Allow that even if output was published since.
    pub rewind: bool,
    /// `OPERATOR.NAME` or `OPERATOR`: state that an upgrade may discard.
    pub drop_state: Vec<String>,
}

impl Setup {
    fn reader_context(&self, pool: &Arc<ThreadPool>) -> ReaderContext {
        ReaderContext {
            until_idle: self.until_idle,
            budget: self.budget,
            pool: pool.clone(),
            clock: self.clock.clone(),
            metrics: self.control.metrics.clone(),
            runtime_control: self.control.runtime_control.clone(),
        }
    }
}

/// Why a job's run came to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// All input is processed, and all timers on the event clock have fired.
    Finished,
    /// It has read what was there.
    Idle,
    Stopped,
}

/// What a change of pipeline did to a job, at its start or by a swap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upgraded {
    pub changes: Vec<String>,
    pub migrated_values: u64,
    /// Where the state from before it was put.
    pub savepoint: Option<String>,
}
