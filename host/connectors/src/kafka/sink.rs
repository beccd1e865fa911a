//! A topic as a sink. A checkpoint's output goes in one transaction, which also moves the sink's
//! *marker*: a consumer group's offset that counts the staged bytes published so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::bounded;
use object_store::PutPayload;
use parking_lot::Mutex;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;
use tidemill_core::connector::{Encoder, Held, Outages, Rejections, Sink};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};

use super::client::{Consumer, Topic, at, count_partitions, no_such_topic, offset_list, poll_until_found};
use super::encode::{Encoding, Stager, Stamp};
use super::marker::MarkerReader;
use super::producer::Producer;
use super::retention::RetentionGuard;
use super::rules::Rules;

/// Bounds librdkafka's memory, which is a few hundred bytes for each message on top of its content.
const IN_FLIGHT_MAX: i32 = 20_000;
const IN_FLIGHT_BYTES_MAX: usize = 8 << 20;
/// Transaction timeouts. Each failed publish moves to the next, up to what brokers usually allow.
const TRANSACTION_MILLIS: [u32; 5] = [60_000, 120_000, 240_000, 480_000, 900_000];
const TRANSACTION_WAIT: Duration = Duration::from_secs(10);

pub struct SinkSettings {
    pub topic: Topic,
    /// The marker's group, and the transactional id.
    pub group: String,
    pub encoding: Encoding,
    pub is_exactly_once: bool,
    pub if_unsure: Option<IfUnsure>,
}

/// What to do with output that may have been published, once its marker has expired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnsure {
    Publish,
    Skip,
}

pub struct KafkaSink {
    settings: SinkSettings,
    stager: Stager,
    outages: Outages,
    retention: Option<RetentionGuard>,
    /// `None` until it is needed, and after a failure, because a failed transaction cannot be resumed.
    transactional: Mutex<Option<Transactional>>,
    /// How many transactions have failed since the last success.
    failures: AtomicUsize,
    /// Whether the next publish may repeat one that an earlier process made.
    is_in_doubt: Mutex<bool>,
    /// The producer for at-least-once delivery, and roughly how many bytes it has in flight.
    direct: Option<(Producer, Mutex<usize>)>,
}

struct Transactional {
    producer: Arc<Producer>,
    group: Arc<ConsumerGroupMetadata>,
    marker: Option<u64>,
}

impl KafkaSink {
    pub fn open(settings: SinkSettings, outages: &Outages) -> Result<Self> {
        let topic = &settings.topic;
        // This client has no group, and so needs no permission for one.
        let metadata_client: Arc<Consumer> = topic.client(&[("allow.auto.create.topics", "true")])?;
        // A broker that creates topics on demand answers the first request before the topic exists.
        poll_until_found(10, || outages.retry(|| count_partitions(&metadata_client)))?
            .ok_or_else(|| no_such_topic(topic))?;
        let described = outages.retry(|| topic.settings(5))?;
        let warning = described.is_none().then(|| {
            format!(
                "the settings of {} cannot be read, so Kafka's defaults are assumed, and a record that it refuses will \
                 stop the job; grant this user DescribeConfigs on it",
                topic.place()
            )
        });
        outages.set_warning(&format!("settings of {}", topic.place()), warning);
        let client_limit = topic.properties.get("message.max.bytes").map(String::as_str);
        let stager = outages.retry(|| Stager::new(&settings.encoding, Rules::new(described.as_ref(), client_limit)))?;
        let message_bytes_max = stager.rules().message_bytes_max;
        let retention = RetentionGuard::new(stager.rules(), topic).filter(|_| settings.encoding.stamp == Stamp::Record);
        let direct = (!settings.is_exactly_once)
            .then(|| Producer::new(topic, message_bytes_max, &[("message.timeout.ms", "0"), ("linger.ms", "1")]));
        let direct = direct.transpose()?.map(|producer| (producer, Mutex::default()));
        Ok(Self {
            settings,
            stager,
            outages: outages.clone(),
            retention,
            transactional: Mutex::default(),
            failures: 0.into(),
            is_in_doubt: false.into(),
            direct,
        })
    }

