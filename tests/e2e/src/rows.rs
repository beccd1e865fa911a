//! Reads, writes and compares JSON Lines.

use serde_json::Value;

pub fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

/// Parses JSON Lines. Omits a last line that has no line break, since it may be partly written.
pub fn parse_rows(text: &str) -> Vec<Value> {
    let parse = |line: &str| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(parse).collect()
}

/// The field at a dotted path in each row, as an array to compare with `json!`. A missing field is null.
pub fn column(rows: &[Value], path: &str) -> Value {
    let pointer = format!("/{}", path.replace('.', "/"));
    rows.iter().map(|row| row.pointer(&pointer).cloned().unwrap_or_default()).collect()
}

#[track_caller]
pub fn assert_contains(text: &Value, words: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "expected {words:?} in {text}");
}

/// Shows only the first line that differs.
#[track_caller]
pub fn assert_same_bytes(found: &str, expected: &str, what: &str) {
    let pairs = found.split_inclusive('\n').zip(expected.split_inclusive('\n'));
    for (index, (found, expected)) in pairs.enumerate() {
        assert_eq!(found, expected, "{what}, line {}", index + 1);
    }
    assert_eq!(found.lines().count(), expected.lines().count(), "{what}: the number of lines");
}
