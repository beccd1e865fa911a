//! Starts a job: checks that it can resume, takes ownership of it, then restores and upgrades its state.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tidemill_core::connector::{Held, Read};
use tidemill_core::error::{Error, Result};
use tidemill_core::plan::Delivery;
use tidemill_core::store::{StateBackend, StateStore};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::step::Totals;
use tidemill_storage::{Manifest, Saved, SinkRecord, Snapshot, SstCache, Store};

use super::recovery::{FoundSink, Purpose, Recovery, Request, finished_but_changed, plan_recovery};
use super::restart::StartTrial;
use super::run::Job;
use super::{Setup, Upgraded};
use crate::committer::Committer;
use crate::rejected::RejectionRules;
use crate::saved::restore;
use crate::source_reader::{self, Sources};
use crate::upgrade::{Migrated, Migrator, Upgrade, plan_upgrade};

/// How often to try a claim. An old process that still runs can win the race for the next manifest, but not every time.
const CLAIMS_MAX: usize = 20;

pub enum Started {
    Running(Box<Job>),
    /// There was nothing left to do.
    AlreadyFinished(Totals),
}

/// Starts the job. Accepts whatever has changed since the checkpoint, with no trial.
pub fn start(setup: Setup) -> Result<Started> {
    start_on_trial(setup, None)
}

/// Starts the job. First runs a trial of whatever has changed since the checkpoint, and commits nothing if that fails.
pub fn start_on_trial(setup: Setup, trial: Option<StartTrial>) -> Result<Started> {
    start_for(Purpose::Run, setup, trial)
}

/// Starts the job, even a finished one, without opening its sources. Call only `replay` and `close` on it.
pub fn start_for_replay(setup: Setup) -> Result<Box<Job>> {
    match start_for(Purpose::Replay, setup, None)? {
        Started::Running(job) => Ok(job),
        Started::AlreadyFinished(_) => unreachable!("only a run ends at its start"),
    }
}

fn start_for(purpose: Purpose, setup: Setup, trial: Option<StartTrial>) -> Result<Started> {
    let control = setup.control.clone();
    let sst_cache = SstCache::within(&setup.scratch);
    let started = take_over(purpose, setup, trial.filter(|trial| !trial.length.is_zero()));
    sst_cache.invalidate(&started);
    if !matches!(started, Ok(Started::Running(_))) {
        control.end(started.as_ref().map(drop).map_err(Clone::clone));
    }
    started
}

fn take_over(purpose: Purpose, mut setup: Setup, trial: Option<StartTrial>) -> Result<Started> {
    let savepoint = setup.from_savepoint.as_mut().map(|savepoint| &mut savepoint.store);
    for store in savepoint.into_iter().chain([&mut setup.checkpoints]) {
        *store = store.with_transfer_bytes(setup.budget.transfer_bytes);
    }
    // A fresh start destroys the job's checkpoints and output, so first check that its savepoint loads.
    let early = setup.from_savepoint.as_ref().filter(|_| setup.fresh).map(|Saved { store, manifest }| {
        let upgrade = plan_upgrade(&manifest.snapshot, &setup.graph, &setup.drop_state)?;
        check_modules(store, &manifest.snapshot)?;
        load_state(&setup, store, &manifest.snapshot, Some(&upgrade))
    });
    let early = early.transpose()?;
    let claimed =
        (0..CLAIMS_MAX).map(|_| claim(purpose, &setup)).find(|claimed| !matches!(claimed, Err(Error::Fenced)));
    let (committer, recovery, opened) = claimed.unwrap_or(Err(Error::Fenced))?;
    let ownership = committer.ownership();
    let opened = (purpose == Purpose::Run).then_some(opened);
    resume(setup, committer, recovery, opened, early, trial).map_err(|error| ownership.check_fenced(error))
}

