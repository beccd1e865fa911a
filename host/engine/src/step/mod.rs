//! A step: takes a bounded stretch of input through every operator, and stages what comes out.
//!
//! A step always covers a prefix of the total order. A worker that has done its share stops, and
//! whatever any operator did past the earliest such stop is undone. Nothing is left in flight, so
//! a checkpoint between two steps needs only state, positions and the watermark.

mod cursor;
mod handles;
mod operator;
mod packed;
mod place;
mod probation;
mod render;
mod view;
mod worker;

use std::sync::Arc;

pub use cursor::{Cursor, Item};
pub use handles::Page;
pub(crate) use operator::{Buried, Operator};
pub(crate) use probation::Probation;
pub(crate) use view::HeldRecord;
pub(crate) use worker::Worker;

use self::operator::Attempt;
use self::place::{Frame, Place};
use self::render::{Produced, render_dead_letters};
use self::view::{Entry, Outcome, View};
use crate::checkpoint::{Clocks, Totals};
use crate::connector::Sink;
use crate::error::Result;
use crate::graph::{Graph, StreamId};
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
        let mut streams = vec![Vec::new(); graph.streams];
        let mut dead = self.fill_source_streams(&frame, &mut streams);

        let (mut cut, mut attempts) = (Place::END, Vec::<Attempt>::new());
        let preloaded: Arc<[bool]> = graph.plan.sources.iter().map(|source| source.preload).collect();
        for operator in &mut self.operators {
            let view = View {
                records: merge(operator.node.inputs.iter().map(|input| input.stream), &streams, cut),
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

        let fired: Vec<_> = attempts.iter().map(|attempt| attempt.fires.clone()).collect();
        let produced = Produced { graph: &graph, frame: &frame, runs: &runs, streams: &streams, fired: &fired };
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
        for ([taken, refused], counts) in written.into_iter().zip(&mut self.tally.sinks) {
            self.totals.written += taken;
            (counts.records, counts.dead) = (counts.records + taken, counts.dead + refused);
        }
        self.totals.dead += dead.len() as u64;
        Ok(Stepped { ticks, changed: records + kept + news.len() > 0, output, dead, refused })
    }

    /// Gives the records that their source could not read.
    fn fill_source_streams(&self, frame: &Frame, streams: &mut [Vec<Entry>]) -> Vec<Buried> {
        let mut dead = Vec::new();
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
        dead
    }

    /// Moves the partitions on past the frame's first `ticks`. Gives how many records that is.
    fn commit_input(&mut self, frame: &Frame, ticks: usize) -> Result<usize> {
        let chunks = &frame.batch.chunks;
        let (mut last, mut records) = (vec![None; chunks.len()], 0);
        for tick in &frame.fed()[..ticks] {
            let Some((index, row)) = tick.record else { continue };
            let chunk = &chunks[index as usize];
            let source = &self.graph.plan.sources[chunk.partition.source];
            let greatest = last[index as usize].map_or(tick.time, |(_, time)| tick.time.max(time));
            last[index as usize] = Some((row, greatest));
            records += 1;
            let is_late = u64::from(tick.time < tick.watermark && tick.time != Timestamp::NONE && !source.preload);
            let counts = &mut self.tally.sources[chunk.partition.source];
            (counts.records, counts.late, self.totals.late) =
                (counts.records + 1, counts.late + is_late, self.totals.late + is_late);
            counts.dead += u64::from(chunk.rejection(row).is_some());
            let probation = &mut self.source_probation[chunk.partition.source];
            if !probation.proven {
                let cause = chunk.rejection(row);
                let letter = || chunk.dead_letter(row, &source.name, cause.unwrap_or_default());
                probation.observe(if cause.is_some() { Outcome::Failed } else { Outcome::Passed }, letter)?;
            }
        }
        for (chunk, (row, greatest)) in chunks.iter().zip(last).filter_map(|(chunk, last)| Some((chunk, last?))) {
            let partition = &mut self.partitions[chunk.partition.index];
            partition.position = chunk.position_after(row);
            partition.greatest_time = partition.greatest_time.max(greatest);
            self.clocks.latest = self.clocks.latest.max(greatest);
        }
        self.totals.read += records as u64;
        Ok(records)
    }

    /// An error if some source or operator has failed every record that it has had.
    pub fn verdict(&self) -> Result<()> {
        let operators = self.operators.iter().map(|operator| &operator.probation);
        self.source_probation.iter().chain(operators).try_for_each(Probation::verdict)
    }
}

/// A reader's records before `cut`: by place, then by input, then as they were emitted.
fn merge(inputs: impl ExactSizeIterator<Item = StreamId>, streams: &[Vec<Entry>], cut: Place) -> Vec<(Entry, u16)> {
    let (mut records, is_one) = (Vec::new(), inputs.len() == 1);
    for (input, stream) in inputs.map(|id| &streams[id.0]).enumerate() {
        let before_cut = &stream[..stream.partition_point(|entry| entry.place < cut)];
        records.extend(before_cut.iter().map(|entry| (*entry, input as u16)));
    }
    if !is_one {
        records.sort_by_key(|(entry, _)| entry.place);
    }
    records
}
