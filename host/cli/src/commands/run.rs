//! `tidemill run`: puts a job together from its pipeline file, and runs it to its end or a signal.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Instant;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tidemill_cluster::broker::{Kafka, TopicAdmin};
use tidemill_cluster::{Bootstrap, Cluster, Host, HostSettings, Version};
use tidemill_core::error::At;
use tidemill_core::limits::Budget;
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_pipeline::{Loader, Pipeline, STDIO, start_trial, stores};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::{self, Control, Setup, Started};
use tidemill_server::observe::Observer;
use tidemill_server::running::WholeJob;
use tidemill_server::socket::Server;
use tidemill_server::web::{self, ListenArguments};
use tidemill_storage::Saved;

use super::build::build;
use super::watch::Watch;
use super::{DropStateArgument, MemoryArgument, PipelineArgument, TrialArgument, WorkersArgument, summary};
use crate::console;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// Run each operator's `build` first
    #[arg(long)]
    build: bool,
    /// Build and run again whenever a file changes, printing the output and touching no checkpoint or sink
    #[arg(long, conflicts_with_all = ["fresh", "until_idle", "from_savepoint", "names", "listen"])]
    watch: bool,
    /// Start over, replacing this job's checkpoints and output files
    #[arg(long)]
    fresh: bool,
    /// Let `--fresh` replace checkpoints and output in an object store too
    #[arg(long, requires = "fresh")]
    yes: bool,
    /// Read the whole lines that are there, checkpoint, and exit with windows left open
    #[arg(long)]
    until_idle: bool,
    /// Start from this savepoint, unless the job's checkpoints already descend from it
    #[arg(long, value_name = "URL")]
    from_savepoint: Option<String>,
    /// Go back to the savepoint even though output was published since; that stretch is published again
    #[arg(long, requires = "from_savepoint")]
    rewind: bool,
    /// Share the job with every other host that runs this pipeline so; it needs Kafka and an object store
    #[arg(long, conflicts_with = "watch")]
    cluster: bool,
    /// Also keep the other hosts' tasks on this disk, so that taking one over needs no download
    #[arg(long, requires = "cluster")]
    standby: bool,
    #[command(flatten)]
    drop_state: DropStateArgument,
    #[command(flatten)]
    trial: TrialArgument,
    #[command(flatten)]
    workers: WorkersArgument,
    #[command(flatten)]
    memory: MemoryArgument,
    #[command(flatten)]
    listen: ListenArguments,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        crate::allocator::keep_memory_within(self.memory.bytes);
        allow_many_open_files();
        if self.watch {
            return Watch {
                path: self.pipeline.pipeline,
                workers: self.workers.count(),
                memory_bytes: self.memory.bytes,
            }
            .execute();
        }
        if self.build {
            build(&self.pipeline.read()?)?;
        }
        let began = Instant::now();
        let control = Control::default();
        stop_on_signals(control.clone())?;
        let pipeline = Arc::new(self.pipeline.read()?);
        let loader = Arc::new(Loader::new());
        if self.cluster {
            return self.run_as_host(&pipeline, loader, control);
        }
        let observer = Observer::new(pipeline.name(), pipeline.home(), control.clone(), Vec::new());
        let running = Arc::new(WholeJob(observer.clone()));
        web::serve(web::bind(&self.listen)?, running.clone(), pipeline.folders(), console::say)?;
        // Open the control socket early, so that `status` finds the job while modules load. Do so only if the home
        // folder exists, since an invalid pipeline must leave no folder behind.
        let open_home = || {
            Ok::<_, Error>((
                pipeline.lock()?,
                Server::start(&pipeline.home(), pipeline.clone(), loader.clone(), running.clone())?,
            ))
        };
        let early = pipeline.home().is_dir().then(open_home).transpose()?;
        let from_savepoint = self.from_savepoint.as_deref().map(stores::open_savepoint).transpose()?;
        let known = pipeline.known_tables_at_start(from_savepoint.as_ref(), self.fresh)?;
        let graph = Arc::new(pipeline.graph_with(&loader, &known)?);
        graph.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let (_lock, _server) = early.map_or_else(open_home, Ok)?;
        if self.fresh {
            check_fresh(&pipeline, self.yes)?;
        }
        let last = Cluster::latest(&pipeline)?;
        let saved = from_savepoint.clone();
        let former = last.as_ref().map_or(Ok(None), |last| last.if_current(pipeline.name()))?;
        let bootstrap = self.bootstrap(saved.as_ref())?;
        former.iter().try_for_each(|cluster| bootstrap.check_may_replace(cluster))?;
        let checkpoints = pipeline.checkpoints()?;
        let setup = Setup {
            fresh: self.fresh,
            until_idle: self.until_idle,
            from_savepoint,
            rewind: self.rewind,
            drop_state: self.drop_state.names,
            ..job_setup(&pipeline, graph.clone(), &loader, control.clone(), self.workers.count(), self.memory.bytes)?
        };
        let trial = start_trial(pipeline.clone(), loader, self.trial.length);
        let mut job = match job::start_on_trial(setup, Some(trial))? {
            Started::Running(job) => job,
            Started::AlreadyFinished(totals) => {
                console::say(&summary::already_finished(&pipeline, &graph.plan, totals));
                return Ok(());
            }
        };
        if let Some(cluster) = former {
            // Check again, since a host may have come back during the restore.
            bootstrap.check_may_replace(&cluster)?;
            cluster.decommission(&pipeline, self.fresh)?;
        }
        // Also for a cluster that was decommissioned earlier, since that start may have crashed before this step.
        if let Some(cluster) = &last {
            let kafka = Kafka::of(&pipeline)?;
            cluster.delete_data(kafka.as_ref().map(|kafka| kafka as &dyn TopicAdmin))?;
        }
        // Only after the job has claimed its checkpoints. Until then, the uploads could be a live process's.
        stores::remove_unfinished_uploads(&checkpoints);
        match &self.from_savepoint {
            Some(url) if job.is_restored => tracing::info!("restored from the savepoint {url}"),
            Some(url) => {
                tracing::info!("the job was already restored from {url}, so it goes on from its last checkpoint")
            }
            None => {}
        }
        if let Some(upgraded) = &job.upgraded {
            console::say(&format!("`{}` is upgraded\n  {}", pipeline.name(), summary::upgraded(upgraded)));
            pipeline.note_upgrade(upgraded);
        }
        let resumed_at = control.progress().resumed_at.read;
        if resumed_at > 0 {
            tracing::info!("resuming `{}` after {} records", pipeline.name(), indicatif::HumanCount(resumed_at));
        }
        // Results printed to the same terminal would garble a progress bar.
        let prints_here = graph.plan.sinks.iter().any(|sink| sink.target == STDIO) && std::io::stdout().is_terminal();
        let bar = (!prints_here).then(|| console::Progress::show(control.clone()));
        let watching = observer.watch();
        let ending = job.run();
        drop((bar, watching));
        if !matches!(ending, Err(Error::SinkClosed)) {
            console::say(&summary::closing(&pipeline, &graph.plan, ending.as_ref().ok(), &control, began.elapsed()));
        }
        // Freeing millions of keys one by one would only delay the exit.
        std::mem::forget(job);
        ending.map(drop)
    }

    fn bootstrap<'a>(&self, savepoint: Option<&'a Saved>) -> Result<Bootstrap<'a>> {
        let place = self.from_savepoint.as_deref().map(|url| stores::locate(url)?.absolute()).transpose()?;
        Ok(Bootstrap { fresh: self.fresh, savepoint: savepoint.zip(place), rewind: self.rewind })
    }

    fn run_as_host(self, pipeline: &Arc<Pipeline>, loader: Arc<Loader>, control: Control) -> Result<()> {
        // Check before loading the modules, which may take a while.
        pipeline.check_for_cluster()?;
        let port = web::bind(&self.listen)?;
        let savepoint = self.from_savepoint.as_deref().map(stores::open_savepoint).transpose()?;
        let bootstrap = self.bootstrap(savepoint.as_ref())?;
        let graph = Arc::new(pipeline.graph_with(&loader, &bootstrap.known_tables(pipeline)?)?);
        graph.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        for verified in pipeline.verify_sinks(&graph, None) {
            // Each task waits for its own sinks, and checks them again.
            let verified = verified
                .or_else(|error| if let Error::Unavailable { .. } = error { Ok(Vec::new()) } else { Err(error) });
            verified?.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let version = Version::new(pipeline.clone(), graph, self.drop_state.names.clone())?;
        let (home, _locks) = pipeline.lock_as_host()?;
        if self.fresh {
            check_fresh(pipeline, self.yes)?;
        }
        let sources = Kafka::describe_sources(pipeline, &control.outages)?;
        let kafka = Kafka::of(pipeline)?.expect("a cluster reads only Kafka");
        let cluster = bootstrap.join_or_create(&version, &sources, &kafka, &control.outages)?;
        let version = version.with_tables_of(&cluster, &loader)?;
        // Scratch files from running on a single host are no longer needed.
        drop(std::fs::remove_dir_all(pipeline.home().join("scratch")));
        let settings = HostSettings {
            assigner: Arc::new(kafka),
            home: home.clone(),
            workers: self.workers.count(),
            memory_bytes: self.memory.bytes,
            is_standby: self.standby,
            until: self.until_idle.then_some(sources.end_offsets),
            savepoint,
            loader: loader.clone(),
            trial: self.trial.length,
        };
        let host = Host::new(cluster, version, settings, control)?;
        web::serve(port, host.clone(), pipeline.folders(), console::say)?;
        let _server = Server::start(&home, pipeline.clone(), loader, host.clone())?;
        host.run()?;
        console::say(&format!("this host has left `{}`; any others go on with its tasks", pipeline.name()));
        Ok(())
    }
}

