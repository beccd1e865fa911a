//! Runs a job: one loop takes steps, and between steps it takes checkpoints, swaps operators and stops.

mod background;
mod baseline;
mod checkpoints;
mod checks;
mod control;
mod flush;
mod inbox;
mod memory;
mod on_demand;
mod outbox;
mod parts;
mod records;
mod recovery;
mod repair;
mod reporting;
mod resources;
mod restart;
mod run;
mod start;
mod swap;
mod trial;
mod turns;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

use rayon::ThreadPool;
use serde::{Deserialize, Serialize};

pub use baseline::LineTest;
pub use control::{Control, Progress, Swapped};
pub use recovery::needs_rewind;
pub use repair::{Letters, Repair, Repaired, Replayed};
pub use resources::SharedResources;
pub use restart::{OldSetup, StartTrial};
pub use run::Job;
pub use start::{Started, retire, start, start_for_replay, start_on_trial};

use tidemill_core::connector::Sink;
use tidemill_core::error::Result;
use tidemill_core::limits::Budget;
use tidemill_core::store::StateBackend;
use tidemill_core::time::WallClock;
use tidemill_dataflow::graph::Graph;
use tidemill_storage::{Saved, Store};

use crate::source_reader::ReaderContext;

/// Everything that a job needs to run.
pub struct Setup {
    pub graph: Arc<Graph>,
    /// One for each of the plan's sinks, then one for the dead letters.
    pub sinks: Vec<Arc<dyn Sink>>,
    pub checkpoints: Store,
    /// Returns a new, empty location for the savepoint that is taken before an upgrade.
    pub savepoints: Arc<dyn Fn() -> Result<Store> + Send + Sync>,
    pub backend: Arc<dyn StateBackend>,
    /// A local folder that only this process uses. Nothing in it is trusted after a restart.
    pub scratch: PathBuf,
    /// The number of shards that each operator's keys are split into.
    pub workers: usize,
    /// What the job shares with others. With `None`, it starts one thread for each worker.
    pub shared: Option<Arc<SharedResources>>,
    pub budget: Budget,
    pub clock: Arc<dyn WallClock>,
    pub control: Control,
    /// Start over, replacing the job's checkpoints and output.
    pub fresh: bool,
    /// Read the input that is available, then stop with windows left open.
    pub until_idle: bool,
    /// Start from this savepoint, unless the job's checkpoints already descend from it.
    pub from_savepoint: Option<Saved>,
    /// Allow a start from the savepoint even if output has been published since it was taken.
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
    /// The job has read all input that was available.
    Idle,
    Stopped,
}

/// What a change of pipeline did to a job, at its start or by a swap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Upgraded {
    pub changes: Vec<String>,
    pub migrated_values: u64,
    /// The location of the savepoint that holds the state from before the change.
    pub savepoint: Option<String>,
}
