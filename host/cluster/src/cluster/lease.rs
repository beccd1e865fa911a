//! Leases: what a command asks of all hosts while it takes a savepoint or makes a repair. A lease expires unless renewed.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_storage::Store;
use uuid::Uuid;

use super::Cluster;
use crate::objects::{encode, now, read_all};

const LEASES: &str = "holds";
const LEASE_MILLIS: i64 = 20_000;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);

/// What a lease asks of the hosts. Each level includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LeaseLevel {
    /// Delete no checkpoint's files.
    Keep,
    /// Read no more input, so that the repartition topics drain.
    Pause,
    Stop,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub id: Uuid,
    #[serde(rename = "step")]
    pub level: LeaseLevel,
    pub until: i64,
    /// Set if the lease is a repair's, and `level` then means nothing: the number of the request to be served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<u32>,
    /// Whether the hosts are to write their parts of a savepoint.
    #[serde(default)]
    pub is_saving: bool,
}

impl Lease {
    /// What the leases that are in force ask of a host.
    pub fn level_of(leases: &[Self]) -> Option<LeaseLevel> {
        leases.iter().filter(|lease| lease.until > now() && lease.repair.is_none()).map(|lease| lease.level).max()
    }
}

/// Renews a lease in the background, and releases it when dropped.
pub(crate) struct LeaseGuard {
    pub id: Uuid,
    writer: Arc<LeaseWriter>,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

struct LeaseWriter {
    store: Store,
    id: Uuid,
    /// Locked during a write, so that a renewal cannot undo a change.
    lease: Mutex<Lease>,
}

impl LeaseWriter {
    fn path(&self) -> String {
        format!("{LEASES}/{}.json", self.id)
    }

    fn write(&self, change: impl FnOnce(&mut Lease)) -> Result<()> {
        let mut lease = self.lease.lock();
        change(&mut lease);
        lease.until = now() + LEASE_MILLIS;
        self.store.put(self.path(), encode(&*lease).into()).map(drop)
    }
}

impl LeaseGuard {
    pub fn set_level(&self, level: LeaseLevel) -> Result<()> {
        self.writer.write(|lease| lease.level = level)
    }

    pub fn set_saving(&self) -> Result<()> {
        self.writer.write(|lease| lease.is_saving = true)
    }

    pub fn set_repair(&self, request: u32) -> Result<()> {
        self.writer.write(|lease| lease.repair = Some(request))
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        drop(self.renewer.take().map(|(stop, thread)| (drop(stop), thread.join())));
        // If the delete fails, the lease expires by itself.
        drop(self.writer.store.delete(&self.writer.path()));
    }
}

impl Cluster {
    pub(crate) fn take_lease(&self, level: LeaseLevel) -> Result<LeaseGuard> {
        self.hold_lease(Lease { id: Uuid::new_v4(), level, until: 0, repair: None, is_saving: false })
    }

    /// The lease starts with request 0, which is never written.
    pub(crate) fn take_repair_lease(&self) -> Result<LeaseGuard> {
        self.hold_lease(Lease {
            id: Uuid::new_v4(),
            level: LeaseLevel::Keep,
            until: 0,
            repair: Some(0),
            is_saving: false,
        })
    }

    fn hold_lease(&self, lease: Lease) -> Result<LeaseGuard> {
        let writer = Arc::new(LeaseWriter { store: self.own.clone(), id: lease.id, lease: Mutex::new(lease) });
        writer.write(|_| {})?;
        let (stop, stopped) = bounded(0);
        let renewed = writer.clone();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // If the lease expires, the savepoint's copy finds a file missing and reports that.
                drop(renewed.write(|_| {}));
            }
        });
        Ok(LeaseGuard { id: writer.id, writer, renewer: Some((stop, thread)) })
    }

    /// Returns the leases in force, and deletes the expired ones that killed commands have left.
    pub(crate) fn leases(&self) -> Result<Vec<Lease>> {
        let (live, expired): (Vec<(_, Lease)>, _) =
            read_all(&self.own, LEASES)?.into_iter().partition(|(_, lease): &(_, Lease)| lease.until > now());
        for (path, lease) in expired {
            if lease.repair.is_some() {
                self.delete_repair(lease.id)?;
            } else {
                self.delete_save(lease.id)?;
            }
            self.own.delete(&path)?;
        }
        Ok(live.into_iter().map(|(_, lease)| lease).collect())
    }
}