/// `opened` is `None` for a replay. `early` is the state, if it was loaded before the claim.
fn resume(
    setup: Setup,
    mut committer: Committer,
    recovery: Recovery,
    opened: Option<Sources>,
    early: Option<(Arc<dyn StateStore>, Migrated)>,
    trial: Option<StartTrial>,
) -> Result<Started> {
    let Recovery { mut snapshot, is_restore, upgrade, old_settings, .. } = recovery;
    if setup.fresh {
        setup.sinks.iter().try_for_each(|sink| sink.reset())?;
    }
    committer.recover()?;
    let rejected = committer.take_uncounted();
    snapshot.sinks.last_mut().expect("a job has a sink for its dead letters").end += rejected.bytes;
    if !is_restore {
        rejected.add_to_totals(&mut snapshot.totals);
        snapshot.dead_letters.merge(&rejected.ledger);
    }
    if snapshot.is_finished() && !is_restore && opened.is_some() {
        committer.close()?;
        check_unchanged(&setup, &snapshot)?;
        return Ok(Started::AlreadyFinished(snapshot.totals));
    }

    let savepoint = setup.from_savepoint.as_ref().filter(|_| is_restore).map(|savepoint| &savepoint.store);
    let from = savepoint.unwrap_or(&setup.checkpoints);
    match savepoint {
        None => committer.note_unread(&SstCache::within(&setup.scratch), &setup.graph),
        Some(savepoint) => check_modules(savepoint, &snapshot)?,
    }
    let (store, migrated) = early.map_or_else(|| load_state(&setup, from, &snapshot, upgrade.as_ref()), Ok)?;
    let mut unpublished = Vec::new();
    for (sink, opened) in snapshot.sinks.iter_mut().zip(&setup.sinks) {
        let staged = sink.staged.take().filter(|_| is_restore);
        sink.end -= staged.as_ref().map_or(0, |staged| staged.bytes);
        if is_restore {
            opened.resume(sink.end, false)?;
        }
        unpublished.push(
            staged.map_or(Ok(Vec::new()), |staged| from.get(&staged).map(|lines| bytes::Bytes::from(lines).into()))?,
        );
    }
    let changes = trial.as_ref().zip(old_settings).zip(opened.as_ref()).map(|((trial, settings), opened)| {
        let manifest = Manifest { snapshot: Snapshot { settings, ..snapshot.clone() }, ..committer.published() };
        let before = Snapshot { partitions: opened.progress(), ..snapshot.clone() };
        (trial.length, trial.changes(Saved { store: from.clone(), manifest }, before, &setup.graph, upgrade.as_ref()))
    });
    let mut upgraded = upgrade.map(|upgrade| {
        upgrade.apply(&mut snapshot, migrated.largest_value);
        Upgraded { changes: upgrade.changes, migrated_values: migrated.values, savepoint: None }
    });
    let mut old_version = None;
    if let Some(upgraded) = upgraded.as_mut().filter(|_| !is_restore) {
        // Take the savepoint only now, so that a refused upgrade leaves nothing behind. The switch is still to come.
        let last = Saved { store: setup.checkpoints.clone(), manifest: committer.published() };
        upgraded.savepoint = Some(old_version.insert(last.save_to(&(setup.savepoints)()?)?.store).label.clone());
    }
    let mut job = Job::new(setup, committer, snapshot, store, opened)?;
    job.stage_output(unpublished);
    if !is_restore {
        job.count_recovered(&rejected);
    }
    let is_tried = changes.is_some();
    match changes {
        None => job.drop_unused_tables(),
        Some((length, changes)) => {
            let tried = job.run_start_trial(changes, length);
            // Delete the savepoint of a failed trial. A supervisor may repeat the failure without end, and the
            // checkpoints still hold the old version.
            if let Some(unneeded) = old_version.filter(|_| tried.is_err() && !job.has_begun_commit()) {
                unneeded.clear()?;
            }
            tried?;
        }
    }
    if is_restore || is_tried || upgraded.is_some() {
        job.commit_start()?;
    }
    job.upgraded = upgraded;
    job.is_restored = is_restore;
    Ok(Started::Running(Box::new(job)))
}

