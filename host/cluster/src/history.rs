//! The versions of the pipeline that a cluster's hosts have had, in order. Modules carry no order of their own, so this
//! is what tells a host that its pipeline is older than a task's.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidemill_core::config::digest;
use tidemill_core::{Error, Result};
use tidemill_storage::{OperatorRecord, Store};

use crate::objects::{encode, read};

const VERSIONS: &str = "versions";
/// A host with a version from before these counts as having a new one.
const ENTRIES_MAX: usize = 1000;

/// Identifies the operators of one stage, with their modules and configs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StageVersion(String);

impl StageVersion {
    pub fn of<'a>(operators: impl IntoIterator<Item = &'a OperatorRecord>) -> Self {
        let all: BTreeSet<_> = operators.into_iter().map(|it| (&it.name, &it.module, &it.config)).collect();
        Self(digest(&encode(&all)))
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Entry {
    stages: Vec<StageVersion>,
    /// The `--drop-state` names on the command line of `run`.
    drop_state: Vec<String>,
}

impl History {
    pub fn read(cluster: &Store) -> Result<Self> {
        Self::read_numbered(cluster).map(|(_, history)| history)
    }

    fn read_numbered(cluster: &Store) -> Result<(usize, Self)> {
        let paths = cluster.list(VERSIONS)?;
        let last = paths.iter().max().map(|path| read(cluster, path)).transpose()?;
        Ok((paths.len(), last.flatten().unwrap_or_default()))
    }

    /// Applies `change`, and repeats it if another host stores a change first. Returns the result.
    pub fn update(cluster: &Store, change: impl Fn(&mut Self)) -> Result<Self> {
        loop {
            let (count, before) = Self::read_numbered(cluster)?;
            let mut after = before.clone();
            change(&mut after);
            if after == before {
                return Ok(after);
            }
            after.entries.drain(..after.entries.len().saturating_sub(ENTRIES_MAX));
            match cluster.create_object(&format!("{VERSIONS}/{count:020}.json"), encode(&after)) {
                Err(Error::Fenced) => {}
                created => return created.map(|()| after),
            }
        }
    }

    /// Begins an empty history with the version that the tasks already have.
    pub fn begin_with(&mut self, stages: &[StageVersion]) {
        if self.is_empty() && !stages.is_empty() {
            self.note_start(stages, &[]);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A version that a host starts with becomes the latest, unless it has been replaced before.
    pub fn note_start(&mut self, stages: &[StageVersion], drop_state: &[String]) {
        if !self.is_outdated(stages) {
            self.push(Entry { stages: stages.into(), drop_state: drop_state.into() });
        }
    }

    /// A swap is deliberate, so its version always becomes the latest. It changes no host's command line.
    pub fn note_swap(&mut self, stages: &[StageVersion]) {
        let drop_state = self.entries.last().map(|last| last.drop_state.clone()).unwrap_or_default();
        self.push(Entry { stages: stages.into(), drop_state });
    }

    fn push(&mut self, entry: Entry) {
        if self.entries.last() != Some(&entry) {
            self.entries.push(entry);
        }
    }

    /// Whether a later version has replaced this one.
    pub fn is_outdated(&self, stages: &[StageVersion]) -> bool {
        self.entries.iter().rposition(|entry| entry.stages == stages).is_some_and(|at| at + 1 < self.entries.len())
    }

    pub fn is_downgrade(&self, stage: usize, from: &StageVersion, to: &StageVersion) -> bool {
        let rank = |version| self.entries.iter().rposition(|entry| entry.stages.get(stage) == Some(version));
        rank(from).zip(rank(to)).is_some_and(|(from, to)| from > to)
    }

    /// The versions that have come since `--drop-state name` was put on the command line. It was not meant for them.
    pub fn spared_by(&self, name: &String) -> BTreeSet<StageVersion> {
        let since = self.entries.iter().rev().take_while(|entry| entry.drop_state.contains(name));
        since.flat_map(|entry| entry.stages.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(name: &str) -> [StageVersion; 1] {
        [StageVersion(name.into())]
    }

    #[test]
    fn only_a_swap_goes_back_to_an_earlier_version() {
        let mut history = History::default();
        let is_downgrade = |history: &History, from, to| history.is_downgrade(0, &version(from)[0], &version(to)[0]);
        ["a", "b", "a"].iter().for_each(|name| history.note_start(&version(name), &[]));
        assert!(is_downgrade(&history, "b", "a") && !is_downgrade(&history, "a", "b"));
        assert!(!is_downgrade(&history, "unknown", "a"));
        history.note_swap(&version("a"));
        history.note_start(&version("b"), &[]);
        assert!(is_downgrade(&history, "a", "b") && !is_downgrade(&history, "b", "a"));
    }

    #[test]
    fn a_drop_that_stays_on_the_command_line_spares_later_versions() {
        let flag = ["op".to_string()];
        let mut history = History::default();
        history.note_start(&version("a"), &[]);
        history.note_start(&version("b"), &flag);
        history.note_swap(&version("c"));
        history.note_start(&version("d"), &flag);
        assert_eq!(history.spared_by(&flag[0]), ["b", "c", "d"].into_iter().flat_map(version).collect());
        history.note_start(&version("d"), &[]);
        history.note_start(&version("e"), &flag);
        assert_eq!(history.spared_by(&flag[0]), version("e").into());
    }
}
