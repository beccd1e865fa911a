//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;

use bigdecimal::BigDecimal;

use super::Value;

/// `digits` divided by ten to the power of `scale`. A result with over 38 significant digits is rounded to 38.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    digits: i128,
    scale: i32,
}

impl Decimal {
    /// Reads a number in JSON's or SQL's spelling. Returns `None` for other text, and for over 38 significant digits.
    pub fn parse(_text: &[u8]) -> Option<Self> {
        todo!()
    }

    /// The shortest decimal that reads back as this finite double.
    pub fn from_f64(_number: f64) -> Self {
        todo!()
    }

    pub fn to_f64(self) -> f64 {
        todo!()
    }

    /// The digits and the scale.
    pub fn parts(self) -> (i128, i32) {
        (self.digits, self.scale)
    }

    pub fn to_big(self) -> BigDecimal {
        todo!()
    }

    pub fn plus(self, _other: Self) -> Self {
        todo!()
    }

    pub fn times(self, _other: Self) -> Self {
        todo!()
    }

    pub fn negated(self) -> Self {
        todo!()
    }

    /// Rounds half away from zero, to `places` after the point. `places` may be negative.
    pub fn rounded(self, _places: i32) -> Self {
        todo!()
    }

    /// Drops the digits past `places`.
    pub fn truncated(self, _places: i32) -> Self {
        todo!()
    }

    /// Appends the text that `Display` gives.
    pub fn write(self, _out: &mut Vec<u8>) {
        todo!()
    }
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self { digits: number.into(), scale: 0 }
    }
}

/// Gives `Value::Int` for a whole number that fits, and otherwise a decimal with no trailing zeros.
impl From<Decimal> for Value {
    fn from(_number: Decimal) -> Self {
        todo!()
    }
}

impl Ord for Decimal {
    fn cmp(&self, _other: &Self) -> Ordering {
        todo!()
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}
