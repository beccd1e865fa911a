//! Watches a running job from a thread of its own, so that a job that is stuck can still say why.

mod diagnose;
mod growth;
mod report;
pub mod status;
pub mod text;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use tidemill_engine::job::Control;
use tidemill_engine::meters::{Census, Phase, Reading};

use self::growth::Growth;
pub use self::report::of_stopped;
use self::status::{Kind, Point, Status};

const TICK: Duration = Duration::from_secs(1);
/// Rates, shares and diagnoses look back over this many ticks.
const WINDOW_TICKS: usize = 5;
const CHART_POINTS: usize = 900;
/// Counting state rests this many times as long as it took, so it costs half a percent of a core.
const CENSUS_REST: u32 = 200;

pub struct Observer {
    pub control: Control,
    pub home: PathBuf,
    job: String,
    began: Instant,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The oldest first.
    readings: VecDeque<Reading>,
    points: VecDeque<Point>,
    census: Census,
    /// By operator and state.
    growth: BTreeMap<(String, String), Growth>,
}

/// Stops the thread when it is dropped, so that nothing reads the state store as the process exits.
pub struct Watching(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Watching {
    fn drop(&mut self) {
        drop(self.0.take().map(|(stop, thread)| (drop(stop), thread.join())));
    }
}

impl Observer {
    pub fn new(job: &str, home: PathBuf, control: Control) -> Arc<Self> {
        Arc::new(Self { control, home, job: job.into(), began: Instant::now(), memory: Mutex::default() })
    }

    pub fn watch(self: &Arc<Self>) -> Watching {
        let ((stop, stopped), observer) = (bounded::<()>(0), self.clone());
        observer.memory.lock().readings.push_back(observer.control.meters.read(true));
        let thread = thread::spawn(move || {
            let (mut next_census, mut told) = (Instant::now(), BTreeSet::new());
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                if began >= next_census {
                    observer.count_state();
                    next_census = began + began.elapsed() * CENSUS_REST;
                }
                told = log_changes(&observer.tick(), &told);
            }
        });
        Watching(Some((stop, thread)))
    }

    fn count_state(&self) {
        let Some(census) = self.control.meters.census() else { return };
        let (mut memory, at) = (self.memory.lock(), self.began.elapsed());
        let mut growth = std::mem::take(&mut memory.growth);
        for (name, size) in &census.states {
            let mut history = growth.remove(name).unwrap_or_default();
            history.add(at, *size);
            memory.growth.insert(name.clone(), history);
        }
        memory.census = census;
    }

    fn tick(&self) -> Status {
        let reading = self.control.meters.read(true);
        let mut memory = self.memory.lock();
        let status = self.report(&reading, &memory);
        memory.readings.push_back(reading);
        memory.points.push_back(Point::of(&status));
        let (readings, points) = (memory.readings.len(), memory.points.len());
        memory.readings.drain(..readings.saturating_sub(WINDOW_TICKS));
        memory.points.drain(..points.saturating_sub(CHART_POINTS));
        status
    }

    pub fn status(&self) -> Status {
        self.report(&self.control.meters.read(false), &self.memory.lock())
    }

    pub fn points(&self) -> Vec<Point> {
        self.memory.lock().points.iter().cloned().collect()
    }

    /// Why it cannot do its work now, if it cannot.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match self.control.meters.phase() {
            Phase::Running => {
                (!self.control.outages.list().is_empty()).then_some("a service that it needs is unavailable")
            }
            Phase::Starting => Some("starting"),
            Phase::Stopped | Phase::Finished => Some("stopped"),
        }
    }
}

type Told = BTreeSet<(Kind, String, String)>;

/// Logs each finding once as it begins, and once as it ends. Outages have lines of their own.
fn log_changes(status: &Status, told: &Told) -> Told {
    let mut now = Told::new();
    for finding in status.findings.iter().filter(|finding| finding.kind != Kind::Outage) {
        let key = (finding.kind, finding.part.clone(), finding.name.clone());
        if now.insert(key.clone()) && !told.contains(&key) {
            tracing::warn!(
                finding = finding.kind.name(),
                part = finding.part,
                name = finding.name,
                "{}",
                finding.message
            );
        }
    }
    for (kind, part, name) in told.difference(&now) {
        tracing::info!("{part} `{name}`: no longer {}", text::condition(*kind));
    }
    now
}
