//! One host of a cluster. Runs the tasks assigned to it, which share one worker pool and one memory budget.

mod disk;
mod heartbeat;
mod membership;
mod repair;
mod restore;
mod runner;
mod savepoint;
mod swap;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use tidemill_core::limits::Budget;
use tidemill_core::task::Task;
use tidemill_core::{Error, Result};
use tidemill_pipeline::queries::KnownTables;
use tidemill_pipeline::{Loader, Pipeline};
use tidemill_rocksdb::SharedRocksDb;
use tidemill_runtime::job::{Control, Repair, Repaired, SharedResources, Swapped};
use tidemill_runtime::metrics::Phase;
use tidemill_runtime::saved::Selection;
use tidemill_runtime::shuffle::ParkedTasks;
use tidemill_server::observe::Observer;
use tidemill_server::observe::status::{HostStatus, Status, TaskPhase};
use tidemill_server::observe::text::counted;
use tidemill_server::running::{Found, Running, SwapRequest, find_in_job};
use tidemill_storage::Saved;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use self::disk::Disk;
use self::membership::Membership;
use self::restore::OpenSavepoint;
use self::runner::Runner;
use crate::broker::TaskAssigner;
use crate::cluster::report::{self, Input, TaskReport};
use crate::cluster::{Cluster, Lease, LeaseLevel};
use crate::coordinator::{self, Coordinator};
use crate::version::Version;

/// How long a revoked task gets for its last checkpoint. After that its next host fences it, which loses nothing.
const HANDOVER_WAIT: Duration = Duration::from_secs(25);
/// A store that is only slow must not make every host give up its tasks.
const STORE_PATIENCE_MIN: Duration = Duration::from_secs(10);
/// A checkpoint has a fixed cost. A host that is behind takes about eight a second, and spends the rest catching up.
const BACKLOG_INTERVAL_PER_LOOP: Duration = Duration::from_millis(125);
const BACKLOG_INTERVAL_MAX: Duration = Duration::from_secs(10);
/// Smaller steps cost more in handing over between threads than they save in memory.
const STEP_BYTES_MIN: usize = 256 << 10;

/// Keyed by task and stage. A revoked runner stays here until it has shut down.
type Runners = BTreeMap<(u32, usize), Arc<Runner>>;

pub struct HostSettings {
    pub assigner: Arc<dyn TaskAssigner>,
    pub home: PathBuf,
    pub workers: usize,
    pub memory_bytes: usize,
    pub is_standby: bool,
    /// For `--until-idle`: where each partition ended at the start, by its name.
    pub until: Option<BTreeMap<String, u64>>,
    /// The savepoint that the command line names.
    pub savepoint: Option<Saved>,
    pub loader: Arc<Loader>,
    /// The length of the trial when a task arrives with a version other than this host's.
    pub trial: Duration,
}

pub struct Host {
    id: Uuid,
    name: String,
    started_at: Instant,
    cluster: Cluster,
    settings: HostSettings,
    shared: Arc<SharedResources>,
    backend: Arc<SharedRocksDb>,
    disk: Disk,
    savepoint: OpenSavepoint,
    is_saving: AtomicBool,
    /// The version that a task runs if it starts now.
    version: Mutex<Arc<Version>>,
    swapping: Mutex<()>,
    leases: Mutex<Vec<Lease>>,
    /// When the last listing of the leases began.
    reading_leases: Mutex<Option<Instant>>,
    /// `None` until the group's first assignment.
    runners: Mutex<Option<Runners>>,
    coordinator: Mutex<Coordinator>,
    /// Held while the runners are brought in line with the coordinator.
    reconciling: Mutex<()>,
    membership: Membership,
    /// Brings the next heartbeat forward.
    beat_now: (Sender<()>, Receiver<()>),
    /// For each stage, the tasks in which it is parked, on any host.
    parked: Vec<ParkedTasks>,
    /// Set once the host is to stop. Holds the first failure, if there was one.
    ending: Mutex<Option<Result<()>>>,
    /// Carries only the request to stop and the host's outcome. Each runner has a `Control` of its own.
    control: Control,
}

