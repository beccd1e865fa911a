//! Checks deduplication: a record passes unchanged, unless a record with its key passed less than a day before.

use rayon::prelude::*;
use serde::Deserialize;

use super::Verdict;
use super::rows::{Files, same_rows};

const WITHIN_MILLIS: i64 = 24 * 60 * 60 * 1000;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    k: u32,
    ts: i64,
    v: u32,
}

pub fn check(input: &Files, output: &Files) -> Verdict {
    let mut records: Vec<Record> = input.rows()?;
    records.par_sort_unstable();
    records.dedup_by(|next, passed| next.k == passed.k && next.ts - passed.ts < WITHIN_MILLIS);
    same_rows(records, output.rows()?)
}
