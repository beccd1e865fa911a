//! A shuffle's receiving end: splits one partition of the log into a *channel* for each sender.
//!
//! The source reader treats each channel as a partition, so it merges them as a single host would merge the input.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidemill_core::connector::{
    Block, Found, Lag, Locator, Opened, Outages, Partition, Position, Positions, Read, Reading, Source, Watcher,
};
use tidemill_core::error::{Error, Result};

use super::bookmark::{Bookmark, channel_name};
use super::message::{self, FORMAT, ShuffleMessage};
use super::spool::{Spool, Spooled};

const READ_BYTES: usize = 128 << 10;
/// The search for one channel's next message yields to the other channels after this many reads.
const READS_MAX: usize = 8;
/// A quiet channel's position is advanced after this many of the others' messages, so that the log can be trimmed.
const STRIDE: u64 = 256;

/// The tasks that have stopped after repeated failures.
pub type ParkedTasks = Arc<Mutex<BTreeSet<u32>>>;

pub struct ShuffleSource {
    /// The log has the single partition `partition`. The progress of its positions is a message's offset.
    pub log: Arc<dyn Source>,
    pub partition: String,
    /// The log's position just before the message with this offset.
    pub position_at: fn(u64) -> Position,
    pub senders: u32,
    /// The other senders' records do not wait for these senders.
    pub parked: ParkedTasks,
    /// The spool holds messages while a slower sender is awaited. Messages that do not fit are read again later.
    pub spool_folder: PathBuf,
    pub spool_bytes: usize,
}