impl Host {
    pub fn new(cluster: Cluster, version: Version, settings: HostSettings, control: Control) -> Result<Arc<Self>> {
        let version = version.starting_in(&cluster, settings.savepoint.as_ref())?;
        let machine = nix::unistd::gethostname().unwrap_or_default();
        let id = Uuid::new_v4();
        let seed = xxh3_64(format!("{machine:?} {:?}", std::path::absolute(&settings.home).ok()).as_bytes());
        let budget = Budget::split(settings.memory_bytes);
        let coordinator = Coordinator::new(coordinator::Settings {
            id,
            seed,
            tasks: cluster.spec().tasks,
            is_standby: settings.is_standby && settings.until.is_none(),
            standbys: version.pipeline().standbys(),
            patience: STORE_PATIENCE_MIN.max(2 * version.pipeline().failover_after()),
        });
        Ok(Arc::new(Self {
            id,
            name: format!("{}:{}", machine.to_string_lossy(), std::process::id()),
            started_at: Instant::now(),
            shared: SharedResources::start(settings.workers, budget.staging_bytes, settings.loader.clock.now())?,
            backend: Arc::new(SharedRocksDb::new(budget.store_bytes)),
            savepoint: OpenSavepoint::default(),
            is_saving: AtomicBool::default(),
            disk: Disk::new(&settings.home, &cluster)?,
            version: Mutex::new(Arc::new(version)),
            swapping: Mutex::default(),
            leases: Mutex::default(),
            reading_leases: Mutex::default(),
            runners: Mutex::default(),
            coordinator: Mutex::new(coordinator),
            reconciling: Mutex::default(),
            membership: Membership::default(),
            beat_now: bounded(1),
            parked: (0..cluster.spec().stages()).map(|_| ParkedTasks::default()).collect(),
            ending: Mutex::default(),
            control,
            cluster,
            settings,
        }))
    }

    /// Runs until the host is stopped or something fails. Either way, its tasks are handed over.
    pub fn run(self: &Arc<Self>) -> Result<()> {
        let outcome = self.serve();
        self.control.end(outcome.clone());
        outcome
    }

    fn serve(self: &Arc<Self>) -> Result<()> {
        let _heartbeat = self.start_heartbeat()?;
        self.start_disk_maintenance()?;
        self.start_repairs()?;
        self.start_saving()?;
        let host = self.clone();
        let _watching = Observer::watch_all(move || {
            let running = host.runners().into_iter().filter(|runner| runner.phase() == TaskPhase::Running);
            running.map(|runner| runner.observer()).collect()
        });
        let Self { name, cluster, .. } = &**self;
        tracing::info!(
            "host {name} joins `{}`, which has {}",
            cluster.spec().job,
            counted(cluster.spec().tasks as usize, "task")
        );
        while !self.is_ending() {
            if let Err(error) = self.follow_group() {
                self.end(Err(error));
            }
            if self.control.is_stop_asked() {
                self.end(Ok(()));
            }
        }
        self.coordinator.lock().note_lost();
        self.reconcile();
        if !self.wait_for_handover() {
            tracing::warn!("not every task took its last checkpoint in time; those go on from the one before");
        }
        self.membership.leave();
        self.ending.lock().clone().expect("it is ending")
    }

    fn end(&self, outcome: Result<()>) {
        let mut ending = self.ending.lock();
        if !matches!(*ending, Some(Err(_))) {
            *ending = Some(outcome);
        }
    }

    /// Whether a task's failure ends the host, and does not just park the task.
    fn fails_with(&self, error: &Error) -> bool {
        let is_replaced = || matches!(self.cluster.check_current(), Err(Error::Refused(_)));
        // A host with `--until-idle` would otherwise wait for ever.
        self.settings.until.is_some() || self.is_ending() || self.is_disk_failure(error) || is_replaced()
    }

    fn is_ending(&self) -> bool {
        self.ending.lock().is_some()
    }

