//! What one operator's workers all read during a step, and what each of them produces.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::place::{Frame, Place, Root};
use crate::graph::Node;
use crate::record::{DeadLetter, Keyed, Origin, Row, Run};
use crate::state::TimerKey;
use crate::time::Timestamp;

/// A record's place in a stream.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub place: Place,
    pub time: Timestamp,
    pub run: u32,
    pub row: u32,
}

pub(super) struct View {
    pub frame: Arc<Frame>,
    pub runs: Vec<Arc<Run>>,
    /// The operator's records in order, each with its place in `inputs`.
    pub records: Vec<(Entry, u16)>,
    /// What the operators before this one fired, by rank and number.
    pub fired: Vec<Arc<Fires>>,
    /// Those operators got no further than this.
    pub cut: Place,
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
    pub fn keyed(&self, node: &Node, record: u32) -> Result<Keyed<'_>, &str> {
        let (entry, input) = self.records[record as usize];
        self.runs[entry.run as usize].keyed(node.inputs[usize::from(input)].route, entry.row)
    }

    pub fn whole_value(&self, record: u32) -> Option<&[u8]> {
        let (entry, _) = self.records[record as usize];
        self.runs[entry.run as usize].value(entry.row)
    }

    pub fn origin(&self, place: Place) -> Origin {
        origin(&self.frame, &self.fired, place)
    }

    pub fn is_preloaded(&self, place: Place) -> bool {
        matches!(place.root(), Root::Record(tick) if self.preloaded[self.frame.record(tick).0.partition.source])
    }
}

pub(super) fn origin(frame: &Frame, fired: &[Arc<Fires>], place: Place) -> Origin {
    match place.root() {
        Root::Record(tick) => {
            let (chunk, row) = frame.record(tick);
            chunk.origin(row)
        }
        Root::Timer { rank, number } => {
            let (node, fired) = (&fired[rank].node, &fired[rank].timers[number]);
            fired.held_from.as_deref().cloned().unwrap_or_else(|| timer_origin(node, &fired.timer))
        }
    }
}

pub(super) fn timer_origin(node: &Node, timer: &TimerKey) -> Origin {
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
pub(crate) struct HeldRecord {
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
pub(super) struct Fires {
    pub node: Arc<Node>,
    pub timers: Vec<Fired>,
}

pub(super) struct Fired {
    pub place: Place,
    pub timer: TimerKey,
    pub held_from: Option<Box<Origin>>,
}

/// What one worker did for one operator in one step.
#[derive(Default)]
pub(super) struct Work {
    pub turns: Vec<Turn>,
    /// Its timers, and last of all the one that it stopped at, if it did.
    pub fired: Vec<Fired>,
    /// One for each of the operator's ports.
    pub outputs: Vec<Emitted>,
    pub dead: Vec<Dead>,
    /// The first thing that it left undone.
    pub stopped_at: Option<Subject>,
}

/// One record or timer, with the timers that it set in the past.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub subject: Subject,
    pub undo_mark: usize,
    pub outcome: Outcome,
}

#[derive(Clone, Copy)]
pub(super) enum Subject {
    /// Of the view's records.
    Record(u32),
    /// Of the worker's `fired`.
    Timer(u32),
}

/// How a turn bears on whether the operator is set up right.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Passed,
    Failed,
    Unkeyed,
    /// It has a key, but the guest has not seen it: it is held, or late.
    Withheld,
    Timer,
}

#[derive(Default)]
pub(super) struct Emitted {
    pub data: Vec<u8>,
    pub rows: Vec<Row>,
    /// The turn that each row came from.
    pub turns: Vec<u32>,
}

impl Emitted {
    /// With some to spare, since growing means copying.
    pub fn with_room(rows: usize, bytes: usize) -> Self {
        let (rows, bytes) = (rows + rows / 4, bytes + bytes / 4);
        Self { data: Vec::with_capacity(bytes), rows: Vec::with_capacity(rows), turns: Vec::with_capacity(rows) }
    }
}

#[derive(Clone)]
pub(super) struct Dead {
    pub turn: u32,
    pub letter: DeadLetter,
    /// For an unread late record, by how much it missed.
    pub late_by: Option<std::time::Duration>,
}
