//! Sorts a step's input into a stream for each source, and adds up what the step takes of each chunk.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tidemill_core::time::Timestamp;

use crate::graph::Graph;
use crate::input::Tick;
use crate::operator::Rejected;
use crate::operator::order::{Frame, SequenceNumber};
use crate::operator::view::{Entry, Stream};
use crate::slices::{Slicer, concat};

/// What the first ticks of a frame hold.
pub(super) struct Sourced {
    /// All of the graph's streams, with only the sources' filled in.
    pub streams: Vec<Stream>,
    /// The records that their source could not read.
    pub dead: Vec<Rejected>,
    /// One for each of the batch's chunks.
    pub taken: Vec<Taken>,
}

/// What a step took of one chunk.
#[derive(Clone, Default)]
pub(super) struct Taken {
    pub records: u32,
    pub last_row: u32,
    pub late: u64,
    /// The most by which a late record missed the watermark.
    pub lateness: Duration,
    pub greatest_time: Timestamp,
    pub last_time: Timestamp,
}

impl Taken {
    #[inline]
    fn add(&mut self, tick: &Tick, row: u32, moves_watermark: bool) {
        self.records += 1;
        self.last_row = row;
        if tick.time.is_none() {
            return;
        }
        self.last_time = tick.time;
        if moves_watermark {
            self.greatest_time = self.greatest_time.max(tick.time);
        }
        if tick.time < tick.watermark {
            self.late += 1;
            self.lateness = self.lateness.max(tick.watermark.since(tick.time));
        }
    }

    fn append(&mut self, later: Self) {
        self.records += later.records;
        self.last_row = self.last_row.max(later.last_row);
        self.late += later.late;
        self.lateness = self.lateness.max(later.lateness);
        self.greatest_time = self.greatest_time.max(later.greatest_time);
        if !later.last_time.is_none() {
            self.last_time = later.last_time;
        }
    }
}

impl Sourced {
    pub fn new(graph: &Graph, frame: &Frame, ticks: usize, slicer: &Slicer) -> Self {
        let mut parts = vec![Vec::new(); graph.streams];
        let mut dead = Vec::new();
        let mut taken = vec![Taken::default(); frame.batch.chunks.len()];
        for slice in slicer.map(ticks, |ticks| Slice::new(graph, frame, ticks)) {
            parts.iter_mut().zip(slice.entries).for_each(|(parts, entries)| parts.push(entries));
            dead.extend(slice.dead);
            taken.iter_mut().zip(slice.taken).for_each(|(taken, later)| taken.append(later));
        }
        Self { streams: parts.into_iter().map(concat).map(Arc::new).collect(), dead, taken }
    }
}

struct Slice {
    /// By source.
    entries: Vec<Vec<Entry>>,
    dead: Vec<Rejected>,
    taken: Vec<Taken>,
}

impl Slice {
    fn new(graph: &Graph, frame: &Frame, ticks: Range<usize>) -> Self {
        let chunks = &frame.batch.chunks;
        let mut entries = vec![Vec::new(); graph.sources.len()];
        let mut dead = Vec::new();
        let mut taken = vec![Taken::default(); chunks.len()];
        if let Some(chunk) = chunks.first() {
            entries[chunk.partition.source].reserve(ticks.len());
        }
        for (tick, index) in frame.fed()[ticks.clone()].iter().zip(ticks) {
            let Some((run, row)) = tick.record else { continue };
            let chunk = &chunks[run as usize];
            let seq = SequenceNumber::record(index);
            taken[run as usize].add(tick, row, chunk.moves_watermark(row as usize));
            match chunk.rejection(row) {
                None => entries[chunk.partition.source].push(Entry { seq, time: tick.time, run, row }),
                Some(_) => {
                    let letter = chunk.dead_letter(row, &graph.plan.sources[chunk.partition.source].name);
                    dead.push(Rejected::by_host(seq, letter));
                }
            }
        }
        Self { entries, dead, taken }
    }
}
