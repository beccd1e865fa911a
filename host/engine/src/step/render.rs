//! Encodes what reaches the sinks in a step, and its dead letters.

use std::sync::Arc;

use super::merge;
use super::operator::Buried;
use super::place::{Frame, Place};
use super::view::{Entry, Fires, origin};
use crate::connector::{Encoder, Outgoing, Sink, write_json_line};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::json;
use crate::record::{DeadLetter, Run, Stage};
use crate::time::Timestamp;

/// What the operators of a step produced.
pub(super) struct Produced<'a> {
    pub graph: &'a Graph,
    pub frame: &'a Frame,
    pub runs: &'a [Arc<Run>],
    pub streams: &'a [Vec<Entry>],
    pub fired: &'a [Arc<Fires>],
}

#[derive(Default)]
pub(super) struct Rendered {
    /// For each sink, the bytes; and how many records it took and refused.
    pub output: Vec<(Vec<u8>, [u64; 2])>,
    /// The records that a sink cannot take.
    pub dead: Vec<Buried>,
}

impl Produced<'_> {
    pub fn render(&self, sinks: &[Arc<dyn Sink>], cut: Place) -> Rendered {
        let (mut rendered, sources) = (Rendered::default(), &self.graph.plan.sources);
        for ((inputs, plan), sink) in self.graph.sink_inputs.iter().zip(&self.graph.plan.sinks).zip(sinks) {
            // What an operator emits is checked then, so that its item can still be undone.
            let must_check = plan.is_json && inputs.iter().any(|id| sources.get(id.0).is_some_and(|s| !s.is_json));
            let records = merge(inputs.iter().copied(), self.streams, cut);
            let outgoing = |entry: &Entry| {
                let run = &self.runs[entry.run as usize];
                let row = &run.rows[entry.row as usize];
                Outgoing { key: row.key.of(&run.data), value: row.value.of(&run.data), time: entry.time }
            };
            let bytes = records.iter().map(|(entry, _)| outgoing(entry).value.map_or(4, <[u8]>::len) + 1).sum();
            let (mut out, encoder, dead_before) = (Vec::with_capacity(bytes), sink.encoder(), rendered.dead.len());
            for (entry, _) in &records {
                let record = outgoing(entry);
                let encoded = match record.value.filter(|value| must_check && !json::is_json(value)) {
                    Some(value) => Err(json::explain(value)),
                    None => encode(encoder, record, &mut out),
                };
                if let Err(cause) = encoded {
                    let (origin, stage) = (origin(self.frame, self.fired, entry.place), Stage::Sink(plan.name.clone()));
                    rendered
                        .dead
                        .push(Buried::by_host(entry.place, DeadLetter::new(origin, stage, &cause, record.value)));
                }
            }
            let refused = rendered.dead.len() - dead_before;
            rendered.output.push((out, [records.len() - refused, refused].map(|count| count as u64)));
        }
        rendered
    }
}

fn encode(encoder: Option<&dyn Encoder>, record: Outgoing<'_>, out: &mut Vec<u8>) -> Result<(), String> {
    let Some(encoder) = encoder else {
        write_json_line(record.value, out);
        return Ok(());
    };
    let start = out.len();
    encoder.encode(record, out).inspect_err(|_| out.truncate(start))
}

pub(super) fn render_dead_letters(dead: &[Buried], sink: &dyn Sink, now: Timestamp) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut write = |letter: &DeadLetter| {
        let value = serde_json::to_vec(letter).expect("a dead letter is plain data");
        encode(sink.encoder(), Outgoing { key: None, value: Some(&value), time: now }, &mut out)
    };
    for Buried { letter, .. } in dead {
        write(letter).or_else(|_| write(&letter.shortened())).map_err(|cause| {
            Error::Refused(format!("the sink under [errors] cannot take a dead letter: {cause}\n  {letter}"))
        })?;
    }
    Ok(out)
}
