//! Reads one partition of a topic: groups its messages into blocks, and keeps its position.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use tidemill_core::Result;
use tidemill_core::connector::{Block, Found, Locator, Partition, Position, Read};

use super::decode::Decoded;
use super::fetch::{Event, Inbox, Polled};
use super::position::TopicOffset;
use super::session::Session;
use crate::format::RECORD_BYTES_MIN;

/// Starts fetching the session's next partition, which is known to have records up to `end`.
pub fn open(session: &Arc<Session>, partition: i32, offset: u64, end: u64) -> Result<Found> {
    let known_end = Arc::new(AtomicU64::new(end));
    let reader = Reader {
        inbox: session.subscription.fetcher.start(partition, offset)?,
        session: session.clone(),
        partition,
        topic_id: session.topic_id(),
        next: offset,
        reported: Some(offset),
        known_end: known_end.clone(),
        limit: session.until_idle.then_some(end),
    };
    session.ends.lock().push(known_end.clone());
    let topic = session.topic();
    Ok(Found {
        name: topic.partition_name(partition),
        locator: Locator::Topic(topic.name.clone(), partition),
        from: Some(reader.position()),
        end: reader.limit,
        lag: Arc::new(move |done| Some(known_end.load(Relaxed).saturating_sub(done))),
        partition: Box::new(reader),
    })
}

struct Reader {
    inbox: Inbox,
    session: Arc<Session>,
    partition: i32,
    /// The id of the topic that the offsets refer to.
    topic_id: Option<Arc<str>>,
    /// The next offset to read. Every record before it has been returned.
    next: u64,
    /// The last offset that the engine was given. `None` if that was in an earlier topic of the same name.
    reported: Option<u64>,
    /// The end offset according to the partition's leader. A replica that is read instead may be behind.
    known_end: Arc<AtomicU64>,
    limit: Option<u64>,
}

impl Partition for Reader {
    fn read(&mut self, bytes: usize) -> Result<Read> {
        if let Some(failure) = self.session.failure.lock().clone() {
            return Err(failure);
        }
        if self.session.have_keys_moved() {
            return Ok(Read::Unreachable);
        }
        if self.topic_id != self.session.topic_id() {
            self.recover(false)?;
        }
        let mut decoded = Decoded::default();
        let event = self.fill(&mut decoded, bytes)?;
        self.session.check_key_partitions(self.partition, &decoded)?;
        // Build the block before handling the event, which may change the topic id that positions refer to.
        let block = self.block(decoded);
        match event {
            None => {}
            // Transactions and compaction leave offsets that hold no record. Skip them, or they would show as lag, and
            // as lost input once retention had passed them.
            Some(Event::End(end)) => self.advance_to(end),
            Some(Event::OutOfRange) => self.recover(true)?,
            Some(Event::MaybeOutOfRange) => self.recover(false)?,
            Some(Event::Failed(failure)) => return Err(failure),
        }
        if let Some(block) = block {
            return Ok(Read::Block(block));
        }
        let known_end = self.known_end.load(Relaxed);
        Ok(match self.limit {
            _ if self.reported.replace(self.next) != Some(self.next) => Read::Moved(self.position()),
            // A truncated log may never reach the limit again.
            Some(limit) if self.next >= limit.min(known_end) => Read::End,
            _ if self.next < known_end => Read::Waiting,
            _ if self.session.is_unreachable.load(Relaxed) => Read::Unreachable,
            _ => Read::Empty,
        })
    }

    fn set_waker(&mut self, waker: &Waker) -> bool {
        !self.session.decoder.needs_registry() && self.inbox.set_waker(waker)
    }
}

impl Reader {
    fn position(&self) -> Position {
        TopicOffset { offset: self.next, topic_id: self.topic_id.clone() }.position()
    }

    fn advance_to(&mut self, offset: u64) {
        self.next = self.next.max(offset.min(self.limit.unwrap_or(u64::MAX)));
    }

    /// Adds about `bytes` of records, unless an event comes first.
    fn fill(&mut self, decoded: &mut Decoded, bytes: usize) -> Result<Option<Event>> {
        let limit = self.limit.unwrap_or(u64::MAX);
        let is_backlog = self.next + (bytes / RECORD_BYTES_MIN) as u64 <= self.known_end.load(Relaxed);
        while decoded.data.len().max(decoded.records.len() * RECORD_BYTES_MIN) < bytes && self.next < limit {
            let mut offset = 0;
            let polled = self.inbox.poll(|message| {
                offset = message.offset;
                // Growing means copying, and a backlog fills the block.
                if is_backlog && decoded.records.is_empty() {
                    decoded.data.reserve(bytes + bytes / 16);
                }
                if offset < limit { self.session.decoder.add(message, decoded) } else { Ok(()) }
            })?;
            match polled {
                Polled::Message => self.advance_to(offset + 1),
                Polled::Event(event) => return Ok(Some(event)),
                Polled::Nothing => break,
            }
        }
        Ok(None)
    }

    fn block(&mut self, Decoded { mut data, records, messages, refused }: Decoded) -> Option<Block> {
        self.reported = Some(records.last()?.line + 1);
        data.shrink_to(2 * data.len());
        let offsets: Vec<_> = records.iter().map(|record| record.line).collect();
        let topic_id = self.topic_id.clone();
        let position_after = Box::new(move |index: usize| {
            TopicOffset { offset: offsets[index] + 1, topic_id: topic_id.clone() }.position()
        });
        Some(Block { data: data.into(), records, messages, refused, position_after, shuffle: None })
    }

    /// Checks that the offset is still in the log. If not, fails, or with `skip_lost` continues from the nearest valid
    /// offset.
    fn recover(&mut self, is_known_lost: bool) -> Result<()> {
        let session = &self.session;
        session.outages.retry(|| session.refresh_topic_id())?;
        let (first, end) = session.bounds(self.partition)?;
        let topic_id = session.topic_id();
        if self.topic_id.is_some() && self.topic_id != topic_id {
            self.next = first;
            self.reported = None;
        } else if is_known_lost || !(first..=end).contains(&self.next) {
            self.next = session.lost(self.partition, self.next, (first, end), self.topic_id.is_some())?;
        }
        self.topic_id = topic_id;
        self.known_end.store(end, Relaxed);
        self.inbox.seek(self.next)
    }
}
