//! Decides which partition is read next, and what the job's watermark is. Knows nothing of bytes.
//!
//! One rule says when a timed partition holds the watermark. It does so from when it is added until
//! it is finished, except while it is idle: it has nothing to read, and has been quiet for
//! `idle_after`. It holds at its own watermark or, until it has one, at that of its first record.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use tidemill_core::plan::TimePlan;
use tidemill_core::time::Timestamp;

/// A watermark that follows the wall clock rises by this much, so that an idle job takes few steps.
const CLOCK_STEP_MILLIS: i64 = 100;

/// The variants are in the order that they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Preload,
    WallClock,
    Timed { max_delay: Duration, idle_after: Duration, follows_clock: bool },
}

/// Lower goes first: by role, then by the watermark with the next record counted, then by arrival.
/// The partition's index comes last.
type Turn = (u8, Timestamp, u64, usize);

struct Track {
    role: Role,
    arrival: u64,
    /// `NONE` once it has finished.
    watermark: Timestamp,
    /// Where it holds the job's watermark, if it does.
    hold: Option<Timestamp>,
    /// When it is idle, if nothing comes. Time spent not looking, as under backpressure, does not count.
    idle_at: Option<Timestamp>,
}

/// How many partitions, and sources that may yet get some, have not finished.
#[derive(Default)]
struct Open {
    wall_clock: isize,
    timed: isize,
    /// Of the timed ones.
    following_clock: isize,
}

#[derive(Default)]
pub(super) struct Watermarks {
    tracks: Vec<Track>,
    arrivals: u64,
    ready: BinaryHeap<Reverse<Turn>>,
    /// The timed partitions that are neither finished nor idle, apart from the one being read.
    holding: BTreeSet<(Timestamp, usize)>,
    /// Those of them that have nothing to read, by when they are idle.
    going_idle: BTreeSet<(Timestamp, usize)>,
    /// The least of `holding`, while a partition is being read.
    held_at: Timestamp,
    /// The greatest of the partitions' watermarks, unless that has to be worked out again.
    furthest: Option<Timestamp>,
    open: Open,
    /// The longest `max_delay` of those that follow the wall clock.
    clock_delay: Duration,
    job: Timestamp,
}

impl Watermarks {
    pub fn new(job: Timestamp) -> Self {
        Self { job, ..Self::default() }
    }

