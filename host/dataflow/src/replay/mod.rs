//! Turns dead letters back into batches, each of which a step gives to the one stage that failed them.

mod target;

use std::sync::Arc;

use tidemill_core::connector::{Block, Framed, Locator, Message};
use tidemill_core::record::{KeyPlan, Router, Row, Run, Span};
use tidemill_core::time::Timestamp;

pub use self::target::{Placed, place};
use crate::graph::Graph;
use crate::input::{Batch, Chunk, PartitionId, Replay, Target, Tick};
use crate::operator::StreamId;
use crate::step::Clocks;

/// Builds the batch for letters that all have the same target. It leaves the watermark where it is.
pub fn batch(graph: &Graph, target: Target, placed: &[Placed], clocks: Clocks) -> Batch {
    let source = target::source_for(graph, target);
    let partition = PartitionId { source, index: 0, locator: Locator::Task(0) };
    let decoder = &graph.sources[source];
    // With this time a record is not late. `place` lets a letter with no time through only where that is harmless.
    let neutral = if decoder.plan.time.is_none() { clocks.processing } else { clocks.target.max(Timestamp(0)) };
    let neutral = if neutral == Timestamp::END { clocks.latest.max(Timestamp(0)) } else { neutral };
    let chunk = match target {
        Target::Source(_) => decoder.decode(block(placed), partition, clocks.processing),
        _ => Chunk::of_run(run(graph, target, placed), decoder, partition),
    };
    let tick = |(row, Row { time, .. }): (u32, &Row)| Tick {
        watermark: Timestamp::NONE,
        time: if time.is_none() { neutral } else { *time },
        record: Some((0, row)),
    };
    let letters: Vec<_> = placed.iter().map(|placed| placed.letter.clone()).collect();
    Batch {
        ticks: (0..).zip(&chunk.run.rows).map(tick).collect(),
        chunks: vec![Arc::new(chunk.with_origins(letters.iter().map(|letter| letter.origin.clone()).collect()))],
        replay: Some(Replay { target, stage: target::stage_of(graph, target), letters }),
        ..Batch::default()
    }
}

/// The key under which the letter's operator would keep its state, or else the record's own key.
pub fn key_of(graph: &Graph, placed: &Placed) -> Option<Vec<u8>> {
    let Target::Input { rank, position } = placed.target else { return placed.letter.key().map(Vec::from) };
    let run = run(graph, placed.target, std::slice::from_ref(placed));
    Some(run.keyed(graph.operators[rank].inputs[position].route, 0).ok()?.key?.get().into())
}

fn rows(placed: &[Placed]) -> (Vec<u8>, Vec<Row>) {
    let mut data = Vec::new();
    let mut append = |bytes: Option<&[u8]>| Span::append(bytes.map(Into::into), &mut data);
    let row = |Placed { letter, .. }: &Placed| Row {
        time: letter.replay.time.unwrap_or(Timestamp::NONE),
        key: append(letter.key().as_deref()),
        value: append(letter.value().as_deref()),
    };
    let rows = placed.iter().map(row).collect();
    (data, rows)
}

fn block(placed: &[Placed]) -> Block {
    let (data, rows) = rows(placed);
    let message = |row: &Row| Message {
        key: row.key.range(),
        time: Some(row.time).filter(|time| !time.is_none()),
        is_tombstone: row.value == Span::ABSENT,
    };
    Block {
        data: data.into(),
        records: rows.iter().map(|row| Framed { value: row.value.range().unwrap_or(0..0), line: 0 }).collect(),
        messages: rows.iter().map(message).collect(),
        refused: Vec::new(),
        position_after: Box::new(|_| unreachable!("a replay moves no partition")),
        shuffle: None,
    }
}

/// The records, routed as their target expects its input to be.
fn run(graph: &Graph, target: Target, placed: &[Placed]) -> Run {
    let (data, rows) = rows(placed);
    let routes = match target {
        Target::Input { rank, position } => {
            router_of(graph, graph.operators[rank].inputs[position].stream).route_all(&rows, &data)
        }
        Target::Timer { rank, .. } => {
            // A timer takes the place of a record of the first input, keyed by its own key.
            let mut router = Router::new(graph.plan.caps);
            while router.routes() <= graph.operators[rank].inputs[0].route {
                router.add_route(Some(&KeyPlan::Single("@key".into())), None);
            }
            router.route_all(&rows, &data)
        }
        Target::Source(_) | Target::Sink(_) => Vec::new(),
    };
    Run { data: data.into(), rows, routes }
}

fn router_of(graph: &Graph, stream: StreamId) -> &Router {
    let mut ports = graph.operators.iter().flat_map(|node| &node.ports);
    ports.find(|port| port.stream == stream).map_or_else(|| graph.sources[stream.0].router(), |port| &port.router)
}
