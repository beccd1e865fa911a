//! Holds a job's metrics where another thread can read them, even while the job is stuck.
#![expect(clippy::disallowed_methods, reason = "measurements bear on no result")]

mod durations;
mod holds;
mod state_sizes;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::durations::Durations;
pub use self::holds::{HOLDERS_MAX, HoldCause, Holder, Holds};
pub use self::state_sizes::{Size, StateSizes};
use tidemill_core::connector::{Lag, Locator, Retained};
use tidemill_core::record::DeadLetter;
use tidemill_core::store::StateStore;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::metrics::{Counters, Counts, KeySample, Stopwatch, Times};
use tidemill_dataflow::step::{Clocks, Totals};
use tidemill_storage::{CheckpointId, Manifest, OperatorRecord};

/// How many checkpoints and dead letters are remembered.
pub const RECENT_MAX: usize = 20;
/// A sample copies every partition's position, so a busy job takes one no more often than this.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Metrics {
    /// Where the time goes in the job's loop, and in the thread that commits its checkpoints.
    pub(crate) stepping: Stopwatch,
    pub(crate) committing: Stopwatch,
    pub durations: Durations,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    phase: Phase,
    sample: Option<(Instant, Arc<Sample>)>,
    store: Option<Weak<dyn StateStore>>,
    /// By partition index. `None` for a partition that has gone.
    partitions: Vec<Option<KnownPartition>>,
    holds: Holds,
    trial_ends: Option<Instant>,
    keys: Vec<KeySample>,
    checkpoints: VecDeque<CheckpointReport>,
    checkpoints_taken: u64,
    checkpoint_began: Option<Instant>,
    dead_letters: VecDeque<serde_json::Value>,
}

#[derive(Clone)]
struct KnownPartition {
    source: usize,
    locator: Locator,
    lag: Lag,
    retained: Option<Retained>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Starting,
    Running,
    Stopped,
    Finished,
}

/// A sample of the job, taken between two steps.
pub struct Sample {
    pub graph: Arc<Graph>,
    pub workers: usize,
    /// While the cache is not full, a key that is not in memory is either new or has not been seen since the start.
    pub is_cache_full: bool,
    pub totals: Totals,
    pub clocks: Clocks,
    pub counters: Counters,
    pub operators: Vec<OperatorRecord>,
    /// For each partition, its position's progress and the greatest time read from it.
    pub(crate) progress: Vec<(u64, Timestamp)>,
}

impl Sample {
    /// An operator's rank may differ from one sample to the next, if a swap came between them.
    pub fn rank_of(&self, operator: &str) -> Option<usize> {
        self.operators.iter().position(|record| record.name == operator)
    }

