//! Draws records from all partitions into batches, in the order that `Watermarks` decides.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use rayon::ThreadPool;
use tidemill_core::connector::Watcher;
use tidemill_core::error::Result;
use tidemill_core::limits::Budget;
use tidemill_core::plan::SourcePlan;
use tidemill_core::time::{Timestamp, WallClock};
use tidemill_dataflow::input::{Batch, Chunk, Decoder, PartitionEvent, PartitionId, Tick};

use super::partition_reader::{Next, PartitionReader, ReadAhead};
use super::watermarks::{Role, Watermarks};
use super::{Feed, Opened, Sources};
use crate::metrics::{HOLDERS_MAX, HoldCause, Holder, Holds, Metrics};
use crate::runtime_control::RuntimeControl;

/// The wait between polls, for each empty partition. This keeps polling to a small share of one core.
const POLL_COST: Duration = Duration::from_micros(50);
/// How often to report the partitions that hold the watermark back. Each report visits all of them.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct ReaderContext {
    pub until_idle: bool,
    pub budget: Budget,
    pub pool: Arc<ThreadPool>,
    pub clock: Arc<dyn WallClock>,
    pub metrics: Arc<Metrics>,
    pub runtime_control: RuntimeControl,
}

pub(crate) struct Merger {
    slots: Vec<Slot>,
    /// The slots of partitions that have gone, for reuse.
    free: Vec<usize>,
    watermarks: Watermarks,
    /// Partitions that had nothing when last polled.
    empty: Vec<usize>,
    /// Empty partitions that are polled only when their watcher wakes them, by source and name.
    dormant: HashMap<(usize, Arc<str>), usize>,
    /// Partitions whose next record is on its way. No partition is chosen until those records are known.
    waiting: Vec<usize>,
    /// Each watcher, with the index of its source.
    watchers: Vec<(usize, Box<dyn Watcher>)>,
    decoders: Vec<Arc<Decoder>>,
    /// The partition events for the batch that is being built.
    events: Vec<PartitionEvent>,
    /// How many slots are active.
    active: usize,
    next_poll: Timestamp,
    next_report: Timestamp,
    /// The last watermark that was handed on.
    watermark: Timestamp,
    /// Whether the last batch reported that the reader had caught up.
    is_caught_up: bool,
    has_ended: bool,
    batches: u64,
    waker: Option<Waker>,
    context: ReaderContext,
}

/// What is known of one partition.
struct Slot {
    reader: PartitionReader,
    name: Arc<str>,
    head: Option<Head>,
    /// Whether the partition has been chosen, and has neither ended nor gone dormant since. Active partitions share the
    /// read-ahead budget.
    is_active: bool,
    is_dormant: bool,
    /// When the partition last gave a record, perhaps in an earlier run.
    read_at: Timestamp,
    /// How many of the partition's latest records in a row could not move the watermark.
    bad_records: u64,
    cause: HoldCause,
}

/// A partition's next record.
struct Head {
    chunk: Arc<Chunk>,
    row: usize,
    /// In a shuffle's chunk, the index of the next watermark rise.
    rise: usize,
    /// The batch that last took from this chunk, and the chunk's index in it.
    listed: Option<(u64, u32)>,
}

impl Head {
    /// The shuffle's new watermark, if a rise comes before its next record.
    fn rise(&self) -> Option<Timestamp> {
        let &(row, watermark) = self.chunk.shuffle.as_ref()?.rises.get(self.rise)?;
        (row == self.row).then_some(watermark)
    }

    /// The time that decides the partition's priority. A shuffle's records do not move its watermark.
    fn time(&self) -> Timestamp {
        match self.chunk.shuffle {
            Some(_) => self.rise().unwrap_or(Timestamp::NONE),
            None if self.chunk.moves_watermark(self.row) => self.chunk.run.rows[self.row].time,
            None => Timestamp::NONE,
        }
    }
}