/// Opens what a job on one host needs in order to go on from its last checkpoint.
pub(super) fn job_setup(
    pipeline: &Arc<Pipeline>,
    graph: Arc<Graph>,
    loader: &Loader,
    control: Control,
    workers: usize,
    memory_bytes: usize,
) -> Result<Setup> {
    let places = pipeline.clone();
    Ok(Setup {
        checkpoints: pipeline.open_checkpoints()?,
        sinks: pipeline
            .outputs_of(&graph)?
            .into_iter()
            .map(|output| output.open(&control.outages))
            .collect::<Result<_>>()?,
        graph,
        savepoints: Arc::new(move || places.new_savepoint_place()),
        backend: Arc::new(RocksDb),
        scratch: pipeline.home().join("scratch"),
        workers,
        shared: None,
        budget: Budget::split(memory_bytes),
        clock: loader.clock.clone(),
        control,
        fresh: false,
        until_idle: false,
        from_savepoint: None,
        rewind: false,
        drop_state: Vec::new(),
    })
}

fn check_fresh(pipeline: &Pipeline, is_confirmed: bool) -> Result<()> {
    pipeline.check_fresh()?;
    if is_confirmed {
        return Ok(());
    }
    let places = pipeline.remote_data(Cluster::of(pipeline)?.map(|cluster| cluster.tag()).as_deref())?;
    if places.is_empty() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "`--fresh` would delete what is in {}; add `--yes` if that is meant",
        places.join(" and ")
    )))
}

/// Raises the limit on open files. Each followed file stays open, and the usual soft limit is about a thousand.
pub(super) fn allow_many_open_files() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If this fails, a job that exceeds the old limit gets an error that says so.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// A second signal ends the process at once, which costs no more than a crash does.
fn stop_on_signals(control: Control) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).at("the signal handler")?;
    std::thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        control.stop();
        tracing::info!("taking a checkpoint and stopping; a second signal stops at once");
        signals.next().map(signal_hook::low_level::emulate_default_handler)
    });
    Ok(())
}