/// Takes ownership of the job. Every check that needs no state runs before the claim, because the claim would stop a
/// healthy process that owns the job.
fn claim(purpose: Purpose, setup: &Setup) -> Result<(Committer, Recovery, Sources)> {
    let Setup { graph, checkpoints, fresh, .. } = setup;
    let (last_id, stored) = match checkpoints.latest() {
        Ok(Some(other)) if other.job != graph.plan.name => {
            return Err(Error::Refused(format!(
                "the checkpoints in {} belong to the job `{}`; use that name, or give this job a `url` of its own \
                 under [checkpoints]",
                checkpoints.label, other.job
            )));
        }
        Ok(Some(latest)) if !fresh => (Some(latest.id), latest.snapshot),
        Err(error) if !fresh || matches!(error, Error::Io { .. } | Error::Unavailable { .. }) => return Err(error),
        Ok(None) => (None, Snapshot::default()),
        _ => (checkpoints.manifest_ids()?.pop(), Snapshot::default()),
    };
    let request = Request {
        graph,
        sinks: &find_sinks(setup, &stored)?,
        savepoint: setup.from_savepoint.as_ref().map(|savepoint| &savepoint.manifest),
        rewind: setup.rewind,
        drop_state: &setup.drop_state,
        purpose,
    };
    // If an old process has committed meanwhile, the sinks are ahead of the manifest that was read.
    if checkpoints.manifest_ids()?.pop() != last_id {
        return Err(Error::Fenced);
    }
    let mut recovery = plan_recovery(stored, &request)?;
    let outages = &setup.control.outages;
    let mut snapshot = std::mem::take(&mut recovery.claim);
    let mut opened = Sources::default();
    if recovery.snapshot.clocks.target < Timestamp::END && purpose == Purpose::Run {
        opened = source_reader::open(
            &graph.plan,
            &recovery.snapshot,
            setup.until_idle,
            setup.budget,
            outages,
            setup.clock.now(),
        )
        // An old process that has committed meanwhile may have let go of the input at these positions.
        .map_err(|error| {
            if checkpoints.manifest_ids().is_ok_and(|mut ids| ids.pop() != last_id) { Error::Fenced } else { error }
        })?;
        if !recovery.is_restore {
            // Record new partitions in the claim, since where one starts may depend on when it is first opened. Leave
            // the others as they are, even those that are no longer read, since an upgrade may yet be refused.
            let known: HashSet<_> = snapshot.begun_partitions().map(|partition| partition.name.clone()).collect();
            snapshot.partitions = snapshot.begun_partitions().cloned().collect();
            snapshot.partitions.extend(opened.progress().into_iter().filter(|new| !known.contains(&new.name)));
        }
    }
    let manifest = Manifest::new(last_id.unwrap_or_default().next(), &graph.plan.name, setup.clock.now(), snapshot);
    let sinks = request.sinks.iter().map(|sink| sink.target.clone()).zip(setup.sinks.iter().cloned()).collect();
    let backend = setup.backend.clone();
    let metrics = setup.control.metrics.clone();
    let mut committer = Committer::claim(checkpoints.clone(), manifest, sinks, backend, outages.clone(), metrics)?;
    committer.runtime_control = setup.control.runtime_control.clone();
    committer.rejection_rules = recovery.snapshot.sinks.last().map(|dead| RejectionRules::new(&graph.plan, dead));
    Ok((committer, recovery, opened))
}

/// Fences a job that continues elsewhere, and deletes its state. Only its sinks' positions are kept.
pub fn retire(checkpoints: &Store, last: &Manifest, backend: Arc<dyn StateBackend>) -> Result<()> {
    let sinks = last.snapshot.sinks.iter().map(|sink| SinkRecord { staged: None, ..sink.clone() }).collect();
    let blank = Manifest::new(last.id.next(), &last.job, last.taken_at, Snapshot { sinks, ..Snapshot::default() });
    Committer::claim(checkpoints.clone(), blank, Default::default(), backend, Default::default(), Arc::default())?
        .recover()
}

