//! Checks Nexmark q3, q4, q5, q7 and q8 by computing each over the whole input at once.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::Verdict;
use super::rows::{Files, same_rows};
use super::windows::sliding_counts;

const TUMBLING_MILLIS: i64 = 10_000;

#[derive(Deserialize)]
struct Person {
    id: u32,
    name: String,
    city: String,
    state: String,
    date_time: i64,
}

#[derive(Deserialize)]
struct Auction {
    id: u32,
    seller: u32,
    category: u32,
    date_time: i64,
    expires: i64,
}

/// q3: the auctions in category 10 whose sellers live in Oregon, Idaho or California.
pub fn local_items(persons: &Files, auctions: &Files, output: &Files) -> Verdict {
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Item {
        auction: u32,
        name: String,
        city: String,
        state: String,
    }

    let persons: HashMap<_, _> = persons.rows::<Person>()?.into_iter().map(|person| (person.id, person)).collect();
    let items = auctions.rows::<Auction>()?.into_iter().filter_map(|auction| {
        let Person { name, city, state, .. } = persons.get(&auction.seller)?;
        let local = auction.category == 10 && matches!(state.as_str(), "or" | "id" | "ca");
        local.then(|| Item { auction: auction.id, name: name.clone(), city: city.clone(), state: state.clone() })
    });
    same_rows(items.collect(), output.rows()?)
}

/// q4: each auction's winning price, with the average of its category's rows up to that one.
///
/// Auctions close on several workers, so the order of a category's rows is not fixed.
pub fn category_averages(auctions: &Files, bids: &Files, output: &Files) -> Verdict {
    #[derive(Deserialize)]
    struct Bid {
        auction: u32,
        price: u64,
        date_time: i64,
    }

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Row {
        auction: u32,
        category: u32,
        price: u64,
        average: u64,
    }

    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
    struct Sale {
        auction: u32,
        category: u32,
        price: u64,
    }

    let auctions = auctions.rows::<Auction>()?.into_iter();
    let mut best_bids: HashMap<_, _> = auctions.map(|auction| (auction.id, (auction, None))).collect();
    for bid in bids.rows::<Bid>()? {
        if let Some((auction, best)) = best_bids.get_mut(&bid.auction)
            && (auction.date_time..=auction.expires).contains(&bid.date_time)
        {
            *best = Some(bid.price).max(*best);
        }
    }
    let sales = (best_bids.into_values())
        .filter_map(|(auction, best)| Some(Sale { auction: auction.id, category: auction.category, price: best? }));

    let mut found = Vec::new();
    let mut sums = HashMap::<u32, (u64, u64)>::new();
    for row @ Row { auction, category, price, average } in output.rows()? {
        let (count, total) = sums.entry(category).or_default();
        *count += 1;
        *total += price;
        if average != *total / *count {
            return Err(format!("{row:?}: the average should be {}", *total / *count));
        }
        found.push(Sale { auction, category, price });
    }
    same_rows(sales.collect(), found)
}

/// q5: the auctions with the most bids in each sliding window.
pub fn hot_items(bids: &Files, output: &Files) -> Verdict {
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Item {
        start: i64,
        auction: u32,
        n: usize,
    }

    let counts = sliding_counts(bids)?.into_iter();
    let items = counts.map(|count| Item { start: count.start, auction: count.key, n: count.n }).collect();
    same_rows(highest(items, |item| (item.start, item.n)), output.rows()?)
}

/// q7: the bids with the highest price in each tumbling window.
pub fn highest_bids(bids: &Files, output: &Files) -> Verdict {
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    struct Bid {
        date_time: i64,
        auction: u32,
        bidder: u32,
        price: usize,
        extra: String,
    }

    same_rows(highest(bids.rows()?, |bid: &Bid| (window_start(bid.date_time), bid.price)), output.rows()?)
}

/// q8: the persons who open an auction in the tumbling window that they joined in.
pub fn new_sellers(persons: &Files, auctions: &Files, output: &Files) -> Verdict {
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Seller {
        id: u32,
        name: String,
        start: i64,
    }

    let auctions = auctions.rows::<Auction>()?.into_iter();
    let selling: HashSet<_> = auctions.map(|auction| (auction.seller, window_start(auction.date_time))).collect();
    let sellers = (persons.rows::<Person>()?.into_iter())
        .map(|person| Seller { id: person.id, name: person.name, start: window_start(person.date_time) })
        .filter(|seller| selling.contains(&(seller.id, seller.start)));
    same_rows(sellers.collect(), output.rows()?)
}

fn window_start(time: i64) -> i64 {
    time - time.rem_euclid(TUMBLING_MILLIS)
}

/// Keeps the rows that have their window's highest score.
fn highest<T>(mut rows: Vec<T>, window_and_score: impl Fn(&T) -> (i64, usize)) -> Vec<T> {
    let mut best = HashMap::new();
    for (window, score) in rows.iter().map(&window_and_score) {
        let best = best.entry(window).or_insert(score);
        *best = score.max(*best);
    }
    rows.retain(|row| {
        let (window, score) = window_and_score(row);
        best[&window] == score
    });
    rows
}
