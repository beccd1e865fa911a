//! Moves state and timers between memory and the store, between steps, to keep within the budget.

use rayon::prelude::*;
use tidemill_core::error::Result;
use tidemill_core::store::StateStore;
use tidemill_core::time::{Clock, PerClock, Timestamp};
use tidemill_dataflow::operator::{Operator, Worker};
use tidemill_dataflow::state::{Queue, ShardState, load_timers};
use tidemill_dataflow::step::Dataflow;
use tidemill_storage::Snapshot;

use super::background::Background;
use super::run::Job;

pub(super) fn shards(operators: &mut [Operator]) -> Vec<&mut ShardState> {
    operators.iter_mut().flat_map(|operator| &mut operator.workers).map(Worker::state_mut).collect()
}

impl Job {
    pub(super) fn total(&self, measure: impl Fn(&ShardState) -> usize) -> usize {
        self.dataflow.operators.iter().flat_map(|operator| &operator.workers).map(Worker::state).map(measure).sum()
    }

    pub(super) fn keep_within_budget(&mut self) -> Result<()> {
        let eighths = |count: usize| self.dataflow.budget.cache_bytes / 8 * count;
        let (full, nearly_full, roomy, half, quarter) = (eighths(8), eighths(7), eighths(6), eighths(4), eighths(2));
        if self.total(ShardState::timer_bytes) > half {
            self.freeze()?;
            while self.total(ShardState::timer_bytes) > quarter && self.forget_later_timers() {}
        }
        if self.total(ShardState::bytes) > full {
            self.evict_down_to(roomy);
            if self.total(ShardState::bytes) > nearly_full {
                self.freeze()?;
                self.background.wait(Background::is_written)?;
                self.evict_down_to(roomy);
            }
        }
        // Writing ahead of need lets the next eviction find clean keys without a wait.
        if self.total(ShardState::bytes) > roomy
            && self.total(ShardState::dirty_bytes) > half
            && self.background.is_written()
            && self.freezing.is_none()
        {
            self.freeze()?;
        }
        Ok(())
    }

    fn evict_down_to(&mut self, bytes: usize) {
        self.finish_freeze();
        let excess = self.total(ShardState::bytes).saturating_sub(bytes);
        let share = excess as f64 / self.total(ShardState::cache_bytes).max(1) as f64;
        let (written, shards) = (self.background.written, shards(&mut self.dataflow.operators));
        let evict = |shard: &mut ShardState| shard.evict((shard.cache_bytes() as f64 * share).ceil() as usize, written);
        self.pool.install(|| shards.into_par_iter().for_each(evict));
    }

    /// Leaves the later half of the biggest operator's timers to the store. False if it has none.
    fn forget_later_timers(&mut self) -> bool {
        let bytes = |operator: &&mut Operator| {
            operator.workers.iter().map(|worker| worker.state().timer_bytes()).sum::<usize>()
        };
        let Some(operator) = self.dataflow.operators.iter_mut().max_by_key(bytes) else { return false };
        let mut forgot = false;
        for clock in Clock::BOTH {
            let middle = operator.workers.iter().filter_map(|worker| worker.state().middle_timer(clock)).min().cloned();
            let Some(middle) = middle else { continue };
            operator.workers.iter_mut().for_each(|worker| worker.state_mut().forget_timers_from(clock, middle.clone()));
            forgot = true;
        }
        forgot
    }

    /// Reads the timers that are due by `horizon`, once all that is frozen has been written.
    pub(super) fn load_due_timers(&mut self, horizon: PerClock<Timestamp>) -> Result<()> {
        let lacks_any = |operator| Clock::BOTH.into_iter().any(|clock| lacks_timers(operator, clock, horizon));
        if self.dataflow.operators.iter().any(lacks_any) {
            self.finish_freeze();
            self.background.wait(Background::is_written)?;
        }
        load_due_timers(&mut self.dataflow, &self.snapshot, &*self.store, horizon)
    }
}

fn lacks_timers(operator: &Operator, clock: Clock, horizon: PerClock<Timestamp>) -> bool {
    operator.workers.iter().all(|worker| {
        matches!(worker.state().first_timer(Queue::Pending(clock)), Some((timer, None)) if timer.time <= horizon[clock])
    })
}

/// Reads timers that are due by `horizon`, wherever a step could otherwise fire none.
pub(super) fn load_due_timers(
    dataflow: &mut Dataflow,
    snapshot: &Snapshot,
    store: &dyn StateStore,
    horizon: PerClock<Timestamp>,
) -> Result<()> {
    for rank in 0..dataflow.operators.len() {
        for clock in Clock::BOTH {
            while lacks_timers(&dataflow.operators[rank], clock, horizon) {
                let mut shards = shards(&mut dataflow.operators[rank..=rank]);
                let table = (store, snapshot.operators[rank].timer_tables[clock]);
                load_timers(&mut shards, table, clock, dataflow.budget.step_bytes)?;
            }
        }
    }
    Ok(())
}
