//! Observes a running job from a separate thread, so that even a stuck job can report why it is stuck.

mod debounce;
mod diagnose;
mod growth;
mod report;
pub mod status;
pub mod sum;
pub mod text;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use tidemill_runtime::job::Control;
use tidemill_runtime::metrics::{Phase, Reading, StateSizes};

use self::debounce::AlertDebouncer;
use self::growth::Growth;
pub use self::report::{blank, free_bytes, of_stopped};
use self::status::{Point, Status};

const TICK: Duration = Duration::from_secs(1);
/// Rates, shares and diagnoses look back over this many ticks.
const WINDOW_TICKS: usize = 5;
const CHART_POINTS: usize = 900;
/// After estimating state sizes, wait this many times as long as that took. This costs 0.5% of a core.
const SIZE_ESTIMATE_DELAY_FACTOR: u32 = 200;
/// Caps that wait. On busy cores, most of an estimate's duration is time spent waiting for a core.
const SIZE_ESTIMATE_DELAY_MAX: Duration = Duration::from_secs(10);

pub struct Observer {
    pub control: Control,
    /// Labels for metrics: in a cluster, the task and the stage.
    pub labels: Vec<(&'static str, String)>,
    home: PathBuf,
    job: String,
    began: Instant,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// The oldest first.
    readings: VecDeque<Reading>,
    points: VecDeque<Point>,
    state_sizes: StateSizes,
    /// By operator and state.
    growth: BTreeMap<(String, String), Growth>,
    /// The checkpoint count and the time when `growth` was last sampled.
    grown: (u64, Duration),
    debouncer: AlertDebouncer,
}

/// Stops the observer's thread when dropped, so that nothing reads the state store while the process exits.
pub struct ObserverThread(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for ObserverThread {
    fn drop(&mut self) {
        drop(self.0.take().map(|(stop, thread)| (drop(stop), thread.join())));
    }
}

impl Observer {
    pub fn new(job: &str, home: PathBuf, control: Control, labels: Vec<(&'static str, String)>) -> Arc<Self> {
        Arc::new(Self { control, labels, home, job: job.into(), began: Instant::now(), history: Mutex::default() })
    }

    pub fn watch(self: &Arc<Self>) -> ObserverThread {
        let observer = self.clone();
        self.begin();
        Self::watch_all(move || vec![observer.clone()])
    }

    /// Takes the first reading, as the job begins to run.
    pub fn begin(&self) {
        self.history.lock().readings.push_back(self.control.metrics.read(true));
    }

    /// Observes several jobs on one thread. `running` lists those that have begun and not ended.
    pub fn watch_all(running: impl Fn() -> Vec<Arc<Self>> + Send + 'static) -> ObserverThread {
        let (stop, stopped) = bounded::<()>(0);
        let thread = thread::spawn(move || {
            let mut next_size_estimate = Instant::now();
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let observers = running();
                let began = Instant::now();
                if began >= next_size_estimate {
                    observers.iter().for_each(|observer| observer.estimate_state_sizes());
                    next_size_estimate =
                        Instant::now() + (began.elapsed() * SIZE_ESTIMATE_DELAY_FACTOR).min(SIZE_ESTIMATE_DELAY_MAX);
                }
                observers.iter().for_each(|observer| observer.tick());
            }
        });
        ObserverThread(Some((stop, thread)))
    }

    fn estimate_state_sizes(&self) {
        let reading = self.control.metrics.read(false);
        let at = self.began.elapsed();
        let (Some(state_sizes), Some(sample)) = (self.control.metrics.state_sizes(), reading.sample) else { return };
        let history = &mut *self.history.lock();
        // Sizes change only at checkpoints, so samples in between would distort the slope.
        let is_idle = at - history.grown.1 > sample.graph.plan.checkpoint_interval.saturating_mul(2) + TICK;
        if reading.checkpoints_taken != history.grown.0 || is_idle {
            history.grown = (reading.checkpoints_taken, at);
            history.growth.retain(|name, _| state_sizes.states.contains_key(name));
            state_sizes
                .states
                .iter()
                .for_each(|(name, size)| history.growth.entry(name.clone()).or_default().add(at, *size));
        }
        history.state_sizes = state_sizes;
    }

    fn tick(&self) {
        let reading = self.control.metrics.read(true);
        let mut history = self.history.lock();
        let status = self.report(&reading, &history);
        history.readings.push_back(reading);
        history.points.push_back(Point::of(&sum::without_shuffles(status.clone())));
        let readings = history.readings.len();
        let points = history.points.len();
        history.readings.drain(..readings.saturating_sub(WINDOW_TICKS));
        history.points.drain(..points.saturating_sub(CHART_POINTS));
        let changes = history.debouncer.update(status.findings, Instant::now());
        // Unlock before logging: standard error may be a full pipe, and `status` must still be answered.
        drop(history);
        changes.log(&self.labels.first().map_or(String::new(), |(label, value)| format!("{label} {value}: ")));
    }

    pub fn status(&self) -> Status {
        let reading = self.control.metrics.read(false);
        let history = self.history.lock();
        let mut status = self.report(&reading, &history);
        history.debouncer.add_lingering(&mut status.findings);
        status
    }

    pub fn points(&self) -> Vec<Point> {
        self.history.lock().points.iter().cloned().collect()
    }

    /// Why the job is not ready, or `None` if it is.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match self.control.metrics.phase() {
            Phase::Running => {
                (!self.control.outages.list().is_empty()).then_some("a service that it needs is unavailable")
            }
            Phase::Starting => Some("starting"),
            Phase::Stopped | Phase::Finished => Some("stopped"),
        }
    }
}
