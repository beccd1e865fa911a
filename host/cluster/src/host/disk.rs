//! Manages a host's local disk: task folders, standby copies of other tasks, and the savepoint that is being split.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::TempDir;
use tidemill_core::error::At;
use tidemill_core::limits::Budget;
use tidemill_core::store::StateStore;
use tidemill_core::{Error, Result};
use tidemill_pipeline::stores;
use tidemill_runtime::saved::{Regroup, restore};
use tidemill_server::observe::free_bytes;
use tidemill_storage::{Saved, SstCache, Store};

use super::Host;
use super::runner::Runner;
use crate::cluster::Cluster;
use crate::spec::Restored;
use crate::version::Version;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a departed task's files are kept, in case the task comes back.
const RETENTION: Duration = Duration::from_secs(60 * 60);
/// Room for several of the largest files that RocksDB writes.
const FREE_BYTES_MIN: u64 = 512 << 20;

pub(super) struct Disk {
    /// Holds a folder for each of this cluster's tasks.
    tasks: PathBuf,
    temporary: PathBuf,
    /// The tasks whose last checkpoints were fully copied here when last checked.
    mirrored: Mutex<BTreeSet<u32>>,
    savepoint: Mutex<Option<Arc<OpenSavepoint>>>,
}

struct OpenSavepoint {
    saved: Saved,
    state: Arc<dyn StateStore>,
    _folder: TempDir,
}

impl Disk {
    /// Also removes the files that the job's earlier clusters and processes left.
    pub fn new(home: &Path, cluster: &Cluster) -> Result<Self> {
        let scratch = home.join("scratch");
        let tasks = scratch.join(cluster.spec().tag());
        let temporary = scratch.join("temporary");
        for old in
            fs::read_dir(&scratch).into_iter().flatten().flatten().map(|entry| entry.path()).filter(|old| *old != tasks)
        {
            fs::remove_dir_all(&old).at(old.display())?;
        }
        fs::create_dir_all(&temporary).at(temporary.display())?;
        let disk = Self { tasks, temporary, mirrored: Mutex::default(), savepoint: Mutex::default() };
        for (task, stage) in
            (0..cluster.spec().tasks).flat_map(|task| (0..cluster.spec().stages()).map(move |stage| (task, stage)))
        {
            if disk.scratch(task, stage).exists() {
                SstCache::within(&disk.scratch(task, stage)).clear_around()?;
            }
        }
        Ok(disk)
    }

    fn folder(&self, task: u32) -> PathBuf {
        self.tasks.join(format!("task-{task}"))
    }

    pub fn scratch(&self, task: u32, stage: usize) -> PathBuf {
        self.folder(task).join(stage.to_string())
    }

    pub fn mirrored(&self, own: &[Arc<Runner>]) -> Vec<u32> {
        self.mirrored
            .lock()
            .iter()
            .copied()
            .filter(|task| own.iter().all(|runner| runner.task.number != *task))
            .collect()
    }

    /// Does nothing while a task is opening the savepoint.
    pub fn close_savepoint(&self) {
        drop(self.savepoint.try_lock().and_then(|mut open| open.take()));
    }

    fn new_folder(&self) -> Result<TempDir> {
        tempfile::tempdir_in(&self.temporary).at(self.temporary.display())
    }
}

impl Host {
    fn has_task(&self, task: u32) -> bool {
        self.runners().iter().any(|runner| runner.task.number == task)
    }

    pub(super) fn start_disk_maintenance(self: &Arc<Self>) -> Result<()> {
        let host = self.clone();
        let run = move || {
            let mut here_at = BTreeMap::new();
            let mut has_warned = false;
            while !host.is_ending() {
                thread::sleep(INTERVAL);
                for task in 0..host.cluster.spec().tasks {
                    if host.has_task(task) || !host.has_joined() {
                        here_at.insert(task, Instant::now());
                    } else if host.settings.is_standby {
                        host.mirror(task, &mut has_warned);
                    } else if here_at.entry(task).or_insert_with(Instant::now).elapsed() > RETENTION {
                        host.unless_assigned(task, || drop(fs::remove_dir_all(host.disk.folder(task))));
                    }
                }
            }
        };
        thread::Builder::new().name("disk".into()).spawn(run).map(drop).at("a new thread")
    }

