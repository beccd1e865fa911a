//! A topic as a source: decides where each partition starts, and opens it there.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rdkafka::Offset;
use tidemill_engine::cluster::Task;
use tidemill_engine::connector::{Opened, Positions, Reading, Source};
use tidemill_engine::time::Timestamp;
use tidemill_engine::{Error, Result};

use super::client::{Consumer, Topic, count_partitions, find_offsets, no_such_topic};
use super::decode::Decoding;
use super::monitor::{GroupCommits, watch};
use super::partition::Session;

/// Where the partitions that are there when a source first runs begin.
#[derive(Clone, Copy)]
pub enum Start {
    Earliest,
    Latest,
    At(Timestamp),
}

/// The part of a topic that one task of a cluster reads. The default is all of it.
#[derive(Clone, Copy)]
pub struct Share {
    pub task: Task,
    /// How many partitions the topic had when the cluster began.
    pub partitions: u32,
    pub keys: Keys,
    /// Whether it is a repartition topic, from which what has been read is deleted.
    pub is_relay: bool,
}

/// What state relies on, of where a topic's keys are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    Anywhere,
    /// Each stays in its partition.
    Fixed,
    /// Each is where murmur2 puts it, since a savepoint's state was dealt out so.
    Hashed,
}

impl Default for Share {
    fn default() -> Self {
        Self { task: Task { number: 0, count: 1 }, partitions: u32::MAX, keys: Keys::Anywhere, is_relay: false }
    }
}

impl Share {
    /// Whether any task reads it. One that was added has keys whose state is elsewhere.
    fn covers(&self, partition: u32) -> bool {
        self.keys == Keys::Anywhere || partition < self.partitions
    }

    pub(super) fn among(&self, partitions: Range<i32>) -> Vec<i32> {
        let is_own = |partition: u32| partition % self.task.count == self.task.number && self.covers(partition);
        partitions.filter(|&partition| is_own(partition as u32)).collect()
    }
}

pub struct KafkaSource {
    topic: Topic,
    group: String,
    start: Start,
    decoding: Decoding,
    share: Share,
    /// Its partition count and ends when it was first opened until idle, so that a second run agrees.
    present_ends: OnceLock<(i32, Vec<u64>)>,
    /// Those of the last time that it was opened.
    commits: Mutex<Option<GroupCommits>>,
}

impl KafkaSource {
    pub fn new(topic: Topic, group: String, start: Start, decoding: Decoding, share: Share) -> Self {
        Self { topic, group, start, decoding, share, present_ends: OnceLock::new(), commits: Mutex::default() }
    }

    fn consumer(&self, partition_bytes: usize) -> Result<Consumer> {
        // Each partition has a queue of its own, which a fetch may overfill by its own size.
        let bytes = (partition_bytes / 2).clamp(64 << 10, 4 << 20);
        // A partition whose queue has drained waits for both of these before it is fetched again. A task has
        // no other partition to wait for, and so many clients that woke so often would take up a core.
        let (backoff, wait) = if self.share.task.count > 1 { ("20", "250") } else { ("2", "25") };
        self.topic.client(&[
            ("group.id", &self.group),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("queued.max.messages.kbytes", &(bytes >> 10).to_string()),
            // That counts only values, and each message takes a few hundred bytes beside.
            ("queued.min.messages", &(bytes / 256).to_string()),
            ("max.partition.fetch.bytes", &bytes.to_string()),
            ("fetch.queue.backoff.ms", backoff),
            ("fetch.wait.max.ms", wait),
        ])
    }

    fn count(&self, consumer: &Consumer) -> Result<i32> {
        count_partitions(consumer)?.ok_or_else(|| no_such_topic(&self.topic))
    }
}

impl Source for KafkaSource {
    fn survey(&self) -> Result<Vec<String>> {
        Ok((0..self.count(&self.consumer(0)?)?).map(|partition| self.topic.partition_name(partition)).collect())
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        let (asker, outages) = (self.consumer(0)?, reading.outages);
        let count = outages.retry(|| self.count(&asker))?;
        let offsets = |count, at| outages.retry(|| find_offsets(&asker, &self.share.among(0..count), at));
        let present = (count, offsets(count, Offset::End)?.into_iter().map(Option::unwrap_or_default).collect());
        let (count, ends) =
            if reading.until_idle { self.present_ends.get_or_init(|| present).clone() } else { present };
        let names: Vec<_> = (0..count).map(|partition| self.topic.partition_name(partition)).collect();
        for name in reading.saved.keys().filter(|name| names.iter().all(|found| found != *name)) {
            let what =
                format!("source `{}` has read {name}, which is no partition of {}", reading.source, self.topic.place());
            reading.lost(what, "name the topic as it was, give the source a new name to leave that input behind, ")?;
        }
        let mut left_out = (0..).zip(&names).filter(|(partition, _)| !self.share.covers(*partition));
        if let Some((_, name)) = left_out.find(|(_, name)| reading.position(name).is_some()) {
            return Err(Error::Refused(format!(
                "source `{}` has read {name}, which was added after the cluster began, so no operator can start to read \
                 it in place by `@key`; go back to the old file, and make this change by way of a savepoint",
                reading.source
            )));
        }
        let firsts = offsets(count, Offset::Beginning)?;
        let starts = match self.start {
            // A partition that is added later holds nothing from before the source began.
            _ if names.iter().any(|name| reading.position(name).is_some()) => firsts.clone(),
            Start::Earliest => firsts.clone(),
            Start::Latest => vec![None; ends.len()],
            Start::At(time) => offsets(count, Offset::Offset(time.0.max(0)))?,
        };

        let consumer = self.consumer(reading.read_ahead_bytes / ends.len().max(1))?;
        let (session, mut partitions) = (Session::new(consumer, &self.decoding, self.share, reading), Vec::new());
        session.note_count(count)?;
        for (index, partition) in self.share.among(0..count).into_iter().enumerate() {
            let first = firsts[index].unwrap_or(0);
            let end = ends[index].max(first);
            // The end was asked for first, so on a busy topic a start may lie past it.
            let start =
                if (partition as u32) < self.share.partitions { starts[index].unwrap_or(end).min(end) } else { first };
            let mut offset = reading.position(&names[partition as usize]).map_or(start, |saved| saved.offset);
            if !(first..=end).contains(&offset) {
                session.lost(partition, offset, first)?;
                offset = first;
            }
            partitions.push(session.assign(partition, offset, end)?);
        }
        *self.commits.lock() = Some(GroupCommits::start(&session)?);
        let watcher = watch(&session, asker, count)?;
        Ok(Opened { partitions, watcher })
    }

    fn committed(&self, positions: &Positions<'_>, is_last: bool) {
        let offsets =
            positions.iter().filter_map(|(name, at)| Some((name.rsplit_once(':')?.1.parse().ok()?, at.offset)));
        self.commits.lock().as_ref().inspect(|commits| commits.commit(offsets.collect(), is_last));
    }
}
