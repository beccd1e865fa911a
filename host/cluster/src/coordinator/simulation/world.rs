//! Hosts that each have a real coordinator, around models of the broker's group, the store and their disks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use uuid::Uuid;

use crate::coordinator::{Coordinator, Loan, Peer, Settings};

const TICK: Duration = Duration::from_millis(200);
const BEAT: Duration = Duration::from_secs(1);
pub const FAILOVER_AFTER: Duration = Duration::from_secs(6);
pub const PATIENCE: Duration = Duration::from_secs(12);
const TASK_BYTES: u64 = 1 << 30;
/// One task takes ten seconds to download.
const BYTES_PER_TICK: u64 = TASK_BYTES / 50 + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Killed,
    Frozen,
    NoStore,
    NoBroker,
}

pub struct Host {
    pub fault: Option<Fault>,
    pub coordinator: Coordinator,
    settings: Settings,
    started_at: Duration,
    next_beat: Duration,
    /// The tasks that the host believes the group has given it. `None` while it is not in the group.
    assignment: Option<BTreeSet<u32>>,
    heard_at: Duration,
    loans: BTreeSet<Loan>,
    copies: BTreeMap<u32, u64>,
    /// How much of each task is on the disk.
    disk: BTreeMap<u32, u64>,
}

impl Host {
    fn new(settings: Settings, now: Duration, disk: BTreeMap<u32, u64>) -> Self {
        Self {
            fault: None,
            coordinator: Coordinator::new(settings),
            settings,
            started_at: now,
            next_beat: now,
            assignment: None,
            heard_at: now,
            loans: BTreeSet::new(),
            copies: BTreeMap::new(),
            disk,
        }
    }

    pub fn has_on_disk(&self, task: u32) -> bool {
        self.disk.get(&task) == Some(&TASK_BYTES)
    }

    /// Whether the task makes progress here.
    pub fn runs(&self, task: u32) -> bool {
        self.fault.is_none() && self.has_on_disk(task) && self.coordinator.tasks_to_run().contains(&task)
    }

    fn download(&mut self) {
        let copied = self.coordinator.tasks_to_copy();
        self.copies.retain(|task, _| copied.contains(task));
        let wanted: Vec<_> = self.coordinator.tasks_to_run().into_iter().chain(copied.clone()).collect();
        // The files of other tasks go out of date.
        self.disk.retain(|task, _| wanted.contains(task) || self.assignment.is_none());
        if let Some(task) = wanted.into_iter().find(|task| !self.has_on_disk(*task)) {
            let bytes = self.disk.entry(task).or_default();
            *bytes = TASK_BYTES.min(*bytes + BYTES_PER_TICK);
        }
        for task in copied {
            if self.has_on_disk(task) {
                self.copies.insert(task, TASK_BYTES);
                self.coordinator.note_copied(task);
            }
        }
    }
}

pub struct World {
    pub hosts: Vec<Host>,
    pub random: Rng,
    /// How many times a host has been seen with a task on loan.
    pub loans_seen: usize,
    now: Duration,
    /// The group: when each member was last heard from, and who has each task.
    members: BTreeMap<Uuid, Duration>,
    owners: Vec<Option<Uuid>>,
    /// The store: each report and loan, with its expiry.
    reports: BTreeMap<Uuid, (Peer, Duration)>,
    loans: BTreeMap<(Uuid, Loan), Duration>,
}

impl World {
    pub fn new(mut random: Rng, hosts: usize, tasks: u32, standbys: usize) -> Self {
        let host = |_| {
            let id = Uuid::from_u128(random.u128(..));
            let settings = Settings { id, seed: random.u64(..), tasks, is_standby: true, standbys, patience: PATIENCE };
            Host::new(settings, Duration::ZERO, BTreeMap::new())
        };
        Self {
            hosts: (0..hosts).map(host).collect(),
            random,
            loans_seen: 0,
            now: Duration::ZERO,
            members: BTreeMap::new(),
            owners: vec![None; tasks as usize],
            reports: BTreeMap::new(),
            loans: BTreeMap::new(),
        }
    }

    pub fn tasks(&self) -> std::ops::Range<u32> {
        0..self.owners.len() as u32
    }

