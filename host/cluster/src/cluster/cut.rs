//! Finds a consistent cut of a cluster: a checkpoint of each stage of each task, with no records in flight between them.

use std::time::{Duration, Instant};

use tidemill_core::task::place_of;
use tidemill_core::{Error, Result};
use tidemill_runtime::saved::Piece;
use tidemill_runtime::shuffle::received;
use tidemill_storage::Saved;

use super::Cluster;
use super::lease::{LeaseGuard, LeaseLevel};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// If no checkpoint appears for this long, something is stuck, and the cluster should not stay paused.
const STALL_TIMEOUT: Duration = Duration::from_secs(90);

impl Cluster {
    /// Calls `read` with each last checkpoint that may hold state for this key.
    pub fn read_key(&self, key: &str, mut read: impl FnMut(&Saved) -> Result<()>) -> Result<()> {
        let lease = self.take_lease(LeaseLevel::Keep)?;
        let place = place_of(key.as_bytes(), self.spec.tasks);
        let pieces = self.wait_for_pieces(&lease, LeaseLevel::Keep)?;
        // In the first stage any task may have the key, since the topic's producers chose its partition.
        pieces.iter().filter(|piece| piece.stage == 0 || piece.task == place).try_for_each(|piece| read(&piece.saved))
    }

    /// `LeaseLevel::Keep` does not wait for the shuffles to drain.
    pub(super) fn wait_for_pieces(&self, lease: &LeaseGuard, level: LeaseLevel) -> Result<Vec<Piece>> {
        let mut seen = Vec::new();
        let mut since = Instant::now();
        loop {
            // Read the reports first, so that the checkpoints are at least as new as the hosts' acknowledgements.
            let reports = self.reports()?;
            let pieces = self.pieces(0..self.spec.tasks)?;
            let silent = reports.iter().find(|report| !report.leases.contains(&lease.id));
            let why = silent.map(|report| format!("host {} has not answered", report.host.name));
            let why = why.or_else(|| self.find_unstarted(&pieces));
            let Some(why) = why.or_else(|| (level > LeaseLevel::Keep).then(|| self.find_in_flight(&pieces))?) else {
                return Ok(pieces);
            };
            if reports.is_empty() {
                return Err(Error::Refused(format!(
                    "no host is running, and {why}. Start one with `tidemill run --cluster`, and try again; `tidemill \
                     stop --savepoint URL` stops a cluster with nothing under way"
                )));
            }
            let ids: Vec<_> = pieces.iter().map(|piece| piece.saved.manifest.id).collect();
            if ids != seen && silent.is_none() {
                seen = ids;
                since = Instant::now();
            } else if since.elapsed() > STALL_TIMEOUT {
                return Err(Error::Refused(format!(
                    "after {} s, {why}. The cluster runs on; see `tidemill status`, and try again",
                    STALL_TIMEOUT.as_secs()
                )));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub(super) fn wait_for_hosts_to_go(&self) -> Result<()> {
        let began = Instant::now();
        while let Some(report) = self.reports()?.first() {
            if began.elapsed() > STALL_TIMEOUT {
                let name = &report.host.name;
                return Err(Error::Refused(format!(
                    "the savepoint is complete, but host {name} has not stopped; stop it before you restore"
                )));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Names a task that has a stage with no checkpoint yet. On `None`, `pieces` has every stage of every task.
    pub(crate) fn find_unstarted(&self, pieces: &[Piece]) -> Option<String> {
        let restored = self.spec.restored.as_ref().map(|restored| restored.owner);
        let started = pieces.iter().filter(|piece| piece.saved.manifest.snapshot.restored_from == restored);
        let mut stages = vec![0_usize; self.spec.tasks as usize];
        started.for_each(|piece| stages[piece.task as usize] += 1);
        stages
            .iter()
            .position(|count| *count < self.spec.stages())
            .map(|task| format!("task {task} has not started yet"))
    }

    /// Describes work in flight: a shuffle whose sent and received counts differ, due timers, or unpublished output.
    pub(crate) fn find_in_flight(&self, pieces: &[Piece]) -> Option<String> {
        let of = |task: u32, stage: usize| &pieces[task as usize * self.spec.stages() + stage].saved.manifest.snapshot;
        for shuffle in &self.spec.layout.shuffles {
            let sent = (0..self.spec.tasks)
                .map(|task| of(task, shuffle.from_stage).sink(&shuffle.name).map_or(0, |sink| sink.end));
            let sent: Vec<_> = sent.collect();
            let is_short = |task: &u32| received(of(*task, shuffle.to_stage), &shuffle.input, self.spec.tasks) != sent;
            if let Some(task) = (0..self.spec.tasks).find(is_short) {
                return Some(format!("records of `{}` are still on their way to task {task}", shuffle.input));
            }
        }
        let rising = pieces.iter().find(|piece| piece.saved.manifest.snapshot.clocks.is_rising());
        rising.map(|piece| format!("task {} is still firing timers", piece.task)).or_else(|| find_unpublished(pieces))
    }
}

fn find_unpublished(pieces: &[Piece]) -> Option<String> {
    let owing =
        pieces.iter().find(|piece| piece.saved.manifest.snapshot.sinks.iter().any(|sink| sink.staged.is_some()));
    owing.map(|piece| format!("task {} may not have published all its output", piece.task))
}
