//! Encodes what reaches the sinks in a step, and its dead letters.

use std::ops::Range;
use std::sync::Arc;

use tidemill_core::connector::{Encoder, Outgoing, Sink, write_json_line};
use tidemill_core::error::{Error, Result};
use tidemill_core::json;
use tidemill_core::record::{DeadLetter, Run, Stage};
use tidemill_core::task::place_of;
use tidemill_core::time::Timestamp;

use super::staged::{ShuffledRecord, Staged};
use crate::graph::Graph;
use crate::operator::StreamId;
use crate::operator::fired::FiredTimers;
use crate::operator::order::{Frame, SequenceNumber};
use crate::operator::parallel::Rejected;
use crate::operator::view::{Entry, Merged, Stream, origin};
use crate::slices::Slicer;

const SAMPLE_GAP: usize = 17;
const SAMPLED_BYTES_MAX: usize = 4 << 10;

/// What the operators of a step produced.
pub(super) struct Produced<'a> {
    pub graph: &'a Graph,
    pub frame: &'a Frame,
    pub runs: &'a [Arc<Run>],
    pub streams: &'a [Stream],
    pub fired: &'a [Arc<FiredTimers>],
    /// The watermark before the step.
    pub reached: Timestamp,
    /// A sink, and the dead letters that are given back to it.
    pub replayed: Option<(usize, StreamId)>,
}

#[derive(Default)]
pub(super) struct Rendered {
    /// For each sink: the encoded parts, and how many records the sink took and refused.
    pub output: Vec<(Vec<Vec<u8>>, [u64; 2])>,
    /// The records that a sink cannot take.
    pub dead: Vec<Rejected>,
}

