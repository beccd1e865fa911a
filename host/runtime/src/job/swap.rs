//! Changes the operators of a running job: migrates state beside it, switches between two steps, then runs a trial.
//!
//! The switch takes a last checkpoint of the old version. The trial writes nothing to the store or to a sink, so a
//! rollback only has to discard what is in memory. The checkpoint after the trial is the first of the new version.
//! A crash on either side of that manifest leaves one version whole.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidemill_core::error::{Error, Result};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::metrics::Counters;
use tidemill_dataflow::state::ShardState;
use tidemill_storage::Snapshot;

use super::Upgraded;
use super::background::Background;
use super::baseline::Baseline;
use super::control::{Reply, SwapRequest, Swapped};
use super::memory::total;
use super::parts::JobParts;
use super::trial::{Changes, Tried};
use super::writer::WriterTask;
use crate::upgrade::{Migrated, Migrator, Upgrade, plan_upgrade};

/// Each change that is flushed during a migration is converted too. Write batches are kept this small so that the
/// loop never waits long for one. The last batch also sets the length of the pause.
const BATCH_CHANGES: usize = 8192;
/// While flushing is behind, steps are this small, and the loop rests for `REST` for each write batch that waits.
const SLOW_PACE: usize = 1024;
const REST: Duration = Duration::from_millis(10);
const RESTS_MAX: usize = 8;
/// Bounds the wait for a small last batch, which never comes if single steps make more than `BATCH_CHANGES`.
const CLOSING_ROUNDS_MAX: u32 = 12;

/// The state machine of a swap: idle, migrating, on trial, accepted, and idle again.
#[derive(Default)]
pub(super) struct Swap {
    phase: Phase,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Migrating(Box<Migration>),
    Trial(Box<Switched>),
    /// The new version has passed its trial. The reply waits until a checkpoint of that version is committed.
    Accepted {
        report: Swapped,
        reply: Reply<Swapped>,
        checkpoint: Option<u64>,
    },
}

struct Migration {
    request: SwapRequest,
    upgrade: Upgrade,
    reply: Reply<Swapped>,
    /// How many flushes there have been since the scan ended. `None` while the scan goes on.
    rounds: Option<u32>,
}

struct Switched {
    old_graph: Arc<Graph>,
    old_counters: Counters,
    report: Swapped,
    reply: Reply<Swapped>,
}

/// What a swap needs the job's loop to do next.
pub(super) enum Action {
    Flush,
    /// Take a checkpoint, wait until it is written, and call [`Swap::switch`].
    Switch,
    AcceptTrial,
}

/// Works out what a swap would change, or refuses it.
pub(super) fn plan_swap(request: &SwapRequest, running: &Graph, snapshot: &Snapshot) -> Result<Upgrade> {
    // An edit of a query may add, remove and rewire its parts.
    let nodes = running.operators.iter().chain(&request.graph.operators);
    let parts: Vec<_> = nodes.filter(|node| node.declared.query.is_some()).map(|node| &node.plan.name).collect();
    let wiring = |graph: &Graph| -> BTreeMap<String, Vec<String>> {
        let operators = graph.plan.operators.iter().filter(|plan| !parts.contains(&&plan.name));
        operators
            .map(|plan| (plan.name.clone(), plan.inputs.iter().map(|input| input.from.clone()).collect()))
            .collect()
    };
    if wiring(running) != wiring(&request.graph) {
        return Err(Error::Refused(
            "a swap cannot add or remove operators, or change their `inputs`; `tidemill stop` the job and run it \
                 again, which keeps its state"
                .into(),
        ));
    }
    let mut sinks = running.plan.sinks.iter().zip(&request.graph.plan.sinks);
    if let Some((sink, _)) = sinks.clone().find(|(old, new)| old.format != new.format) {
        return Err(Error::Refused(format!(
            "a swap cannot change whether the input of sink `{}` updates its rows by a key; `tidemill stop` the job and \
             run it again, which keeps its state",
            sink.name
        )));
    }
    if let Some((sink, _)) = sinks.find(|(old, new)| old.has_fixed_columns && old.schemas != new.schemas) {
        return Err(Error::Refused(format!(
            "a swap cannot change the columns that sink `{}` writes; `tidemill stop` the job and run it again, which \
             keeps its state",
            sink.name
        )));
    }
    let upgrade = plan_upgrade(snapshot, &request.graph, &request.drop_state)?;
    upgrade
        .unused_drop
        .clone()
        .map_or(Ok(upgrade), |why| Err(Error::Refused(format!("{why}; correct it, or leave it out"))))
}

