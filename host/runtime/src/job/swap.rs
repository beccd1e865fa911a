//! Changes operators in a running job: migrate beside it, switch between two steps, then a trial.
//!
//! The switch takes a last checkpoint of the old version. The trial writes nothing, to the store or
//! to a sink, so going back is only forgetting. The checkpoint after it is the first of the new
//! version, and a crash on either side of that manifest leaves one version whole.

use std::sync::Arc;
use std::time::Duration;

use tidemill_core::error::{Error, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::metrics::Counters;
use tidemill_dataflow::state::ShardState;
use tidemill_storage::Snapshot;

use super::background::Background;
use super::baseline::Baseline;
use super::control::{Reply, SwapRequest, Swapped};
use super::run::Job;
use super::trial::Tried;
use super::writer::Task;
use super::{Upgraded, records};
use crate::upgrade::{Migrated, Migrator, Upgrade, plan_upgrade};

/// Each change that is written back during a migration is converted too. Lots are kept this small,
/// so that the loop never waits long for one, and the last of them sets the pause.
const LOT_CHANGES: usize = 8192;
/// While write-back is behind, steps are this small, and rest this long for each lot that waits.
const SLOW_PACE: usize = 1024;
const REST: Duration = Duration::from_millis(10);
const RESTS_MAX: usize = 8;
/// If single steps make more changes than a lot, waiting longer for a small one gains nothing.
const CLOSING_ROUNDS_MAX: u32 = 12;

pub(super) enum Swap {
    None,
    Migrating(Box<Migration>),
    /// The job's `trial` is under way.
    Trial(Box<Switched>),
    /// The new version stays, once a checkpoint of it is committed.
    Accepted {
        report: Swapped,
        reply: Reply<Swapped>,
        checkpoint: Option<u64>,
    },
}

pub(super) struct Migration {
    request: SwapRequest,
    upgrade: Upgrade,
    reply: Reply<Swapped>,
    /// Once the scan is done: how many lots of changes have been written back since.
    rounds: Option<u32>,
}

pub(super) struct Switched {
    old_graph: Arc<Graph>,
    old_counters: Counters,
    report: Swapped,
    reply: Reply<Swapped>,
}

impl Swap {
    pub fn is_on_trial(&self) -> bool {
        matches!(self, Self::Trial(_))
    }

    pub fn holds_checkpoints(&self) -> bool {
        self.is_on_trial() || matches!(self, Self::Migrating(migration) if migration.rounds.is_some())
    }

    /// `commit` counts among those that the background has been asked for.
    pub fn note_checkpoint(&mut self, commit: u64) {
        if let Self::Accepted { checkpoint, .. } = self {
            checkpoint.get_or_insert(commit);
        }
    }

    /// Whether a new version is running that no checkpoint holds yet.
    pub fn needs_checkpoint(&self) -> bool {
        matches!(self, Self::Trial(_) | Self::Accepted { checkpoint: None, .. })
    }

    /// Does nothing if the trial was not a swap's.
    pub fn accept(&mut self, tried: &Tried) {
        *self = match self.take() {
            Self::Trial(switched) => {
                let report = Swapped { trial: tried.time, trial_records: tried.records, ..switched.report };
                Self::Accepted { report, reply: switched.reply, checkpoint: None }
            }
            other => other,
        };
    }

    fn take(&mut self) -> Self {
        std::mem::replace(self, Self::None)
    }
}

impl Job {
    pub(super) fn plan_swap(&self, request: &SwapRequest) -> Result<Upgrade> {
        let wiring = |graph: &Graph| {
            let operators = graph.plan.operators.iter();
            operators
                .map(|plan| (plan.name.clone(), plan.inputs.iter().map(|input| input.from.clone()).collect()))
                .collect()
        };
        let (old, new): (Vec<(String, Vec<String>)>, Vec<_>) = (wiring(&self.dataflow.graph), wiring(&request.graph));
        if old != new {
            return Err(Error::Refused(
                "a swap cannot add or remove operators, or change their `inputs`; `tidemill stop` the job and run it \
                 again, which keeps its state"
                    .into(),
            ));
        }
        let upgrade = plan_upgrade(&self.snapshot, &request.graph, &request.drop_state)?;
        upgrade
            .idle_drop
            .clone()
            .map_or(Ok(upgrade), |why| Err(Error::Refused(format!("{why}; correct it, or leave it out"))))
    }

    pub(super) fn begin_swap(&mut self, request: SwapRequest, reply: Reply<Swapped>) {
        self.finish_freeze();
        let upgrade = match self.plan_swap(&request) {
            Ok(upgrade) => upgrade,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        // Checkpoints from now on hold parts of the new tables, so their ids are spent for good.
        self.snapshot.next_table = upgrade.next_table;
        let migrator = Migrator::new(&upgrade, request.graph.clone(), self.dataflow.clocks.horizon());
        self.background.migration = None;
        self.background.send(Task::Migrate(Some(Box::new(migrator))));
        self.swap = Swap::Migrating(Box::new(Migration { request, upgrade, reply, rounds: None }));
    }

    pub(super) fn advance_swap(&mut self) -> Result<()> {
        let is_trial_over = self.is_trial_over();
        match &mut self.swap {
            Swap::None => {}
            Swap::Migrating(_) => self.keep_up()?,
            Swap::Trial(_) if is_trial_over => self.accept_trial()?,
            Swap::Trial(_) => {}
            Swap::Accepted { checkpoint, .. }
                if checkpoint.is_none_or(|commit| commit > self.background.commits_done) => {}
            Swap::Accepted { report, reply, .. } => {
                drop(reply.send(Ok(std::mem::take(report))));
                self.swap = Swap::None;
            }
        }
        Ok(())
    }

    /// Writes changes back in small lots, and switches once the scan is done and little is left.
    fn keep_up(&mut self) -> Result<()> {
        let lots = self.total(ShardState::changes) / LOT_CHANGES;
        let Swap::Migrating(migration) = &mut self.swap else { return Ok(()) };
        match self.background.migration {
            None => {}
            Some(Ok(_)) => migration.rounds = migration.rounds.or(Some(0)),
            Some(Err(_)) => {
                self.abandon_migration();
                return Ok(());
            }
        }
        let is_ready = |rounds| (self.background.is_idle() && lots == 0) || rounds == CLOSING_ROUNDS_MAX;
        if migration.rounds.is_some_and(is_ready) {
            return self.switch();
        }
        if lots == 0 && migration.rounds.is_none() {
            return Ok(());
        }
        self.dataflow.pace = self.dataflow.pace.min(SLOW_PACE);
        if self.background.is_written() && lots > 0 {
            migration.rounds = migration.rounds.map(|rounds| rounds + 1);
            return self.freeze();
        }
        if let Ok(event) = self.background.events.recv_timeout(REST * lots.clamp(1, RESTS_MAX) as u32) {
            self.background.note(event?);
        }
        Ok(())
    }

    /// Gives up a swap that has not switched. The old version has lost nothing.
    pub(super) fn abandon_migration(&mut self) {
        let Swap::Migrating(migration) = &self.swap else { return };
        let why = match self.background.migration.take() {
            Some(Err(refusal)) => refusal,
            _ => Error::Refused("the job ended before the switch, so it keeps the old version".into()),
        };
        drop(migration.reply.send(Err(why)));
        self.swap = Swap::None;
        self.background.send(Task::Migrate(None));
        self.drop_unused_tables();
    }

    pub(super) fn drop_unused_tables(&mut self) {
        self.background.send(Task::DropUnusedTables(Box::new(self.snapshot.clone())));
    }

    fn switch(&mut self) -> Result<()> {
        let paused = self.clock.now();
        self.checkpoint()?;
        self.background.wait(Background::is_written)?;
        let Some(Ok(Migrated { values, largest_value })) = self.background.migration else {
            self.abandon_migration();
            return Ok(());
        };
        let Swap::Migrating(migration) = self.swap.take() else { unreachable!("only a migration switches") };
        let Migration { request, upgrade, reply, .. } = *migration;
        self.background.send(Task::Migrate(None));

        let (old_graph, before) = (self.dataflow.graph.clone(), self.snapshot.clone());
        upgrade.apply(&mut self.snapshot, largest_value);
        self.snapshot.streaks.clear();
        self.adopt(request.graph, |rank| !upgrade.operators[rank].is_changed);
        let operators = self.dataflow.graph.plan.operators.iter().zip(&upgrade.operators);
        let changed = operators.filter(|(_, successor)| successor.is_changed && !request.trial.is_zero());
        let changed: Vec<_> = changed.map(|(operator, _)| operator.name.clone()).collect();
        let upgraded = Upgraded { changes: upgrade.changes, migrated_values: values, savepoint: None };
        let report = Swapped { upgraded, pause: self.clock.now().since(paused), ..Swapped::default() };
        let old_counters = self.dataflow.counters.clone();
        self.swap = Swap::Trial(Box::new(Switched { old_graph: old_graph.clone(), old_counters, report, reply }));
        self.begin_trial(Baseline::new(before, move || Ok(old_graph.clone())), request.trial, &changed, true);
        if request.trial.is_zero() { self.accept_trial() } else { Ok(()) }
    }

    /// Makes the dataflow that of `graph` and the job's snapshot. Operators for which `is_kept`
    /// holds keep what they have in memory; the others read the store afresh.
    fn adopt(&mut self, graph: Arc<Graph>, is_kept: impl Fn(usize) -> bool) {
        self.source_reader.decode_for(&graph);
        let mut next = records::dataflow(graph, &self.snapshot, &self.store, self.workers, self.dataflow.budget, false);
        for (rank, (new, old)) in next.operators.iter_mut().zip(&mut self.dataflow.operators).enumerate() {
            for (new, old) in new.workers.iter_mut().zip(&mut old.workers).filter(|_| is_kept(rank)) {
                std::mem::swap(new.state_mut(), old.state_mut());
            }
        }
        next.counters = std::mem::take(&mut self.dataflow.counters);
        let old = std::mem::replace(&mut self.dataflow, next);
        // Freeing a full cache would double the pause.
        std::thread::spawn(move || drop(old));
    }

    /// Goes back to the switch, where the job was as `snapshot` has it.
    pub(super) fn swap_back(&mut self, snapshot: Snapshot, failure: &str) {
        let Swap::Trial(switched) = self.swap.take() else { unreachable!("only a swap on trial goes back") };
        self.snapshot = snapshot;
        self.snapshot.clocks.processing = self.dataflow.clocks.processing;
        self.adopt(switched.old_graph, |_| false);
        self.dataflow.counters = switched.old_counters;
        self.inbox.return_to_bookmark();
        self.outbox.discard();
        self.drop_unused_tables();
        let why = "the new version failed its trial, so the job is back on the old one, with nothing lost or repeated";
        drop(switched.reply.send(Err(Error::Refused(format!("{why}:\n  {failure}")))));
    }
}