impl Source for ShuffleSource {
    fn survey(&self) -> Result<Vec<String>> {
        self.log.survey()
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        let names: Vec<_> = (0..self.senders).map(|sender| channel_name(reading.source, sender)).collect();
        let read = |name: &String| reading.position(name).map(|saved| Bookmark::read(&saved, name)).transpose();
        let saved: Vec<_> = names.iter().map(read).collect::<Result<_>>()?;
        let opener = LogOpener {
            log: self.log.clone(),
            partition: self.partition.clone(),
            position_at: self.position_at,
            read_ahead_bytes: reading.read_ahead_bytes,
            outages: reading.outages.clone(),
        };
        let log = opener.open(saved.iter().flatten().map(|channel| channel.offset).min())?;
        let first = Bookmark { offset: log.from.as_ref().map_or(0, Position::progress), ..Bookmark::default() };
        let starts: Vec<_> = saved.into_iter().map(|saved| saved.unwrap_or(first)).collect();
        let gauge = Arc::new(Mutex::new(Gauge { lag: log.lag.clone(), next: first.offset, queued: 0 }));
        let demultiplexer = Arc::new(Mutex::new(Demultiplexer {
            channels: starts
                .iter()
                .map(|&sorted| Channel { sorted, queue: VecDeque::new(), is_skipped: false })
                .collect(),
            spool: Spool::new(self.spool_folder.clone(), reading.read_ahead_bytes, self.spool_bytes, starts.len()),
            gauge: gauge.clone(),
            spared_reads: 0,
            parked: self.parked.clone(),
            waker: None,
            opener,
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
            // The channels share one log, so the first reports the lag for all.
            lag: if sender == 0 { lag.clone() } else { Arc::new(|_| Some(0)) },
            partition: Box::new(ChannelReader(demultiplexer.clone(), sender)),
        };
        let partitions = names.into_iter().zip(starts).enumerate().map(found).collect();
        Ok(Opened { partitions, watcher: Some(Box::new(Endless)) })
    }

    fn committed(&self, positions: &Positions<'_>, is_last: bool) {
        // No channel needs anything before the lowest of their offsets.
        let channels = positions.iter().flat_map(|(name, channel)| Bookmark::read(channel, name));
        let least =
            channels.map(|channel| channel.offset).min().map(|offset| (&*self.partition, (self.position_at)(offset)));
        self.log.committed(&least.into_iter().collect(), is_last);
    }
}

struct Endless;

impl Watcher for Endless {
    fn discover(&mut self) -> Result<Vec<Found>> {
        Ok(Vec::new())
    }
}

struct LogOpener {
    log: Arc<dyn Source>,
    partition: String,
    position_at: fn(u64) -> Position,
    read_ahead_bytes: usize,
    outages: Outages,
}

impl LogOpener {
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

/// The figures for the lag. They have their own lock, since the demultiplexer may hold its lock while it waits for the
/// log.
struct Gauge {
    lag: Lag,
    /// The log's next offset.
    next: u64,
    queued: u64,
}

struct Demultiplexer {
    opener: LogOpener,
    log: Found,
    channels: Vec<Channel>,
    spool: Spool,
    /// How many more quiet channels may rely on the last empty read of the log, so that each round reads it only once.
    spared_reads: usize,
    gauge: Arc<Mutex<Gauge>>,
    parked: ParkedTasks,
    /// Set if the log has taken it.
    waker: Option<Waker>,
}

struct Channel {
    /// The position after the last message in `queue`.
    sorted: Bookmark,
    /// Each message's entries, with the positions before and after the message.
    queue: VecDeque<(Spooled, Bookmark, Bookmark)>,
    /// Whether one of this channel's messages was skipped because the spool had no room.
    is_skipped: bool,
}

struct ChannelReader(Arc<Mutex<Demultiplexer>>, usize);

impl Partition for ChannelReader {
    fn read(&mut self, _: usize) -> Result<Read> {
        self.0.lock().read(self.1)
    }

    fn set_waker(&mut self, waker: &Waker) -> bool {
        let demultiplexer = &mut *self.0.lock();
        demultiplexer.waker = demultiplexer.log.partition.set_waker(waker).then(|| waker.clone());
        demultiplexer.waker.is_some()
    }
}

impl Demultiplexer {
    fn read(&mut self, sender: usize) -> Result<Read> {
        if self.channels[sender].is_skipped && self.channels[sender].queue.is_empty() {
            self.go_back_to(self.channels[sender].sorted)?;
        }
        let is_unfinished = self.look_for(sender)?;
        let channel = &mut self.channels[sender];
        let next = self.gauge.lock().next;
        let (entries, from, end) = match channel.queue.pop_front() {
            Some((spooled, from, end)) => {
                self.gauge.lock().queued -= 1;
                (self.spool.take(sender, spooled)?, from, end)
            }
            None if next >= channel.sorted.offset + STRIDE => {
                channel.sorted.offset = next;
                (Bytes::new(), channel.sorted, channel.sorted)
            }
            None if is_unfinished => return Ok(Read::Waiting),
            None if !channel.sorted.is_caught_up && !self.parked.lock().contains(&(sender as u32)) => {
                return Ok(Read::Waiting);
            }
            // The channel holds the watermark back, but does not block the other channels' records.
            None => return Ok(Read::Unreachable),
        };
        message::unpack(entries, from, end).map(Read::Block).map_err(|why| self.foreign(from.offset, why))
    }

    fn go_back_to(&mut self, at: Bookmark) -> Result<()> {
        self.log = self.opener.open(Some(at.offset))?;
        if let Some(waker) = &self.waker {
            self.log.partition.set_waker(waker);
        }
        let gauge = &mut *self.gauge.lock();
        gauge.lag = self.log.lag.clone();
        gauge.next = at.offset;
        self.channels.iter_mut().for_each(|channel| channel.is_skipped &= channel.sorted.offset < at.offset);
        Ok(())
    }

    /// Reads the log until the channel has a message. Returns whether it is worth reading further straight away.
    fn look_for(&mut self, sender: usize) -> Result<bool> {
        for _ in 0..READS_MAX {
            let channel = &self.channels[sender];
            if !channel.queue.is_empty() || (channel.sorted.is_caught_up && self.spool.is_full()) {
                return Ok(false);
            }
            if channel.sorted.is_caught_up && self.spared_reads > 0 {
                self.spared_reads -= 1;
                return Ok(false);
            }
            match self.log.partition.read(READ_BYTES)? {
                Read::Block(block) => self.sort(&block)?,
                Read::Waiting | Read::Moved(_) => return Ok(true),
                _ => {
                    self.spared_reads = self.channels.len() - 1;
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn sort(&mut self, block: &Block) -> Result<()> {
        // Channels that have just been polled may get messages, and the log may have more.
        self.waker.iter().for_each(Waker::wake_by_ref);
        for framed in &block.records {
            let bytes = &block.data[framed.value.start as usize..framed.value.end as usize];
            let offset = framed.line;
            let messages = message::unbundle(bytes).map_err(|why| self.foreign(offset, why))?;
            self.gauge.lock().next = offset + 1;
            messages.into_iter().try_for_each(|message| self.sort_one(message, offset))?;
        }
        Ok(())
    }

    fn sort_one(&mut self, message: ShuffleMessage<'_>, offset: u64) -> Result<()> {
        let ShuffleMessage { format, sender, range, publish, is_caught_up, entries } = message;
        let Some(channel) = self.channels.get_mut(sender as usize).filter(|_| format == FORMAT) else {
            return Err(self.foreign(offset, format!("it has format {format}, and is from task {sender}")));
        };
        if !channel.is_skipped && publish > channel.sorted.received {
            return Err(Error::Refused(format!(
                "{}, offset {offset}: records from task {sender} are missing before this, so the broker has lost some; \
                 restore a savepoint with `run --cluster --from-savepoint`",
                self.log.locator
            )));
        }
        // Skip a repeat, or a leftover from a delivery that failed and will be repeated.
        if channel.is_skipped || range.start != channel.sorted.received {
            return Ok(());
        }
        let Some(spooled) = self.spool.put(sender as usize, entries)? else {
            channel.is_skipped = true;
            channel.sorted.offset = offset;
            channel.sorted.is_caught_up = false;
            return Ok(());
        };
        let from = Bookmark { offset, is_caught_up: false, ..channel.sorted };
        channel.sorted = Bookmark { offset: offset + 1, received: range.end, is_caught_up, records: 0 };
        channel.queue.push_back((spooled, from, channel.sorted));
        self.gauge.lock().queued += 1;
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
