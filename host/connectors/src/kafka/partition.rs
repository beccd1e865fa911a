//! Reads one partition of a topic from its own queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use tidemill_engine::cluster::place_of;
use tidemill_engine::connector::{Block, Found, Locator, Outages, Partition, Position, Read, Reading, lost};
use tidemill_engine::error::excerpt;
use tidemill_engine::{Error, Result};

use super::client::{Consumer, Context, Topic, ask, find_offsets, offset_list, plain};
use super::decode::{Decoded, Decoder, Decoding};
use super::source::{Keys, Share};
use crate::format::RECORD_BYTES_MIN;

/// The line is 1 so that offset 0 differs from a partition that was never opened.
fn position(offset: u64) -> Position {
    Position { offset, line: 1, fingerprint: 0 }
}

/// One run's reading of a topic.
pub struct Session {
    pub consumer: Arc<Consumer>,
    pub outages: Outages,
    /// Each partition's end when it was last asked for.
    pub ends: Mutex<Vec<Arc<AtomicU64>>>,
    pub is_unreachable: AtomicBool,
    /// Whether its keys have moved to other partitions than those that their state is with.
    is_outgrown: AtomicBool,
    pub share: Share,
    pub until_idle: bool,
    /// What has ended the reading for good.
    pub failure: Mutex<Option<Error>>,
    decoder: Decoder,
    source: String,
    skip_lost: bool,
}

impl Session {
    pub fn new(consumer: Consumer, decoding: &Decoding, share: Share, reading: &Reading<'_>) -> Arc<Self> {
        Arc::new(Self {
            consumer: Arc::new(consumer),
            outages: reading.outages.clone(),
            ends: Mutex::default(),
            is_unreachable: false.into(),
            is_outgrown: false.into(),
            share,
            until_idle: reading.until_idle,
            failure: Mutex::default(),
            decoder: Decoder::new(decoding.clone(), reading.outages.clone()),
            source: reading.source.into(),
            skip_lost: reading.skip_lost,
        })
    }

    pub fn topic(&self) -> &Topic {
        &self.consumer.context().topic
    }

    /// `offset` is no longer in a partition that now begins at `first`.
    pub fn lost(&self, partition: i32, offset: u64, first: u64) -> Result<()> {
        let gap = match offset < first {
            true => format!("offsets {offset} to {} were deleted before the job read them", first - 1),
            false => format!("the job is at offset {offset}, which is past its end, so it was truncated or made anew"),
        };
        let what = format!("{}, partition {partition}: {gap}", self.topic().place());
        if self.share.is_relay {
            let why = "it holds records on their way between tasks; restore a savepoint, or start over with `--fresh`";
            return Err(Error::Refused(format!("{what}; {why}")));
        }
        lost(&self.source, self.skip_lost, what, "")
    }

    /// A task whose keys have moved reads no more, but runs on, since the way out is a savepoint.
    pub fn note_count(&self, count: i32) -> Result<()> {
        let Share { partitions, keys, .. } = self.share;
        if keys == Keys::Anywhere || count as u32 <= partitions {
            return Ok(());
        }
        let why = format!(
            "it has grown from {partitions} to {count} partitions, so its keys have moved away from their state. Run \
             `tidemill stop --savepoint URL`, and then `run --cluster --from-savepoint URL`; if records from before it \
             grew are still unread, first give the operators that read it by `@key` `repartition = true`"
        );
        if self.until_idle {
            return Err(Error::Refused(format!("{}: {why}", self.topic().place())));
        }
        self.is_outgrown.store(true, Relaxed);
        self.outages.note(&format!("the input of source `{}`", self.source), &why);
        Ok(())
    }

    /// Refuses a record whose state a restore has put in another task.
    fn check_places(&self, partition: i32, decoded: &Decoded) -> Result<()> {
        if self.share.keys != Keys::Hashed {
            return Ok(());
        }
        for (message, record) in decoded.messages.iter().zip(&decoded.records) {
            let Some(key) = message.key.as_ref().map(|key| &decoded.data[key.start as usize..key.end as usize]) else {
                continue;
            };
            let place = place_of(key, self.share.partitions);
            if place != partition as u32 {
                return Err(Error::Refused(format!(
                    "{}, partition {partition}, offset {}: the savepoint's state for the key {:?} went to task {place}, \
                     where Java's partitioner (murmur2) puts it. Give the operators that read `{}` by `@key` \
                     `repartition = true`, and restore the savepoint again, with `--rewind`",
                    self.topic().place(),
                    record.line,
                    excerpt(key, 200),
                    self.source
                )));
            }
        }
        Ok(())
    }

    fn list(&self, partition: i32, offset: u64) -> TopicPartitionList {
        offset_list(self.topic(), [(partition, Offset::Offset(offset as i64))])
    }

