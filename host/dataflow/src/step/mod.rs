//! Runs a step, which takes a bounded range of input through every operator and stages what comes out.
//!
//! A step always covers a prefix of the total order. A worker stops when it has done its share. The
//! earliest such stop is the step's *frontier*, and whatever any operator did past the frontier is
//! undone. Nothing is left in flight, so a checkpoint between two steps needs only state, positions and
//! the watermark.

mod failures;
mod letters;
mod progress;
mod render;
mod sources;
mod staged;
mod streak;

use std::sync::Arc;
use std::time::Duration;

use tidemill_core::connector::Sink;
use tidemill_core::error::{Error, Result};
use tidemill_core::limits::Budget;
use tidemill_core::time::{Clock, PerClock, Timestamp, WallClock, start_timing};

use self::failures::Failures;
pub use self::failures::stages;
pub use self::letters::Letters;
pub use self::progress::{Clocks, Totals};
use self::render::Produced;
pub use self::render::render_dead_letters;
use self::sources::{Sourced, Taken};
pub use self::staged::{ShuffledRecord, Staged};
pub use self::streak::Streak;
use crate::graph::Graph;
use crate::input::{Batch, Chunk, PartitionProgress, Target};
use crate::metrics::{Activity, Counters, Stopwatch};
use crate::operator::order::{Frame, SequenceNumber};
use crate::operator::parallel::Attempt;
use crate::operator::view::{Merged, Outcome, View};
use crate::operator::{Expectation, FailFast, Node, Operator, Rejected, StreamId};
use crate::slices::Slicer;
use crate::state::Queue;

/// Everything that steps change, apart from what they write to the sinks.
pub struct Dataflow {
    pub graph: Arc<Graph>,
    pub operators: Vec<Operator>,
    pub source_fail_fast: Vec<FailFast>,
    /// One for each of `stages`. If this is `None`, neither a streak nor the error policy stops the job.
    pub streaks: Option<Vec<Streak>>,
    /// The `max_delay` that would have kept every record from being late.
    pub needed_delay: Option<Duration>,
    pub partitions: Vec<PartitionProgress>,
    pub clocks: Clocks,
    pub totals: Totals,
    pub letters: Letters,
    pub counters: Counters,
    pub budget: Budget,
    /// How many records, and timers on each worker, the next step sets out to do.
    pub pace: usize,
}

/// What a step did.
pub struct Stepped {
    pub took: Duration,
    /// How long the workers ran in parallel. The rest of the step is serial.
    pub parallel: Duration,
    /// How many of the batch's ticks the step covered.
    pub ticks: usize,
    /// Whether a checkpoint would have anything new to keep.
    pub changed: bool,
    /// Encoded records for each sink, and then for the dead letters. Each has some parts of whole records.
    pub output: Vec<Vec<Vec<u8>>>,
    pub dead: Vec<Rejected>,
    /// The failure that stops the job. The step ended just before it.
    pub refused: Option<Rejected>,
}

