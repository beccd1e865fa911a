//! Histograms of how long steps and checkpoints take.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts};

const STEP_SECONDS: [f64; 11] = [0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0];
const CHECKPOINT_SECONDS: [f64; 13] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

pub struct Durations {
    steps: Histogram,
    checkpoints: Histogram,
}

impl Default for Durations {
    fn default() -> Self {
        let histogram = |name: &str, help: &str, buckets: &[f64]| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets.into())).expect("the options are fixed")
        };
        Self {
            steps: histogram("tidemill_step_seconds", "How long each step took", &STEP_SECONDS),
            checkpoints: histogram("tidemill_checkpoint_seconds", "How long each checkpoint took", &CHECKPOINT_SECONDS),
        }
    }
}

impl Durations {
    pub(crate) fn step(&self, took: Duration) {
        self.steps.observe(took.as_secs_f64());
    }

    pub(crate) fn checkpoint(&self, took: Duration) {
        self.checkpoints.observe(took.as_secs_f64());
    }

    /// The histograms, with no labels.
    pub fn collect(&self) -> Vec<MetricFamily> {
        [&self.steps, &self.checkpoints].into_iter().flat_map(Histogram::collect).collect()
    }
}
