//! A topic as a source: decides where each partition starts, and opens it there.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rdkafka::Offset;
use tidemill_core::connector::{Opened, Outages, Positions, Reading, Source};
use tidemill_core::schema::Schema;
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};

use super::client::{Consumer, Topic, count_partitions, find_offsets, no_such_topic};
use super::decode::{Decoder, Decoding};
use super::fetch::Sizes;
use super::partition;
use super::position::{TopicOffset, offset_of};
use super::session::Session;
use super::subscription::{Subscriber, Subscription};
use crate::connector::Share;

/// Where to start in the partitions that exist when the source first runs.
#[derive(Clone, Copy)]
pub enum Start {
    Earliest,
    Latest,
    At(Timestamp),
}

pub struct KafkaSource {
    topic: Topic,
    group: String,
    start: Start,
    decoding: Decoding,
    share: Share,
    mirror_id: Option<String>,
    /// The partition count and end offsets when the source was first opened with `until_idle`, so that a second run
    /// reads the same input.
    present_ends: OnceLock<(i32, Vec<u64>)>,
    /// Of the latest `open`, for committing its offsets.
    opened: Mutex<Option<(Arc<Subscription>, Outages)>>,
}

impl KafkaSource {
    pub fn new(topic: Topic, group: String, start: Start, decoding: Decoding, share: Share) -> Self {
        Self {
            topic,
            group,
            start,
            decoding,
            share,
            mirror_id: None,
            present_ends: OnceLock::new(),
            opened: Mutex::default(),
        }
    }

    /// Declares that the topic with this id is a mirror, in which the saved offsets are still valid.
    #[must_use]
    pub fn with_mirror_id(self, mirror_id: Option<String>) -> Self {
        Self { mirror_id, ..self }
    }

    fn subscriber(&self) -> Subscriber<'_> {
        let Self { topic, group, share, .. } = self;
        Subscriber { topic, group, share: *share, needs_headers: self.decoding.needs_headers() }
    }

    /// The saved position of each partition. If the topic was recreated, this fails, or with `skip_lost` drops the old
    /// positions.
    fn saved(&self, session: &Session, reading: &Reading<'_>, names: &[String]) -> Result<Vec<Option<TopicOffset>>> {
        let read = |name: &String| reading.position(name).map(|saved| TopicOffset::read(&saved, name)).transpose();
        let mut saved = names.iter().map(read).collect::<Result<Vec<_>>>()?;
        let Some(now) = session.topic_id().filter(|now| self.mirror_id.as_deref() != Some(now)) else {
            return Ok(saved);
        };
        let former_id = |saved: &TopicOffset| saved.topic_id.clone().filter(|before| *before != now);
        if let Some(before) = saved.iter().flatten().find_map(former_id) {
            session.on_recreated(&before, &now)?;
        }
        for saved in &mut saved {
            saved.take_if(|saved| former_id(saved).is_some());
        }
        Ok(saved)
    }

    fn count(&self, consumer: &Consumer) -> Result<i32> {
        count_partitions(consumer)?.ok_or_else(|| no_such_topic(&self.topic))
    }
}

impl Source for KafkaSource {
    fn survey(&self) -> Result<Vec<String>> {
        Ok((0..self.count(&*self.subscriber().metadata_client()?)?)
            .map(|partition| self.topic.partition_name(partition))
            .collect())
    }

    fn schema(&self) -> Result<Option<Schema>> {
        self.decoding.schema()
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        let metadata_client = self.subscriber().metadata_client()?;
        let outages = reading.outages;
        let count = outages.retry(|| self.count(&metadata_client))?;
        let offsets = |count, at| outages.retry(|| find_offsets(&metadata_client, &self.share.among(0..count), at));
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
            // After the first run, a partition with no position was added later, so all of it is new.
            _ if names.iter().any(|name| reading.position(name).is_some()) => firsts.clone(),
            Start::Earliest => firsts.clone(),
            Start::Latest => vec![None; ends.len()],
            Start::At(time) => offsets(count, Offset::Offset(time.0.max(0)))?,
        };

        let sizes = match self.share.is_one_of_many() {
            true => Sizes::of_task(reading.read_ahead_bytes, ends.len()),
            false => Sizes::new(reading.read_ahead_bytes, ends.len()),
        };
        let subscription = outages.retry(|| self.subscriber().subscribe(reading.source, sizes, &metadata_client))?;
        let decoder = Decoder::new(self.decoding.clone(), self.topic.place(), outages.clone());
        let session = Session::new(subscription.clone(), decoder, self.share, reading);
        session.note_count(count)?;
        outages.retry(|| session.refresh_topic_id())?;
        let saved = self.saved(&session, reading, &names)?;
        let mut partitions = Vec::new();
        for (index, partition) in self.share.among(0..count).into_iter().enumerate() {
            let first = firsts[index].unwrap_or(0);
            let end = ends[index].max(first);
            let offset = match &saved[partition as usize] {
                Some(saved) if (first..=end).contains(&saved.offset) => saved.offset,
                Some(saved) => session.lost(partition, saved.offset, (first, end), saved.topic_id.is_some())?,
                // The end was fetched before the start, so on a busy topic the start may be past it.
                None if (partition as u32) < self.share.partitions => starts[index].unwrap_or(end).min(end),
                None => first,
            };
            partitions.push(partition::open(&session, partition, offset, end)?);
        }
        let watcher = subscription.monitor.watch(&session, count);
        *self.opened.lock() = Some((subscription, outages.clone()));
        Ok(Opened { partitions, watcher })
    }

    fn committed(&self, positions: &Positions<'_>, is_last: bool) {
        let offsets =
            positions.iter().filter_map(|(name, at)| Some((name.rsplit_once(':')?.1.parse().ok()?, offset_of(at)?)));
        if let Some((subscription, outages)) = &*self.opened.lock() {
            subscription.commits.commit(offsets.collect(), outages, is_last);
        }
    }
}
