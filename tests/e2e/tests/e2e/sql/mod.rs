//! Queries in pipeline files and on the command line. The tests of what a query computes are beside the planner.

mod changelogs;
mod command;
mod inference;
mod settings;

use tidemill_e2e::*;

/// The query `op` over the source `events`, which has these settings. It writes `out.jsonl` and `dead.jsonl`.
fn pipeline(source: &str, sql: &str) -> Pipeline {
    Pipeline::query(sql).table("sources.events", source)
}

/// Like `pipeline`, with a source that follows `in.jsonl`.
fn following(sql: &str) -> Pipeline {
    pipeline("path = \"in.jsonl\"\nfollow = true", sql)
}

fn sorted(mut rows: Vec<Value>) -> Value {
    rows.sort_by_key(Value::to_string);
    rows.into()
}
