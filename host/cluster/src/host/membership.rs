//! Keeps the host in the broker's group while it can reach the store, and passes the group's decisions on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crossbeam_channel::bounded;
use parking_lot::Mutex;
use tidemill_core::Result;

use super::Host;
use crate::broker::{GroupMember, Rebalance};

const POLL_WAIT: Duration = Duration::from_millis(100);
const LEAVE_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Membership(Mutex<Option<Joined>>);

struct Joined {
    member: Arc<dyn GroupMember>,
    /// Leaving may call the listener much later, when the host has joined again.
    has_left: Arc<AtomicBool>,
}

impl Membership {
    fn member(&self) -> Option<Arc<dyn GroupMember>> {
        self.0.lock().as_ref().map(|joined| joined.member.clone())
    }

    pub fn leave(&self) {
        let Some(Joined { member, has_left }) = self.0.lock().take() else { return };
        has_left.store(true, SeqCst);
        // Leaving blocks if no broker is reachable, so do not wait long. The group then times this host out.
        let (left, is_done) = bounded::<()>(0);
        thread::spawn(move || drop((member, left)));
        let _ = is_done.recv_timeout(LEAVE_WAIT);
    }
}

impl Host {
    /// Joins or leaves the group as need be, and waits briefly for its news.
    pub(super) fn follow_group(self: &Arc<Self>) -> Result<()> {
        let mut coordinator = self.coordinator.lock();
        coordinator.tick(self.started_at.elapsed());
        let is_cut_off = coordinator.is_cut_off();
        drop(coordinator);
        match self.membership.member() {
            Some(member) if !is_cut_off => return member.poll(POLL_WAIT),
            None if !is_cut_off => return self.join(),
            None => thread::sleep(POLL_WAIT),
            Some(member) => {
                let store = self.cluster.store_label();
                tracing::warn!("this host cannot reach {store}, so its tasks go to others; it will join again");
                self.coordinator.lock().note_lost();
                self.reconcile();
                drop(member);
                self.membership.leave();
            }
        }
        Ok(())
    }

    fn join(self: &Arc<Self>) -> Result<()> {
        let has_left = Arc::new(AtomicBool::new(false));
        let is_stale = has_left.clone();
        let host = Arc::downgrade(self);
        let listener = move |change| {
            if let Some(host) = host.upgrade().filter(|_| !is_stale.load(SeqCst)) {
                host.rebalance(change);
            }
        };
        let failover_after = self.version().pipeline().failover_after();
        let member =
            self.settings.assigner.join(&self.cluster.spec().task_topic(), failover_after, Box::new(listener))?;
        *self.membership.0.lock() = Some(Joined { member, has_left });
        Ok(())
    }

    fn rebalance(self: &Arc<Self>, change: Rebalance) {
        self.runners.lock().get_or_insert_default();
        let mut coordinator = self.coordinator.lock();
        match &change {
            Rebalance::Assigned(tasks) => {
                coordinator.note_assigned(tasks, |task| self.disk.local_bytes(task));
                for loan in coordinator.loans().iter().filter(|loan| tasks.contains(&loan.task)) {
                    tracing::info!(
                        "task {} is assigned to this host, and its standby runs it until it is copied",
                        loan.task
                    );
                }
            }
            Rebalance::Revoked(tasks) => coordinator.note_revoked(tasks),
            Rebalance::Lost => {
                tracing::warn!(
                    "Kafka has not heard from this host in time, so its tasks go to others; it will join again"
                );
                coordinator.note_lost();
            }
        }
        drop(coordinator);
        self.reconcile();
        let _ = self.beat_now.0.try_send(());
        if let Rebalance::Revoked(_) = change {
            self.wait_for_handover();
        }
    }

    /// Asks whoever gave the task to this host whether it still stands. A host that was suspended cannot know.
    pub(super) fn is_confirmed(&self, task: u32) -> bool {
        if self.coordinator.lock().is_borrowed(task) {
            return self.cluster.borrowed_by(self.id).is_ok_and(|tasks| tasks.contains(&task));
        }
        self.membership.member().is_some_and(|member| member.is_confirmed(task))
    }
}
