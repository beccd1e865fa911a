//! The operators `+`, `-`, `*`, `/` and `%`, on numbers, times and intervals.

use jiff::tz::TimeZone;

use super::{Computed, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// An operator, specialised for the types of its operands.
#[derive(Clone, Debug)]
pub struct Arithmetic {
    pub result: Type,
}

impl Arithmetic {
    /// The error says why the types do not fit, and what to write instead.
    pub fn new(_operator: Operator, _left: &Type, _right: &Type, _zone: &TimeZone) -> Result<Self, String> {
        todo!()
    }

    /// Takes values of the types that `new` was given. NULL gives NULL.
    #[inline]
    pub fn apply(&self, _left: &Value, _right: &Value) -> Computed {
        todo!()
    }
}
