//! `tidemill sql`: runs one query on the files that it names, prints its rows, and leaves nothing behind.

mod bad_records;
mod lazy_store;
mod results;
mod scratch;
mod table;

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidemill_core::error::At;
use tidemill_core::limits::Budget;
use tidemill_core::{Error, Result};
use tidemill_pipeline::queries::{Queries, Standalone, StandaloneOptions, needs_pipeline_file, read_sql_file};
use tidemill_pipeline::{Loader, Pipeline, parse_span, stores};
use tidemill_runtime::job::{self, Control, Ending, Setup, Started};
use tidemill_server::observe::text::counted;

use self::bad_records::BadRecords;
use self::lazy_store::LazyRocksDb;
use self::results::{Format, Results};
use self::scratch::Scratch;
use super::run::allow_many_open_files;
use super::{MemoryArgument, WorkersArgument};
use crate::console::say;

const EXAMPLES: &str = r#"Examples:
  tidemill sql "SELECT shop, sum(amount) AS total FROM 'orders/*.csv' GROUP BY shop"
  tidemill sql "SELECT window_start, count(*) AS n
      FROM TABLE(TUMBLE(TABLE 'clicks.jsonl', DESCRIPTOR(ts), INTERVAL '1' HOUR))
      GROUP BY window_start, window_end"
  cat orders.csv | tidemill sql --format csv "SELECT * FROM '-' WHERE amount > 100"
  tidemill sql --follow "SELECT * FROM 'app.jsonl' WHERE level = 'error'"
  tidemill sql -f hourly.sql --save hourly"#;
const MAX_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Sql {
    /// A SELECT in which each table is a path, a glob or a URL in single quotes, or '-' for standard input
    #[arg(required_unless_present = "file", conflicts_with = "file")]
    query: Option<String>,
    /// Read the query from this file
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// How rows are printed [default: table on a terminal, and otherwise jsonl]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    options: QueryOptions,
    /// Do not run the query, but write it as a pipeline file in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    workers: WorkersArgument,
    #[command(flatten)]
    memory: MemoryArgument,
}

#[derive(clap::Args)]
pub struct QueryOptions {
    /// The time zone of calendar windows, date functions, and times that name none [default: UTC]
    #[arg(long, value_parser = tidemill_pipeline::parse_zone)]
    zone: Option<String>,
    /// Keep reading as files grow and appear, and print each result as soon as it is known
    #[arg(long)]
    follow: bool,
    /// How far out of order followed rows may be; later ones are left out of windows [default: 5s]
    #[arg(long, requires = "follow", value_name = "DURATION", value_parser = parse_span)]
    max_delay: Option<Duration>,
}

impl QueryOptions {
    pub fn resolve(&self) -> StandaloneOptions {
        StandaloneOptions { zone: self.zone.clone(), follow: self.follow.then(|| self.max_delay.unwrap_or(MAX_DELAY)) }
    }

    pub fn is_given(&self) -> bool {
        self.zone.is_some() || self.follow
    }
}

impl Sql {
    pub fn execute(self) -> Result<()> {
        allow_many_open_files();
        let sql = match &self.file {
            Some(path) => {
                read_sql_file(path).map_err(|error| Error::Pipeline(format!("{}: {error}", path.display())))?
            }
            None => self.query.clone().expect("one of the two is required"),
        };
        let mut standalone = Standalone::new(&sql, self.options.resolve());
        match &self.save {
            Some(folder) => self.save(&mut standalone, folder),
            None => {
                standalone.plan().and_then(|(pipeline, queries)| self.run(&pipeline, &queries)).map_err(with_save_hint)
            }
        }
    }

