//! Kafka topics as sources and sinks, through librdkafka.

mod avro;
mod client;
mod decode;
mod encode;
mod monitor;
mod partition;
mod producer;
mod registry;
mod sink;
mod source;

pub use client::{Topic, names_secret};
pub use decode::Decoding;
pub use encode::Encoding;
pub use registry::Registry;
pub use sink::{IfUnsure, KafkaSink, SinkSettings};
pub use source::{KafkaSource, Start};
