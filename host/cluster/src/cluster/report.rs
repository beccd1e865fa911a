//! The report that each host writes to the store, and the cluster's status as put together from those reports.
//!
//! The broker assigns the tasks. Reports only help to choose their standbys.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_core::time::Timestamp;
use tidemill_runtime::metrics::Phase;
use tidemill_server::observe::status::{HostStatus, Status, TaskPhase, TaskStatus, Version};
use tidemill_server::observe::{blank, of_stopped, sum};
use uuid::Uuid;

use super::Cluster;
use crate::coordinator::Peer;
use crate::objects::{encode, now, read_all};

const HOSTS: &str = "hosts";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    pub host: HostStatus,
    /// When the report expires, in epoch milliseconds. The host then counts as gone.
    pub until: i64,
    /// The savepoint leases that the host has complied with.
    #[serde(rename = "holds")]
    pub leases: Vec<Uuid>,
    /// Each of the host's outputs, as `input -> target`.
    pub targets: BTreeSet<String>,
    pub tasks: Vec<TaskReport>,
    #[serde(default)]
    pub peer: Peer,
    /// The tasks and stages that are parked.
    #[serde(default)]
    pub parked: Vec<(u32, usize)>,
    /// Whether the host is writing a part of a savepoint.
    #[serde(default)]
    pub is_saving: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskReport {
    pub summary: TaskStatus,
    /// Summed over the task's stages.
    pub status: Status,
    pub input: Input,
}

/// How far a task's first stage has got.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Input {
    pub watermark: Timestamp,
    pub is_idle: bool,
}

impl TaskReport {
    /// `stages` has each stage's status, including its shuffle sources and sinks.
    pub fn new(task: u32, phase: TaskPhase, job: &str, stages: Vec<Status>) -> Self {
        let shuffles = stages.iter().flat_map(|stage| &stage.sources).filter(|source| source.is_shuffle);
        let repartition_lag = shuffles.filter_map(|source| source.lag).reduce(|a, b| a + b);
        let mut status = sum::statuses(blank(job, Phase::Running), stages.into_iter().map(sum::without_shuffles));
        status.findings.iter_mut().for_each(|finding| finding.message = format!("task {task}: {}", finding.message));
        let versions = status.operators.iter().map(|operator| {
            (
                operator.name.clone(),
                Version { module: operator.module.clone(), states: operator.state_versions.clone() },
            )
        });
        let summary = TaskStatus {
            task,
            host: None,
            phase,
            problem: None,
            versions: versions.collect(),
            read: status.totals.read,
            lag: status.sources.iter().filter_map(|source| source.lag).reduce(|a, b| a + b),
            repartition_lag,
            checkpoint_age_seconds: status.checkpoint.as_ref().map(|last| last.age_seconds),
        };
        Self { summary, status, input: Input::default() }
    }
}

/// Combines these tasks into the status of one job.
pub(crate) fn status_of(job: &str, hosts: Vec<HostStatus>, tasks: Vec<TaskReport>) -> Status {
    let phase = if hosts.is_empty() { Phase::Stopped } else { Phase::Running };
    let (tasks, parts): (Vec<_>, Vec<_>) = tasks.into_iter().map(|task| (task.summary, task.status)).unzip();
    let workers = hosts.iter().map(|host| host.workers).sum();
    let status = sum::statuses(blank(job, phase), parts);
    Status { workers, hosts, tasks, findings: sum::merge_similar_findings(&status), ..status }
}

/// The newest report on a task. A dead host's report still counts until it expires.
fn find(reports: &[Report], task: u32) -> Option<&TaskReport> {
    let claims = reports
        .iter()
        .filter_map(|report| Some((report.until, report.tasks.iter().find(|own| own.summary.task == task)?)));
    claims.max_by_key(|(until, _)| *until).map(|(_, claim)| claim)
}

/// The watermark that the job would have on one host: the lowest of the busy tasks', or the highest if all are idle.
pub(crate) fn watermark(reports: &[Report], tasks: u32) -> Timestamp {
    let inputs: Vec<_> =
        (0..tasks).map(|task| find(reports, task).map(|found| found.input).unwrap_or_default()).collect();
    let busy = inputs.iter().filter(|input| !input.is_idle).map(|input| input.watermark).min();
    busy.or(inputs.iter().map(|input| input.watermark).max()).unwrap_or_default()
}

