//! Gets each partition's messages from the brokers, within the source's share of memory. Knows nothing of formats.

mod backlog;
mod pool;
mod sizes;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use pool::Pool;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message as _, TopicPartitionList};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
pub use sizes::{Sizes, wait_millis};
use tidemill_core::{Error, Result};

use super::client::{Consumer, REQUEST_WAIT, Topic, ask, at, offset_list};
use super::context::{Context, take_end_offset};

pub type Header<'a> = (&'a str, Option<&'a Bytes>);

#[derive(Serialize, Deserialize)]
pub struct Incoming<'a> {
    pub offset: u64,
    pub time: Option<i64>,
    #[serde(borrow, with = "serde_bytes")]
    pub key: Option<&'a [u8]>,
    #[serde(borrow, with = "serde_bytes")]
    pub value: Option<&'a [u8]>,
    /// Empty unless the source wants headers. `None` if a header's name is not UTF-8.
    #[serde(borrow)]
    pub headers: Option<Vec<Header<'a>>>,
}

impl<'a> Incoming<'a> {
    fn of(message: &'a BorrowedMessage<'_>, with_headers: bool) -> Self {
        let headers = match with_headers.then(|| message.headers()).flatten() {
            None => Some(Vec::new()),
            Some(headers) => {
                let read = || headers.iter().map(|header| (header.key, header.value.map(Bytes::new))).collect();
                // `rdkafka` panics on a header name that is not UTF-8.
                catch_unwind(AssertUnwindSafe(read)).ok()
            }
        };
        let time = message.timestamp().to_millis();
        Self { offset: message.offset() as u64, time, key: message.key(), value: message.payload(), headers }
    }
}

/// Anything other than a message that a poll of a partition can return.
#[derive(Clone)]
pub enum Event {
    /// The replica that is read has no record from the last message up to this offset, and none after it yet.
    End(u64),
    /// This partition's offset is not in its log. Nothing more arrives until [`Inbox::seek`].
    OutOfRange,
    /// Like `OutOfRange`, but the error may be about another partition of the topic.
    MaybeOutOfRange,
    Failed(Error),
}

impl Event {
    /// `None` if librdkafka recovers from the error by itself.
    fn of(error: &KafkaError, context: &Context) -> Option<Self> {
        match error {
            KafkaError::PartitionEOF(_) => take_end_offset().map(Self::End),
            KafkaError::MessageConsumption(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                Some(Self::OutOfRange)
            }
            // The group is only for lag tools.
            KafkaError::MessageConsumption(Code::GroupAuthorizationFailed) => None,
            // After these errors, librdkafka would skip the messages that it could not read.
            KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(Code::BadMessage | Code::BadCompression | Code::NotImplemented) => {
                let why = format!(
                    "a batch cannot be read: {error}; run the job again, and if that fails check the broker's log"
                );
                Some(Self::Failed(Error::io(context.topic.place(), why)))
            }
            error => match context.failure(error) {
                Error::Unavailable { cause, .. } => {
                    tracing::debug!("librdkafka will fetch again: {cause:?}");
                    None
                }
                failure => Some(Self::Failed(failure)),
            },
        }
    }
}

pub enum Polled {
    /// A message was passed to the caller's function.
    Message,
    Event(Event),
    Nothing,
}

pub struct Fetcher {
    pub consumer: Arc<Consumer>,
    pool: Option<Arc<Pool>>,
    /// Without a pool, the queue of each partition that is assigned.
    queues: Mutex<BTreeMap<i32, OwnQueue>>,
    with_headers: bool,
}

/// Emptied when a later inbox takes the partition over.
type OwnQueue = Arc<Mutex<Option<PartitionQueue<Context>>>>;

impl Fetcher {
    pub fn new(consumer: Arc<Consumer>, sizes: Sizes, with_headers: bool) -> Result<Arc<Self>> {
        let pool = sizes.inbox_bytes.map(|bytes| Pool::start(consumer.clone(), bytes, with_headers)).transpose()?;
        Ok(Arc::new(Self { consumer, pool, queues: Mutex::default(), with_headers }))
    }

    pub fn topic(&self) -> &Topic {
        &self.consumer.context().topic
    }

    /// Drains librdkafka's events about the client as a whole, which would otherwise pile up.
    pub fn drain_events(&self) -> Result<()> {
        self.request(|_| Ok(()))
    }

    /// Lets the client know of partitions that have been added.
    pub fn refresh_partitions(&self) -> Result<()> {
        self.request(|consumer| consumer.fetch_metadata(Some(&self.topic().name), REQUEST_WAIT).map(drop))
    }

