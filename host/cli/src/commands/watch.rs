//! `tidemill run --watch`: builds and runs a job in a temporary folder whenever its files change.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use signal_hook::consts::{SIGINT, SIGTERM};
use tidemill_connectors::{FileSink, StdoutSink};
use tidemill_core::connector::Sink;
use tidemill_core::error::{At, excerpt};
use tidemill_core::plan::Delivery;
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_pipeline::queries::KnownTables;
use tidemill_pipeline::stores::scratch;
use tidemill_pipeline::{Loader, Pipeline};
use tidemill_runtime::job::{self, Control, Setup, Started};
use tidemill_server::observe::text::counts;

use super::build::build;
use super::sandboxed::{self, BoundedSource};
use crate::console::{say, say_error};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A file that changes during this many builds in a row is taken to be build output, not a user's edit.
const OWN_FILE_STREAK: u32 = 5;
/// Caps the rebuilds, for a build that writes a new file each time.
const BUILDS_MAX: u32 = 10;
const DEAD_LETTERS_SHOWN: usize = 5;
/// Build output folders, ignored even in a project that has no `.gitignore`.
const BUILT_FOLDERS: [&str; 4] = ["target", "build", "node_modules", "__pycache__"];

type Stamps = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

pub struct Watch {
    pub path: PathBuf,
    pub workers: usize,
    pub memory_bytes: usize,
}

impl Watch {
    pub fn execute(self) -> Result<()> {
        // A missing file means a mistyped command, so fail. An invalid file can still be fixed while watching.
        if !self.path.exists() {
            Pipeline::read(&self.path)?;
        }
        let is_stopping = Arc::new(AtomicBool::new(false));
        let loader = Loader::new();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, is_stopping.clone()).at("the signal handler")?;
            signal_hook::flag::register(signal, is_stopping.clone()).at("the signal handler")?;
        }
        let mut streaks = BTreeMap::new();
        while !is_stopping.load(Relaxed) {
            let (built, stamps) = self.build(&mut streaks);
            let is_over = || is_stopping.load(Relaxed) || self.stamps() != stamps;
            match built.and_then(|pipeline| self.run(&pipeline, &loader, &is_over)) {
                Err(Error::SinkClosed) => break,
                Err(error) => say_error(&error),
                Ok(()) => {}
            }
            if !is_over() {
                say("waiting for a change; Ctrl-C ends this");
            }
            while !is_over() {
                thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    }

    /// Builds, and builds again if a file changed meanwhile, unless the file changes every time, as build output does.
    /// `streaks` counts the builds in a row during which each file changed.
    fn build(&self, streaks: &mut BTreeMap<PathBuf, u32>) -> (Result<Pipeline>, Stamps) {
        let mut before = self.stamps();
        for again in (0..BUILDS_MAX).rev() {
            let built = Pipeline::read(&self.path).and_then(|pipeline| build(&pipeline).map(|()| pipeline));
            let after = self.stamps();
            let changed = after
                .iter()
                .filter(|(path, stamp)| before.get(*path) != Some(stamp) && path.extension() != Some("wasm".as_ref()));
            *streaks =
                changed.map(|(path, _)| (path.clone(), streaks.get(path).map_or(1, |streak| streak + 1))).collect();
            if again == 0 || streaks.values().all(|streak| *streak >= OWN_FILE_STREAK) {
                return (built, after);
            }
            before = after;
        }
        unreachable!("the last round returns")
    }

    fn stamps(&self) -> Stamps {
        let folder = if self.path.is_dir() { self.path.clone() } else { self.path.with_file_name(".") };
        let mut walk = ignore::WalkBuilder::new(folder);
        walk.require_git(false)
            .parents(false)
            .filter_entry(|entry| BUILT_FOLDERS.iter().all(|built| entry.file_name() != *built));
        let pipeline = Pipeline::read(&self.path).ok();
        let named = pipeline.iter().flat_map(Pipeline::local_files);
        let is_followed = |path: &PathBuf| pipeline.as_ref().is_some_and(|pipeline| pipeline.follows(path));
        // Ignore files that this process's output is redirected to, or each run would trigger another.
        let printed = [std::io::stdout().as_fd(), std::io::stderr().as_fd()].map(|stream| {
            stream
                .try_clone_to_owned()
                .and_then(|stream| File::from(stream).metadata())
                .map(|file| (file.dev(), file.ino()))
                .ok()
        });
        let stamp = |path: PathBuf| {
            let file = path
                .metadata()
                .ok()
                .filter(|file| file.is_file() && !printed.contains(&Some((file.dev(), file.ino()))))?;
            Some((path, (file.modified().ok(), file.len())))
        };
        walk.build()
            .flatten()
            .map(ignore::DirEntry::into_path)
            .chain(named)
            .filter(|path| !is_followed(path))
            .filter_map(stamp)
            .collect()
    }

    fn run(&self, pipeline: &Pipeline, loader: &Loader, is_over: &(impl Fn() -> bool + Sync)) -> Result<()> {
        if pipeline.reads_standard_input() {
            return Err(Error::Refused("standard input cannot be read twice; watch with a file in its place".into()));
        }
        let mut plan = pipeline.graph_with(loader, &KnownTables::default())?.plan;
        let scratch = scratch()?;
        for source in plan.sources.iter_mut().filter(|source| pipeline.is_endless(&source.name)) {
            source.source = Arc::new(BoundedSource(source.source.clone()));
        }
        for sink in &mut plan.sinks {
            sink.target = format!("sink {}", sink.name);
            sink.delivery = Delivery::AtLeastOnce;
        }
        let dead = scratch.path().join("dead-letters.jsonl");
        let mut sinks = vec![Arc::new(StdoutSink) as Arc<dyn Sink>; plan.sinks.len()];
        sinks.push(Arc::new(FileSink::open(&dead)?));
        let graph = Arc::new(Graph::new(plan)?);
        let control = Control::default();
        let setup = sandboxed::setup(graph, sinks, scratch.path(), self.workers, self.memory_bytes, loader)?;
        let Started::Running(mut job) = job::start(Setup { control: control.clone(), ..setup })? else { return Ok(()) };
        let has_ended = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !has_ended.load(Relaxed) && !is_over() {
                    thread::sleep(POLL_INTERVAL);
                }
                control.stop();
            });
            let ending = job.run();
            has_ended.store(true, Relaxed);
            ending
        })?;
        show_dead_letters(&dead);
        say(&format!("`{}`: {}", pipeline.name(), counts(control.progress().totals)));
        Ok(())
    }
}

fn show_dead_letters(path: &Path) {
    let lines =
        File::open(path).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(std::io::Result::ok));
    for letter in
        lines.take(DEAD_LETTERS_SHOWN).filter_map(|line| serde_json::from_str::<serde_json::Value>(&line).ok())
    {
        let record = excerpt(letter["record"].to_string().as_bytes(), 300);
        say(&format!(
            "dead letter from {}: {}\n  record: {record}",
            letter["origin"],
            letter["error"].as_str().unwrap_or_default()
        ));
    }
}
