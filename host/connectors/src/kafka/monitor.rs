//! Polls for a source's topic id, end offsets and new partitions, on a thread that ends with the run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, unbounded};
use rdkafka::Offset;
use tidemill_core::connector::{Found, Watcher};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};

use super::client::{count_partitions, find_offsets};
use super::commits::Group;
use super::partition;
use super::session::Session;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct NewPartitions(Receiver<Found>);

impl Watcher for NewPartitions {
    fn discover(&mut self) -> Result<Vec<Found>> {
        Ok(self.0.try_iter().collect())
    }
}

pub fn watch(session: &Arc<Session>, group: Arc<Group>, mut count: i32) -> Result<Option<Box<dyn Watcher>>> {
    let (send, arrivals) = unbounded();
    let until_idle = session.until_idle;
    let session = Arc::downgrade(session);
    let run = move || loop {
        thread::sleep(POLL_INTERVAL);
        let Some(session) = session.upgrade() else { return };
        let refreshed = refresh(&session, &mut count, (!until_idle).then_some(&send));
        group.warn_if_denied();
        session.is_unreachable.store(refreshed.is_err(), Relaxed);
        match refreshed {
            Ok(()) => session.outages.end(&session.topic().place()),
            Err(Error::Unavailable { place, cause }) => drop(session.outages.note(&place, &cause)),
            Err(failure) => *session.failure.lock() = Some(failure),
        }
    };
    thread::Builder::new().name("kafka-monitor".into()).spawn(run).at("a new thread")?;
    Ok((!until_idle).then(|| Box::new(NewPartitions(arrivals)) as _))
}

fn refresh(session: &Arc<Session>, count: &mut i32, arrivals: Option<&Sender<Found>>) -> Result<()> {
    let metadata_client = &session.metadata_client;
    session.fetcher.drain_events()?;
    // A broker that has just started may not know the topic yet.
    let absent = || Error::unavailable(session.topic().place(), "the broker knows no such topic");
    let now = count_partitions(metadata_client)?.ok_or_else(absent)?;
    if session.refresh_topic_id()? && now < *count {
        let why = "it was made anew with fewer partitions; run the job again, to go on with those";
        return Err(Error::io(session.topic().place(), why));
    }
    let ends = find_offsets(metadata_client, &session.share.among(0..now), Offset::End)?;
    session.ends.lock().iter().zip(&ends).for_each(|(known, end)| known.store(end.unwrap_or(0), Relaxed));
    let Some(arrivals) = arrivals else { return Ok(()) };
    session.note_count(now)?;
    let new = session.share.among(*count..now);
    let firsts = find_offsets(metadata_client, &new, Offset::Beginning)?;
    for ((&partition, first), end) in new.iter().zip(firsts).zip(&ends[ends.len() - new.len()..]) {
        session.fetcher.refresh_partitions()?;
        drop(arrivals.send(partition::open(session, partition, first.unwrap_or(0), end.unwrap_or(0))?));
        *count = partition + 1;
    }
    Ok(())
}
