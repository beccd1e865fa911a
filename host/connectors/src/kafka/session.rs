//! The state that a topic's partition readers share during one run. Also decides what to do when input is lost or keys
//! have moved.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::Offset;
use tidemill_core::connector::{Outages, Reading, lost};
use tidemill_core::error::excerpt;
use tidemill_core::task::place_of;
use tidemill_core::{Error, Result};

use super::client::{Topic, find_offsets, find_topic_id};
use super::decode::{Decoded, Decoder};
use super::subscription::Subscription;
use crate::connector::{Keys, Share};

pub struct Session {
    pub subscription: Arc<Subscription>,
    pub decoder: Decoder,
    pub outages: Outages,
    /// Each partition's last known end offset.
    pub ends: Mutex<Vec<Arc<AtomicU64>>>,
    pub is_unreachable: AtomicBool,
    /// Whether the topic has gained partitions, so that keys have moved away from the tasks that have their state.
    have_keys_moved: AtomicBool,
    /// The topic's last known id.
    topic_id: Mutex<Option<Arc<str>>>,
    pub share: Share,
    pub until_idle: bool,
    /// A permanent failure, which every later read returns.
    pub failure: Mutex<Option<Error>>,
    source: String,
    skip_lost: bool,
}

impl Session {
    pub fn new(subscription: Arc<Subscription>, decoder: Decoder, share: Share, reading: &Reading<'_>) -> Arc<Self> {
        Arc::new(Self {
            subscription,
            decoder,
            outages: reading.outages.clone(),
            ends: Mutex::default(),
            is_unreachable: false.into(),
            have_keys_moved: false.into(),
            topic_id: Mutex::default(),
            share,
            until_idle: reading.until_idle,
            failure: Mutex::default(),
            source: reading.source.into(),
            skip_lost: reading.skip_lost,
        })
    }

    pub fn topic(&self) -> &Topic {
        self.subscription.fetcher.topic()
    }

    pub fn topic_id(&self) -> Option<Arc<str>> {
        self.topic_id.lock().clone()
    }

    pub fn refresh_topic_id(&self) -> Result<()> {
        self.note_topic_id(self.find_topic_id()?).map(drop)
    }

    pub fn find_topic_id(&self) -> Result<Option<Arc<str>>> {
        // A shuffle's positions store no topic id, and its reader detects any gap by itself.
        if self.share.is_shuffle { Ok(None) } else { find_topic_id(&self.subscription.metadata_client) }
    }

    /// Returns whether the topic was recreated since the last call. That is an error unless the source has `skip_lost`.
    pub fn note_topic_id(&self, now: Option<Arc<str>>) -> Result<bool> {
        let Some(now) = now else { return Ok(false) };
        let mut known = self.topic_id.lock();
        let before = known.clone().filter(|before| *before != now);
        if let Some(before) = &before {
            self.on_recreated(before, &now)?;
        }
        *known = Some(now);
        Ok(before.is_some())
    }

    pub fn on_recreated(&self, before: &str, now: &str) -> Result<()> {
        let what = format!(
            "{} was made anew: the job has read the topic with id {before}, and this one has id {now}",
            self.topic().place()
        );
        let way_back = format!(
            "if it is a mirror with the same offsets, add `mirror_id = \"{now}\"` to the source's `kafka`; else "
        );
        lost(&self.source, self.skip_lost, what, &way_back)
    }

    /// A partition's present first offset and end offset.
    pub fn bounds(&self, partition: i32) -> Result<(u64, u64)> {
        let find =
            |wanted| self.outages.retry(|| find_offsets(&self.subscription.metadata_client, &[partition], wanted));
        let first = find(Offset::Beginning)?[0].unwrap_or(0);
        Ok((first, find(Offset::End)?[0].unwrap_or(0).max(first)))
    }

    /// Handles an `offset` that is no longer in the partition's log. Fails, or with `skip_lost` returns the offset to
    /// continue from.
    pub fn lost(&self, partition: i32, offset: u64, (first, end): (u64, u64), is_same_topic: bool) -> Result<u64> {
        let (gap, next) = if offset < first {
            (format!("offsets {offset} to {} were deleted before the job read them", first - 1), first)
        } else if is_same_topic {
            // The records that survived the truncation have already been read.
            (format!("the job is at offset {offset}, and the broker has since cut the log short"), offset.min(end))
        } else {
            (format!("the job is at offset {offset}, which is past its end, so it was truncated or made anew"), first)
        };
        let what = format!("{}, partition {partition}: {gap}", self.topic().place());
        if self.share.is_shuffle {
            let why = "it holds records on their way between tasks; restore a savepoint, or start over with `--fresh`";
            return Err(Error::Refused(format!("{what}; {why}")));
        }
        lost(&self.source, self.skip_lost, what, "").map(|()| next)
    }

    pub fn have_keys_moved(&self) -> bool {
        self.have_keys_moved.load(Relaxed)
    }

    /// Checks whether the topic has gained partitions. If its keys have moved, the task stops reading but keeps
    /// running, because the fix needs a savepoint.
    pub fn note_count(&self, count: i32) -> Result<()> {
        let Share { partitions, keys, .. } = self.share;
        if keys == Keys::Anywhere || count as u32 <= partitions {
            return Ok(());
        }
        let why = format!(
            "it has grown from {partitions} to {count} partitions, so its keys have moved away from their state. Run \
             `tidemill stop --savepoint URL`, and then `run --cluster --from-savepoint URL`; if records from before it \
             grew are still unread, first give the operators that read it by `@key` `repartition = true`"
        );
        if self.until_idle {
            return Err(Error::Refused(format!("{}: {why}", self.topic().place())));
        }
        self.have_keys_moved.store(true, Relaxed);
        self.outages.note(&format!("the input of source `{}`", self.source), &why);
        Ok(())
    }

    /// Refuses a record whose key's state was restored into another task.
    pub fn check_key_partitions(&self, partition: i32, decoded: &Decoded) -> Result<()> {
        if self.share.keys != Keys::Hashed {
            return Ok(());
        }
        for (message, record) in decoded.messages.iter().zip(&decoded.records) {
            let Some(key) = message.key.as_ref().map(|key| &decoded.data[key.start as usize..key.end as usize]) else {
                continue;
            };
            let place = place_of(key, self.share.partitions);
            if place != partition as u32 {
                return Err(Error::Refused(format!(
                    "{}, partition {partition}, offset {}: the savepoint's state for the key {:?} went to task {place}, \
                     where Java's partitioner (murmur2) puts it. Give the operators that read `{}` by `@key` \
                     `repartition = true`, and restore the savepoint again, with `--rewind`",
                    self.topic().place(),
                    record.line,
                    excerpt(key, 200),
                    self.source
                )));
            }
        }
        Ok(())
    }
}
