//! The shape of a pipeline file. The comments here are also its JSON Schema's, which editors show.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tidemill_core::plan::{Delivery, ErrorPolicy, Order, TimeUnit};
use tidemill_core::record::KeyPlan;
use toml::Spanned;

use crate::kafka::{KafkaSinkTable, KafkaSourceTable};
use crate::values::{Charset, Delay, Name, Separator, Size, Span, Zone};

/// A Tidemill job: sources, operators and sinks. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Tidemill pipeline")]
pub struct PipelineFile {
    /// Names the job's checkpoints.
    pub name: Name,
    pub sources: IndexMap<Name, SourceTable>,
    #[serde(default)]
    pub operators: IndexMap<Name, OperatorTable>,
    pub sinks: IndexMap<Name, SinkTable>,
    #[serde(default)]
    pub checkpoints: CheckpointsTable,
    #[serde(default)]
    pub errors: ErrorsTable,
    #[serde(default)]
    pub limits: CapsTable,
    /// For `run --cluster`.
    pub cluster: Option<ClusterTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceTable {
    /// A file, a glob, an object-store URL, or "-" for standard input.
    #[schemars(with = "Option<String>")]
    pub path: Option<Spanned<String>>,
    /// A topic, in place of `path`.
    pub kafka: Option<KafkaSourceTable>,
    pub time: Option<TimeTable>,
    /// By default, what each file's extension says, or else JSON.
    pub format: Option<Format>,
    /// Keep reading as files grow, rotate and appear.
    #[serde(default)]
    pub follow: bool,
    /// A lookup table: read up to its present end before any other source.
    #[serde(default)]
    pub preload: bool,
    /// Go on, with a warning, when input has gone from under a saved position.
    #[serde(default)]
    pub skip_lost: bool,
    /// For files that are not UTF-8, such as "windows-1252" or "utf-16".
    pub encoding: Option<Charset>,
    /// For text: a regular expression whose named groups become fields.
    pub pattern: Option<String>,
    /// For text: a line that does not match `pattern` continues the record before it, as in a stack trace.
    #[serde(default)]
    pub multiline: bool,
    /// For JSON: the path of the array whose elements are the records, such as "Records".
    pub records: Option<String>,
    /// For CSV: cells that mean "no value", beside the empty cell.
    pub null: Option<Vec<String>>,
    /// For CSV: by default, the header's comma, semicolon, tab or bar.
    pub separator: Option<Separator>,
    /// For CSV: the header's line, counted from 1. By default it is looked for.
    pub header_line: Option<std::num::NonZeroUsize>,
    /// For CSV: the columns' names, for a file that has no header.
    pub header: Option<Vec<String>>,
    /// For CSV: whether a cell may be quoted. With false, a quote is plain text.
    pub quoting: Option<bool>,
    /// For CSV: the decimal mark. With ",", both 12,50 and 1.250 are read as numbers.
    pub decimal: Option<DecimalMark>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub enum DecimalMark {
    #[serde(rename = ",")]
    Comma,
    #[serde(rename = ".")]
    Point,
}

impl From<DecimalMark> for char {
    fn from(mark: DecimalMark) -> Self {
        match mark {
            DecimalMark::Comma => ',',
            DecimalMark::Point => '.',
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Jsonl,
    Json,
    Csv,
    Tsv,
    Text,
    Bytes,
    Avro,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { field = "ts", max_delay = "5s" }"#)]
pub struct TimeTable {
    /// A dotted path. For Kafka it may be left out, which gives the message's own time.
    pub field: Option<String>,
    /// A strftime pattern.
    pub format: Option<String>,
    /// For times that name none. Default: UTC.
    pub zone: Option<Zone>,
    /// What a number counts.
    #[schemars(with = "Option<String>", extend("enum" = ["s", "ms", "us", "ns", "seconds", "milliseconds", "microseconds", "nanoseconds"]))]
    pub unit: Option<TimeUnit>,
    /// How far out of order records may be, or "all" for a finite file in any order.
    pub max_delay: Option<Delay>,
    /// When a partition with nothing to read stops holding the watermark back. Default: "1m".
    pub idle_after: Option<Span>,
    /// A record further past the wall clock is a dead letter. Default: "1d".
    pub max_ahead: Option<Span>,
    /// While all input is idle, the watermark follows the wall clock less `max_delay`.
    #[serde(default)]
    pub follow_clock: bool,
    /// In place of all else: each record's time is meant to be the moment that it is read.
    #[serde(default)]
    pub wall_clock: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperatorTable {
    /// A built .wasm file.
    #[schemars(with = "String")]
    pub module: Spanned<String>,
    /// Sources, operators, or named outputs such as "hourly.late".
    #[schemars(with = "Vec<String>")]
    pub inputs: Spanned<Vec<String>>,
    /// A dotted path, "@key", a list for a composite key, or a table with one for each input.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = ["string", "array", "object"]))]
    pub key: Option<Spanned<Key>>,
    /// Reaches the operator as JSON.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    #[expect(dead_code, reason = "it is only checked here, and is read again with its variables still in it")]
    pub config: toml::Table,
    #[serde(default)]
    #[schemars(with = "String", extend("enum" = ["arrival", "event-time"]))]
    pub order: Order,
    /// A shell command, run only by `tidemill build` and `run --build`.
    pub build: Option<String>,
    #[serde(default)]
    pub limits: LimitsTable,
    /// Overrides declared TTLs, by state name.
    #[serde(default)]
    pub ttl: BTreeMap<String, Span>,
    /// In a cluster, move its input through a repartition topic even if it is keyed by "@key".
    #[serde(default)]
    pub repartition: bool,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a field's dotted path, a list of them, or a table with one of those for each input"
)]
pub enum Key {
    Shared(KeyPlan),
    PerInput(BTreeMap<String, KeyPlan>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsTable {
    /// For each instance.
    pub memory: Option<Size>,
    /// For each record or timer.
    pub time: Option<Span>,
    /// How long a chain of timers may grow after the end of input.
    pub rearms: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SinkTable {
    /// Sources, operators, or named outputs such as "hourly.late".
    #[schemars(with = "Vec<String>")]
    pub inputs: Spanned<Vec<String>>,
    /// A file; a folder or object-store URL that ends in "/"; or "-" for standard output.
    #[schemars(with = "Option<String>")]
    pub path: Option<Spanned<String>>,
    /// A topic, in place of `path`.
    pub kafka: Option<KafkaSinkTable>,
    /// By default, what the extension says, or else JSON.
    pub format: Option<Format>,
    /// For CSV: names or dotted paths. By default, the records' fields.
    pub columns: Option<Vec<String>>,
    /// For CSV.
    pub separator: Option<Separator>,
    /// "at-least-once" publishes at once, not at the checkpoint.
    #[schemars(with = "Option<String>", extend("enum" = ["exactly-once", "at-least-once"]))]
    pub delivery: Option<Spanned<Delivery>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointsTable {
    /// A folder or an object-store URL. Default: .tidemill/NAME/checkpoints.
    #[schemars(with = "Option<String>")]
    pub url: Option<Spanned<String>>,
    /// Default: "1s".
    pub interval: Option<Span>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ErrorsTable {
    #[serde(default)]
    #[schemars(with = "String", extend("enum" = ["dead-letter", "stop"]))]
    pub policy: ErrorPolicy,
    /// Where dead letters go, as for a sink. Default: .tidemill/NAME/dead-letters.jsonl.
    #[schemars(with = "Option<String>")]
    pub path: Option<Spanned<String>>,
    /// A topic, in place of `path`.
    pub kafka: Option<KafkaSinkTable>,
    pub format: Option<Format>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CapsTable {
    /// A record of input. Default: "16MiB".
    pub record: Option<Size>,
    /// A key, or a key within a map state. Default: "32KiB".
    pub key: Option<Size>,
    /// A value that an operator stores or emits. Default: "16MiB", or `record` if that is more.
    pub value: Option<Size>,
    /// Levels of arrays and objects in a record. Default: 128.
    pub nesting: Option<usize>,
    /// Failures in a row at one source, operator or sink that stop the job. Default: 10000.
    pub failures: Option<u32>,
    /// A built .wasm file. Default: "256MiB".
    pub module: Option<Size>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClusterTable {
    /// How long a host may be silent before its tasks go to others. Default: "10s".
    pub failover_after: Option<Span>,
}