impl Swap {
    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    pub fn is_on_trial(&self) -> bool {
        matches!(self.phase, Phase::Trial(_))
    }

    /// Whether checkpoints must wait, as they do from the end of the scan to the end of the trial.
    pub fn holds_checkpoints(&self) -> bool {
        self.is_on_trial() || matches!(&self.phase, Phase::Migrating(migration) if migration.rounds.is_some())
    }

    /// Whether a new version is running that no checkpoint holds yet.
    pub fn needs_checkpoint(&self) -> bool {
        matches!(self.phase, Phase::Trial(_) | Phase::Accepted { checkpoint: None, .. })
    }

    /// `commit` is the checkpoint's number among the commits that the background threads have been asked for.
    pub fn note_checkpoint(&mut self, commit: u64) {
        if let Phase::Accepted { checkpoint, .. } = &mut self.phase {
            checkpoint.get_or_insert(commit);
        }
    }

    /// Starts the migration, or replies with a refusal. No flush may be in progress.
    pub fn begin(&mut self, request: SwapRequest, reply: Reply<Swapped>, job: JobParts<'_>) {
        let upgrade = match plan_swap(&request, &job.dataflow.graph, job.snapshot) {
            Ok(upgrade) => upgrade,
            Err(refusal) => return drop(reply.send(Err(refusal))),
        };
        // Checkpoints from now on hold parts of the new tables, so their ids can never be used again.
        job.snapshot.next_table = upgrade.next_table;
        let migrator = Migrator::new(&upgrade, request.graph.clone(), job.dataflow.clocks.horizon());
        job.background.take_migration();
        job.background.send(WriterTask::Migrate(Some(Box::new(migrator))));
        self.phase = Phase::Migrating(Box::new(Migration { request, upgrade, reply, rounds: None }));
    }

    /// Moves the swap on. The loop calls this once in each round.
    pub fn advance(&mut self, is_trial_over: bool, job: JobParts<'_>) -> Result<Option<Action>> {
        match &mut self.phase {
            Phase::Idle => {}
            Phase::Migrating(_) => return self.keep_up(job),
            Phase::Trial(_) if is_trial_over => return Ok(Some(Action::AcceptTrial)),
            Phase::Trial(_) => {}
            Phase::Accepted { checkpoint, .. }
                if checkpoint.is_none_or(|commit| commit > job.background.commits_done()) => {}
            Phase::Accepted { report, reply, .. } => {
                drop(reply.send(Ok(std::mem::take(report))));
                self.phase = Phase::Idle;
            }
        }
        Ok(None)
    }

    /// Asks for flushes in small batches, and for the switch once the scan is done and few changes are left.
    fn keep_up(&mut self, job: JobParts<'_>) -> Result<Option<Action>> {
        let JobParts { dataflow, snapshot, background, .. } = job;
        let batches = total(dataflow, ShardState::changes) / BATCH_CHANGES;
        let Phase::Migrating(migration) = &mut self.phase else { return Ok(None) };
        match background.migration() {
            None => {}
            Some(Ok(_)) => migration.rounds = migration.rounds.or(Some(0)),
            Some(Err(_)) => {
                self.abandon_migration(background, snapshot);
                return Ok(None);
            }
        }
        let is_ready = |rounds| (background.is_idle() && batches == 0) || rounds == CLOSING_ROUNDS_MAX;
        if migration.rounds.is_some_and(is_ready) {
            return Ok(Some(Action::Switch));
        }
        if batches == 0 && migration.rounds.is_none() {
            return Ok(None);
        }
        dataflow.pace = dataflow.pace.min(SLOW_PACE);
        if background.is_written() && batches > 0 {
            migration.rounds = migration.rounds.map(|rounds| rounds + 1);
            return Ok(Some(Action::Flush));
        }
        if let Ok(event) = background.events().recv_timeout(REST * batches.clamp(1, RESTS_MAX) as u32) {
            background.note(event?);
        }
        Ok(None)
    }

