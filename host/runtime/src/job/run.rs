//! The loop that drives a job. All else that happens to a job happens between its steps.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{never, select};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tidemill_core::connector::Position;
use tidemill_core::error::{At, Error, Result};
use tidemill_core::limits::GUEST_THREAD_STACK_BYTES;
use tidemill_core::plan::{ErrorPolicy, InputPlan, SourcePlan};
use tidemill_core::store::StateStore;
use tidemill_core::time::{Timestamp, WallClock, start_timing};
use tidemill_dataflow::state::ShardState;
use tidemill_dataflow::step::Dataflow;
use tidemill_storage::{Saved, Snapshot, SstCache};

use super::background::Background;
use super::control::{Command, Inspect, Reply};
use super::flush::Freezing;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::swap::Swap;
use super::trial::Trial;
use super::writer::Task;
use super::{Control, Ending, Progress, Setup, Upgraded, records};
use crate::committer::{Committer, Ownership};
use crate::metrics::{Phase, Sample};
use crate::source_reader::{Merger, ReaderContext, SourceReader, Sources};

/// The longest sleep, so that a trial ends on time and a wall clock that jumps is soon noticed.
const SLEEP_MAX: Duration = Duration::from_millis(50);

/// The threads that run operators.
#[derive(Clone)]
pub struct Threads(Arc<ThreadPool>);

impl Threads {
    pub fn start(count: usize) -> Result<Self> {
        let pool = ThreadPoolBuilder::new().num_threads(count).thread_name(|index| format!("worker-{index}"));
        pool.stack_size(GUEST_THREAD_STACK_BYTES).build().at("the worker threads").map(|pool| Self(pool.into()))
    }
}

pub struct Job {
    /// What starting it did to its state, if its pipeline had changed.
    pub upgraded: Option<Upgraded>,
    /// Whether it started from a savepoint, and not from its last checkpoint.
    pub is_restored: bool,
    pub(super) dataflow: Dataflow,
    /// What the next checkpoint starts from. It names no objects.
    pub(super) snapshot: Snapshot,
    pub(super) store: Arc<dyn StateStore>,
    pub(super) background: Background,
    pub(super) pool: Arc<ThreadPool>,
    pub(super) workers: usize,
    pub(super) source_reader: SourceReader,
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    kept: SstCache,
    ownership: Ownership,
    pub(super) swap: Swap,
    pub(super) trial: Option<Box<Trial>>,
    pub(super) freezing: Option<Freezing>,
    /// The time that steps have taken, and how much of it their workers ran side by side.
    stepping: (Duration, Duration),
    /// Those who wait for the next checkpoint, or for a look at the state.
    pub(super) pins: Vec<Reply<Arc<Saved>>>,
    inspections: Vec<Inspect>,
    pub(super) clock: Arc<dyn WallClock>,
    pub(super) control: Control,
    pub(super) checkpointed_at: Timestamp,
    /// Whether there has been an item since then.
    pub(super) changed: bool,

    pub(super) is_paused: bool,
    /// Whether its last checkpoint was followed by a record that all output is published.
    pub(super) is_at_rest: bool,
}

impl Drop for Job {
    /// After a panic, those who wait for an answer would otherwise wait for ever.
    fn drop(&mut self) {
        self.control.end(Err(Error::Refused("the job broke off; its own output says why".into())));
    }
}