impl Merger {
    pub fn new(sources: Sources, decoders: Vec<Arc<Decoder>>, watermark: Timestamp, context: ReaderContext) -> Self {
        let mut watermarks = Watermarks::new(watermark);
        sources.watchers.iter().for_each(|(source, _)| watermarks.expect(role(&decoders[*source].plan)));
        let mut merger = Self {
            slots: Vec::new(),
            free: Vec::new(),
            dormant: HashMap::new(),
            empty: Vec::new(),
            waiting: Vec::new(),
            watchers: sources.watchers,
            events: Vec::new(),
            active: 0,
            next_report: Timestamp::NONE,
            has_ended: false,
            next_poll: Timestamp::NONE,
            is_caught_up: false,
            batches: 0,
            waker: None,
            watermarks,
            decoders,
            watermark,
            context,
        };
        sources.partitions.into_iter().for_each(|opened| _ = merger.add(opened));
        merger
    }

    fn add(&mut self, Opened { source, progress, found }: Opened) -> usize {
        let index = self.free.pop().unwrap_or(self.slots.len());
        let decoder = self.decoders[source].clone();
        self.watermarks.add(index, role(&decoder.plan), progress.greatest_time);
        self.context.metrics.add_partition(index, source, found.locator.clone(), found.lag, found.partition.retained());
        let id = PartitionId { source, index, locator: found.locator };
        let mut reader = PartitionReader::new(id, decoder, found.partition, progress.last_time);
        if let Some(waker) = &self.waker {
            reader.set_waker(waker);
        }
        let slot = Slot {
            reader,
            name: progress.name,
            head: None,
            is_active: false,
            is_dormant: false,
            read_at: progress.read_at,
            bad_records: 0,
            cause: HoldCause::Backlog,
        };
        match self.slots.get_mut(index) {
            Some(free) => *free = slot,
            None => self.slots.push(slot),
        }
        self.waiting.push(index);
        index
    }

    /// Returns whether every partition will wake the reader when it has new input.
    pub fn set_waker(&mut self, waker: Waker) -> bool {
        let waker = self.waker.insert(waker);
        self.slots.iter_mut().all(|slot| slot.reader.set_waker(waker))
    }

    pub fn decode_with(&mut self, decoders: Vec<Arc<Decoder>>) {
        self.slots.iter_mut().for_each(|slot| slot.reader.decoder = decoders[slot.reader.id.source].clone());
        self.decoders = decoders;
    }

    /// `None` if there is nothing new just now.
    pub fn next(&mut self) -> Result<Option<Feed>> {
        if self.has_ended {
            return Ok(Some(Feed::End));
        }
        let now = self.context.clock.now();
        self.wake();
        // Release only dormant partitions. Any other empty partition is idle only once another poll has found it empty.
        self.watermarks.release_idle(now, |partition| self.slots[partition].is_dormant);
        let mut polled = std::mem::take(&mut self.waiting);
        if now >= self.next_poll {
            self.next_poll = now.plus(POLL_COST * self.empty.len() as u32);
            polled.append(&mut self.empty);
        }
        polled.into_iter().try_for_each(|partition| self.advance(partition, now))?;
        self.batches += 1;
        let mut batch = Batch::default();
        let mut bytes = 0;
        while self.waiting.is_empty() && !self.is_full(&batch, bytes) {
            let Some(partition) = self.watermarks.choose() else { break };
            self.take(partition, &mut batch, &mut bytes, now)?;
        }
        batch.is_full = self.is_full(&batch, bytes);
        self.discover(now)?;
        batch.events = std::mem::take(&mut self.events);

        let is_drained = batch.ticks.is_empty() && self.waiting.is_empty();
        let ended = is_drained && self.empty.is_empty() && self.watchers.is_empty();
        if ended || now >= self.next_report {
            self.next_report = now.plus(REPORT_INTERVAL);
            self.context.metrics.set_holds(self.holds());
        }
        self.has_ended = ended;
        let is_idle = is_drained && self.watermarks.holders().next().is_none();
        self.context.runtime_control.set(|directives| directives.is_idle = is_idle);
        if is_idle {
            self.watermarks.raise_to(self.context.runtime_control.get().idle_watermark);
        }
        if is_drained {
            let watermark =
                if ended && !self.context.until_idle { Timestamp::END } else { self.watermarks.advance(now) };
            batch.ticks.extend((watermark > self.watermark).then_some(Tick {
                watermark,
                time: Timestamp::NONE,
                record: None,
            }));
        }
        self.watermark = batch.ticks.last().map_or(self.watermark, |last| last.watermark);
        batch.is_caught_up = self.waiting.is_empty() && !self.watermarks.has_ready();
        batch.has_tables = !self.watermarks.has_table(&self.waiting);
        if batch.ticks.is_empty() && batch.events.is_empty() && (self.is_caught_up || !batch.is_caught_up) {
            return Ok(ended.then_some(Feed::End));
        }
        self.is_caught_up = batch.is_caught_up;
        Ok(Some(Feed::Batch(batch)))
    }

