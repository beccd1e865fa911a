//! What lets several hosts share a job. Nothing here knows how they find each other.
//!
//! A pipeline is cut into *stages* wherever records must move to another key's task. A *task* has
//! one job for each stage, with state and checkpoints of its own. Between two stages is a *relay*:
//! a sink of the one and a source of the other, joined by a log with a partition for each task.

mod bookmark;
mod inbound;
mod outbound;
mod parcel;
mod spool;
mod stages;
mod steering;

pub use bookmark::received;
pub use inbound::RelaySource;
pub use outbound::{Mailbox, Post, RelaySink};
pub use parcel::Relayed;
pub(crate) use parcel::{Carried, Staged};
pub use stages::{Edge, Stages};
pub use steering::{Steer, Steering};

/// One of a cluster's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub number: u32,
    pub count: u32,
}

/// Where Java's Kafka client puts a key, so that a topic's partitions and a relay's agree.
pub fn place_of(key: &[u8], partitions: u32) -> u32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % partitions
}
