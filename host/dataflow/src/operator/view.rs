//! The input that an operator's workers share during a step (`View`), and what each worker produces (`Work`).

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemill_core::plan::InputPlan;
use tidemill_core::record::{DeadLetter, Keyed, Origin, Row, Run};
use tidemill_core::time::Timestamp;

use super::fired::{Fired, FiredTimers};
use super::order::{Frame, Root, SequenceNumber};
use crate::operator::{Node, StreamId};
use crate::state::TimerKey;

/// One record of a stream: its sequence number, its time, and the run and row that hold it.
#[derive(Clone, Copy)]
pub struct Entry {
    pub seq: SequenceNumber,
    pub time: Timestamp,
    pub run: u32,
    pub row: u32,
}

/// The records of an operator or sink that come before a frontier. They are sorted by sequence number,
/// then by input, then in the order emitted.
pub(crate) struct Merged {
    /// May extend past the frontier. Only the first `len` count.
    entries: Stream,
    len: usize,
    /// For each record, the index of its input. Empty if there is only one input.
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
    /// The timers that earlier operators fired, by rank and number.
    pub fired: Vec<Arc<FiredTimers>>,
    /// The point at which the earlier operators stopped.
    pub frontier: SequenceNumber,
    /// How many records the operator took in earlier steps.
    pub arrivals: u64,
    /// The greatest time of any record so far.
    pub latest: Timestamp,
    /// Which sources are lookup tables.
    pub preloaded: Arc<[bool]>,
    /// Set if each of `records` stands for a failed call of this timer, which is to be repeated.
    pub replayed_timer: Option<u32>,
    /// A worker stops at either of these limits, so that the step stays short and small.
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

    pub fn own_key(&self, record: u32) -> Option<&[u8]> {
        let entry = &self.records[record as usize];
        self.runs[entry.run as usize].key(entry.row)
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
            let fired = fired[rank].get(number);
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

/// A record that waits in the timer queue for the watermark. The entry's payload is this struct as
/// MessagePack, followed by the record's value.
#[derive(Serialize, Deserialize)]
pub struct HeldRecord {
    /// The input's name. An index would not do, since `inputs` may be rearranged while the record waits.
    /// It is empty for a part of a query, whose inputs keep their positions but may be renamed.
    pub input: String,
    /// How many earlier inputs have that name too, as in a join of a stream with itself. With no name, the position.
    pub repeat: usize,
    pub is_tombstone: bool,
    pub origin: Origin,
}

impl HeldRecord {
    /// The `input` and `repeat` of a record from the input at `position`.
    pub(crate) fn name_input(node: &Node, position: usize) -> (String, usize) {
        if node.declared.query.is_some() {
            return (String::new(), position);
        }
        let (name, repeat) = node.name_input(position);
        (name.into(), repeat)
    }

    /// The position of the record's input among `inputs`.
    pub fn position(&self, inputs: &[InputPlan]) -> Option<usize> {
        if self.input.is_empty() {
            return (self.repeat < inputs.len()).then_some(self.repeat);
        }
        (0..inputs.len()).filter(|&at| inputs[at].from == self.input).take(self.repeat.saturating_add(1)).last()
    }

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

/// What one worker did for one operator in one step.
pub(crate) struct Work {
    pub invocations: Vec<Invocation>,
    /// The timers that the worker fired. If it stopped at a timer, that timer comes last.
    pub fired: Vec<Fired>,
    /// One for each of the operator's ports.
    pub outputs: Vec<Emitted>,
    pub dead: Vec<Dead>,
    /// The invocations whose records were behind the watermark.
    pub late: Vec<u32>,
    /// The first record or timer that the worker did not process.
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
    /// An index into the view's records.
    Record(u32),
    /// An index into the worker's `fired`.
    Timer(u32),
}

/// How an invocation ended. Used to tell whether the operator is misconfigured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Passed,
    Failed,
    Unkeyed,
    /// The record has a key, but the guest has not seen it, because it is held or late.
    Withheld,
    Timer,
}

#[derive(Default)]
pub(crate) struct Emitted {
    pub data: Vec<u8>,
    pub rows: Vec<Row>,
    /// The invocation that each row came from.
    pub invocations: Vec<u32>,
}

impl Emitted {
    /// Reserves a quarter more than is asked for, since growing means copying.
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
    /// Whether the record went to a `late` output that nothing reads.
    pub is_late: bool,
}
