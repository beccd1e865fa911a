//! The loop that drives a job. It takes steps, and orders everything that happens between them: flushes,
//! checkpoints, trials and swaps. The exactly-once guarantee depends on that order.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{never, select};
use rayon::ThreadPool;
use tidemill_core::error::{Error, Result};
use tidemill_core::record::Ledger;
use tidemill_core::store::StateStore;
use tidemill_core::time::{Timestamp, WallClock, start_timing};
use tidemill_dataflow::input::Batch;
use tidemill_dataflow::operator::Rejected;
use tidemill_dataflow::step::{Dataflow, Stepped};
use tidemill_storage::{Saved, Snapshot, SstCache};

use super::background::{Background, Commit};
use super::baseline::Shared;
use super::checkpoints::{self, CheckpointSchedule, is_compaction_due};
use super::control::{Command, Inspect, Reply};
use super::flush::{ALL_ENTRIES, Flusher, SLICE_ENTRIES, flush_key};
use super::inbox::Inbox;
use super::memory::{self, MemoryLimits};
use super::outbox::Outbox;
use super::parts::JobParts;
use super::repair::{self, Letters, Repaired, Replayed};
use super::reporting::{StepTimes, publish_sample, report_progress, report_start};
use super::resources::start_workers;
use super::swap::{Action, Swap, plan_swap};
use super::trial::{Changes, Trial, stages_without_success};
use super::turns::Ticket;
use super::writer::WriterTask;
use super::{Control, Ending, Setup, Upgraded, checks, records};
use crate::committer::{Committer, Ownership};
use crate::metrics::Phase;
use crate::rejected::Uncounted;
use crate::source_reader::{InlineReader, Merger, SourceReader, Sources};

/// The longest sleep, so that a trial ends on time and a wall clock that jumps is soon noticed.
const SLEEP_MAX: Duration = Duration::from_millis(50);

pub struct Job {
    /// What the start did to the job's state, if the pipeline had changed.
    pub upgraded: Option<Upgraded>,
    /// Whether the job started from a savepoint instead of its last checkpoint.
    pub is_restored: bool,
    /// Set this for a job that will never be resumed, and whose sinks are all at least once. It then skips checkpoints.
    pub is_disposable: bool,
    dataflow: Dataflow,
    /// The basis of the next checkpoint. It names no stored objects.
    snapshot: Snapshot,
    store: Arc<dyn StateStore>,
    background: Background,
    pool: Arc<ThreadPool>,
    workers: usize,
    source_reader: SourceReader,
    inbox: Inbox,
    outbox: Outbox,
    sst_cache: SstCache,
    ownership: Ownership,
    swap: Swap,
    trial: Option<Box<Trial>>,
    flusher: Flusher,
    schedule: CheckpointSchedule,
    /// Set for the first stage of a task that feeds a shuffle. Later stages follow the pace of their senders.
    ticket: Option<Ticket>,
    step_times: StepTimes,
    /// Callers that wait for the next checkpoint, and callers that wait to read the state.
    pins: Vec<Reply<Arc<Saved>>>,
    inspections: Vec<(String, Inspect)>,
    clock: Arc<dyn WallClock>,
    control: Control,
}

impl Drop for Job {
    /// Wakes the callers that wait for a reply. After a panic they would otherwise wait for ever.
    fn drop(&mut self) {
        self.control.end(Err(Error::Refused("the job broke off; its own output says why".into())));
    }
}

