//! Fast paths through JSON and MessagePack, for the plain structs that most items handle.
//!
//! The libraries spend most of such an item on field names, a byte and a call at a time. These
//! paths inline, so that names become constants. What they do not cover goes to the libraries, and
//! the results are the same either way. So a value may be serialised or deserialised more than once.

mod formats;
mod in_order;
mod read;
mod read_json;
#[cfg(test)]
mod tests;
mod write;

use std::fmt;

pub(crate) use formats::{Json, MessagePack};
pub(crate) use read::read_message_pack;
pub(crate) use read_json::read_json;
pub(crate) use write::write;

/// Leaves deeper values to the library, which guards the stack.
const DEPTH_MAX: u8 = 32;

type Read<T> = Result<T, Declined>;

/// Sends a value to the library, which also words any error.
#[derive(Debug)]
struct Declined;

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("not covered by the fast path")
    }
}

impl std::error::Error for Declined {}

impl serde::ser::Error for Declined {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

impl serde::de::Error for Declined {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}
