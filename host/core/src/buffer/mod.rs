//! Byte strings that are quick to copy and compare when they are short, as most keys and values are.

mod padded;
mod small;

pub use padded::{PADDING_BYTES, Padded};
pub use small::Small;