impl Job {
    pub(super) fn new(
        mut setup: Setup,
        committer: Committer,
        mut snapshot: Snapshot,
        store: Arc<dyn StateStore>,
        sources: Option<Sources>,
    ) -> Result<Self> {
        let is_new = records::prepare_for_run(&mut snapshot, sources.as_ref());
        let sources = sources.unwrap_or_default();
        report_start(&setup.control, &snapshot, &sources);
        let shared = setup.shared.take();
        let pool = shared.as_ref().map_or_else(|| start_workers(setup.workers), |shared| Ok(shared.pool.clone()))?;
        let context = setup.reader_context(&pool);
        let Setup { graph, budget, clock, control, .. } = setup;
        let sst_cache = SstCache::within(&setup.scratch);
        let ownership = committer.ownership();
        let plans = graph.plan.sources.clone();
        let background = Background::start(store.clone(), committer, plans, setup.scratch, control.metrics.clone());
        let merger = Merger::new(sources, graph.sources.clone(), snapshot.clocks.target, context);
        let source_reader = SourceReader::start(merger, shared.is_some())?;
        let feeds_shuffle = graph.plan.sinks.iter().any(|sink| sink.shuffle_key.is_some());
        let epoch = shared.as_ref().filter(|_| feeds_shuffle).map(|shared| shared.epoch);
        let takes_turns = feeds_shuffle && graph.plan.sources.iter().all(|source| !source.is_shuffle);
        let ticket = shared.as_ref().filter(|_| takes_turns).map(|shared| shared.turns.join());
        let mut job = Self {
            upgraded: None,
            is_restored: false,
            is_disposable: false,
            source_reader,
            inbox: Inbox::default(),
            outbox: Outbox::new(
                setup.sinks,
                &snapshot,
                &graph.plan.sinks,
                control.clone(),
                shared.map(|shared| shared.staging.join()),
            ),
            dataflow: records::dataflow(graph, &snapshot, &store, setup.workers, budget, is_new),
            sst_cache,
            ownership,
            swap: Swap::default(),
            trial: None,
            flusher: Flusher::default(),
            schedule: CheckpointSchedule::new(clock.now(), epoch),
            ticket,
            step_times: StepTimes::default(),
            pins: Vec::new(),
            inspections: Vec::new(),
            workers: setup.workers,
            snapshot,
            store,
            background,
            pool,
            clock,
            control,
        };
        report_progress(&job.control, &job.dataflow, &job.background);
        publish_sample(&job.control, &mut job.dataflow, &job.snapshot, &job.pool);
        Ok(job)
    }

    /// Runs until the input ends, a stop is asked for, or something fails.
    pub fn run(&mut self) -> Result<Ending> {
        self.control.outages.job_started();
        self.control.metrics.set_phase(Phase::Running);
        let ending = self.drive().map_err(|error| self.ownership.check_fenced(error));
        self.count_rejected();
        report_progress(&self.control, &self.dataflow, &self.background);
        self.sst_cache.invalidate(&ending);
        // A step that failed may have left its operators in an inconsistent state.
        if ending.is_ok() {
            publish_sample(&self.control, &mut self.dataflow, &self.snapshot, &self.pool);
        }
        let phase = if matches!(ending, Ok(Ending::Finished)) { Phase::Finished } else { Phase::Stopped };
        self.control.metrics.set_phase(phase);
        self.control.end(ending.clone().map(drop));
        ending
    }

