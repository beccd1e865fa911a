//! Tests that the checks accept every correct output and reject incorrect ones.

use std::fs;

use serde_json::{Value, json};

use super::Verdict;

/// The rows of each file of one input.
type Input = Vec<Vec<Value>>;

struct Case {
    job: &'static str,
    inputs: Vec<Input>,
}

impl Case {
    fn check(&self, output: &[Value]) -> Verdict {
        let lines = |rows: &[Value]| rows.iter().map(|row| format!("{row}\n")).collect::<String>();
        let root = tempfile::tempdir().unwrap();
        let folders: Vec<_> = (0..self.inputs.len()).map(|input| root.path().join(input.to_string())).collect();
        for (folder, files) in folders.iter().zip(&self.inputs) {
            fs::create_dir(folder).unwrap();
            for (number, rows) in files.iter().enumerate() {
                fs::write(folder.join(number.to_string()), lines(rows)).unwrap();
            }
        }
        let file = root.path().join("output");
        fs::write(&file, lines(output)).unwrap();
        super::job(self.job, &folders, &[file])
    }

    /// Asserts that `right` is accepted, and is rejected once any row is lost or repeated, or any field changed or
    /// lost.
    #[track_caller]
    fn accepts(&self, right: &[Value]) {
        assert_eq!(self.check(right), Ok(right.len()));
        for (at, row) in right.iter().enumerate() {
            let mut faults = vec![vec![], vec![row.clone(), row.clone()]];
            for (name, value) in row.as_object().unwrap() {
                let mut wrong = row.clone();
                wrong[name] =
                    value.as_str().map_or_else(|| json!(value.as_i64().unwrap() + 1), |s| json!(format!("{s}1")));
                faults.push(vec![wrong.clone()]);
                wrong.as_object_mut().unwrap().remove(name);
                faults.push(vec![wrong]);
            }
            for fault in faults {
                let output = [&right[..at], &fault, &right[at + 1..]].concat();
                assert!(self.check(&output).is_err(), "{row} became {fault:?} unnoticed");
            }
        }
    }

    #[track_caller]
    fn rejects(&self, wrong: &[Value], cause: &str) {
        let fault = self.check(wrong).unwrap_err();
        assert!(fault.contains(cause), "{fault}");
    }
}

fn bid(auction: u32, price: u32, time: i64) -> Value {
    json!({
        "auction": auction, "bidder": 7, "price": price, "channel": "c", "url": "u", "date_time": time, "extra": "x"
    })
}

fn auction(id: u32, seller: u32, category: u32, time: i64) -> Value {
    json!({"id": id, "seller": seller, "category": category, "date_time": time, "expires": time + 10})
}

fn person(id: u32, state: &str, time: i64) -> Value {
    json!({"id": id, "name": "ann", "city": "bend", "state": state, "date_time": time})
}

fn running_total(files: [&[u32]; 2]) -> Case {
    let files = files.map(|prices| prices.iter().map(|&price| bid(1, price, 0)).collect());
    Case { job: "running-total", inputs: vec![files.into()] }
}

fn totals(totals: &[u32]) -> Vec<Value> {
    totals.iter().zip(1..).map(|(total, count)| json!({"key": "7", "count": count, "total": total})).collect()
}

fn window(key: &str, start: i64, end: i64, n: u32) -> Value {
    json!({"key": key, "start": start, "end": end, "n": n})
}

#[test]
fn totals_may_interleave_the_files_but_not_reorder_one() {
    let case = running_total([&[1, 20], &[300]]);
    for right in [[1, 21, 321], [1, 301, 321], [300, 301, 321]] {
        case.accepts(&totals(&right));
    }
    case.rejects(&totals(&[20, 21, 321]), "adds 20");
    case.rejects(&[], "3 records but 0 rows");
    for key in ["6", "8"] {
        let invented = json!({"key": key, "count": 1, "total": 1});
        case.rejects(&[totals(&[1, 21, 321]), vec![invented]].concat(), "no such key");
    }
}

#[test]
fn equal_amounts_may_have_come_from_either_file() {
    let case = running_total([&[5, 1], &[5, 2]]);
    case.accepts(&totals(&[5, 6, 11, 13]));
    case.accepts(&totals(&[5, 7, 12, 13]));
    case.rejects(&totals(&[5, 6, 8, 13]), "adds 2");
}

#[test]
fn a_key_passes_again_after_a_day() {
    let record = |k, ts| json!({"k": k, "ts": ts, "v": 1});
    let files = vec![vec![record(2, 0), record(2, 86_399_999), record(2, 86_400_000)], vec![record(1, 5)]];
    let case = Case { job: "large-dedup", inputs: vec![files] };
    case.accepts(&[record(2, 0), record(1, 5), record(2, 86_400_000)]);
}