impl Dataflow {
    /// Fires the timers that are due, and processes some of `batch`, starting at the tick `from`.
    ///
    /// No timer may be due when a batch of replayed letters is stepped. Their failures never stop the job.
    pub fn step(
        &mut self,
        batch: &Arc<Batch>,
        from: usize,
        sinks: &[Arc<dyn Sink>],
        clock: &dyn WallClock,
        stopwatch: &Stopwatch,
    ) -> Result<Stepped> {
        let began = start_timing();
        let graph = self.graph.clone();
        // While a burst of timers is still firing, take no records, since they would most likely be undone.
        let fed = if self.clocks.is_rising() { 0 } else { self.pace.min(batch.ticks.len() - from) };
        let frame = Arc::new(Frame::new(batch.clone(), from..from + fed, self.clocks.target, self.clocks.processing));
        let mut runs = batch.runs(&graph.sources);
        let slicer = &Slicer::new(&self.budget);
        let Sourced { mut streams, mut dead, taken } = Sourced::new(&graph, &frame, fed, slicer);
        let target = batch.replay.as_ref().map(|replay| replay.target);
        let replayed = StreamId(streams.len());
        if matches!(target, Some(Target::Input { .. } | Target::Timer { .. } | Target::Sink(_))) {
            // Move the letters to a stream that only their target reads.
            let letters = std::mem::take(&mut streams[batch.chunks[0].partition.source]);
            streams.push(letters);
        }

        let mut frontier = SequenceNumber::END;
        let mut attempts = Vec::<Attempt>::new();
        let preloaded: Arc<[bool]> = graph.plan.sources.iter().map(|source| source.preload).collect();
        for (own_rank, operator) in self.operators.iter_mut().enumerate() {
            let (replayed_input, replayed_timer) = match target {
                Some(Target::Input { rank, position }) if rank == own_rank => (Some(position), None),
                Some(Target::Timer { rank, timer }) if rank == own_rank => (Some(0), Some(timer)),
                _ => (None, None),
            };
            let inputs = operator.node.inputs.iter().enumerate();
            let inputs = inputs.map(|(at, input)| if replayed_input == Some(at) { replayed } else { input.stream });
            let view = View {
                records: Merged::new(inputs, &streams, frontier),
                replayed_timer,
                fired: attempts.iter().map(Attempt::fired).collect(),
                frame: frame.clone(),
                runs: runs.clone(),
                arrivals: operator.arrivals,
                latest: self.clocks.latest,
                preloaded: preloaded.clone(),
                timers_max: self.pace,
                bytes_max: self.budget.step_bytes / operator.workers.len(),
                frontier,
            };
            let activity = Activity::operator(&operator.node.plan.name);
            let attempt =
                stopwatch.time(activity, || operator.attempt(view, clock, &mut runs, &mut streams, slicer))?;
            frontier = attempt.frontier;
            attempts.push(attempt);
        }

        let fired: Vec<_> = attempts.iter().map(Attempt::fired).collect();
        let reached = self.clocks.reached;
        let replayed = if let Some(Target::Sink(sink)) = target { Some((sink, replayed)) } else { None };
        let produced =
            Produced { graph: &graph, frame: &frame, runs: &runs, streams: &streams, fired: &fired, reached, replayed };
        let mut rendered = produced.render(sinks, frontier, slicer);
        let mut refused = None;
        while let Some(streaks) = self.streaks.as_mut().filter(|_| target.is_none()) {
            let failures =
                Failures { produced: &produced, at_sources: &dead, attempts: &attempts, at_sinks: &rendered.dead };
            match failures.check(streaks, frontier) {
                Ok(followed) => {
                    *streaks = followed;
                    break;
                }
                Err(failure) => {
                    frontier = failure.seq;
                    rendered = produced.render(sinks, frontier, slicer);
                    refused = Some(*failure);
                }
            }
        }
        dead.retain(|rejected| rejected.seq < frontier);
        let ticks = frame.fed_before(frontier);
        let taken = if ticks == fed { taken } else { Sourced::new(&graph, &frame, ticks, slicer).taken };
        let records = if target.is_some() { ticks } else { self.commit_input(&frame, ticks, taken)? };
        let events = if from + ticks == batch.ticks.len() { &batch.events[..] } else { &[] };
        events.iter().for_each(|event| event.apply(&mut self.partitions));
        let mut kept = 0;
        let mut undone = 0;
        for ((operator, attempt), counts) in self.operators.iter_mut().zip(attempts).zip(&mut self.counters.operators) {
            // A replay fails often and for known reasons, so it counts towards no check that stops the job.
            let suspended = target.map(|_| {
                (
                    std::mem::replace(&mut operator.fail_fast.is_on_trial, true),
                    std::mem::take(&mut operator.expectations),
                )
            });
            let (operator_kept, operator_undone) = operator.commit_up_to(attempt, frontier, &mut dead, counts)?;
            if let Some((is_on_trial, expectations)) = suspended {
                operator.fail_fast.is_on_trial = is_on_trial;
                operator.expectations = expectations;
            }
            let emitted = operator
                .node
                .ports
                .iter()
                .map(|port| streams[port.stream.0].partition_point(|entry| entry.seq < frontier));
            counts.emitted += emitted.sum::<usize>() as u64;
            kept += operator_kept;
            undone += operator_undone;
        }
        self.pace = if undone > kept { self.pace.min(kept).div_ceil(2) } else { self.pace * 2 };
        self.pace = self.pace.clamp(1, self.budget.step_items);
        self.clocks.target = frame.target(frontier);
        self.clocks.reached = frame.clocks(frontier).event;

        dead.append(&mut rendered.dead);
        dead.sort_by_key(|rejected| rejected.seq);
        self.letters.record(&graph, &frame, ticks, &mut dead);
        let (mut output, written): (Vec<_>, Vec<_>) = rendered.output.into_iter().unzip();
        let letters = dead.iter().map(|rejected| &rejected.letter);
        output.push(vec![render_dead_letters(letters, &*sinks[output.len()], frame.now)?]);
        for (([taken, refused], counts), shuffle) in
            written.into_iter().zip(&mut self.counters.sinks).zip(&graph.shuffle_routes)
        {
            self.totals.written += if shuffle.is_none() { taken } else { 0 };
            counts.records += taken;
            counts.dead += refused;
        }
        self.totals.dead += dead.len() as u64;
        Ok(Stepped {
            took: began.elapsed(),
            parallel: slicer.parallel(),
            ticks,
            changed: records + kept + events.len() > 0,
            output,
            dead,
            refused,
        })
    }

