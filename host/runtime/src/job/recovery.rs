//! Decides how a job starts, from its stored checkpoint and what its sinks hold. Does no I/O.

use std::collections::BTreeMap;

use tidemill_core::error::{Error, Result};
use tidemill_core::plan::Delivery;
use tidemill_dataflow::graph::Graph;
use tidemill_storage::{Manifest, SinkRecord, Snapshot};
use uuid::Uuid;

use crate::upgrade::{Upgrade, empty_snapshot, plan_upgrade};

/// A sink as it is now.
pub(super) struct FoundSink {
    pub target: String,
    pub delivery: Delivery,
    pub held_bytes: Option<u64>,
    /// Whether this may be a different file from the one that the job last wrote. If it is, the job appends to it.
    pub may_differ: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Run,
    /// The job reads no input, and only replays dead letters.
    Replay,
}

pub(super) struct Request<'a> {
    pub purpose: Purpose,
    pub graph: &'a Graph,
    pub sinks: &'a [FoundSink],
    pub savepoint: Option<&'a Manifest>,
    pub rewind: bool,
    pub drop_state: &'a [String],
}

pub(super) struct Recovery {
    /// The snapshot that the process commits to become the owner. It changes no state.
    pub claim: Snapshot,
    /// The snapshot that the job resumes from, with a record for each sink in order.
    pub snapshot: Snapshot,
    /// Whether `snapshot` and its objects come from the savepoint.
    pub is_restore: bool,
    pub upgrade: Option<Upgrade>,
    /// The previous settings of the sources and sinks. Set only if those settings or the operators have changed.
    pub old_settings: Option<BTreeMap<String, serde_json::Value>>,
}

/// `stored` is the job's last checkpoint, or the default if it has none.
pub(super) fn plan_recovery(mut stored: Snapshot, request: &Request<'_>) -> Result<Recovery> {
    seal_configs(&mut stored, request.graph);
    check_nothing_stranded(&stored.sinks, request.sinks)?;
    let savepoint = request.savepoint.filter(|savepoint| stored.restored_from != Some(savepoint.owner));
    let (claim, mut snapshot) = match savepoint {
        Some(savepoint) => (stored.clone(), restored(savepoint, &stored, request)?),
        None => {
            let sinks = request.sinks.iter().map(|sink| resume_sink(stored.sink(&sink.target), sink));
            let sinks = sinks.collect::<Result<_>>()?;
            let snapshot = match stored.is_blank() {
                // Keep the partitions: where a topic ended when the job first ran cannot be found out again.
                true => Snapshot { sinks, partitions: stored.partitions, ..empty_snapshot(request.graph) },
                false => Snapshot { sinks, ..stored },
            };
            (snapshot.clone(), snapshot)
        }
    };
    seal_configs(&mut snapshot, request.graph);
    let upgrade = plan_upgrade(&snapshot, request.graph, request.drop_state);
    let settings = request.graph.plan.settings();
    if snapshot.is_finished() && request.purpose == Purpose::Run {
        let mut parts =
            settings.keys().chain(snapshot.settings.keys()).filter(|part| *part != tidemill_core::plan::LIMITS_SETTING);
        let part = parts.find(|part| settings.get(*part) != snapshot.settings.get(*part) && savepoint.is_none());
        let operator =
            upgrade.as_ref().map_or(Some("its operators differ".into()), |found| found.changes.first().cloned());
        operator
            .or(part.map(|part| format!("{part} differs")))
            .map_or(Ok(()), |change| Err(finished_but_changed(&change)))?;
    }
    let old_settings = std::mem::replace(&mut snapshot.settings, settings);
    // A cluster's savepoint lists the operators by stage, so put them in the pipeline's order.
    let rank = |name: &String| request.graph.plan.operators.iter().position(|operator| operator.name == *name);
    snapshot.operators.sort_by_key(|record| rank(&record.name));
    let upgrade = upgrade?;
    // This is only a warning, so that a supervisor can repeat the command line that did the upgrade.
    upgrade.unused_drop.iter().for_each(|why| tracing::warn!("{why}"));
    let upgrade = Some(upgrade).filter(|upgrade| !upgrade.changes.is_empty());
    let has_changed =
        !snapshot.is_blank() && (upgrade.is_some() || (old_settings != snapshot.settings && !old_settings.is_empty()));
    if has_changed {
        snapshot.streaks.clear();
    }
    Ok(Recovery {
        claim,
        snapshot,
        is_restore: savepoint.is_some(),
        upgrade,
        old_settings: has_changed.then_some(old_settings),
    })
}

