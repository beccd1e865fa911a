//! Computes a job's results, one step at a time. It starts no thread, and opens no file or connection.
//!
//! A [`step`] takes a batch of [`input`] through each [`operator`] of the [`graph`]. Operators read
//! and write the [`state`] cache. `docs/architecture.md` follows a record all the way.

pub mod graph;
pub mod input;
pub mod metrics;
pub mod operator;
pub mod replay;
mod slices;
pub mod state;
pub mod step;