impl Job {
    pub(super) fn new(
        setup: Setup,
        committer: Committer,
        mut snapshot: Snapshot,
        store: Arc<dyn StateStore>,
        sources: Sources,
    ) -> Result<Self> {
        let Setup { graph, budget, clock, control, .. } = setup;
        let is_new = std::mem::take(&mut snapshot.files).is_empty();
        snapshot.modules.clear();
        let watermark = snapshot.clocks.target;
        if watermark < Timestamp::END {
            snapshot.partitions = sources.progress();
        }
        let bytes_total = sources
            .partitions
            .iter()
            .map(|opened| opened.found.end)
            .sum::<Option<_>>()
            .filter(|_| sources.watchers.is_empty());
        *control.progress.lock() = Progress { resumed_at: snapshot.totals, bytes_total, ..Progress::default() };
        let Threads(pool) = setup.threads.map_or_else(|| Threads::start(setup.workers), Ok)?;
        let (kept, ownership) = (SstCache::within(&setup.scratch), committer.ownership());
        let background = Background::start(
            store.clone(),
            committer,
            graph.plan.sources.clone(),
            setup.scratch,
            control.metrics.clone(),
        )?;

        let around = ReaderContext {
            until_idle: setup.until_idle,
            budget,
            pool: pool.clone(),
            clock: clock.clone(),
            metrics: control.metrics.clone(),
            runtime_control: control.runtime_control.clone(),
        };
        let source_reader = SourceReader::start(Merger::new(sources, graph.sources.clone(), watermark, around))?;
        let mut job = Self {
            upgraded: None,
            is_restored: false,
            source_reader,
            inbox: Inbox::default(),
            outbox: Outbox::new(setup.sinks, &snapshot, &graph.plan.sinks, control.clone()),
            dataflow: records::dataflow(graph, &snapshot, &store, setup.workers, budget, is_new),
            kept,
            ownership,
            swap: Swap::None,
            trial: None,
            freezing: None,
            stepping: Default::default(),
            pins: Vec::new(),
            inspections: Vec::new(),
            checkpointed_at: clock.now(),
            changed: false,

            is_paused: false,
            is_at_rest: false,
            workers: setup.workers,
            snapshot,
            store,
            background,
            pool,
            clock,
            control,
        };
        job.report();
        job.post_sample();
        Ok(job)
    }

    /// Runs until the input ends, a stop is asked for, or something fails.
    pub fn run(&mut self) -> Result<Ending> {
        self.control.outages.job_started();
        self.control.metrics.set_phase(Phase::Running);
        let ending = self.drive().map_err(|error| self.ownership.check_fenced(error));
        self.report();
        self.kept.doubt(&ending);
        // A step that failed may have left its operators in pieces.
        if ending.is_ok() {
            self.post_sample();
        }
        self.control.metrics.set_phase(if matches!(ending, Ok(Ending::Finished)) {
            Phase::Finished
        } else {
            Phase::Stopped
        });
        self.control.end(ending.clone().map(drop));
        ending
    }

    fn drive(&mut self) -> Result<Ending> {
        let ending = loop {
            let directives = self.control.runtime_control.get();
            (self.is_paused, self.dataflow.budget) =
                (directives.is_paused, directives.budget.unwrap_or(self.dataflow.budget));
            match self.listen()? {
                None => {}
                Some(Command::Stop) => break Ending::Stopped,
                Some(Command::Pin(reply)) => self.pins.push(reply),
                Some(Command::Inspect(inspect)) => self.inspections.push(inspect),
                Some(Command::Plan(request, reply)) => {
                    drop(reply.send(self.plan_swap(&request).map(|plan| plan.changes)))
                }
                Some(Command::Swap(request, reply)) => self.begin_swap(request, reply),
            }
            if self.has_work() {
                self.step()?;
            }
            if self.is_done() {
                self.check_ending()?;
                break if self.dataflow.clocks.reached == Timestamp::END { Ending::Finished } else { Ending::Idle };
            }
            self.checkpoint_if_due()?;
            self.serve_inspections()?;
            // Last, or their write-backs would take every turn of the writer's from those above.
            self.advance_swap()?;
            self.keep_within_budget()?;
            self.report();
            // What a trial counts may be taken back, and counters must never fall.
            if self.control.metrics.is_sample_due() && !self.swap.is_on_trial() {
                self.post_sample();
            }
        };
        let (whole, serial) = (self.stepping.0, self.stepping.0.saturating_sub(self.stepping.1));
        tracing::debug!(target: crate::LOG_TARGET, "steps ended stepping_micros={} serial_micros={}", whole.as_micros(), serial.as_micros());
        self.abandon_migration();
        self.warn_of_fields();
        match self.dataflow.check() {
            Err(suspicion) if !self.outbox.has_results() && !self.swap.needs_checkpoint() && !self.is_task() => {
                tracing::warn!("no checkpoint is taken: {:?}", suspicion.to_string())
            }
            _ => self.checkpoint()?,
        }
        self.close()?;
        Ok(ending)
    }

