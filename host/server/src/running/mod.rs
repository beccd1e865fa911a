//! The interface through which the control socket and the dashboard reach a whole job or a cluster's host.

mod found;
pub mod lookup;

use std::sync::Arc;
use std::time::Duration;

use tidemill_connectors::Location;
use tidemill_core::Result;
use tidemill_dataflow::graph::Graph;
use tidemill_pipeline::Pipeline;
use tidemill_pipeline::queries::KnownTables;
use tidemill_runtime::job::{Repair, Repaired, Swapped};
use tidemill_runtime::saved::Selection;
use tidemill_storage::Saved;

pub use self::found::{Found, find_in_job};

use crate::observe::Observer;
use crate::observe::status::Status;

pub struct SwapRequest {
    pub pipeline: Pipeline,
    pub graph: Arc<Graph>,
    pub drop_state: Vec<String>,
    pub trial: Duration,
    pub savepoint: Option<Location>,
}

pub trait Running: Send + Sync {
    /// One observer for each job loop in the process.
    fn observers(&self) -> Vec<Arc<Observer>>;

    fn status(&self) -> Status;

    /// The status of all hosts, read from the store. `None` for a job that is not a cluster.
    fn cluster_status(&self) -> Result<Option<Status>>;

    /// Why the process is not ready, or `None` if it is.
    fn unreadiness(&self) -> Option<&'static str>;

    /// Returns once the job or host has stopped.
    fn stop(&self) -> Result<()>;

    fn pin(&self) -> Result<Arc<Saved>>;

    /// The column types that a new version of the pipeline must be planned with.
    fn known_tables(&self, pipeline: &Pipeline) -> Result<KnownTables>;

    fn swap(&self, request: SwapRequest) -> Result<Swapped>;

    fn repair(&self, repair: Repair) -> Result<Repaired>;

    /// The state entries of exactly this key. `lookup::in_running` adds timers and held records.
    fn find(&self, selection: Selection) -> Result<Found>;
}

pub struct WholeJob(pub Arc<Observer>);

impl Running for WholeJob {
    fn observers(&self) -> Vec<Arc<Observer>> {
        vec![self.0.clone()]
    }

    fn status(&self) -> Status {
        self.0.status()
    }

    fn cluster_status(&self) -> Result<Option<Status>> {
        Ok(None)
    }

    fn unreadiness(&self) -> Option<&'static str> {
        self.0.unreadiness()
    }

    fn stop(&self) -> Result<()> {
        self.0.control.stop();
        self.0.control.wait()
    }

    fn pin(&self) -> Result<Arc<Saved>> {
        self.0.control.pin()
    }

    fn known_tables(&self, pipeline: &Pipeline) -> Result<KnownTables> {
        pipeline.known_tables()
    }

    fn swap(&self, SwapRequest { pipeline, graph, drop_state, trial, savepoint }: SwapRequest) -> Result<Swapped> {
        let place = || savepoint.map_or_else(|| pipeline.new_savepoint_place(), |place| place.open());
        self.0.control.swap(graph, drop_state, trial, place)
    }

    fn repair(&self, repair: Repair) -> Result<Repaired> {
        self.0.control.repair(repair)
    }

    fn find(&self, selection: Selection) -> Result<Found> {
        find_in_job(&self.0.control, &selection)
    }
}
