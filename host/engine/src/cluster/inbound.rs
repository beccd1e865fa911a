//! A relay's receiving end: sorts one partition of the log into a *lane* for each sender.
//!
//! The intake takes lanes for partitions, so it merges them as one host would have merged the input.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;

use super::parcel::{self, FORMAT, Parcel};
use super::spool::{Spool, Spooled};
use crate::checkpoint::Snapshot;
use crate::connector::{
    Block, Found, Lag, Locator, Opened, Partition, Position, Positions, Read, Reading, Source, Watcher,
};
use crate::error::{Error, Result};
use crate::intake::positions;

const READ_BYTES: usize = 128 << 10;
/// Looking for one lane's next parcel gives way to the others after this many reads.
const READS_MAX: usize = 8;
/// A quiet lane is moved up after this many of the others' parcels, so that the log can be trimmed.
const STRIDE: u64 = 256;

pub struct RelaySource {
    /// It has the one partition `partition`, whose offsets count messages.
    pub log: Arc<dyn Source>,
    pub partition: String,
    pub senders: u32,
    /// For parcels that wait for a sender that is behind.
    pub spool_folder: PathBuf,
}

/// A lane's `Position`, taken apart.
#[derive(Clone, Copy, Default)]
struct Bookmark {
    offset: u64,
    /// How much of the sender's stream lies before it.
    received: u64,
    is_caught_up: bool,
    /// The records that are done of the parcel at `offset`.
    records: u32,
}

impl From<Position> for Bookmark {
    fn from(Position { offset, line, fingerprint }: Position) -> Self {
        Self { offset, received: line >> 2, is_caught_up: line & 2 != 0, records: fingerprint }
    }
}

impl From<Bookmark> for Position {
    /// The lowest bit tells it from a partition that was never opened.
    fn from(Bookmark { offset, received, is_caught_up, records }: Bookmark) -> Self {
        Self { offset, line: received << 2 | u64::from(is_caught_up) << 1 | 1, fingerprint: records }
    }
}

fn lane_name(source: &str, sender: u32) -> String {
    format!("{source} from task {sender}")
}

/// How much of each sender's stream a checkpoint has wholly processed.
pub fn received(snapshot: &Snapshot, source: &str, senders: u32) -> Vec<u64> {
    let lanes = positions(snapshot.partitions.iter());
    let received = |sender| lanes.get(&*lane_name(source, sender)).map_or(0, |lane| Bookmark::from(*lane).received);
    (0..senders).map(received).collect()
}

impl Source for RelaySource {
    fn survey(&self) -> Result<Vec<String>> {
        self.log.survey()
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        let names: Vec<_> = (0..self.senders).map(|sender| lane_name(reading.source, sender)).collect();
        let saved: Vec<_> = names.iter().map(|name| reading.position(name)).collect();
        let (saved_log, orphans) = (self.least(saved.iter().flatten()), &Positions::new());
        let of_log = Reading { saved: saved_log, orphans, until_idle: false, ..reading.clone() };
        let log = self.log.open(&of_log)?.partitions.pop().expect("a log has the task's partition");
        let first = Bookmark { offset: log.from.offset, ..Bookmark::default() };
        let starts: Vec<_> = saved.into_iter().map(|saved| saved.map_or(first, Bookmark::from)).collect();
        let gauges = Arc::new(Gauges { next: first.offset.into(), queued: 0.into() });
        let sorter = Arc::new(Mutex::new(Sorter {
            log: log.partition,
            locator: log.locator,
            lanes: starts.iter().map(|&sorted| Lane { sorted, queue: VecDeque::new() }).collect(),
            spool: Spool::new(self.spool_folder.clone(), reading.read_ahead_bytes),
            gauges: gauges.clone(),
        }));
        let log_lag = log.lag;
        let lag: Lag = Arc::new(move |_| {
            Some(
                log_lag(Position { offset: gauges.next.load(Relaxed), ..Position::default() })?
                    + gauges.queued.load(Relaxed),
            )
        });
        let found = |(sender, (name, from)): (usize, (String, Bookmark))| Found {
            name,
            locator: Locator::Task(sender as u32),
            from: from.into(),
            end: None,
            // The lanes share one log, so the first speaks for all.
            lag: if sender == 0 { lag.clone() } else { Arc::new(|_| Some(0)) },
            partition: Box::new(LaneReader(sorter.clone(), sender)),
        };
        let partitions = names.into_iter().zip(starts).enumerate().map(found).collect();
        Ok(Opened { partitions, watcher: Some(Box::new(Endless)) })
    }

