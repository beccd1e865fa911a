//! Finds the state that a command reads: a savepoint's, or a job's, whether the job is running or not.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;
use tidemill_cluster::{Cluster, ClusterRepair, LeaseLevel};
use tidemill_connectors::Location;
use tidemill_core::limits::Budget;
use tidemill_core::store::StateStore;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Pipeline;
use tidemill_pipeline::stores::{self, scratch};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::{Repair, Repaired};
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

    pub fn pin(self) -> Result<PinnedState> {
        match self {
            Self::Savepoint(saved) => Ok(PinnedState { saved: *saved, _pin: None }),
            Self::Job(pipeline) => match cluster_of(&pipeline)? {
                Some(cluster) => {
                    let copy = scratch()?;
                    Ok(PinnedState {
                        saved: cluster.save(LeaseLevel::Keep, &Location::Local(copy.path().into()))?,
                        _pin: Some(Box::new(copy)),
                    })
                }
                None => PinnedState::job(&pipeline),
            },
        }
    }
}

/// A savepoint or checkpoint whose files are not deleted for as long as this value lives.
pub struct PinnedState {
    pub saved: Saved,
    _pin: Option<Box<dyn Any>>,
}

impl PinnedState {
    /// Pins the job's last checkpoint. A running job first takes a new one.
    pub fn job(pipeline: &Pipeline) -> Result<Self> {
        if let Some(client) = Client::connect(&pipeline.home())? {
            let Pinned { checkpoints, manifest } = client.ask(&Request::Pin)?;
            return Ok(Self { saved: Saved { store: checkpoints.open()?, manifest }, _pin: Some(Box::new(client)) });
        }
        let mut saved = pipeline.last_checkpoint()?.ok_or_else(|| no_checkpoint(pipeline))?;
        // A killed job has usually published what its last checkpoint staged. If so, that output is no longer pending.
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
        let scratch = scratch()?;
        let memory_bytes = Budget::split(memory_bytes).store_bytes;
        let store =
            restore(&saved.store, &saved.manifest.snapshot, &RocksDb, &scratch.path().join("copy"), memory_bytes)?;
        Ok(Self { store, saved: saved.clone(), _scratch: scratch })
    }

    pub fn state(&self) -> State<'_> {
        State { store: &*self.store, snapshot: &self.saved.manifest.snapshot }
    }
}

/// The job's cluster, if it has one. Skips the store if the job is running here as a single host.
pub fn cluster_of(pipeline: &Pipeline) -> Result<Option<Cluster>> {
    if Client::connect(&pipeline.home())?.is_some() { Ok(None) } else { Cluster::of(pipeline) }
}

/// Connects to the running job, or to each of its cluster's hosts that runs from this folder. Fails if there is none.
pub fn running(pipeline: &Pipeline, otherwise: &str) -> Result<Vec<Client>> {
    let found = pipeline.process_homes().into_iter().map(|home| Client::connect(&home));
    let found: Vec<_> = found.filter_map(Result::transpose).collect::<Result<_>>()?;
    if found.is_empty() {
        let name = pipeline.name();
        let home = pipeline.home();
        return Err(Error::Refused(format!("`{name}` is not running in {}; {otherwise}", home.display())));
    }
    Ok(found)
}

/// A job that makes repairs itself.
pub enum LiveJob {
    /// It runs on this machine, in this folder.
    Single(PathBuf),
    Cluster(Box<ClusterRepair>),
}

impl LiveJob {
    /// `None` if the job is stopped.
    pub fn find(pipeline: &Pipeline) -> Result<Option<Self>> {
        if Client::connect(&pipeline.home())?.is_some() {
            return Ok(Some(Self::Single(pipeline.home())));
        }
        Cluster::of(pipeline)?.map(|cluster| Ok(Self::Cluster(Box::new(ClusterRepair::begin(&cluster)?)))).transpose()
    }

    pub fn repair(&mut self, repair: Repair) -> Result<Repaired> {
        let stopped =
            || Error::Refused("the job has stopped meanwhile; give the command again, which repeats nothing".into());
        match self {
            Self::Single(home) => Client::connect(home)?.ok_or_else(stopped)?.ask(&Request::Repair(repair)),
            Self::Cluster(cluster) => cluster.repair(&repair),
        }
    }
}
