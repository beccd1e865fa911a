//! Takes a savepoint of a whole cluster. The command chooses the checkpoints, and each host copies those of its tasks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidemill_connectors::Location;
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};
use tidemill_runtime::saved::{Piece, outline, sum_up};
use tidemill_storage::{Manifest, Part, Parts, Saved, Snapshot, Store};
use uuid::Uuid;

use super::Cluster;
use super::lease::{LeaseGuard, LeaseLevel};
use crate::objects::{encode, now, read, read_all, write_all};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// If no host works on the savepoint for this long, the command copies what is left. It allows for a failover.
const UNATTENDED_MAX: Duration = Duration::from_secs(30);

/// Asks for one part.
#[derive(Serialize, Deserialize)]
struct Request {
    to: Location,
    /// The task goes on, and soon deletes its own copy of this manifest.
    manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    task: u32,
    stage: usize,
    failure: Option<String>,
}

fn folder(lease: Uuid) -> String {
    format!("saves/{lease}")
}

fn request_path(lease: Uuid, task: u32, stage: usize) -> String {
    format!("{}/{task}-{stage}.json", folder(lease))
}

fn answers(lease: Uuid) -> String {
    format!("{}/answers", folder(lease))
}

impl Cluster {
    /// Writes a savepoint to `to`, which must be vacant.
    ///
    /// `LeaseLevel::Keep` does not wait for the shuffles to drain, so its result can be read but not restored.
    pub fn save(&self, level: LeaseLevel, to: &Location) -> Result<Saved> {
        let store = to.open()?;
        Saved::check_vacant(&store)?;
        if level > LeaseLevel::Keep {
            // Check versions before pausing too, since a refused task would keep the cluster paused for nothing.
            let last = self.pieces(0..self.spec.tasks)?;
            self.find_unstarted(&last).map_or_else(|| outline(&last).map(drop), |_| Ok(()))?;
        }
        let lease = self.take_lease(level.min(LeaseLevel::Pause))?;
        let pieces = self.wait_for_pieces(&lease, level)?;
        let whole = outline(&pieces)?;
        if level < LeaseLevel::Stop {
            lease.set_level(LeaseLevel::Keep)?;
        }
        Saved::keep_private(&store)?;
        let copied = if to.is_remote() { self.ask_hosts(&lease, &pieces, to) } else { Ok(BTreeSet::new()) };
        // If this fails, the objects stay until the cluster is replaced.
        drop(self.delete_save(lease.id));
        let copied = copied?;
        for Piece { task, stage, saved } in pieces.iter().filter(|piece| !copied.contains(&(piece.task, piece.stage))) {
            saved.copy_to(&store.within(&Part::folder(*task, *stage)), lease.id)?;
        }
        let saved = self.complete(whole, &pieces, lease.id, &store)?;
        if level == LeaseLevel::Stop {
            lease.set_level(LeaseLevel::Stop)?;
            self.wait_for_hosts_to_go()?;
            self.check_stopped_at(&saved)?;
        }
        Ok(saved)
    }

