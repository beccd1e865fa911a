//! Joins of two inputs that share a key.
//!
//! Each join takes a state name for every side that it stores, or a [`State`](crate::State) to add a version and
//! migrations. Matches go to a callback one at a time, so they do not accumulate in memory.

mod interval;
mod lookup;
mod regular;
mod temporal;

pub use interval::IntervalJoin;
pub use lookup::LookupTable;
pub use regular::RegularJoin;
use serde::{Deserialize, Serialize};
pub use temporal::TemporalJoin;

use crate::{Timed, Timestamp};

/// Two records that match.
#[derive(Debug)]
pub struct Pair<'a, L, R> {
    /// The record of the left input.
    pub left: Timed<&'a L>,
    /// The record of the right input.
    pub right: Timed<&'a R>,
}

impl<'a, L, R> Pair<'a, L, R> {
    fn new(left_time: Timestamp, left: &'a L, right_time: Timestamp, right: &'a R) -> Self {
        Self { left: Timed::new(left_time, left), right: Timed::new(right_time, right) }
    }

    /// The time to emit the pair at: the later of the two records' times, regardless of their order of arrival.
    pub fn time(&self) -> Timestamp {
        self.left.time.max(self.right.time)
    }
}

/// One version of a table's row. An `Option` could not distinguish a delete from a null value.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Row<V> {
    Value(V),
    Deleted,
}

impl<V> Row<V> {
    fn into_value(self) -> Option<V> {
        match self {
            Self::Value(value) => Some(value),
            Self::Deleted => None,
        }
    }
}
