//! The tables of a pipeline file, as serde reads them.
//!
//! Doc comments on these types and their fields go into the JSON Schema, which editors show.

mod query;
mod sink;
mod source;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use tidemill_connectors::connector::Mistake;
use tidemill_core::plan::Order;
use tidemill_core::record::KeyPlan;
use toml::Spanned;

pub use self::query::{QueryTable, Schema, is_query};
pub use self::sink::{ErrorsTable, SinkTable, describe_target};
pub use self::source::{SourceTable, TimeTable};
use crate::builtins::is_builtin;
use crate::values::{Name, Size, Span};

/// A Tidemill job: sources, operators and sinks. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Tidemill pipeline")]
pub struct PipelineFile {
    /// Names the job's checkpoints.
    pub name: Name,
    pub sources: IndexMap<Name, SourceTable>,
    #[serde(default)]
    #[schemars(with = "IndexMap<Name, AnyOperator>")]
    pub operators: IndexMap<Name, OperatorTable>,
    /// The entries of `[operators]` that have SQL in place of a module. `Document::parse` moves them here.
    #[serde(skip)]
    pub queries: IndexMap<Name, QueryTable>,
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

/// A module, or a SQL query.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the two kinds of table in the JSON Schema")]
enum AnyOperator {
    Module(Box<OperatorTable>),
    Query(Box<QueryTable>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperatorTable {
    /// A built .wasm file or its URL in an object store, or "builtin:window", "builtin:dedup" or "builtin:join".
    #[schemars(with = "String")]
    pub module: Spanned<String>,
    /// The module's SHA-256 hash, in hexadecimal. A module in an object store needs it.
    #[schemars(with = "Option<String>")]
    pub sha256: Option<Spanned<String>>,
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
    /// The columns of its output, for a query that reads it.
    #[serde(default)]
    pub schema: Schema,
}

impl OperatorTable {
    /// The `module`, if it names a file.
    pub fn module_file(&self) -> Option<&Spanned<String>> {
        Some(&self.module).filter(|module| !is_builtin(module.get_ref()) && !module.get_ref().contains("://"))
    }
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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointsTable {
    /// A folder or an object-store URL. Default: .tidemill/NAME/checkpoints.
    #[schemars(with = "Option<String>")]
    pub url: Option<Spanned<String>>,
    /// Default: "1s".
    pub interval: Option<Span>,
    /// How many of the savepoints that upgrades take are kept. Default: all.
    pub keep_savepoints: Option<NonZeroUsize>,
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
    /// How many of the hosts that have `--standby` keep a copy of each task: 1 or 2. Default: 1.
    pub standbys: Option<u32>,
}

/// Refuses a table that names no connector, or several.
fn only_config<T>(mut configs: Vec<T>, why: &str) -> Result<T, Mistake> {
    configs.pop().filter(|_| configs.is_empty()).ok_or_else(|| ("", why.into()))
}