    fn drive(&mut self) -> Result<Ending> {
        let ending = loop {
            let directives = self.control.runtime_control.get();
            self.inbox.set_paused(directives.is_paused);
            self.dataflow.budget = directives.budget.unwrap_or(self.dataflow.budget);
            self.set_workers(directives.workers.unwrap_or(self.workers))?;
            match self.listen()? {
                None => {}
                Some(Command::Stop) => break Ending::Stopped,
                Some(Command::Pin(reply)) => self.pins.push(reply),
                Some(Command::Inspect(key, inspect)) => self.inspections.push((key, inspect)),
                Some(Command::Plan(request, reply)) => {
                    drop(reply.send(plan_swap(&request, &self.dataflow.graph, &self.snapshot).map(|plan| plan.changes)))
                }
                Some(Command::Swap(request, reply)) => {
                    self.finish_flush();
                    let (swap, parts) = self.swap_and_parts();
                    swap.begin(request, reply, parts);
                }
                Some(Command::Replay(letters, reply)) => drop(reply.send(Ok(self.replay(letters)?))),
                Some(Command::Erase(erasure, reply)) => {
                    self.flush()?;
                    self.background.wait(Background::is_written)?;
                    let matches = repair::erase(&erasure, self.swap_and_parts().1)?;
                    self.schedule.note_step(erasure.fields.is_some());
                    drop(reply.send(Ok((matches, self.store.clone()))));
                }
                Some(Command::MarkChanged) => self.background.send(WriterTask::MarkChanged),
            }
            if self.inbox.has_work(&self.dataflow, &*self.clock) {
                self.step()?;
            }
            if self.inbox.is_done(&self.dataflow) {
                checks::at_end_of_input(&self.dataflow)?;
                break if self.dataflow.clocks.reached == Timestamp::END { Ending::Finished } else { Ending::Idle };
            }
            self.checkpoint_if_due()?;
            self.serve_inspections();
            // Run these last. Both can queue a flush, which would starve the two above: they need an idle writer.
            self.advance_swap()?;
            self.keep_within_budget()?;
            self.count_rejected();
            report_progress(&self.control, &self.dataflow, &self.background);
            // A failed trial rolls its counts back, and published counters must never fall.
            if self.control.metrics.is_sample_due() && !self.swap.is_on_trial() {
                publish_sample(&self.control, &mut self.dataflow, &self.snapshot, &self.pool);
            }
        };
        self.step_times.log();
        self.swap.abandon_migration(&mut self.background, &self.snapshot);
        checks::warn_of_fields(&self.dataflow, &self.control.outages);
        self.background.send(WriterTask::Stopping);
        let has_results = self.outbox.has_results();
        let must_checkpoint = has_results || self.swap.needs_checkpoint() || checks::is_task(&self.dataflow);
        match self.dataflow.check() {
            _ if self.is_disposable => {}
            Err(why) if !must_checkpoint => tracing::warn!("no checkpoint is taken: {:?}", why.to_string()),
            _ => self.checkpoint()?,
        }
        self.close()?;
        Ok(ending)
    }

    /// Splits the keys among another number of workers, who start with empty caches. Waits until any swap is over.
    fn set_workers(&mut self, workers: usize) -> Result<()> {
        if workers == self.workers || !self.swap.is_idle() {
            return Ok(());
        }
        self.flush()?;
        self.background.wait(Background::is_written)?;
        records::update(&mut self.snapshot, &self.dataflow);
        self.workers = workers;
        let graph = self.dataflow.graph.clone();
        self.swap_and_parts().1.adopt(graph, |_| false);
        tracing::debug!(target: crate::LOG_TARGET, "keys are split anew workers={workers}");
        Ok(())
    }

    /// Receives commands, background events and input. Waits for them only if there is nothing else to do.
    fn listen(&mut self) -> Result<Option<Command>> {
        self.background.poll()?;
        let command = self.control.commands.try_recv().ok();
        if command.is_some() || self.inbox.has_input(&self.dataflow) {
            return Ok(command);
        }
        let wants_more = self.has_turn() && self.inbox.wants_more(&self.dataflow);
        let mut inline = self.source_reader.inline.as_mut().filter(|_| wants_more);
        if let Some(feed) = inline.as_mut().map_or(Ok(None), |reader| reader.read())? {
            self.inbox.add(feed);
            return Ok(None);
        }
        let now = self.clock.now();
        let wake = self.inbox.next_alarm(&self.dataflow).min(self.schedule.next_after(now, &self.dataflow));
        let is_busy = self.inbox.has_work(&self.dataflow, &*self.clock) || self.flusher.is_flushing();
        let sleep_max = inline.as_ref().map_or(SLEEP_MAX, |reader| reader.time_to_next_poll());
        let sleep = if is_busy { Duration::ZERO } else { wake.since(now).min(sleep_max) };
        let events = self.background.events().clone();
        let woken = inline.as_ref().map_or_else(never, |reader| reader.woken());
        let no_input = never();
        select! {
            recv(self.control.commands) -> command => return Ok(command.ok()),
            recv(events) -> event => self.background.note(event.expect("a thread reports before it stops")?),
            recv(if wants_more { &self.source_reader.feed } else { &no_input }) -> feed => {
                self.inbox.add(feed.expect("the source reader reports before it stops")?);
            }
            recv(woken) -> _ => inline.into_iter().for_each(InlineReader::note_woken),
            default(sleep) => {}
        }
        Ok(None)
    }

