//! One host of a cluster. Runs the tasks assigned to it, which share one worker pool and one memory budget.

mod disk;
mod heartbeat;
mod repair;
mod runner;
mod swap;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::bounded;
use parking_lot::Mutex;
use tidemill_core::limits::Budget;
use tidemill_core::task::Task;
use tidemill_core::{Error, Result};
use tidemill_pipeline::queries::KnownTables;
use tidemill_pipeline::{Loader, Pipeline};
use tidemill_rocksdb::SharedRocksDb;
use tidemill_runtime::job::{Control, Repair, Repaired, Swapped, Threads};
use tidemill_runtime::metrics::Phase;
use tidemill_runtime::saved::Selection;
use tidemill_server::observe::Observer;
use tidemill_server::observe::status::{HostStatus, Status, TaskPhase};
use tidemill_server::observe::text::counted;
use tidemill_server::running::{Found, Running, SwapRequest, find_in_job};
use tidemill_storage::Saved;

use self::disk::Disk;
use self::runner::Runner;
use crate::broker::{GroupMember, Rebalance, TaskAssigner};
use crate::cluster::report::{self, Input, TaskReport};
use crate::cluster::{Cluster, Lease, LeaseLevel};
use crate::version::Version;

const POLL_WAIT: Duration = Duration::from_millis(50);
/// How long a revoked task gets for its last checkpoint. After that its next host fences it, which loses nothing.
const HANDOVER_WAIT: Duration = Duration::from_secs(25);
const LEAVE_WAIT: Duration = Duration::from_secs(3);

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
    name: String,
    cluster: Cluster,
    settings: HostSettings,
    threads: Threads,
    backend: Arc<SharedRocksDb>,
    disk: Disk,
    /// The version that a task runs if it starts now.
    version: Mutex<Arc<Version>>,
    swapping: Mutex<()>,
    leases: Mutex<Vec<Lease>>,
    reading_leases: Mutex<()>,
    /// `None` until the group's first assignment.
    runners: Mutex<Option<Runners>>,
    membership: OnceLock<Weak<dyn GroupMember>>,
    /// Set once the host is to stop. Holds the first failure, if there was one.
    ending: Mutex<Option<Result<()>>>,
    /// Carries only the request to stop and the host's outcome. Each runner has a `Control` of its own.
    control: Control,
}

