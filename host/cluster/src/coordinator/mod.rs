//! Decides which tasks a host runs, lends and keeps copies of. Does no I/O, and is told the time.
//!
//! The broker assigns each task to a host, and knows nothing of standbys. So a host that is given a large task *lends*
//! it to the task's standby, copies its checkpoints meanwhile, and then recalls it. None of this needs agreement: if two
//! hosts run a task, the checkpoint store fences one of them.

#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A loan moves a task twice, which takes longer than downloading this much.
const LOAN_BYTES_MIN: u64 = 16 << 20;
/// How long a standby gets to take up a loan.
const ACCEPT_WAIT: Duration = Duration::from_secs(5);
/// How long a standby gets to take a recalled task's last checkpoint.
const RECALL_WAIT: Duration = Duration::from_secs(30);
/// A longer gap between two ticks means that the host itself was held up.
const TICK_GAP_MAX: Duration = Duration::from_secs(1);

/// What a host tells the others about itself.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub id: Uuid,
    /// Stays the same when the host restarts on the same disk, so that it stays a standby for the same tasks.
    pub seed: u64,
    /// Whether the host can keep copies and take loans now.
    pub is_standby: bool,
    /// The tasks that the host runs, or is still stopping.
    pub tasks: BTreeSet<u32>,
    /// The size of each task whose last checkpoints are on the host's disk.
    pub copies: BTreeMap<u32, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Loan {
    pub task: u32,
    pub to: Uuid,
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub id: Uuid,
    pub seed: u64,
    pub tasks: u32,
    pub is_standby: bool,
    /// How many standbys each task has.
    pub standbys: usize,
    /// How long the host may be without the store before it gives up its tasks.
    pub patience: Duration,
}

/// Who runs a task that the broker has assigned to this host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Custody {
    Own,
    Lent { to: Uuid, since: Duration },
    Recalled { from: Uuid, since: Duration },
}

pub(crate) struct Coordinator {
    settings: Settings,
    assigned: BTreeMap<u32, Custody>,
    borrowed: BTreeSet<u32>,
    /// The other hosts, as last read.
    peers: Vec<Peer>,
    is_member: bool,
    /// The time since the host started, as of the last tick.
    now: Duration,
    store_reached_at: Duration,
}