/// Replaces each unchanged config with the pipeline's form of it. Format 1 stored the values of a config's variables,
/// and no later manifest may repeat them.
fn seal_configs(snapshot: &mut Snapshot, graph: &Graph) {
    for record in &mut snapshot.operators {
        let plan = graph.plan.operators.iter().find(|plan| plan.name == record.name);
        if let Some(plan) = plan.filter(|plan| tidemill_core::config::is_same(&record.config, &plan.config)) {
            record.config.clone_from(&plan.config);
        }
    }
}

pub(super) fn finished_but_changed(change: &str) -> Error {
    Error::Refused(format!(
        "this job has finished, but now {change}. `--fresh` runs it again from the start, replacing its output; add \
         `--until-idle` for a job that is to take more input later"
    ))
}

pub fn needs_rewind() -> Error {
    Error::Refused(
        "the job has published output since this savepoint. `--rewind` goes back all the same, and publishes that \
         stretch again after what is there; to go on from the last checkpoint, leave out `--from-savepoint`"
            .into(),
    )
}

fn restored(savepoint: &Manifest, stored: &Snapshot, request: &Request<'_>) -> Result<Snapshot> {
    let saved = &savepoint.snapshot;
    saved.check_whole()?;
    // If the job has no record of a sink, only the savepoint can still publish the output staged for it.
    let owed: Vec<_> = saved.sinks.iter().filter(|sink| stored.sink(&sink.target).is_none()).cloned().collect();
    check_nothing_stranded(&owed, request.sinks)?;
    let mut sinks = Vec::new();
    // This also covers sinks that cannot be read back.
    let mut is_past = stored.has_output_since(saved);
    for found in request.sinks {
        let sink = restore_sink(saved.sink(&found.target), stored.sink(&found.target), found)?;
        is_past |= saved.sink(&found.target).is_some_and(|saved| found.held_bytes.is_some() && sink.end > saved.end);
        sinks.push(sink);
    }
    if is_past && !request.rewind {
        return Err(needs_rewind());
    }
    Ok(Snapshot { lineage: Uuid::new_v4(), restored_from: Some(savepoint.owner), sinks, ..saved.clone() })
}

fn check_nothing_stranded(stored: &[SinkRecord], found: &[FoundSink]) -> Result<()> {
    let mut unpublished = stored.iter().filter(|record| record.staged.is_some());
    let Some(stranded) = unpublished.find(|record| found.iter().all(|sink| sink.target != record.target)) else {
        return Ok(());
    };
    Err(Error::Refused(format!(
        "output for {} may not all be published yet, and no sink writes there any more; run the job once with that \
         sink, and stop it, before removing it",
        stranded.target
    )))
}

fn resume_sink(stored: Option<&SinkRecord>, found: &FoundSink) -> Result<SinkRecord> {
    let target = &found.target;
    let empty =
        SinkRecord { target: target.clone(), delivery: found.delivery, end: 0, staged: None, is_caught_up: false };
    let refuse =
        |why: String| Err(Error::Refused(format!("{target} {why}, or start over with `--fresh`, which replaces it")));
    match (stored, found.held_bytes) {
        (_, None) | (None, Some(0)) => Ok(empty),
        (Some(stored), Some(held)) if found.may_differ && !(stored.staged_from()..=stored.end).contains(&held) => {
            tracing::warn!(
                "{target} is not as the job left it, so some earlier dead letters may be on another machine"
            );
            Ok(SinkRecord { end: held + (stored.end - stored.staged_from()), staged: stored.staged.clone(), ..empty })
        }
        (None, Some(_)) => refuse("already holds data that this job did not write; move it away".into()),
        (Some(stored), Some(held)) if stored.is_open_ended() => Ok(SinkRecord { end: held, ..empty }),
        (Some(stored), Some(held)) if held < stored.staged_from() => {
            refuse(format!("has {held} bytes, but this job has written {} to it; put it back", stored.staged_from()))
        }
        (Some(stored), Some(held)) if held > stored.end => {
            refuse(format!("has {held} bytes, but this job has written only {} to it; undo the edit", stored.end))
        }
        (Some(stored), Some(_)) => Ok(SinkRecord { delivery: found.delivery, ..stored.clone() }),
    }
}