impl Host {
    pub fn new(cluster: Cluster, version: Version, settings: HostSettings, control: Control) -> Result<Arc<Self>> {
        let machine = nix::unistd::gethostname().unwrap_or_default();
        Ok(Arc::new(Self {
            name: format!("{}:{}", machine.to_string_lossy(), std::process::id()),
            threads: Threads::start(settings.workers)?,
            backend: Arc::new(SharedRocksDb::new(Budget::split(settings.memory_bytes).store_bytes)),
            disk: Disk::new(&settings.home, &cluster)?,
            version: Mutex::new(Arc::new(version.with_drops_bound_to(&cluster)?.sparing_newer_state())),
            swapping: Mutex::default(),
            leases: Mutex::default(),
            reading_leases: Mutex::default(),
            runners: Mutex::default(),
            membership: OnceLock::new(),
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
        let version = self.version();
        let host = Arc::downgrade(self);
        let _heartbeat = self.start_heartbeat()?;
        self.start_disk_maintenance()?;
        self.start_repairs()?;
        let on_change = move |change| host.upgrade().map_or((), |host| host.rebalance(change));
        let topic = self.cluster.spec().task_topic();
        let membership =
            self.settings.assigner.join(&topic, version.pipeline().failover_after(), Box::new(on_change))?;
        self.membership.get_or_init(|| Arc::downgrade(&membership));
        let Self { name, cluster, .. } = &**self;
        tracing::info!(
            "host {name} joins `{}`, which has {}",
            cluster.spec().job,
            counted(cluster.spec().tasks as usize, "task")
        );
        while !self.is_ending() {
            if let Err(error) = membership.poll(POLL_WAIT) {
                self.end(Err(error));
            }
            if self.control.is_stop_asked() {
                self.end(Ok(()));
            }
        }
        self.release(|_| true, HANDOVER_WAIT);
        // Leaving blocks if no broker is reachable, so do not wait long. The group then times this host out.
        let (left, has_left) = bounded::<()>(0);
        thread::spawn(move || drop((membership, left)));
        let _ = has_left.recv_timeout(LEAVE_WAIT);
        self.ending.lock().clone().expect("it is ending")
    }

    fn end(&self, outcome: Result<()>) {
        let mut ending = self.ending.lock();
        if !matches!(*ending, Some(Err(_))) {
            *ending = Some(outcome);
        }
    }

    fn is_ending(&self) -> bool {
        self.ending.lock().is_some()
    }

    fn rebalance(self: &Arc<Self>, change: Rebalance) {
        match change {
            Rebalance::Assigned(_) if self.is_ending() => {}
            Rebalance::Assigned(tasks) => self.take(&tasks),
            Rebalance::Revoked(tasks) => self.release(|task| tasks.contains(&task), HANDOVER_WAIT),
            Rebalance::Lost => {
                tracing::warn!(
                    "Kafka has not heard from this host in time, so its tasks go to others; it will join again"
                );
                self.release(|_| true, Duration::ZERO);
            }
        }
    }

    fn take(self: &Arc<Self>, tasks: &[u32]) {
        let spec = self.cluster.spec();
        let mut added = Vec::new();
        let mut runners = self.runners.lock();
        let all = runners.get_or_insert_default();
        all.retain(|_, runner| !runner.is_gone());
        for &number in tasks.iter().filter(|&&number| number < spec.tasks) {
            tracing::info!("task {number} is assigned to this host");
            for stage in 0..spec.stages() {
                let runner = Runner::new(self, Task { number, count: spec.tasks }, stage);
                added.push((all.insert((number, stage), runner.clone()), runner));
            }
        }
        drop(runners);
        self.update_directives();
        added.into_iter().for_each(|(before, runner)| runner.spawn(self.clone(), before));
    }

    fn release(&self, is_taken: impl Fn(u32) -> bool, wait: Duration) {
        let mut taken = self.runners();
        let began = Instant::now();
        taken.retain(|runner| is_taken(runner.task.number));
        taken.iter().for_each(|runner| runner.revoke());
        while began.elapsed() < wait && !taken.iter().all(|runner| runner.is_done()) {
            thread::sleep(Duration::from_millis(5));
        }
        for runner in taken.iter().filter(|runner| runner.stage == 0) {
            tracing::info!("task {} leaves this host", runner.task.number);
        }
        if self.is_ending() && !taken.iter().all(|runner| runner.is_done()) {
            tracing::warn!("not every task took its last checkpoint in time; those go on from the one before");
        }
        self.update_directives();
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

    fn is_confirmed(&self, task: u32) -> bool {
        self.membership.get().and_then(Weak::upgrade).is_some_and(|membership| membership.is_confirmed(task))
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
        let cache_bytes = Budget::split(*memory_bytes).cache_bytes / with_state;
        // Each worker costs an instance of every operator, and many tasks keep the threads busy without splitting.
        let loop_workers = (2 * workers / with_state).clamp(1, *workers);
        (Budget { cache_bytes, ..Budget::split(memory_bytes / runners.len().max(1)) }, loop_workers)
    }

    /// Updates every job loop's directives from the current leases and the number of tasks.
    fn update_directives(&self) {
        let (budget, _) = self.share();
        // Hold the lock throughout, so that older directives cannot overwrite newer ones.
        let leases = self.leases.lock();
        let level = Lease::level_of(&leases);
        let runners = self.runners();
        // Once the input is read, pausing makes the later stages checkpoint at once instead of at the interval.
        let has_read_all =
            self.settings.until.is_some() && runners.iter().all(|runner| runner.stage > 0 || runner.is_done());
        for runner in runners {
            runner.observer().control.runtime_control.set(|directives| {
                directives.is_paused = level >= Some(LeaseLevel::Pause) || has_read_all;
                directives.keeps_objects = level.is_some();
                directives.budget = Some(budget);
                directives.is_at_rest = directives.is_at_rest && directives.is_paused;
            });
        }
    }

    fn describe(&self) -> (HostStatus, Vec<TaskReport>) {
        let runners = self.runners();
        let tasks = runners.chunk_by(|a, b| a.task == b.task).map(|stages| {
            let statuses: Vec<_> = stages.iter().map(|runner| runner.observer().status()).collect();
            let watermark = statuses[0].watermark.map(tidemill_core::time::Timestamp).unwrap_or_default();
            let is_idle = stages[0].observer().control.runtime_control.get().is_idle;
            let phase = stages.iter().map(|runner| runner.phase()).max().expect("a task has a stage");
            let mut report = TaskReport::new(stages[0].task.number, phase, &self.cluster.spec().job, statuses);
            report.summary.host = Some(self.name.clone());
            report.summary.problem = stages.iter().find_map(|runner| runner.problem());
            TaskReport {
                input: Input { watermark, is_idle: is_idle && stages[0].phase() == TaskPhase::Running },
                ..report
            }
        });
        let standby_for = self.settings.is_standby.then(|| self.disk.mirrored(&runners));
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
            _ => runner.observer().unreadiness(),
        };
        let own = if self.is_ending() { Some("stopped") } else { (!self.has_joined()).then_some("starting") };
        own.or_else(|| self.runners().iter().find_map(of_task))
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