    /// Runs `work` with the transactional producer, starting one if need be. Starting it ends any transaction that an
    /// earlier producer left open, so the marker cannot change after it is read.
    fn transact(&self, work: impl FnOnce(&mut Transactional) -> Result<()>) -> Result<()> {
        let mut slot = self.transactional.lock();
        let mut open = match slot.take() {
            Some(open) => open,
            None => {
                let failures = self.failures.load(Relaxed).min(TRANSACTION_MILLIS.len() - 1);
                let millis = TRANSACTION_MILLIS[failures].to_string();
                let own = [("transactional.id", &*self.settings.group), ("transaction.timeout.ms", &millis)];
                let mut producer = Producer::new(&self.settings.topic, self.stager.rules().message_bytes_max, &own)?;
                producer.stall_timeout *= 1 + failures as u32;
                producer.client.init_transactions(TRANSACTION_WAIT).map_err(|error| {
                    let is_too_long = error.rdkafka_error_code() == Some(RDKafkaErrorCode::InvalidTransactionTimeout);
                    // The broker refuses the longer timeout, so retry with the first one.
                    match is_too_long && self.failures.swap(0, Relaxed) > 0 {
                        true => Error::unavailable(self.settings.topic.place(), error),
                        false => producer.failure(&error),
                    }
                })?;
                // The broker may acknowledge a transaction before its offsets are visible. `read_committed` waits for
                // them.
                let group = MarkerReader::new(&self.settings.topic, &self.settings.group, "read_committed")?;
                Transactional { marker: group.read()?, group: group.metadata().into(), producer: producer.into() }
            }
        };
        let outcome = work(&mut open).map(|()| *slot = Some(open));
        self.failures.store(if outcome.is_ok() { 0 } else { self.failures.load(Relaxed) + 1 }, Relaxed);
        outcome
    }

    /// Reads the marker without waiting. `read_committed` would wait for a dead process's open transaction to time out.
    fn present_marker(&self) -> Result<Option<u64>> {
        MarkerReader::new(&self.settings.topic, &self.settings.group, "read_uncommitted")?.read()
    }

    fn check_retention(&self, staged: &[u8]) -> Result<()> {
        self.retention.as_ref().map_or(Ok(()), |retention| retention.check(staged))
    }

    fn commit(&self, open: &mut Transactional, staged: &[u8], marker: u64) -> Result<()> {
        self.check_retention(staged)?;
        self.send_and_commit(open, staged, marker).map_err(|error| match error {
            Error::Unavailable { .. } => open.producer.lasting_transaction_failure().unwrap_or(error),
            error => error,
        })
    }

    fn send_and_commit(&self, open: &mut Transactional, staged: &[u8], marker: u64) -> Result<()> {
        let producer = &open.producer;
        let failure = |error| producer.undelivered().unwrap_or_else(|| producer.failure(&error));
        producer.client.begin_transaction().map_err(failure)?;
        producer.send(staged, self.settings.encoding.stamp, || producer.drain_to(IN_FLIGHT_MAX))?;
        producer.drain_to(0)?;
        let offsets = offset_list(&self.settings.topic, [at(0, marker)]);
        let group = open.group.clone();
        let sender = producer.clone();
        let (done, sent) = bounded(1);
        // This call ignores its timeout and can block as long as a transaction may last, so run it on a thread.
        let send =
            move || drop(done.send(sender.client.send_offsets_to_transaction(&offsets, &group, TRANSACTION_WAIT)));
        std::thread::Builder::new().spawn(send).at("a new thread")?;
        sent.recv_timeout(TRANSACTION_WAIT)
            .unwrap_or(Err(KafkaError::Global(RDKafkaErrorCode::OperationTimedOut)))
            .map_err(failure)?;
        producer.client.commit_transaction(TRANSACTION_WAIT).map_err(failure)?;
        open.marker = Some(marker);
        Ok(())
    }