/// Decides where a sink resumes after a restore. Any `staged` in the result belongs to the savepoint.
fn restore_sink(saved: Option<&SinkRecord>, stored: Option<&SinkRecord>, found: &FoundSink) -> Result<SinkRecord> {
    let at = |end, staged| {
        Ok(SinkRecord { target: found.target.clone(), delivery: found.delivery, end, staged, is_caught_up: false })
    };
    match (saved, stored, found.held_bytes) {
        // The job's own last publish is finished before the restore.
        (_, Some(stored), _) if stored.end > 0 => at(resume_sink(Some(stored), found)?.end, None),
        // An empty file continues from where the savepoint's sink left off.
        (Some(saved), _, Some(0)) => at(saved.end - saved.staged_from(), saved.staged.clone()),
        (Some(saved), _, Some(held)) if held > saved.end => at(held, None),
        _ => resume_sink(saved, found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidemill_core::plan::Delivery::{AtLeastOnce, ExactlyOnce};
    use tidemill_storage::Object;

    fn record(delivery: Delivery, end: u64, staged: u64) -> Option<SinkRecord> {
        let staged = (staged > 0).then(|| Object { path: String::new(), bytes: staged, crc32: 0, inline: None });
        Some(SinkRecord { target: "out".into(), delivery, end, staged, is_caught_up: false })
    }

    fn found(held_bytes: Option<u64>) -> FoundSink {
        FoundSink { target: "out".into(), delivery: ExactlyOnce, held_bytes, may_differ: false }
    }

    /// `expected` is the start and end of the publish, or some words of the refusal.
    fn check(planned: Result<SinkRecord>, expected: Result<(u64, u64), &str>) {
        match (planned, expected) {
            (Ok(planned), Ok(range)) => assert_eq!((planned.staged_from(), planned.end), range),
            (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
            (planned, _) => panic!("expected {expected:?}, got {planned:?}"),
        }
    }

    #[test]
    fn a_sink_resumes_only_where_the_job_left_it() {
        for (stored, held, expected) in [
            (None, Some(0), Ok((0, 0))),
            (None, Some(5), Err("already holds data")),
            (record(ExactlyOnce, 100, 0), Some(100), Ok((100, 100))),
            (record(ExactlyOnce, 100, 30), Some(70), Ok((70, 100))),
            (record(ExactlyOnce, 100, 30), Some(85), Ok((70, 100))),
            (record(ExactlyOnce, 100, 30), Some(69), Err("put it back")),
            (record(ExactlyOnce, 100, 30), Some(101), Err("undo the edit")),
            (record(AtLeastOnce, 100, 0), Some(140), Ok((140, 140))),
            (record(AtLeastOnce, 100, 0), None, Ok((0, 0))),
        ] {
            check(resume_sink(stored.as_ref(), &found(held)), expected);
        }
        let moved = FoundSink { may_differ: true, ..found(Some(0)) };
        check(resume_sink(record(ExactlyOnce, 100, 30).as_ref(), &moved), Ok((0, 30)));
        assert!(check_nothing_stranded(record(ExactlyOnce, 100, 30).as_slice(), &[]).is_err());
        assert!(check_nothing_stranded(record(ExactlyOnce, 100, 0).as_slice(), &[]).is_ok());
    }

    #[test]
    fn a_restore_truncates_nothing_and_loses_no_staged_output() {
        let saved = record(ExactlyOnce, 100, 30);
        for (saved, stored, held, expected) in [
            (&saved, None, 85, Ok((70, 100))),
            (&saved, None, 0, Ok((0, 30))),
            (&saved, record(ExactlyOnce, 0, 0), 0, Ok((0, 30))),
            (&saved, None, 150, Ok((150, 150))),
            (&saved, None, 20, Err("put it back")),
            (&saved, record(ExactlyOnce, 200, 50), 160, Ok((200, 200))),
            (&None, None, 5, Err("already holds data")),
        ] {
            check(restore_sink(saved.as_ref(), stored.as_ref(), &found(Some(held))), expected);
        }
    }
}
