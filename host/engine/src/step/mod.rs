//! A step: takes a bounded stretch of input through every operator, and stages what comes out.
//!
//! A step always covers a prefix of the total order. A worker that has done its share stops, and
//! whatever any operator did past the earliest such stop is undone. Nothing is left in flight, so
//! a checkpoint between two steps needs only state, positions and the watermark.

mod current;
mod cursor;
mod handles;
mod operator;
mod outputs;
mod pack;
mod packed;
mod place;
mod probation;
mod relay;
mod render;
mod replies;
mod runs;
mod view;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub use cursor::{Cursor, Item};
pub use handles::Page;
pub(crate) use operator::{Buried, Operator};
pub(crate) use probation::Probation;
pub(crate) use view::HeldRecord;
pub(crate) use worker::Worker;

use self::operator::Attempt;
use self::place::{Frame, Place};
use self::render::{Produced, render_dead_letters};
use self::view::{Entry, Merged, Outcome, Stream, View};
use crate::checkpoint::{Clocks, Totals};
use crate::connector::Sink;
use crate::error::Result;
use crate::graph::Graph;
use crate::intake::{Batch, PartitionProgress};
use crate::limits::Budget;
use crate::meters::{Activity, Stopwatch, Tally};
use crate::plan::ErrorPolicy;
use crate::time::{Timestamp, WallClock};

/// Everything that steps change, apart from what they write to the sinks.
pub(crate) struct Dataflow {
    pub graph: Arc<Graph>,
    pub operators: Vec<Operator>,
    pub source_probation: Vec<Probation>,
    pub partitions: Vec<PartitionProgress>,
    pub clocks: Clocks,
    pub totals: Totals,
    pub tally: Tally,
    pub budget: Budget,
    /// How many records, and timers on each worker, the next step sets out to do.
    pub pace: usize,
}

/// What a step did.
pub(crate) struct Stepped {
    /// How long its workers ran side by side. The rest of it is serial.
    pub parallel: Duration,
    /// How many of the batch's ticks it covered.
    pub ticks: usize,
    /// Whether a checkpoint would have anything new to keep.
    pub changed: bool,
    /// Encoded records for each sink, and then for the dead letters.
    pub output: Vec<Vec<u8>>,
    pub dead: Vec<Buried>,
    /// With `policy = "stop"`, the dead letter that the step ended just before.
    pub refused: Option<Buried>,
}

impl Dataflow {
    /// Covers the timers that are due, and some of `batch` from its tick `from`.
    pub fn step(
        &mut self,
        batch: &Arc<Batch>,
        from: usize,
        sinks: &[Arc<dyn Sink>],
        clock: &dyn WallClock,
        stopwatch: &Stopwatch,
    ) -> Result<Stepped> {
        let graph = self.graph.clone();
        // In the middle of a flood of timers, any record would most likely be undone again.
        let fed = if self.clocks.is_rising() { 0 } else { self.pace.min(batch.ticks.len() - from) };
        let frame = Arc::new(Frame::new(batch.clone(), from..from + fed, self.clocks.target, self.clocks.processing));
        let mut runs = batch.runs(&graph);
        let (mut streams, mut dead) = self.source_streams(&frame);

        let (mut cut, mut attempts) = (Place::END, Vec::<Attempt>::new());
        let preloaded: Arc<[bool]> = graph.plan.sources.iter().map(|source| source.preload).collect();
        for operator in &mut self.operators {
            let view = View {
                records: Merged::new(operator.node.inputs.iter().map(|input| input.stream), &streams, cut),
                fired: attempts.iter().map(|attempt| attempt.fires.clone()).collect(),
                frame: frame.clone(),
                runs: runs.clone(),
                arrivals: operator.arrivals,
                latest: self.clocks.latest,
                preloaded: preloaded.clone(),
                timers_max: self.pace,
                bytes_max: self.budget.step_bytes / operator.workers.len(),
                cut,
            };
            let activity = Activity::Operator(attempts.len());
            let attempt = stopwatch.time(activity, || operator.attempt(view, clock, &mut runs, &mut streams))?;
            cut = attempt.cut;
            attempts.push(attempt);
        }

        let parallel = attempts.iter().map(|attempt| attempt.parallel).sum();
        let fired: Vec<_> = attempts.iter().map(|attempt| attempt.fires.clone()).collect();
        let reached = self.clocks.reached;
        let produced =
            Produced { graph: &graph, frame: &frame, runs: &runs, streams: &streams, fired: &fired, reached };
        let (mut rendered, mut refused) = (produced.render(sinks, cut), None);
        if graph.plan.policy == ErrorPolicy::Stop {
            let firsts =
                dead.first().cloned().into_iter().chain(attempts.iter().filter_map(Attempt::first_dead_letter));
            let firsts = firsts.chain(rendered.dead.drain(..));
            refused = firsts.filter(|first| first.place < cut).min_by_key(|first| first.place);
        }
        if let Some(refused) = &refused {
            cut = refused.place;
            rendered = produced.render(sinks, cut);
        }

        dead.retain(|buried| buried.place < cut);
        let ticks = frame.fed_before(cut);
        let records = self.commit_input(&frame, ticks)?;
        let news = if from + ticks == batch.ticks.len() { &batch.news[..] } else { &[] };
        news.iter().for_each(|news| news.apply(&mut self.partitions));
        let (mut kept, mut undone) = (0, 0);
        for ((operator, attempt), counts) in self.operators.iter_mut().zip(attempts).zip(&mut self.tally.operators) {
            let turns = operator.settle(attempt, cut, &mut dead, counts)?;
            let emitted = operator
                .node
                .ports
                .iter()
                .map(|port| streams[port.stream.0].partition_point(|entry| entry.place < cut));
            counts.emitted += emitted.sum::<usize>() as u64;
            (kept, undone) = (kept + turns.0, undone + turns.1);
        }
        self.pace = if undone > kept { self.pace.min(kept).div_ceil(2) } else { self.pace * 2 };
        self.pace = self.pace.clamp(1, self.budget.step_items);
        (self.clocks.target, self.clocks.reached) = (frame.target(cut), frame.clocks(cut).event);

        dead.append(&mut rendered.dead);
        dead.sort_by_key(|buried| buried.place);
        let (mut output, written): (Vec<_>, Vec<_>) = rendered.output.into_iter().unzip();
        output.push(render_dead_letters(&dead, &*sinks[output.len()], frame.now)?);
        for (([taken, refused], counts), relay) in
            written.into_iter().zip(&mut self.tally.sinks).zip(&graph.relay_routes)
        {
            self.totals.written += if relay.is_none() { taken } else { 0 };
            (counts.records, counts.dead) = (counts.records + taken, counts.dead + refused);
        }
        self.totals.dead += dead.len() as u64;
        Ok(Stepped { parallel, ticks, changed: records + kept + news.len() > 0, output, dead, refused })
    }

