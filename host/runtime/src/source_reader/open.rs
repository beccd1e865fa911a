//! Opens every source where a checkpoint left it.

use std::collections::HashMap;

use tidemill_core::connector::{Found, Outages, Positions, Reading, Watcher};
use tidemill_core::error::Result;
use tidemill_core::limits::Budget;
use tidemill_core::plan::{SourcePlan, TimePlan};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::graph::Plan;
use tidemill_dataflow::input::PartitionProgress;
use tidemill_storage::Snapshot;

#[derive(Default)]
pub(crate) struct Sources {
    pub partitions: Vec<Opened>,
    /// Each watcher, with the index of its source.
    pub watchers: Vec<(usize, Box<dyn Watcher>)>,
}

pub(crate) struct Opened {
    pub source: usize,
    pub progress: PartitionProgress,
    pub found: Found,
}

impl Opened {
    pub(super) fn new(
        source: usize,
        plan: &SourcePlan,
        found: Found,
        saved: Option<&PartitionProgress>,
        now: Timestamp,
    ) -> Self {
        let progress = PartitionProgress {
            source: plan.name.as_str().into(),
            name: found.name.as_str().into(),
            position: found.from.clone(),
            greatest_time: saved.map_or(Timestamp::NONE, |saved| saved.greatest_time),
            last_time: saved.map_or(Timestamp::NONE, |saved| saved.last_time),
            read_at: saved.map(|saved| saved.read_at).filter(|time| !time.is_none()).unwrap_or(now),
        };
        Self { source, progress, found }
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
    now: Timestamp,
) -> Result<Sources> {
    // Until a record has been read, a source may still be pointed at different input.
    let has_read = saved.totals.read > 0 || (plan.share.is_some() && saved.restored_from.is_some());
    let is_orphan =
        |begun: &&PartitionProgress| !has_read || plan.sources.iter().all(|source| source.name != *begun.source);
    let (orphans, owned): (Vec<_>, Vec<_>) = saved.begun_partitions().partition(is_orphan);
    let orphan_positions = positions(orphans.iter().copied());
    let mut sources = Sources::default();
    let mut ordered: Vec<_> = plan.sources.iter().enumerate().collect();
    // A lookup table that arrives by a shuffle is read first only because it wins ties, so add it first.
    ordered.sort_by_key(|(_, source)| !(source.preload && source.is_shuffle));
    for (index, source) in ordered {
        let own = || owned.iter().copied().filter(|begun| *begun.source == source.name);
        let opened = source.source.open(&Reading {
            source: &source.name,
            saved: positions(own()),
            orphans: &orphan_positions,
            until_idle,
            idle_after: source.time.as_ref().map_or(TimePlan::IDLE_AFTER, |time| time.idle_after),
            skip_lost: source.skip_lost,
            read_ahead_bytes: budget.read_ahead_bytes / plan.sources.len(),
            outages,
        })?;
        let begun: HashMap<_, _> = orphans.iter().copied().chain(own()).map(|begun| (&*begun.name, begun)).collect();
        for found in opened.partitions {
            let saved = begun.get(&*found.name).copied();
            sources.partitions.push(Opened::new(index, source, found, saved, now));
        }
        sources.watchers.extend(opened.watcher.map(|watcher| (index, watcher)));
    }
    Ok(sources)
}

pub(crate) fn positions<'a>(partitions: impl Iterator<Item = &'a PartitionProgress>) -> Positions<'a> {
    partitions.filter_map(|partition| Some((&*partition.name, partition.position.clone()?))).collect()
}
