//! Carries a command's repairs to every stage of every task, and their answers back, through the object store.
//!
//! One command at a time holds a repair lease, which names its current request. A host serves requests one after
//! another. So once every stage has answered a command's first request, no earlier command's is still under way.

use std::time::{Duration, Instant};

use tidemill_core::{Error, Result};
use tidemill_runtime::job::{Repair, Repaired};
use tidemill_server::observe::status::TaskPhase;
use uuid::Uuid;

use super::Cluster;
use super::lease::LeaseGuard;
use crate::objects::{encode, read, read_all};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a task may be without a host, or another command may hold the lease.
const WAIT_MAX: Duration = Duration::from_secs(90);

/// A stage's answer. An error is its refusal.
pub(crate) type Answer = Result<Repaired, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RequestId {
    pub lease: Uuid,
    pub number: u32,
}

fn folder(lease: Uuid) -> String {
    format!("repairs/{lease}")
}

impl RequestId {
    fn path(self) -> String {
        format!("{}/{}.json", folder(self.lease), self.number)
    }

    fn answers(self) -> String {
        format!("{}/{}-answers", folder(self.lease), self.number)
    }
}

/// A command's exclusive right to repair the cluster.
pub struct ClusterRepair {
    cluster: Cluster,
    lease: LeaseGuard,
    requests: u32,
}

impl ClusterRepair {
    /// Waits for any other repair to end, or for the lease of a killed command to expire.
    pub fn begin(cluster: &Cluster) -> Result<Self> {
        let began = Instant::now();
        loop {
            cluster.check_has_hosts()?;
            let lease = cluster.take_repair_lease()?;
            if cluster.leases()?.iter().all(|other| other.repair.is_none() || other.id == lease.id) {
                return Ok(Self { cluster: cluster.clone(), lease, requests: 0 });
            }
            // Two commands may have met, so each lets go for a time of its own.
            let pause = POLL_INTERVAL * u32::from(1 + lease.id.as_bytes()[0] % 16);
            drop(lease);
            if began.elapsed() > WAIT_MAX {
                return Err(Error::Refused("another repair of this cluster is in progress; wait for it to end".into()));
            }
            std::thread::sleep(pause);
        }
    }

    pub fn repair(&mut self, repair: &Repair) -> Result<Repaired> {
        let cluster = &self.cluster;
        self.requests += 1;
        let id = RequestId { lease: self.lease.id, number: self.requests };
        cluster.own.put(id.path(), encode(repair).into())?;
        self.lease.set_repair(id.number)?;
        self.wait_for_answers(id)?;
        let answers = read_all::<Answer>(&cluster.own, &id.answers())?;
        cluster.delete_repair(id.lease)?;
        let mut all = Repaired::default();
        for (_, answer) in answers {
            all.merge(answer.map_err(Error::Refused)?);
        }
        Ok(all)
    }

    fn wait_for_answers(&self, id: RequestId) -> Result<()> {
        let cluster = &self.cluster;
        let tasks = cluster.spec.tasks;
        let mut healthy_at = Instant::now();
        loop {
            let reports = cluster.reports()?;
            // A host with no task has nothing to answer, but may have files to delete.
            let silent = reports.iter().find(|report| !report.leases.contains(&id.lease));
            if silent.is_none() && cluster.own.list(&id.answers())?.len() == tasks as usize * cluster.spec.stages() {
                return Ok(());
            }
            let summaries = || reports.iter().flat_map(|report| &report.tasks).map(|task| &task.summary);
            let is_down = |task: &u32| !summaries().any(|it| it.task == *task && it.phase == TaskPhase::Running);
            let why = silent.map(|report| format!("host {} has not answered", report.host.name));
            match why.or_else(|| (0..tasks).find(is_down).map(|task| format!("task {task} is not running"))) {
                None => healthy_at = Instant::now(),
                Some(why) if reports.is_empty() || healthy_at.elapsed() > WAIT_MAX => {
                    return Err(Error::Refused(format!(
                        "{why}, so the repair is not complete. See `tidemill status`, and then give the command again, \
                         which repeats nothing"
                    )));
                }
                Some(_) => {}
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for ClusterRepair {
    fn drop(&mut self) {
        // If this fails, the objects stay until the cluster is replaced.
        drop(self.cluster.delete_repair(self.lease.id));
    }
}

impl Cluster {
    fn check_has_hosts(&self) -> Result<()> {
        if self.reports()?.is_empty() {
            let why = "no host of the cluster is running; start one with `tidemill run --cluster`, and try again";
            return Err(Error::Refused(why.into()));
        }
        Ok(())
    }

    /// `None` if the command has gone on to its next request, or has ended.
    pub(crate) fn read_repair(&self, id: RequestId) -> Result<Option<Repair>> {
        read(&self.own, &id.path())
    }

    pub(crate) fn answer_repair(&self, id: RequestId, (task, stage): (u32, usize), answer: &Answer) -> Result<()> {
        self.own.put(format!("{}/{task}-{stage}.json", id.answers()), encode(answer).into()).map(drop)
    }

    /// Deletes a command's requests and their answers, which hold users' records.
    pub(crate) fn delete_repair(&self, lease: Uuid) -> Result<()> {
        self.own.delete_all(&self.own.list(&folder(lease))?)
    }
}