    /// The furthest that a step over `batch` could take the clocks.
    pub fn horizon(&self, batch: &Batch) -> PerClock<Timestamp> {
        let event = batch.ticks.last().map_or(self.clocks.target, |tick| tick.watermark.max(self.clocks.target));
        PerClock { event, processing: self.clocks.processing }
    }

    /// No processing-time timer is due before this.
    pub fn next_wall_timer(&self) -> Timestamp {
        let workers = self.operators.iter().flat_map(|operator| &operator.workers);
        let timers = workers.filter_map(|worker| worker.state().first_timer(Queue::Pending(Clock::ProcessingTime)));
        timers.map(|(timer, _)| timer.time).min().unwrap_or(Timestamp::END)
    }

    /// Advances the partitions past the frame's first `ticks`, of which `taken` is the sum. Returns how many records
    /// those ticks hold.
    fn commit_input(&mut self, frame: &Frame, ticks: usize, taken: Vec<Taken>) -> Result<usize> {
        let chunks = &frame.batch.chunks;
        if !self.source_fail_fast.iter().all(|fail_fast| fail_fast.has_succeeded) {
            for (index, row) in frame.fed()[..ticks].iter().filter_map(|tick| tick.record) {
                self.observe_source(&chunks[index as usize], row)?;
            }
        }
        let read_before = self.totals.read;
        for (chunk, taken) in chunks.iter().zip(taken).filter(|(_, taken)| taken.records > 0) {
            let source = &self.graph.plan.sources[chunk.partition.source];
            let records = u64::from(taken.records);
            let late = if source.preload { 0 } else { taken.late };
            let counts = &mut self.counters.sources[chunk.partition.source];
            counts.records += records;
            counts.late += late;
            counts.dead += chunk.rejections(taken.last_row + 1 - taken.records..taken.last_row + 1) as u64;
            self.totals.read += records;
            self.totals.late += late;
            if let Some(time) =
                source.time.as_ref().filter(|time| late > 0 && !time.is_unordered() && !source.is_shuffle)
            {
                self.needed_delay = self.needed_delay.max(Some(time.max_delay.saturating_add(taken.lateness)));
            }
            let partition = &mut self.partitions[chunk.partition.index];
            partition.position = Some(chunk.position_after(taken.last_row));
            partition.read_at = frame.now;
            if chunk.shuffle.is_none() {
                partition.greatest_time = partition.greatest_time.max(taken.greatest_time);
            }
            if !taken.last_time.is_none() {
                partition.last_time = taken.last_time;
            }
            self.clocks.latest = self.clocks.latest.max(taken.greatest_time);
        }
        Ok((self.totals.read - read_before) as usize)
    }

    fn observe_source(&mut self, chunk: &Chunk, row: u32) -> Result<()> {
        let name = &self.graph.plan.sources[chunk.partition.source].name;
        let cause = chunk.rejection(row);
        let fail_fast = &mut self.source_fail_fast[chunk.partition.source];
        let is_first = cause.is_none() && !fail_fast.has_succeeded && !fail_fast.is_on_trial;
        if let Some(problem) = chunk.first_time_problem.as_ref().filter(|_| is_first) {
            return Err(Error::Refused(format!("source `{name}`, {}: {problem}", chunk.origin(row))));
        }
        let outcome = if cause.is_some() { Outcome::Failed } else { Outcome::Passed };
        fail_fast.observe(outcome, || chunk.dead_letter(row, name))
    }

    /// Fails if some operator expects a field that none of its records has had. Checks only the
    /// expectations for which `is_final` says that no more records need be waited for.
    pub fn check_fields(&self, is_final: impl Fn(&Node, &Expectation) -> bool) -> Result<()> {
        self.operators.iter().try_for_each(|Operator { node, expectations, .. }| {
            let mut checked = expectations.iter().filter(|expectation| is_final(node, expectation));
            checked.try_for_each(|expectation| expectation.check(&node.plan.name))
        })
    }

    /// Fails if some source or operator has failed every record that it has had.
    pub fn check(&self) -> Result<()> {
        let operators = self.operators.iter().map(|operator| &operator.fail_fast);
        self.source_fail_fast.iter().chain(operators).try_for_each(FailFast::check)
    }
}
