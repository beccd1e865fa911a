//! Decides which partition is read next, and what the job's watermark is. Knows nothing of bytes.
//!
//! One rule says when a timed partition holds the watermark back: from when it is added until it is finished, except
//! while it is idle. A partition is idle when it has nothing to read and has been quiet for `idle_after`. It holds at
//! its own watermark or, until it has one, at the watermark of its first record.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use tidemill_core::plan::TimePlan;
use tidemill_core::time::Timestamp;

/// A watermark that follows the wall clock rises by this much, so that an idle job takes few steps.
const CLOCK_STEP_MILLIS: i64 = 100;

/// How a partition relates to time. Partitions are read in the order of these variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Preload,
    WallClock,
    Timed { max_delay: Duration, idle_after: Duration, follows_clock: bool },
}

/// Lower goes first: by role, then by the watermark with the next record counted, then by arrival.
/// The partition's index comes last.
type Priority = (u8, Timestamp, u64, usize);

struct PartitionState {
    role: Role,
    arrival: u64,
    /// `NONE` once the partition has finished.
    watermark: Timestamp,
    /// Where the partition holds the job's watermark, if it does.
    hold: Option<Timestamp>,
    /// When the partition becomes idle if nothing arrives. Time without polling, as under backpressure, does not count.
    idle_at: Option<Timestamp>,
}

/// Counts the unfinished partitions, and the sources that may yet get partitions.
#[derive(Default)]
struct Open {
    wall_clock: isize,
    timed: isize,
    /// How many of the timed ones follow the wall clock.
    following_clock: isize,
}

#[derive(Default)]
pub(super) struct Watermarks {
    partitions: Vec<PartitionState>,
    arrivals: u64,
    ready: BinaryHeap<Reverse<Priority>>,
    /// The timed partitions that are neither finished nor idle, apart from the one being read.
    holding: BTreeSet<(Timestamp, usize)>,
    /// The partitions in `holding` that have nothing to read, ordered by when they become idle.
    going_idle: BTreeSet<(Timestamp, usize)>,
    /// The lowest watermark in `holding`, while a partition is being read.
    held_at: Timestamp,
    /// The highest of the partitions' watermarks. `None` if it must be computed again.
    furthest: Option<Timestamp>,
    open: Open,
    /// The longest `max_delay` of the partitions that follow the wall clock.
    clock_delay: Duration,
    job: Timestamp,
}

impl Watermarks {
    pub fn new(job: Timestamp) -> Self {
        Self { job, ..Self::default() }
    }

    /// Adds a partition, with the greatest time read from it. Its index must be the next unused one, or that of a
    /// finished partition. Partitions that were added earlier win ties.
    pub fn add(&mut self, partition: usize, role: Role, greatest_time: Timestamp) {
        self.arrivals += 1;
        let state = PartitionState {
            role,
            arrival: self.arrivals,
            watermark: role.watermark(greatest_time),
            hold: None,
            idle_at: None,
        };
        match self.partitions.get_mut(partition) {
            Some(finished) => *finished = state,
            None => self.partitions.push(state),
        }
        self.furthest = None;
        self.busy(partition);
        self.expect(role);
    }

    /// Counts a source that may yet get partitions as open, even while it has none.
    pub fn expect(&mut self, role: Role) {
        self.count(role, 1);
    }

    fn count(&mut self, role: Role, change: isize) {
        match role {
            Role::Preload => {}
            Role::WallClock => self.open.wall_clock += change,
            Role::Timed { max_delay, follows_clock, .. } => {
                self.open.timed += change;
                if follows_clock {
                    self.open.following_clock += change;
                    self.clock_delay = self.clock_delay.max(max_delay);
                }
            }
        }
    }

    /// A time for a record that has none. With this time the record is not late, and moves no watermark.
    pub fn neutral_time(&self, partition: usize) -> Timestamp {
        let state = &self.partitions[partition];
        let delay = if let Role::Timed { max_delay, .. } = state.role { max_delay } else { Duration::ZERO };
        state.watermark.plus(delay).max(self.job).max(Timestamp(0))
    }

