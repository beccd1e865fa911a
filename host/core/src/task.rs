//! A cluster shares a job out as tasks, and each key belongs to one of them.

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
