//! Holds the steps' output until a checkpoint takes it, or writes it at once where that is wanted.

use std::sync::Arc;

use bytes::Bytes;
use object_store::PutPayload;

use super::Control;
use crate::checkpoint::SinkRecord;
use crate::connector::Sink;
use crate::error::Result;
use crate::meters::Activity;
use crate::plan::Delivery;

/// Smaller pieces are gathered, so that slow input does not cost a write for each record.
const PART_BYTES_MIN: usize = 64 << 10;

pub(super) struct Outbox {
    pub sinks: Vec<Arc<dyn Sink>>,
    trays: Vec<Tray>,
    control: Control,
    staged_bytes: usize,
    has_results: bool,
}

struct Tray {
    /// Its `end` does not count `parts`.
    record: SinkRecord,
    parts: Vec<Vec<u8>>,
}

impl Outbox {
    pub fn new(sinks: Vec<Arc<dyn Sink>>, records: &[SinkRecord], control: Control) -> Self {
        let trays = records.iter().map(|record| Tray { record: record.clone(), parts: Vec::new() }).collect();
        Self { sinks, trays, control, staged_bytes: 0, has_results: false }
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
                self.control.meters.stepping.time(Activity::Sink(index), write)?;
                tray.record.end += lines.len() as u64;
                self.staged_bytes -= lines.len();
            }
        }
        Ok(())
    }

    pub fn discard(&mut self) {
        self.trays.iter_mut().for_each(|tray| tray.parts.clear());
        (self.staged_bytes, self.has_results) = (0, false);
    }

    /// Whether anything but dead letters has come since the last checkpoint.
    pub fn has_results(&self) -> bool {
        self.has_results
    }

    /// Gives each sink's record as it will be once its lines are published, and those lines.
    pub fn take(&mut self) -> (Vec<SinkRecord>, Vec<PutPayload>) {
        (self.staged_bytes, self.has_results) = (0, false);
        let take = |tray: &mut Tray| {
            let lines: PutPayload = tray.parts.drain(..).map(Bytes::from).collect();
            tray.record.end += lines.content_length() as u64;
            (tray.record.clone(), lines)
        };
        self.trays.iter_mut().map(take).unzip()
    }
}
