//! Groups dead letters by stage and cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use indicatif::HumanCount;
use regex::Regex;
use serde::Serialize;
use tidemill_core::error::excerpt;
use tidemill_core::record::{DeadLetter, Stage};

/// Bounds the memory for errors that never repeat. Further causes are counted together.
const GROUPS_MAX: usize = 1000;
const OTHER_CAUSES: &str = "(other causes)";
const CAUSE_BYTES_MAX: usize = 300;

/// The parts of an error that vary from record to record: quoted text, JSON, times and numbers.
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\]|\\.)*"|\B'[^']*'|\{.*\}|-?\b\d(?:[\w.:+-]*\w)?"#).expect("the pattern is fixed")
});

#[derive(Serialize)]
pub struct Group {
    #[serde(flatten)]
    stage: Stage,
    cause: String,
    count: u64,
    example: DeadLetter,
}

#[derive(Default)]
pub struct Groups(BTreeMap<(Stage, String), Group>);

fn cause_of(error: &str) -> String {
    excerpt(VARYING.replace_all(error.lines().next().unwrap_or_default(), "…").as_bytes(), CAUSE_BYTES_MAX)
}

impl Groups {
    pub fn add(&mut self, letter: DeadLetter) {
        let mut key = (letter.stage.clone(), cause_of(&letter.error));
        if self.0.len() >= GROUPS_MAX && !self.0.contains_key(&key) {
            key.1 = OTHER_CAUSES.into();
        }
        let (stage, cause) = key.clone();
        self.0.entry(key).or_insert(Group { stage, cause, count: 0, example: letter }).count += 1;
    }

    /// The largest first.
    pub fn sorted(self) -> Vec<Group> {
        let mut groups: Vec<_> = self.0.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.count));
        groups
    }
}

impl std::fmt::Display for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { stage, cause, count, example } = self;
        write!(f, "{} at {stage}: {cause}\n  example: {}", HumanCount(*count), example.origin)?;
        if example.error != *cause {
            write!(f, "\n  error: {}", excerpt(example.error.replace('\n', " ").as_bytes(), CAUSE_BYTES_MAX))?;
        }
        example
            .record()
            .map_or(Ok(()), |record| write!(f, "\n  record: {}", excerpt(record.as_bytes(), CAUSE_BYTES_MAX)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_leaves_out_values_and_keeps_names() {
        for (error, cause) in [
            (
                r#"invalid type: string "a \"b\"", expected i64 at column 17"#,
                "invalid type: string …, expected i64 at column …",
            ),
            (
                "its time is 2025-03-03T09:00:00Z; raise the source's `max_delay`",
                "its time is …; raise the source's `max_delay`",
            ),
            ("KeyError: 'EUR'\n  File \"main.py\"", "KeyError: …"),
            (r#"the key field `ip4` holds {"a":1}, or -1.5"#, "the key field `ip4` holds …, or …"),
        ] {
            assert_eq!(cause_of(error), cause);
        }
    }
}
