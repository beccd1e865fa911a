//! Writes shuffle messages to a repartition topic. Several tasks may deliver at once, through one producer.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::producer::BaseRecord;
use tidemill_core::connector::{SendToTask, ShuffleWriter};
use tidemill_core::{Error, Result};

use super::client::Topic;
use super::producer::Producer;

/// A shuffle message is about 64 KiB, so this bounds librdkafka's memory.
const IN_FLIGHT_MAX: i32 = 64;

pub struct KafkaShuffleWriter {
    topic: Topic,
    message_bytes_max: usize,
    /// `None` after a failure, so that the old producer's queued messages are not sent along with the retry.
    connection: Mutex<Option<Arc<Connection>>>,
}

struct Connection {
    producer: Producer,
    /// Once set, it fails every delivery that has used this producer.
    failure: Mutex<Option<Error>>,
}

impl KafkaShuffleWriter {
    pub fn open(topic: Topic, message_bytes_max: usize) -> Result<Self> {
        let writer = Self { topic, message_bytes_max, connection: Mutex::default() };
        writer.connect().map(|_| writer)
    }

    fn connect(&self) -> Result<Arc<Connection>> {
        let mut connection = self.connection.lock();
        if let Some(open) = &*connection {
            return Ok(open.clone());
        }
        let own = [
            ("enable.gapless.guarantee", "true"),
            ("message.timeout.ms", "0"),
            ("allow.auto.create.topics", "false"),
            ("compression.type", "lz4"),
            ("linger.ms", "1"),
        ];
        let producer = Producer::new(&self.topic, self.message_bytes_max, &own)?;
        Ok(connection.insert(Arc::new(Connection { producer, failure: Mutex::default() })).clone())
    }

    /// Keeps other deliveries from sending while `work` runs, or there might never be a moment with nothing in flight.
    fn in_turn(&self, connection: &Connection, work: impl FnOnce(&Producer) -> Result<()>) -> Result<()> {
        let mut failure = connection.failure.lock();
        if failure.is_none()
            && let Err(error) = work(&connection.producer)
        {
            *failure = Some(error);
            *self.connection.lock() = None;
        }
        failure.clone().map_or(Ok(()), Err)
    }
}

impl ShuffleWriter for KafkaShuffleWriter {
    fn deliver(&self, fill: &mut dyn FnMut(SendToTask<'_>) -> Result<()>) -> Result<()> {
        let connection = self.connect()?;
        fill(&mut |task, message| {
            self.in_turn(&connection, |producer| {
                let record = BaseRecord::<(), [u8]>::to(&self.topic.name).partition(task as i32).payload(message);
                producer.client.send(record).map_err(|(error, _)| producer.failure(&error))?;
                producer.drain_to(IN_FLIGHT_MAX)
            })
        })?;
        self.in_turn(&connection, |producer| {
            producer.drain_to(0).and_then(|()| producer.undelivered().map_or(Ok(()), Err))
        })
    }
}
