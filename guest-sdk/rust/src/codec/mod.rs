//! Fast paths through JSON and MessagePack, for the plain structs that most items handle.
//!
//! For such structs, the libraries spend most of their time on field names, a byte and a call at a time. The fast paths
//! are inlined, so names become constants. Anything that they do not cover falls back to the libraries, with the same
//! result. A value may therefore be serialised or deserialised more than once.
//!
//! With the libraries alone, the benchmark's running total takes 37% more instructions, of which JSON and MessagePack
//! each account for over a third. Its sliding windows take 12% more, and its sessions 38%. Cachegrind counted these
//! over 300,000 bids on one worker, less start-up. None of the three jobs uses `read_json`.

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

/// Deeper values fall back to the library, which guards against stack overflow.
const DEPTH_MAX: u8 = 32;

type Read<T> = Result<T, Declined>;

/// Signals a fallback to the library, which also produces any error message.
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
