//! `tidemill state`: lists, reads, exports, imports, erases and verifies a job's or a savepoint's state.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::ops::ControlFlow;

use bytesize::ByteSize;
use indicatif::HumanCount;
use tidemill_cluster::Cluster;
use tidemill_connectors::print_failure;
use tidemill_core::error::At;
use tidemill_core::limits::{Budget, Caps};
use tidemill_core::plan::producer_of;
use tidemill_core::{Error, Result};
use tidemill_pipeline::stores::{self, scratch};
use tidemill_pipeline::{Loader, STDIO, saved_operator};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::saved::{Import, Imported, Part, Selection, Summary};
use tidemill_runtime::upgrade::empty_snapshot;
use tidemill_server::running::{Found, lookup};
use tidemill_server::socket::{Client, Request};
use tidemill_storage::{CheckpointId, Manifest, OperatorRecord, Saved};

use super::erase::Erase;
use super::target::{Opened, Target, cluster_of};
use super::{MemoryArgument, savepoint, summary};
use crate::console::say;

#[derive(clap::Subcommand)]
pub enum StateCommand {
    /// Show each state's entries, bytes, TTL and largest keys, and the timers
    List {
        #[command(flatten)]
        target: TargetArguments,
        /// Print one JSON object for each state and timer
        #[arg(long)]
        json: bool,
    },
    /// Print one key's entries, timers and held records as JSON Lines
    Get {
        /// A savepoint's folder, or a pipeline file
        target: String,
        /// As text; a composite key is a JSON array such as `["north", 7]`, and the global key is []
        #[arg(allow_hyphen_values = true)]
        key: String,
        /// Only this operator's or query's, or this state's
        #[arg(long, value_name = "OPERATOR[.STATE]")]
        only: Option<String>,
        #[command(flatten)]
        memory: MemoryArgument,
    },
    /// Print all entries, timers and held records as JSON Lines
    Export {
        #[command(flatten)]
        target: TargetArguments,
        /// Only this operator's or query's, or this state's
        #[arg(long, value_name = "OPERATOR[.STATE]")]
        only: Option<String>,
    },
    /// Lay entries, as `export` prints them, over a stopped or new job's state, or a savepoint's
    Import {
        /// A savepoint's folder, or a pipeline file
        target: String,
        /// JSON Lines, or - for standard input
        #[arg(default_value = STDIO)]
        file: String,
        /// Leave the target as it is, and write the result as a new savepoint here
        #[arg(long, value_name = "URL")]
        to: Option<String>,
        #[command(flatten)]
        memory: MemoryArgument,
    },
    /// Remove a key's state, timers and held records, and then its bytes from the job's files
    Erase(Erase),
    /// Check every file against its checksum, and read every entry
    Verify {
        #[command(flatten)]
        target: TargetArguments,
    },
}

#[derive(clap::Args)]
pub struct TargetArguments {
    /// A savepoint's folder, or a pipeline file
    #[arg(default_value = "pipeline.toml")]
    target: String,
    #[command(flatten)]
    memory: MemoryArgument,
}

impl TargetArguments {
    fn open(&self) -> Result<Opened> {
        Opened::new(&Target::find(&self.target)?.pin()?.saved, self.memory.bytes)
    }
}

impl StateCommand {
    pub fn execute(self) -> Result<()> {
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        match self {
            Self::List { target, json } => list(&target.open()?, json, &mut out)?,
            Self::Get { target, key, only, memory } => {
                get(&target, &Selection { only, key: Some(key) }, memory.bytes, &mut out)?
            }
            Self::Export { target, only } => target.open()?.state().visit(&Selection { only, key: None }, |entry| {
                writeln!(out, "{entry}").map(ControlFlow::Continue).map_err(print_failure)
            })?,
            Self::Import { target, file, to, memory } => import(&target, &file, to.as_deref(), memory.bytes)?,
            Self::Erase(erase) => erase.execute()?,
            Self::Verify { target } => verify(&target)?,
        }
        out.flush().map_err(print_failure)
    }
}

fn list(opened: &Opened, as_json: bool, out: &mut impl Write) -> Result<()> {
    let summaries = opened.state().summarize()?;
    say(&savepoint::describe(&opened.saved));
    if as_json {
        let line = |summary| serde_json::to_string(summary).expect("a summary is plain data");
        return summaries.iter().try_for_each(|summary| writeln!(out, "{}", line(summary))).map_err(print_failure);
    }
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(["NAME", "KIND", "ENTRIES", "BYTES", "TTL", "NOTES"]);
    for Summary { operator, part, entries, bytes } in summaries {
        let (name, kind, ttl, notes) = match part {
            Part::State { declared, keys, largest } => {
                let largest: Vec<_> =
                    largest.iter().map(|size| format!("{:?} ({})", size.key, ByteSize(size.bytes))).collect();
                let notes = if keys == 0 {
                    String::new()
                } else {
                    format!("{} keys; largest {}", HumanCount(keys), largest.join(", "))
                };
                (declared.name, format!("{} v{}", declared.kind, declared.version), summary::ttl(declared.ttl), notes)
            }
            Part::Timer { name, clock, next } => (
                name,
                "timer".into(),
                String::new(),
                next.map_or(format!("on {clock}"), |next| format!("on {clock}; next at {next}")),
            ),
            Part::Held { next } => ("(held)".into(), "records".into(), String::new(), format!("next at {next}")),
        };
        table.add_row([
            format!("{operator}.{name}"),
            kind,
            HumanCount(entries).to_string(),
            ByteSize(bytes).to_string(),
            ttl,
            notes,
        ]);
    }
    writeln!(out, "{}", table.trim_fmt()).map_err(print_failure)
}

