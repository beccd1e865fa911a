//! Numbers a job's dead letters, and remembers which have been replayed. Checkpoints hold the ledger, so a replay and
//! its effects are committed together.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// Starts the series of letters that were written with no id, and are known by their place instead.
const PLACE_MARK: char = '@';

/// Identifies a dead letter within its job. It is written as `SERIES/17`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct LetterId {
    /// Each writer of dead letters counts its own series.
    series: Arc<str>,
    number: u64,
}

impl LetterId {
    /// The id of a letter that has none, from its file or partition and its line or offset.
    pub fn of_place(partition: &str, line: u64) -> Self {
        Self { series: format!("{PLACE_MARK}{partition}").into(), number: line }
    }

    pub fn is_place(&self) -> bool {
        self.series.starts_with(PLACE_MARK)
    }

    pub fn series(&self) -> &str {
        &self.series
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.series, self.number)
    }
}

impl From<LetterId> for String {
    fn from(id: LetterId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for LetterId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parse = |(series, number): (&str, &str)| {
            Some(Self { series: series.into(), number: number.parse().ok().filter(|number| *number < u64::MAX)? })
        };
        text.rsplit_once('/').and_then(parse).ok_or_else(|| format!("{text:?} is not a dead letter's id"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<Arc<str>, Series>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Series {
    /// The number of the last letter. The first is 1.
    count: u64,
    #[serde(default, skip_serializing_if = "RangeSet::is_empty")]
    replayed: RangeSet<u64>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn issue(&mut self, series: &Arc<str>) -> LetterId {
        let count = &mut self.0.entry(series.clone()).or_default().count;
        *count += 1;
        LetterId { series: series.clone(), number: *count }
    }

    /// False for another job's letter, and for one from before a fresh start, or from after the savepoint that the job went back to. The
    /// job reads such a letter's record again, so a replay would repeat it.
    pub fn knows(&self, id: &LetterId) -> bool {
        id.is_place() || self.0.get(&id.series).is_some_and(|series| (1..=series.count).contains(&id.number))
    }

    pub fn is_replayed(&self, id: &LetterId) -> bool {
        self.0.get(&id.series).is_some_and(|series| series.replayed.contains(&id.number))
    }

    pub fn mark_replayed(&mut self, id: &LetterId) {
        self.0.entry(id.series.clone()).or_default().replayed.insert(id.number..id.number + 1);
    }

    /// How many of the letters that were issued have not been replayed.
    pub fn pending(&self) -> u64 {
        let replayed = |series: &Series| series.replayed.iter().map(|range| range.end - range.start).sum();
        self.0.values().map(|series| series.count.saturating_sub(replayed(series))).sum()
    }

    /// Adds what another task's ledger, or another copy of this one, knows. Repeating a merge changes nothing.
    pub fn merge(&mut self, other: &Self) {
        for (name, theirs) in &other.0 {
            let own = self.0.entry(name.clone()).or_default();
            own.count = own.count.max(theirs.count);
            own.replayed.extend(theirs.replayed.iter().cloned());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn merged_ledgers_agree_with_a_set_of_replayed_ids() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let series: [Arc<str>; 3] = ["job", "job.sink", "a/b"].map(Arc::from);
            let mut ledgers = [(); 3].map(|()| Ledger::default());
            let mut issued = Vec::new();
            let mut replayed = HashSet::new();
            for _ in 0..200 {
                let writer = random.usize(..3);
                match random.choice(&issued).cloned().filter(|_| random.bool()) {
                    Some(id) => {
                        ledgers[writer].mark_replayed(&id);
                        replayed.insert(id);
                    }
                    None => issued.push(ledgers[writer].issue(&series[writer])),
                }
            }
            let mut whole = Ledger::default();
            for ledger in ledgers.iter().chain(&ledgers) {
                whole.merge(&serde_json::from_str(&serde_json::to_string(ledger).unwrap()).unwrap());
            }
            assert_eq!(whole.pending(), (issued.len() - replayed.len()) as u64, "seed {seed}");
            for id in &issued {
                assert_eq!(LetterId::try_from(id.to_string()).as_ref(), Ok(id));
                assert!(whole.knows(id));
                assert_eq!(whole.is_replayed(id), replayed.contains(id), "seed {seed}: {id}");
            }
            assert!(!whole.knows(&whole.clone().issue(&series[0])));
        }
    }
}
