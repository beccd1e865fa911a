//! Pipelines and records that several areas share.

use std::ops::Range;

use crate::{Pipeline, Value, json};

pub fn totals() -> Pipeline {
    Pipeline::of("running-total").operator(r#"config = { field = "n" }"#)
}

/// Counts each key's records in windows of 10 ms.
pub fn windows() -> Pipeline {
    Pipeline::of("window").operator(r#"config = { kind = "tumbling", size = "10ms", aggregates = { n = "count" } }"#)
}

pub fn probe() -> Pipeline {
    Pipeline::of("probe")
}

/// A record that adds 1 to a total.
pub fn at(key: &str, time: i64) -> Value {
    json!({"k": key, "ts": time, "n": 1})
}

/// One record of the key `a` for each time.
pub fn ones(times: Range<i64>) -> impl Iterator<Item = Value> {
    times.map(|time| at("a", time))
}

/// A record that gives the probe these commands.
pub fn script(key: &str, time: i64, commands: Value) -> Value {
    json!({"k": key, "ts": time, "do": commands})
}

/// The `count` column that `totals` produces for `last` records from `ones`.
pub fn counted_to(last: i64) -> Value {
    (1..=last).collect()
}

/// Text that does not compress.
pub fn noise(random: &mut fastrand::Rng, length: usize) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}
