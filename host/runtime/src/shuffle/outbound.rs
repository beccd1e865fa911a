//! A relay's sending end: cuts a checkpoint's staged stream into parcels, and posts them.

use bytes::Bytes;
use object_store::PutPayload;
use tidemill_core::connector::{Held, ShuffleWriter, Sink};
use tidemill_core::error::{At, Result};
use tidemill_core::task::Task;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::step::{ShuffledRecord, Staged};

use super::message::{self, Entry, FORMAT, ShuffleMessage};

/// A repeated publish must cut in the same places, even in a later release.
const MESSAGE_BYTES: usize = 64 << 10;

/// It needs no transaction, since receivers drop what they already have.
pub struct ShuffleSink {
    pub post: Box<dyn ShuffleWriter>,
    pub task: Task,
}

/// A parcel in the making.
struct Packing {
    start: u64,
    watermark: Timestamp,
    entries: Vec<u8>,
}

impl Packing {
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
            &ShuffleMessage { format: FORMAT, sender, stretch: start..end, publish, is_caught_up, entries: &entries },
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
        unreachable!("a relay is exactly once")
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Every task gets a last parcel, so that each knows how far the stream has got.
    fn publish(&self, offset: u64, staged: &PutPayload) -> Result<()> {
        let staged = Bytes::from(staged.clone());
        let Task { number, count } = self.task;
        self.post.deliver(&mut |send| {
            let mut packings: Vec<_> = (0..count).map(|_| Packing::from(offset)).collect();
            let mut is_caught_up = false;
            // An entry has several bytes, so counting them gives places that lie within the stream's.
            for (place, entry) in (offset + 1..).zip(message::read_all::<Staged<'_>>(&staged)) {
                let entry = entry.at("the records staged for other tasks")?;
                let (to, mut record) = entry.record.map_or((0..count, None), |(to, record)| (to..to + 1, Some(record)));
                for to in to {
                    let packing = &mut packings[to as usize];
                    packing.add(entry.watermark, record.take());
                    if packing.entries.len() >= MESSAGE_BYTES {
                        send(to, &packing.close((number, offset), place, false))?;
                    }
                }
                is_caught_up = entry.is_caught_up;
            }
            let end = offset + staged.len() as u64;
            (0..)
                .zip(&mut packings)
                .try_for_each(|(to, packing)| send(to, &packing.close((number, offset), end, is_caught_up)))
        })
    }

    fn reset(&self) -> Result<()> {
        Ok(())
    }
}
