//! Tests of values. Cases spell types as SQL does, and values as JSON.

mod arithmetic;
mod cast;
mod decimal;
mod fuzz;
mod json;
mod types;

use jiff::tz::TimeZone;

use super::json::{Reader, Spelling, write};
use super::{Computed, Type, Value};

fn paris() -> TimeZone {
    TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
}

fn kind(text: &str) -> Type {
    text.parse().unwrap()
}

fn value(json: &str, kind: &Type) -> Value {
    Reader::new(kind.clone(), Spelling::plain()).read(json.as_bytes()).unwrap()
}

fn to_json(value: &Value, kind: &Type) -> String {
    let mut out = Vec::new();
    write(value, kind, &mut out);
    String::from_utf8(out).unwrap()
}

/// Compares a result with its expected text, or an error with the part that it must contain.
#[track_caller]
fn check(result: Computed<String>, expected: Result<&str, &str>, case: &str) {
    match (&result, expected) {
        (Err(error), Err(part)) => assert!(error.contains(part), "{case}: {error}"),
        _ => assert_eq!(result.as_deref().map_err(String::as_str), expected, "{case}"),
    }
}
