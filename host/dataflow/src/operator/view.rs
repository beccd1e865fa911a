//! What one operator's workers all read during a step, and what each of them produces.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemill_core::record::{DeadLetter, Keyed, Origin, Row, Run};
use tidemill_core::time::Timestamp;

use super::order::{Frame, Root, SequenceNumber};
use crate::operator::{Node, StreamId};
use crate::state::TimerKey;

/// A record's place in a stream.
#[derive(Clone, Copy)]
pub struct Entry {
    pub seq: SequenceNumber,
    pub time: Timestamp,
    pub run: u32,
    pub row: u32,
}

/// A reader's records before a cut: by place, then by input, then as they were emitted.
pub(crate) struct Merged {
    /// It may go on past the cut.
    entries: Stream,
    len: usize,
    /// Each one's place in `inputs`, if there are several.
    inputs: Vec<u16>,
}

pub(crate) type Stream = Arc<Vec<Entry>>;

impl Merged {
    pub fn new(inputs: impl ExactSizeIterator<Item = StreamId>, streams: &[Stream], frontier: SequenceNumber) -> Self {
        let before_frontier = |stream: &Stream| stream.partition_point(|entry| entry.seq < frontier);
        let inputs: Vec<_> = inputs.map(|id| &streams[id.0]).collect();
        if let [only] = inputs[..] {
            return Self { entries: only.clone(), len: before_frontier(only), inputs: Vec::new() };
        }
        let mut records = Vec::with_capacity(inputs.iter().map(|stream| stream.len()).sum());
        for (input, stream) in inputs.into_iter().enumerate() {
            records.extend(stream[..before_frontier(stream)].iter().map(|entry| (*entry, input as u16)));
        }
        records.sort_by_key(|(entry, _)| entry.seq);
        let (entries, inputs): (Vec<_>, _) = records.into_iter().unzip();
        Self { len: entries.len(), entries: Arc::new(entries), inputs }
    }

    #[inline(always)]
    pub fn input(&self, record: u32) -> u16 {
        self.inputs.get(record as usize).copied().unwrap_or(0)
    }
}

impl Deref for Merged {
    type Target = [Entry];

    #[inline(always)]
    fn deref(&self) -> &[Entry] {
        &self.entries[..self.len]
    }
}

pub(crate) struct View {
    pub frame: Arc<Frame>,
    pub runs: Vec<Arc<Run>>,
    pub records: Merged,
    /// What the operators before this one fired, by rank and number.
    pub fired: Vec<Arc<FiredTimers>>,
    /// Those operators got no further than this.
    pub frontier: SequenceNumber,
    /// How many records the operator took in earlier steps.
    pub arrivals: u64,
    /// The greatest time of any record so far.
    pub latest: Timestamp,
    /// Which sources are lookup tables.
    pub preloaded: Arc<[bool]>,
    /// When a worker must stop, so that the step stays short and small.
    pub timers_max: usize,
    pub bytes_max: usize,
}

impl View {
    #[inline(always)]
    pub fn keyed(&self, node: &Node, record: u32) -> Result<Keyed<'_>, &str> {
        let entry = &self.records[record as usize];
        let input = self.records.input(record);
        self.runs[entry.run as usize].keyed(node.inputs[usize::from(input)].route, entry.row)
    }

    pub fn whole_value(&self, record: u32) -> Option<&[u8]> {
        let entry = &self.records[record as usize];
        self.runs[entry.run as usize].value(entry.row)
    }

    /// Whether the record comes straight from a source that lets nothing but JSON through.
    pub fn is_known_json(&self, record: u32) -> bool {
        self.frame.batch.chunks.get(self.records[record as usize].run as usize).is_some_and(|chunk| chunk.is_json)
    }

    pub fn origin(&self, seq: SequenceNumber) -> Origin {
        origin(&self.frame, &self.fired, seq)
    }

    pub fn is_preloaded(&self, seq: SequenceNumber) -> bool {
        matches!(seq.root(), Root::Record(tick) if self.preloaded[self.frame.record(tick).0.partition.source])
    }
}

