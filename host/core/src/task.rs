//! A cluster divides a job into tasks, and assigns each key to one task.

/// One of a cluster's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub number: u32,
    pub count: u32,
}

/// The partition that Java's Kafka client picks for a key. Using it keeps the shuffle's partitions aligned with a
/// topic's.
pub fn place_of(key: &[u8], partitions: u32) -> u32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % partitions
}