    /// Adds new partitions. Each is first read in the batch after the one that announces it.
    fn discover(&mut self, now: Timestamp) -> Result<()> {
        for watcher in 0..self.watchers.len() {
            let source = self.watchers[watcher].0;
            for found in self.watchers[watcher].1.discover()? {
                let opened = Opened::new(source, &self.decoders[source].plan, found, None, now);
                let progress = opened.progress.clone();
                let index = self.add(opened);
                self.events.push(PartitionEvent::Added(index, progress));
            }
        }
        Ok(())
    }

    fn wake(&mut self) {
        for (source, watcher) in &mut self.watchers {
            let woken = watcher.woken().into_iter().filter_map(|name| self.dormant.remove(&(*source, name.into())));
            self.waiting.extend(woken);
        }
    }

    fn holds(&self) -> Holds {
        let mut counts = vec![0; self.decoders.len()];
        let holders = self.watermarks.holders().filter_map(|(watermark, partition)| {
            let Slot { reader, bad_records, cause, .. } = &self.slots[partition];
            let PartitionId { source, locator, .. } = reader.id.clone();
            counts[source] += 1;
            let cause = match cause {
                HoldCause::Backlog | HoldCause::Quiet if *bad_records > 0 => HoldCause::BadRecords(*bad_records),
                cause => *cause,
            };
            (counts[source] <= HOLDERS_MAX).then_some(Holder { partition, source, locator, watermark, cause })
        });
        Holds { holders: holders.collect(), is_stalled: self.watermarks.is_stalled() }
    }

    fn set_active(&mut self, partition: usize, is_active: bool) {
        let was_active = std::mem::replace(&mut self.slots[partition].is_active, is_active);
        self.active = self.active + usize::from(is_active) - usize::from(was_active);
    }

    fn is_full(&self, batch: &Batch, bytes: usize) -> bool {
        batch.ticks.len() >= self.context.budget.step_items || bytes >= self.context.budget.step_bytes
    }

    /// Takes the chosen partition's records for as long as it is furthest behind.
    fn take(&mut self, partition: usize, batch: &mut Batch, bytes: &mut usize, now: Timestamp) -> Result<()> {
        self.set_active(partition, true);
        let mut head = self.slots[partition].head.take().expect("a partition waits for its turn with a record");
        let chunk = match head.listed {
            Some((listed_in, index)) if listed_in == self.batches => index,
            _ => {
                batch.chunks.push(head.chunk.clone());
                batch.chunks.len() as u32 - 1
            }
        };
        head.listed = Some((self.batches, chunk));
        if head.chunk.shuffle.is_some() {
            return self.take_shuffled(partition, (head, chunk), batch, bytes, now);
        }
        let is_stamped = self.slots[partition].reader.decoder.plan.time.is_none();
        loop {
            let time = match head.chunk.run.rows[head.row].time {
                _ if is_stamped => now,
                Timestamp::NONE if head.chunk.rejection(head.row as u32).is_none() => {
                    self.watermarks.neutral_time(partition)
                }
                time => time,
            };
            let counted = if head.chunk.moves_watermark(head.row) { time } else { Timestamp::NONE };
            let watermark = self.watermarks.read(partition, counted, now);
            batch.ticks.push(Tick { watermark, time, record: Some((chunk, head.row as u32)) });
            *bytes += head.chunk.record_bytes(head.row);
            head.row += 1;
            if head.row == head.chunk.len() {
                return self.advance(partition, now);
            }
            let next = head.time();
            if self.is_full(batch, *bytes) || !self.watermarks.stays_first(partition, next) {
                self.watermarks.wait(partition, next);
                self.slots[partition].head = Some(head);
                return Ok(());
            }
        }
    }