impl Coordinator {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            assigned: BTreeMap::new(),
            borrowed: BTreeSet::new(),
            peers: Vec::new(),
            is_member: false,
            now: Duration::ZERO,
            store_reached_at: Duration::ZERO,
        }
    }

    /// Call this several times a second.
    pub fn tick(&mut self, now: Duration) {
        let gap = now.saturating_sub(self.now);
        if gap > TICK_GAP_MAX {
            self.store_reached_at += gap;
        }
        self.now = now;
    }

    /// If so, the host must leave the group, and join again once this is over.
    pub fn is_cut_off(&self) -> bool {
        self.now > self.store_reached_at + self.settings.patience
    }

    /// `local_bytes` tells how much of a task's checkpoints is on this host's disk already.
    pub fn note_assigned(&mut self, tasks: &[u32], local_bytes: impl Fn(u32) -> u64) {
        self.is_member = true;
        for &task in tasks.iter().filter(|task| **task < self.settings.tasks) {
            let copies = self.standby_peers().filter_map(|peer| Some((*peer.copies.get(&task)?, peer.id)));
            let is_worth_it = |bytes| bytes >= LOAN_BYTES_MIN && local_bytes(task) < bytes / 2;
            let custody = match copies.max() {
                Some((bytes, to)) if !self.borrowed.contains(&task) && is_worth_it(bytes) => {
                    Custody::Lent { to, since: self.now }
                }
                _ => Custody::Own,
            };
            self.assigned.insert(task, custody);
        }
    }

    pub fn note_revoked(&mut self, tasks: &[u32]) {
        self.assigned.retain(|task, _| !tasks.contains(task));
    }

    /// The host has left the group, or was expelled.
    pub fn note_lost(&mut self) {
        self.is_member = false;
        self.assigned.clear();
    }

    /// The host has written its report, and found that these tasks are on loan to it.
    pub fn note_reported(&mut self, borrowed: BTreeSet<u32>) {
        self.store_reached_at = self.now;
        self.borrowed = borrowed;
    }

    /// Takes the live hosts' reports.
    pub fn note_peers(&mut self, mut peers: Vec<Peer>) {
        peers.retain(|peer| peer.id != self.settings.id);
        for (task, custody) in &mut self.assigned {
            let (Custody::Lent { to: host, since } | Custody::Recalled { from: host, since }) = *custody else {
                continue;
            };
            let peer = peers.iter().find(|peer| peer.id == host);
            let is_there = peer.is_some_and(|peer| peer.tasks.contains(task));
            let waited = self.now.saturating_sub(since);
            let goes_on = match custody {
                Custody::Lent { .. } => peer.is_some_and(|peer| peer.is_standby) && (is_there || waited < ACCEPT_WAIT),
                _ => is_there && waited < RECALL_WAIT,
            };
            if !goes_on {
                *custody = Custody::Own;
            }
        }
        self.peers = peers;
    }

    /// The task's last checkpoints are now on this host's disk.
    pub fn note_copied(&mut self, task: u32) {
        if let Some(custody) = self.assigned.get_mut(&task)
            && let Custody::Lent { to, .. } = *custody
        {
            *custody = Custody::Recalled { from: to, since: self.now };
        }
    }

    /// Whether a task waits for news of another host.
    pub fn awaits_peers(&self) -> bool {
        self.assigned.values().any(|custody| *custody != Custody::Own)
    }

    /// What to tell the others, given the `tasks` that are on this host and its `copies` of others.
    pub fn describe(
        &self,
        tasks: BTreeSet<u32>,
        mut copies: BTreeMap<u32, u64>,
        local_bytes: impl Fn(u32) -> u64,
    ) -> Peer {
        // A borrowed task's next host may want to prolong the loan.
        copies.extend(tasks.iter().filter(|task| self.is_borrowed(**task)).map(|&task| (task, local_bytes(task))));
        Peer { id: self.settings.id, seed: self.settings.seed, is_standby: self.is_standby(), tasks, copies }
    }

    pub fn is_member(&self) -> bool {
        self.is_member
    }

    fn is_standby(&self) -> bool {
        self.settings.is_standby && self.is_member
    }

    pub fn tasks_to_run(&self) -> BTreeSet<u32> {
        let own = self.assigned.iter().filter(|(_, custody)| **custody == Custody::Own).map(|(task, _)| *task);
        own.chain(self.borrowed.iter().copied().filter(|task| self.is_borrowed(*task))).collect()
    }

    pub fn is_borrowed(&self, task: u32) -> bool {
        self.is_member && self.borrowed.contains(&task) && !self.assigned.contains_key(&task)
    }

    pub fn loans(&self) -> BTreeSet<Loan> {
        let loan = |(&task, custody): (&u32, &Custody)| match *custody {
            Custody::Lent { to, .. } => Some(Loan { task, to }),
            _ => None,
        };
        self.assigned.iter().filter_map(loan).collect()
    }

    /// The tasks whose checkpoints the host should keep on its disk while others run them, the most urgent first.
    pub fn tasks_to_copy(&self) -> Vec<u32> {
        let lent = self.assigned.iter().filter(|(_, custody)| **custody != Custody::Own).map(|(task, _)| *task);
        let is_elsewhere = |task: &u32| !self.assigned.contains_key(task) && !self.is_borrowed(*task);
        lent.chain((0..self.settings.tasks).filter(is_elsewhere).filter(|task| self.stands_by(*task))).collect()
    }

    /// Rendezvous hashing: hosts that see the same peers choose the same standbys, and few change when a host does.
    fn stands_by(&self, task: u32) -> bool {
        let rank = |seed: u64, id: Uuid| (xxh3_64_with_seed(&task.to_be_bytes(), seed), id);
        let own = rank(self.settings.seed, self.settings.id);
        let ahead = self.standby_peers().filter(|peer| !peer.tasks.contains(&task) && rank(peer.seed, peer.id) > own);
        self.is_standby() && ahead.count() < self.settings.standbys
    }

    fn standby_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| peer.is_standby)
    }
}
