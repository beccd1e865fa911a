//! What lets several hosts share a job. Nothing here knows how they find each other.
//!
//! A pipeline is cut into *stages* wherever records must move to another key's task. A *task* has
//! one job for each stage, with state and checkpoints of its own. Between two stages is a *relay*:
//! a sink of the one and a source of the other, joined by a log with a partition for each task.

mod bookmark;
mod inbound;
mod message;
mod outbound;
mod spool;
mod stages;

pub use bookmark::received;
pub use inbound::ShuffleSource;
pub use outbound::ShuffleSink;
pub use stages::{Edge, Stages};