pub(crate) fn origin(frame: &Frame, fired: &[Arc<FiredTimers>], seq: SequenceNumber) -> Origin {
    match seq.root() {
        Root::Record(tick) => {
            let (chunk, row) = frame.record(tick);
            chunk.origin(row)
        }
        Root::Timer { rank, number } => {
            let node = &fired[rank].node;
            let fired = &fired[rank].timers[number];
            fired.held_from.as_deref().cloned().unwrap_or_else(|| timer_origin(node, &fired.timer))
        }
    }
}

pub(crate) fn timer_origin(node: &Node, timer: &TimerKey) -> Origin {
    let (key, name) = timer.parts();
    Origin::Timer {
        operator: node.plan.name.clone(),
        timer: String::from_utf8_lossy(name.unwrap_or_default()).into_owned(),
        key: String::from_utf8_lossy(&key).into_owned(),
        time: timer.time,
    }
}

/// The payload of a held record's entry in the timer queue, as MessagePack, then its value.
#[derive(Serialize, Deserialize)]
pub struct HeldRecord {
    /// By name, since `inputs` may be rearranged while it waits.
    pub input: String,
    /// How many earlier inputs have that name too, as in a join of a stream with itself.
    pub repeat: usize,
    pub is_tombstone: bool,
    pub origin: Origin,
}

impl HeldRecord {
    pub fn encode(&self, value: Option<&[u8]>) -> Vec<u8> {
        let mut payload = Vec::with_capacity(64 + value.map_or(0, <[u8]>::len));
        rmp_serde::encode::write(&mut payload, self).expect("memory takes any write");
        payload.extend_from_slice(value.unwrap_or_default());
        payload
    }

    pub fn try_decode(mut payload: &[u8]) -> Option<(Self, Option<&[u8]>)> {
        let held: Self = rmp_serde::from_read(&mut payload).ok()?;
        let value = (!held.is_tombstone).then_some(payload);
        Some((held, value))
    }

    pub fn decode(payload: &[u8]) -> (Self, Option<&[u8]>) {
        Self::try_decode(payload).expect("the store gives back what was put")
    }
}

/// An operator's roots in one step, in order.
pub(crate) struct FiredTimers {
    pub node: Arc<Node>,
    pub timers: Vec<Fired>,
}

pub(crate) struct Fired {
    pub seq: SequenceNumber,
    pub timer: TimerKey,
    pub held_from: Option<Box<Origin>>,
}

/// What one worker did for one operator in one step.
pub(crate) struct Work {
    pub invocations: Vec<Invocation>,
    /// Its timers, and last of all the one that it stopped at, if it did.
    pub fired: Vec<Fired>,
    /// One for each of the operator's ports.
    pub outputs: Vec<Emitted>,
    pub dead: Vec<Dead>,
    /// The turns whose records were behind the watermark.
    pub late: Vec<u32>,
    /// The first thing that it left undone.
    pub stopped_at: Option<Subject>,
}

/// One record or timer, with the timers that it set in the past.
#[derive(Clone, Copy)]
pub(crate) struct Invocation {
    pub undo_mark: usize,
    pub outcome: Outcome,
}

#[derive(Clone, Copy)]
pub(crate) enum Subject {
    /// Of the view's records.
    Record(u32),
    /// Of the worker's `fired`.
    Timer(u32),
}

/// How a turn bears on whether the operator is set up right.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Passed,
    Failed,
    Unkeyed,
    /// It has a key, but the guest has not seen it: it is held, or late.
    Withheld,
    Timer,
}

#[derive(Default)]
pub(crate) struct Emitted {
    pub data: Vec<u8>,
    pub rows: Vec<Row>,
    /// The turn that each row came from.
    pub invocations: Vec<u32>,
}

impl Emitted {
    /// With some to spare, since growing means copying.
    pub fn with_capacity(rows: usize, bytes: usize) -> Self {
        let rows = rows + rows / 4;
        let bytes = bytes + bytes / 4;
        Self { data: Vec::with_capacity(bytes), rows: Vec::with_capacity(rows), invocations: Vec::with_capacity(rows) }
    }
}

#[derive(Clone)]
pub(crate) struct Dead {
    pub invocation: u32,
    pub letter: DeadLetter,
    /// Whether it went to `late`, which nothing reads.
    pub is_late: bool,
}