    /// Deletes the files of tasks that have left, which may hold keys that are being erased. A standby's copies follow
    /// the checkpoints by themselves.
    pub(super) fn delete_departed_tasks(&self) {
        for task in (0..self.cluster.spec().tasks).filter(|_| !self.settings.is_standby && self.has_joined()) {
            self.unless_assigned(task, || drop(fs::remove_dir_all(self.disk.folder(task))));
        }
    }

    /// Whether a standby copy may grow. It must leave this host's own tasks room to compact.
    fn has_room(&self) -> bool {
        let last =
            |runner: &Arc<Runner>| runner.observer().control.metrics.recent().0.first().map_or(0, |last| last.bytes);
        let needed = FREE_BYTES_MIN + self.runners().iter().map(last).sum::<u64>();
        free_bytes(&self.settings.home).is_none_or(|free| free > needed)
    }

    /// Copies a task's last checkpoints to this disk. Failures are not fatal: a takeover downloads whatever is missing.
    fn mirror(&self, task: u32, has_warned: &mut bool) {
        let mirror = |stage| {
            let store = self.within_budget(&self.cluster.checkpoints(task, stage));
            let Some(last) = Saved::latest(&store)? else { return Ok(false) };
            SstCache::within(&self.disk.scratch(task, stage))
                .mirror(&last, &*self.backend, || !self.has_task(task) && self.has_room())
        };
        let is_whole =
            match (0..self.cluster.spec().stages()).try_fold(true, |is_whole, stage| Ok(mirror(stage)? && is_whole)) {
                Err(Error::Io { place, cause }) if !self.has_task(task) && !std::mem::replace(has_warned, true) => {
                    tracing::warn!(
                        "this host cannot keep a copy of task {task}, so taking it over would be slow: {place}: {cause}"
                    );
                    false
                }
                // The task's host may have deleted a file meanwhile.
                is_whole => is_whole.unwrap_or(false),
            };
        let mut mirrored = self.disk.mirrored.lock();
        if is_whole {
            mirrored.insert(task)
        } else {
            mirrored.remove(&task)
        };
    }

    fn within_budget(&self, store: &Store) -> Store {
        store.with_transfer_bytes(Budget::split(self.settings.memory_bytes).transfer_bytes)
    }

    /// Extracts one task's and stage's share of the savepoint that the cluster began from.
    pub(super) fn split_savepoint(
        &self,
        restored: &Restored,
        at: (u32, usize),
        version: &Version,
    ) -> Result<(Saved, TempDir)> {
        let spec = self.cluster.spec();
        let whole = self.open_savepoint(restored)?;
        let folder = self.disk.new_folder()?;
        let stages = version.stages();
        let spread =
            |operator: &str| (stages.stage_of(operator) == at.1).then(|| stages.spread(operator, &spec.partitions));
        let work = self.disk.new_folder()?;
        let regroup = Regroup { backend: &*self.backend, scratch: work.path(), memory_bytes: 0 };
        let saved = regroup.deal((&whole.saved, &*whole.state), at, spread, &stores::open(folder.path())?)?;
        Ok((saved, folder))
    }

    /// Opens the savepoint once for all the tasks that start together.
    fn open_savepoint(&self, restored: &Restored) -> Result<Arc<OpenSavepoint>> {
        let mut open = self.disk.savepoint.lock();
        if let Some(open) = &*open {
            return Ok(open.clone());
        }
        let place = &restored.savepoint;
        let is_it = |saved: &Saved| saved.manifest.owner == restored.owner;
        let found = match self.settings.savepoint.clone().filter(is_it) {
            None if place.exists() => Some(Saved::savepoint(&place.open()?)?).filter(is_it),
            given => given,
        };
        let saved = found.ok_or_else(|| {
            Error::Refused(format!(
                "the cluster began from the savepoint {place}, which this host does not find there; give it a copy with \
                 `--from-savepoint`"
            ))
        })?;
        let folder = self.disk.new_folder()?;
        let store = self.within_budget(&saved.store);
        let state = restore(&store, &saved.manifest.snapshot, &*self.backend, folder.path(), 0)?;
        Ok(open.insert(Arc::new(OpenSavepoint { saved, state, _folder: folder })).clone())
    }
}