    /// Starts and stops runners, so that the host has the tasks that the coordinator gives it.
    fn reconcile(self: &Arc<Self>) {
        let _alone = self.reconciling.lock();
        let wanted = self.coordinator.lock().tasks_to_run();
        let runners = self.runners();
        for runner in runners.iter().filter(|runner| !wanted.contains(&runner.task.number)) {
            runner.revoke();
            if runner.stage == 0 {
                tracing::info!("task {} leaves this host", runner.task.number);
            }
        }
        let is_new = |task: &u32| runners.iter().all(|runner| runner.task.number != *task) && !self.is_ending();
        let spec = self.cluster.spec();
        let mut added = Vec::new();
        for number in wanted.into_iter().filter(is_new) {
            let how = if self.coordinator.lock().is_borrowed(number) { "lent" } else { "assigned" };
            tracing::info!("task {number} is {how} to this host");
            added.extend((0..spec.stages()).map(|stage| Runner::new(self, Task { number, count: spec.tasks }, stage)));
        }
        let mut former = Vec::new();
        if let Some(all) = &mut *self.runners.lock() {
            // With `--until-idle`, a runner that has read its input is gone, but must not be started again.
            all.retain(|_, runner| !(runner.is_gone() && runner.is_revoked()));
            former.extend(added.iter().map(|runner| all.insert((runner.task.number, runner.stage), runner.clone())));
        }
        self.update_directives();
        added.into_iter().zip(former).for_each(|(runner, before)| runner.spawn(self.clone(), before));
    }

    /// Waits for the revoked tasks to take their last checkpoints, and returns whether they did so in time.
    fn wait_for_handover(&self) -> bool {
        let began = Instant::now();
        let is_stopping = |runner: &Arc<Runner>| runner.is_revoked() && !runner.is_done();
        while self.runners.lock().iter().flat_map(BTreeMap::values).any(is_stopping) {
            if began.elapsed() > HANDOVER_WAIT {
                return false;
            }
            thread::sleep(Duration::from_millis(5));
        }
        true
    }

    /// The tasks that may still write a checkpoint from this host.
    fn live_tasks(&self) -> BTreeSet<u32> {
        let runners = self.runners.lock();
        let live = runners.iter().flat_map(BTreeMap::values).filter(|runner| !runner.is_done());
        live.map(|runner| runner.task.number).collect()
    }

    /// The runners of the tasks that are assigned to this host now.
    fn runners(&self) -> Vec<Arc<Runner>> {
        self.runners.lock().iter().flat_map(BTreeMap::values).filter(|runner| !runner.is_revoked()).cloned().collect()
    }

    /// Runs `work` only if the task is not on this host, and keeps the task from arriving meanwhile.
    fn unless_assigned(&self, task: u32, work: impl FnOnce()) {
        let runners = self.runners.lock();
        if runners.iter().flat_map(BTreeMap::values).all(|runner| runner.task.number != task || runner.is_gone()) {
            work();
        }
    }

    fn has_joined(&self) -> bool {
        self.runners.lock().is_some()
    }

    fn version(&self) -> Arc<Version> {
        self.version.lock().clone()
    }

    fn lease_level(&self) -> Option<LeaseLevel> {
        Lease::level_of(&self.leases.lock())
    }

    /// Each job loop's share of the memory, and the number of workers that it splits its keys among.
    fn share(&self) -> (Budget, usize) {
        let runners = self.runners();
        let version = self.version();
        let HostSettings { memory_bytes, workers, .. } = &self.settings;
        let with_state = runners.iter().filter(|runner| version.has_state(runner.stage)).count().max(1);
        let whole = Budget::split(*memory_bytes);
        let cache_bytes = whole.cache_bytes / with_state;
        // Each worker costs an instance of every operator, and many tasks keep the threads busy without splitting.
        let loop_workers = (2 * workers / with_state).clamp(1, *workers);
        let share = Budget::split(memory_bytes / runners.len().max(1));
        let step_bytes = share.step_bytes.max(STEP_BYTES_MIN.min(whole.step_bytes));
        (Budget { cache_bytes, step_bytes, ..share }, loop_workers)
    }

