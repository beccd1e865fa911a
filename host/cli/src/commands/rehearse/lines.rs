//! Compares what the two runs of a rehearsal wrote to one sink, line by line.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::Value;
use tidemill_core::Result;
use tidemill_core::error::At;
use tidemill_runtime::saved::Differences;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Results,
    DeadLetters,
}

impl Kind {
    /// What a line says, apart from the order of its fields, and a dead letter's wording and number. `None` if it is not JSON.
    pub fn meaning(self, line: &str) -> Option<Value> {
        let mut value: Value = serde_json::from_str(line).ok()?;
        if self == Self::DeadLetters {
            value.as_object_mut()?.retain(|field, _| !["error", "replay"].contains(&field.as_str()));
        }
        Some(value)
    }

    pub fn is_same(self, old: &str, new: &str) -> bool {
        old == new || self.meaning(old).is_some_and(|old| Some(old) == self.meaning(new))
    }
}

/// A file that does not exist has no lines.
pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
    let file = path.exists().then(|| File::open(path).at(path.display())).transpose()?;
    // A sink of raw bytes need not hold text.
    let text = |line| String::from_utf8(line).unwrap_or_else(|raw| raw.as_bytes().escape_ascii().to_string());
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    Ok(lines.map(move |line| line.map(text).at(path.display())))
}

pub fn compare(old: &Path, new: &Path, kind: Kind) -> Result<Differences> {
    let mut olds = read(old)?;
    let mut news = read(new)?;
    let mut differences = Differences::default();
    loop {
        match (olds.next().transpose()?, news.next().transpose()?) {
            (None, None) => return Ok(differences),
            (old, new) => differences.count(old, new, |old, new| kind.is_same(old, new)),
        }
    }
}