    /// The hosts resume if the lease lapses during the copy, as in an outage of the store.
    fn check_stopped_at(&self, saved: &Saved) -> Result<()> {
        if sum_up(&self.pieces(0..self.spec.tasks)?).totals == saved.manifest.snapshot.totals {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "the cluster has stopped, but it went on for a while after {} was begun, so restoring that would repeat \
             output. The checkpoints are whole; take `tidemill savepoint` into another place",
            saved.store.label
        )))
    }

    /// Returns the tasks and stages whose parts the hosts have written.
    fn ask_hosts(&self, lease: &LeaseGuard, pieces: &[Piece], to: &Location) -> Result<BTreeSet<(u32, usize)>> {
        if self.reports()?.is_empty() {
            return Ok(BTreeSet::new());
        }
        let request = |Piece { task, stage, saved }: &Piece| {
            (request_path(lease.id, *task, *stage), Request { to: to.clone(), manifest: saved.manifest.clone() })
        };
        write_all(&self.own, pieces.iter().map(request))?;
        lease.set_saving()?;
        let mut attended_at = Instant::now();
        while self.own.list(&answers(lease.id))?.len() < pieces.len() {
            let reports = self.reports()?;
            if reports.iter().any(|report| report.is_saving) {
                attended_at = Instant::now();
            } else if reports.is_empty() || attended_at.elapsed() > UNATTENDED_MAX {
                tracing::warn!("no host is writing the rest of the savepoint, so this command copies it");
                break;
            }
            std::thread::sleep(POLL_INTERVAL * reports.len().min(10) as u32);
        }
        let answers: Vec<Answer> = read_all(&self.own, &answers(lease.id))?.into_iter().map(|(_, it)| it).collect();
        if let Some(failure) = answers.iter().find_map(|answer| answer.failure.as_ref()) {
            tracing::warn!("a host cannot write its part of the savepoint, so this command copies it: {failure:?}");
        }
        Ok(answers.iter().filter(|answer| answer.failure.is_none()).map(|answer| (answer.task, answer.stage)).collect())
    }

    fn complete(&self, whole: Snapshot, pieces: &[Piece], owner: Uuid, to: &Store) -> Result<Saved> {
        let spec = &self.spec;
        // A source with fewer partitions spreads its keys over fewer tasks.
        let is_all_hashed = spec.are_keys_hashed() && spec.partitions.values().all(|count| *count == spec.tasks);
        let part = |&Piece { task, stage, ref saved }: &Piece| Part {
            task,
            stage,
            is_hashed: stage > 0 || is_all_hashed,
            bytes: saved.bytes(),
        };
        let first_task = &pieces[..spec.stages()];
        let operators =
            |piece: &Piece| piece.saved.manifest.snapshot.operators.iter().map(|it| it.name.clone()).collect();
        let parts = Parts {
            owner,
            tasks: spec.tasks,
            division: serde_json::to_value(spec.division()).expect("it is plain data"),
            stages: first_task.iter().map(operators).collect(),
            list: pieces.iter().map(part).collect(),
        };
        let mut snapshot = Snapshot { lineage: spec.id, sinks: spec.sinks.clone(), ..whole };
        for part in &parts.list[..spec.stages()] {
            for (digest, mut module) in parts.open(to, part)?.manifest.snapshot.modules {
                module.path = format!("{}/{}", Part::folder(part.task, part.stage), module.path);
                snapshot.modules.insert(digest, module);
            }
        }
        snapshot.parts = Some(parts);
        let id = pieces.iter().map(|piece| piece.saved.manifest.id).max().unwrap_or_default();
        Saved::complete(Manifest::new(id, &spec.job, Timestamp(now()), snapshot), to)
    }

    /// A host's side: writes the part that the holder of `lease` has asked for, and answers.
    pub(crate) fn save_part(&self, lease: Uuid, task: u32, stage: usize, transfer_bytes: usize) -> Result<()> {
        let path = request_path(lease, task, stage);
        let Some(Request { to, manifest }) = read(&self.own, &path)? else { return Ok(()) };
        let checkpoint = Saved { store: self.checkpoints(task, stage).with_transfer_bytes(transfer_bytes), manifest };
        let copied = to.open().and_then(|to| checkpoint.copy_to(&to.within(&Part::folder(task, stage)), lease));
        let answer = Answer { task, stage, failure: copied.as_ref().err().map(Error::to_string) };
        self.own.put(format!("{}/{task}-{stage}.json", answers(lease)), encode(&answer).into()).map(drop)
    }

    /// Deletes a command's requests, whose manifests may hold some state.
    pub(super) fn delete_save(&self, lease: Uuid) -> Result<()> {
        self.own.delete_all(&self.own.list(&folder(lease))?)
    }
}
