//! The heartbeat thread: writes the host's report to the store, and reads the leases and other hosts' reports.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use tidemill_connectors::kafka::offset_of;
use tidemill_core::error::{At, list_names};
use tidemill_core::{Error, Result};
use tidemill_runtime::saved::sum_up;
use tidemill_server::observe::status::TaskPhase;
use uuid::Uuid;

use super::Host;
use super::runner::Runner;
use crate::cluster::report::{self, Report};
use crate::cluster::{Lease, LeaseLevel};
use crate::objects::now;

const INTERVAL: Duration = Duration::from_secs(1);
/// The interval while a command is waiting for this host.
const QUICK_INTERVAL: Duration = Duration::from_millis(200);
/// Every host with an idle task reads every report, so larger clusters check less often.
const IDLE_CHECK_DELAY_PER_REPORT: Duration = Duration::from_millis(100);
/// However short `failover_after` is, a report must outlast a slow heartbeat.
const REPORT_LIFETIME_MIN: Duration = Duration::from_secs(5);

/// Stops the thread and deletes the host's report when dropped.
pub(super) struct Heartbeat(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Heartbeat {
    fn drop(&mut self) {
        drop(self.0.take().map(|(stop, thread)| (drop(stop), thread.join())));
    }
}

impl Host {
    pub(super) fn start_heartbeat(self: &Arc<Self>) -> Result<Heartbeat> {
        let id = Uuid::new_v4();
        let host = self.clone();
        let (stop, stopped) = bounded::<()>(0);
        self.cluster.delete_expired_reports()?;
        // Report before any task starts. A command that misses this report took its lease earlier, so the tasks see the
        // lease.
        self.write_report(id)?;
        self.check_same_sinks().inspect_err(|_| drop(self.cluster.delete_report(id)))?;
        let run = move || {
            let mut next_idle_check = Instant::now();
            let pause = || {
                let is_awaited = host.lease_level() >= Some(LeaseLevel::Pause) || host.repair_request().is_some();
                if is_awaited || host.settings.until.is_some() { QUICK_INTERVAL } else { INTERVAL }
            };
            while stopped.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
                match host.beat(id, &mut next_idle_check) {
                    // The tasks wait out an outage and report it. Leases may expire meanwhile, so still update.
                    Ok(()) | Err(Error::Unavailable { .. }) => host.update_directives(),
                    Err(error) => return host.end(Err(error)),
                }
            }
            // If the delete fails, the report expires by itself.
            drop(host.cluster.delete_report(id));
        };
        Ok(Heartbeat(Some((stop, thread::Builder::new().name("heartbeat".into()).spawn(run).at("a new thread")?))))
    }

    /// Refuses to join hosts that have other sinks. A sink would miss the output of tasks on a host that lacks it.
    fn check_same_sinks(&self) -> Result<()> {
        let own = self.version().targets();
        let reports = self.cluster.reports()?;
        let Some(other) = reports.iter().find(|report| report.targets != own) else { return Ok(()) };
        Err(Error::Refused(format!(
            "only one of this host and {} writes {}. To add or remove a sink or one of its inputs, stop every host, \
             and then start them with the new file",
            other.host.name,
            list_names(own.symmetric_difference(&other.targets))
        )))
    }

    fn beat(&self, id: Uuid, next_idle_check: &mut Instant) -> Result<()> {
        self.cluster.check_current()?;
        self.read_leases()?;
        self.write_report(id)?;
        let runners = self.runners();
        if runners.iter().all(|runner| runner.phase() != TaskPhase::Starting) {
            self.disk.close_savepoint();
        }
        if Instant::now() >= *next_idle_check {
            *next_idle_check = Instant::now() + IDLE_CHECK_DELAY_PER_REPORT * self.advance_idle_watermarks(&runners)?;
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
        let _one_at_a_time = self.reading_leases.lock();
        let leases = self.cluster.leases()?;
        *self.leases.lock() = leases;
        self.update_directives();
        Ok(())
    }

    fn write_report(&self, id: Uuid) -> Result<()> {
        let leases = self.leases.lock().clone();
        let is_quiescent = |runner: &Arc<Runner>| {
            runner.stage > 0
                || runner.is_done()
                || runner.phase() == TaskPhase::Refused
                || runner.observer().control.runtime_control.get().is_at_rest
        };
        let is_quiescent = self.runners().iter().all(is_quiescent);
        let leases = leases
            .into_iter()
            .filter(|lease: &Lease| lease.level == LeaseLevel::Keep || is_quiescent)
            .map(|lease| lease.id)
            .collect();
        let lifetime = self.version().pipeline().failover_after().max(REPORT_LIFETIME_MIN);
        let (host, tasks) = self.describe();
        let until = now() + lifetime.as_millis() as i64;
        let targets = self.version().targets();
        self.cluster.write_report(id, &Report { host, until, leases, targets, tasks })
    }

    /// Gives idle tasks the other tasks' watermark, as a single host would. Returns the number of reports read.
    fn advance_idle_watermarks(&self, runners: &[Arc<Runner>]) -> Result<u32> {
        let first_stages = runners.iter().filter(|runner| runner.stage == 0);
        let runtime_controls = first_stages.map(|runner| runner.observer().control.runtime_control.clone());
        let idle: Vec<_> = runtime_controls.filter(|runtime_control| runtime_control.get().is_idle).collect();
        if idle.is_empty() {
            return Ok(0);
        }
        let reports = self.cluster.reports()?;
        let watermark = report::watermark(&reports, self.cluster.spec().tasks);
        idle.iter().for_each(|runtime_control| runtime_control.set(|directives| directives.idle_watermark = watermark));
        Ok(reports.len() as u32)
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
