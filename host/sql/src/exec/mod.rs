//! What all parts of a running query share: how rows are read, stored, keyed and sent on.
//!
//! A part takes rows from a `scan` or an operator, and gives them to its `emitter`. That runs the stateless steps, and
//! sends what remains to the next part, or to the `result`.

mod changes;
pub mod codec;
pub mod context;
pub mod emitter;
pub mod entries;
pub mod keys;
pub mod map_keys;
pub mod result;
pub mod scan;
mod steps;
#[cfg(test)]
mod tests;

use tidemill_core::declaration::Fault;

/// An error undoes the current record or timer, and makes it a dead letter.
pub type Done<T = ()> = Result<T, Fault>;

/// Timers from this time on fire only at the end of input, since no record's time is so late.
pub const END_OF_INPUT: i64 = 1 << 62;
/// At the end of input, one timer emits about this much, and sets another for the rest.
pub const PAGE_BYTES: usize = 256 << 10;

/// A record between two parts is a series of rows, each after the byte for its change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert = 0,
    Delete = 1,
}

/// In place of a change, marks the JSON of a late row. Each part passes it on, and the last emits it to `late`.
pub const LATE: u8 = 2;
/// A record of only this byte tells an aggregate with no GROUP BY that the job has input, so that it gives its row even
/// if none of that reaches it.
pub const SEED: u8 = 3;
/// The key of the one group of an operator that has no key columns.
pub const GLOBAL_KEY: &[u8] = b"[]";

impl Change {
    /// What the change adds to a count of rows.
    #[inline]
    pub fn sign(self) -> i64 {
        if self == Self::Insert { 1 } else { -1 }
    }

    pub fn reversed(self) -> Self {
        if self == Self::Insert { Self::Delete } else { Self::Insert }
    }
}
