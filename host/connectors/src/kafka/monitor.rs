//! Polls for a topic's id, end offsets and new partitions, and tells each session that reads the topic.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError, unbounded};
use rdkafka::Offset;
use tidemill_core::connector::{Found, Watcher};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};

use super::client::{count_partitions, find_offsets};
use super::partition;
use super::session::Session;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct NewPartitions(Receiver<Found>);

impl Watcher for NewPartitions {
    fn discover(&mut self) -> Result<Vec<Found>> {
        Ok(self.0.try_iter().collect())
    }
}

/// A handle to the polling thread, which ends soon after this is dropped.
pub struct Monitor(Sender<Watched>);

struct Watched {
    session: Weak<Session>,
    /// The partition count that the session knows of.
    count: i32,
    arrivals: Sender<Found>,
}

/// What one round of requests has found out.
struct Survey {
    count: i32,
    topic_id: Option<Arc<str>>,
    /// Of each partition that some session reads, or is to read.
    ends: BTreeMap<i32, u64>,
}

impl Monitor {
    pub fn start() -> Result<Self> {
        let (add, added) = unbounded();
        let run = move || {
            let mut watched = Vec::new();
            loop {
                thread::sleep(POLL_INTERVAL);
                loop {
                    match added.try_recv() {
                        Ok(new) => watched.push(new),
                        Err(TryRecvError::Empty) => break,
                        Err(TryRecvError::Disconnected) => return,
                    }
                }
                refresh_all(&mut watched);
            }
        };
        thread::Builder::new().name("kafka-monitor".into()).spawn(run).at("a new thread")?;
        Ok(Self(add))
    }

    /// Keeps `session` up to date for as long as it lives. It has opened its share of `count` partitions.
    pub fn watch(&self, session: &Arc<Session>, count: i32) -> Option<Box<dyn Watcher>> {
        let (arrivals, arrived) = unbounded();
        drop(self.0.send(Watched { session: Arc::downgrade(session), count, arrivals }));
        (!session.until_idle).then(|| Box::new(NewPartitions(arrived)) as _)
    }
}

fn refresh_all(watched: &mut Vec<Watched>) {
    let mut sessions = Vec::new();
    watched.retain(|watched| watched.session.upgrade().map(|session| sessions.push(session)).is_some());
    if sessions.is_empty() {
        return;
    }
    let survey = Survey::take(&sessions);
    for (session, watched) in sessions.iter().zip(watched) {
        let refreshed = survey.as_ref().map_err(Clone::clone).and_then(|survey| survey.tell(session, watched));
        session.subscription.commits.warn_if_denied(&session.outages);
        session.is_unreachable.store(refreshed.is_err(), Relaxed);
        match refreshed {
            Ok(()) => session.outages.end(&session.topic().place()),
            Err(Error::Unavailable { place, cause }) => drop(session.outages.note(&place, &cause)),
            Err(failure) => *session.failure.lock() = Some(failure),
        }
    }
}

impl Survey {
    fn take(sessions: &[Arc<Session>]) -> Result<Self> {
        let any = &sessions[0];
        let metadata_client = &any.subscription.metadata_client;
        any.subscription.fetcher.drain_events()?;
        // A broker that has just started may not know the topic yet.
        let absent = || Error::unavailable(any.topic().place(), "the broker knows no such topic");
        let count = count_partitions(metadata_client)?.ok_or_else(absent)?;
        let topic_id = any.find_topic_id()?;
        let mut partitions: Vec<_> = sessions.iter().flat_map(|session| session.share.among(0..count)).collect();
        // A task's last run may not have let go of its session yet.
        partitions.sort_unstable();
        partitions.dedup();
        let ends = find_offsets(metadata_client, &partitions, Offset::End)?.into_iter().map(Option::unwrap_or_default);
        Ok(Self { count, topic_id, ends: partitions.into_iter().zip(ends).collect() })
    }

    fn tell(&self, session: &Arc<Session>, watched: &mut Watched) -> Result<()> {
        if session.note_topic_id(self.topic_id.clone())? && self.count < watched.count {
            let why = "it was made anew with fewer partitions; run the job again, to go on with those";
            return Err(Error::io(session.topic().place(), why));
        }
        for (known, partition) in session.ends.lock().iter().zip(session.share.among(0..self.count)) {
            known.store(self.ends[&partition], Relaxed);
        }
        if session.until_idle {
            return Ok(());
        }
        session.note_count(self.count)?;
        let new = session.share.among(watched.count..self.count);
        let firsts = find_offsets(&session.subscription.metadata_client, &new, Offset::Beginning)?;
        for (&partition, first) in new.iter().zip(firsts) {
            session.subscription.fetcher.refresh_partitions()?;
            let found = partition::open(session, partition, first.unwrap_or(0), self.ends[&partition])?;
            drop(watched.arrivals.send(found));
            watched.count = partition + 1;
        }
        Ok(())
    }
}