    fn request(&self, request: impl FnOnce(&Consumer) -> KafkaResult<()>) -> Result<()> {
        match self.pool {
            // Only the pool may poll, since its messages are in the consumer's own queue.
            Some(_) => request(&self.consumer).map_err(|error| self.consumer.context().failure(&error)),
            None => ask(&self.consumer, request),
        }
    }

    fn list(&self, partition: i32, offset: u64) -> TopicPartitionList {
        offset_list(self.topic(), [at(partition, offset)])
    }

    /// A task that starts again on the same host takes the partition from its earlier inbox, which then fails.
    pub fn start(self: &Arc<Self>, partition: i32, offset: u64) -> Result<Inbox> {
        let mut queues = self.queues.lock();
        if let Some(former) = queues.remove(&partition) {
            *former.lock() = None;
            self.unassign(partition)?;
        }
        // Create the queue before the assignment, or the first messages could go to the wrong queue.
        let queue = match &self.pool {
            Some(pool) => Queue::Pooled(pool.add(partition)),
            None => {
                let queue = self.consumer.split_partition_queue(&self.topic().name, partition);
                Queue::Own(Arc::new(Mutex::new(Some(queue.expect("a consumer has partition queues")))))
            }
        };
        self.assign(partition, offset)?;
        if let Queue::Own(queue) = &queue {
            queues.insert(partition, queue.clone());
        }
        Ok(Inbox { queue, fetcher: self.clone(), partition })
    }

    fn assign(&self, partition: i32, offset: u64) -> Result<()> {
        self.request(|consumer| consumer.incremental_assign(&self.list(partition, offset)))
    }

    /// Drops what librdkafka has fetched of the partition, and leaves it ready to be assigned again.
    fn unassign(&self, partition: i32) -> Result<()> {
        let list = self.list(partition, 0);
        self.request(|consumer| consumer.incremental_unassign(&list).and_then(|()| consumer.resume(&list)))
    }
}

enum Queue {
    Own(OwnQueue),
    Pooled(pool::BacklogReader),
}

/// What has been fetched of one partition.
pub struct Inbox {
    /// Declared before `fetcher`, so that the queue is dropped before its consumer.
    queue: Queue,
    fetcher: Arc<Fetcher>,
    partition: i32,
}

impl Inbox {
    /// Never waits for the broker.
    pub fn poll(&mut self, take: impl FnOnce(&Incoming<'_>) -> Result<()>) -> Result<Polled> {
        let queue = match &mut self.queue {
            Queue::Pooled(reader) => return reader.poll(take),
            Queue::Own(queue) => queue.lock(),
        };
        let Some(queue) = &*queue else {
            let why = format!("another run of this task has opened partition {}", self.partition);
            return Err(Error::unavailable(self.fetcher.topic().place(), why));
        };
        match queue.poll(Duration::ZERO) {
            None => Ok(Polled::Nothing),
            Some(Ok(message)) => take(&Incoming::of(&message, self.fetcher.with_headers)).map(|()| Polled::Message),
            Some(Err(error)) => {
                Ok(Event::of(&error, self.fetcher.consumer.context()).map_or(Polled::Nothing, Polled::Event))
            }
        }
    }

    /// See `Partition::set_waker`.
    pub fn set_waker(&mut self, waker: &Waker) -> bool {
        let Queue::Own(queue) = &self.queue else { return false };
        let waker = waker.clone();
        queue.lock().as_mut().map(|queue| queue.set_nonempty_callback(move || waker.wake_by_ref())).is_some()
    }

    /// Drops what has been fetched, and continues from `offset`.
    pub fn seek(&mut self, offset: u64) -> Result<()> {
        let Self { queue, fetcher, partition } = self;
        let reassign = || fetcher.unassign(*partition).and_then(|()| fetcher.assign(*partition, offset));
        match queue {
            Queue::Own(queue) => queue.lock().as_ref().map_or(Ok(()), |_| reassign()),
            Queue::Pooled(reader) => reader.reset(reassign),
        }
    }
}

impl Drop for Inbox {
    /// Other tasks may go on using the consumer, which must then stop fetching this partition.
    fn drop(&mut self) {
        let Queue::Own(queue) = &self.queue else { return };
        let mut queues = self.fetcher.queues.lock();
        if queue.lock().take().is_some() {
            queues.remove(&self.partition);
            drop(self.fetcher.unassign(self.partition));
        }
    }
}