fn get(target: &str, selection: &Selection, memory_bytes: usize, out: &mut impl Write) -> Result<()> {
    let target = Target::find(target)?;
    let (running, cluster) = match &target {
        Target::Job(pipeline) => (Client::connect(&pipeline.home())?, cluster_of(pipeline)?),
        Target::Savepoint(_) => (None, None),
    };
    let found = match (running, cluster) {
        (Some(job), _) => job.ask(&Request::Get(selection.clone()))?,
        (None, None) => {
            let opened = Opened::new(&target.pin()?.saved, memory_bytes)?;
            lookup::by_any_key_form(selection, |selection| lookup::in_saved(opened.state(), selection))?
        }
        (None, Some(cluster)) => {
            lookup::by_any_key_form(selection, |selection| find_in_cluster(&cluster, selection, memory_bytes))?
        }
    };
    if found.lines.is_empty() {
        let key = selection.key.as_deref().unwrap_or_default();
        return Err(Error::Refused(format!(
            "the key {key:?} has no state, timer or held record; `tidemill state list` shows some keys that have state"
        )));
    }
    if found.is_cut_short {
        say("warning: this key has more than is shown; `tidemill state export` gives all of it");
    }
    found.lines.iter().try_for_each(|line| writeln!(out, "{line}")).map_err(print_failure)
}

fn find_in_cluster(cluster: &Cluster, selection: &Selection, memory_bytes: usize) -> Result<Found> {
    let is_asked = |record: &OperatorRecord| {
        selection.only.as_deref().is_none_or(|only| record.is_named(only) || producer_of(only) == record.name)
    };
    let mut found = Found::default();
    cluster.read_key(selection.key.as_deref().unwrap_or_default(), |saved| {
        if saved.manifest.snapshot.operators.iter().any(is_asked) {
            found.add(lookup::in_saved(Opened::new(saved, memory_bytes)?.state(), selection)?);
        }
        Ok(())
    })?;
    Ok(found)
}

fn import(target: &str, file: &str, to: Option<&str>, memory_bytes: usize) -> Result<()> {
    let (name, lines): (_, Box<dyn BufRead>) = match file {
        STDIO => ("standard input", Box::new(io::stdin().lock())),
        path => (path, Box::new(BufReader::new(File::open(path).at(path)?))),
    };
    let loader = Loader::new();
    let scratch = scratch()?;
    let target = Target::find(target)?;
    let to = to.map(stores::open_vacant).transpose()?;
    // A savepoint does not record the `[limits]` that it was written under.
    let caps = if let Target::Job(pipeline) = &target { pipeline.caps()? } else { Caps::GREATEST };
    let mut _lock = None;
    let mut _pinned = None;
    let mut modules = None;
    let base = match target {
        Target::Savepoint(_) if to.is_none() => {
            return Err(Error::Refused(
                "a savepoint is never changed; give `--to URL` for a new one with these entries".into(),
            ));
        }
        Target::Job(pipeline) if cluster_of(&pipeline)?.is_some() => {
            return Err(Error::Refused(
                "a cluster's state is changed by way of a savepoint: `stop --savepoint A`, `state import A --to B`, \
                 and `run --cluster --from-savepoint B`"
                    .into(),
            ));
        }
        Target::Job(pipeline) if to.is_none() => {
            _lock = Some(pipeline.lock()?);
            match pipeline.last_checkpoint()? {
                Some(last) if !last.manifest.snapshot.is_blank() => last,
                // A job that has never run takes its operators from the pipeline file.
                last => {
                    let graph = pipeline.graph(&loader)?;
                    modules = Some(graph.plan.operators.iter().map(|operator| operator.module.clone()).collect());
                    let id = last.map_or(CheckpointId::default(), |last| last.manifest.id);
                    let manifest = Manifest::new(id, pipeline.name(), loader.clock.now(), empty_snapshot(&graph));
                    Saved { store: pipeline.open_checkpoints()?, manifest }
                }
            }
        }
        target => _pinned.insert(target.pin()?).saved.clone(),
    };
    let load = |record| saved_operator(&base, record, None, &loader).map(|plan| plan.module);
    let import = Import {
        modules: modules.map_or_else(|| base.manifest.snapshot.operators.iter().map(load).collect(), Ok)?,
        checkpoints: &if to.is_some() { stores::open(&scratch.path().join("result"))? } else { base.store.clone() },
        base: &base,
        backend: std::sync::Arc::new(RocksDb),
        scratch: &scratch.path().join("copy"),
        memory_bytes: Budget::split(memory_bytes).store_bytes,
        now: loader.clock.now(),
        caps,
    };
    let Imported { entries, saved } = import.run(name, lines)?;
    say(&format!("imported {} entries", HumanCount(entries)));
    to.map_or(Ok(()), |to| savepoint::save(&saved, &to))
}

fn verify(target: &TargetArguments) -> Result<()> {
    let pinned = Target::find(&target.target)?.pin()?;
    let damage: Vec<_> = pinned.saved.verify().iter().map(ToString::to_string).collect();
    if !damage.is_empty() {
        return Err(Error::Refused(damage.join("\n")));
    }
    let entries = Opened::new(&pinned.saved, target.memory.bytes)?
        .state()
        .summarize()?
        .iter()
        .map(|summary| summary.entries)
        .sum();
    let files = pinned.saved.parts()?.iter().flat_map(|part| part.manifest.snapshot.objects()).count();
    say(&format!(
        "{}\n  intact: {files} files, {} entries and timers",
        savepoint::describe(&pinned.saved),
        HumanCount(entries)
    ));
    Ok(())
}
