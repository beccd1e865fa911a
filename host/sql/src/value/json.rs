//! Reads typed values from JSON, and writes them as JSON.

use tidemill_core::plan::TimePlan;

use super::{Computed, Type, Value};

/// Reads the JSON values of one column.
#[derive(Clone, Debug)]
pub struct Reader {}

/// How a column's values are written in the input.
#[derive(Clone, Debug)]
pub struct Spelling {
    /// Whether values are text cells, as in CSV, where `NA` in a column of numbers or times means NULL.
    pub is_text: bool,
    /// Whether the user declared the type. An inferred number may not have leading zeros.
    pub is_declared: bool,
    /// The format, unit and zone of timestamps.
    pub time: TimePlan,
}

impl Spelling {
    /// Plain JSON, with times in UTC.
    pub fn plain() -> Self {
        Self { is_text: false, is_declared: true, time: TimePlan::new(None) }
    }
}

impl Reader {
    pub fn new(_kind: Type, _spelling: Spelling) -> Self {
        todo!()
    }

    /// `json` is one valid JSON value. The error continues "the column `x` ", as in `holds "abc", which is not a number`.
    #[inline]
    pub fn read(&self, _json: &[u8]) -> Computed {
        todo!()
    }
}

/// Appends a value as JSON. A TIMESTAMP is written as `"2024-03-01T10:00:00.000Z"`.
#[inline]
pub fn write(_value: &Value, _kind: &Type, _out: &mut Vec<u8>) {
    todo!()
}

/// The JSON of each element of an array. Returns `None` if `json` is not an array.
pub fn elements(_json: &str) -> Option<Vec<&str>> {
    todo!()
}

/// The name and JSON of each member of an object, in order. Returns `None` if `json` is not an object.
pub fn members(_json: &str) -> Option<Vec<(String, &str)>> {
    todo!()
}