    fn taken_over(&self) -> Error {
        Error::Refused(format!(
            "{}: another job has moved the offset of group `{}`, which records how far this one has published; stop \
             that job, or give one of the two another `group` in the sink's `kafka`, and run again",
            self.settings.topic.place(),
            self.settings.group
        ))
    }

    fn unsure(&self) -> Error {
        Error::Refused(format!(
            "{}: the job broke off while it published, and the offset of group `{}`, which tells how far it got, has \
             expired or was deleted. Look at the end of the topic, then add `if_unsure = \"publish\"` to the sink's \
             `kafka` to write the last checkpoint's output, or \"skip\" if it is there",
            self.settings.topic.place(),
            self.settings.group
        ))
    }

    /// Fails if the producer gave up on a message. No checkpoint has that message, so only a restart can send it again.
    fn check_delivered(producer: &Producer) -> Result<()> {
        match producer.undelivered() {
            Some(Error::Unavailable { place, cause }) => Err(Error::io(place, format!("{cause}; run the job again"))),
            failure => failure.map_or(Ok(()), Err),
        }
    }
}

impl Sink for KafkaSink {
    fn encoder(&self) -> Option<&dyn Encoder> {
        Some(&self.stager)
    }

    fn held(&self) -> Result<Held> {
        // At-least-once delivery needs no group, so do not require access to one.
        if !self.settings.is_exactly_once {
            return Ok(Held::AtLeast(0));
        }
        Ok(Held::AtLeast(self.outages.retry(|| self.present_marker())?.unwrap_or(0)))
    }

    fn resume(&self, offset: u64, is_in_doubt: bool) -> Result<()> {
        *self.is_in_doubt.lock() = is_in_doubt;
        if is_in_doubt || !self.settings.is_exactly_once {
            return Ok(());
        }
        // Write a marker at the start, so that a missing marker can only mean an expired one.
        self.outages
            .retry(|| self.transact(|open| if open.marker.is_some() { Ok(()) } else { self.commit(open, &[], offset) }))
    }

    fn write(&self, _: u64, staged: &[u8]) -> Result<()> {
        let (producer, in_flight) =
            self.direct.as_ref().expect("only a sink that is at least once is written directly");
        self.check_retention(staged)?;
        let mut bytes = in_flight.lock();
        producer.drain_to(if *bytes > IN_FLIGHT_BYTES_MAX { 0 } else { IN_FLIGHT_MAX })?;
        *bytes = staged.len() + if producer.client.in_flight_count() == 0 { 0 } else { *bytes };
        Self::check_delivered(producer)?;
        producer.send(staged, self.settings.encoding.stamp, || Ok(()))
    }

    fn sync(&self) -> Result<()> {
        let Some((producer, in_flight)) = &self.direct else { return Ok(()) };
        // Block later writes, or there might never be a moment with nothing in flight.
        let _held = in_flight.lock();
        producer.drain_to(0)?;
        Self::check_delivered(producer)
    }

    fn publish(&self, offset: u64, staged: &PutPayload, _: &mut Rejections) -> Result<()> {
        let end = offset + staged.content_length() as u64;
        self.transact(|open| match (open.marker, *self.is_in_doubt.lock(), self.settings.if_unsure) {
            (Some(marker), ..) if marker == end => Ok(()),
            (Some(marker), ..) if marker > offset => Err(self.taken_over()),
            (None, true, None) => Err(self.unsure()),
            (None, true, Some(IfUnsure::Skip)) => self.commit(open, &[], end),
            _ => self.commit(open, &Bytes::from(staged.clone()), end),
        })?;
        *self.is_in_doubt.lock() = false;
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        let marker = match self.outages.retry(|| self.present_marker()) {
            // An at-least-once sink has a marker only if it was once exactly once, and then it had access to the group.
            Err(Error::Io { .. }) if !self.settings.is_exactly_once => None,
            marker => marker?,
        };
        if marker.unwrap_or(0) == 0 {
            return Ok(());
        }
        tracing::warn!("what is in {} stays there, and the job's output follows it", self.settings.topic.place());
        self.outages.retry(|| self.transact(|open| self.commit(open, &[], 0)))
    }
}