    /// Runs the trial of a start to its end. Commands wait for that, apart from a stop, which cuts it short.
    pub(super) fn run_trial(&mut self) -> Result<()> {
        let mut postponed = Vec::new();
        while !self.is_trial_over() && !matches!(postponed.last(), Some(Command::Stop)) {
            postponed.extend(self.listen()?);
            if self.has_work() {
                self.step()?;
            }
            if self.is_done() {
                self.check_ending()?;
                break;
            }
            if self.outbox.staged_bytes() > self.dataflow.budget.staging_bytes {
                break;
            }
            self.keep_within_budget()?;
        }
        postponed.into_iter().for_each(|command| self.control.send(command));
        self.accept_trial()
    }

    /// Once all input is done: an error if that shows the set-up to be wrong.
    fn check_ending(&self) -> Result<()> {
        if self.is_task() {
            return Ok(());
        }
        self.dataflow.check()?;
        self.dataflow.check_fields(|_, _| self.dataflow.clocks.reached == Timestamp::END)
    }

    /// A task sees only a share of the input, so a few failures prove nothing about the set-up.
    pub(super) fn is_task(&self) -> bool {
        self.dataflow.graph.plan.share.is_some()
    }

    /// A pause lets later stages go on without this one's input, so its lookup tables must be whole first.
    pub(super) fn takes_input(&self) -> bool {
        let must_go_on = |source: &SourcePlan| source.is_shuffle || (source.preload && !self.inbox.has_tables);
        !self.is_paused || self.dataflow.graph.plan.sources.iter().any(must_go_on)
    }

    fn has_input(&self) -> bool {
        !self.inbox.is_empty() && self.takes_input()
    }

    fn next_alarm(&self) -> Timestamp {
        if self.is_paused { Timestamp::END } else { self.dataflow.next_wall_timer() }
    }

    fn has_work(&self) -> bool {
        self.has_input() || self.dataflow.clocks.is_rising() || self.next_alarm() <= self.clock.now()
    }

    fn is_done(&self) -> bool {
        let clocks = self.dataflow.clocks;
        self.inbox.has_ended()
            && self.inbox.is_empty()
            && !clocks.is_rising()
            && self.dataflow.next_wall_timer() > clocks.processing
    }

    /// Moves processing time up to the wall clock, which may be behind it after a restart.
    pub(super) fn read_clock(&mut self) -> Timestamp {
        let now = self.clock.now();
        self.dataflow.clocks.processing = self.dataflow.clocks.processing.max(now);
        now
    }

    /// Takes in news and input, waiting for them only if there is nothing to do.
    fn listen(&mut self) -> Result<Option<Command>> {
        self.background.poll()?;
        let command = self.control.commands.try_recv().ok();
        if command.is_some() || self.has_input() {
            return Ok(command);
        }
        let checkpoint_at = self.checkpointed_at.plus(self.dataflow.graph.plan.checkpoint_interval);
        let now = self.clock.now();
        let wake = self.next_alarm().min(if checkpoint_at > now { checkpoint_at } else { Timestamp::END });
        let sleep =
            if self.has_work() || self.freezing.is_some() { Duration::ZERO } else { wake.since(now).min(SLEEP_MAX) };
        let (events, ended) = (self.background.events.clone(), never());
        select! {
            recv(self.control.commands) -> command => return Ok(command.ok()),
            recv(events) -> event => self.background.note(event.expect("a thread reports before it stops")?),
            recv(if self.inbox.has_ended() || !self.takes_input() { &ended } else { &self.source_reader.feed }) -> feed => {
                self.inbox.add(feed.expect("the intake reports before it stops")?);
            }
            default(sleep) => {}
        }
        Ok(None)
    }

