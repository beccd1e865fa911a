//! Kafka topics as sources, sinks and relays, and consumer groups as clusters, through librdkafka.

mod admin;
mod avro;
mod client;
mod commits;
mod context;
mod decode;
mod encode;
mod fetch;
mod headers;
mod http;
mod marker;
mod membership;
mod monitor;
mod native;
mod oauth;
mod partition;
mod position;
mod post;
mod producer;
mod registry;
mod retention;
mod rules;
mod session;
mod sink;
mod source;

pub use admin::{Blueprint, Settings, Shape};
pub use client::{Topic, names_secret};
pub use decode::{Decoding, KeyFormat, ValueFormat};
pub use encode::{Encoding, KeyEncoding, Stamp};
pub use membership::{Change, Membership};
pub use position::{offset_of, position_at};
pub use post::KafkaShuffleWriter;
pub use registry::{Registry, SchemaKind, Subject};
pub use sink::{IfUnsure, KafkaSink, SinkSettings};
pub use source::{KafkaSource, Keys, Share, Start};
