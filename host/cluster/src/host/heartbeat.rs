//! A host's round of the store: it files its report, and learns what commands and other hosts say.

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
/// While a command waits for it.
const QUICK_INTERVAL: Duration = Duration::from_millis(200);
/// Every host with an idle task reads every report, so the more there are, the less often.
const IDLE_CHECK_DELAY_PER_REPORT: Duration = Duration::from_millis(100);
/// However short `failover_after` is, a report must outlast a slow round.
const REPORT_LIFETIME_MIN: Duration = Duration::from_secs(5);

/// Withdraws the host's report when it is dropped.
pub(super) struct Heartbeat(Option<(Sender<()>, JoinHandle<()>)>);

impl Drop for Heartbeat {
    fn drop(&mut self) {
        drop(self.0.take().map(|(stop, thread)| (drop(stop), thread.join())));
    }
}

impl Host {
    pub(super) fn start_heartbeat(self: &Arc<Self>) -> Result<Heartbeat> {
        let (id, host, (stop, stopped)) = (Uuid::new_v4(), self.clone(), bounded::<()>(0));
        self.cluster.delete_expired_reports()?;
        // Before any task starts: a command that does not see this has placed its hold already.
        self.write_report(id)?;
        self.check_same_sinks().inspect_err(|_| drop(self.cluster.delete_report(id)))?;
        let run = move || {
            let mut next_idle_check = Instant::now();
            let pause = || {
                if host.lease_level() >= Some(LeaseLevel::Pause) || host.settings.until.is_some() {
                    QUICK_INTERVAL
                } else {
                    INTERVAL
                }
            };
            while stopped.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
                match host.beat(id, &mut next_idle_check) {
                    // The tasks wait an outage out, and tell of it. Holds lapse meanwhile.
                    Ok(()) | Err(Error::Unavailable { .. }) => host.update_directives(),
                    Err(error) => return host.end(Err(error)),
                }
            }
            // Otherwise it lapses.
            drop(host.cluster.delete_report(id));
        };
        Ok(Heartbeat(Some((stop, thread::Builder::new().name("lookout".into()).spawn(run).at("a new thread")?))))
    }

    /// A sink would miss whatever a task wrote on a host that lacks it.
    fn check_same_sinks(&self) -> Result<()> {
        let (own, reports) = (self.version().targets(), self.cluster.reports()?);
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
        // In turn, so that an older answer cannot overwrite a newer.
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
        let (lasts, (host, tasks)) =
            (self.version().pipeline().failover_after().max(REPORT_LIFETIME_MIN), self.describe());
        let (until, targets) = (now() + lasts.as_millis() as i64, self.version().targets());
        self.cluster.write_report(id, &Report { host, until, leases, targets, tasks })
    }

    /// Gives idle tasks the watermark of the others, as one host would. Tells how many reports it read.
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

    /// For `--until-idle`: whether all tasks, on any host, have done all that was there at the start.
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