    /// A job that keeps up with its input needs no turn.
    fn has_turn(&self) -> bool {
        let Some(ticket) = &self.ticket else { return true };
        if self.trial.is_some() || !self.inbox.has_backlog(&self.dataflow) {
            ticket.leave();
            return true;
        }
        ticket.ask(self.clock.now())
    }

    /// Moves processing time up to the wall clock, and returns the wall clock. It may be behind after a restart.
    fn read_clock(&mut self) -> Timestamp {
        let now = self.clock.now();
        self.dataflow.clocks.processing = self.dataflow.clocks.processing.max(now);
        now
    }

    fn step(&mut self) -> Result<()> {
        let (batch, from) = self.inbox.current();
        self.read_clock();
        self.step_over(&batch, from, Inbox::advance).map(drop)
    }

    /// Takes a step, tells `advance` how many of the batch's ticks it covered, and returns its dead letters.
    fn step_over(
        &mut self,
        batch: &Arc<Batch>,
        from: usize,
        advance: impl FnOnce(&mut Inbox, usize),
    ) -> Result<Vec<Rejected>> {
        let horizon = self.dataflow.horizon(batch);
        if memory::lacks_due_timers(&self.dataflow, horizon) {
            // Timers are read from the store, so all that has been flushed must be written first.
            self.finish_flush();
            self.background.wait(Background::is_written)?;
        }
        memory::load_due_timers(&mut self.dataflow, &self.snapshot, &*self.store, horizon)?;
        let pace = self.dataflow.pace;
        let stepped = self.pool.install(|| {
            if horizon.event == Timestamp::END {
                checks::before_last_windows(&self.dataflow)?;
            }
            self.dataflow.step(batch, from, self.outbox.sinks(), &*self.clock, &self.control.metrics.stepping)
        });
        let Some(stepped) = self.check_trial(stepped)? else { return Ok(Vec::new()) };
        advance(&mut self.inbox, stepped.ticks);
        self.control.metrics.durations.step(stepped.took);
        self.step_times.add(stepped.took, stepped.parallel);
        self.schedule.note_step(stepped.changed);
        let letters = stepped.dead.iter().map(|rejected| &rejected.letter);
        self.control.metrics.note_dead_letters(letters, self.dataflow.clocks.processing);
        // A checkpoint takes whole steps, so a slow sink needs small ones.
        if let Some(steps) = self.outbox.steps_to_fill(&stepped.output) {
            let items = if stepped.ticks == 0 { pace } else { stepped.ticks };
            self.dataflow.pace = self.dataflow.pace.min((items as f64 * steps) as usize).max(1);
        }
        self.outbox.add(stepped.output);
        if self.trial.is_none() {
            self.outbox.release()?;
        }
        let Some(refused) = stepped.refused else { return Ok(stepped.dead) };
        self.swap.abandon_migration(&mut self.background, &self.snapshot);
        self.checkpoint()?;
        self.close()?;
        Err(checks::stopped_by_policy(&self.dataflow.graph.plan, &refused.letter))
    }

    /// Gives dead letters back, ahead of any further input, and returns once their output is published.
    pub fn replay(&mut self, letters: Letters) -> Result<Repaired> {
        // Publish earlier output first, so that what the sinks reject below is the letters' own.
        if self.outbox.has_results() {
            self.checkpoint()?;
        }
        self.wait_for_commit()?;
        let mut replayed = self.step_over_letters(letters)?;
        let pending = self.ledger().pending();
        self.checkpoint()?;
        self.wait_for_commit()?;
        replayed.failures += self.ledger().pending() - pending;
        Ok(Repaired { ledger: self.ledger().clone(), replayed, matches: Vec::new() })
    }

    fn wait_for_commit(&mut self) -> Result<()> {
        self.finish_flush();
        self.background.wait(Background::is_idle).map(|()| self.count_rejected())
    }

