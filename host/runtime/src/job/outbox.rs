//! Holds the steps' output until a checkpoint takes it. Output for at-least-once sinks is written straight away.

use std::sync::Arc;

use bytes::Bytes;
use object_store::PutPayload;
use tidemill_core::connector::Sink;
use tidemill_core::error::Result;
use tidemill_core::plan::{Delivery, SinkPlan};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::metrics::Activity;
use tidemill_dataflow::step::Staged;
use tidemill_storage::{SinkRecord, Snapshot};

use super::Control;
use crate::staging::{Committing, StagingShare};

/// Smaller pieces of output are joined, so that slow input does not cost one write for each record.
const PART_BYTES_MIN: usize = 64 << 10;

pub(super) struct Outbox {
    sinks: Vec<Arc<dyn Sink>>,
    buffers: Vec<SinkBuffer>,
    control: Control,
    staged_bytes: usize,
    /// Set if the memory for staged output is shared with other jobs.
    share: Option<StagingShare>,
    has_results: bool,
    /// The watermark at the last call of `close_shuffles`.
    closed_at: Timestamp,
}

struct SinkBuffer {
    /// The record's `end` does not count `parts`.
    record: SinkRecord,
    parts: Vec<Vec<u8>>,
    is_shuffle: bool,
}

impl Outbox {
    pub fn new(
        sinks: Vec<Arc<dyn Sink>>,
        snapshot: &Snapshot,
        plans: &[SinkPlan],
        control: Control,
        share: Option<StagingShare>,
    ) -> Self {
        let buffer = |(index, record): (usize, &SinkRecord)| {
            let is_shuffle = plans.get(index).is_some_and(|plan| plan.shuffle_key.is_some());
            SinkBuffer { record: record.clone(), parts: Vec::new(), is_shuffle }
        };
        let buffers = snapshot.sinks.iter().enumerate().map(buffer).collect();
        Self { sinks, buffers, control, staged_bytes: 0, share, has_results: false, closed_at: snapshot.clocks.reached }
    }

    pub fn sinks(&self) -> &[Arc<dyn Sink>] {
        &self.sinks
    }

    /// Whether staged output has filled the job's `staging_bytes`, or else the memory that it shares.
    pub fn is_full(&self, staging_bytes: usize) -> bool {
        self.share.as_ref().map_or(self.staged_bytes > staging_bytes, |share| share.is_full(self.staged_bytes))
    }

    /// Whether some sink has staged as much as it wants in one checkpoint.
    pub fn has_full_sink(&self) -> bool {
        let is_full = |(buffer, sink): (&SinkBuffer, &Arc<dyn Sink>)| {
            let limit = sink.staged_bytes_max();
            limit < self.staged_bytes && limit < buffer.parts.iter().map(Vec::len).sum()
        };
        self.buffers.iter().zip(&self.sinks).any(is_full)
    }

    /// How many steps like the one that gave `output` would fill some sink. `None` if no sink with a limit got any.
    pub fn steps_to_fill(&self, output: &[Vec<Vec<u8>>]) -> Option<f64> {
        let sizes = output.iter().map(|parts| parts.iter().map(Vec::len).sum::<usize>());
        let limits = sizes.zip(self.sinks.iter().map(|sink| sink.staged_bytes_max()));
        let limited = limits.filter(|&(bytes, limit)| bytes > 0 && limit < usize::MAX);
        limited.map(|(bytes, limit)| limit as f64 / bytes as f64).reduce(f64::min)
    }

    /// Notes that the committer has added this many bytes of its own to the stream of dead letters.
    pub fn skip_dead_letters(&mut self, bytes: u64) {
        self.buffers.last_mut().expect("a job has a sink for its dead letters").record.end += bytes;
    }

    /// Stages output. `output` has some parts for each sink, in order.
    pub fn add(&mut self, output: Vec<Vec<Vec<u8>>>) {
        self.has_results |= output.iter().rev().skip(1).flatten().any(|lines| !lines.is_empty());
        let parts =
            output.into_iter().enumerate().flat_map(|(sink, parts)| parts.into_iter().map(move |it| (sink, it)));
        for (sink, lines) in parts.filter(|(_, lines)| !lines.is_empty()) {
            let buffer = &mut self.buffers[sink];
            self.staged_bytes += lines.len();
            match buffer.parts.last_mut() {
                Some(last) if last.len() < PART_BYTES_MIN && lines.len() < PART_BYTES_MIN => last.extend(lines),
                _ => buffer.parts.push(lines),
            }
        }
    }

    /// Writes to the sinks that do not wait for a checkpoint. A slow sink blocks the job here.
    pub fn release(&mut self) -> Result<()> {
        let buffers = self.buffers.iter_mut().zip(&self.sinks).enumerate();
        for (index, (buffer, sink)) in
            buffers.filter(|(_, (buffer, _))| buffer.record.delivery == Delivery::AtLeastOnce)
        {
            for lines in buffer.parts.drain(..) {
                let write = || self.control.outages.retry(|| sink.write(buffer.record.end, &lines));
                self.control.metrics.stepping.time(Activity::Sink(index), write)?;
                buffer.record.end += lines.len() as u64;
                self.staged_bytes -= lines.len();
            }
        }
        Ok(())
    }

    pub fn discard(&mut self) {
        self.buffers.iter_mut().for_each(|buffer| buffer.parts.clear());
        self.staged_bytes = 0;
        self.has_results = false;
    }

    /// Whether any output other than dead letters has been added since the last checkpoint.
    pub fn has_results(&self) -> bool {
        self.has_results
    }

    /// Whether some later stage has yet to hear that the job has caught up at this watermark.
    pub fn is_awaited(&self, watermark: Timestamp) -> bool {
        self.buffers
            .iter()
            .any(|buffer| buffer.is_shuffle && (!buffer.record.is_caught_up || watermark > self.closed_at))
    }

    /// Ends each shuffle's staged output. If the job has caught up, appends the watermark.
    pub fn close_shuffles(&mut self, watermark: Timestamp, is_caught_up: bool) {
        let has_risen = std::mem::replace(&mut self.closed_at, watermark) < watermark;
        let has_update =
            |buffer: &&mut SinkBuffer| has_risen || !buffer.record.is_caught_up || !buffer.parts.is_empty();
        for buffer in self.buffers.iter_mut().filter(|buffer| buffer.is_shuffle).filter(has_update) {
            buffer.record.is_caught_up = is_caught_up;
            if is_caught_up {
                Staged { watermark, record: None, is_caught_up }.write(buffer.parts.push_mut(Vec::new()));
            }
        }
    }

    /// Call this just before `take`, and keep the result until the lines are published.
    pub fn begin_commit(&self) -> Option<Committing> {
        self.share.as_ref().map(|share| share.begin_commit(self.staged_bytes))
    }

    /// Takes the staged lines. Returns each sink's record as it will be once they are published, and the lines.
    pub fn take(&mut self) -> (Vec<SinkRecord>, Vec<PutPayload>) {
        self.staged_bytes = 0;
        self.has_results = false;
        let take = |buffer: &mut SinkBuffer| {
            let lines: PutPayload = buffer.parts.drain(..).map(Bytes::from).collect();
            buffer.record.end += lines.content_length() as u64;
            (buffer.record.clone(), lines)
        };
        self.buffers.iter_mut().map(take).unzip()
    }
}
