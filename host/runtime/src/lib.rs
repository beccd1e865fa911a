//! The heart of Tidemill: steps, time, the state cache, timers and checkpoints.
//!
//! It names no sandbox, state store or connector. Those come in through the traits in [`guest`],
//! [`state`] and [`connector`]. `docs/architecture.md` is the guided tour.

pub mod checkpoint;
pub mod cluster;
pub mod config;
pub mod connector;
pub mod error;
#[cfg(test)]
mod fuzz;
pub mod graph;
pub mod guest;
mod intake;
pub mod job;
mod json;
pub mod limits;
pub mod meters;
pub mod plan;
mod record;
pub mod saved;
mod small;
pub mod state;
mod step;
pub mod time;
mod upgrade;

pub use error::{Error, Result};
pub use json::find_path;
pub use step::{Cursor, Item, Page};
