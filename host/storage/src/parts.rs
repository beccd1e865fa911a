//! The list of parts in a cluster's savepoint. Each part is the savepoint of one stage of one task.

use serde::{Deserialize, Serialize};
use tidemill_core::error::{Error, Result};
use uuid::Uuid;

use crate::savepoint::Saved;
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    /// The `owner` of every part's manifest.
    pub owner: Uuid,
    pub tasks: u32,
    /// The cluster's own record of how it divided the job.
    pub division: serde_json::Value,
    /// The operators of each stage.
    pub stages: Vec<Vec<String>>,
    pub list: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub task: u32,
    pub stage: usize,
    /// Whether the part has just the keys that `place_of` gives to its task. Otherwise a topic's producers chose them.
    pub is_hashed: bool,
    pub bytes: u64,
}

impl Part {
    pub fn folder(task: u32, stage: usize) -> String {
        format!("parts/{task}-{stage}")
    }
}

impl Parts {
    /// Reads a part's manifest from the savepoint in `savepoint`.
    pub fn open(&self, savepoint: &Store, part: &Part) -> Result<Saved> {
        let store = savepoint.within(&Part::folder(part.task, part.stage));
        match store.manifest_at(crate::SAVEPOINT_MANIFEST)? {
            Some(manifest) if manifest.owner == self.owner => Ok(Saved { store, manifest }),
            Some(_) => Err(Error::damaged(&store.label, "it belongs to another savepoint")),
            None => Err(Error::damaged(&store.label, "this part of the savepoint is missing")),
        }
    }

    /// Whether `part` may have some of an operator's keys that belong to `task` once they are spread over `tasks`.
    pub fn may_hold(&self, part: &Part, operator: &str, task: u32, tasks: u32) -> bool {
        // A key's old and new tasks are both remainders of its hash, so they agree modulo any common divisor.
        let divisor = if part.is_hashed { greatest_common_divisor(self.tasks, tasks) } else { 1 };
        task < tasks
            && part.task % divisor == task % divisor
            && self.stages[part.stage].iter().any(|own| own == operator)
    }
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use tidemill_core::task::place_of;

    use super::*;

    #[test]
    fn a_task_reads_exactly_the_parts_that_can_have_its_keys() {
        for (old, new) in (1..=12).flat_map(|old| (1..=12).map(move |new| (old, new))) {
            let stages = vec![vec!["op".into()]];
            let parts = Parts { owner: Uuid::nil(), tasks: old, division: ().into(), stages, list: Vec::new() };
            let keys = (0..5000_u32).map(u32::to_be_bytes);
            let moves: BTreeSet<_> = keys.map(|key| (place_of(&key, old), place_of(&key, new))).collect();
            for (from, to) in (0..old).flat_map(|from| (0..new).map(move |to| (from, to))) {
                let part = Part { task: from, stage: 0, is_hashed: true, bytes: 0 };
                assert_eq!(parts.may_hold(&part, "op", to, new), moves.contains(&(from, to)), "{old} to {new}");
                assert!(parts.may_hold(&Part { is_hashed: false, ..part }, "op", to, new));
                assert!(!parts.may_hold(&part, "other", to, new));
            }
        }
    }
}
