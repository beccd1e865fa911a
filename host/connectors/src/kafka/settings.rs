//! The `kafka` tables of a pipeline file, and the sources and sinks that they describe.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tidemill_connectors::format::TextFormat;
use tidemill_connectors::kafka::{
    self, Decoding, Encoding, KafkaSource, KeyEncoding, Registry, SchemaKind, Share, SinkSettings, Stamp, Start,
    Subject, Topic, ValueFormat,
};
use tidemill_core::connector::Source;
use tidemill_core::limits::Caps;
use tidemill_core::plan::Delivery;
use tidemill_core::record::KeyPlan;
use toml::Spanned;

use crate::Pipeline;
use crate::file::{Format, Key};
use crate::sources::{Mistake, ensure};
use crate::values::{Property, StartAt, flatten};

#[derive(Deserialize, JsonSchema)]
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

#[derive(Deserialize, JsonSchema)]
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

impl Pipeline {
    pub(crate) fn kafka_source(
        &self,
        name: &str,
        kafka: &KafkaSourceTable,
        format: Option<Format>,
        text: TextFormat,
        caps: Caps,
        share: Share,
    ) -> Result<Arc<dyn Source>, Mistake> {
        let values = match format {
            None | Some(Format::Json | Format::Jsonl) => ValueFormat::Json,
            Some(Format::Avro) => ValueFormat::Registered,
            Some(Format::Text) => ValueFormat::Text(text),
            Some(Format::Bytes) => ValueFormat::Bytes,
            Some(_) => {
                return Err((".format", "a topic's values are \"json\", \"avro\", \"text\" or \"bytes\"".into()));
            }
        };
        ensure(
            kafka.headers.is_none() || format != Some(Format::Bytes),
            ".kafka.headers",
            "raw bytes have no fields to add it to",
        )?;
        let registry =
            self.registry(kafka.registry.as_deref(), kafka.registry_ca.as_deref(), format, kafka.key_format)?;
        let keys = match kafka.key_format {
            None if registry.is_some() && self.uses_keys_of(name) => kafka::KeyFormat::Unstated,
            None | Some(KeyFormat::Bytes) => kafka::KeyFormat::Bytes,
            Some(KeyFormat::Int) => kafka::KeyFormat::Int,
            Some(KeyFormat::Long) => kafka::KeyFormat::Long,
            Some(KeyFormat::Avro | KeyFormat::JsonSchema) => kafka::KeyFormat::Registered,
        };
        let decoding = Decoding { values, keys, registry, headers: kafka.headers.clone(), caps };
        let topic = topic(&kafka.brokers, &kafka.topic, &kafka.properties)?;
        let start = kafka.start.map_or(Start::Earliest, |start| start.0);
        let source = KafkaSource::new(topic, self.group(name, kafka), start, decoding, share);
        Ok(Arc::new(source.with_mirror_id(kafka.mirror_id.clone())))
    }

    /// Whether a source's message keys can reach an operator or a topic.
    fn uses_keys_of(&self, source: &str) -> bool {
        let names_key = |plan: &KeyPlan| match plan {
            KeyPlan::Single(path) => path.starts_with("@key"),
            KeyPlan::Composite(paths) => paths.iter().any(|path| path.starts_with("@key")),
        };
        let keeps_key = |key: Option<&Key>| match key {
            None => true,
            Some(Key::Shared(plan)) => names_key(plan),
            Some(Key::PerInput(plans)) => plans.get(source).is_none_or(names_key),
        };
        let reads = |inputs: &[String]| inputs.iter().any(|input| input == source);
        let mut operators = self.file.operators.values().filter(|table| reads(table.inputs.get_ref()));
        operators.any(|table| keeps_key(table.key.as_ref().map(Spanned::get_ref)))
            || self.file.sinks.values().any(|table| table.kafka.is_some() && reads(table.inputs.get_ref()))
    }

    fn registry(
        &self,
        url: Option<&str>,
        ca: Option<&str>,
        format: Option<Format>,
        key_format: Option<KeyFormat>,
    ) -> Result<Option<Registry>, Mistake> {
        let is_for_keys = key_format.and_then(KeyFormat::schema_kind).is_some();
        let Some(url) = url else {
            ensure(format != Some(Format::Avro), ".kafka", "`format = \"avro\"` needs a `registry` in this table")?;
            ensure(!is_for_keys, ".kafka.key_format", "it needs a `registry` in this table")?;
            return ensure(ca.is_none(), ".kafka.registry_ca", "it is for a `registry`").map(|()| None);
        };
        ensure(
            is_for_keys || matches!(format, Some(Format::Avro | Format::Json | Format::Jsonl)),
            ".kafka",
            "with a `registry`, give `format = \"avro\"`, or `format = \"json\"` for JSON Schema",
        )?;
        let ca = ca.map(|path| self.read_file(path, ".kafka.registry_ca")).transpose()?;
        Registry::new(url, ca.as_deref().map(str::as_bytes)).map(Some).map_err(|why| (".kafka.registry", why))
    }

