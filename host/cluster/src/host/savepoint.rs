//! The thread that writes this host's parts of a savepoint.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use tidemill_core::Result;
use tidemill_core::error::At;
use tidemill_core::limits::Budget;
use uuid::Uuid;

use super::Host;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A lease, a task and a stage.
type PartId = (Uuid, u32, usize);

impl Host {
    pub(super) fn start_saving(self: &Arc<Self>) -> Result<()> {
        let host = self.clone();
        let transfer_bytes = Budget::split(self.settings.memory_bytes).transfer_bytes;
        let run = move || {
            let mut answered = BTreeSet::new();
            while !host.is_ending() {
                let asked = host.parts_asked();
                answered.retain(|part| asked.contains(part));
                let next = asked.difference(&answered).next().copied();
                host.is_saving.store(next.is_some(), Relaxed);
                match next.map(|(lease, task, stage)| host.cluster.save_part(lease, task, stage, transfer_bytes)) {
                    Some(Ok(())) => answered.extend(next),
                    Some(Err(error)) => {
                        // The command copies the part itself if this goes on.
                        tracing::debug!("a savepoint waits: {:?}", error.to_string());
                        host.is_saving.store(false, Relaxed);
                        thread::sleep(POLL_INTERVAL);
                    }
                    None => thread::sleep(POLL_INTERVAL),
                }
            }
        };
        thread::Builder::new().name("savepoint".into()).spawn(run).map(drop).at("a new thread")
    }

    fn parts_asked(&self) -> BTreeSet<PartId> {
        let leases: Vec<_> = self.leases.lock().iter().filter(|lease| lease.is_saving).map(|lease| lease.id).collect();
        let of_lease = |lease| self.runners().into_iter().map(move |runner| (lease, runner.task.number, runner.stage));
        leases.into_iter().flat_map(of_lease).collect()
    }
}
