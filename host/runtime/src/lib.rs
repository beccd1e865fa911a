//! Runs one job: reads its sources, drives its steps, commits its checkpoints and upgrades its state.
//!
//! This crate names no sandbox, state store or connector. Those come in through traits. Start reading at [`job`].

mod committer;
pub mod job;
pub mod metrics;
mod rejected;
pub mod runtime_control;
pub mod saved;
pub mod shuffle;
mod source_reader;
mod staging;
pub mod upgrade;
mod uploads;

/// The name by which users turn on this crate's debug lines, in `TIDEMILL_LOG`.
const LOG_TARGET: &str = "tidemill_engine";
