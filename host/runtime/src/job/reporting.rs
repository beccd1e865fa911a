//! Copies the job's progress and metrics to where other threads can read them.

use std::time::Duration;

use rayon::ThreadPool;
use tidemill_core::connector::Position;
use tidemill_dataflow::state::ShardState;
use tidemill_dataflow::step::Dataflow;
use tidemill_storage::Snapshot;

use super::background::Background;
use super::memory::total;
use super::{Control, Progress, records};
use crate::metrics::Sample;
use crate::source_reader::Sources;

/// The time that steps have taken, and the part of it in which workers ran in parallel.
#[derive(Default)]
pub(super) struct StepTimes {
    total: Duration,
    parallel: Duration,
}

impl StepTimes {
    pub fn add(&mut self, total: Duration, parallel: Duration) {
        self.total += total;
        self.parallel += parallel;
    }

    pub fn log(&self) {
        let serial = self.total.saturating_sub(self.parallel);
        tracing::debug!(target: crate::LOG_TARGET, "steps ended stepping_micros={} serial_micros={}", self.total.as_micros(), serial.as_micros());
    }
}

/// Resets the progress for a run that resumes from `snapshot`.
pub(super) fn report_start(control: &Control, snapshot: &Snapshot, sources: &Sources) {
    let ends = sources.partitions.iter().map(|opened| opened.found.end);
    let bytes_total = ends.sum::<Option<_>>().filter(|_| sources.watchers.is_empty());
    *control.progress.lock() = Progress { resumed_at: snapshot.totals, bytes_total, ..Progress::default() };
}

pub(super) fn report_progress(control: &Control, dataflow: &Dataflow, background: &Background) {
    let mut progress = control.progress.lock();
    progress.totals = dataflow.totals;
    progress.needed_delay = dataflow.needed_delay;
    progress.watermark = dataflow.clocks.reached;
    (progress.checkpoint, progress.committed) = background.last_commit();
}

/// Publishes a sample of the metrics. Takes the keys that the operators have sampled since the last one.
pub(super) fn publish_sample(control: &Control, dataflow: &mut Dataflow, snapshot: &Snapshot, pool: &ThreadPool) {
    let is_cache_full = total(dataflow, ShardState::bytes) > dataflow.budget.cache_bytes / 2;
    let mut operators = snapshot.operators.clone();
    records::update_operators(&mut operators, dataflow);
    let sample = Sample {
        graph: dataflow.graph.clone(),
        workers: pool.current_num_threads(),
        is_cache_full,
        totals: dataflow.totals,
        clocks: dataflow.clocks,
        counters: dataflow.counters.clone(),
        progress: dataflow
            .partitions
            .iter()
            .map(|partition| (partition.position.as_ref().map_or(0, Position::progress), partition.greatest_time))
            .collect(),
        operators,
    };
    control.progress.lock().bytes_done = sample.progress.iter().map(|(progress, _)| progress).sum();
    let keys = dataflow.operators.iter_mut().map(|operator| std::mem::take(&mut operator.sampling.keys));
    control.metrics.publish_sample(sample, keys);
}
