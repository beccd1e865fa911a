//! Writes shuffle messages to a repartition topic.

use parking_lot::Mutex;
use rdkafka::producer::BaseRecord;
use tidemill_core::Result;
use tidemill_core::connector::{SendToTask, ShuffleWriter};

use super::client::Topic;
use super::producer::Producer;

/// A shuffle message is about 64 KiB, so this bounds librdkafka's memory.
const IN_FLIGHT_MAX: i32 = 32;

pub struct KafkaShuffleWriter {
    topic: Topic,
    message_bytes_max: usize,
    /// `None` after a failure, so that the old producer's queued messages are not sent along with the retry.
    producer: Mutex<Option<Producer>>,
}

impl KafkaShuffleWriter {
    pub fn open(topic: Topic, message_bytes_max: usize) -> Result<Self> {
        let writer = Self { topic, message_bytes_max, producer: Mutex::default() };
        *writer.producer.lock() = Some(writer.connect()?);
        Ok(writer)
    }

    fn connect(&self) -> Result<Producer> {
        let own = [
            ("enable.gapless.guarantee", "true"),
            ("message.timeout.ms", "0"),
            ("allow.auto.create.topics", "false"),
            ("compression.type", "lz4"),
            ("linger.ms", "1"),
        ];
        Producer::new(&self.topic, self.message_bytes_max, &own)
    }
}

impl ShuffleWriter for KafkaShuffleWriter {
    fn deliver(&self, fill: &mut dyn FnMut(SendToTask<'_>) -> Result<()>) -> Result<()> {
        let mut slot = self.producer.lock();
        let producer = slot.take().map_or_else(|| self.connect(), Ok)?;
        fill(&mut |task, message| {
            let record = BaseRecord::<(), [u8]>::to(&self.topic.name).partition(task as i32).payload(message);
            producer.client.send(record).map_err(|(error, _)| producer.failure(&error))?;
            producer.drain_to(IN_FLIGHT_MAX)
        })?;
        producer.drain_to(0)?;
        producer.undelivered().map_or(Ok(()), Err)?;
        *slot = Some(producer);
        Ok(())
    }
}
