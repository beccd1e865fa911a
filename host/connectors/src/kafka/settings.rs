//! The `kafka` tables of a pipeline file, and the sources and sinks that they describe.
//!
//! Doc comments on the tables' types go into the JSON Schema, which editors show.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use tidemill_core::Result;
use tidemill_core::connector::{Outages, Sink, Source};
use tidemill_core::plan::Delivery;
use tidemill_core::time::Timestamp;

use super::{
    Decoding, Encoding, KafkaSink, KafkaSource, KeyEncoding, Registry, SchemaKind, SinkSettings, Stamp, Start, Subject,
    Topic, ValueFormat,
};
use crate::connector::{
    Capabilities, CheckedSink, Destination, Extent, FormatName, Mistake, Neighbours, SinkConfig, SinkRequest,
    SourceConfig, SourceRequest, ensure,
};
use crate::format::CsvLayout;

/// The start of a Kafka sink's target.
const SCHEME: &str = "kafka://";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { brokers = "localhost:9092", topic = "payments" }"#)]
pub struct KafkaSourceTable {
    /// Addresses with commas between them.
    pub brokers: String,
    pub topic: String,
    /// Where offsets are committed for lag tools. Default: tidemill-JOB-SOURCE.
    pub group: Option<String>,
    /// "earliest", "latest" or an RFC 3339 time. It applies when the source first runs.
    pub start: Option<StartAt>,
    /// What the messages' keys are. By default they are taken as they are.
    pub key_format: Option<KeyFormat>,
    /// The id of a copy of the topic with the same offsets, in which the saved ones still hold.
    pub mirror_id: Option<String>,
    /// The field of each record that gets the message's headers.
    pub headers: Option<String>,
    /// The schema registry's URL, for Avro and JSON Schema.
    pub registry: Option<String>,
    /// A PEM file with the certificate of the registry's authority.
    pub registry_ca: Option<String>,
    /// Passed to librdkafka.
    #[serde(default)]
    pub properties: BTreeMap<String, Property>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { brokers = "localhost:9092", topic = "alerts" }"#)]
pub struct KafkaSinkTable {
    /// Addresses with commas between them.
    pub brokers: String,
    pub topic: String,
    /// The transactional id, and the group that records how far output got. Default: tidemill-JOB-TOPIC.
    pub group: Option<String>,
    /// The field that is taken out of each record and written as the message's headers.
    pub headers: Option<String>,
    /// The schema registry's URL, for Avro and JSON Schema.
    pub registry: Option<String>,
    /// A PEM file with the certificate of the registry's authority.
    pub registry_ca: Option<String>,
    /// A schema file to register. By default the subject's latest schema is used.
    pub schema: Option<String>,
    /// Default: TOPIC-value.
    pub subject: Option<String>,
    /// How keys are written. By default they are written as they are.
    pub key_format: Option<KeyFormat>,
    /// As `schema`, for keys.
    pub key_schema: Option<String>,
    /// Default: TOPIC-key.
    pub key_subject: Option<String>,
    /// The time that a message gets: its record's, or the clock's as it is written.
    pub timestamp: Option<MessageTime>,
    /// What to do with output that a crash left in doubt, once the group's record of it has expired.
    pub if_unsure: Option<IfUnsure>,
    /// Passed to librdkafka.
    #[serde(default)]
    pub properties: BTreeMap<String, Property>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfUnsure {
    Publish,
    Skip,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyFormat {
    Bytes,
    Int,
    Long,
    Avro,
    JsonSchema,
}

impl KeyFormat {
    fn schema_kind(self) -> Option<SchemaKind> {
        match self {
            Self::Avro => Some(SchemaKind::Avro),
            Self::JsonSchema => Some(SchemaKind::Json),
            Self::Bytes | Self::Int | Self::Long => None,
        }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MessageTime {
    Record,
    Clock,
}

#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "String")]
pub struct StartAt(pub Start);

impl<'de> Deserialize<'de> for StartAt {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(from)?;
        let start = match &*value.as_str().map_or_else(|| value.to_string(), String::from) {
            "earliest" => Ok(Start::Earliest),
            "latest" => Ok(Start::Latest),
            time => time.parse().map(|time: jiff::Timestamp| Start::At(Timestamp(time.as_millisecond()))),
        };
        start.map(Self).map_err(|_| {
            de::Error::custom(
                r#"expected "earliest", "latest", or a time with its zone, such as "2024-03-01T00:00:00Z""#,
            )
        })
    }
}

/// Text, a number or a boolean.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text, a number or a boolean")]
pub enum Property {
    Text(String),
    Whole(i64),
    Fraction(f64),
    Truth(bool),
    /// What TOML makes of a dotted name that is not in quotes.
    Nested(BTreeMap<String, Property>),
}

fn flatten(properties: &BTreeMap<String, Property>) -> BTreeMap<String, String> {
    let flat = properties.iter().flat_map(|(name, property)| match property {
        Property::Text(text) => vec![(name.clone(), text.clone())],
        Property::Whole(number) => vec![(name.clone(), number.to_string())],
        Property::Fraction(number) => vec![(name.clone(), number.to_string())],
        Property::Truth(truth) => vec![(name.clone(), truth.to_string())],
        Property::Nested(inner) => {
            flatten(inner).into_iter().map(|(rest, text)| (format!("{name}.{rest}"), text)).collect()
        }
    });
    flat.collect()
}

impl SourceConfig for KafkaSourceTable {
    fn build(&self, request: SourceRequest<'_>) -> Result<Arc<dyn Source>, Mistake> {
        request.file_options.given_keys().try_for_each(|key| ensure(false, key, "it is for files, not for a topic"))?;
        let format = request.format;
        let values = match format {
            None | Some(FormatName::Json | FormatName::Jsonl | FormatName::DebeziumJson) => ValueFormat::Json,
            Some(FormatName::Avro) => ValueFormat::Registered,
            Some(FormatName::Text) => ValueFormat::Text(request.text.unwrap_or_default()),
            Some(FormatName::Bytes) => ValueFormat::Bytes,
            Some(_) => {
                return Err((".format", "a topic's values are \"json\", \"avro\", \"text\" or \"bytes\"".into()));
            }
        };
        ensure(
            self.headers.is_none() || format != Some(FormatName::Bytes),
            ".kafka.headers",
            "raw bytes have no fields to add it to",
        )?;
        let registry =
            registry(request.base, self.registry.as_deref(), self.registry_ca.as_deref(), format, self.key_format)?;
        let keys = match self.key_format {
            None if registry.is_some() && request.are_keys_used => super::KeyFormat::Unstated,
            None | Some(KeyFormat::Bytes) => super::KeyFormat::Bytes,
            Some(KeyFormat::Int) => super::KeyFormat::Int,
            Some(KeyFormat::Long) => super::KeyFormat::Long,
            Some(KeyFormat::Avro | KeyFormat::JsonSchema) => super::KeyFormat::Registered,
        };
        let decoding = Decoding { values, keys, registry, headers: self.headers.clone(), caps: request.caps };
        let topic = self.topic()?;
        let start = self.start.filter(|_| !request.is_sample).map_or(Start::Earliest, |start| start.0);
        let source = KafkaSource::new(topic, self.group(request.job, request.name), start, decoding, request.share);
        Ok(Arc::new(source.with_mirror_id(self.mirror_id.clone())))
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { extent: Extent::Endless, has_keys: true, has_times: true }
    }

    fn claim(&self, job: &str, source: &str) -> Option<String> {
        Some(offsets_claim(&self.topic, &self.group(job, source)))
    }
}

impl KafkaSourceTable {
    pub fn topic(&self) -> Result<Topic, Mistake> {
        topic(&self.brokers, &self.topic, &self.properties)
    }

    fn group(&self, job: &str, source: &str) -> String {
        self.group.clone().unwrap_or_else(|| format!("tidemill-{job}-{source}"))
    }
}

impl SinkConfig for KafkaSinkTable {
    fn check(&self, request: &SinkRequest<'_>) -> Result<CheckedSink, Mistake> {
        let format = request.format;
        ensure(
            !matches!(format, Some(FormatName::Csv | FormatName::Tsv | FormatName::Text)),
            ".format",
            "a topic's values are \"json\", \"avro\" or \"bytes\"",
        )?;
        ensure(
            self.headers.is_none() || format != Some(FormatName::Bytes),
            ".kafka.headers",
            "raw bytes have no field to take them from",
        )?;
        let settings = SinkSettings {
            topic: topic(&self.brokers, &self.topic, &self.properties)?,
            group: self.group.clone().unwrap_or_else(|| format!("tidemill-{}-{}", request.job, self.topic)),
            encoding: self.encoding(request.base, format)?,
            is_exactly_once: request.delivery != Some(Delivery::AtLeastOnce),
            if_unsure: self.if_unsure.map(|choice| match choice {
                IfUnsure::Publish => super::IfUnsure::Publish,
                IfUnsure::Skip => super::IfUnsure::Skip,
            }),
        };
        let group = self.group.as_ref().map_or(String::new(), |group| format!("#{group}"));
        Ok(CheckedSink { target: format!("{SCHEME}{}{group}", self.topic), csv: None, destination: Box::new(settings) })
    }

    fn writes_keys(&self) -> bool {
        true
    }

    fn describe(target: &str) -> Option<String> {
        let topic = target.strip_prefix(SCHEME)?;
        Some(format!("topic {}", topic.split('#').next().unwrap_or(topic)))
    }
}

impl KafkaSinkTable {
    fn encoding(&self, base: &Path, format: Option<FormatName>) -> Result<Encoding, Mistake> {
        let registry = registry(base, self.registry.as_deref(), self.registry_ca.as_deref(), format, self.key_format)?;
        let key_kind = self.key_format.and_then(KeyFormat::schema_kind);
        let names_values = self.schema.is_some() || self.subject.is_some();
        let value_kind = match format {
            Some(FormatName::Avro) => Some(SchemaKind::Avro),
            // If the registry is there only for the keys, the values are plain JSON.
            Some(FormatName::Json | FormatName::Jsonl)
                if registry.is_some() && (names_values || key_kind.is_none()) =>
            {
                Some(SchemaKind::Json)
            }
            _ => None,
        };
        ensure(
            value_kind.is_some() || !names_values,
            ".kafka",
            "`schema` and `subject` are for a `registry`, with `format = \"avro\"` or \"json\"",
        )?;
        ensure(
            key_kind.is_some() || self.key_schema.is_none() && self.key_subject.is_none(),
            ".kafka",
            "`key_schema` and `key_subject` are for `key_format = \"avro\"` or \"json-schema\"",
        )?;
        let subject = |kind: Option<SchemaKind>, name: &Option<String>, suffix, file: &Option<String>, key| {
            let Some((kind, registry)) = kind.zip(registry.clone()) else { return Ok(None) };
            let name = name.clone().unwrap_or_else(|| format!("{}-{suffix}", self.topic));
            let schema = file.as_ref().map(|path| read_file(base, path, key)).transpose()?;
            Ok::<_, Mistake>(Some(Subject { registry, name, kind, schema }))
        };
        let keys = match (
            self.key_format,
            subject(key_kind, &self.key_subject, "key", &self.key_schema, ".kafka.key_schema")?,
        ) {
            (_, Some(subject)) => KeyEncoding::Registered(subject.into()),
            (Some(KeyFormat::Int), _) => KeyEncoding::Int,
            (Some(KeyFormat::Long), _) => KeyEncoding::Long,
            _ => KeyEncoding::Bytes,
        };
        let stamp = match self.timestamp {
            None | Some(MessageTime::Record) => Stamp::Record,
            Some(MessageTime::Clock) => Stamp::Clock,
        };
        let values = subject(value_kind, &self.subject, "value", &self.schema, ".kafka.schema")?;
        Ok(Encoding { headers: self.headers.clone(), values, keys, stamp })
    }
}

impl Destination for SinkSettings {
    fn open(self: Box<Self>, _: Option<CsvLayout>, outages: &Outages) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(KafkaSink::open(*self, outages)?))
    }

    fn check_conflicts(&self, neighbours: &Neighbours<'_>) -> Result<(), Mistake> {
        ensure(
            !neighbours.is_target_taken,
            ".kafka",
            "another sink writes this topic; one sink can take several `inputs`, or give each its own `group`",
        )?;
        ensure(
            !neighbours.source_claims.contains(&offsets_claim(&self.topic.name, &self.group)),
            ".kafka",
            "a source commits its offsets to this topic and `group`; give either one another `group`",
        )
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn set_writer(&mut self, writer: &str) {
        self.group = format!("{}-{writer}", self.group);
    }
}

/// Names a group's committed offsets for a topic. A source keeps its position there, and a sink keeps its marker.
fn offsets_claim(topic: &str, group: &str) -> String {
    format!("{SCHEME}{topic:?}#{group:?}")
}

fn registry(
    base: &Path,
    url: Option<&str>,
    ca: Option<&str>,
    format: Option<FormatName>,
    key_format: Option<KeyFormat>,
) -> Result<Option<Registry>, Mistake> {
    let is_for_keys = key_format.and_then(KeyFormat::schema_kind).is_some();
    let Some(url) = url else {
        ensure(format != Some(FormatName::Avro), ".kafka", "`format = \"avro\"` needs a `registry` in this table")?;
        ensure(!is_for_keys, ".kafka.key_format", "it needs a `registry` in this table")?;
        return ensure(ca.is_none(), ".kafka.registry_ca", "it is for a `registry`").map(|()| None);
    };
    ensure(
        is_for_keys || matches!(format, Some(FormatName::Avro | FormatName::Json | FormatName::Jsonl)),
        ".kafka",
        "with a `registry`, give `format = \"avro\"`, or `format = \"json\"` for JSON Schema",
    )?;
    let ca = ca.map(|path| read_file(base, path, ".kafka.registry_ca")).transpose()?;
    Registry::new(url, ca.as_deref().map(str::as_bytes)).map(Some).map_err(|why| (".kafka.registry", why))
}

fn read_file(base: &Path, path: &str, key: &'static str) -> Result<String, Mistake> {
    let text = std::fs::read_to_string(base.join(path)).map_err(|error| (key, format!("{path}: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn topic(brokers: &str, name: &str, properties: &BTreeMap<String, Property>) -> Result<Topic, Mistake> {
    Topic::new(brokers, name, flatten(properties)).map_err(|why| (".kafka", why))
}
