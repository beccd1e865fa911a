//! Kafka topics as sources, sinks and relays, and consumer groups as clusters, through librdkafka.

mod admin;
mod avro;
mod client;
mod decode;
mod encode;
mod membership;
mod monitor;
mod partition;
mod post;
mod producer;
mod registry;
mod sink;
mod source;

pub use admin::Shape;
pub use client::{Topic, names_secret};
pub use decode::Decoding;
pub use encode::Encoding;
pub use membership::{Change, Membership};
pub use post::KafkaPost;
pub use registry::Registry;
pub use sink::{IfUnsure, KafkaSink, SinkSettings};
pub use source::{KafkaSource, Keys, Share, Start};
