//! From a pipeline file to what the engine runs. Every mistake in it is found before anything runs.

mod conflicts;
mod document;
mod file;
mod home;
mod operators;
mod sinks;
mod sources;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use tidemill_engine::graph::Graph;
use tidemill_engine::plan::Plan;
use tidemill_engine::{Error, Result};
use toml::Spanned;

pub use self::operators::{Loader, saved_operator};
pub use self::values::{parse_size, parse_span};

use self::document::Document;
use self::file::PipelineFile;

/// Standard input as a source's path, standard output as a sink's.
pub const STDIO: &str = "-";
const DEAD_LETTERS: &str = "dead-letters.jsonl";
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Pipeline {
    document: Document,
    file: PipelineFile,
    tables: toml::Table,
    /// The folder that the file's paths start from.
    base: PathBuf,
}

impl Pipeline {
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { &path.join("pipeline.toml") } else { path };
        let document = Document::read(path)?;
        let (file, tables) = document.parse()?;
        Ok(Self { file, tables, document, base: path.parent().unwrap_or(Path::new("")).into() })
    }

    pub fn name(&self) -> &str {
        &self.file.name.0
    }

    pub fn path(&self) -> &Path {
        &self.document.path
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

    /// Compiles and opens the modules, and checks that all the parts fit.
    pub fn graph(&self, loader: &Loader) -> Result<Graph> {
        let (file, mut outputs) = (&self.file, self.outputs()?);
        self.check_conflicts(&outputs)?;
        let plan = Plan {
            name: self.name().into(),
            sources: file.sources.iter().map(|(name, table)| self.source(&name.0, table)).collect::<Result<_>>()?,
            operators: file
                .operators
                .iter()
                .map(|(name, table)| self.operator(&name.0, table, loader))
                .collect::<Result<_>>()?,
            dead_letters: outputs.pop().expect("the dead letters come last").plan.target,
            sinks: outputs.into_iter().map(|output| output.plan).collect(),
            policy: file.errors.policy,
            checkpoint_interval: file.checkpoints.interval.map_or(CHECKPOINT_INTERVAL, |span| span.0),
        };
        Graph::new(plan).map_err(|error| self.document.mistake_by_key(&error.to_string()))
    }
}
