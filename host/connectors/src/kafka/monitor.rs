//! The slow requests of a topic's source, each on a thread that ends with the run: its ends and new
//! partitions, and its offsets for the consumer group.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use tidemill_engine::connector::{Found, Watcher};
use tidemill_engine::error::At;
use tidemill_engine::{Error, Result};

use super::client::{Consumer, REQUEST_WAIT, ask, count_partitions, find_offsets, offset_list};
use super::partition::Session;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);

struct Arrivals(Receiver<Found>);

impl Watcher for Arrivals {
    fn discover(&mut self) -> Result<Vec<Found>> {
        Ok(self.0.try_iter().collect())
    }
}

/// `asker` has connections of its own, so that its requests do not queue behind a fetch.
pub fn watch(session: &Arc<Session>, asker: Consumer, mut count: i32) -> Result<Option<Box<dyn Watcher>>> {
    let ((send, arrivals), until_idle, session) = (unbounded(), session.until_idle, Arc::downgrade(session));
    let run = move || loop {
        thread::sleep(LOOK_INTERVAL);
        let Some(session) = session.upgrade() else { return };
        let looked = look(&session, &asker, &mut count, (!until_idle).then_some(&send));
        session.is_unreachable.store(looked.is_err(), Relaxed);
        match looked {
            Ok(()) => session.outages.end(&session.topic().place()),
            Err(Error::Unavailable { place, cause }) => drop(session.outages.note(&place, &cause)),
            Err(failure) => *session.failure.lock() = Some(failure),
        }
    };
    thread::Builder::new().name("kafka-monitor".into()).spawn(run).at("a new thread")?;
    Ok((!until_idle).then(|| Box::new(Arrivals(arrivals)) as _))
}

fn look(session: &Arc<Session>, asker: &Consumer, count: &mut i32, arrivals: Option<&Sender<Found>>) -> Result<()> {
    ask(&session.consumer, |_| Ok(()))?;
    // A broker that has just started may not know the topic yet.
    let absent = || Error::unavailable(session.topic().place(), "the broker knows no such topic");
    let now = count_partitions(asker)?.ok_or_else(absent)?;
    let ends = find_offsets(asker, &session.share.among(0..now), Offset::End)?;
    session.ends.lock().iter().zip(&ends).for_each(|(known, end)| known.store(end.unwrap_or(0), Relaxed));
    let Some(arrivals) = arrivals else { return Ok(()) };
    session.note_count(now)?;
    let new = session.share.among(*count..now);
    let firsts = find_offsets(asker, &new, Offset::Beginning)?;
    for ((&partition, first), end) in new.iter().zip(firsts).zip(&ends[ends.len() - new.len()..]) {
        // The reader's own client must learn of the partition too.
        count_partitions(&session.consumer)?;
        drop(arrivals.send(session.assign(partition, first.unwrap_or(0), end.unwrap_or(0))?));
        *count = partition + 1;
    }
    Ok(())
}

/// Offsets by partition, and a sender that is dropped once they have been dealt with.
type Commit = (Vec<(i32, u64)>, Sender<()>);

/// These are only for tools that show lag, so a failure costs a warning.
pub struct GroupCommits(Sender<Commit>);

impl GroupCommits {
    pub fn start(session: &Arc<Session>) -> Result<Self> {
        let ((send, commits), consumer, trims) = (unbounded(), session.consumer.clone(), session.share.is_relay);
        let run = move || commit_all(&consumer, &commits, trims);
        thread::Builder::new().name("kafka-commits".into()).spawn(run).at("a new thread")?;
        Ok(Self(send))
    }

    pub fn commit(&self, offsets: Vec<(i32, u64)>, is_last: bool) {
        let (done, ended) = bounded(0);
        if !offsets.is_empty() && self.0.send((offsets, done)).is_ok() && is_last {
            let _ = ended.recv_timeout(REQUEST_WAIT);
        }
    }
}

fn commit_all(consumer: &Consumer, commits: &Receiver<Commit>, trims: bool) {
    let (topic, mut committed, mut has_warned) = (&consumer.context().topic, Vec::new(), false);
    let mut trimmed_at = Instant::now();
    while let Ok(first) = commits.recv() {
        let (offsets, _done) = commits.try_iter().last().unwrap_or(first);
        if trims && trimmed_at.elapsed() >= TRIM_INTERVAL {
            trimmed_at = Instant::now();
            if let Err(Error::Io { place, cause }) = topic.trim(&offsets) {
                tracing::warn!("{place} will keep growing, since what has been read cannot be deleted: {cause}");
            }
        }
        let list =
            offset_list(topic, offsets.iter().map(|&(partition, offset)| (partition, Offset::Offset(offset as i64))));
        match (offsets != committed).then(|| consumer.commit(&list, CommitMode::Sync)) {
            Some(Err(error)) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!(
                    "the offsets of {} were not committed to its group, so lag tools will be behind: {error}",
                    topic.place()
                );
            }
            Some(Ok(())) => (committed, has_warned) = (offsets, false),
            _ => {}
        }
    }
}
