//! Commits each checkpoint's offsets to the source's consumer group, on a thread that ends with the run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rdkafka::consumer::{CommitMode, Consumer as _};
use tidemill_core::connector::Outages;
use tidemill_core::error::At;
use tidemill_core::{Error, Result};

use super::client::{Consumer, REQUEST_WAIT, at, offset_list};
use super::session::Session;

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Offsets by partition, and a sender that is dropped once they have been dealt with.
type Commit = (Vec<(i32, u64)>, Sender<()>);

/// The committed offsets are only for tools that show lag, so a failure is only a warning.
pub struct GroupCommits {
    commits: Sender<Commit>,
    group: Arc<Group>,
}

pub struct Group {
    name: String,
    consumer: Arc<Consumer>,
    outages: Outages,
    /// Whether records are deleted once they are read, as in a repartition topic.
    trims: bool,
}

impl GroupCommits {
    pub fn start(session: &Session, group: &str) -> Result<Self> {
        let group = Arc::new(Group {
            name: group.into(),
            consumer: session.fetcher.consumer.clone(),
            outages: session.outages.clone(),
            trims: session.share.is_shuffle,
        });
        let (commits, received) = unbounded();
        let shared = group.clone();
        thread::Builder::new()
            .name("kafka-commits".into())
            .spawn(move || shared.commit_all(&received))
            .at("a new thread")?;
        Ok(Self { commits, group })
    }

    pub fn commit(&self, offsets: Vec<(i32, u64)>, is_last: bool) {
        let (done, ended) = bounded(0);
        if offsets.is_empty() || self.commits.send((offsets, done)).is_err() {
            return;
        }
        // Do not wait if the group is denied, since that commit only ends by timing out.
        if !self.group.warn_if_denied() && is_last {
            let _ = ended.recv_timeout(REQUEST_WAIT);
            self.group.warn_if_denied();
        }
    }

    pub fn group(&self) -> Arc<Group> {
        self.group.clone()
    }
}

impl Group {
    /// Warns if access to the group is denied, and returns whether it is. librdkafka reports that separately, and not
    /// as a commit's error.
    pub fn warn_if_denied(&self) -> bool {
        let is_denied = self.consumer.context().is_group_denied.load(Relaxed);
        if is_denied {
            self.warn(Some("grant this user Read on the group".into()));
        }
        is_denied
    }

    fn warn(&self, cause: Option<String>) {
        let place = self.consumer.context().topic.place();
        let name = &self.name;
        let warning = cause.map(|cause| {
            format!("the offsets of {place} are not committed to group `{name}`, so lag tools are behind: {cause}")
        });
        self.outages.set_warning(&format!("commits of {place} to {name}"), warning);
    }

    fn commit_all(&self, commits: &Receiver<Commit>) {
        let context = self.consumer.context();
        let mut committed = Vec::new();
        let mut trimmed_at = Instant::now();
        while let Ok(first) = commits.recv() {
            let (offsets, _done) = commits.try_iter().last().unwrap_or(first);
            if self.trims && trimmed_at.elapsed() >= TRIM_INTERVAL {
                trimmed_at = Instant::now();
                self.trim(&offsets);
            }
            if offsets == committed {
                continue;
            }
            let list = offset_list(&context.topic, offsets.iter().map(|&(partition, offset)| at(partition, offset)));
            match self.consumer.commit(&list, CommitMode::Sync) {
                Ok(()) => {
                    committed = offsets;
                    context.is_group_denied.store(false, Relaxed);
                    self.warn(None);
                }
                Err(_) if self.warn_if_denied() => {}
                Err(error) => self.warn(Some(error.to_string())),
            }
        }
    }

    fn trim(&self, offsets: &[(i32, u64)]) {
        let topic = &self.consumer.context().topic;
        let warning = match topic.trim(offsets) {
            Ok(()) => None,
            Err(Error::Io { place, cause }) => Some(format!(
                "{place} keeps growing, since what has been read cannot be deleted: {cause}; this user needs Delete \
                 on it"
            )),
            // The source already reports outages.
            Err(_) => return,
        };
        self.outages.set_warning(&format!("trimming {}", topic.place()), warning);
    }
}
