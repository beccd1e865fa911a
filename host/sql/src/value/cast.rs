//! Converts values from one type to another.

use jiff::tz::TimeZone;

use super::{Computed, Type, Value};

/// A conversion between two types.
#[derive(Clone, Debug)]
pub struct Cast {}

impl Cast {
    /// The error says why SQL has no such conversion, and what to write instead.
    pub fn new(_from: &Type, _to: &Type, _zone: &TimeZone) -> Result<Self, String> {
        todo!()
    }

    /// Whether every value stays as it is, as from BIGINT to NUMBER.
    pub fn is_identity(&self) -> bool {
        todo!()
    }

    /// NULL gives NULL.
    pub fn apply(&self, _value: &Value) -> Computed {
        todo!()
    }
}