    /// Gives up a swap that has not switched yet, if there is one. The old version has lost nothing.
    pub fn abandon_migration(&mut self, background: &mut Background, snapshot: &Snapshot) {
        let Phase::Migrating(migration) = &self.phase else { return };
        let why = match background.take_migration() {
            Some(Err(refusal)) => refusal,
            _ => Error::Refused("the job ended before the switch, so it keeps the old version".into()),
        };
        drop(migration.reply.send(Err(why)));
        self.phase = Phase::Idle;
        background.send(WriterTask::Migrate(None));
        background.drop_unused_tables(snapshot);
    }

    /// Puts the new version in place, and returns what its trial is to try and for how long. Returns `None`, and
    /// gives up the swap, if the migration failed on the last changes.
    pub fn switch(&mut self, paused_at: Timestamp, mut job: JobParts<'_>) -> Option<(Changes, Duration)> {
        let Some(&Ok(Migrated { values, largest_value })) = job.background.migration() else {
            self.abandon_migration(job.background, job.snapshot);
            return None;
        };
        let Phase::Migrating(migration) = std::mem::take(&mut self.phase) else {
            unreachable!("only a migration switches")
        };
        let Migration { request, upgrade, reply, .. } = *migration;
        job.background.send(WriterTask::Migrate(None));

        let old_graph = job.dataflow.graph.clone();
        let before = job.snapshot.clone();
        upgrade.apply(job.snapshot, largest_value);
        job.snapshot.streaks.clear();
        job.adopt(request.graph, |rank| !upgrade.operators[rank].is_changed);
        let operators = job.dataflow.graph.plan.operators.iter().zip(&upgrade.operators);
        let changed = operators.filter(|(_, successor)| successor.is_changed && !request.trial.is_zero());
        let stages = changed.map(|(operator, _)| operator.name.clone()).collect();
        let upgraded = Upgraded { changes: upgrade.changes, migrated_values: values, savepoint: None };
        let report = Swapped { upgraded, pause: job.clock.now().since(paused_at), ..Swapped::default() };
        let old_counters = job.dataflow.counters.clone();
        self.phase = Phase::Trial(Box::new(Switched { old_graph: old_graph.clone(), old_counters, report, reply }));
        let baseline = Baseline::new(before, move || Ok(old_graph.clone()));
        Some((Changes { baseline, stages, is_baseline_exact: true }, request.trial))
    }

    /// Notes that the trial has passed. Does nothing if the trial belonged to a start.
    pub fn accept(&mut self, tried: &Tried) {
        self.phase = match std::mem::take(&mut self.phase) {
            Phase::Trial(switched) => {
                let report = Swapped { trial: tried.time, trial_records: tried.records, ..switched.report };
                Phase::Accepted { report, reply: switched.reply, checkpoint: None }
            }
            other => other,
        };
    }

    /// Returns the job to the old version, at the moment of the switch. `snapshot` is the job at that moment.
    pub fn roll_back(&mut self, snapshot: Snapshot, failure: &str, mut job: JobParts<'_>) {
        let Phase::Trial(switched) = std::mem::take(&mut self.phase) else {
            unreachable!("only a swap on trial goes back")
        };
        *job.snapshot = snapshot;
        job.snapshot.clocks.processing = job.dataflow.clocks.processing;
        job.adopt(switched.old_graph, |_| false);
        job.dataflow.counters = switched.old_counters;
        job.inbox.return_to_bookmark();
        job.outbox.discard();
        job.background.drop_unused_tables(job.snapshot);
        let why = "the new version failed its trial, so the job is back on the old one, with nothing lost or repeated";
        drop(switched.reply.send(Err(Error::Refused(format!("{why}:\n  {failure}")))));
    }
}
