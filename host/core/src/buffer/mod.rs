//! Byte strings that are quick to copy when they are short, as most keys and values are.

mod padded;

pub use padded::{PADDING_BYTES, Padded};