#[test]
fn a_sliding_window_holds_its_start_but_not_its_end() {
    let case = Case { job: "sliding", inputs: vec![vec![vec![bid(1, 0, 10_000)], vec![bid(1, 0, 12_000)]]] };
    let counts = [(2, 1), (4, 2), (6, 2), (8, 2), (10, 2), (12, 1)];
    case.accepts(&counts.map(|(second, n)| window("1", second * 1000, second * 1000 + 10_000, n)));
}

#[test]
fn bids_one_gap_apart_share_a_session() {
    let files = vec![vec![bid(1, 0, 0), bid(1, 0, 20_001)], vec![bid(1, 0, 10_000)]];
    let case = Case { job: "sessions", inputs: vec![files] };
    case.accepts(&[window("7", 0, 20_000, 2), window("7", 20_001, 30_001, 1)]);
}

#[test]
fn q3_takes_one_category_and_three_states() {
    let persons = vec![person(1, "or", 9), person(2, "wa", 0)];
    let auctions = vec![auction(5, 1, 10, 0), auction(6, 1, 11, 0), auction(7, 2, 10, 0), auction(8, 3, 10, 0)];
    let case = Case { job: "q3", inputs: vec![vec![persons], vec![auctions]] };
    case.accepts(&[json!({"name": "ann", "city": "bend", "state": "or", "auction": 5})]);
}

#[test]
fn q4_averages_winning_bids_in_the_order_of_the_output() {
    let auctions = vec![auction(1, 0, 3, 10), auction(2, 0, 3, 10), auction(3, 0, 3, 10)];
    let bids = vec![bid(1, 99, 9), bid(1, 10, 10), bid(1, 4, 11), bid(2, 21, 20), bid(2, 99, 21)];
    let case = Case { job: "q4", inputs: vec![vec![auctions], vec![bids]] };
    let row = |auction, price, average| json!({"auction": auction, "category": 3, "price": price, "average": average});
    case.accepts(&[row(1, 10, 10), row(2, 21, 15)]);
    case.accepts(&[row(2, 21, 21), row(1, 10, 15)]);
    case.rejects(&[row(2, 21, 15), row(1, 10, 10)], "the average should be 21");
}

#[test]
fn q5_keeps_ties() {
    let case = Case { job: "q5", inputs: vec![vec![vec![bid(1, 0, 10_000), bid(2, 0, 10_000), bid(2, 0, 12_000)]]] };
    let items = [(2, 1, 1), (2, 2, 1), (4, 2, 2), (6, 2, 2), (8, 2, 2), (10, 2, 2), (12, 2, 1)];
    case.accepts(&items.map(|(second, auction, n)| json!({"start": second * 1000, "auction": auction, "n": n})));
}

#[test]
fn q7_keeps_ties() {
    let bids = vec![bid(1, 9, 0), bid(1, 8, 1), bid(2, 9, 9_999), bid(3, 1, 10_000)];
    let case = Case { job: "q7", inputs: vec![vec![bids]] };
    let row = |id, price, time| json!({"auction": id, "bidder": 7, "price": price, "date_time": time, "extra": "x"});
    case.accepts(&[row(1, 9, 0), row(2, 9, 9_999), row(3, 1, 10_000)]);
}

#[test]
fn q8_needs_an_auction_in_the_same_window() {
    let persons = vec![person(1, "or", 15_000), person(2, "or", 19_999)];
    let auctions = vec![auction(5, 1, 0, 10_000), auction(6, 1, 0, 19_999), auction(7, 2, 0, 20_000)];
    let case = Case { job: "q8", inputs: vec![vec![persons], vec![auctions]] };
    case.accepts(&[json!({"id": 1, "name": "ann", "start": 10_000})]);
}

#[test]
fn q18_skips_only_bids_that_a_later_one_may_have_overtaken() {
    let [first, second, cheaper, third] = [bid(1, 5, 1), bid(1, 8, 2), bid(1, 4, 3), bid(1, 5, 3)];
    let files = vec![vec![first.clone(), third.clone(), cheaper.clone()], vec![second.clone()]];
    let case = Case { job: "q18", inputs: vec![files] };
    assert_eq!(case.check(&[first.clone(), second.clone(), third.clone()]), Ok(3));
    case.accepts(&[first.clone(), third.clone()]);
    case.accepts(&[second.clone(), third.clone()]);
    case.rejects(&[second.clone(), first, third.clone()], "not the pair's next");
    case.rejects(&[second.clone(), third.clone(), cheaper], "not the pair's next");
    for auction in [0, 2] {
        case.rejects(&[second.clone(), third.clone(), bid(auction, 5, 3)], "no such pair");
    }
}
