//! Nexmark q18: an upsert for each bid that becomes the last of its bidder in its auction.
//!
//! The final bid of each pair is always the same, but the intermediate ones depend on how the files were interleaved. A
//! pair's rows are correct if some interleaving produces exactly those rows.

use rayon::prelude::*;
use serde::Deserialize;

use super::Verdict;
use super::rows::{Files, take_while};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Bid {
    auction: u32,
    bidder: u32,
    price: u64,
    channel: Box<str>,
    url: Box<str>,
    date_time: i64,
    extra: Box<str>,
}

impl Bid {
    fn pair(&self) -> (u32, u32) {
        (self.auction, self.bidder)
    }

    fn rank(&self) -> (i64, u64, &str) {
        (self.date_time, self.price, &self.extra)
    }
}

pub fn check(bids: &Files, output: &Files) -> Verdict {
    let bids = bids.numbered_rows(Bid::pair)?;
    let mut rows: Vec<Bid> = output.rows()?;
    rows.par_sort_by_key(Bid::pair);

    let mut unchecked = rows.as_slice();
    for bids in bids.chunk_by(|(_, a), (_, b)| a.pair() == b.pair()) {
        let pair = bids[0].1.pair();
        if unchecked.first().is_some_and(|row| row.pair() < pair) {
            break;
        }
        check_pair(bids, take_while(&mut unchecked, |row| row.pair() == pair))?;
    }
    match unchecked.first() {
        Some(row) => Err(format!("{row:?}: the input has no such pair")),
        None => Ok(rows.len()),
    }
}

fn check_pair(bids: &[(u32, Bid)], rows: &[Bid]) -> Result<(), String> {
    let mut files: Vec<_> = bids.chunk_by(|(a, _), (b, _)| a == b).collect();
    for row in rows {
        if !files.iter().any(|file| file.first().is_some_and(|(_, next)| next == row)) {
            return Err(format!("{row:?} is not the pair's next later bid in any file"));
        }
        for file in &mut files {
            take_while(file, |(_, bid)| bid.rank() <= row.rank());
        }
    }
    match files.iter().find_map(|file| file.first()) {
        Some((_, bid)) => Err(format!("{bid:?} is missing")),
        None => Ok(()),
    }
}