    /// Like `take`, for a shuffle channel, where the sender's watermark rises between records.
    fn take_shuffled(
        &mut self,
        partition: usize,
        (mut head, chunk): (Head, u32),
        batch: &mut Batch,
        bytes: &mut usize,
        now: Timestamp,
    ) -> Result<()> {
        loop {
            let watermark = self.watermarks.read(partition, head.time(), now);
            if head.rise().is_none() {
                let time = head.chunk.run.rows[head.row].time;
                batch.ticks.push(Tick { watermark, time, record: Some((chunk, head.row as u32)) });
                *bytes += head.chunk.record_bytes(head.row);
                head.row += 1;
            } else {
                let has_risen = watermark > batch.ticks.last().map_or(self.watermark, |last| last.watermark);
                batch.ticks.extend(has_risen.then_some(Tick { watermark, time: Timestamp::NONE, record: None }));
                *bytes += size_of::<Tick>();
                head.rise += 1;
            }
            let shuffle = head.chunk.shuffle.as_ref().expect("it is a shuffle's");
            if head.row == head.chunk.len() && head.rise == shuffle.rises.len() {
                self.events.push(PartitionEvent::Passed(
                    partition,
                    shuffle.end.clone(),
                    shuffle.rises[head.rise - 1].1,
                ));
                return self.advance(partition, now);
            }
            if self.is_full(batch, *bytes) || !self.watermarks.stays_first(partition, head.time()) {
                self.watermarks.wait(partition, head.time());
                self.slots[partition].head = Some(head);
                return Ok(());
            }
        }
    }

    /// Moves a partition on to its next chunk.
    fn advance(&mut self, partition: usize, now: Timestamp) -> Result<()> {
        let slot = &mut self.slots[partition];
        let share = if slot.is_active {
            ReadAhead::new(self.context.budget.read_ahead_bytes, self.active)
        } else {
            ReadAhead::PEEK
        };
        let next = slot.reader.next(share, &self.context.pool, now)?;
        let quiet = slot.reader.quiet;
        slot.is_dormant = matches!(next, Next::Dormant);
        slot.cause = match next {
            Next::Chunk(_) | Next::Waiting => HoldCause::Backlog,
            Next::Unreachable => HoldCause::Unreachable,
            _ => quiet.unfinished_line.map_or(HoldCause::Quiet, HoldCause::UnfinishedLine),
        };
        match next {
            Next::Chunk(chunk) => {
                let bad = chunk.bad_rows_at_end();
                slot.bad_records = bad as u64 + if bad == chunk.len() { slot.bad_records } else { 0 };
                slot.read_at = now;
                let head = slot.head.insert(Head { chunk, row: 0, rise: 0, listed: None });
                self.watermarks.wait(partition, head.time());
            }
            Next::Empty => {
                self.watermarks.empty(partition, quiet.since.unwrap_or(now), now);
                self.empty.push(partition);
            }
            Next::Dormant => {
                self.dormant.insert((slot.reader.id.source, slot.name.clone()), partition);
                self.watermarks.empty(partition, quiet.since.unwrap_or(now), now);
                self.set_active(partition, false);
            }
            Next::Unreachable => {
                self.watermarks.busy(partition);
                self.empty.push(partition);
            }
            Next::Waiting => {
                self.watermarks.busy(partition);
                self.waiting.push(partition);
            }
            // A waiting partition ends the batch, so none of its later records can come before this event.
            Next::Moved(position) => {
                self.events.push(PartitionEvent::Moved(partition, position));
                self.watermarks.moved(partition);
                self.waiting.push(partition);
            }
            // A later run may find more here. Keep the windows that this partition could fill open until it is idle.
            Next::End if self.context.until_idle => {
                self.watermarks.empty(partition, quiet.since.unwrap_or(slot.read_at), now);
                self.set_active(partition, false);
            }
            Next::End => self.finish(partition),
            Next::Gone => {
                self.context.metrics.forget_partition(partition);
                self.events.push(PartitionEvent::Gone(partition));
                self.finish(partition);
                self.free.push(partition);
            }
        }
        Ok(())
    }

    fn finish(&mut self, partition: usize) {
        self.watermarks.finish(partition);
        self.set_active(partition, false);
    }
}

fn role(plan: &SourcePlan) -> Role {
    match &plan.time {
        _ if plan.preload && !plan.is_shuffle => Role::Preload,
        None => Role::WallClock,
        Some(time) => {
            Role::Timed { max_delay: time.max_delay, idle_after: time.idle_after, follows_clock: time.follows_clock }
        }
    }
}
