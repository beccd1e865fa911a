//! Checks the reference page against the functions.

use super::{check, names};

const PAGE: &str = include_str!("../../../../../docs/reference/sql-functions.md");

/// The cells of each row of the tables of functions.
fn rows() -> impl Iterator<Item = [&'static str; 4]> {
    let cells = |line: &'static str| {
        line.strip_prefix("| ")?.strip_suffix(" |")?.split(" | ").collect::<Vec<_>>().try_into().ok()
    };
    PAGE.lines().filter_map(cells)
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

#[test]
fn every_function_is_listed() {
    let listed: Vec<_> = rows().flat_map(|[function, ..]| words(function)).collect();
    let missing: Vec<_> = names().into_iter().filter(|name| !listed.contains(name)).collect();
    assert!(missing.is_empty(), "docs/reference/sql-functions.md lacks {missing:?}");
}

#[test]
fn examples_of_plain_calls_give_their_results() {
    let names = names();
    let syntax_of_planner = [" FROM ", " TO ", " VALUE ", "][", "TIMESTAMPADD", "TIMESTAMPDIFF"];
    let mut table = String::new();
    for [.., example, result] in rows() {
        let example = example.trim_matches('`');
        let is_call = example.split_once(['(', '[']).is_some_and(|(name, _)| names.contains(&name));
        if is_call && !syntax_of_planner.iter().any(|syntax| example.contains(syntax)) {
            table += &format!("{example} => {}\n", result.trim_matches('`'));
        }
    }
    assert!(table.lines().count() > 90);
    check(&table);
}