fn find_sinks(setup: &Setup, stored: &Snapshot) -> Result<Vec<FoundSink>> {
    let plan = &setup.graph.plan;
    let targets = plan.sinks.iter().map(|sink| (&sink.target, sink.delivery));
    let found = targets.chain([(&plan.dead_letters, Delivery::ExactlyOnce)]).zip(&setup.sinks);
    let found = found.map(|((target, delivery), sink)| {
        let stored = stored.sink(target);
        let saved = setup.from_savepoint.as_ref().and_then(|saved| saved.manifest.snapshot.sink(target));
        let is_rewound =
            |saved: &SinkRecord| setup.rewind && matches!(sink.held(), Ok(Held::Bytes(held)) if held > saved.end);
        // A crash may have cut a line short, and no checkpoint is there to finish it.
        if stored.map_or_else(|| saved.is_some_and(is_rewound), SinkRecord::is_open_ended) {
            sink.end_line()?;
        }
        let held_bytes = match sink.held()? {
            Held::Unknown => None,
            _ if setup.fresh => Some(0),
            Held::Bytes(held) => Some(held),
            // A job records a sink before it writes there, so a preamble with no record is someone else's data.
            Held::Preamble => Some(stored.or(saved).is_none().into()),
            // Output that the sink no longer holds is assumed to have been published.
            Held::AtLeast(held) => {
                Some(held.max(stored.or(saved.filter(|_| held > 0)).map_or(0, SinkRecord::staged_from)))
            }
        };
        // A sink that cannot be read back cannot be published to exactly once.
        let delivery = if held_bytes.is_some() { delivery } else { Delivery::AtLeastOnce };
        let may_differ = plan.dead_letters_stay_behind && *target == plan.dead_letters;
        Ok(FoundSink { target: target.clone(), delivery, held_bytes, may_differ })
    });
    found.collect()
}

/// Verifies a savepoint's modules. A restore runs the pipeline's own modules, but damage to a savepoint is never
/// ignored.
fn check_modules(savepoint: &Store, snapshot: &Snapshot) -> Result<()> {
    savepoint.verify_all(&snapshot.modules.values().collect::<Vec<_>>())
}

/// Opens the snapshot's state, and fills the tables that `upgrade` needs beside it.
fn load_state(
    setup: &Setup,
    from: &Store,
    snapshot: &Snapshot,
    upgrade: Option<&Upgrade>,
) -> Result<(Arc<dyn StateStore>, Migrated)> {
    let store = restore(from, snapshot, &*setup.backend, &setup.scratch, setup.budget.store_bytes)?;
    let Some(upgrade) = upgrade else { return Ok((store, Migrated::default())) };
    let mut migrator = Migrator::new(upgrade, setup.graph.clone(), snapshot.clocks.horizon());
    while !migrator.is_scanned() {
        migrator.scan_page(&*store)?;
    }
    Ok((store, migrator.migrated()))
}

/// Refuses a finished job whose input has changed since it was read.
fn check_unchanged(setup: &Setup, snapshot: &Snapshot) -> Result<()> {
    /// Together these bound how long a pipe gets to show whether it has any input.
    const POLLS: usize = 50;
    const PAUSE: Duration = Duration::from_millis(10);
    let sources = source_reader::open(
        &setup.graph.plan,
        snapshot,
        false,
        setup.budget,
        &setup.control.outages,
        setup.clock.now(),
    );
    let sources = sources.map_err(|error| match error {
        Error::Unavailable { .. } => error,
        _ => finished_but_changed(&format!("its input has changed ({error})")),
    })?;
    if let Some((source, _)) = sources.watchers.first() {
        let source = &setup.graph.plan.sources[*source].name;
        return Err(finished_but_changed(&format!("its input has changed: source `{source}` has no end")));
    }
    for mut opened in sources.partitions {
        let mut read = opened.found.partition.read(1)?;
        for _ in 0..POLLS {
            match read {
                Read::Empty => std::thread::sleep(PAUSE),
                Read::Moved(_) => {}
                _ => break,
            }
            read = opened.found.partition.read(1)?;
        }
        if !matches!(read, Read::End) {
            return Err(finished_but_changed(&format!("its input has changed: {} has more", opened.progress.name)));
        }
    }
    Ok(())
}
