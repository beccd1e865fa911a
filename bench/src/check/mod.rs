//! Checks a job's output against the result computed directly from its input, without either engine.
//!
//! Each engine is compared with this result and not with the other engine, so a bug that they share is still caught.
//! Every input file is in time order and has its own watermark, so no record is late.
//! The SQL queries are the exception: their outputs are compared with each other, through [`summary`].

mod dedup;
mod last_bid;
mod queries;
mod rows;
pub mod summary;
#[cfg(test)]
mod tests;
mod totals;
mod value_hash;
mod windows;

use std::path::PathBuf;

use rows::Files;

/// The number of rows if the output is correct, or else the first discrepancy.
pub type Verdict = Result<usize, String>;

/// Checks the named job. `folders` has one folder for each of its inputs, and `output` lists files oldest first.
pub fn job(name: &str, folders: &[PathBuf], output: &[PathBuf]) -> Verdict {
    let inputs = folders.iter().map(|folder| Files::in_folder(folder)).collect::<Result<Vec<_>, _>>()?;
    let output = &Files(output.to_vec());
    match (name, inputs.as_slice()) {
        ("running-total" | "large-total", [input]) => totals::check(input, output),
        ("sliding", [bids]) => windows::sliding(bids, output),
        ("sessions", [bids]) => windows::sessions(bids, output),
        ("q3", [persons, auctions]) => queries::local_items(persons, auctions, output),
        ("q4", [auctions, bids]) => queries::category_averages(auctions, bids, output),
        ("q5", [bids]) => queries::hot_items(bids, output),
        ("q7", [bids]) => queries::highest_bids(bids, output),
        ("q8", [persons, auctions]) => queries::new_sellers(persons, auctions, output),
        ("q18", [bids]) => last_bid::check(bids, output),
        ("large-dedup", [input]) => dedup::check(input, output),
        _ => Err(format!("no job named {name} takes {} inputs", inputs.len())),
    }
}
