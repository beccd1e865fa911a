//! Fetches many partitions through one librdkafka queue, and sorts their messages into a backlog for each.
//!
//! librdkafka unpacks whole batches, so a queue for each partition can take megabytes however small the fetch size. A
//! single queue holds only one fetch from each broker. A partition whose backlog is full is paused; librdkafka then
//! drops its queued messages, and fetches them again later.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset};
use tidemill_core::Result;
use tidemill_core::error::At;
use zstd::bulk::Compressor;

use super::super::client::{Consumer, offset_list};
use super::backlog::{Backlog, Unpacked};
use super::{Event, Incoming, Polled};

/// A seek waits up to this long for the pool's thread.
const POLL_WAIT: Duration = Duration::from_millis(20);
/// zstd's fastest usual level.
const COMPRESSION_LEVEL: i32 = 1;

pub struct Pool {
    consumer: Arc<Consumer>,
    /// The size at which a backlog is full. It may grow to twice this, so that the rest of a batch is seldom dropped.
    inbox_bytes: usize,
    with_headers: bool,
    slots: Mutex<BTreeMap<i32, Arc<Mutex<Slot>>>>,
    /// Held from a poll until its message is stored, so that no message from before a seek comes after it.
    sorting: Mutex<()>,
}

#[derive(Default)]
struct Slot {
    backlog: Backlog,
    /// Delivered once the backlog is empty.
    event: Option<Event>,
    is_paused: bool,
    /// Whether the slot accepts no more messages until a seek.
    is_halted: bool,
}

impl Pool {
    pub fn start(consumer: Arc<Consumer>, inbox_bytes: usize, with_headers: bool) -> Result<Arc<Self>> {
        let pool =
            Arc::new(Self { consumer, inbox_bytes, with_headers, slots: Mutex::default(), sorting: Mutex::default() });
        let compressor = Compressor::new(COMPRESSION_LEVEL).at("a new compressor")?;
        let weak = Arc::downgrade(&pool);
        thread::Builder::new()
            .name("kafka-pool".into())
            .spawn(move || sort_all(&weak, compressor))
            .at("a new thread")?;
        Ok(pool)
    }

    pub fn add(self: &Arc<Self>, partition: i32) -> BacklogReader {
        let slot = self.slots.lock().entry(partition).or_default().clone();
        BacklogReader { pool: self.clone(), slot, partition, unpacked: Unpacked::default() }
    }

    fn slot(&self, partition: i32) -> Arc<Mutex<Slot>> {
        self.slots.lock()[&partition].clone()
    }

    /// Handles the next item in the queue. Returns its partition, if it is a message.
    fn sort_one(&self, compressor: &mut Compressor<'_>) -> Option<i32> {
        let _sorting = self.sorting.lock();
        let message = match self.consumer.poll(POLL_WAIT)? {
            Ok(message) => message,
            Err(error) => {
                self.announce(&error);
                return None;
            }
        };
        let partition = message.partition();
        let slot = self.slot(message.partition());
        let mut slot = slot.lock();
        if !slot.is_halted {
            slot.event = None;
            slot.backlog.push(&Incoming::of(&message, self.with_headers), self.inbox_bytes / 2, compressor);
        }
        if slot.backlog.bytes() >= 2 * self.inbox_bytes {
            self.set_paused(partition, &mut slot, true);
        }
        Some(partition)
    }

    fn announce(&self, error: &KafkaError) {
        let Some(event) = Event::of(error, self.consumer.context()) else { return };
        if let KafkaError::PartitionEOF(partition) = error {
            let slot = self.slot(*partition);
            let mut slot = slot.lock();
            if !slot.is_halted {
                slot.event = Some(event);
            }
            return;
        }
        // `rdkafka` does not say which partition any other error is about, so every partition gets the event.
        let event = match (event, error.rdkafka_error_code()) {
            (Event::OutOfRange, code) if code != Some(Code::LogTruncation) => Event::MaybeOutOfRange,
            (event, _) => event,
        };
        for (partition, slot) in self.slots.lock().iter() {
            let mut slot = slot.lock();
            if !slot.is_halted || !matches!(event, Event::MaybeOutOfRange) {
                slot.event = Some(event.clone());
            }
            slot.is_halted = true;
            self.set_paused(*partition, &mut slot, true);
        }
    }

    fn pause_if_full(&self, partition: i32) {
        let slot = self.slot(partition);
        let mut slot = slot.lock();
        if slot.backlog.bytes() >= self.inbox_bytes {
            self.set_paused(partition, &mut slot, true);
        }
    }

    /// librdkafka resumes after the last message that was polled.
    fn set_paused(&self, partition: i32, slot: &mut Slot, is_paused: bool) {
        if slot.is_paused == is_paused {
            return;
        }
        let list = offset_list(&self.consumer.context().topic, [(partition, Offset::Invalid)]);
        match if is_paused { self.consumer.pause(&list) } else { self.consumer.resume(&list) } {
            Ok(()) => slot.is_paused = is_paused,
            Err(error) => tracing::debug!("partition {partition} will be paused or resumed later: {error}"),
        }
    }
}

fn sort_all(pool: &Weak<Pool>, mut compressor: Compressor<'_>) {
    let mut previous = None;
    while let Some(pool) = pool.upgrade() {
        let partition = pool.sort_one(&mut compressor);
        // One partition's messages are contiguous within a fetch, so pausing at their end drops nothing.
        if let Some(ended) = previous.filter(|_| previous != partition) {
            pool.pause_if_full(ended);
        }
        previous = partition;
    }
}

/// The reader's end of one partition's backlog.
pub struct BacklogReader {
    pool: Arc<Pool>,
    slot: Arc<Mutex<Slot>>,
    partition: i32,
    unpacked: Unpacked,
}

impl BacklogReader {
    pub fn poll(&mut self, take: impl FnOnce(&Incoming<'_>) -> Result<()>) -> Result<Polled> {
        if self.unpacked.is_empty() {
            let mut slot = self.slot.lock();
            self.unpacked = slot.backlog.pop();
            if !slot.is_halted && slot.backlog.bytes() <= self.pool.inbox_bytes / 2 {
                self.pool.set_paused(self.partition, &mut slot, false);
            }
            if self.unpacked.is_empty() {
                return Ok(slot.event.take().map_or(Polled::Nothing, Polled::Event));
            }
        }
        take(&self.unpacked.next().expect("it is not empty")).map(|()| Polled::Message)
    }

    /// Drops all fetched messages, and blocks the pool's thread while `reassign` moves and resumes the partition.
    pub fn reset(&mut self, reassign: impl FnOnce() -> Result<()>) -> Result<()> {
        let _sorting = self.pool.sorting.lock();
        *self.slot.lock() = Slot::default();
        self.unpacked = Unpacked::default();
        reassign()
    }
}
