//! Keeps one stage of one task running, for as long as the task is on this host. Parks it if it keeps failing.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::error::At;
use tidemill_core::limits::GUEST_THREAD_STACK_BYTES;
use tidemill_core::task::Task;
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_pipeline::start_trial;
use tidemill_runtime::job::{self, Control, Job, Setup, Started};
use tidemill_runtime::runtime_control::RuntimeControl;
use tidemill_runtime::upgrade::{check_upgrade, has_same_operators};
use tidemill_server::observe::Observer;
use tidemill_server::observe::status::TaskPhase;
use tidemill_server::observe::text::counts;
use tidemill_storage::{Snapshot, SstCache};

use super::Host;
use crate::cluster::LeaseLevel;
use crate::history::{History, StageVersion};
use crate::version::Version;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
const CONFIRM_PAUSE: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A stage is parked when it fails this many times in a row, each time within `HEALTHY_AFTER` of starting to run.
const FAILURES_MAX: u32 = 3;
const HEALTHY_AFTER: Duration = Duration::from_secs(60);
/// The cause may be outside the pipeline, such as a permission, and be fixed without the host hearing of it.
const PARKED_PAUSE: Duration = Duration::from_secs(300);
/// How often a refused task asks whether a swap on another host has made this host's version the latest.
const HISTORY_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Runner {
    pub task: Task,
    pub stage: usize,
    /// For messages.
    pub name: String,
    state: Mutex<State>,
}

struct State {
    /// `observer` and `version` belong to the current attempt.
    observer: Arc<Observer>,
    version: Arc<Version>,
    phase: TaskPhase,
    problem: Option<String>,
    /// The history in which the attempt was found to be a downgrade.
    refused_by: Option<History>,
    is_revoked: bool,
    /// `is_done`: the runner will write no more checkpoints. `is_gone`: it has also released its folder.
    is_done: bool,
    is_gone: bool,
}

fn new_observer(host: &Host, task: Task, stage: usize) -> Arc<Observer> {
    let spec = host.cluster.spec();
    let labels = vec![("task", task.number.to_string()), ("stage", spec.stage_name(stage))];
    Observer::new(&spec.job, host.settings.home.clone(), Control::default(), labels)
}

impl Runner {
    pub fn new(host: &Host, task: Task, stage: usize) -> Arc<Self> {
        let state = State {
            observer: new_observer(host, task, stage),
            version: host.version(),
            phase: TaskPhase::Starting,
            problem: None,
            refused_by: None,
            is_revoked: false,
            is_done: false,
            is_gone: false,
        };
        let name = format!("task {} ({})", task.number, host.cluster.spec().stage_name(stage));
        Arc::new(Self { task, stage, name, state: Mutex::new(state) })
    }

    pub fn observer(&self) -> Arc<Observer> {
        self.state.lock().observer.clone()
    }

    pub fn directives(&self) -> RuntimeControl {
        self.state.lock().observer.control.runtime_control.clone()
    }

    /// The current attempt's version and observer.
    pub fn attempt(&self) -> (Arc<Version>, Arc<Observer>) {
        let state = self.state.lock();
        (state.version.clone(), state.observer.clone())
    }

