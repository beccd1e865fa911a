//! Holds the steps' output until a checkpoint takes it, or writes it at once where that is wanted.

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

/// Smaller pieces are gathered, so that slow input does not cost a write for each record.
const PART_BYTES_MIN: usize = 64 << 10;

pub(super) struct Outbox {
    sinks: Vec<Arc<dyn Sink>>,
    trays: Vec<Tray>,
    control: Control,
    staged_bytes: usize,
    has_results: bool,
    /// The watermark when the relays were last closed.
    closed_at: Timestamp,
}

struct Tray {
    /// Its `end` does not count `parts`.
    record: SinkRecord,
    parts: Vec<Vec<u8>>,
    is_shuffle: bool,
}

impl Outbox {
    pub fn new(sinks: Vec<Arc<dyn Sink>>, snapshot: &Snapshot, plans: &[SinkPlan], control: Control) -> Self {
        let tray = |(index, record): (usize, &SinkRecord)| {
            let is_shuffle = plans.get(index).is_some_and(|plan| plan.shuffle_key.is_some());
            Tray { record: record.clone(), parts: Vec::new(), is_shuffle }
        };
        let trays = snapshot.sinks.iter().enumerate().map(tray).collect();
        Self { sinks, trays, control, staged_bytes: 0, has_results: false, closed_at: snapshot.clocks.reached }
    }

    pub fn sinks(&self) -> &[Arc<dyn Sink>] {
        &self.sinks
    }

    pub fn staged_bytes(&self) -> usize {
        self.staged_bytes
    }

    /// Takes lines for each sink.
    pub fn add(&mut self, output: Vec<Vec<u8>>) {
        self.has_results |= output.iter().rev().skip(1).any(|lines| !lines.is_empty());
        for (tray, lines) in self.trays.iter_mut().zip(output).filter(|(_, lines)| !lines.is_empty()) {
            self.staged_bytes += lines.len();
            match tray.parts.last_mut() {
                Some(last) if last.len() < PART_BYTES_MIN && lines.len() < PART_BYTES_MIN => last.extend(lines),
                _ => tray.parts.push(lines),
            }
        }
    }

    /// Writes to the sinks that do not wait for a checkpoint. A slow one holds the job up here.
    pub fn release(&mut self) -> Result<()> {
        let trays = self.trays.iter_mut().zip(&self.sinks).enumerate();
        for (index, (tray, sink)) in trays.filter(|(_, (tray, _))| tray.record.delivery == Delivery::AtLeastOnce) {
            for lines in tray.parts.drain(..) {
                let write = || self.control.outages.retry(|| sink.write(tray.record.end, &lines));
                self.control.metrics.stepping.time(Activity::Sink(index), write)?;
                tray.record.end += lines.len() as u64;
                self.staged_bytes -= lines.len();
            }
        }
        Ok(())
    }

    pub fn discard(&mut self) {
        self.trays.iter_mut().for_each(|tray| tray.parts.clear());
        self.staged_bytes = 0;
        self.has_results = false;
    }

    /// Whether anything but dead letters has come since the last checkpoint.
    pub fn has_results(&self) -> bool {
        self.has_results
    }

    /// Whether some later stage has yet to hear that the job has caught up at this watermark.
    pub fn is_awaited(&self, watermark: Timestamp) -> bool {
        self.trays.iter().any(|tray| tray.is_shuffle && (!tray.record.is_caught_up || watermark > self.closed_at))
    }

    /// Ends what each relay has staged, with the watermark if the job has caught up.
    pub fn close_shuffles(&mut self, watermark: Timestamp, is_caught_up: bool) {
        let has_risen = std::mem::replace(&mut self.closed_at, watermark) < watermark;
        let has_news = |tray: &&mut Tray| has_risen || !tray.record.is_caught_up || !tray.parts.is_empty();
        for tray in self.trays.iter_mut().filter(|tray| tray.is_shuffle).filter(has_news) {
            tray.record.is_caught_up = is_caught_up;
            if is_caught_up {
                Staged { watermark, record: None, is_caught_up }.write(tray.parts.push_mut(Vec::new()));
            }
        }
    }

    /// Gives each sink's record as it will be once its lines are published, and those lines.
    pub fn take(&mut self) -> (Vec<SinkRecord>, Vec<PutPayload>) {
        self.staged_bytes = 0;
        self.has_results = false;
        let take = |tray: &mut Tray| {
            let lines: PutPayload = tray.parts.drain(..).map(Bytes::from).collect();
            tray.record.end += lines.content_length() as u64;
            (tray.record.clone(), lines)
        };
        self.trays.iter_mut().map(take).unzip()
    }
}