    /// All streams, with the sources' filled in; and the records that their source could not read.
    fn source_streams(&self, frame: &Frame) -> (Vec<Stream>, Vec<Buried>) {
        let (mut streams, mut dead) = (vec![Vec::new(); self.graph.streams], Vec::new());
        if let Some(chunk) = frame.batch.chunks.first() {
            streams[chunk.partition.source].reserve(frame.fed().len());
        }
        for (index, tick) in frame.fed().iter().enumerate() {
            let Some((run, row)) = tick.record else { continue };
            let (chunk, place) = (&frame.batch.chunks[run as usize], Place::record(index));
            match chunk.rejection(row) {
                None => streams[chunk.partition.source].push(Entry { place, time: tick.time, run, row }),
                Some(cause) => {
                    let letter = chunk.dead_letter(row, &self.graph.plan.sources[chunk.partition.source].name, cause);
                    dead.push(Buried::by_host(place, letter));
                }
            }
        }
        (streams.into_iter().map(Arc::new).collect(), dead)
    }

    /// Moves the partitions on past the frame's first `ticks`. Gives how many records that is.
    fn commit_input(&mut self, frame: &Frame, ticks: usize) -> Result<usize> {
        let chunks = &frame.batch.chunks;
        // For each chunk: its records, how many were late, the last one's row, and the greatest time.
        let mut taken = vec![(0_u32, 0, 0, Timestamp::NONE); chunks.len()];
        let is_proven = self.source_probation.iter().all(|probation| probation.proven);
        for tick in &frame.fed()[..ticks] {
            let Some((index, row)) = tick.record else { continue };
            let (records, late, last, greatest) = &mut taken[index as usize];
            (*records, *last, *greatest) = (*records + 1, row, tick.time.max(*greatest));
            *late += u64::from(tick.time < tick.watermark && tick.time != Timestamp::NONE);
            if !is_proven {
                let chunk = &chunks[index as usize];
                let (source, cause) = (chunk.partition.source, chunk.rejection(row));
                let letter =
                    || chunk.dead_letter(row, &self.graph.plan.sources[source].name, cause.unwrap_or_default());
                let outcome = if cause.is_some() { Outcome::Failed } else { Outcome::Passed };
                self.source_probation[source].observe(outcome, letter)?;
            }
        }
        let read_before = self.totals.read;
        for (chunk, (records, late, last, greatest)) in chunks.iter().zip(taken).filter(|(_, taken)| taken.0 > 0) {
            let late = if self.graph.plan.sources[chunk.partition.source].preload { 0 } else { late };
            let counts = &mut self.tally.sources[chunk.partition.source];
            (counts.records, counts.late) = (counts.records + u64::from(records), counts.late + late);
            counts.dead += chunk.rejections(last + 1 - records..last + 1) as u64;
            (self.totals.read, self.totals.late) = (self.totals.read + u64::from(records), self.totals.late + late);
            let partition = &mut self.partitions[chunk.partition.index];
            partition.position = chunk.position_after(last);
            if chunk.relayed.is_none() {
                partition.greatest_time = partition.greatest_time.max(greatest);
            }
            self.clocks.latest = self.clocks.latest.max(greatest);
        }
        Ok((self.totals.read - read_before) as usize)
    }

    /// An error if some source or operator has failed every record that it has had.
    pub fn verdict(&self) -> Result<()> {
        let operators = self.operators.iter().map(|operator| &operator.probation);
        self.source_probation.iter().chain(operators).try_for_each(Probation::verdict)
    }
}
