//! Lends the parts of a job to a swap or a repair, between two steps.

use std::sync::Arc;

use tidemill_core::store::StateStore;
use tidemill_core::time::WallClock;
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::step::Dataflow;
use tidemill_storage::Snapshot;

use super::background::Background;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::records;
use crate::source_reader::SourceReader;

pub(super) struct JobParts<'a> {
    pub dataflow: &'a mut Dataflow,
    pub snapshot: &'a mut Snapshot,
    pub background: &'a mut Background,
    pub inbox: &'a mut Inbox,
    pub outbox: &'a mut Outbox,
    pub source_reader: &'a SourceReader,
    pub store: &'a Arc<dyn StateStore>,
    pub clock: &'a dyn WallClock,
    pub workers: usize,
}

impl JobParts<'_> {
    /// Replaces the dataflow with one built from `graph` and the job's snapshot. Operators for which `is_kept` holds
    /// keep what they have in memory. The others read the store afresh.
    pub fn adopt(&mut self, graph: Arc<Graph>, is_kept: impl Fn(usize) -> bool) {
        self.source_reader.decode_for(&graph);
        let mut next = records::dataflow(graph, self.snapshot, self.store, self.workers, self.dataflow.budget, false);
        next.counters.sources.clone_from(&self.dataflow.counters.sources);
        next.counters.sinks.clone_from(&self.dataflow.counters.sinks);
        for (rank, new) in next.operators.iter_mut().enumerate() {
            // Ranks change when a query gains or loses a part.
            let mut old_plans = self.dataflow.graph.plan.operators.iter();
            let Some(old_rank) = old_plans.position(|old| old.name == new.node.plan.name) else { continue };
            next.counters.operators[rank] = self.dataflow.counters.operators[old_rank];
            let old = &mut self.dataflow.operators[old_rank];
            for (new, old) in new.workers.iter_mut().zip(&mut old.workers).filter(|_| is_kept(rank)) {
                std::mem::swap(new.state_mut(), old.state_mut());
            }
        }
        let old = std::mem::replace(self.dataflow, next);
        // Freeing a full cache would double the pause.
        std::thread::spawn(move || drop(old));
    }
}
