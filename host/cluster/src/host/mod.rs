//! One host of a cluster: runs the tasks that Kafka gives it, on one set of workers and one budget.

mod disk;
mod heartbeat;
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
use tidemill_pipeline::Loader;
use tidemill_rocksdb::SharedRocksDb;
use tidemill_runtime::job::{Control, Swapped, Threads};
use tidemill_runtime::metrics::Phase;
use tidemill_runtime::saved::{Selection, State};
use tidemill_server::observe::Observer;
use tidemill_server::observe::status::{HostStatus, Status, TaskPhase};
use tidemill_server::observe::text::counted;
use tidemill_server::running::{Found, Running, SwapOrder, find_entries};
use tidemill_storage::Saved;

use self::disk::Disk;
use self::runner::Runner;
use crate::broker::{GroupMember, Rebalance, TaskAssigner};
use crate::cluster::report::{self, Input, TaskReport};
use crate::cluster::{Cluster, Lease, LeaseLevel};
use crate::objects::now;
use crate::version::Version;

const POLL_WAIT: Duration = Duration::from_millis(50);
/// For a task's last checkpoint. Past it the task is left to be fenced, which loses nothing.
const HANDOVER_WAIT: Duration = Duration::from_secs(25);
const LEAVE_WAIT: Duration = Duration::from_secs(3);

/// By task and stage. One that is taken away stays until it has wound down.
type Runners = BTreeMap<(u32, usize), Arc<Runner>>;

pub struct HostSettings {
    pub assigner: Arc<dyn TaskAssigner>,
    pub home: PathBuf,
    pub workers: usize,
    pub memory_bytes: usize,
    pub is_standby: bool,
    /// For `--until-idle`: where each partition ended at the start, by its name.
    pub until: Option<BTreeMap<String, u64>>,
    /// The one that the command line names.
    pub savepoint: Option<Saved>,
    pub loader: Arc<Loader>,
    /// How long a task that arrives with another version tries this host's.
    pub trial: Duration,
}

pub struct Host {
    name: String,
    cluster: Cluster,
    settings: HostSettings,
    threads: Threads,
    backend: Arc<SharedRocksDb>,
    disk: Disk,
    /// What a task that starts now runs.
    version: Mutex<Arc<Version>>,
    swapping: Mutex<()>,
    leases: Mutex<Vec<Lease>>,
    reading_leases: Mutex<()>,
    /// `None` until the group has spoken.
    runners: Mutex<Option<Runners>>,
    membership: OnceLock<Weak<dyn GroupMember>>,
    /// Set once it is to stop, with the first failure if there was one.
    ending: Mutex<Option<Result<()>>>,
    /// Only tells of the host's end.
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

    /// Runs until it is stopped or something fails. Either way it hands its tasks on.
    pub fn run(self: &Arc<Self>) -> Result<()> {
        let outcome = self.serve();
        self.control.end(outcome.clone());
        outcome
    }

    fn serve(self: &Arc<Self>) -> Result<()> {
        let (version, host) = (self.version(), Arc::downgrade(self));
        let _heartbeat = self.start_heartbeat()?;
        self.start_disk_maintenance()?;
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
        // With no broker to hear it, the group finds out by itself.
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
        let (spec, mut added) = (self.cluster.spec(), Vec::new());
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
        let (mut taken, began) = (self.runners(), Instant::now());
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

    /// Those of the tasks that it has now.
    fn runners(&self) -> Vec<Arc<Runner>> {
        self.runners.lock().iter().flat_map(BTreeMap::values).filter(|runner| !runner.is_revoked()).cloned().collect()
    }

    /// Runs `work` while the task is not here, and cannot come.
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
        self.leases.lock().iter().filter(|lease| lease.until > now()).map(|lease| lease.level).max()
    }

    /// What each step loop gets, of the memory and of ways to split its keys.
    fn share(&self) -> (Budget, usize) {
        let (runners, version, HostSettings { memory_bytes, workers, .. }) =
            (self.runners(), self.version(), &self.settings);
        let with_state = runners.iter().filter(|runner| version.has_state(runner.stage)).count().max(1);
        let cache_bytes = Budget::split(*memory_bytes).cache_bytes / with_state;
        // Each way costs an instance of each operator, and many tasks fill the threads by themselves.
        let ways = (2 * workers / with_state).clamp(1, *workers);
        (Budget { cache_bytes, ..Budget::split(memory_bytes / runners.len().max(1)) }, ways)
    }

    /// Tells every step loop what the holds and the number of tasks now mean for it.
    fn update_directives(&self) {
        let (budget, _) = self.share();
        // Throughout, so that an older answer cannot overwrite a newer.
        let leases = self.leases.lock();
        let level = leases.iter().filter(|lease| lease.until > now()).map(|lease| lease.level).max();
        let runners = self.runners();
        // Later stages then take their checkpoints at once, and not at the interval.
        let has_read_all =
            self.settings.until.is_some() && runners.iter().all(|runner| runner.stage > 0 || runner.is_done());
        for runner in runners {
            runner.observer().control.runtime_control.set(|directives| {
                (directives.is_paused, directives.keeps_objects) =
                    (level >= Some(LeaseLevel::Pause) || has_read_all, level.is_some());
                (directives.budget, directives.is_at_rest) =
                    (Some(budget), directives.is_at_rest && directives.is_paused);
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
            (report.summary.host, report.summary.problem) =
                (Some(self.name.clone()), stages.iter().find_map(|runner| runner.problem()));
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

    fn swap(&self, order: SwapOrder) -> Result<Swapped> {
        self.swap_tasks(order)
    }

    /// Only among its own tasks.
    fn find(&self, selection: Selection) -> Result<Found> {
        let (version, mut all) = (self.version(), Found::default());
        let is_asked = |runner: &Arc<Runner>| {
            selection.only.as_ref().is_none_or(|only| version.stages().stage_of(only) == runner.stage)
        };
        for control in self.runners().into_iter().filter(is_asked).map(|runner| runner.observer().control.clone()) {
            if control.metrics.phase() == Phase::Running {
                let selection = selection.clone();
                all.add(control.inspect(move |store, snapshot| find_entries(State { store, snapshot }, &selection))?);
            }
        }
        Ok(all)
    }
}
