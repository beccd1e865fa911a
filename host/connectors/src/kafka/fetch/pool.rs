//! Fetches many partitions through one librdkafka queue, and sorts their messages into a backlog for each.
//!
//! librdkafka unpacks whole batches, so a queue for each partition can take megabytes however small the fetch size. A
//! single queue holds only one fetch from each broker. A partition whose backlog is full is paused; librdkafka then
//! drops its queued messages, and fetches them again later.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use crossbeam_channel::Receiver;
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

/// librdkafka notifies the pool only when its queue was empty, and a poll may return nothing from a queue that is not.
const NOTICE_WAIT_MAX: Duration = Duration::from_millis(100);
/// zstd's fastest usual level.
const COMPRESSION_LEVEL: i32 = 1;

pub struct Pool {
    consumer: Arc<Consumer>,
    with_headers: bool,
    slots: Mutex<BTreeMap<i32, Arc<Mutex<Slot>>>>,
    /// Held from a poll until its message is stored, so that no message from before a seek comes after it.
    sorting: Mutex<()>,
}

#[derive(Default)]
struct Slot {
    backlog: Backlog,
    /// The size at which the backlog is full. It may grow to twice this, so that the rest of a batch is seldom dropped.
    inbox_bytes: usize,
    /// Delivered once the backlog is empty.
    event: Option<Event>,
    is_paused: bool,
    /// Whether the slot accepts no more messages until a seek.
    is_halted: bool,
    waker: Option<Waker>,
}

impl Slot {
    fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}

impl Pool {
    /// `notified` gets a message when the consumer's queue stops being empty.
    pub fn start(consumer: Arc<Consumer>, notified: Receiver<()>, with_headers: bool) -> Result<Arc<Self>> {
        let pool = Arc::new(Self { consumer, with_headers, slots: Mutex::default(), sorting: Mutex::default() });
        let compressor = Compressor::new(COMPRESSION_LEVEL).at("a new compressor")?;
        let weak = Arc::downgrade(&pool);
        thread::Builder::new()
            .name("kafka-pool".into())
            .spawn(move || sort_all(&weak, &notified, compressor))
            .at("a new thread")?;
        Ok(pool)
    }

    /// Gives the partition a new backlog, and calls `assign`. If it had a backlog already, calls `unassign` first.
    pub fn add(
        self: &Arc<Self>,
        partition: i32,
        inbox_bytes: usize,
        unassign: impl FnOnce() -> Result<()>,
        assign: impl FnOnce() -> Result<()>,
    ) -> Result<BacklogReader> {
        let _sorting = self.sorting.lock();
        let former = self.slots.lock().remove(&partition);
        if let Some(former) = former {
            former.lock().is_halted = true;
            unassign()?;
        }
        assign()?;
        let slot = Arc::new(Mutex::new(Slot { inbox_bytes, ..Slot::default() }));
        self.slots.lock().insert(partition, slot.clone());
        Ok(BacklogReader { pool: self.clone(), slot, partition, unpacked: Unpacked::default() })
    }

    /// `None` if nothing reads the partition any more.
    fn slot(&self, partition: i32) -> Option<Arc<Mutex<Slot>>> {
        self.slots.lock().get(&partition).cloned()
    }

    /// Handles the next item in the queue.
    fn sort_one(&self, compressor: &mut Compressor<'_>) -> Sorted {
        let _sorting = self.sorting.lock();
        let message = match self.consumer.poll(Duration::ZERO) {
            None => return Sorted::Nothing,
            Some(Ok(message)) => message,
            Some(Err(error)) => {
                self.announce(&error);
                return Sorted::Other;
            }
        };
        let partition = message.partition();
        let Some(slot) = self.slot(partition) else { return Sorted::Other };
        let slot = &mut *slot.lock();
        if !slot.is_halted {
            slot.event = None;
            slot.backlog.push(&Incoming::of(&message, self.with_headers), slot.inbox_bytes / 2, compressor);
        }
        if slot.backlog.bytes() >= slot.inbox_bytes {
            slot.wake();
        }
        if slot.backlog.bytes() >= 2 * slot.inbox_bytes {
            self.set_paused(partition, slot, true);
        }
        Sorted::Message(partition)
    }

    fn announce(&self, error: &KafkaError) {
        let Some(event) = Event::of(error, self.consumer.context()) else { return };
        if let KafkaError::PartitionEOF(partition) = error {
            let Some(slot) = self.slot(*partition) else { return };
            let mut slot = slot.lock();
            if !slot.is_halted {
                slot.event = Some(event);
                slot.wake();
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

    /// Follows the last of a run of messages for one partition.
    fn end_run(&self, partition: i32) {
        let _sorting = self.sorting.lock();
        let Some(slot) = self.slot(partition) else { return };
        let mut slot = slot.lock();
        slot.wake();
        if slot.backlog.bytes() >= slot.inbox_bytes {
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sorted {
    Message(i32),
    Other,
    Nothing,
}

fn sort_all(pool: &Weak<Pool>, notified: &Receiver<()>, mut compressor: Compressor<'_>) {
    let mut previous = Sorted::Nothing;
    while let Some(pool) = pool.upgrade() {
        let sorted = pool.sort_one(&mut compressor);
        // One partition's messages are contiguous within a fetch, so pausing at their end drops nothing.
        if let Sorted::Message(ended) = previous
            && previous != sorted
        {
            pool.end_run(ended);
        }
        drop(pool);
        previous = sorted;
        if sorted == Sorted::Nothing {
            let _ = notified.recv_timeout(NOTICE_WAIT_MAX);
        }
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
            if !slot.is_halted && slot.backlog.bytes() <= slot.inbox_bytes / 2 {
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
        if !self.is_current() {
            return Ok(());
        }
        let mut slot = self.slot.lock();
        *slot = Slot { inbox_bytes: slot.inbox_bytes, waker: slot.waker.take(), ..Slot::default() };
        drop(slot);
        self.unpacked = Unpacked::default();
        reassign()
    }

    pub fn set_waker(&self, waker: &Waker) {
        self.slot.lock().waker = Some(waker.clone());
    }

    /// Removes the backlog and calls `unassign`, unless a later reader has the partition.
    pub fn close(&self, unassign: impl FnOnce()) {
        let _sorting = self.pool.sorting.lock();
        if self.is_current() {
            self.pool.slots.lock().remove(&self.partition);
            unassign();
        }
    }

    fn is_current(&self) -> bool {
        self.pool.slot(self.partition).is_some_and(|slot| Arc::ptr_eq(&slot, &self.slot))
    }
}
