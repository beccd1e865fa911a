//! The types and calls of `wit/operator.wit`. In Wasm they are its bindings, and elsewhere those of [`crate::native`].

#[cfg(target_family = "wasm")]
mod wasm;

#[cfg(target_family = "wasm")]
pub use wasm::*;

#[cfg(not(target_family = "wasm"))]
pub use crate::native::{calls::*, types::*};