    /// Each step marks its letters in the ledger, so a checkpoint may come between any two.
    fn step_over_letters(&mut self, letters: Letters) -> Result<Replayed> {
        self.read_clock();
        let (batches, mut replayed) = repair::plan_replay(letters, &self.dataflow);
        for batch in batches.into_iter().map(Arc::new) {
            let mut from = 0;
            while from < batch.ticks.len() {
                let clocks = self.dataflow.clocks;
                if clocks.is_rising() || self.dataflow.next_wall_timer() <= clocks.processing {
                    self.step_over(&Arc::default(), 0, |_, _| {})?;
                } else {
                    let dead = self.step_over(&batch, from, |_, ticks| from += ticks)?;
                    replayed.note_failures(dead.iter().map(|rejected| &rejected.letter));
                }
                if self.outbox.has_full_sink() || self.outbox.is_full(self.dataflow.budget.staging_bytes) {
                    self.checkpoint()?;
                }
                self.keep_within_budget()?;
            }
        }
        Ok(replayed)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.dataflow.letters.ledger
    }

    /// Serves reads of the state, at a moment when a write costs no wait and would not cut a trial short.
    fn serve_inspections(&mut self) {
        if self.inspections.is_empty() || !self.background.is_written() || self.swap.is_on_trial() {
            return;
        }
        self.finish_flush();
        self.read_clock();
        for (key, inspect) in std::mem::take(&mut self.inspections) {
            flush_key(key.as_bytes(), &mut self.dataflow, &mut self.snapshot, &mut self.background);
            records::update(&mut self.snapshot, &self.dataflow);
            self.background.send(WriterTask::Inspect(inspect, Box::new(self.snapshot.clone())));
        }
    }