    /// A host that was killed starts again as a new process, on the same disk.
    pub fn heal(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        if host.fault.take() == Some(Fault::Killed) {
            let settings = Settings { id: Uuid::from_u128(self.random.u128(..)), ..host.settings };
            *host = Host::new(settings, self.now, std::mem::take(&mut host.disk));
        }
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.now += TICK;
            self.rebalance();
            let mut order = Vec::from_iter(0..self.hosts.len());
            self.random.shuffle(&mut order);
            order.into_iter().for_each(|index| self.run_host(index));
        }
    }

    /// Expels silent members, and evens out the tasks by moving as few as it can.
    fn rebalance(&mut self) {
        self.members.retain(|_, heard_at| self.now < *heard_at + FAILOVER_AFTER);
        let mut loads: BTreeMap<_, _> = self.members.keys().map(|id| (*id, 0)).collect();
        for owner in &mut self.owners {
            owner.take_if(|id| loads.get_mut(id).map(|load| *load += 1).is_none());
        }
        for owner in &mut self.owners {
            let Some((&idlest, &least)) = loads.iter().min_by_key(|(_, load)| **load) else { return };
            if owner.is_none_or(|id| loads[&id] > least + 1) {
                owner.replace(idlest).inspect(|id| *loads.entry(*id).or_default() -= 1);
                loads.insert(idlest, least + 1);
            }
        }
    }

    fn run_host(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let fault = host.fault;
        if matches!(fault, Some(Fault::Killed | Fault::Frozen)) {
            return;
        }
        host.coordinator.tick(self.now - host.started_at);
        self.follow_group(index);
        if fault != Some(Fault::NoStore) {
            if self.now >= self.hosts[index].next_beat {
                self.beat(index);
            }
            self.hosts[index].download();
        }
    }

    fn follow_group(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let id = host.settings.id;
        let is_cut_off = host.coordinator.is_cut_off();
        if (is_cut_off || self.now >= host.heard_at + FAILOVER_AFTER) && host.assignment.take().is_some() {
            host.coordinator.note_lost();
            self.members.remove(&id);
        }
        if is_cut_off || host.fault == Some(Fault::NoBroker) {
            return;
        }
        host.heard_at = self.now;
        self.members.insert(id, self.now);
        let own: BTreeSet<_> =
            (0..).zip(&self.owners).filter(|(_, owner)| **owner == Some(id)).map(|it| it.0).collect();
        if host.assignment.as_ref() != Some(&own) {
            let before = host.assignment.replace(own.clone()).unwrap_or_default();
            host.coordinator.note_revoked(&Vec::from_iter(&before - &own));
            let local_bytes = |task| host.disk.get(&task).copied().unwrap_or(0);
            host.coordinator.note_assigned(&Vec::from_iter(&own - &before), local_bytes);
            host.next_beat = self.now;
        }
    }

    fn beat(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let id = host.settings.id;
        let expiry = self.now + FAILOVER_AFTER;
        host.next_beat = self.now + BEAT;
        for ended in std::mem::replace(&mut host.loans, host.coordinator.loans()) {
            self.loans.remove(&(id, ended));
        }
        self.loans.extend(host.loans.iter().map(|loan| ((id, *loan), expiry)));
        let local_bytes = |task| host.disk.get(&task).copied().unwrap_or(0);
        let peer = host.coordinator.describe(host.coordinator.tasks_to_run(), host.copies.clone(), local_bytes);
        self.reports.insert(id, (peer, expiry));
        self.loans.retain(|_, until| *until > self.now);
        self.reports.retain(|_, (_, until)| *until > self.now);
        let borrowed: BTreeSet<_> = self.loans.keys().filter(|(_, loan)| loan.to == id).map(|it| it.1.task).collect();
        self.loans_seen += borrowed.len();
        host.coordinator.note_reported(borrowed);
        // A host reads the reports only now and then, unless it is waiting for another.
        if host.coordinator.awaits_peers() || self.random.u8(..6) == 0 {
            host.coordinator.note_peers(self.reports.values().map(|(peer, _)| peer.clone()).collect());
        }
    }
}