impl Produced<'_> {
    pub fn render(&self, sinks: &[Arc<dyn Sink>], frontier: SequenceNumber, slicer: &Slicer) -> Rendered {
        let mut rendered = Rendered::default();
        let sources = &self.graph.plan.sources;
        let wiring = self.graph.sink_inputs.iter().zip(&self.graph.shuffle_routes);
        for (index, (((inputs, shuffle_route), plan), sink)) in
            wiring.zip(&self.graph.plan.sinks).zip(sinks).enumerate()
        {
            let replayed = self.replayed.filter(|(sink, _)| *sink == index).map(|(_, stream)| [stream]);
            let inputs = replayed.as_ref().map_or(&inputs[..], |stream| stream);
            // Only records straight from a source are checked here. An operator's are checked as it
            // emits them, while its item can still be undone.
            let must_check = plan.is_json && inputs.iter().any(|id| sources.get(id.0).is_some_and(|s| !s.is_json));
            let records = Merged::new(inputs.iter().copied(), self.streams, frontier);
            if let Some(route) = *shuffle_route {
                rendered.output.push((vec![self.render_shuffle(&records, route, frontier)], [records.len() as u64, 0]));
                continue;
            }
            let encoder = sink.encoder();
            let render = |slice: Range<usize>| self.encode_all(&records[slice], encoder, must_check, &plan.name);
            let slices = match encoder.is_some_and(Encoder::needs_order) {
                true => vec![render(0..records.len())],
                false => slicer.map(records.len(), render),
            };
            let (parts, dead): (Vec<_>, Vec<_>) = slices.into_iter().unzip();
            let refused: usize = dead.iter().map(Vec::len).sum();
            rendered.dead.extend(dead.into_iter().flatten());
            rendered.output.push((parts, [records.len() - refused, refused].map(|count| count as u64)));
        }
        rendered
    }

    /// Returns the encoded records, and those that the sink cannot take.
    fn encode_all(
        &self,
        records: &[Entry],
        encoder: Option<&dyn Encoder>,
        must_check: bool,
        sink: &str,
    ) -> (Vec<u8>, Vec<Rejected>) {
        let outgoing = |entry: &Entry| {
            let run = &self.runs[entry.run as usize];
            let row = &run.rows[entry.row as usize];
            Outgoing { key: row.key.of(&run.data), value: row.value.of(&run.data), time: entry.time }
        };
        // Estimate the size from a sample, and add some to spare, since growing means copying.
        let size = |entry| outgoing(entry).value.map_or(4, <[u8]>::len).min(SAMPLED_BYTES_MAX) + 1;
        let sampled: usize = records.iter().step_by(SAMPLE_GAP).map(size).sum();
        let mut out = Vec::with_capacity(sampled * records.len().min(SAMPLE_GAP) * 9 / 8);
        let mut dead = Vec::new();
        if encoder.is_none() && !must_check {
            write_json_lines(records.iter().map(|entry| outgoing(entry).value), &mut out);
            return (out, dead);
        }
        let mut shape = json::Shape::default();
        let nesting = self.graph.plan.caps.nesting;
        for entry in records {
            let record = outgoing(entry);
            let encoded = match record.value.filter(|value| must_check && !json::is_json(*value, &mut shape, nesting)) {
                Some(value) => Err(json::explain(value)),
                None => encode(encoder, record, &mut out),
            };
            if let Err(cause) = encoded {
                let origin = origin(self.frame, self.fired, entry.seq);
                let letter = DeadLetter::new(origin, Stage::Sink(sink.into()), &cause, record.value)
                    .with_key_and_time(record.key, record.time);
                dead.push(Rejected::by_host(entry.seq, letter));
            }
        }
        (out, dead)
    }

    /// Stages what goes to a later stage: each record for its key's task, and the watermark for all tasks.
    fn render_shuffle(&self, records: &[Entry], route: usize, frontier: SequenceNumber) -> Vec<u8> {
        let task = self.graph.plan.share.as_ref().expect("only a task has relays").task;
        let mut out = Vec::new();
        let mut origin_bytes = Vec::new();
        let mut rises = self.frame.rises(self.reached).peekable();
        let mut rise_to = |seq, out: &mut Vec<u8>| {
            let watermark = self.frame.clocks(seq).event;
            while let Some(rise) = rises.next_if(|rise| *rise <= watermark) {
                Staged::write_rise(rise, task, out);
            }
            watermark
        };
        for entry in records {
            let watermark = rise_to(entry.seq, &mut out);
            let run = &self.runs[entry.run as usize];
            // A record with no key goes to this same task's next stage. It becomes a dead letter there,
            // like any record that the operator cannot take.
            let key = run.keyed(route, entry.row).ok().and_then(|keyed| keyed.key);
            let to = key.map_or(task.number, |key| place_of(key.get(), task.count));
            origin_bytes.clear();
            rmp_serde::encode::write(&mut origin_bytes, &origin(self.frame, self.fired, entry.seq))
                .expect("memory takes any write");
            let row = &run.rows[entry.row as usize];
            let key = row.key.of(&run.data);
            let value = row.value.of(&run.data);
            let record = ShuffledRecord { time: entry.time, key, value, origin: &origin_bytes };
            Staged { watermark, record: Some((to, record)), is_caught_up: false }.write(&mut out);
        }
        rise_to(frontier, &mut out);
        out
    }
}

/// Equivalent to `write_json_line` for each value, into an empty `out`. Values seldom contain line
/// breaks, so this copies them all and then checks once.
fn write_json_lines<'a>(values: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone, out: &mut Vec<u8>) {
    for value in values.clone() {
        out.extend_from_slice(value.unwrap_or(b"null"));
        out.push(b'\n');
    }
    if memchr::memchr_iter(b'\n', out).count() > values.len() || memchr::memchr(b'\r', out).is_some() {
        out.clear();
        values.for_each(|value| write_json_line(value, out));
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

/// Encodes dead letters for the sink under `[errors]`.
pub fn render_dead_letters<'a>(
    letters: impl Iterator<Item = &'a DeadLetter>,
    sink: &dyn Sink,
    now: Timestamp,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut write = |letter: &DeadLetter| {
        let value = serde_json::to_vec(letter).expect("a dead letter is plain data");
        encode(sink.encoder(), Outgoing { key: None, value: Some(&value), time: now }, &mut out)
    };
    for letter in letters {
        write(letter).or_else(|_| write(&letter.shortened())).map_err(|cause| {
            Error::Refused(format!("the sink under [errors] cannot take a dead letter: {cause}\n  {letter}"))
        })?;
    }
    Ok(out)
}