    fn keep_within_budget(&mut self) -> Result<()> {
        let limits = MemoryLimits::of(&self.dataflow);
        if limits.has_too_many_timers(&self.dataflow) {
            self.flush()?;
            limits.forget_timers(&mut self.dataflow);
        }
        if limits.is_full(&self.dataflow) {
            self.finish_flush();
            limits.evict(&mut self.dataflow, self.background.written(), &self.pool);
            if limits.is_nearly_full(&self.dataflow) {
                self.flush()?;
                self.background.wait(Background::is_written)?;
                limits.evict(&mut self.dataflow, self.background.written(), &self.pool);
            }
        }
        if limits.wants_early_flush(&self.dataflow) && self.background.is_written() && !self.flusher.is_flushing() {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.begin_flush().map(|()| self.finish_flush())
    }

    /// Accepts any trial, since a write cannot be undone. Waits until the previous flush is written, which bounds
    /// the memory that the copies take.
    fn begin_flush(&mut self) -> Result<()> {
        let began = start_timing();
        self.finish_flush();
        self.accept_trial()?;
        self.background.wait(Background::is_written)?;
        self.flusher.begin(&mut self.dataflow, &self.background, &self.pool, began);
        Ok(())
    }

    /// Must be called before anything else is sent to the writer, and before any eviction.
    fn finish_flush(&mut self) {
        self.advance_flush(ALL_ENTRIES);
    }

    fn advance_flush(&mut self, entries: usize) {
        let Self { flusher, dataflow, snapshot, store, background, pool, .. } = self;
        flusher.advance(entries, dataflow, snapshot, store, background, pool);
    }

    fn checkpoint_if_due(&mut self) -> Result<()> {
        if self.is_disposable {
            return Ok(());
        }
        let has_full_sink = self.outbox.has_full_sink() && !self.swap.holds_checkpoints();
        if has_full_sink || self.outbox.is_full(self.dataflow.budget.staging_bytes) {
            return self.checkpoint();
        }
        if self.flusher.is_flushing() {
            self.advance_flush(SLICE_ENTRIES);
            return Ok(());
        }
        if !self.background.is_idle() || self.swap.holds_checkpoints() {
            return Ok(());
        }
        if !self.pins.is_empty() || self.swap.needs_checkpoint() {
            return self.checkpoint();
        }
        if self.inbox.is_paused() {
            return self.come_to_rest();
        }
        let now = self.read_clock();
        let is_behind = !self.inbox.is_caught_up(&self.dataflow);
        let spacing = if is_behind { self.control.runtime_control.get().backlog_interval } else { Duration::ZERO };
        if !self.schedule.check_due(now, spacing, &self.dataflow, &self.outbox, &self.control.outages) {
            return Ok(());
        }
        if self.schedule.has_progress(&self.dataflow, &self.inbox, &self.outbox)
            || self.background.has_dropped_tables()
            || is_compaction_due(&self.snapshot, &*self.store, self.dataflow.clocks)
        {
            // A swap's decisions depend on what has been written, so its checkpoints are flushed all at once.
            return if self.swap.is_idle() { self.begin_checkpoint() } else { self.checkpoint() };
        }
        self.schedule.note_skipped(now);
        Ok(())
    }

    /// Has a paused job leave a manifest that holds all of its work and no unpublished output.
    fn come_to_rest(&mut self) -> Result<()> {
        if self.schedule.has_progress(&self.dataflow, &self.inbox, &self.outbox) || !self.schedule.is_at_rest() {
            self.checkpoint()?;
            self.background.send(WriterTask::Forward(Commit::RecordPublished));
            self.schedule.note_at_rest();
        } else {
            let takes_input = self.inbox.takes_input(&self.dataflow);
            self.control.runtime_control.set(|directives| directives.is_at_rest = directives.is_paused && !takes_input);
        }
        Ok(())
    }

    /// Takes a checkpoint, and hands all of it to the background threads before the next step.
    fn checkpoint(&mut self) -> Result<()> {
        self.begin_checkpoint()?;
        self.finish_flush();
        for reply in self.pins.drain(..) {
            self.background.send(WriterTask::Forward(Commit::Pin(reply)));
        }
        self.swap.note_checkpoint(self.background.commits_asked());
        Ok(())
    }

    /// Waits for the previous checkpoint first. That wait is the backpressure from a slow sink or object store.
    fn begin_checkpoint(&mut self) -> Result<()> {
        self.ticket.iter().for_each(Ticket::end_turn);
        self.finish_flush();
        self.background.wait(Background::is_idle)?;
        self.begin_flush()?;
        self.count_rejected();
        let now = self.read_clock();
        self.schedule.note_checkpoint(now);
        self.background.clear_dropped_tables();
        let draft = checkpoints::draft(now, &self.dataflow, &mut self.snapshot, &self.inbox, &mut self.outbox);
        self.flusher.attach_checkpoint(draft);
        self.advance_flush(SLICE_ENTRIES);
        Ok(())
    }

    /// Catches up with the dead letters that the committer has committed by itself. That must happen before each
    /// draft, and not during a trial, whose rollback would lose the counts.
    fn count_rejected(&mut self) {
        if self.trial.is_none() {
            let uncounted = self.background.take_uncounted();
            uncounted.add_to_totals(&mut self.dataflow.totals);
            uncounted.add_to_counters(&mut self.dataflow.counters);
            self.dataflow.letters.ledger.merge(&uncounted.ledger);
            self.outbox.skip_dead_letters(uncounted.bytes);
        }
    }

    /// Counts, as part of this run, the records that sinks rejected during recovery. The totals have them already.
    pub(super) fn count_recovered(&mut self, rejected: &Uncounted) {
        rejected.add_to_counters(&mut self.dataflow.counters);
        self.control.progress.lock().resumed_at.dead -= rejected.total();
    }

    /// Waits until everything is committed and published. `run` does this itself.
    pub fn close(&mut self) -> Result<()> {
        self.finish_flush();
        self.background.send(WriterTask::Forward(Commit::Close));
        self.background.wait(Background::is_idle)?;
        self.advance_swap()
    }

    fn swap_and_parts(&mut self) -> (&mut Swap, JobParts<'_>) {
        let Self { swap, dataflow, snapshot, background, inbox, outbox, source_reader, store, .. } = self;
        let clock = &*self.clock;
        let workers = self.workers;
        (swap, JobParts { dataflow, snapshot, background, inbox, outbox, source_reader, store, clock, workers })
    }

    fn advance_swap(&mut self) -> Result<()> {
        let is_trial_over = self.is_trial_over();
        let (swap, parts) = self.swap_and_parts();
        match swap.advance(is_trial_over, parts)? {
            None => Ok(()),
            Some(Action::Flush) => self.flush(),
            Some(Action::Switch) => self.switch(),
            Some(Action::AcceptTrial) => self.accept_trial(),
        }
    }

    fn switch(&mut self) -> Result<()> {
        let paused_at = self.clock.now();
        self.checkpoint()?;
        self.background.wait(Background::is_written)?;
        let (swap, parts) = self.swap_and_parts();
        let Some((changes, length)) = swap.switch(paused_at, parts) else { return Ok(()) };
        self.begin_trial(changes, length);
        if length.is_zero() { self.accept_trial() } else { Ok(()) }
    }

    fn begin_trial(&mut self, changes: Changes, length: Duration) {
        let Self { dataflow, inbox, control, clock, .. } = self;
        self.trial = Some(Box::new(Trial::begin(changes, length, dataflow, inbox, &control.metrics, &**clock)));
    }

    fn is_trial_over(&self) -> bool {
        self.trial.as_ref().is_none_or(|trial| trial.is_over(&self.dataflow, &self.inbox, &*self.clock))
    }

    /// Returns the step, unless it fails the trial. In that case a swap rolls back, and a start returns an error.
    fn check_trial(&mut self, stepped: Result<Stepped>) -> Result<Option<Stepped>> {
        let Self { trial: Some(trial), dataflow, inbox, outbox, store, .. } = self else { return stepped.map(Some) };
        let without_success = stages_without_success(dataflow);
        let shared = Shared::new(dataflow, inbox, outbox.sinks(), store, &*self.clock, self.workers);
        let check = |stepped| trial.check(&stepped, &without_success, &shared, &self.pool).map(|()| stepped);
        let failure = match stepped.and_then(check) {
            Err(Error::Refused(failure)) => failure,
            checked => return checked.map(Some),
        };
        let trial = self.trial.take().expect("there is a trial");
        self.control.metrics.set_trial(None);
        if !self.swap.is_on_trial() {
            return Err(checks::start_failed_trial(&failure));
        }
        let (swap, parts) = self.swap_and_parts();
        swap.roll_back(trial.snapshot().clone(), &failure, parts);
        Ok(None)
    }

    /// Ends any trial in favour of the new configuration. Must be called before any write.
    fn accept_trial(&mut self) -> Result<()> {
        let Some(trial) = self.trial.take() else { return Ok(()) };
        self.control.metrics.set_trial(None);
        self.swap.accept(&trial.accept(&mut self.dataflow, &*self.clock));
        self.inbox.drop_bookmark();
        self.drop_unused_tables();
        self.outbox.release()
    }

    /// Runs a start's trial to its end. Commands wait until then, except that a stop cuts the trial short.
    pub(super) fn run_start_trial(&mut self, changes: Changes, length: Duration) -> Result<()> {
        self.begin_trial(changes, length);
        let mut postponed = Vec::new();
        while !self.is_trial_over() && !matches!(postponed.last(), Some(Command::Stop)) {
            postponed.extend(self.listen()?);
            if self.inbox.has_work(&self.dataflow, &*self.clock) {
                self.step()?;
            }
            if self.inbox.is_done(&self.dataflow) {
                checks::at_end_of_input(&self.dataflow)?;
                break;
            }
            if self.outbox.is_full(self.dataflow.budget.staging_bytes) {
                break;
            }
            self.keep_within_budget()?;
        }
        postponed.into_iter().for_each(|command| self.control.send(command));
        self.accept_trial()
    }

    /// Stages lines for each sink, as if a step had produced them.
    pub(super) fn stage_output(&mut self, output: Vec<Vec<u8>>) {
        self.outbox.add(output.into_iter().map(|lines| vec![lines]).collect());
    }

    pub(super) fn drop_unused_tables(&mut self) {
        self.background.drop_unused_tables(&self.snapshot);
    }

    pub(super) fn has_begun_commit(&self) -> bool {
        self.background.commits_asked() > 0
    }

    /// Makes a restore or an upgrade durable.
    pub(super) fn commit_start(&mut self) -> Result<()> {
        self.outbox.release()?;
        self.background.send(WriterTask::MarkChanged);
        self.checkpoint()?;
        self.background.wait(Background::is_idle)
    }
}
