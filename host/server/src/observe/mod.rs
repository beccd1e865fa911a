//! Watches a running job from a thread of its own, so that a job that is stuck can still say why.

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
/// Counting state rests this many times as long as it took, so it costs half a percent of a core.
const SIZE_ESTIMATE_REST: u32 = 200;
/// On busy cores most of what it took was waiting, which needs no rest.
const SIZE_ESTIMATE_REST_MAX: Duration = Duration::from_secs(10);

pub struct Observer {
    pub control: Control,
    /// For metrics: in a cluster, its task and stage.
    pub labels: Vec<(&'static str, String)>,
    home: PathBuf,
    job: String,
    began: Instant,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The oldest first.
    readings: VecDeque<Reading>,
    points: VecDeque<Point>,
    state_sizes: StateSizes,
    /// By operator and state.
    growth: BTreeMap<(String, String), Growth>,
    /// The checkpoints that had been taken when `growth` was last added to, and when that was.
    grown: (u64, Duration),
    told: AlertDebouncer,
}

/// Stops the thread when it is dropped, so that nothing reads the state store as the process exits.
pub struct Watching(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Watching {
    fn drop(&mut self) {
        drop(self.0.take().map(|(stop, thread)| (drop(stop), thread.join())));
    }
}

impl Observer {
    pub fn new(job: &str, home: PathBuf, control: Control, labels: Vec<(&'static str, String)>) -> Arc<Self> {
        Arc::new(Self { control, labels, home, job: job.into(), began: Instant::now(), memory: Mutex::default() })
    }

    pub fn watch(self: &Arc<Self>) -> Watching {
        let ((stop, stopped), observer) = (bounded::<()>(0), self.clone());
        observer.memory.lock().readings.push_back(observer.control.metrics.read(true));
        let thread = thread::spawn(move || {
            let mut next_size_estimate = Instant::now();
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                if began >= next_size_estimate {
                    observer.count_state();
                    next_size_estimate =
                        Instant::now() + (began.elapsed() * SIZE_ESTIMATE_REST).min(SIZE_ESTIMATE_REST_MAX);
                }
                observer.tick();
            }
        });
        Watching(Some((stop, thread)))
    }

    fn count_state(&self) {
        let (reading, at) = (self.control.metrics.read(false), self.began.elapsed());
        let (Some(state_sizes), Some(sample)) = (self.control.metrics.state_sizes(), reading.sample) else { return };
        let memory = &mut *self.memory.lock();
        // Sizes rise in steps, one for each checkpoint, and counts in between would bend the slope.
        let is_idle = at - memory.grown.1 > sample.graph.plan.checkpoint_interval.saturating_mul(2) + TICK;
        if reading.checkpoints_taken != memory.grown.0 || is_idle {
            memory.grown = (reading.checkpoints_taken, at);
            memory.growth.retain(|name, _| state_sizes.states.contains_key(name));
            state_sizes
                .states
                .iter()
                .for_each(|(name, size)| memory.growth.entry(name.clone()).or_default().add(at, *size));
        }
        memory.state_sizes = state_sizes;
    }

    fn tick(&self) {
        let reading = self.control.metrics.read(true);
        let mut memory = self.memory.lock();
        let status = self.report(&reading, &memory);
        memory.readings.push_back(reading);
        memory.points.push_back(Point::of(&sum::without_shuffles(status.clone())));
        let (readings, points) = (memory.readings.len(), memory.points.len());
        memory.readings.drain(..readings.saturating_sub(WINDOW_TICKS));
        memory.points.drain(..points.saturating_sub(CHART_POINTS));
        let news = memory.told.update(status.findings, Instant::now());
        // Standard error may be a full pipe, and `status` must still be answered.
        drop(memory);
        news.log(&self.labels.first().map_or(String::new(), |(label, value)| format!("{label} {value}: ")));
    }

    pub fn status(&self) -> Status {
        let (reading, memory) = (self.control.metrics.read(false), self.memory.lock());
        let mut status = self.report(&reading, &memory);
        memory.told.add_lingering(&mut status.findings);
        status
    }

    pub fn points(&self) -> Vec<Point> {
        self.memory.lock().points.iter().cloned().collect()
    }

    /// Why it cannot do its work now, if it cannot.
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
