//! Turns a source's bytes into records with times and keys, and describes the batches that steps take.

mod batch;
mod decode;
#[cfg(test)]
mod fuzz;
mod time_formats;
mod timestamp;

pub use batch::{Batch, PartitionEvent, PartitionId, PartitionProgress, Replay, Target, Tick};
pub use decode::{Chunk, Decoder};
pub use timestamp::parse_time;
