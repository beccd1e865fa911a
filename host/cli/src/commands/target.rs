//! What a command reads state from: a savepoint, or a job, whether it is running or not.

use std::any::Any;

use std::path::Path;
use std::sync::Arc;

use tempfile::TempDir;
use tidemill_cluster::{Cluster, LeaseLevel};
use tidemill_core::limits::Budget;
use tidemill_core::store::StateStore;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Pipeline;
use tidemill_pipeline::stores::{self, scratch};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::saved::{State, restore};
use tidemill_server::socket::{Client, Pinned, Request};
use tidemill_storage::{SAVEPOINT_MANIFEST, Saved};

pub enum Target {
    Savepoint(Box<Saved>),
    Job(Box<Pipeline>),
}

impl Target {
    pub fn find(name: &str) -> Result<Self> {
        let path = Path::new(name);
        let folder = if path.ends_with(SAVEPOINT_MANIFEST) { path.with_file_name(".") } else { path.into() };
        if folder.join(SAVEPOINT_MANIFEST).is_file() {
            return Ok(Self::Savepoint(Box::new(Saved::savepoint(&stores::open(&folder)?)?)));
        }
        if path.is_file() || path.join("pipeline.toml").is_file() || path.extension().is_some_and(|end| end == "toml") {
            return Ok(Self::Job(Box::new(Pipeline::read(path)?)));
        }
        Ok(Self::Savepoint(Box::new(stores::open_savepoint(name)?)))
    }

    pub fn hold(self) -> Result<Held> {
        match self {
            Self::Savepoint(saved) => Ok(Held { saved: *saved, _pin: None }),
            Self::Job(pipeline) => match cluster_of(&pipeline)? {
                Some(cluster) => {
                    let copy = scratch()?;
                    Ok(Held {
                        saved: cluster.gather(LeaseLevel::Keep, &stores::open(copy.path())?)?,
                        _pin: Some(Box::new(copy)),
                    })
                }
                None => Held::job(&pipeline),
            },
        }
    }
}

/// A savepoint or a checkpoint that stays whole for as long as this lives.
pub struct Held {
    pub saved: Saved,
    _pin: Option<Box<dyn Any>>,
}

impl Held {
    /// A running job takes a checkpoint for it.
    pub fn job(pipeline: &Pipeline) -> Result<Self> {
        if let Some(client) = Client::connect(&pipeline.home())? {
            let Pinned { checkpoints, manifest } = client.ask(&Request::Pin)?;
            return Ok(Self { saved: Saved { store: checkpoints.open()?, manifest }, _pin: Some(Box::new(client)) });
        }
        let mut saved = pipeline.last_checkpoint()?.ok_or_else(|| no_checkpoint(pipeline))?;
        // A killed job has mostly published what its last checkpoint staged, and owes it no more.
        for sink in &mut saved.manifest.snapshot.sinks {
            sink.staged.take_if(|_| pipeline.holds(&sink.target, sink.end));
        }
        Ok(Self { saved, _pin: None })
    }
}

pub fn no_checkpoint(pipeline: &Pipeline) -> Error {
    Error::Refused(format!(
        "`{}` has no checkpoint yet; `tidemill run` it first, or wait for it to start",
        pipeline.name()
    ))
}

/// A private copy of some saved state, in the temporary folder.
pub struct Opened {
    store: Arc<dyn StateStore>,
    pub saved: Saved,
    _scratch: TempDir,
}

impl Opened {
    pub fn new(saved: &Saved, memory_bytes: usize) -> Result<Self> {
        let (scratch, memory_bytes) = (scratch()?, Budget::split(memory_bytes).store_bytes);
        let store =
            restore(&saved.store, &saved.manifest.snapshot, &RocksDb, &scratch.path().join("copy"), memory_bytes)?;
        Ok(Self { store, saved: saved.clone(), _scratch: scratch })
    }

    pub fn state(&self) -> State<'_> {
        State { store: &*self.store, snapshot: &self.saved.manifest.snapshot }
    }
}

/// The store is not asked if the whole job is running here.
pub fn cluster_of(pipeline: &Pipeline) -> Result<Option<Cluster>> {
    if Client::connect(&pipeline.home())?.is_some() { Ok(None) } else { Cluster::of(pipeline) }
}

/// For a command that needs one: the running job, or each host of its cluster that runs from this folder.
pub fn running(pipeline: &Pipeline, otherwise: &str) -> Result<Vec<Client>> {
    let found = pipeline.process_homes().into_iter().map(|home| Client::connect(&home));
    let found: Vec<_> = found.filter_map(Result::transpose).collect::<Result<_>>()?;
    if found.is_empty() {
        let (name, home) = (pipeline.name(), pipeline.home());
        return Err(Error::Refused(format!("`{name}` is not running in {}; {otherwise}", home.display())));
    }
    Ok(found)
}
