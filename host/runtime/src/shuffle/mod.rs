//! Moves records between the hosts that share a job. Knows nothing of how hosts find each other.
//!
//! A pipeline is split into *stages* wherever records must move to the task that owns their key. A *task* has one job
//! for each stage, and each job has its own state and checkpoints. Between two stages is a *shuffle*: a sink of the
//! earlier stage and a source of the later one, joined by a log with a partition for each task.

mod bookmark;
mod bundler;
mod inbound;
mod message;
mod outbound;
mod spool;
mod stages;

pub use bookmark::received;
pub use bundler::Bundler;
pub use inbound::{ParkedTasks, ShuffleSource};
pub use outbound::ShuffleSink;
pub use stages::{Edge, Stages};
