//! One run's reading of a topic: what its partitions' readers share, and what it means when input is gone or has moved.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::Offset;
use tidemill_core::connector::{Outages, Reading, lost};
use tidemill_core::error::excerpt;
use tidemill_core::task::place_of;
use tidemill_core::{Error, Result};

use super::client::{Consumer, Topic, find_offsets, find_topic_id};
use super::decode::{Decoded, Decoder};
use super::fetch::Fetcher;
use crate::connector::{Keys, Share};

pub struct Session {
    pub fetcher: Arc<Fetcher>,
    /// It has connections of its own, so that its requests do not queue behind a fetch.
    pub asker: Arc<Consumer>,
    pub decoder: Decoder,
    pub outages: Outages,
    /// Each partition's end when it was last asked for.
    pub ends: Mutex<Vec<Arc<AtomicU64>>>,
    pub is_unreachable: AtomicBool,
    /// Whether its keys have moved to other partitions than those that their state is with.
    is_outgrown: AtomicBool,
    /// When it was last asked for.
    topic_id: Mutex<Option<Arc<str>>>,
    pub share: Share,
    pub until_idle: bool,
    /// What has ended the reading for good.
    pub failure: Mutex<Option<Error>>,
    source: String,
    skip_lost: bool,
}

impl Session {
    pub fn new(
        fetcher: Arc<Fetcher>,
        asker: Arc<Consumer>,
        decoder: Decoder,
        share: Share,
        reading: &Reading<'_>,
    ) -> Arc<Self> {
        Arc::new(Self {
            fetcher,
            asker,
            decoder,
            outages: reading.outages.clone(),
            ends: Mutex::default(),
            is_unreachable: false.into(),
            is_outgrown: false.into(),
            topic_id: Mutex::default(),
            share,
            until_idle: reading.until_idle,
            failure: Mutex::default(),
            source: reading.source.into(),
            skip_lost: reading.skip_lost,
        })
    }

    pub fn topic(&self) -> &Topic {
        self.fetcher.topic()
    }

    pub fn topic_id(&self) -> Option<Arc<str>> {
        self.topic_id.lock().clone()
    }

    /// Fails if the topic has been made anew since the last call, unless that loss is allowed. Tells whether it has.
    pub fn refresh_topic_id(&self) -> Result<bool> {
        // A relay's positions have no room for it, and its reader notices any gap by itself.
        if self.share.is_shuffle {
            return Ok(false);
        }
        let Some(now) = find_topic_id(&self.asker)? else { return Ok(false) };
        let mut known = self.topic_id.lock();
        let before = known.clone().filter(|before| *before != now);
        if let Some(before) = &before {
            self.made_anew(before, &now)?;
        }
        *known = Some(now);
        Ok(before.is_some())
    }

    pub fn made_anew(&self, before: &str, now: &str) -> Result<()> {
        let what = format!(
            "{} was made anew: the job has read the topic with id {before}, and this one has id {now}",
            self.topic().place()
        );
        let way_back = format!(
            "if it is a mirror with the same offsets, add `mirror_id = \"{now}\"` to the source's `kafka`; else "
        );
        lost(&self.source, self.skip_lost, what, &way_back)
    }

    /// The offsets that a partition has now, from its first to its end.
    pub fn bounds(&self, partition: i32) -> Result<(u64, u64)> {
        let find = |wanted| self.outages.retry(|| find_offsets(&self.asker, &[partition], wanted));
        let first = find(Offset::Beginning)?[0].unwrap_or(0);
        Ok((first, find(Offset::End)?[0].unwrap_or(0).max(first)))
    }

    /// The job is at `offset`, which the partition's log no longer has. Gives where to go on, if that loss is allowed.
    pub fn lost(&self, partition: i32, offset: u64, (first, end): (u64, u64), is_same_topic: bool) -> Result<u64> {
        let (gap, next) = if offset < first {
            (format!("offsets {offset} to {} were deleted before the job read them", first - 1), first)
        } else if is_same_topic {
            // What is left before the cut has been read.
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

    pub fn is_outgrown(&self) -> bool {
        self.is_outgrown.load(Relaxed)
    }

    /// A task whose keys have moved reads no more, but runs on, since the way out is a savepoint.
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
        self.is_outgrown.store(true, Relaxed);
        self.outages.note(&format!("the input of source `{}`", self.source), &why);
        Ok(())
    }

    /// Refuses a record whose state a restore has put in another task.
    pub fn check_places(&self, partition: i32, decoded: &Decoded) -> Result<()> {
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