    fn run(&self, pipeline: &Pipeline, queries: &Queries) -> Result<()> {
        let query = &queries.iter().next().expect("the pipeline has one query").query;
        let loader = Loader::new();
        let graph = Arc::new(pipeline.graph_of(&loader, queries)?);
        let control = Control::default();
        let format = self.format.unwrap_or(if std::io::stdout().is_terminal() { Format::Table } else { Format::Jsonl });
        let is_live = self.options.follow || pipeline.reads_standard_input();
        let results = Arc::new(Results::new(query, format, self.options.follow, is_live, control.clone()));
        let bad_records = Arc::new(BadRecords::new(self.options.follow));
        let scratch = Scratch::create(control.clone())?;
        let setup = Setup {
            graph,
            sinks: vec![results.clone(), bad_records.clone()],
            checkpoints: stores::in_memory(),
            savepoints: Arc::new(|| Ok(stores::in_memory())),
            backend: Arc::new(LazyRocksDb),
            scratch: scratch.path().join("scratch"),
            workers: self.workers.count(),
            shared: None,
            budget: Budget::split(self.memory.bytes),
            clock: loader.clock.clone(),
            control: control.clone(),
            fresh: false,
            until_idle: false,
            from_savepoint: None,
            rewind: false,
            drop_state: Vec::new(),
        };
        let Started::Running(mut job) = job::start(setup)? else { unreachable!("the job has no earlier run") };
        job.is_disposable = true;
        let ending = job.run();
        // Freeing millions of keys one by one would only delay the exit.
        std::mem::forget(job);
        let printed = results.finish(matches!(ending, Ok(Ending::Finished)));
        // Ctrl-C is how a followed query ends. Any other query is cut short by it, and the shell should know.
        if !self.options.follow {
            scratch.pass_signal_on();
        }
        ending.and(printed)?;
        let late = control.progress().totals.late;
        if late > 0 {
            let way_out = if self.options.follow { "; a longer `--max-delay` would keep them" } else { "" };
            say(&format!("warning: {} came too late, and had no effect{way_out}", counted(late as usize, "row")));
        }
        bad_records.finish()
    }

    fn save(&self, standalone: &mut Standalone, folder: &Path) -> Result<()> {
        let mut notes = Vec::new();
        match standalone.plan() {
            Ok((_, queries)) => {
                let changes =
                    "the job writes every change to the result, in Debezium's form, and not only the final rows";
                let is_updating = queries.iter().any(|planned| planned.query.result().is_changelog);
                notes.extend((is_updating && !self.options.follow).then(|| format!("note: {changes}")));
            }
            // Such a mistake can be fixed only in the file.
            Err(error) if needs_pipeline_file(&error.to_string()) => {
                notes.push(format!("fix this in it first: {error}"))
            }
            Err(error) => return Err(error),
        }
        let mut text = standalone.saved_text(folder)?;
        if self.format == Some(Format::Csv) {
            text += "format = \"csv\"\n";
        }
        let path = folder.join("pipeline.toml");
        std::fs::create_dir_all(folder).at(folder.display())?;
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::Refused(format!(
                    "{} already exists, and is not replaced; give another folder",
                    path.display()
                )));
            }
            created => created.and_then(|mut file| file.write_all(text.as_bytes())).at(path.display())?,
        }
        say(&format!("wrote {0}. Run it with:\n  tidemill run {0}", path.display()));
        notes.iter().for_each(|note| say(note));
        Ok(())
    }
}

const SAVE_HINT: &str = "such settings go in a pipeline file, which `tidemill sql --save DIR` writes for this query";
/// How the error for a missing file ends. Here a path starts from the current folder instead.
const PATH_ADVICE: &str = "; a source's `path` is relative to the pipeline file";

/// Says how to get a pipeline file, if the error tells the user to change a setting in one.
pub fn with_save_hint(error: Error) -> Error {
    if let Some(cause) = error.to_string().strip_suffix(PATH_ADVICE) {
        return Error::Refused(cause.into());
    }
    match without_path_key(error) {
        error if !needs_pipeline_file(&error.to_string()) => error,
        Error::Pipeline(message) => Error::Pipeline(format!("{message}\n  {SAVE_HINT}")),
        error => Error::Refused(format!("{error}\n  {SAVE_HINT}")),
    }
}

/// A mistake in a path starts with its key in the generated pipeline, which the user has never seen.
fn without_path_key(error: Error) -> Error {
    let Error::Pipeline(message) = &error else { return error };
    match message.strip_prefix("sources.").and_then(|rest| rest.split_once(".path: ")) {
        Some((_, cause)) => Error::Pipeline(cause.into()),
        None => error,
    }
}