    fn priority(&self, partition: usize, next: Timestamp) -> Priority {
        let state = &self.partitions[partition];
        let class = match state.role {
            Role::Preload => 0,
            Role::WallClock => 1,
            Role::Timed { .. } => 2,
        };
        (class, state.watermark.max(state.role.watermark(next)), state.arrival, partition)
    }

    fn set_hold(&mut self, partition: usize, hold: Option<Timestamp>) {
        let state = &mut self.partitions[partition];
        let hold = hold.filter(|_| matches!(state.role, Role::Timed { .. }));
        if let Some(old) = std::mem::replace(&mut state.hold, hold) {
            self.holding.remove(&(old, partition));
        }
        self.holding.extend(hold.map(|hold| (hold, partition)));
    }

    fn set_idle_at(&mut self, partition: usize, idle_at: Option<Timestamp>) {
        if let Some(old) = std::mem::replace(&mut self.partitions[partition].idle_at, idle_at) {
            self.going_idle.remove(&(old, partition));
        }
        self.going_idle.extend(idle_at.map(|idle_at| (idle_at, partition)));
    }

    /// Starts reading the partition that is furthest behind. One of `wait`, `busy`, `empty` or
    /// `finish` must follow before the next.
    pub fn choose(&mut self) -> Option<usize> {
        let Reverse((.., partition)) = self.ready.pop()?;
        self.set_hold(partition, None);
        self.furthest = None;
        self.held_at = self.holding.first().map_or(Timestamp::END, |(watermark, _)| *watermark);
        Some(partition)
    }

    /// Whether the chosen partition, whose next record has this time, is still furthest behind.
    #[inline]
    pub fn stays_first(&self, partition: usize, next: Timestamp) -> bool {
        self.ready.peek().is_none_or(|Reverse(other)| self.priority(partition, next) < *other)
    }

    /// Counts a record of the chosen partition, and returns the job's watermark for that record.
    #[inline]
    pub fn read(&mut self, partition: usize, time: Timestamp, now: Timestamp) -> Timestamp {
        let state = &mut self.partitions[partition];
        match state.role {
            Role::Preload => self.job,
            // If no timed partition holds the watermark, nothing is gained by scanning them all.
            Role::WallClock if self.holding.is_empty() && self.open.timed > 0 => self.job,
            Role::WallClock => self.advance(now),
            Role::Timed { .. } => {
                state.watermark = state.watermark.max(state.role.watermark(time));
                self.job = self.job.max(state.watermark.min(self.held_at));
                self.job
            }
        }
    }

    /// Notes that the partition has a record with this time, and is ready to be chosen.
    pub fn wait(&mut self, partition: usize, next: Timestamp) {
        let priority = self.priority(partition, next);
        let watermark = self.partitions[partition].watermark;
        self.set_idle_at(partition, None);
        self.set_hold(partition, Some(if watermark.is_none() { priority.1 } else { watermark }));
        self.ready.push(Reverse(priority));
    }

    /// Notes that the partition has or may have records, so it is not idle.
    pub fn busy(&mut self, partition: usize) {
        self.set_idle_at(partition, None);
        self.set_hold(partition, Some(self.partitions[partition].watermark));
    }

    /// Notes that the partition's position has moved with no record. If it was idle or going idle, it still is.
    pub fn moved(&mut self, partition: usize) {
        if self.partitions[partition].idle_at.is_none() {
            self.busy(partition);
        }
    }

    /// Notes that the partition was polled just now, had nothing, and has been quiet at least since `since`.
    pub fn empty(&mut self, partition: usize, since: Timestamp, now: Timestamp) {
        let state = &self.partitions[partition];
        let idle_at = match state.role {
            Role::Timed { max_delay: TimePlan::DELAY_ALL, .. } => Timestamp::END,
            _ if since.is_none() => since,
            Role::Timed { idle_after, .. } => since.min(now).plus(idle_after),
            Role::Preload | Role::WallClock => return,
        };
        let idle_at = idle_at.min(state.idle_at.unwrap_or(Timestamp::END));
        self.set_hold(partition, (idle_at > now).then_some(state.watermark));
        self.set_idle_at(partition, Some(idle_at));
    }