    fn committed(&self, positions: &Positions<'_>, is_last: bool) {
        self.log.committed(&self.least(positions.values()), is_last);
    }
}

impl RelaySource {
    /// The place in the log before which no lane needs anything.
    fn least<'a>(&self, lanes: impl Iterator<Item = &'a Position>) -> Positions<'_> {
        let least = lanes.min_by_key(|lane| lane.offset);
        least.map(|least| (&*self.partition, *least)).into_iter().collect()
    }
}

struct Endless;

impl Watcher for Endless {
    fn discover(&mut self) -> Result<Vec<Found>> {
        Ok(Vec::new())
    }
}

struct Gauges {
    /// The log's next offset.
    next: AtomicU64,
    queued: AtomicU64,
}

struct Sorter {
    log: Box<dyn Partition>,
    locator: Locator,
    lanes: Vec<Lane>,
    spool: Spool,
    gauges: Arc<Gauges>,
}

struct Lane {
    /// After all that is in its queue.
    sorted: Bookmark,
    /// Each parcel's entries, with the places before and after it.
    queue: VecDeque<(Spooled, Bookmark, Bookmark)>,
}

struct LaneReader(Arc<Mutex<Sorter>>, usize);

impl Partition for LaneReader {
    fn read(&mut self, _: usize) -> Result<Read> {
        self.0.lock().read(self.1)
    }
}

impl Sorter {
    fn read(&mut self, sender: usize) -> Result<Read> {
        let is_unfinished = self.look_for(sender)?;
        let (lane, next) = (&mut self.lanes[sender], self.gauges.next.load(Relaxed));
        let (entries, from, end) = match lane.queue.pop_front() {
            Some((spooled, from, end)) => {
                self.gauges.queued.fetch_sub(1, Relaxed);
                (self.spool.take(spooled)?, from, end)
            }
            None if next >= lane.sorted.offset + STRIDE => {
                lane.sorted.offset = next;
                (Bytes::new(), lane.sorted, lane.sorted)
            }
            None if is_unfinished || !lane.sorted.is_caught_up => return Ok(Read::Waiting),
            // It holds the watermark, but not the other lanes' records.
            None => return Ok(Read::Unreachable),
        };
        parcel::unpack(entries, from.into(), end.into()).map(Read::Block).map_err(|why| self.foreign(from.offset, why))
    }

    /// Reads on until the lane has a parcel. Tells whether it is worth looking further at once.
    fn look_for(&mut self, sender: usize) -> Result<bool> {
        for _ in 0..READS_MAX {
            let lane = &self.lanes[sender];
            if !lane.queue.is_empty() || (lane.sorted.is_caught_up && self.spool.is_full()) {
                return Ok(false);
            }
            match self.log.read(READ_BYTES)? {
                Read::Block(block) => self.sort(&block)?,
                read => return Ok(matches!(read, Read::Waiting | Read::Moved(_))),
            }
        }
        Ok(true)
    }

    fn sort(&mut self, block: &Block) -> Result<()> {
        for message in &block.records {
            let (bytes, offset) = (&block.data[message.value.start as usize..message.value.end as usize], message.line);
            let Parcel { format, sender, stretch, is_caught_up, entries } =
                rmp_serde::from_slice(bytes).map_err(|why| self.foreign(offset, why))?;
            let Some(lane) = self.lanes.get_mut(sender as usize).filter(|_| format == FORMAT) else {
                return Err(self.foreign(offset, format!("it has format {format}, and is from task {sender}")));
            };
            self.gauges.next.store(offset + 1, Relaxed);
            if stretch.end <= lane.sorted.received {
                continue;
            }
            if stretch.start != lane.sorted.received {
                return Err(Error::Refused(format!(
                    "{}, offset {offset}: records from task {sender} are missing before this, so the broker has lost \
                     some; restore a savepoint with `run --cluster --from-savepoint`",
                    self.locator
                )));
            }
            let from = Bookmark { offset, is_caught_up: false, ..lane.sorted };
            lane.sorted = Bookmark { offset: offset + 1, received: stretch.end, is_caught_up, records: 0 };
            lane.queue.push_back((self.spool.put(entries)?, from, lane.sorted));
            self.gauges.queued.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn foreign(&self, offset: u64, why: impl std::fmt::Display) -> Error {
        Error::Refused(format!(
            "{}, offset {offset}: this release cannot read the message ({why}). If a later one wrote it, use that; \
             nothing else may write to the topic",
            self.locator
        ))
    }
}
