//! Opens every source where a checkpoint left it.

use std::collections::HashMap;

use super::PartitionProgress;
use crate::checkpoint::Snapshot;
use crate::connector::{Found, Outages, Positions, Reading, Watcher};
use crate::error::Result;
use crate::limits::Budget;
use crate::plan::{Plan, SourcePlan};
use crate::time::Timestamp;

#[derive(Default)]
pub(crate) struct Sources {
    pub partitions: Vec<Opened>,
    /// With each one's source.
    pub watchers: Vec<(usize, Box<dyn Watcher>)>,
}

pub(crate) struct Opened {
    pub source: usize,
    pub progress: PartitionProgress,
    pub found: Found,
}

impl Opened {
    pub(super) fn new(source: usize, plan: &SourcePlan, found: Found, greatest_time: Timestamp) -> Self {
        let (name, position) = (found.name.as_str().into(), found.from);
        Self {
            source,
            progress: PartitionProgress { source: plan.name.as_str().into(), name, position, greatest_time },
            found,
        }
    }
}

impl Sources {
    pub fn progress(&self) -> Vec<PartitionProgress> {
        self.partitions.iter().map(|opened| opened.progress.clone()).collect()
    }
}

pub(crate) fn open(
    plan: &Plan,
    saved: &Snapshot,
    until_idle: bool,
    budget: Budget,
    outages: &Outages,
) -> Result<Sources> {
    // Before any record is read, a source may still be pointed elsewhere.
    let has_read = saved.totals.read > 0 || (plan.share.is_some() && saved.restored_from.is_some());
    let is_orphan =
        |begun: &&PartitionProgress| !has_read || plan.sources.iter().all(|source| source.name != *begun.source);
    let (orphans, owned): (Vec<_>, Vec<_>) = saved.begun_partitions().partition(is_orphan);
    let (orphan_positions, mut sources) = (positions(orphans.iter().copied()), Sources::default());
    let mut ordered: Vec<_> = plan.sources.iter().enumerate().collect();
    // A lookup table that comes by a relay is read first only by winning ties.
    ordered.sort_by_key(|(_, source)| !(source.preload && source.is_relay));
    for (index, source) in ordered {
        let own = || owned.iter().copied().filter(|begun| *begun.source == source.name);
        let opened = source.source.open(&Reading {
            source: &source.name,
            saved: positions(own()),
            orphans: &orphan_positions,
            until_idle,
            skip_lost: source.skip_lost,
            read_ahead_bytes: budget.read_ahead_bytes / plan.sources.len(),
            outages,
        })?;
        let times: HashMap<_, _> =
            orphans.iter().copied().chain(own()).map(|begun| (&*begun.name, begun.greatest_time)).collect();
        for found in opened.partitions {
            let greatest_time = times.get(&*found.name).copied().unwrap_or_default();
            sources.partitions.push(Opened::new(index, source, found, greatest_time));
        }
        sources.watchers.extend(opened.watcher.map(|watcher| (index, watcher)));
    }
    Ok(sources)
}

pub(crate) fn positions<'a>(partitions: impl Iterator<Item = &'a PartitionProgress>) -> Positions<'a> {
    partitions.map(|partition| (&*partition.name, partition.position)).collect()
}
