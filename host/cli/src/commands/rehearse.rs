//! `tidemill rehearse`: runs a savepoint's operators and the file's on the same input, in a
//! temporary folder, and shows where their output and state differ.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::Arc;

use indicatif::HumanCount;
use serde_json::Value;
use tidemill_connectors::{FileSink, print_failure};
use tidemill_core::connector::Sink;
use tidemill_core::error::{At, excerpt};
use tidemill_core::plan::{Delivery, ErrorPolicy};
use tidemill_core::time::{Timestamp, WallClock};
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::{Graph, Plan};
use tidemill_pipeline::queries::KnownTables;
use tidemill_pipeline::stores::{self, scratch};
use tidemill_pipeline::{Loader, Pipeline, saved_operator};
use tidemill_runtime::job::{self, Setup, Started};
use tidemill_runtime::saved::{Differences, compare};
use tidemill_server::observe::text::plain;
use tidemill_storage::Saved;

use super::sandboxed::{self, BoundedSource};
use super::target::Opened;
use super::{DropStateArgument, MemoryArgument, PipelineArgument, WorkersArgument};
use crate::console::say;

const DEAD_LETTERS: &str = "dead letters";

#[derive(clap::Args)]
pub struct Rehearse {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// Gives the old operators, their state, and where the input begins
    #[arg(long, value_name = "URL")]
    from_savepoint: String,
    #[command(flatten)]
    drop_state: DropStateArgument,
    #[command(flatten)]
    workers: WorkersArgument,
    #[command(flatten)]
    memory: MemoryArgument,
}

/// A clock that stands still, so that the wall clock cannot make the two runs differ.
struct FixedClock(Timestamp);

impl WallClock for FixedClock {
    fn now(&self) -> Timestamp {
        self.0
    }
}

impl Rehearse {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        let mut loader = Loader::new();
        if pipeline.reads_standard_input() {
            return Err(Error::Refused(
                "standard input cannot be read twice; rehearse with a file in its place".into(),
            ));
        }
        loader.clock = Arc::new(FixedClock(loader.clock.now()));
        let mut savepoint = stores::open_savepoint(&self.from_savepoint)?;
        let scratch = scratch()?;
        // Output from before the savepoint is no part of the comparison.
        savepoint.manifest.snapshot.sinks.clear();
        let new_plan = sandboxed_plan(pipeline.graph_with(&loader, &KnownTables::of(&savepoint)?)?.plan);
        let old_plan = with_saved_operators(&new_plan, &savepoint, &pipeline, &loader)?;
        let old_folder = scratch.path().join("old");
        let new_folder = scratch.path().join("new");
        let new = self.play(&new_plan, &savepoint, &self.drop_state.names, &new_folder, &loader)?;
        let old = self.play(&old_plan, &savepoint, &[], &old_folder, &loader)?;