fn path(host: Uuid) -> String {
    format!("{HOSTS}/{host}.json")
}

impl Cluster {
    /// The reports that have not expired, one for each live host.
    pub(crate) fn reports(&self) -> Result<Vec<Report>> {
        let all = read_all::<Report>(&self.own, HOSTS)?.into_iter();
        Ok(all.map(|(_, report)| report).filter(|report| report.until > now()).collect())
    }

    pub(crate) fn write_report(&self, host: Uuid, report: &Report) -> Result<()> {
        self.own.put(path(host), encode(report).into()).map(drop)
    }

    pub(crate) fn delete_report(&self, host: Uuid) -> Result<()> {
        self.own.delete(&path(host))
    }

    /// Deletes the reports that killed hosts have left.
    pub(crate) fn delete_expired_reports(&self) -> Result<()> {
        let all = read_all::<Report>(&self.own, HOSTS)?;
        all.iter().filter(|(_, report)| report.until <= now()).try_for_each(|(path, _)| self.own.delete(path))
    }

    /// The whole cluster's status. A task that is not running is described from its last checkpoint.
    pub fn status(&self) -> Result<Status> {
        let reports = self.reports()?;
        let job = &self.spec.job;
        let is_running = |task| find(&reports, task).is_some_and(|found| found.summary.phase == TaskPhase::Running);
        let stored = self.pieces((0..self.spec.tasks).filter(|task| !is_running(*task)))?;
        let tasks = (0..self.spec.tasks).map(|task| {
            let claim = find(&reports, task);
            if let Some(claim) = claim.filter(|_| is_running(task)) {
                return claim.clone();
            }
            let stages = stored.iter().filter(|piece| piece.task == task).map(|piece| {
                let mut status = of_stopped(&piece.saved.manifest);
                if piece.stage > 0 {
                    status.totals.read = 0;
                    status.totals.late = 0;
                }
                status
            });
            let mut report = TaskReport::new(task, TaskPhase::Unassigned, job, stages.collect());
            if let Some(TaskStatus { host, phase, problem, .. }) = claim.map(|claim| claim.summary.clone()) {
                report.summary = TaskStatus { host, phase, problem, ..report.summary };
            } else if !reports.is_empty() {
                report.summary.problem = Some("no host has it, so it waits for Kafka to assign it".into());
            }
            report
        });
        let mut hosts: Vec<_> = reports.iter().map(|report| report.host.clone()).collect();
        hosts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(status_of(job, hosts, tasks.collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each task's number, watermark and whether it is idle.
    fn report(until: i64, tasks: &[(u32, i64, bool)]) -> Report {
        let task = |&(task, watermark, is_idle): &(u32, i64, bool)| TaskReport {
            input: Input { watermark: Timestamp(watermark), is_idle },
            ..TaskReport::new(task, TaskPhase::Running, "job", Vec::new())
        };
        let host = HostStatus { name: String::new(), workers: 1, standby_for: None };
        Report {
            host,
            until,
            leases: Vec::new(),
            targets: BTreeSet::new(),
            tasks: tasks.iter().map(task).collect(),
            peer: Peer::default(),
            parked: Vec::new(),
            is_saving: false,
        }
    }

    #[test]
    fn idle_tasks_follow_the_slowest_busy_one_and_never_pass_one_that_is_unheard_of() {
        for (reports, expected) in [
            (vec![report(1, &[(0, 5, true), (1, 9, false)]), report(1, &[(2, 7, false)])], 7),
            (vec![report(1, &[(0, 5, true), (1, 9, true), (2, 7, true)])], 9),
            (vec![report(1, &[(0, 5, true), (1, 9, false)])], i64::MIN),
            (vec![report(2, &[(0, 5, true), (1, 9, false), (2, 6, false)]), report(1, &[(2, 6, true)])], 6),
        ] {
            assert_eq!(watermark(&reports, 3), Timestamp(expected));
        }
    }
}