    /// Records a swap, unless the runner has restarted since `attempt`.
    pub fn note_swapped(&self, attempt: &Arc<Observer>, to: &Arc<Version>) {
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.observer, attempt) && state.phase == TaskPhase::Running {
            state.version = to.clone();
        }
    }

    pub fn phase(&self) -> TaskPhase {
        self.state.lock().phase
    }

    pub fn problem(&self) -> Option<String> {
        self.state.lock().problem.clone()
    }

    pub fn is_revoked(&self) -> bool {
        self.state.lock().is_revoked
    }

    pub fn is_done(&self) -> bool {
        self.state.lock().is_done
    }

    pub fn is_gone(&self) -> bool {
        self.state.lock().is_gone
    }

    /// Tells the runner to take a last checkpoint and stop.
    pub fn revoke(&self) {
        let mut state = self.state.lock();
        state.is_revoked = true;
        state.observer.control.stop();
    }

    /// Starts the runner's thread, which first waits for `before`, this host's previous runner of the same stage.
    pub fn spawn(self: Arc<Self>, host: Arc<Host>, before: Option<Arc<Self>>) {
        let thread = thread::Builder::new().name("task".into());
        let failed = host.clone();
        let run = move || {
            while before.as_ref().is_some_and(|before| !before.is_gone()) {
                thread::sleep(POLL_INTERVAL);
            }
            drop(before);
            let panicked = |_| Err(Error::io(&self.name, "it panicked, which is a bug in Tidemill"));
            let run = std::panic::AssertUnwindSafe(|| self.keep_running(&host));
            if let Err(error) = std::panic::catch_unwind(run).unwrap_or_else(panicked) {
                tracing::error!("{} has failed, so this host leaves the cluster", self.name);
                // A replaced cluster loses its checkpoints, so report the replacement instead of the error that it
                // caused.
                let is_replaced = |error: &Error| matches!(error, Error::Refused(_));
                host.end(Err(host.cluster.check_current().err().filter(is_replaced).unwrap_or(error)));
            }
            self.state.lock().is_done = true;
            // Keep the SSTs in case the task comes back, and delete the rest.
            drop(SstCache::within(&host.disk.scratch(self.task.number, self.stage)).clear_around());
            self.state.lock().is_gone = true;
        };
        if let Err(error) = thread.stack_size(GUEST_THREAD_STACK_BYTES).spawn(run).at("a new thread") {
            failed.end(Err(error));
        }
    }

    fn keep_running(&self, host: &Host) -> Result<()> {
        let mut failures = 0;
        while let Some((version, observer)) = self.begin_attempt(host) {
            let mut ran_from = None;
            let Err(error) = self.run_once(host, &version, &observer, &mut ran_from) else { break };
            observer.control.end(Err(error.clone()));
            // The attempt's reader may still be retrying, and holds its partitions until it gives up.
            observer.control.outages.job_stopping();
            match error {
                Error::Fenced if self.is_revoked() => break,
                Error::Unavailable { .. } if self.is_revoked() => {
                    let why = error.to_string();
                    tracing::warn!("{} could not finish its last checkpoint, which loses nothing: {why:?}", self.name);
                    break;
                }
                Error::Fenced | Error::Unavailable { .. } => {
                    let why = if let Error::Fenced = error {
                        "another host has claimed it".into()
                    } else {
                        error.to_string()
                    };
                    tracing::warn!("{} waits to start again: {why:?}", self.name);
                    self.set_phase(TaskPhase::Starting, Some(why));
                    self.sleep_while_assigned(RETRY_PAUSE);
                }
                Error::Refused(why) if self.phase() == TaskPhase::Refused => {
                    self.refuse(host, &version, &why);
                }
                error if host.fails_with(&error) => return Err(error),
                error => {
                    let was_healthy = ran_from.is_some_and(|ran_from| ran_from.elapsed() > HEALTHY_AFTER);
                    failures = if was_healthy { 1 } else { failures + 1 };
                    self.wait_after_failure(host, &version, &error, failures);
                }
            }
            self.state.lock().observer = new_observer(host, self.task, self.stage);
        }
        self.observer().control.end(Ok(()));
        Ok(())
    }

    /// Waits until the host has another version, or the history that made it a downgrade has changed.
    fn refuse(&self, host: &Host, version: &Arc<Version>, why: &str) {
        let why = format!("give this host the version that the task has, by `swap` or a restart; with its own, {why}");
        tracing::error!("{} is refused: {why}", self.name);
        self.set_phase(TaskPhase::Refused, Some(why));
        let refused_by = self.state.lock().refused_by.take();
        let has_changed = |seen: &History| History::read(host.cluster.folder()).is_ok_and(|history| history != *seen);
        while self.wait_for_swap(host, version, HISTORY_PAUSE) && !refused_by.as_ref().is_some_and(has_changed) {}
    }

    fn wait_after_failure(&self, host: &Host, version: &Arc<Version>, error: &Error, failures: u32) {
        let is_parked = failures >= FAILURES_MAX;
        if is_parked {
            let minutes = PARKED_PAUSE.as_secs() / 60;
            tracing::error!(
                "{} keeps failing, and is parked until a `swap` or for {minutes} minutes: {error}",
                self.name
            );
        } else {
            tracing::warn!("{} has failed, and starts again: {:?}", self.name, error.to_string());
        }
        self.set_phase(if is_parked { TaskPhase::Parked } else { TaskPhase::Starting }, Some(error.to_string()));
        self.wait_for_swap(host, version, if is_parked { PARKED_PAUSE } else { RETRY_PAUSE });
    }

    /// Returns false as soon as the task is revoked or the host has another version, and otherwise true after `span`.
    fn wait_for_swap(&self, host: &Host, version: &Arc<Version>, span: Duration) -> bool {
        let began = Instant::now();
        while self.sleep_while_assigned(POLL_INTERVAL) && Arc::ptr_eq(version, &host.version()) {
            if began.elapsed() >= span {
                return true;
            }
        }
        false
    }

    fn begin_attempt(&self, host: &Host) -> Option<(Arc<Version>, Arc<Observer>)> {
        let mut state = self.state.lock();
        state.version = host.version();
        state.phase = TaskPhase::Starting;
        state.problem = None;
        (!state.is_revoked).then(|| (state.version.clone(), state.observer.clone()))
    }

    fn set_phase(&self, phase: TaskPhase, problem: Option<String>) {
        let mut state = self.state.lock();
        state.phase = phase;
        state.problem = problem;
    }

    /// Returns whether the task is still assigned to this host.
    fn sleep_while_assigned(&self, span: Duration) -> bool {
        let began = Instant::now();
        while began.elapsed() < span && !self.is_revoked() {
            thread::sleep(POLL_INTERVAL);
        }
        !self.is_revoked()
    }

    fn run_once(
        &self,
        host: &Host,
        version: &Arc<Version>,
        observer: &Arc<Observer>,
        ran_from: &mut Option<Instant>,
    ) -> Result<()> {
        let began = Instant::now();
        host.read_leases()?;
        if host.lease_level() == Some(LeaseLevel::Stop) {
            host.end(Ok(()));
            return Ok(());
        }
        let mut job = self.start(host, version, &observer.control)?;
        // Check after claiming the checkpoints. A cluster that replaces this one any later deletes the claim.
        host.cluster.check_current()?;
        if let Some(upgraded) = &job.upgraded {
            tracing::info!("{} is upgraded: {}", self.name, upgraded.changes.join("; "));
            version.pipeline().note_upgrade(upgraded);
        }
        tracing::info!("{} is running, {} ms after it began to start", self.name, began.elapsed().as_millis());
        observer.begin();
        self.set_phase(TaskPhase::Running, None);
        *ran_from = Some(Instant::now());
        let ending = job.run();
        if ending.is_ok() {
            tracing::info!("{} has stopped: {}", self.name, counts(observer.control.progress().committed));
            // Mark it done now, so that the next host need not wait while the job's memory is freed.
            self.state.lock().is_done = true;
        }
        ending.map(drop)
    }

    fn start(&self, host: &Host, version: &Arc<Version>, control: &Control) -> Result<Box<Job>> {
        let spec = host.cluster.spec();
        let (budget, workers) = host.share();
        let graph = version.stage_graph(spec, self.task, self.stage, &host.settings.home, &host.parked)?;
        let checkpoints = host.cluster.checkpoints(self.task.number, self.stage);
        let stored = checkpoints.latest()?.map(|last| last.snapshot).unwrap_or_default();
        let restored = spec.restored.as_ref().filter(|restored| stored.restored_from != Some(restored.owner));
        self.check_no_downgrade(host, version, &stored, &graph)?;
        let share = restored
            .map(|restored| host.share_of_savepoint(restored, (self.task.number, self.stage), version))
            .transpose()?;
        let drop_state = restored.map_or_else(|| version.drops_for(&stored), |restored| restored.drop_state.clone());
        let pipeline = version.pipeline().clone();
        let folder = self.folder_name(host);
        let setup = Setup {
            sinks: version.open_sinks(spec, (self.task, self.stage), &graph, &control.outages)?,
            graph: graph.clone(),
            checkpoints: checkpoints.clone(),
            savepoints: Arc::new(move || Ok(pipeline.new_savepoint_place()?.within(&folder))),
            backend: host.backend.clone(),
            scratch: host.disk.scratch(self.task.number, self.stage),
            workers,
            shared: Some(host.shared.clone()),
            budget,
            clock: host.settings.loader.clock.clone(),
            control: control.clone(),
            fresh: false,
            until_idle: host.settings.until.is_some() && self.stage == 0,
            from_savepoint: share.as_ref().map(|(saved, _)| saved.clone()),
            rewind: false,
            drop_state,
        };
        // Confirm the assignment first. If this host was suspended or slow, a claim would fence the task's new owner.
        while self.is_revoked() || !host.is_confirmed(self.task.number) {
            if !self.sleep_while_assigned(CONFIRM_PAUSE) {
                return Err(Error::Fenced);
            }
        }
        let trial = start_trial(version.pipeline().clone(), host.settings.loader.clone(), host.settings.trial);
        match job::start_on_trial(setup, Some(trial)) {
            Ok(Started::Running(job)) => Ok(job),
            Ok(Started::AlreadyFinished(_)) => unreachable!("a topic has no end"),
            // Another host may have the right version for this task, so the refusal does not fail the job.
            Err(error @ Error::Refused(_)) if !stored.is_blank() && !has_same_operators(&stored, &graph) => {
                self.set_phase(TaskPhase::Refused, None);
                let Some(name) = version.drop_state().iter().find(|name| version.spares(name, &stored)) else {
                    return Err(error);
                };
                Err(Error::Refused(format!(
                    "{error}\n  `--drop-state {name}` was on the command line for an earlier upgrade, and applies only once; \
                     to drop that state again, give the flag to `tidemill swap`"
                )))
            }
            Err(error) => Err(error),
        }
    }

    fn check_no_downgrade(&self, host: &Host, version: &Version, stored: &Snapshot, graph: &Graph) -> Result<()> {
        let from = StageVersion::of(&stored.operators);
        let to = &version.stage_versions()[self.stage];
        if stored.is_blank() || from == *to {
            return Ok(());
        }
        let history = History::read(host.cluster.folder())?;
        if !history.is_downgrade(self.stage, &from, to) {
            return Ok(());
        }
        self.state.lock().refused_by = Some(history);
        self.set_phase(TaskPhase::Refused, None);
        // If the state could not go back anyway, that is the better reason.
        check_upgrade(stored, graph, &[])?;
        Err(Error::Refused(
            "the task would go back to an earlier version of the pipeline. If that is meant, run `tidemill swap` here \
             with the file as it is"
                .into(),
        ))
    }

    /// The folder for this stage's part of the savepoint that is taken before an upgrade.
    pub fn folder_name(&self, host: &Host) -> String {
        format!("task-{}-{}", self.task.number, host.cluster.spec().stage_name(self.stage))
    }
}
