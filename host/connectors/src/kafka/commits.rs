//! Commits each checkpoint's offsets to the source's consumer group, on a thread that ends with the subscription.

use std::collections::BTreeMap;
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

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Offsets by partition.
type Offsets = BTreeMap<i32, u64>;

struct Commit {
    offsets: Offsets,
    /// Where the job that asks wants its warnings.
    outages: Outages,
    /// Dropped once the offsets have been dealt with.
    _done: Sender<()>,
}

/// The committed offsets are only for tools that show lag, so a failure is only a warning.
pub struct GroupCommits {
    commits: Sender<Commit>,
    group: Arc<Group>,
}

struct Group {
    name: String,
    consumer: Arc<Consumer>,
    trims: bool,
}

impl GroupCommits {
    /// With `trims`, records are deleted once they are read, as in a repartition topic.
    pub fn start(consumer: Arc<Consumer>, group: &str, trims: bool) -> Result<Self> {
        let group = Arc::new(Group { name: group.into(), consumer, trims });
        let (commits, received) = unbounded();
        let shared = group.clone();
        thread::Builder::new()
            .name("kafka-commits".into())
            .spawn(move || shared.commit_all(&received))
            .at("a new thread")?;
        Ok(Self { commits, group })
    }

    pub fn commit(&self, offsets: Offsets, outages: &Outages, is_last: bool) {
        let (done, ended) = bounded(0);
        if offsets.is_empty() || self.commits.send(Commit { offsets, outages: outages.clone(), _done: done }).is_err() {
            return;
        }
        // Do not wait if the group is denied, since that commit only ends by timing out.
        if !self.warn_if_denied(outages) && is_last {
            let _ = ended.recv_timeout(REQUEST_WAIT);
            self.warn_if_denied(outages);
        }
    }

    /// Warns if access to the group is denied, and returns whether it is.
    pub fn warn_if_denied(&self, outages: &Outages) -> bool {
        self.group.denial().inspect(|cause| self.group.warn(outages, Some(cause))).is_some()
    }
}

impl Group {
    /// librdkafka reports this separately, and not as a commit's error.
    fn denial(&self) -> Option<String> {
        self.consumer.context().is_group_denied.load(Relaxed).then(|| "grant this user Read on the group".into())
    }

    fn warn(&self, outages: &Outages, cause: Option<&str>) {
        let place = self.consumer.context().topic.place();
        let name = &self.name;
        let warning = cause.map(|cause| {
            format!("the offsets of {place} are not committed to group `{name}`, so lag tools are behind: {cause}")
        });
        outages.set_warning(&format!("commits of {place} to {name}"), warning);
    }

    fn commit_all(&self, commits: &Receiver<Commit>) {
        let mut committed = Offsets::new();
        let mut untrimmed = Offsets::new();
        let mut trimmed_at = Instant::now();
        let mut trim_warning = None;
        while let Ok(first) = commits.recv() {
            let waiting: Vec<_> = [first].into_iter().chain(commits.try_iter()).collect();
            let mut offsets: Offsets = waiting.iter().flat_map(|commit| commit.offsets.clone()).collect();
            untrimmed.extend(&offsets);
            if self.trims && trimmed_at.elapsed() >= TRIM_INTERVAL {
                trimmed_at = Instant::now();
                trim_warning = self.trim(std::mem::take(&mut untrimmed));
            }
            offsets.retain(|partition, offset| committed.get(partition) != Some(offset));
            let outcome = (!offsets.is_empty()).then(|| self.commit(&offsets).map(|()| committed.extend(&offsets)));
            for Commit { outages, .. } in &waiting {
                let place = self.consumer.context().topic.place();
                outages.set_warning(&format!("trimming {place}"), trim_warning.clone());
                if let Some(outcome) = &outcome {
                    self.warn(outages, outcome.as_ref().err().map(String::as_str));
                }
            }
        }
    }

    fn commit(&self, offsets: &Offsets) -> Result<(), String> {
        let context = self.consumer.context();
        let list = offset_list(&context.topic, offsets.iter().map(|(&partition, &offset)| at(partition, offset)));
        let outcome = self.consumer.commit(&list, CommitMode::Sync);
        outcome.map_err(|error| self.denial().unwrap_or_else(|| error.to_string()))?;
        context.is_group_denied.store(false, Relaxed);
        Ok(())
    }

    /// Returns a warning if the topic cannot be trimmed. The source already reports outages.
    fn trim(&self, offsets: Offsets) -> Option<String> {
        let Err(Error::Io { place, cause }) = self.consumer.context().topic.trim(&Vec::from_iter(offsets)) else {
            return None;
        };
        Some(format!(
            "{place} keeps growing, since what has been read cannot be deleted: {cause}; this user needs Delete on it"
        ))
    }
}
