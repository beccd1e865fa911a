//! Checks running totals. Files that are read in parallel can interleave in any way, so many outputs are correct.
//!
//! A key's rows are correct if they count 1, 2, 3... and the differences between their totals are exactly that key's
//! amounts, in an order that preserves the order within each file.

use std::collections::BTreeSet;

use rayon::prelude::*;
use serde::Deserialize;

use super::Verdict;
use super::rows::{Files, quoted, take_while};

#[derive(Deserialize)]
struct Record {
    #[serde(rename = "k", alias = "bidder")]
    key: u32,
    #[serde(rename = "v", alias = "price")]
    amount: u32,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    #[serde(deserialize_with = "quoted")]
    key: u32,
    count: u32,
    total: i64,
}

pub fn check(input: &Files, output: &Files) -> Verdict {
    let records = input.numbered_rows(|record: &Record| record.key)?;
    let mut rows: Vec<Row> = output.rows()?;
    rows.par_sort_by_key(|row| row.key);

    let mut unchecked = rows.as_slice();
    for records in records.chunk_by(|(_, a), (_, b)| a.key == b.key) {
        let key = records[0].1.key;
        if unchecked.first().is_some_and(|row| row.key < key) {
            break;
        }
        check_key(records, take_while(&mut unchecked, |row| row.key == key))?;
    }
    match unchecked.first() {
        Some(row) => Err(format!("{row:?}: the input has no such key")),
        None => Ok(rows.len()),
    }
}

fn check_key(records: &[(u32, Record)], rows: &[Row]) -> Result<(), String> {
    if let Some((row, count)) = rows.iter().zip(1..).find(|(row, count)| row.count != *count) {
        return Err(format!("{row:?}: the count should be {count}"));
    }
    if rows.len() != records.len() {
        return Err(format!("key {} has {} records but {} rows", records[0].1.key, records.len(), rows.len()));
    }
    let steps = rows.iter().scan(0, |total, row| Some(row.total - std::mem::replace(total, row.total)));
    // Fast path: most keys' amounts arrive one file after another, which needs no search.
    if steps.clone().eq(records.iter().map(|(_, record)| i64::from(record.amount))) {
        return Ok(());
    }

    let files: Vec<_> = records.chunk_by(|(a, _), (b, _)| a == b).collect();
    // Track every possible set of read positions in the files. Equal amounts make more than one possible.
    let mut ways = BTreeSet::from([vec![0; files.len()]]);
    for (row, step) in rows.iter().zip(steps) {
        for way in std::mem::take(&mut ways) {
            for (file, records) in files.iter().enumerate() {
                if records.get(way[file]).is_some_and(|(_, next)| i64::from(next.amount) == step) {
                    let mut further = way.clone();
                    further[file] += 1;
                    ways.insert(further);
                }
            }
        }
        if ways.is_empty() {
            return Err(format!("{row:?} adds {step}, which is not the key's next amount in any file"));
        }
    }
    Ok(())
}
