//! Sends staged messages to a topic, and waits for the broker to have them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};

use super::client::{REQUEST_WAIT, Topic};
use super::context::Context;
use super::encode::{Stamp, unstage};
use super::headers::OwnedHeader;

const POLL_WAIT: Duration = Duration::from_millis(1);

pub struct Producer {
    pub client: Arc<BaseProducer<Context>>,
    /// How long it waits with no message getting through, as when the broker throttles it.
    pub patience: Duration,
}

impl Producer {
    pub fn new(topic: &Topic, message_bytes_max: usize, more: &[(&str, &str)]) -> Result<Self> {
        // It bounds a batch too, so a greater value of the user's must not stand.
        let mut topic = topic.clone();
        topic.properties.insert("message.max.bytes".into(), message_bytes_max.max(1000).to_string());
        let usual = [
            ("enable.idempotence", "true"),
            // As the Java client places keys.
            ("partitioner", "murmur2_random"),
            // The callers bound what is in flight, so that no send fails halfway through their records.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
        ];
        topic.client(&[&usual, more].concat()).map(|client| Self { client, patience: REQUEST_WAIT })
    }

    pub fn failure(&self, error: &KafkaError) -> Error {
        (0..100).for_each(|_| self.client.poll(Duration::ZERO));
        self.client.context().failure(error)
    }

    /// Queues all of `staged`. `pace` is called now and then, and may wait.
    pub fn send(&self, staged: &[u8], stamp: Stamp, pace: impl Fn() -> Result<()>) -> Result<()> {
        let topic = &self.client.context().topic;
        for (index, message) in unstage(staged).enumerate() {
            let message = message.at(format!("the output staged for {}", topic.place()))?;
            let mut record = BaseRecord::<[u8], [u8]>::to(&topic.name);
            record.key = message.key;
            record.payload = message.value;
            // To librdkafka 0 means now, and Kafka has no earlier time.
            record.timestamp = (stamp == Stamp::Record).then_some(message.time.max(1));
            let add =
                |all: OwnedHeaders, (key, value): &OwnedHeader| all.insert(Header { key, value: value.as_deref() });
            record.headers =
                (!message.headers.is_empty()).then(|| message.headers.iter().fold(OwnedHeaders::new(), add));
            self.client.send(record).map_err(|(error, _)| self.failure(&error))?;
            if index % 1024 == 1023 {
                pace()?;
            }
        }
        Ok(())
    }

    /// Waits until no more than this many messages are in flight, for as long as some get through.
    pub fn drain_to(&self, messages: i32) -> Result<()> {
        self.client.poll(Duration::ZERO);
        let (mut least, mut since) = (self.client.in_flight_count(), Instant::now());
        while least > messages {
            self.client.poll(Duration::ZERO);
            let now = self.client.in_flight_count();
            if now < least {
                (least, since) = (now, Instant::now());
            } else if since.elapsed() > self.patience {
                return Err(self.failure(&KafkaError::Flush(Code::OperationTimedOut)));
            } else {
                // The library's own wait rounds down to whole milliseconds, and spins for the rest.
                std::thread::sleep(POLL_WAIT);
            }
        }
        Ok(())
    }

    /// What has spoilt the transaction, unless trying again could help. Its messages say only that they were purged.
    pub fn lasting_transaction_failure(&self) -> Option<Error> {
        // This changes nothing on the broker, and fails with the cause while a spoilt transaction is open.
        let error = self.client.begin_transaction().err()?;
        Some(self.failure(&error)).filter(|failure| !matches!(failure, Error::Unavailable { .. }))
    }

    /// Why some message was not delivered, if one was not.
    pub fn undelivered(&self) -> Option<Error> {
        let error = self.client.context().undelivered.lock().clone()?;
        Some(self.failure(&error))
    }
}