    /// Adds a partition, with the greatest time read from it. Its index is the next, or that of a
    /// finished one. Ties go to those added first.
    pub fn add(&mut self, partition: usize, role: Role, greatest_time: Timestamp) {
        self.arrivals += 1;
        let track =
            Track { role, arrival: self.arrivals, watermark: role.watermark(greatest_time), hold: None, idle_at: None };
        match self.tracks.get_mut(partition) {
            Some(finished) => *finished = track,
            None => self.tracks.push(track),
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

    /// A time for a record that has none, with which it is not late and moves nothing.
    pub fn present(&self, partition: usize) -> Timestamp {
        let track = &self.tracks[partition];
        let delay = if let Role::Timed { max_delay, .. } = track.role { max_delay } else { Duration::ZERO };
        track.watermark.plus(delay).max(self.job).max(Timestamp(0))
    }

    fn turn(&self, partition: usize, next: Timestamp) -> Turn {
        let track = &self.tracks[partition];
        let class = match track.role {
            Role::Preload => 0,
            Role::WallClock => 1,
            Role::Timed { .. } => 2,
        };
        (class, track.watermark.max(track.role.watermark(next)), track.arrival, partition)
    }

    fn set_hold(&mut self, partition: usize, hold: Option<Timestamp>) {
        let track = &mut self.tracks[partition];
        let hold = hold.filter(|_| matches!(track.role, Role::Timed { .. }));
        if let Some(old) = std::mem::replace(&mut track.hold, hold) {
            self.holding.remove(&(old, partition));
        }
        self.holding.extend(hold.map(|hold| (hold, partition)));
    }

    fn set_idle_at(&mut self, partition: usize, idle_at: Option<Timestamp>) {
        if let Some(old) = std::mem::replace(&mut self.tracks[partition].idle_at, idle_at) {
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
    pub fn keeps_turn(&self, partition: usize, next: Timestamp) -> bool {
        self.ready.peek().is_none_or(|Reverse(other)| self.turn(partition, next) < *other)
    }

    /// Counts a record of the chosen partition, and gives the job's watermark for it.
    #[inline]
    pub fn read(&mut self, partition: usize, time: Timestamp, now: Timestamp) -> Timestamp {
        let track = &mut self.tracks[partition];
        match track.role {
            Role::Preload => self.job,
            // With no timed partition holding it there is nothing to gain by a look at them all.
            Role::WallClock if self.holding.is_empty() && self.open.timed > 0 => self.job,
            Role::WallClock => self.settle(now),
            Role::Timed { .. } => {
                track.watermark = track.watermark.max(track.role.watermark(time));
                self.job = self.job.max(track.watermark.min(self.held_at));
                self.job
            }
        }
    }

    /// The partition has a record with this time, and waits for its turn.
    pub fn wait(&mut self, partition: usize, next: Timestamp) {
        let turn = self.turn(partition, next);
        let watermark = self.tracks[partition].watermark;
        self.set_idle_at(partition, None);
        self.set_hold(partition, Some(if watermark.is_none() { turn.1 } else { watermark }));
        self.ready.push(Reverse(turn));
    }

    /// The partition has or may have records, so it is not idle.
    pub fn busy(&mut self, partition: usize) {
        self.set_idle_at(partition, None);
        self.set_hold(partition, Some(self.tracks[partition].watermark));
    }

    /// The partition's position has moved with no record. If it was idle or going idle, it still is.
    pub fn rest(&mut self, partition: usize) {
        if self.tracks[partition].idle_at.is_none() {
            self.busy(partition);
        }
    }

    /// The partition was looked at just now, had nothing, and has been quiet since `since` at least.
    pub fn empty(&mut self, partition: usize, since: Timestamp, now: Timestamp) {
        let track = &self.tracks[partition];
        let idle_at = match track.role {
            Role::Timed { max_delay: TimePlan::DELAY_ALL, .. } => Timestamp::END,
            _ if since.is_none() => since,
            Role::Timed { idle_after, .. } => since.min(now).plus(idle_after),
            Role::Preload | Role::WallClock => return,
        };
        let idle_at = idle_at.min(track.idle_at.unwrap_or(Timestamp::END));
        self.set_hold(partition, (idle_at > now).then_some(track.watermark));
        self.set_idle_at(partition, Some(idle_at));
    }

    /// Lets go of the empty partitions that have turned idle by `now` and of which `is_still_empty` holds.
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
        self.tracks[partition].watermark = Timestamp::NONE;
        self.furthest = None;
        self.count(self.tracks[partition].role, -1);
    }

    /// The partitions that keep the job's watermark from rising, each with where, lowest first.
    pub fn holders(&self) -> impl Iterator<Item = (Timestamp, usize)> {
        self.holding.iter().copied()
    }

    /// Whether some timed input is open, all of it is idle, and the watermark waits for a record.
    pub fn is_stalled(&self) -> bool {
        self.holding.is_empty() && self.open.timed > self.open.following_clock
    }

    /// Whether some partition waits for its turn with a record.
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether a lookup table waits for its turn, or is among these partitions.
    pub fn has_table(&self, among: &[usize]) -> bool {
        let next = self.ready.peek().map(|Reverse((.., partition))| partition);
        next.into_iter().chain(among).any(|partition| self.tracks[*partition].role == Role::Preload)
    }

    pub fn raise_to(&mut self, watermark: Timestamp) {
        self.job = self.job.max(watermark);
    }

    /// The job's watermark, while no timed partition is being read.
    pub fn settle(&mut self, now: Timestamp) -> Timestamp {
        self.job = self.job.max(match self.holding.first() {
            Some((least, _)) => *least,
            None if self.open.timed == 0 && self.open.wall_clock > 0 => now,
            None => self.while_all_are_idle(now),
        });
        self.job
    }

    fn while_all_are_idle(&mut self, now: Timestamp) -> Timestamp {
        // Where it would stand had the one furthest ahead gone idle last, so order is no matter.
        let greatest = || self.tracks.iter().map(|track| track.watermark).max().unwrap_or_default();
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
        let mut marks = Watermarks::new(job);
        partitions.into_iter().enumerate().for_each(|(index, (role, time))| marks.add(index, role, time));
        marks
    }

    /// Reads finite partitions to their ends; gives each record's partition, time and watermark.
    fn merge(partitions: &[(Role, &[i64])]) -> Vec<(usize, i64, i64)> {
        let mut marks = tracking(partitions.iter().map(|(role, _)| (*role, Timestamp::NONE)), Timestamp::NONE);
        let mut unread: Vec<_> = partitions.iter().map(|(_, times)| times.iter().copied().map(Timestamp)).collect();
        let offer = |marks: &mut Watermarks, partition, next| match next {
            Some(next) => marks.wait(partition, next),
            None => marks.finish(partition),
        };
        for (partition, times) in unread.iter().enumerate() {
            offer(&mut marks, partition, times.clone().next());
        }
        let mut merged = Vec::new();
        while let Some(partition) = marks.choose() {
            let time = unread[partition].next().unwrap();
            merged.push((partition, time.0, marks.read(partition, time, Timestamp(1000)).0));
            offer(&mut marks, partition, unread[partition].clone().next());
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
        let mut marks = tracking([5, 7, 90].map(|time| (TIMED, Timestamp(time))), Timestamp(5));
        marks.empty(0, Timestamp(0), Timestamp(5000));
        marks.empty(1, Timestamp(4500), Timestamp(5000));
        assert_eq!(marks.settle(Timestamp(5000)), Timestamp(7));
        marks.release_idle(Timestamp(5500), |_| true);
        assert_eq!(marks.settle(Timestamp(5500)), Timestamp(90));
    }

    #[test]
    fn the_watermark_follows_the_clock_only_if_every_idle_source_allows_it() {
        let following =
            Role::Timed { max_delay: Duration::from_secs(2), idle_after: Duration::ZERO, follows_clock: true };
        for (other, expected) in [(following, 7000), (TIMED, 5)] {
            let mut marks = tracking([(following, Timestamp(5)), (other, Timestamp(5))], Timestamp::NONE);
            (0..2).for_each(|partition| marks.empty(partition, Timestamp(0), Timestamp(9050)));
            assert_eq!(marks.settle(Timestamp(9050)), Timestamp(expected));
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
            let mut marks = tracking([(TIMED, Timestamp(5)), (TIMED, Timestamp(4))], Timestamp(4));
            for partition in order {
                marks.empty(partition, Timestamp(0), Timestamp(0));
                marks.empty(partition, Timestamp(1000), Timestamp(1000));
                marks.settle(Timestamp(1000));
            }
            assert_eq!(marks.settle(Timestamp(9000)), Timestamp(5));
        }
    }

    #[test]
    fn idleness_counts_from_when_a_partition_is_found_empty() {
        let mut marks = tracking([(TIMED, Timestamp(5)), (TIMED, Timestamp(90))], Timestamp(5));
        for (now, watermark) in [(60_000, 5), (60_999, 5), (61_000, 90)] {
            marks.empty(0, Timestamp(now), Timestamp(now));
            assert_eq!(marks.settle(Timestamp(now)), Timestamp(watermark));
        }
        marks.wait(0, Timestamp(6));
        assert_eq!(marks.choose(), Some(0));
        assert_eq!(marks.read(0, Timestamp(6), Timestamp(61_001)), Timestamp(90), "it never falls");
    }
}
