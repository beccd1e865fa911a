//! Decides which partition is read next, and what the job's watermark is. Knows nothing of bytes.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::time::Duration;

use crate::plan::TimePlan;
use crate::time::Timestamp;

/// The variants are in the order that they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Preload,
    WallClock,
    Timed { max_delay: Duration, idle_after: Duration },
}

/// Lower goes first: by role, then by the watermark with the next record counted, then by name.
type Turn = (u8, Timestamp, usize);

struct Track {
    role: Role,
    /// `NONE` once it has finished.
    watermark: Timestamp,
    /// When it was first found empty. Time spent not looking, as under backpressure, is not idle.
    empty_since: Option<Timestamp>,
}

pub(super) struct Watermarks {
    tracks: Vec<Track>,
    ready: BinaryHeap<Reverse<Turn>>,
    /// The timed partitions that are neither finished nor idle, apart from the one being read.
    holding: BTreeSet<(Timestamp, usize)>,
    /// The least of `holding`, while a partition is being read.
    held_at: Timestamp,
    timed_open: usize,
    wall_clock_open: usize,
    job: Timestamp,
}

impl Watermarks {
    pub fn new(job: Timestamp) -> Self {
        let (tracks, ready, holding) = Default::default();
        Self { tracks, ready, holding, held_at: Timestamp::NONE, timed_open: 0, wall_clock_open: 0, job }
    }

    /// Adds a partition, with the greatest time read from it. Ties go to those added first.
    pub fn add(&mut self, role: Role, greatest_time: Timestamp) {
        self.tracks.push(Track { role, watermark: role.watermark(greatest_time), empty_since: None });
        self.rest(self.tracks.len() - 1);
        self.expect(role);
    }

    /// Counts a source that may yet get partitions as open, even while it has none.
    pub fn expect(&mut self, role: Role) {
        match role {
            Role::Preload => {}
            Role::WallClock => self.wall_clock_open += 1,
            Role::Timed { .. } => self.timed_open += 1,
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
        (class, track.watermark.max(track.role.watermark(next)), partition)
    }

    /// Starts reading the partition that is furthest behind. One of `wait`, `rest`, `empty` or
    /// `finish` must follow before the next.
    pub fn choose(&mut self) -> Option<usize> {
        let Reverse((_, _, partition)) = self.ready.pop()?;
        self.holding.remove(&(self.tracks[partition].watermark, partition));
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
            Role::WallClock if self.holding.is_empty() && self.timed_open > 0 => self.job,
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
        self.busy(partition);
        self.ready.push(Reverse(self.turn(partition, next)));
    }

    /// The partition has or may have records, so it is not idle.
    pub fn busy(&mut self, partition: usize) {
        self.tracks[partition].empty_since = None;
        self.rest(partition);
    }

    /// The partition holds the watermark where it is.
    pub fn rest(&mut self, partition: usize) {
        let track = &self.tracks[partition];
        if let Role::Timed { .. } = track.role {
            self.holding.insert((track.watermark, partition));
        }
    }

    /// The partition was looked at just now, and had nothing.
    pub fn empty(&mut self, partition: usize, now: Timestamp) {
        let track = &mut self.tracks[partition];
        let since = *track.empty_since.get_or_insert(now);
        match track.role {
            Role::Timed { idle_after, .. } if now.since(since) >= idle_after => {
                self.holding.remove(&(track.watermark, partition));
            }
            _ => self.rest(partition),
        }
    }

    pub fn finish(&mut self, partition: usize) {
        let track = &mut self.tracks[partition];
        self.holding.remove(&(std::mem::take(&mut track.watermark), partition));
        match track.role {
            Role::Preload => {}
            Role::WallClock => self.wall_clock_open -= 1,
            Role::Timed { .. } => self.timed_open -= 1,
        }
    }

    /// The partition that keeps the job's watermark from rising, while none is being read.
    pub fn holder(&self) -> Option<usize> {
        self.holding.first().map(|(_, partition)| *partition)
    }

    /// Whether some partition waits for its turn with a record.
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether a lookup table waits for its turn, or is among these partitions.
    pub fn has_table(&self, among: &[usize]) -> bool {
        let next = self.ready.peek().map(|Reverse((_, _, partition))| partition);
        next.into_iter().chain(among).any(|partition| self.tracks[*partition].role == Role::Preload)
    }

    pub fn raise_to(&mut self, watermark: Timestamp) {
        self.job = self.job.max(watermark);
    }

    /// The job's watermark, while no timed partition is being read.
    pub fn settle(&mut self, now: Timestamp) -> Timestamp {
        self.job = self.job.max(match self.holding.first() {
            Some((least, _)) => *least,
            None if self.timed_open == 0 && self.wall_clock_open > 0 => now,
            // Where it would stand had the one furthest ahead gone idle last, so order is no matter.
            None => self.tracks.iter().map(|track| track.watermark).max().unwrap_or_default(),
        });
        self.job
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

    const TIMED: Role = Role::Timed { max_delay: Duration::ZERO, idle_after: Duration::from_secs(1) };
    const NONE: i64 = i64::MIN;

    fn tracking(partitions: impl IntoIterator<Item = (Role, Timestamp)>, job: Timestamp) -> Watermarks {
        let mut marks = Watermarks::new(job);
        partitions.into_iter().for_each(|(role, time)| marks.add(role, time));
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
            [(0, 1, NONE), (1, 1, 1), (1, 3, 1), (0, 5, 3), (0, 2, 3), (1, 6, 5), (0, 9, 9)]
        );
    }

    #[test]
    fn tables_then_untimed_partitions_come_first_and_move_nothing() {
        assert_eq!(
            merge(&[(TIMED, &[1]), (Role::WallClock, &[NONE]), (Role::Preload, &[50, 70])]),
            [(2, 50, NONE), (2, 70, NONE), (1, NONE, NONE), (0, 1, 1)]
        );
        assert_eq!(merge(&[(Role::WallClock, &[NONE])]), [(0, NONE, 1000)]);
    }

    #[test]
    fn partitions_going_idle_in_either_order_give_the_same_watermark() {
        for order in [[0, 1], [1, 0]] {
            let mut marks = tracking([(TIMED, Timestamp(5)), (TIMED, Timestamp(4))], Timestamp(4));
            for partition in order {
                marks.empty(partition, Timestamp(0));
                marks.empty(partition, Timestamp(1000));
                marks.settle(Timestamp(1000));
            }
            assert_eq!(marks.settle(Timestamp(9000)), Timestamp(5));
        }
    }

    #[test]
    fn idleness_counts_from_when_a_partition_is_found_empty() {
        let mut marks = tracking([(TIMED, Timestamp(5)), (TIMED, Timestamp(90))], Timestamp(5));
        for (now, watermark) in [(60_000, 5), (60_999, 5), (61_000, 90)] {
            marks.empty(0, Timestamp(now));
            assert_eq!(marks.settle(Timestamp(now)), Timestamp(watermark));
        }
        marks.wait(0, Timestamp(6));
        assert_eq!(marks.choose(), Some(0));
        assert_eq!(marks.read(0, Timestamp(6), Timestamp(61_001)), Timestamp(90), "it never falls");
    }
}
