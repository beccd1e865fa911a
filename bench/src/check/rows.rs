//! Reads rows from JSON Lines files, and compares collections of them.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use super::Verdict;

const READ_BYTES: usize = 1 << 20;

pub struct Files(pub Vec<PathBuf>);

impl Files {
    pub fn in_folder(folder: &Path) -> Result<Self, String> {
        let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        paths.map(Self).map_err(|error: io::Error| format!("{}: {error}", folder.display()))
    }

    pub fn rows_by_file<T: DeserializeOwned + Send>(&self) -> Result<Vec<Vec<T>>, String> {
        self.0.par_iter().map(|path| read(path).map_err(|error| format!("{}: {error}", path.display()))).collect()
    }

    /// The rows of all files, concatenated.
    pub fn rows<T: DeserializeOwned + Send>(&self) -> Result<Vec<T>, String> {
        Ok(self
            .rows_by_file()?
            .into_iter()
            .reduce(|mut all, mut more| {
                all.append(&mut more);
                all
            })
            .unwrap_or_default())
    }

    /// Each row with the number of its file, stably sorted by `key`.
    pub fn numbered_rows<T: DeserializeOwned + Send, K: Ord>(
        &self,
        key: impl Fn(&T) -> K + Sync,
    ) -> Result<Vec<(u32, T)>, String> {
        let files = self.rows_by_file()?;
        let mut rows = Vec::with_capacity(files.iter().map(Vec::len).sum());
        for (number, file) in (0..).zip(files) {
            rows.extend(file.into_iter().map(|row| (number, row)));
        }
        rows.par_sort_by_key(|(_, row)| key(row));
        Ok(rows)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Vec<T>> {
    let mut file = BufReader::with_capacity(READ_BYTES, File::open(path)?);
    let mut rows = Vec::new();
    let mut line = String::new();
    while file.read_line(&mut line)? > 0 {
        let row = serde_json::from_str(&line);
        rows.push(row.map_err(|error| io::Error::other(format!("row {} is malformed: {error}", rows.len() + 1)))?);
        line.clear();
    }
    Ok(rows)
}

/// Reads a key, which the shipped operators write as text.
pub fn quoted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    <&str>::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

/// Splits off the rows at the front that belong together.
pub fn take_while<'a, T>(rows: &mut &'a [T], belongs: impl Fn(&T) -> bool) -> &'a [T] {
    let (front, rest) = rows.split_at(rows.iter().take_while(|row| belongs(row)).count());
    *rows = rest;
    front
}

/// Checks that both hold the same rows, each the same number of times, in any order.
pub fn same_rows<T: Ord + Debug + Send>(mut expected: Vec<T>, mut found: Vec<T>) -> Verdict {
    expected.par_sort_unstable();
    found.par_sort_unstable();
    let agreed = expected.iter().zip(&found).take_while(|(expected, found)| expected == found).count();
    match (expected.get(agreed), found.get(agreed)) {
        (None, None) => Ok(agreed),
        (Some(missing), None) => Err(format!("{missing:?} is missing")),
        (Some(missing), Some(next)) if missing < next => Err(format!("{missing:?} is missing; the next is {next:?}")),
        (_, Some(extra)) => Err(format!("{extra:?} is wrong, or came twice")),
    }
}