    pub fn operator_counts(&self, operator: &str) -> Option<Counts> {
        Some(self.counters.operators[self.rank_of(operator)?])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointReport {
    pub id: CheckpointId,
    pub taken_at: Timestamp,
    pub bytes: u64,
    /// The duration and the upload size are known only to the process that took the checkpoint.
    pub duration_seconds: Option<f64>,
    pub uploaded_bytes: Option<u64>,
}

impl CheckpointReport {
    pub fn of(manifest: &Manifest) -> Self {
        let bytes = manifest.snapshot.objects().map(|object| object.bytes).sum();
        Self { id: manifest.id, taken_at: manifest.taken_at, bytes, duration_seconds: None, uploaded_bytes: None }
    }
}

/// All of the metrics at one moment.
pub struct Reading {
    pub at: Instant,
    pub phase: Phase,
    /// `None` until the job has started.
    pub sample: Option<Arc<Sample>>,
    pub stepping: Times,
    pub committing: Times,
    pub partitions: Vec<PartitionReading>,
    pub holds: Holds,
    /// The time left in the trial of a changed configuration, if there is one.
    pub trial_left: Option<Duration>,
    /// Each operator's sampled keys, since the last reading that took them.
    pub keys: Vec<KeySample>,
    /// The most recent checkpoints, oldest first.
    pub checkpoints: Vec<CheckpointReport>,
    pub checkpoints_taken: u64,
    pub checkpoint_running: Option<Duration>,
}

pub struct PartitionReading {
    pub index: usize,
    pub source: usize,
    pub locator: Locator,
    pub greatest_time: Timestamp,
    pub lag: Option<u64>,
    pub retained_bytes: Option<u64>,
}

impl Latest {
    fn trial_left(&self) -> Option<Duration> {
        self.trial_ends.map(|ends| ends.saturating_duration_since(Instant::now()))
    }
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    if recent.len() == RECENT_MAX {
        recent.pop_front();
    }
    recent.push_back(item);
}

impl Metrics {
    pub fn phase(&self) -> Phase {
        self.latest.lock().phase
    }

    /// With `takes_keys`, the reading takes the sampled keys, and sampling starts afresh.
    pub fn read(&self, takes_keys: bool) -> Reading {
        let mut latest = self.latest.lock();
        let sample = latest.sample.as_ref().map(|(_, sample)| sample.clone());
        let partitions = latest.partitions.clone();
        let mut reading = Reading {
            at: Instant::now(),
            phase: latest.phase,
            stepping: self.stepping.read(),
            committing: self.committing.read(),
            partitions: Vec::new(),
            holds: latest.holds.clone(),
            trial_left: latest.trial_left(),
            keys: if takes_keys { std::mem::take(&mut latest.keys) } else { Vec::new() },
            checkpoints: latest.checkpoints.iter().cloned().collect(),
            checkpoints_taken: latest.checkpoints_taken,
            checkpoint_running: latest.checkpoint_began.map(|began| began.elapsed()),
            sample: sample.clone(),
        };
        // Finding a lag may take a system call, which the job must not wait for.
        drop(latest);
        let progress = sample.iter().flat_map(|sample| &sample.progress);
        for (index, (known, &(progress, greatest_time))) in partitions.into_iter().zip(progress).enumerate() {
            let read = |KnownPartition { source, locator, lag, retained }| PartitionReading {
                index,
                source,
                locator,
                greatest_time,
                lag: lag(progress),
                retained_bytes: retained.and_then(|retained| retained()),
            };
            reading.partitions.extend(known.map(read));
        }
        reading
    }

    /// The most recent checkpoints and dead letters, newest first.
    pub fn recent(&self) -> (Vec<CheckpointReport>, Vec<serde_json::Value>) {
        let latest = self.latest.lock();
        (latest.checkpoints.iter().rev().cloned().collect(), latest.dead_letters.iter().rev().cloned().collect())
    }

    /// Estimates the state sizes, on the caller's thread. `None` if the store cannot be read now.
    pub fn state_sizes(&self) -> Option<StateSizes> {
        let latest = self.latest.lock();
        let store = latest.store.as_ref()?.upgrade()?;
        let sample = latest.sample.as_ref()?.1.clone();
        drop(latest);
        StateSizes::take(&*store, &sample).ok()
    }

    pub(crate) fn begin(&self, store: &Arc<dyn StateStore>, last: &Manifest) {
        let mut latest = self.latest.lock();
        latest.store = Some(Arc::downgrade(store));
        latest.checkpoints.push_back(CheckpointReport::of(last));
    }

    pub(crate) fn set_phase(&self, phase: Phase) {
        self.latest.lock().phase = phase;
    }

    pub(crate) fn is_sample_due(&self) -> bool {
        self.latest.lock().sample.as_ref().is_none_or(|(at, _)| at.elapsed() >= SAMPLE_INTERVAL)
    }

    pub(crate) fn publish_sample(&self, sample: Sample, keys: impl Iterator<Item = KeySample>) {
        let mut latest = self.latest.lock();
        // Keys are listed by rank, and a swap may change the ranks.
        if latest.sample.as_ref().is_some_and(|(_, last)| !Arc::ptr_eq(&last.graph, &sample.graph)) {
            latest.keys.clear();
        }
        latest.keys.resize_with(sample.operators.len(), KeySample::default);
        latest.keys.iter_mut().zip(keys).for_each(|(all, more)| all.merge(&more));
        latest.sample = Some((Instant::now(), Arc::new(sample)));
    }

    pub(crate) fn add_partition(
        &self,
        index: usize,
        source: usize,
        locator: Locator,
        lag: Lag,
        retained: Option<Retained>,
    ) {
        let partitions = &mut self.latest.lock().partitions;
        partitions.resize(partitions.len().max(index + 1), None);
        partitions[index] = Some(KnownPartition { source, locator, lag, retained });
    }

    pub(crate) fn forget_partition(&self, index: usize) {
        self.latest.lock().partitions[index] = None;
    }

    pub(crate) fn set_holds(&self, holds: Holds) {
        self.latest.lock().holds = holds;
    }

    pub(crate) fn set_trial(&self, length: Option<Duration>) {
        const LENGTH_MAX: Duration = Duration::from_secs(u32::MAX as u64);
        self.latest.lock().trial_ends = length.map(|length| Instant::now() + length.min(LENGTH_MAX));
    }

    pub fn trial_left(&self) -> Option<Duration> {
        self.latest.lock().trial_left()
    }

    pub(crate) fn note_dead_letters<'a>(&self, letters: impl ExactSizeIterator<Item = &'a DeadLetter>, at: Timestamp) {
        let older = letters.len().saturating_sub(RECENT_MAX);
        letters.skip(older).for_each(|letter| remember(&mut self.latest.lock().dead_letters, letter.glimpse(at)));
    }

    pub(crate) fn checkpoint_begun(&self) {
        self.latest.lock().checkpoint_began = Some(Instant::now());
    }

    pub(crate) fn checkpoint_done(&self, manifest: &Manifest, uploaded_bytes: u64) {
        let mut latest = self.latest.lock();
        let took = latest.checkpoint_began.take().map(|began| began.elapsed());
        took.inspect(|took| self.durations.checkpoint(*took));
        let report = CheckpointReport {
            duration_seconds: took.map(|took| took.as_secs_f64()),
            uploaded_bytes: Some(uploaded_bytes),
            ..CheckpointReport::of(manifest)
        };
        remember(&mut latest.checkpoints, report);
        latest.checkpoints_taken += 1;
    }
}
