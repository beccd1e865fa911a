//! The types of columns and expressions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Checkpoints store these with each query's tables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    /// The type of the literal NULL, and of a column in which no value has been seen.
    Null,
    Boolean,
    /// Any of SQL's integer types. All have 64 bits.
    BigInt,
    /// An exact decimal of any scale, with up to 38 significant digits. Numbers are inferred as this.
    Number,
    Decimal { precision: u8, scale: u8 },
    Double,
    String,
    /// An instant, in milliseconds since the epoch.
    Timestamp,
    /// Days since the epoch.
    Date,
    /// Milliseconds since midnight.
    Time,
    /// A span in milliseconds.
    Interval,
    /// A span in calendar months.
    Months,
    Array(Box<Type>),
    /// A JSON object with any names, whose values have this type.
    Map(Box<Type>),
    Row(Vec<(String, Type)>),
    /// Any JSON value, as in a field that holds an object in one record and a number in another.
    Json,
}

impl Type {
    pub fn is_exact(&self) -> bool {
        matches!(self, Self::BigInt | Self::Number | Self::Decimal { .. })
    }

    pub fn is_numeric(&self) -> bool {
        self.is_exact() || *self == Self::Double
    }

    /// Whether values of this type are held as JSON text.
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(_) | Self::Row(_) | Self::Json)
    }

    /// The type that both convert to without a CAST, as for a comparison, a CASE or a UNION.
    pub fn common(&self, _other: &Self) -> Option<Self> {
        todo!()
    }
}

/// Writes the type as SQL spells it, in a form that `from_str` reads.
impl fmt::Display for Type {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        todo!()
    }
}

/// Reads any of Flink's spellings of a type, such as `VARCHAR(20)` or `ARRAY<ROW<sku STRING, n INT>>`.
impl FromStr for Type {
    type Err = String;

    fn from_str(_text: &str) -> Result<Self, String> {
        todo!()
    }
}
