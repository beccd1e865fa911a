//! The heartbeat thread: writes the host's report and loans to the store, and reads what commands and hosts left there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded, select};
use tidemill_connectors::kafka::offset_of;
use tidemill_core::error::{At, list_names};
use tidemill_core::{Error, Result};
use tidemill_runtime::saved::sum_up;
use tidemill_server::observe::status::TaskPhase;

use super::Host;
use super::runner::Runner;
use crate::cluster::report::{self, Report};
use crate::cluster::{Lease, LeaseLevel};
use crate::coordinator::{Loan, Peer};
use crate::objects::now;

const INTERVAL: Duration = Duration::from_secs(1);
/// The interval while a command is waiting for this host.
const QUICK_INTERVAL: Duration = Duration::from_millis(200);
/// Every host reads every report, so a larger cluster does it less often. An idle task's watermark waits for them.
const DELAY_PER_REPORT: Duration = Duration::from_millis(300);
const IDLE_DELAY_PER_REPORT: Duration = Duration::from_millis(100);
/// However short `failover_after` is, a report must outlast a slow heartbeat.
const REPORT_LIFETIME_MIN: Duration = Duration::from_secs(5);

/// Stops the thread and deletes the host's report when dropped.
pub(super) struct Heartbeat(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Heartbeat {
    fn drop(&mut self) {
        drop(self.0.take().map(|(stop, thread)| (drop(stop), thread.join())));
    }
}

struct LastBeat {
    loans: BTreeSet<Loan>,
    reports: u32,
    reports_read_at: Instant,
}

impl Host {
    pub(super) fn start_heartbeat(self: &Arc<Self>) -> Result<Heartbeat> {
        let host = self.clone();
        let (stop, stopped) = bounded::<()>(0);
        self.cluster.delete_expired_reports()?;
        // Report before any task starts. A command that misses this report took its lease earlier, so the tasks see the
        // lease.
        self.write_report()?;
        let reports = self.cluster.reports()?;
        self.check_same_sinks(&reports).inspect_err(|_| drop(self.cluster.delete_report(self.id)))?;
        self.note_reports(&reports);
        let run = move || {
            let mut last =
                LastBeat { loans: BTreeSet::new(), reports: reports.len() as u32, reports_read_at: Instant::now() };
            loop {
                let is_awaited = host.lease_level() >= Some(LeaseLevel::Pause) || host.repair_request().is_some();
                let pause = if is_awaited || host.settings.until.is_some() { QUICK_INTERVAL } else { INTERVAL };
                select! {
                    recv(stopped) -> _ => break,
                    recv(host.beat_now.1) -> _ => {}
                    default(pause) => {}
                }
                match host.beat(&mut last) {
                    // The tasks report an outage. Leases may expire meanwhile, so still update.
                    Ok(()) | Err(Error::Unavailable { .. }) => host.reconcile(),
                    Err(error) => return host.end(Err(error)),
                }
            }
            // If a delete fails, the object expires by itself.
            drop(last.loans.iter().try_for_each(|loan| host.cluster.end_loan(host.id, loan)));
            drop(host.cluster.delete_report(host.id));
        };
        Ok(Heartbeat(Some((stop, thread::Builder::new().name("heartbeat".into()).spawn(run).at("a new thread")?))))
    }

    /// Refuses to join hosts that have other sinks. A sink would miss the output of tasks on a host that lacks it.
    fn check_same_sinks(&self, reports: &[Report]) -> Result<()> {
        let own = self.version().targets();
        let Some(other) = reports.iter().find(|report| report.targets != own) else { return Ok(()) };
        Err(Error::Refused(format!(
            "only one of this host and {} writes {}. To add or remove a sink or one of its inputs, stop every host, \
             and then start them with the new file",
            other.host.name,
            list_names(own.symmetric_difference(&other.targets))
        )))
    }

    fn beat(&self, last: &mut LastBeat) -> Result<()> {
        self.cluster.check_current()?;
        self.update_loans(&mut last.loans)?;
        self.read_leases()?;
        self.write_report()?;
        let borrowed = if self.settings.is_standby { self.cluster.borrowed_by(self.id)? } else { BTreeSet::new() };
        self.coordinator.lock().note_reported(borrowed);
        let runners = self.runners();
        if runners.iter().all(|runner| runner.phase() != TaskPhase::Starting) {
            self.savepoint.close();
        }
        let has_idle_task = runners.iter().any(|runner| runner.stage == 0 && runner.directives().get().is_idle);
        let delay = if has_idle_task { IDLE_DELAY_PER_REPORT } else { DELAY_PER_REPORT };
        if self.coordinator.lock().awaits_peers() || last.reports_read_at.elapsed() >= delay * last.reports {
            let reports = self.cluster.reports()?;
            last.reports = reports.len() as u32;
            last.reports_read_at = Instant::now();
            self.note_reports(&reports);
        }
        if !self.is_ending() && self.lease_level() == Some(LeaseLevel::Stop) {
            tracing::info!("taking a checkpoint and stopping, as `tidemill stop --savepoint` asks");
            self.end(Ok(()));
        }
        if self.has_read_all(&runners)? {
            self.end(Ok(()));
        }
        Ok(())
    }

    pub(super) fn read_leases(&self) -> Result<()> {
        // One reader at a time, so that an older listing cannot overwrite a newer one.
        let asked_at = Instant::now();
        let mut read_at = self.reading_leases.lock();
        // Tasks that start together share a listing, or the heartbeat would wait behind them all.
        if read_at.is_some_and(|read_at| read_at > asked_at) {
            return Ok(());
        }
        let began = Instant::now();
        let leases = self.cluster.leases()?;
        *read_at = Some(began);
        *self.leases.lock() = leases;
        self.update_directives();
        Ok(())
    }

    fn write_report(&self) -> Result<()> {
        let leases = self.leases.lock().clone();
        let is_quiescent = |runner: &Arc<Runner>| {
            runner.stage > 0
                || runner.is_done()
                || matches!(runner.phase(), TaskPhase::Refused | TaskPhase::Parked)
                || runner.directives().get().is_at_rest
        };
        let is_quiescent = self.runners().iter().all(is_quiescent);
        let leases = leases
            .into_iter()
            .filter(|lease: &Lease| lease.level == LeaseLevel::Keep || is_quiescent)
            .map(|lease| lease.id)
            .collect();
        let (host, tasks) = self.describe();
        let parked = self.runners().into_iter().filter(|runner| runner.phase() == TaskPhase::Parked);
        let report = Report {
            host,
            until: self.expiry(),
            leases,
            targets: self.version().targets(),
            tasks,
            peer: self.peer(),
            parked: parked.map(|runner| (runner.task.number, runner.stage)).collect(),
            is_saving: self.is_saving.load(Relaxed),
        };
        self.cluster.write_report(self.id, &report)
    }

    /// When a report or a loan that is written now expires.
    fn expiry(&self) -> i64 {
        now() + self.version().pipeline().failover_after().max(REPORT_LIFETIME_MIN).as_millis() as i64
    }

    fn peer(&self) -> Peer {
        let tasks = self.live_tasks();
        let copies = self.disk.copies();
        self.coordinator.lock().describe(tasks, copies, |task| self.disk.local_bytes(task))
    }

    /// `stored` has the loans that may be in the store.
    fn update_loans(&self, stored: &mut BTreeSet<Loan>) -> Result<()> {
        let loans = self.coordinator.lock().loans();
        stored.difference(&loans).try_for_each(|loan| self.cluster.end_loan(self.id, loan))?;
        *stored = loans;
        self.cluster.renew_loans(self.id, stored, self.expiry())
    }

    fn note_reports(&self, reports: &[Report]) {
        self.coordinator.lock().note_peers(reports.iter().map(|report| report.peer.clone()).collect());
        for (stage, tasks) in self.parked.iter().enumerate() {
            let parked = reports.iter().flat_map(|report| &report.parked);
            *tasks.lock() = parked.filter(|(_, parked)| *parked == stage).map(|(task, _)| *task).collect();
        }
        // An idle task takes the other tasks' watermark, as an idle partition would on a single host.
        let watermark = report::watermark(reports, self.cluster.spec().tasks);
        for runner in self.runners().iter().filter(|runner| runner.stage == 0) {
            runner.directives().set(|directives| {
                if directives.is_idle {
                    directives.idle_watermark = watermark;
                }
            });
        }
    }

    /// For `--until-idle`: whether every task, on any host, has processed the input that existed at the start.
    fn has_read_all(&self, runners: &[Arc<Runner>]) -> Result<bool> {
        let is_waiting = |runner: &Arc<Runner>| {
            if runner.stage == 0 { runner.is_done() } else { runner.phase() == TaskPhase::Running }
        };
        let Some(ends) = self.settings.until.as_ref().filter(|_| self.has_joined() && runners.iter().all(is_waiting))
        else {
            return Ok(false);
        };
        let pieces = self.cluster.pieces(0..self.cluster.spec().tasks)?;
        let is_short = sum_up(&pieces).partitions.iter().any(|at| {
            ends.get(&*at.name)
                .is_some_and(|end| at.position.as_ref().and_then(offset_of).is_some_and(|offset| offset < *end))
        });
        Ok(!is_short && self.cluster.find_unstarted(&pieces).or_else(|| self.cluster.find_in_flight(&pieces)).is_none())
    }
}