    /// Releases the hold of each empty partition that has become idle by `now` and passes `is_still_empty`.
    pub fn release_idle(&mut self, now: Timestamp, is_still_empty: impl Fn(usize) -> bool) {
        while let Some(&(_, partition)) = self.going_idle.first().filter(|(idle_at, _)| *idle_at <= now) {
            self.going_idle.pop_first();
            if is_still_empty(partition) {
                self.set_hold(partition, None);
            }
        }
    }

    pub fn finish(&mut self, partition: usize) {
        self.set_hold(partition, None);
        self.set_idle_at(partition, None);
        self.partitions[partition].watermark = Timestamp::NONE;
        self.furthest = None;
        self.count(self.partitions[partition].role, -1);
    }

    /// The partitions that keep the job's watermark from rising, each with the time that it holds at, lowest first.
    pub fn holders(&self) -> impl Iterator<Item = (Timestamp, usize)> {
        self.holding.iter().copied()
    }

    /// Whether some timed input is open, all of it is idle, and the watermark waits for a record.
    pub fn is_stalled(&self) -> bool {
        self.holding.is_empty() && self.open.timed > self.open.following_clock
    }

    /// Whether some partition has a record and is ready to be chosen.
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether a lookup table is ready to be chosen, or is among these partitions.
    pub fn has_table(&self, among: &[usize]) -> bool {
        let next = self.ready.peek().map(|Reverse((.., partition))| partition);
        next.into_iter().chain(among).any(|partition| self.partitions[*partition].role == Role::Preload)
    }

    pub fn raise_to(&mut self, watermark: Timestamp) {
        self.job = self.job.max(watermark);
    }

    /// Advances the job's watermark as far as it may go, and returns it. No timed partition may be in the middle of a
    /// read.
    pub fn advance(&mut self, now: Timestamp) -> Timestamp {
        self.job = self.job.max(match self.holding.first() {
            Some((least, _)) => *least,
            None if self.open.timed == 0 && self.open.wall_clock > 0 => now,
            None => self.while_all_are_idle(now),
        });
        self.job
    }

    fn while_all_are_idle(&mut self, now: Timestamp) -> Timestamp {
        // When every partition is idle, the job's watermark is the highest of their watermarks. This makes it
        // independent of the order in which they went idle.
        let greatest = || self.partitions.iter().map(|state| state.watermark).max().unwrap_or_default();
        let furthest = *self.furthest.get_or_insert_with(greatest);
        if self.open.timed == 0 || self.open.following_clock < self.open.timed {
            return furthest;
        }
        furthest.max(Timestamp(now.0 - now.0.rem_euclid(CLOCK_STEP_MILLIS)).minus(self.clock_delay))
    }
}