    fn read_file(&self, path: &str, key: &'static str) -> Result<String, Mistake> {
        let text = std::fs::read_to_string(self.base.join(path)).map_err(|error| (key, format!("{path}: {error}")))?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }

    fn group(&self, source: &str, kafka: &KafkaSourceTable) -> String {
        kafka.group.clone().unwrap_or_else(|| format!("tidemill-{}-{source}", self.name()))
    }

    pub(crate) fn commits_to(&self, topic: &str, group: &str) -> bool {
        let mut topics = self.file.sources.iter().filter_map(|(name, table)| Some((&name.0, table.kafka.as_ref()?)));
        topics.any(|(name, kafka)| kafka.topic == topic && self.group(name, kafka) == group)
    }

    pub(crate) fn sink_settings(
        &self,
        table: &KafkaSinkTable,
        format: Option<Format>,
        delivery: Option<Delivery>,
    ) -> Result<SinkSettings, Mistake> {
        ensure(
            !matches!(format, Some(Format::Csv | Format::Tsv | Format::Text)),
            ".format",
            "a topic's values are \"json\", \"avro\" or \"bytes\"",
        )?;
        ensure(
            table.headers.is_none() || format != Some(Format::Bytes),
            ".kafka.headers",
            "raw bytes have no field to take them from",
        )?;
        Ok(SinkSettings {
            topic: topic(&table.brokers, &table.topic, &table.properties)?,
            group: table.group.clone().unwrap_or_else(|| format!("tidemill-{}-{}", self.name(), table.topic)),
            encoding: self.encoding(table, format)?,
            is_exactly_once: delivery != Some(Delivery::AtLeastOnce),
            if_unsure: table.if_unsure.map(|choice| match choice {
                IfUnsure::Publish => kafka::IfUnsure::Publish,
                IfUnsure::Skip => kafka::IfUnsure::Skip,
            }),
        })
    }

    fn encoding(&self, table: &KafkaSinkTable, format: Option<Format>) -> Result<Encoding, Mistake> {
        let registry =
            self.registry(table.registry.as_deref(), table.registry_ca.as_deref(), format, table.key_format)?;
        let key_kind = table.key_format.and_then(KeyFormat::schema_kind);
        let names_values = table.schema.is_some() || table.subject.is_some();
        let value_kind = match format {
            Some(Format::Avro) => Some(SchemaKind::Avro),
            // A registry that the keys need says nothing of the values.
            Some(Format::Json | Format::Jsonl) if registry.is_some() && (names_values || key_kind.is_none()) => {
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
            key_kind.is_some() || table.key_schema.is_none() && table.key_subject.is_none(),
            ".kafka",
            "`key_schema` and `key_subject` are for `key_format = \"avro\"` or \"json-schema\"",
        )?;
        let subject = |kind: Option<SchemaKind>, name: &Option<String>, suffix, file: &Option<String>, key| {
            let Some((kind, registry)) = kind.zip(registry.clone()) else { return Ok(None) };
            let name = name.clone().unwrap_or_else(|| format!("{}-{suffix}", table.topic));
            let schema = file.as_ref().map(|path| self.read_file(path, key)).transpose()?;
            Ok::<_, Mistake>(Some(Subject { registry, name, kind, schema }))
        };
        let keys = match (
            table.key_format,
            subject(key_kind, &table.key_subject, "key", &table.key_schema, ".kafka.key_schema")?,
        ) {
            (_, Some(subject)) => KeyEncoding::Registered(subject.into()),
            (Some(KeyFormat::Int), _) => KeyEncoding::Int,
            (Some(KeyFormat::Long), _) => KeyEncoding::Long,
            _ => KeyEncoding::Bytes,
        };
        let stamp = match table.timestamp {
            None | Some(MessageTime::Record) => Stamp::Record,
            Some(MessageTime::Clock) => Stamp::Clock,
        };
        let values = subject(value_kind, &table.subject, "value", &table.schema, ".kafka.schema")?;
        Ok(Encoding { headers: table.headers.clone(), values, keys, stamp })
    }
}

pub(crate) fn topic(brokers: &str, name: &str, properties: &BTreeMap<String, Property>) -> Result<Topic, Mistake> {
    Topic::new(brokers, name, flatten(properties)).map_err(|why| (".kafka", why))
}
