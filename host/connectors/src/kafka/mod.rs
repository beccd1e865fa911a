//! Kafka topics as sources, sinks and shuffles, and consumer groups as clusters, through librdkafka.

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
mod producer;
mod protobuf;
mod registry;
mod retention;
mod rules;
mod session;
mod settings;
mod shared;
mod shuffle;
mod sink;
mod source;
mod subscription;

pub use admin::{CreateTopic, Settings, TopicLayout};
pub use client::{Topic, names_secret};
pub use decode::{Decoding, KeyFormat, ValueFormat};
pub use encode::{Encoding, KeyEncoding, Stamp};
pub use membership::{Change, Membership};
pub use position::{offset_of, position_at};
pub use registry::{Registry, SchemaFile, SchemaKind, Subject};
pub use settings::{KafkaSinkTable, KafkaSourceTable};
pub use shuffle::KafkaShuffleWriter;
pub use sink::{IfUnsure, KafkaSink, SinkSettings};
pub use source::{KafkaSource, Start};

pub use crate::connector::{Keys, Share};
