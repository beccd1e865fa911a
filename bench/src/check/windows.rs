//! Counts of bids in sliding and session windows.

use std::collections::HashMap;

use rayon::prelude::*;
use serde::Deserialize;

use super::Verdict;
use super::rows::{Files, quoted, same_rows};

const SIZE_MILLIS: i64 = 10_000;
const SLIDE_MILLIS: i64 = 2_000;
const GAP_MILLIS: i64 = 10_000;

#[derive(Deserialize)]
struct Bid {
    auction: u32,
    bidder: u32,
    date_time: i64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Count {
    #[serde(deserialize_with = "quoted")]
    pub key: u32,
    pub start: i64,
    end: i64,
    pub n: usize,
}

pub fn sliding_counts(bids: &Files) -> Result<Vec<Count>, String> {
    let mut counts = HashMap::new();
    for bid in bids.rows::<Bid>()? {
        let latest_start = bid.date_time - bid.date_time.rem_euclid(SLIDE_MILLIS);
        for slides in 0..SIZE_MILLIS / SLIDE_MILLIS {
            *counts.entry((bid.auction, latest_start - slides * SLIDE_MILLIS)).or_default() += 1;
        }
    }
    Ok(counts.into_iter().map(|((key, start), n)| Count { key, start, end: start + SIZE_MILLIS, n }).collect())
}

pub fn sliding(bids: &Files, output: &Files) -> Verdict {
    same_rows(sliding_counts(bids)?, output.rows()?)
}

pub fn sessions(bids: &Files, output: &Files) -> Verdict {
    let mut bids: Vec<Bid> = bids.rows()?;
    bids.par_sort_unstable_by_key(|bid| (bid.bidder, bid.date_time));
    let sessions = bids.chunk_by(|a, b| a.bidder == b.bidder && b.date_time - a.date_time <= GAP_MILLIS);
    let counts = sessions.map(|bids| {
        let (first, last) = (&bids[0], &bids[bids.len() - 1]);
        Count { key: first.bidder, start: first.date_time, end: last.date_time + GAP_MILLIS, n: bids.len() }
    });
    same_rows(counts.collect(), output.rows()?)
}
