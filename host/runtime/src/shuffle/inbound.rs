//! A relay's receiving end: sorts one partition of the log into a *lane* for each sender.
//!
//! The intake takes lanes for partitions, so it merges them as one host would have merged the input.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidemill_core::connector::{
    Block, Found, Lag, Locator, Opened, Outages, Partition, Position, Positions, Read, Reading, Source, Watcher,
};
use tidemill_core::error::{Error, Result};

use super::bookmark::{Bookmark, lane_name};
use super::message::{self, FORMAT, ShuffleMessage};
use super::spool::{Spool, Spooled};

const READ_BYTES: usize = 128 << 10;
/// Looking for one lane's next parcel gives way to the others after this many reads.
const READS_MAX: usize = 8;
/// A quiet lane is moved up after this many of the others' parcels, so that the log can be trimmed.
const STRIDE: u64 = 256;

pub struct ShuffleSource {
    /// It has the one partition `partition`, whose positions have a message's offset as their progress.
    pub log: Arc<dyn Source>,
    pub partition: String,
    /// The log's position just before the message with this offset.
    pub position_at: fn(u64) -> Position,
    pub senders: u32,
    /// For parcels that wait for a sender that is behind. What does not fit is read again later.
    pub spool_folder: PathBuf,
    pub spool_bytes: usize,
}

impl Source for ShuffleSource {
    fn survey(&self) -> Result<Vec<String>> {
        self.log.survey()
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        let names: Vec<_> = (0..self.senders).map(|sender| lane_name(reading.source, sender)).collect();
        let read = |name: &String| reading.position(name).map(|saved| Bookmark::read(&saved, name)).transpose();
        let saved: Vec<_> = names.iter().map(read).collect::<Result<_>>()?;
        let way_in = WayIn {
            log: self.log.clone(),
            partition: self.partition.clone(),
            position_at: self.position_at,
            read_ahead_bytes: reading.read_ahead_bytes,
            outages: reading.outages.clone(),
        };
        let log = way_in.open(saved.iter().flatten().map(|lane| lane.offset).min())?;
        let first = Bookmark { offset: log.from.as_ref().map_or(0, Position::progress), ..Bookmark::default() };
        let starts: Vec<_> = saved.into_iter().map(|saved| saved.unwrap_or(first)).collect();
        let gauge = Arc::new(Mutex::new(Gauge { lag: log.lag.clone(), next: first.offset, queued: 0 }));
        let sorter = Arc::new(Mutex::new(Sorter {
            lanes: starts
                .iter()
                .map(|&sorted| Lane { sorted, queue: VecDeque::new(), is_passed_over: false })
                .collect(),
            spool: Spool::new(self.spool_folder.clone(), reading.read_ahead_bytes, self.spool_bytes, starts.len()),
            gauge: gauge.clone(),
            spared_looks: 0,
            way_in,
            log,
        }));
        let lag: Lag = Arc::new(move |_| {
            let Gauge { lag, next, queued } = &*gauge.lock();
            Some(lag(*next)? + queued)
        });
        let found = |(sender, (name, from)): (usize, (String, Bookmark))| Found {
            name,
            locator: Locator::Task(sender as u32),
            from: Some(from.into()),
            end: None,
            // The lanes share one log, so the first speaks for all.
            lag: if sender == 0 { lag.clone() } else { Arc::new(|_| Some(0)) },
            partition: Box::new(LaneReader(sorter.clone(), sender)),
        };
        let partitions = names.into_iter().zip(starts).enumerate().map(found).collect();
        Ok(Opened { partitions, watcher: Some(Box::new(Endless)) })
    }

    fn committed(&self, positions: &Positions<'_>, is_last: bool) {
        // No lane needs anything before the least of their offsets.
        let lanes = positions.iter().flat_map(|(name, lane)| Bookmark::read(lane, name));
        let least = lanes.map(|lane| lane.offset).min().map(|offset| (&*self.partition, (self.position_at)(offset)));
        self.log.committed(&least.into_iter().collect(), is_last);
    }
}

struct Endless;

impl Watcher for Endless {
    fn discover(&mut self) -> Result<Vec<Found>> {
        Ok(Vec::new())
    }
}

struct WayIn {
    log: Arc<dyn Source>,
    partition: String,
    position_at: fn(u64) -> Position,
    read_ahead_bytes: usize,
    outages: Outages,
}

impl WayIn {
    fn open(&self, offset: Option<u64>) -> Result<Found> {
        let reading = Reading {
            source: &self.partition,
            saved: offset.map(|offset| (&*self.partition, (self.position_at)(offset))).into_iter().collect(),
            orphans: &Positions::new(),
            until_idle: false,
            idle_after: Duration::MAX,
            skip_lost: false,
            read_ahead_bytes: self.read_ahead_bytes,
            outages: &self.outages,
        };
        Ok(self.log.open(&reading)?.partitions.pop().expect("a log has the task's partition"))
    }
}

/// Apart from the sorter, which may be waiting for the log when this is read.
struct Gauge {
    lag: Lag,
    /// The log's next offset.
    next: u64,
    queued: u64,
}

