//! Converts between a running dataflow and its record in a manifest.

use std::sync::Arc;

use tidemill_core::limits::Budget;
use tidemill_core::store::StateStore;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::metrics::Sampling;
use tidemill_dataflow::operator::{Cursor, Expectation, FailFast, Node, Operator, Worker};
use tidemill_dataflow::state::ShardState;
use tidemill_dataflow::step::{Dataflow, Letters, stages};
use tidemill_storage::{OperatorRecord, Snapshot};

use crate::source_reader::Sources;

/// The first step is small, so that a wrong configuration or a slow guest shows early.
const FIRST_PACE: usize = 256;

/// Makes a restored snapshot the basis of the next checkpoint: removes its stored objects, and lists the partitions
/// that are open now, if the run reads input. Returns whether the snapshot had no state files.
pub(super) fn prepare_for_run(snapshot: &mut Snapshot, sources: Option<&Sources>) -> bool {
    let has_parts = snapshot.parts.take().is_some();
    let is_new = std::mem::take(&mut snapshot.files).is_empty() && !has_parts;
    snapshot.modules.clear();
    if let Some(sources) = sources.filter(|_| snapshot.clocks.target < Timestamp::END) {
        snapshot.partitions = sources.progress();
    }
    is_new
}

/// Builds the dataflow that `snapshot` records. `is_new` promises that the store is empty.
pub(super) fn dataflow(
    graph: Arc<Graph>,
    snapshot: &Snapshot,
    store: &Arc<dyn StateStore>,
    workers: usize,
    budget: Budget,
    is_new: bool,
) -> Dataflow {
    let operator = |(node, record): (&Arc<Node>, &OperatorRecord)| {
        let worker = |_| {
            let states = record.states.iter().map(|state| (state.table, state.declared.kind)).collect();
            let state =
                ShardState::new(store.clone(), states, record.timer_tables, node.declared.counters.len(), is_new);
            Worker::new(Cursor::new(node.clone(), state, record.next_element, record.largest_value))
        };
        Operator {
            node: node.clone(),
            workers: (0..workers).map(worker).collect(),
            arrivals: record.arrivals,
            counters: node
                .declared
                .counters
                .iter()
                .map(|name| record.counters.get(name).copied().unwrap_or(0))
                .collect(),
            fail_fast: FailFast::new(record.has_succeeded),
            expectations: node
                .declared
                .expected
                .iter()
                .map(|expected| {
                    let saved =
                        snapshot.sightings.get(&record.name).and_then(|all| all.get(&Expectation::id(expected)));
                    Expectation::new(expected, saved)
                })
                .collect(),
            sampling: Sampling::default(),
        }
    };
    let sources = graph.plan.sources.iter();
    Dataflow {
        operators: graph.operators.iter().zip(&snapshot.operators).map(operator).collect(),
        source_fail_fast: sources
            .map(|source| FailFast::new(snapshot.succeeded_sources.contains(&source.name)))
            .collect(),
        streaks: Some(
            stages(&graph).map(|stage| snapshot.streaks.get(&stage.to_string()).copied().unwrap_or_default()).collect(),
        ),
        needed_delay: snapshot.needed_delay,
        partitions: snapshot.partitions.clone(),
        clocks: snapshot.clocks,
        totals: snapshot.totals,
        letters: Letters { ledger: snapshot.dead_letters.clone(), series: snapshot.letter_series(&graph.plan.name) },
        counters: graph.plan.new_counters(),
        pace: FIRST_PACE.min(budget.step_items),
        graph,
        budget,
    }
}

/// Updates `snapshot` with the progress that the steps have made.
pub(super) fn update(snapshot: &mut Snapshot, dataflow: &Dataflow) {
    snapshot.clocks = dataflow.clocks;
    snapshot.totals = dataflow.totals;
    snapshot.dead_letters.clone_from(&dataflow.letters.ledger);
    snapshot.partitions.clone_from(&dataflow.partitions);
    let sources = dataflow.graph.plan.sources.iter().zip(&dataflow.source_fail_fast);
    snapshot.succeeded_sources =
        sources.filter(|(_, fail_fast)| fail_fast.has_succeeded).map(|(plan, _)| plan.name.clone()).collect();
    snapshot.needed_delay = dataflow.needed_delay;
    let streaks = stages(&dataflow.graph).zip(dataflow.streaks.iter().flatten());
    snapshot.streaks =
        streaks.filter(|(_, streak)| !streak.is_empty()).map(|(stage, streak)| (stage.to_string(), *streak)).collect();
    let sightings = |Operator { node, expectations, .. }: &Operator| {
        let ids = node.declared.expected.iter().map(Expectation::id);
        (node.plan.name.clone(), ids.zip(expectations.iter().map(|expectation| expectation.sighting.clone())).collect())
    };
    snapshot.sightings =
        dataflow.operators.iter().filter(|operator| !operator.expectations.is_empty()).map(sightings).collect();
    update_operators(&mut snapshot.operators, dataflow);
}

pub(super) fn update_operators(records: &mut [OperatorRecord], dataflow: &Dataflow) {
    for (record, operator) in records.iter_mut().zip(&dataflow.operators) {
        record.has_succeeded = operator.fail_fast.has_succeeded;
        record.arrivals = operator.arrivals;
        record.key_columns.clone_from(&operator.node.declared.key_columns);
        record.counters =
            operator.node.declared.counters.iter().cloned().zip(operator.counters.iter().copied()).collect();
        for cursor in operator.workers.iter().map(Worker::cursor) {
            record.next_element = record.next_element.max(cursor.next_element());
            record.largest_value = record.largest_value.max(cursor.largest_value());
        }
    }
}