    /// Starts fetching the next partition, which is known to have records up to `end`.
    pub fn assign(self: &Arc<Self>, partition: i32, offset: u64, end: u64) -> Result<Found> {
        let topic = self.topic();
        // Before the assignment, or its first messages could land in the consumer's own queue.
        let queue =
            self.consumer.split_partition_queue(&topic.name, partition).expect("a consumer has partition queues");
        ask(&self.consumer, |consumer| consumer.incremental_assign(&self.list(partition, offset)))?;
        let known_end = Arc::new(AtomicU64::new(end));
        self.ends.lock().push(known_end.clone());
        let limit = self.until_idle.then_some(end);
        let (session, end) = (self.clone(), known_end.clone());
        Ok(Found {
            name: topic.partition_name(partition),
            locator: Locator::Topic(topic.name.clone(), partition),
            from: position(offset),
            end: limit,
            lag: Arc::new(move |done| Some(end.load(Relaxed).saturating_sub(done.offset))),
            partition: Box::new(Reader {
                session,
                queue,
                partition,
                next: offset,
                told: offset,
                known_end,
                limit,
                is_at_end: false,
            }),
        })
    }
}

struct Reader {
    /// Before the session, so that it goes before its consumer does.
    queue: PartitionQueue<Context>,
    session: Arc<Session>,
    partition: i32,
    /// No record before this is still to come.
    next: u64,
    /// The last position that the engine was given.
    told: u64,
    known_end: Arc<AtomicU64>,
    limit: Option<u64>,
    /// Whether the broker has said that there is no more, since the last message.
    is_at_end: bool,
}

impl Partition for Reader {
    fn read(&mut self, bytes: usize) -> Result<Read> {
        if self.session.is_outgrown.load(Relaxed) {
            return Ok(Read::Unreachable);
        }
        let mut decoded = Decoded::default();
        // Growing means copying, and a backlog fills the block.
        if self.next + (bytes / RECORD_BYTES_MIN) as u64 <= self.known_end.load(Relaxed) {
            decoded.data.reserve(bytes + bytes / 16);
        }
        let has_room = |decoded: &Decoded| decoded.data.len().max(decoded.records.len() * RECORD_BYTES_MIN) < bytes;
        while has_room(&decoded) && self.limit.is_none_or(|limit| self.next < limit) {
            let error = match self.queue.poll(Duration::ZERO) {
                None => break,
                Some(Err(error)) => error,
                Some(Ok(message)) => {
                    let offset = message.offset() as u64;
                    if self.limit.is_none_or(|limit| offset < limit) {
                        self.session.decoder.add(&message, &mut decoded)?;
                    }
                    (self.next, self.is_at_end) = ((offset + 1).min(self.limit.unwrap_or(u64::MAX)), false);
                    continue;
                }
            };
            self.handle(&error)?;
        }
        self.session.check_places(self.partition, &decoded)?;
        let Decoded { mut data, records, messages, refused } = decoded;
        data.shrink_to(2 * data.len());
        if let Some(last) = records.last() {
            self.told = last.line + 1;
            let offsets: Vec<_> = records.iter().map(|record| record.line).collect();
            let position_after = Box::new(move |index: usize| position(offsets[index] + 1));
            return Ok(Read::Block(Block {
                data: data.into(),
                records,
                messages,
                refused,
                position_after,
                relayed: None,
            }));
        }
        if let Some(failure) = self.session.failure.lock().clone() {
            return Err(failure);
        }
        Ok(match self.limit {
            _ if std::mem::replace(&mut self.told, self.next) != self.next => Read::Moved(position(self.next)),
            Some(limit) if self.next >= limit => Read::End,
            _ if !self.is_at_end && self.next < self.known_end.load(Relaxed) => Read::Waiting,
            _ if self.session.is_unreachable.load(Relaxed) => Read::Unreachable,
            _ => Read::Empty,
        })
    }
}

impl Reader {
    fn handle(&mut self, error: &KafkaError) -> Result<()> {
        let Self { session, partition, .. } = self;
        let consumer = &session.consumer;
        match error {
            // Transactions leave offsets that hold no record. Staying before them would show as lag
            // and, once retention had passed them, as a gap.
            KafkaError::PartitionEOF(_) => {
                let positions = ask(consumer, Consumer::position)?;
                let passed =
                    positions.find_partition(&session.topic().name, *partition).and_then(|at| plain(at.offset()));
                self.next = self.limit.unwrap_or(passed.unwrap_or(0).max(self.next));
                self.is_at_end = true;
            }
            KafkaError::MessageConsumption(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                let first = session.outages.retry(|| find_offsets(consumer, &[*partition], Offset::Beginning))?;
                let first = first[0].unwrap_or(0);
                session.lost(*partition, self.next, first)?;
                let list = session.list(*partition, first);
                ask(consumer, |consumer| {
                    consumer.incremental_unassign(&list).and_then(|()| consumer.incremental_assign(&list))
                })?;
                (self.next, self.is_at_end) = (first, false);
            }
            // After these, librdkafka would pass over the messages that it could not read.
            KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(Code::BadMessage | Code::BadCompression | Code::NotImplemented) => {
                let place = format!("{}, partition {partition}, offset {}", session.topic().place(), self.next);
                return Err(Error::io(place, error));
            }
            error => match consumer.context().failure(error) {
                Error::Unavailable { cause, .. } => tracing::debug!("librdkafka will fetch again: {cause:?}"),
                failure => return Err(failure),
            },
        }
        Ok(())
    }
}