impl Role {
    fn watermark(self, greatest_time: Timestamp) -> Timestamp {
        match self {
            Self::Timed { max_delay: TimePlan::DELAY_ALL, .. } => Timestamp::NONE,
            Self::Timed { max_delay, .. } => greatest_time.minus(max_delay),
            Self::Preload | Self::WallClock => Timestamp::NONE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMED: Role =
        Role::Timed { max_delay: Duration::ZERO, idle_after: Duration::from_secs(1), follows_clock: false };
    const NONE: i64 = i64::MIN;

    fn tracking(partitions: impl IntoIterator<Item = (Role, Timestamp)>, job: Timestamp) -> Watermarks {
        let mut watermarks = Watermarks::new(job);
        partitions.into_iter().enumerate().for_each(|(index, (role, time))| watermarks.add(index, role, time));
        watermarks
    }

    /// Reads finite partitions to their ends. Returns each record's partition, time and watermark.
    fn merge(partitions: &[(Role, &[i64])]) -> Vec<(usize, i64, i64)> {
        let mut watermarks = tracking(partitions.iter().map(|(role, _)| (*role, Timestamp::NONE)), Timestamp::NONE);
        let mut unread: Vec<_> = partitions.iter().map(|(_, times)| times.iter().copied().map(Timestamp)).collect();
        let offer = |watermarks: &mut Watermarks, partition, next| match next {
            Some(next) => watermarks.wait(partition, next),
            None => watermarks.finish(partition),
        };
        for (partition, times) in unread.iter().enumerate() {
            offer(&mut watermarks, partition, times.clone().next());
        }
        let mut merged = Vec::new();
        while let Some(partition) = watermarks.choose() {
            let time = unread[partition].next().unwrap();
            merged.push((partition, time.0, watermarks.read(partition, time, Timestamp(1000)).0));
            offer(&mut watermarks, partition, unread[partition].clone().next());
        }
        merged
    }

    #[test]
    fn the_partition_furthest_behind_is_read_and_holds_the_watermark() {
        assert_eq!(
            merge(&[(TIMED, &[1, 5, 2, 9]), (TIMED, &[1, 3, 6]), (TIMED, &[])]),
            [(0, 1, 1), (1, 1, 1), (1, 3, 1), (0, 5, 3), (0, 2, 3), (1, 6, 5), (0, 9, 9)]
        );
    }

    #[test]
    fn an_unread_partition_holds_the_watermark_at_its_first_record() {
        assert_eq!(
            merge(&[(TIMED, &[1, 2]), (TIMED, &[11, 12]), (TIMED, &[21])]),
            [(0, 1, 1), (0, 2, 2), (1, 11, 11), (1, 12, 12), (2, 21, 21)]
        );
    }

    #[test]
    fn a_partition_that_says_how_long_it_has_been_quiet_goes_idle_with_no_further_look() {
        let mut watermarks = tracking([5, 7, 90].map(|time| (TIMED, Timestamp(time))), Timestamp(5));
        watermarks.empty(0, Timestamp(0), Timestamp(5000));
        watermarks.empty(1, Timestamp(4500), Timestamp(5000));
        assert_eq!(watermarks.advance(Timestamp(5000)), Timestamp(7));
        watermarks.release_idle(Timestamp(5500), |_| true);
        assert_eq!(watermarks.advance(Timestamp(5500)), Timestamp(90));
    }

    #[test]
    fn the_watermark_follows_the_clock_only_if_every_idle_source_allows_it() {
        let following =
            Role::Timed { max_delay: Duration::from_secs(2), idle_after: Duration::ZERO, follows_clock: true };
        for (other, expected) in [(following, 7000), (TIMED, 5)] {
            let mut watermarks = tracking([(following, Timestamp(5)), (other, Timestamp(5))], Timestamp::NONE);
            (0..2).for_each(|partition| watermarks.empty(partition, Timestamp(0), Timestamp(9050)));
            assert_eq!(watermarks.advance(Timestamp(9050)), Timestamp(expected));
        }
    }

    #[test]
    fn tables_then_untimed_partitions_come_first_and_move_nothing() {
        assert_eq!(
            merge(&[(TIMED, &[1]), (Role::WallClock, &[NONE]), (Role::Preload, &[50, 70])]),
            [(2, 50, NONE), (2, 70, NONE), (1, NONE, 1), (0, 1, 1)]
        );
        assert_eq!(merge(&[(Role::WallClock, &[NONE])]), [(0, NONE, 1000)]);
    }

    #[test]
    fn partitions_going_idle_in_either_order_give_the_same_watermark() {
        for order in [[0, 1], [1, 0]] {
            let mut watermarks = tracking([(TIMED, Timestamp(5)), (TIMED, Timestamp(4))], Timestamp(4));
            for partition in order {
                watermarks.empty(partition, Timestamp(0), Timestamp(0));
                watermarks.empty(partition, Timestamp(1000), Timestamp(1000));
                watermarks.advance(Timestamp(1000));
            }
            assert_eq!(watermarks.advance(Timestamp(9000)), Timestamp(5));
        }
    }

    #[test]
    fn idleness_counts_from_when_a_partition_is_found_empty() {
        let mut watermarks = tracking([(TIMED, Timestamp(5)), (TIMED, Timestamp(90))], Timestamp(5));
        for (now, watermark) in [(60_000, 5), (60_999, 5), (61_000, 90)] {
            watermarks.empty(0, Timestamp(now), Timestamp(now));
            assert_eq!(watermarks.advance(Timestamp(now)), Timestamp(watermark));
        }
        watermarks.wait(0, Timestamp(6));
        assert_eq!(watermarks.choose(), Some(0));
        assert_eq!(watermarks.read(0, Timestamp(6), Timestamp(61_001)), Timestamp(90), "it never falls");
    }
}
