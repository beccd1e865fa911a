//! Sends staged messages to a topic, and waits for the broker to acknowledge them.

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
    /// How long to wait while no message gets through, as when the broker throttles the producer.
    pub stall_timeout: Duration,
}

impl Producer {
    pub fn new(topic: &Topic, message_bytes_max: usize, more: &[(&str, &str)]) -> Result<Self> {
        // This property also bounds a batch, so it must override a larger value from the user.
        let mut topic = topic.clone();
        topic.properties.insert("message.max.bytes".into(), message_bytes_max.max(1000).to_string());
        let usual = [
            ("enable.idempotence", "true"),
            // Assigns keys to partitions as the Java client does.
            ("partitioner", "murmur2_random"),
            // No queue limits, so that no send fails halfway through its records. The callers bound what is in flight.
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
        ];
        topic.client(&[&usual, more].concat()).map(|client| Self { client, stall_timeout: REQUEST_WAIT })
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
            // librdkafka takes 0 to mean now, and Kafka has no negative times.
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

    /// Waits until at most `messages` are in flight. Fails if none gets through for `stall_timeout`.
    pub fn drain_to(&self, messages: i32) -> Result<()> {
        self.client.poll(Duration::ZERO);
        let mut least = self.client.in_flight_count();
        let mut since = Instant::now();
        while least > messages {
            self.client.poll(Duration::ZERO);
            let now = self.client.in_flight_count();
            if now < least {
                least = now;
                since = Instant::now();
            } else if since.elapsed() > self.stall_timeout {
                return Err(self.failure(&KafkaError::Flush(Code::OperationTimedOut)));
            } else {
                // Sleep here, because `rdkafka`'s own wait rounds down to whole milliseconds and spins for the rest.
                std::thread::sleep(POLL_WAIT);
            }
        }
        Ok(())
    }

    /// The error that aborted the transaction, unless a retry could help. The transaction's messages only say that they
    /// were purged.
    pub fn lasting_transaction_failure(&self) -> Option<Error> {
        // This call changes nothing on the broker. While a failed transaction is open, it returns the cause.
        let error = self.client.begin_transaction().err()?;
        Some(self.failure(&error)).filter(|failure| !matches!(failure, Error::Unavailable { .. }))
    }

    /// Why some message was not delivered, if one was not.
    pub fn undelivered(&self) -> Option<Error> {
        let error = self.client.context().undelivered.lock().clone()?;
        Some(self.failure(&error))
    }
}