struct Sorter {
    way_in: WayIn,
    log: Found,
    lanes: Vec<Lane>,
    spool: Spool,
    /// How many more quiet lanes may take the log's word that it had nothing, so that a round asks once.
    spared_looks: usize,
    gauge: Arc<Mutex<Gauge>>,
}

struct Lane {
    /// After all that is in its queue.
    sorted: Bookmark,
    /// Each parcel's entries, with the places before and after it.
    queue: VecDeque<(Spooled, Bookmark, Bookmark)>,
    /// Whether the log has been read past a parcel of its own, for want of room.
    is_passed_over: bool,
}

struct LaneReader(Arc<Mutex<Sorter>>, usize);

impl Partition for LaneReader {
    fn read(&mut self, _: usize) -> Result<Read> {
        self.0.lock().read(self.1)
    }
}

impl Sorter {
    fn read(&mut self, sender: usize) -> Result<Read> {
        if self.lanes[sender].is_passed_over && self.lanes[sender].queue.is_empty() {
            self.go_back_to(self.lanes[sender].sorted)?;
        }
        let is_unfinished = self.look_for(sender)?;
        let lane = &mut self.lanes[sender];
        let next = self.gauge.lock().next;
        let (entries, from, end) = match lane.queue.pop_front() {
            Some((spooled, from, end)) => {
                self.gauge.lock().queued -= 1;
                (self.spool.take(sender, spooled)?, from, end)
            }
            None if next >= lane.sorted.offset + STRIDE => {
                lane.sorted.offset = next;
                (Bytes::new(), lane.sorted, lane.sorted)
            }
            None if is_unfinished || !lane.sorted.is_caught_up => return Ok(Read::Waiting),
            // It holds the watermark, but not the other lanes' records.
            None => return Ok(Read::Unreachable),
        };
        message::unpack(entries, from, end).map(Read::Block).map_err(|why| self.foreign(from.offset, why))
    }

    fn go_back_to(&mut self, at: Bookmark) -> Result<()> {
        self.log = self.way_in.open(Some(at.offset))?;
        let gauge = &mut *self.gauge.lock();
        gauge.lag = self.log.lag.clone();
        gauge.next = at.offset;
        self.lanes.iter_mut().for_each(|lane| lane.is_passed_over &= lane.sorted.offset < at.offset);
        Ok(())
    }

    /// Reads on until the lane has a parcel. Tells whether it is worth looking further at once.
    fn look_for(&mut self, sender: usize) -> Result<bool> {
        for _ in 0..READS_MAX {
            let lane = &self.lanes[sender];
            if !lane.queue.is_empty() || (lane.sorted.is_caught_up && self.spool.is_full()) {
                return Ok(false);
            }
            if lane.sorted.is_caught_up && self.spared_looks > 0 {
                self.spared_looks -= 1;
                return Ok(false);
            }
            match self.log.partition.read(READ_BYTES)? {
                Read::Block(block) => self.sort(&block)?,
                Read::Waiting | Read::Moved(_) => return Ok(true),
                _ => {
                    self.spared_looks = self.lanes.len() - 1;
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn sort(&mut self, block: &Block) -> Result<()> {
        for message in &block.records {
            let bytes = &block.data[message.value.start as usize..message.value.end as usize];
            let offset = message.line;
            let ShuffleMessage { format, sender, stretch, publish, is_caught_up, entries } =
                rmp_serde::from_slice(bytes).map_err(|why| self.foreign(offset, why))?;
            let Some(lane) = self.lanes.get_mut(sender as usize).filter(|_| format == FORMAT) else {
                return Err(self.foreign(offset, format!("it has format {format}, and is from task {sender}")));
            };
            self.gauge.lock().next = offset + 1;
            if !lane.is_passed_over && publish > lane.sorted.received {
                return Err(Error::Refused(format!(
                    "{}, offset {offset}: records from task {sender} are missing before this, so the broker has lost \
                     some; restore a savepoint with `run --cluster --from-savepoint`",
                    self.log.locator
                )));
            }
            // It is a repeat, or is left of a delivery that failed and will be repeated.
            if lane.is_passed_over || stretch.start != lane.sorted.received {
                continue;
            }
            let Some(spooled) = self.spool.put(sender as usize, entries)? else {
                lane.is_passed_over = true;
                lane.sorted.offset = offset;
                lane.sorted.is_caught_up = false;
                continue;
            };
            let from = Bookmark { offset, is_caught_up: false, ..lane.sorted };
            lane.sorted = Bookmark { offset: offset + 1, received: stretch.end, is_caught_up, records: 0 };
            lane.queue.push_back((spooled, from, lane.sorted));
            self.gauge.lock().queued += 1;
        }
        Ok(())
    }

    fn foreign(&self, offset: u64, why: impl std::fmt::Display) -> Error {
        Error::Refused(format!(
            "{}, offset {offset}: this release cannot read the message ({why}). If a later one wrote it, use that; \
             nothing else may write to the topic",
            self.log.locator
        ))
    }
}
