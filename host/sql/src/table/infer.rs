//! Works out a table's columns from its `schema` and the start of its input.

use super::Column;

/// Collects the types seen in a table's first records.
pub struct Inference {}

impl Inference {
    /// `is_text` says that values are text cells, as in CSV. `is_changelog` says that records are in Debezium's form.
    pub fn new(_is_text: bool, _is_changelog: bool) -> Self {
        todo!()
    }

    /// Takes one record, and where it is for messages, such as "orders.csv, line 4". Ignores all but JSON objects.
    pub fn observe(&mut self, _record: &[u8], _place: &dyn Fn() -> String) {
        todo!()
    }

    /// Whether enough records have been seen.
    pub fn is_done(&self) -> bool {
        todo!()
    }

    /// The columns, in the order in which they first appeared.
    pub fn columns(self) -> Vec<Column> {
        todo!()
    }
}

/// Applies one entry of a `schema`, such as `amount = "DECIMAL(12,2)"`. `name` may be a dotted path to a nested field.
pub fn declare(_columns: &mut Vec<Column>, _name: &str, _kind: &str) -> Result<(), String> {
    todo!()
}

/// Makes the source's time field a TIMESTAMP, and adds it if it is missing. `path` may lead to a nested field.
pub fn set_time_field(_columns: &mut Vec<Column>, _path: &str) {
    todo!()
}

/// Adds to `known` the columns and nested fields that only `seen` has, and the types that `known` had no value for.
pub fn extend(_known: &mut Vec<Column>, _seen: Vec<Column>) {
    todo!()
}
