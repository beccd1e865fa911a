//! Counts what each operator has stored, and finds the keys that hold the most.

use std::collections::BTreeMap;

use serde::Serialize;
use tidemill_core::declaration::StateDeclaration;
use tidemill_core::error::{Result, excerpt};
use tidemill_core::store::layout;
use tidemill_core::time::{Clock, Timestamp};
use tidemill_dataflow::state::TimerKey;
use tidemill_storage::OperatorRecord;

use super::entries::{State, Table};

const LARGEST_KEYS: usize = 3;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub operator: String,
    #[serde(flatten)]
    pub part: Part,
    pub entries: u64,
    /// The size of keys and values, before compression.
    pub bytes: u64,
}

#[derive(Debug, Serialize)]
#[serde(tag = "is", rename_all = "lowercase")]
pub enum Part {
    State {
        #[serde(flatten)]
        declared: StateDeclaration,
        keys: u64,
        largest: Vec<KeySize>,
    },
    Timer {
        name: String,
        clock: Clock,
        next: Option<Timestamp>,
    },
    Held {
        next: Timestamp,
    },
}

#[derive(Debug, Serialize)]
pub struct KeySize {
    pub key: String,
    pub bytes: u64,
}

pub(super) fn summarize(saved: State<'_>) -> Result<Vec<Summary>> {
    let mut summaries = Vec::new();
    for operator in &saved.snapshot.operators {
        for table in Table::all(operator) {
            match table {
                Table::State(state) => summaries.push(summarize_state(saved, operator, table, &state.declared)?),
                Table::Timers(clock) => summaries.extend(summarize_timers(saved, operator, clock)?),
            }
        }
    }
    Ok(summaries)
}

fn summarize_state(
    saved: State<'_>,
    operator: &OperatorRecord,
    table: Table<'_>,
    declared: &StateDeclaration,
) -> Result<Summary> {
    let mut entries = 0;
    let mut bytes = 0;
    let mut keys = 0;
    let mut largest = Vec::<KeySize>::new();
    let mut close = |(key, bytes): (Vec<u8>, u64)| {
        keys += 1;
        let rank = largest.partition_point(|other| other.bytes >= bytes);
        if rank < LARGEST_KEYS {
            largest.insert(rank, KeySize { key: excerpt(&key, 200), bytes });
            largest.truncate(LARGEST_KEYS);
        }
    };
    let mut current: Option<(Vec<u8>, u64)> = None;
    for raw in saved.read(operator, table, None) {
        let raw = raw?;
        let key = layout::split_key(&raw.stored_key).0;
        let size = (raw.stored_key.len() + raw.stored.len()) as u64;
        current.take_if(|(current, _)| current != key).into_iter().for_each(&mut close);
        current.get_or_insert_with(|| (key.into(), 0)).1 += size;
        entries += 1;
        bytes += size;
    }
    current.into_iter().for_each(close);
    Ok(Summary {
        operator: operator.name.clone(),
        part: Part::State { declared: declared.clone(), keys, largest },
        entries,
        bytes,
    })
}

fn summarize_timers(saved: State<'_>, operator: &OperatorRecord, clock: Clock) -> Result<Vec<Summary>> {
    let new = |part| Summary { operator: operator.name.clone(), part, entries: 0, bytes: 0 };
    let declared = operator.timers.iter().filter(|timer| timer.clock == clock).map(|timer| &timer.name);
    let mut timers: BTreeMap<_, _> =
        declared.map(|name| (name.as_bytes(), new(Part::Timer { name: name.clone(), clock, next: None }))).collect();
    let mut held = None;
    for raw in saved.read(operator, Table::Timers(clock), None) {
        let raw = raw?;
        let timer = TimerKey::from_element(layout::split_key(&raw.stored_key).1);
        let summary = match timer.parts().1 {
            Some(name) => timers.get_mut(name).expect("an upgrade leaves only declared timers"),
            None => held.get_or_insert_with(|| new(Part::Held { next: timer.time })),
        };
        if let Part::Timer { next, .. } = &mut summary.part {
            next.get_or_insert(timer.time);
        }
        summary.entries += 1;
        summary.bytes += (raw.stored_key.len() + raw.stored.len()) as u64;
    }
    Ok(timers.into_values().chain(held).collect())
}