    fn step(&mut self) -> Result<()> {
        let (batch, from) = self.inbox.current();
        self.read_clock();
        let horizon = self.dataflow.horizon(&batch);
        self.load_due_timers(horizon)?;
        let began = start_timing();
        let stepped = self.pool.install(|| {
            if horizon.event == Timestamp::END {
                // Before the last windows close. An operator that reads another may have records yet to come.
                let sources = &self.dataflow.graph.plan.sources;
                let is_source = |input: &InputPlan| sources.iter().any(|source| source.name == input.from);
                self.dataflow.check_fields(|node, _| node.plan.inputs.iter().all(is_source))?;
            }
            self.dataflow.step(&batch, from, &self.outbox.sinks, &*self.clock, &self.control.metrics.stepping)
        });
        let Some(stepped) = self.judge(stepped)? else { return Ok(()) };
        self.inbox.advance(stepped.ticks);
        self.stepping = (self.stepping.0 + began.elapsed(), self.stepping.1 + stepped.parallel);
        self.changed |= stepped.changed;
        self.control
            .metrics
            .note_dead_letters(stepped.dead.iter().map(|buried| &buried.letter), self.dataflow.clocks.processing);
        self.outbox.add(stepped.output);
        if self.trial.is_none() {
            self.outbox.release()?;
        }
        let Some(refused) = stepped.refused else { return Ok(()) };
        self.abandon_migration();
        self.checkpoint()?;
        self.close()?;
        let (plan, letter) = (&self.dataflow.graph.plan, refused.letter);
        let (what, way_out) = match plan.policy {
            ErrorPolicy::Stop => {
                ("failed, and the policy is to stop".into(), "set `policy = \"dead-letter\"` under [errors]")
            }
            ErrorPolicy::DeadLetter => (
                format!("failed {} records in a row, so its set-up or its input looks wrong", plan.caps.failures),
                "raise `failures` under [limits] to go on past them",
            ),
        };
        Err(Error::Refused(format!(
            "{} {what}; everything before this one is committed. Mend the cause and run again, or {way_out}.\n  {letter}",
            letter.stage
        )))
    }

    /// Waits for a moment when freezing costs no wait, and would not cut a trial short.
    fn serve_inspections(&mut self) -> Result<()> {
        if self.inspections.is_empty() || !self.background.is_written() || self.swap.is_on_trial() {
            return Ok(());
        }
        self.freeze()?;
        self.read_clock();
        for inspect in std::mem::take(&mut self.inspections) {
            let snapshot = Box::new(self.present());
            self.background.send(Task::Inspect(inspect, snapshot));
        }
        Ok(())
    }

    fn report(&self) {
        let mut progress = self.control.progress.lock();
        progress.totals = self.dataflow.totals;
        progress.needed_delay = self.dataflow.needed_delay;
        progress.watermark = self.dataflow.clocks.reached;
        (progress.checkpoint, progress.committed) = self.background.committed;
    }

    fn post_sample(&mut self) {
        let is_cache_full = self.total(ShardState::bytes) > self.dataflow.budget.cache_bytes / 2;
        let (dataflow, mut operators) = (&mut self.dataflow, self.snapshot.operators.clone());
        records::update_operators(&mut operators, dataflow);
        let sample = Sample {
            graph: dataflow.graph.clone(),
            workers: self.pool.current_num_threads(),
            is_cache_full,
            totals: dataflow.totals,
            clocks: dataflow.clocks,
            counters: dataflow.counters.clone(),
            progress: dataflow
                .partitions
                .iter()
                .map(|partition| (partition.position.as_ref().map_or(0, Position::progress), partition.greatest_time))
                .collect(),
            operators,
        };
        self.control.progress.lock().bytes_done = sample.progress.iter().map(|(progress, _)| progress).sum();
        self.control
            .metrics
            .post(sample, dataflow.operators.iter_mut().map(|operator| std::mem::take(&mut operator.sampling.keys)));
    }
}
