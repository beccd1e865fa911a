//! A shuffle's sending end: splits a checkpoint's staged stream into messages, and sends them.

use std::sync::Arc;

use bytes::Bytes;
use object_store::PutPayload;
use tidemill_core::connector::{Held, Rejections, Sink};
use tidemill_core::error::{At, Result};
use tidemill_core::task::Task;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::step::{ShuffledRecord, Staged};

use super::Bundler;
use super::message::{self, Entry, FORMAT, MESSAGE_BYTES, ShuffleMessage};

/// The sink of a shuffle. It needs no transaction, since receivers drop messages that they already have.
pub struct ShuffleSink {
    pub bundler: Arc<Bundler>,
    pub task: Task,
}

/// A shuffle message that is being built.
struct MessageBuilder {
    start: u64,
    watermark: Timestamp,
    entries: Vec<u8>,
}

impl MessageBuilder {
    fn from(start: u64) -> Self {
        Self { start, watermark: Timestamp::NONE, entries: Vec::new() }
    }

    fn add(&mut self, watermark: Timestamp, record: Option<ShuffledRecord<'_>>) {
        let before = self.watermark;
        self.watermark = before.max(watermark);
        if record.is_some() || self.watermark > before {
            let entry: Entry<'_> = (self.watermark.0.abs_diff(before.0), record);
            message::write(&entry, &mut self.entries);
        }
    }

    fn close(&mut self, (sender, publish): (u32, u64), end: u64, is_caught_up: bool) -> Vec<u8> {
        let Self { start, entries, .. } = std::mem::replace(self, Self::from(end));
        let mut bytes = Vec::new();
        message::write(
            &ShuffleMessage { format: FORMAT, sender, range: start..end, publish, is_caught_up, entries: &entries },
            &mut bytes,
        );
        bytes
    }
}

impl Sink for ShuffleSink {
    fn held(&self) -> Result<Held> {
        Ok(Held::AtLeast(0))
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<()> {
        unreachable!("a shuffle is exactly once")
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Sends every task a final message, so that each knows how far the stream has got.
    fn publish(&self, offset: u64, staged: &PutPayload, _: &mut Rejections) -> Result<()> {
        let staged = Bytes::from(staged.clone());
        let Task { number, count } = self.task;
        let mut builders: Vec<_> = (0..count).map(|_| MessageBuilder::from(offset)).collect();
        let mut is_caught_up = false;
        self.bundler.writer().deliver(&mut |send| {
            // An entry takes several bytes, so numbering the entries gives positions within the stream's byte range.
            for (position, entry) in (offset + 1..).zip(message::read_all::<Staged<'_>>(&staged)) {
                let entry = entry.at("the records staged for other tasks")?;
                let (to, mut record) = entry.record.map_or((0..count, None), |(to, record)| (to..to + 1, Some(record)));
                for to in to {
                    let builder = &mut builders[to as usize];
                    builder.add(entry.watermark, record.take());
                    if builder.entries.len() >= MESSAGE_BYTES {
                        send(to, &builder.close((number, offset), position, false))?;
                    }
                }
                is_caught_up = entry.is_caught_up;
            }
            Ok(())
        })?;
        let end = offset + staged.len() as u64;
        let last = builders.iter_mut().map(|builder| builder.close((number, offset), end, is_caught_up));
        self.bundler.deliver_to_all(last.collect())
    }

    fn reset(&self) -> Result<()> {
        Ok(())
    }
}
