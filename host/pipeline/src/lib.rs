//! Turns a pipeline file into the plan that the engine runs, and reports mistakes in it before anything runs.
//!
//! `document` reads the TOML into the types in `tables`. `sources`, `operators` and `sinks` turn each table into its
//! part of the plan. `queries` plans the operators that are written in SQL. `connectors` and `builtins` list the
//! connectors and built-in operators that a table can name.

mod builtins;
mod caps;
pub mod clock;
mod cluster;
mod config;
mod conflicts;
mod connectors;
mod dead_letters;
mod document;
mod home;
pub mod journal;
mod modules;
mod normalizers;
mod operators;
pub mod queries;
mod sinks;
mod sources;
pub mod stores;
mod tables;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tidemill_connectors::FileSource;
use tidemill_connectors::connector::Share;
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::{Graph, Plan};
use toml::Spanned;

pub use tidemill_connectors::connector::STDIO;

pub use self::builtins::{Builtin, is_builtin};
pub use self::caps::MODULE_BYTES_USUAL;
pub use self::dead_letters::ReadLetter;
pub use self::home::{Folders, set_data_folder};
pub use self::modules::read_module;
pub use self::operators::{Loader, saved_operator, start_trial};
pub use self::values::{parse_size, parse_span, parse_zone};

use self::document::Document;
use self::queries::{KnownTables, Queries};
use self::tables::{OperatorTable, PipelineFile};

const DEAD_LETTERS: &str = "dead-letters.jsonl";
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

pub fn json_schema() -> String {
    // TOML has no null, so a key that may be left out is simply not required.
    let drop_null = schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
        schema
            .get_mut("type")
            .and_then(|kinds| kinds.as_array_mut())
            .into_iter()
            .for_each(|kinds| kinds.retain(|kind| kind != "null"));
    });
    let schema = schemars::generate::SchemaSettings::draft07()
        .with_transform(drop_null)
        .into_generator()
        .into_root_schema_for::<PipelineFile>();
    serde_json::to_string_pretty(&schema).expect("a schema is plain data") + "\n"
}

pub struct Pipeline {
    document: Document,
    file: PipelineFile,
    /// The same file as plain TOML, for comparing two pipelines.
    tables: toml::Table,
    /// The folder that the file's paths start from.
    base: PathBuf,
}

impl Pipeline {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(Document::read(path)?)
    }

    fn parse(document: Document) -> Result<Self> {
        let (file, mut tables) = document.parse()?;
        // A source's `schema` affects only the queries that read it, so a swap may change it.
        let sources = tables.get_mut("sources").and_then(toml::Value::as_table_mut).into_iter().flatten();
        sources.filter_map(|(_, source)| source.as_table_mut()).for_each(|source| drop(source.remove("schema")));
        Ok(Self { file, tables, base: document.base(), document })
    }

    pub fn name(&self) -> &str {
        &self.file.name.0
    }

    pub fn path(&self) -> &Path {
        &self.document.path
    }

    pub fn folder(&self) -> PathBuf {
        self.base.join(".")
    }

    /// The modules, SQL files and input files that the pipeline names.
    pub fn local_files(&self) -> Vec<PathBuf> {
        let modules = self.file.operators.values().filter_map(OperatorTable::module_file);
        let inputs = self.file.sources.values().flat_map(|source| &source.path);
        modules.chain(inputs).map(|path| self.base.join(path.get_ref())).chain(self.sql_files()).collect()
    }

    /// Whether a source with `follow` would read `file`.
    pub fn follows(&self, file: &Path) -> bool {
        let mut followed = self.file.sources.values().filter(|source| source.follow).flat_map(|source| &source.path);
        followed.any(|path| FileSource::covers(&self.base, path.get_ref(), file))
    }

    pub fn is_endless(&self, source: &str) -> bool {
        self.file.sources.iter().any(|(name, table)| name.0 == source && table.is_endless())
    }

    pub fn source_names(&self) -> impl Iterator<Item = &str> {
        self.file.sources.keys().map(|name| &*name.0)
    }

    /// Whether the job keeps a copy of a database's table for this source.
    pub fn is_table(&self, source: &str) -> bool {
        self.table_source(source).is_some()
    }

    pub fn reads_standard_input(&self) -> bool {
        self.file.sources.values().flat_map(|source| &source.path).any(|path| path.get_ref() == STDIO)
    }

    pub fn first_difference_outside_operators<'a>(&'a self, other: &'a Self) -> Option<&'a String> {
        let mut names = self.tables.keys().chain(other.tables.keys());
        names.find(|name| *name != "operators" && self.tables.get(*name) != other.tables.get(*name))
    }

    fn mistake<T>(&self, at: &Spanned<T>, message: &str) -> Error {
        self.document.mistake(at.span(), message)
    }

    /// Plans the queries with the types in the last checkpoint, opens the modules, and checks that all the parts fit.
    pub fn graph(&self, loader: &Loader) -> Result<Graph> {
        self.graph_with(loader, &self.known_tables()?)
    }

    /// Like `graph`, for a job that does not continue from this pipeline's last checkpoint.
    pub fn graph_with(&self, loader: &Loader, known: &KnownTables) -> Result<Graph> {
        self.graph_of(loader, &self.queries(known)?)
    }

    /// Like `graph`, with queries that are already planned.
    pub fn graph_of(&self, loader: &Loader, queries: &Queries) -> Result<Graph> {
        let file = &self.file;
        let caps = self.caps()?;
        let mut outputs = self.outputs()?;
        self.check_conflicts(&outputs)?;
        let dead_letters = outputs.pop().expect("the dead letters come last");
        for output in &mut outputs {
            let schema =
                |stream: &String| Ok(self.schema_of_table(stream)?.or_else(|| self.schema_of(stream, queries)));
            let schemas = output.plan.inputs.iter().map(schema).collect::<Result<_>>()?;
            let schemas = self.with_source_columns(output, schemas);
            self.accept(output, schemas)?;
        }
        let plan = Plan {
            name: self.name().into(),
            sources: file
                .sources
                .iter()
                .map(|(name, table)| self.source(&name.0, table, caps, Share::default()))
                .collect::<Result<_>>()?,
            operators: file
                .operators
                .iter()
                .map(|(name, table)| self.operator(&name.0, table, loader))
                .chain(queries.operators().map(Ok))
                .chain(self.normalizers())
                .collect::<Result<_>>()?,
            dead_letters: dead_letters.plan.target,
            sinks: outputs.into_iter().map(|output| output.plan).collect(),
            dead_letters_stay_behind: file.errors.has_default_target()
                && !self.document.is_generated()
                && self.checkpoints()?.is_remote(),
            policy: file.errors.policy,
            checkpoint_interval: file.checkpoints.interval.map_or(CHECKPOINT_INTERVAL, |span| span.0),
            caps,
            share: None,
        };
        let graph = Graph::new(plan).map_err(|error| self.document.mistake_by_key(&error.to_string()))?;
        self.check_times(&graph).map(|()| graph)
    }
}