    /// Updates every job loop's directives from the current leases and the number of tasks.
    fn update_directives(&self) {
        let (budget, workers) = self.share();
        // Hold the lock throughout, so that older directives cannot overwrite newer ones.
        let leases = self.leases.lock();
        let level = Lease::level_of(&leases);
        let runners = self.runners();
        // Once the input is read, pausing makes the later stages checkpoint at once instead of at the interval.
        let has_read_all =
            self.settings.until.is_some() && runners.iter().all(|runner| runner.stage > 0 || runner.is_done());
        let backlog_interval = BACKLOG_INTERVAL_MAX.min(BACKLOG_INTERVAL_PER_LOOP * runners.len() as u32);
        for runner in runners {
            runner.directives().set(|directives| {
                directives.is_paused = level >= Some(LeaseLevel::Pause) || has_read_all;
                directives.keeps_objects = level.is_some();
                directives.budget = Some(budget);
                directives.workers = Some(workers);
                directives.backlog_interval = backlog_interval;
                directives.is_at_rest = directives.is_at_rest && directives.is_paused;
            });
        }
    }

    fn describe(&self) -> (HostStatus, Vec<TaskReport>) {
        let runners = self.runners();
        let tasks = runners.chunk_by(|a, b| a.task == b.task).map(|stages| {
            let statuses: Vec<_> = stages.iter().map(|runner| runner.observer().status()).collect();
            let watermark = statuses[0].watermark.map(tidemill_core::time::Timestamp).unwrap_or_default();
            let is_idle = stages[0].directives().get().is_idle;
            let phase = stages.iter().map(|runner| runner.phase()).max().expect("a task has a stage");
            let mut report = TaskReport::new(stages[0].task.number, phase, &self.cluster.spec().job, statuses);
            report.summary.host = Some(self.name.clone());
            report.summary.problem = stages.iter().find_map(|runner| runner.problem());
            TaskReport {
                input: Input { watermark, is_idle: is_idle && stages[0].phase() == TaskPhase::Running },
                ..report
            }
        });
        let standby_for = self.settings.is_standby.then(|| self.disk.copies().into_keys().collect());
        (HostStatus { name: self.name.clone(), workers: self.settings.workers, standby_for }, tasks.collect())
    }
}

impl Running for Host {
    fn observers(&self) -> Vec<Arc<Observer>> {
        self.runners().iter().map(|runner| runner.observer()).collect()
    }

    fn status(&self) -> Status {
        let (host, tasks) = self.describe();
        report::status_of(&self.cluster.spec().job, vec![host], tasks)
    }

    fn cluster_status(&self) -> Result<Option<Status>> {
        self.cluster.status().map(Some)
    }

    fn unreadiness(&self) -> Option<&'static str> {
        let of_task = |runner: &Arc<Runner>| match runner.phase() {
            TaskPhase::Refused => Some("it refuses a task"),
            TaskPhase::Parked => Some("it has parked a task"),
            _ => runner.observer().unreadiness(),
        };
        let own = if self.is_ending() { Some("stopped") } else { (!self.has_joined()).then_some("starting") };
        let cut_off = self.coordinator.lock().is_cut_off().then_some("it cannot reach the checkpoint store");
        own.or(cut_off).or_else(|| self.runners().iter().find_map(of_task))
    }

    fn stop(&self) -> Result<()> {
        self.end(Ok(()));
        self.control.wait()
    }

    fn pin(&self) -> Result<Arc<Saved>> {
        Err(Error::Refused("this host has only its share of the job".into()))
    }

    fn known_tables(&self, pipeline: &Pipeline) -> Result<KnownTables> {
        if pipeline.has_queries() { self.cluster.known_tables() } else { Ok(KnownTables::default()) }
    }

    fn swap(&self, request: SwapRequest) -> Result<Swapped> {
        self.swap_tasks(request)
    }

    fn repair(&self, _: Repair) -> Result<Repaired> {
        Err(Error::Refused("this host has only its share of the job".into()))
    }

    /// Searches only this host's tasks.
    fn find(&self, selection: Selection) -> Result<Found> {
        let version = self.version();
        let mut all = Found::default();
        let is_asked =
            |runner: &Arc<Runner>| selection.only.as_ref().is_none_or(|only| version.is_in_stage(only, runner.stage));
        for control in self.runners().into_iter().filter(is_asked).map(|runner| runner.observer().control.clone()) {
            if control.metrics.phase() == Phase::Running {
                all.add(find_in_job(&control, &selection)?);
            }
        }
        Ok(all)
    }
}
