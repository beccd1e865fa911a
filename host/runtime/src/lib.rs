//! Runs one job: reads its sources, drives its steps, commits its checkpoints and upgrades its state.
//!
//! It names no sandbox, state store or connector, since those come in through traits. Start at [`job`].

mod committer;
pub mod job;
pub mod metrics;
pub mod runtime_control;
pub mod saved;
pub mod shuffle;
mod source_reader;
pub mod upgrade;

/// Users turn these debug lines on by this name, in `TIDEMILL_LOG`.
const LOG_TARGET: &str = "tidemill_engine";
