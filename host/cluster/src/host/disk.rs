//! Manages a host's local disk: its tasks' folders, and copies of tasks that run elsewhere.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tempfile::TempDir;
use tidemill_core::error::At;
use tidemill_core::limits::Budget;
use tidemill_core::{Error, Result};
use tidemill_server::observe::free_bytes;
use tidemill_storage::{Saved, SstCache, Store};

use super::Host;
use super::runner::Runner;
use crate::cluster::Cluster;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a departed task's files are kept, in case the task comes back.
const RETENTION: Duration = Duration::from_secs(60 * 60);
/// How long a copy outlasts the host's time as its standby. It may hold keys that have since been erased.
const COPY_RETENTION: Duration = Duration::from_secs(60);
/// Room for several of the largest files that RocksDB writes.
const FREE_BYTES_MIN: u64 = 512 << 20;

pub(super) struct Disk {
    /// Holds a folder for each of this cluster's tasks.
    tasks: PathBuf,
    temporary: PathBuf,
    /// The size of each task whose last checkpoints have been fully copied here. A copy may since have fallen behind.
    copies: Mutex<BTreeMap<u32, u64>>,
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
        let disk = Self { tasks, temporary, copies: Mutex::default() };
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

    pub fn copies(&self) -> BTreeMap<u32, u64> {
        self.copies.lock().clone()
    }

    /// How much of a task's checkpoints is on this disk, from a copy or from an earlier run.
    pub fn local_bytes(&self, task: u32) -> u64 {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let files = entries(self.folder(task)).flat_map(|stage| entries(SstCache::within(&stage.path()).folder));
        files.flat_map(|file| file.metadata()).map(|found| found.len()).sum()
    }

    pub fn new_folder(&self) -> Result<TempDir> {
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
            let mut kept_until = vec![Instant::now() + RETENTION; host.cluster.spec().tasks as usize];
            let mut has_warned = false;
            while !host.is_ending() {
                thread::sleep(INTERVAL);
                let wanted = host.coordinator.lock().tasks_to_copy();
                host.disk.copies.lock().retain(|task, _| wanted.contains(task));
                wanted.iter().for_each(|task| host.mirror(*task, &mut has_warned));
                let own = host.live_tasks();
                let is_member = host.coordinator.lock().is_member();
                for (task, kept_until) in (0..).zip(&mut kept_until) {
                    if own.contains(&task) || !host.has_joined() {
                        *kept_until = Instant::now() + RETENTION;
                    } else if wanted.contains(&task) {
                        *kept_until = Instant::now() + COPY_RETENTION;
                    } else if !is_member {
                        // After an outage, the host is likely to be a standby for the same tasks.
                        *kept_until = (*kept_until).max(Instant::now() + COPY_RETENTION);
                    } else if Instant::now() > *kept_until && host.disk.folder(task).exists() {
                        host.delete_unless_here(task);
                    }
                }
            }
        };
        thread::Builder::new().name("disk".into()).spawn(run).map(drop).at("a new thread")
    }

    fn delete_unless_here(&self, task: u32) {
        // A task whose runners are about to start is here too.
        let _settled = self.reconciling.lock();
        if !self.coordinator.lock().tasks_to_run().contains(&task) {
            self.unless_assigned(task, || drop(fs::remove_dir_all(self.disk.folder(task))));
        }
    }

    /// Deletes the files of tasks that have left, which may hold keys that are being erased. A standby's copies follow
    /// the checkpoints by themselves.
    pub(super) fn delete_departed_tasks(&self) {
        let copied = self.coordinator.lock().tasks_to_copy();
        for task in (0..self.cluster.spec().tasks).filter(|task| !copied.contains(task) && self.has_joined()) {
            self.delete_unless_here(task);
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
        let is_wanted = || {
            let wanted = self.coordinator.lock().tasks_to_copy();
            wanted.contains(&task) && self.has_room()
        };
        let mirror = |stage| {
            let store = self.within_budget(&self.cluster.checkpoints(task, stage));
            let Some(last) = Saved::latest(&store)? else { return Ok(false) };
            SstCache::within(&self.disk.scratch(task, stage)).mirror(&last, &*self.backend, is_wanted)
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
        if is_whole {
            self.disk.copies.lock().insert(task, self.disk.local_bytes(task));
            self.coordinator.lock().note_copied(task);
        }
    }

    pub(super) fn within_budget(&self, store: &Store) -> Store {
        store.with_transfer_bytes(Budget::split(self.settings.memory_bytes).transfer_bytes)
    }

    /// Whether `error` comes from a local disk that is full or takes no more files. Any other host would do better.
    pub(super) fn is_disk_failure(&self, error: &Error) -> bool {
        let home = &self.settings.home;
        let is_unusable =
            || free_bytes(home).is_some_and(|free| free < FREE_BYTES_MIN) || self.disk.new_folder().is_err();
        matches!(error, Error::Io { place, .. } if Path::new(place).starts_with(home)) && is_unusable()
    }
}