        let mut parts = Vec::new();
        for target in new_plan.sinks.iter().map(|sink| &sink.target).chain([&new_plan.dead_letters]) {
            parts.push((
                target.clone(),
                compare_lines(&old_folder.join(target), &new_folder.join(target), target == DEAD_LETTERS)?,
            ));
        }
        parts.push(("state".into(), compare(old.state(), new.state())?));
        let records = new.saved.manifest.snapshot.totals.since(savepoint.manifest.snapshot.totals).read;
        let report: String = parts.iter().map(|(name, differences)| describe(name, differences)).collect();
        write!(std::io::stdout(), "{} records since the savepoint\n{}", HumanCount(records), plain(&report))
            .map_err(print_failure)?;
        if parts.iter().any(|(_, differences)| differences.differing > 0) {
            return Err(Error::Refused("the savepoint's operators and the file's differ".into()));
        }
        say(if records > 0 {
            "no difference"
        } else {
            "no difference, but there was no input after the savepoint to try"
        });
        Ok(())
    }

    /// Runs `plan` from the savepoint, and returns the state after the input is read.
    ///
    /// The job is then run to its end, so the output also has what the end of input triggers.
    fn play(
        &self,
        plan: &Plan,
        savepoint: &Saved,
        drop_state: &[String],
        folder: &Path,
        loader: &Loader,
    ) -> Result<Opened> {
        let graph = Arc::new(Graph::new(plan.clone())?);
        let checkpoints = stores::open(&folder.join("checkpoints"))?;
        let targets = plan.sinks.iter().map(|sink| &sink.target).chain([&plan.dead_letters]);
        let sinks = targets.map(|target| Ok(Arc::new(FileSink::open(&folder.join(target))?) as Arc<dyn Sink>));
        let sinks = sinks.collect::<Result<Vec<_>>>()?;
        let run = |until_idle| -> Result<()> {
            let started = job::start(Setup {
                scratch: folder.join(format!("scratch-{until_idle}")),
                until_idle,
                from_savepoint: Some(savepoint.clone()),
                drop_state: if until_idle { drop_state.to_vec() } else { Vec::new() },
                ..sandboxed::setup(
                    graph.clone(),
                    sinks.clone(),
                    folder,
                    self.workers.count(),
                    self.memory.bytes,
                    loader,
                )?
            })?;
            if let Started::Running(mut job) = started { job.run().map(drop) } else { Ok(()) }
        };
        run(true)?;
        let idle = Opened::new(&Saved::latest(&checkpoints)?.expect("it has just run"), self.memory.bytes / 2)?;
        run(false).map(|()| idle)
    }
}

/// The same plan, changed to write only to plain file names and to continue past a bad record.
fn sandboxed_plan(mut plan: Plan) -> Plan {
    for source in &mut plan.sources {
        source.source = Arc::new(BoundedSource(source.source.clone()));
    }
    for sink in &mut plan.sinks {
        sink.target = format!("sink {}", sink.name);
        sink.delivery = Delivery::AtLeastOnce;
    }
    plan.caps.failures = u32::MAX;
    Plan { dead_letters: DEAD_LETTERS.into(), policy: ErrorPolicy::DeadLetter, ..plan }
}

fn with_saved_operators(plan: &Plan, savepoint: &Saved, pipeline: &Pipeline, loader: &Loader) -> Result<Plan> {
    let records = savepoint.manifest.snapshot.operators.iter();
    let operators =
        records.map(|record| saved_operator(savepoint, record, Some(pipeline), loader)).collect::<Result<_>>()?;
    Graph::with_operators(plan, operators).map(|graph| graph.plan)
}

/// Compares two files line by line, ignoring the order of fields and the wording of errors.
fn compare_lines(old: &Path, new: &Path, are_dead_letters: bool) -> Result<Differences> {
    let lines = |path: &Path| path.exists().then(|| File::open(path).at(path.display())).transpose();
    let [mut olds, mut news] = [lines(old)?, lines(new)?].map(|file| {
        // A sink of raw bytes need not hold text.
        let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
        lines.map(|line| {
            line.map(|line| String::from_utf8(line).unwrap_or_else(|raw| raw.as_bytes().escape_ascii().to_string()))
        })
    });
    let meaning = |line: &String| {
        let mut value: Value = serde_json::from_str(line).ok()?;
        if are_dead_letters {
            value.as_object_mut()?.remove("error");
        }
        Some(value)
    };
    let mut differences = Differences::default();
    loop {
        match (olds.next().transpose().at(old.display())?, news.next().transpose().at(new.display())?) {
            (None, None) => return Ok(differences),
            (old, new) => differences
                .count(old, new, |old, new| old == new || meaning(old).is_some_and(|old| Some(old) == meaning(new))),
        }
    }
}

fn describe(name: &str, differences: &Differences) -> String {
    let [old, new, differing] = [differences.old_count, differences.new_count, differences.differing].map(HumanCount);
    let shown = |side: &Option<String>| side.as_ref().map_or("(nothing)".into(), |text| excerpt(text.as_bytes(), 400));
    let first = differences.first.iter().map(|(old, new)| format!("  old {}\n  new {}\n", shown(old), shown(new)));
    format!("{name}: {old} old, {new} new, {differing} differ\n{}", first.collect::<String>())
}
