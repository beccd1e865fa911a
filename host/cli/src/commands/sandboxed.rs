//! Sets up a job that touches no real checkpoint, sink or consumer group.

use std::path::Path;
use std::sync::Arc;

use tidemill_core::Result;
use tidemill_core::connector::{Opened, Reading, Sink, Source};
use tidemill_core::limits::Budget;
use tidemill_dataflow::graph::Graph;
use tidemill_pipeline::{Loader, stores};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::{Control, Setup};

/// A source that reads only the input that exists when it opens, and never commits its position.
pub struct BoundedSource(pub Arc<dyn Source>);

impl Source for BoundedSource {
    fn survey(&self) -> Result<Vec<String>> {
        self.0.survey()
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        self.0.open_read_only(&Reading { until_idle: true, ..reading.clone() })
    }
}

/// Builds a job's `Setup` that keeps all of the job's files in `folder`.
pub fn setup(
    graph: Arc<Graph>,
    sinks: Vec<Arc<dyn Sink>>,
    folder: &Path,
    workers: usize,
    memory_bytes: usize,
    loader: &Loader,
) -> Result<Setup> {
    let savepoints = folder.join("savepoint");
    Ok(Setup {
        graph,
        sinks,
        checkpoints: stores::open(&folder.join("checkpoints"))?,
        savepoints: Arc::new(move || stores::open(&savepoints)),
        backend: Arc::new(RocksDb),
        scratch: folder.join("scratch"),
        workers,
        shared: None,
        budget: Budget::split(memory_bytes),
        clock: loader.clock.clone(),
        control: Control::default(),
        fresh: false,
        until_idle: false,
        from_savepoint: None,
        rewind: false,
        drop_state: Vec::new(),
    })
}
