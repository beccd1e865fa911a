//! Decides how much is fetched and kept ahead, from a source's share of the memory budget.

use super::super::admin::Settings;

/// How much larger fetched data is in memory. A broker counts compressed bytes, and librdkafka adds a few hundred bytes
/// to each message that it unpacks.
const EXPANSION: usize = 8;
/// A broker sends whole batches however little is asked for, and writers commonly fill them up to this.
const BATCH_BYTES_USUAL: usize = 1 << 20;
/// With no more partitions than this, a pool would save less memory than its own thread and buffers take.
const UNPOOLED_PARTITIONS_MIN: usize = 4;
/// librdkafka's rough overhead for each message.
const MESSAGE_OVERHEAD_BYTES: usize = 256;
const FETCH_BYTES_MIN: usize = 16 << 10;
/// librdkafka's default, which keeps a link busy.
const FETCH_BYTES_MAX: usize = 1_000_000;
const TASK_BYTES_MIN: usize = 256 << 10;
const QUEUE_BYTES_MIN: usize = 64 << 10;
const QUEUE_BYTES_MAX: usize = 4 << 20;
/// With less, a large batch would be fetched too many times over.
const INBOX_BYTES_MIN: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    /// What one partition may add to a fetch, compressed.
    pub fetch_bytes: usize,
    /// What a whole fetch may take, unless a queue is larger. A larger message still comes.
    pub response_bytes: usize,
    /// How many bytes of values a librdkafka queue holds before fetching for it stops.
    pub queue_bytes: usize,
    /// How much a pool buffers for a partition before pausing it. `None` if each partition has its own queue.
    pub inbox_bytes: Option<usize>,
}

impl Sizes {
    pub fn new(read_ahead_bytes: usize, partitions: usize) -> Self {
        let share = read_ahead_bytes / partitions.max(1);
        let fetch_bytes = (share / EXPANSION).clamp(FETCH_BYTES_MIN, FETCH_BYTES_MAX);
        // A queue holds at least one unpacked batch, so partitions get their own queues only if each one's share fits a
        // batch.
        if partitions <= UNPOOLED_PARTITIONS_MIN || share >= BATCH_BYTES_USUAL {
            return Self {
                fetch_bytes,
                response_bytes: fetch_bytes,
                queue_bytes: (share / 2).clamp(QUEUE_BYTES_MIN, QUEUE_BYTES_MAX),
                inbox_bytes: None,
            };
        }
        let queue_bytes = (read_ahead_bytes / EXPANSION).clamp(QUEUE_BYTES_MIN, FETCH_BYTES_MAX);
        Self {
            fetch_bytes,
            response_bytes: fetch_bytes,
            queue_bytes,
            inbox_bytes: Some((share / 2).max(INBOX_BYTES_MIN)),
        }
    }

    /// For a task of a cluster, whose host fetches for all its tasks through one consumer. Each partition has its own
    /// queue, since a pool cannot tell which partition an error is about, and would fail every task.
    ///
    /// The host's first task fixes the sizes for all that follow, so they stay within a narrow range.
    pub fn of_task(read_ahead_bytes: usize, partitions: usize) -> Self {
        let share = read_ahead_bytes / partitions.max(1);
        let bounded = |bytes: usize| bytes.clamp(TASK_BYTES_MIN, FETCH_BYTES_MAX);
        let fetch_bytes = bounded(share / EXPANSION);
        Self { fetch_bytes, response_bytes: FETCH_BYTES_MAX, queue_bytes: bounded(share / 2), inbox_bytes: None }
    }

    pub fn properties(&self) -> [(&'static str, String); 4] {
        [
            ("max.partition.fetch.bytes", self.fetch_bytes.to_string()),
            ("queued.max.messages.kbytes", (self.queue_bytes >> 10).to_string()),
            ("queued.min.messages", (self.queue_bytes / MESSAGE_OVERHEAD_BYTES).to_string()),
            // librdkafka derives `fetch.max.bytes` from this.
            ("message.max.bytes", self.response_bytes.to_string()),
        ]
    }
}

/// How long a broker may hold a fetch. A partition whose queue has drained waits this long to join the next one.
pub fn wait_millis(topic: Option<&Settings>) -> u32 {
    // Older brokers abandon a read from tiered storage when the fetch's wait is over, and restart it with the next
    // fetch. Brokers that know `remote.log.copy.disable` (Kafka 3.9 and later) have a separate timeout for it.
    let reads_remotely_within_wait = topic.is_some_and(|topic| {
        topic.get("remote.storage.enable").is_some_and(|value| value == "true")
            && !topic.contains_key("remote.log.copy.disable")
    });
    if reads_remotely_within_wait { 500 } else { 25 }
}

#[cfg(test)]
mod tests {
    use tidemill_core::limits::Budget;

    use super::*;

    #[test]
    fn what_librdkafka_unpacks_follows_the_budget_and_not_the_partition_count() {
        for memory_bytes in [16 << 20, 256 << 20, 8 << 30] {
            let read_ahead_bytes = Budget::split(memory_bytes).read_ahead_bytes;
            for partitions in [1, 4, 5, 30, 200, 10_000] {
                let sizes = Sizes::new(read_ahead_bytes, partitions);
                let queues = if sizes.inbox_bytes.is_some() { 1 } else { partitions };
                assert!(queues <= (read_ahead_bytes / BATCH_BYTES_USUAL).max(UNPOOLED_PARTITIONS_MIN), "{sizes:?}");
                assert!(queues * sizes.queue_bytes <= read_ahead_bytes, "{sizes:?}");
                assert!(
                    queues * sizes.fetch_bytes * EXPANSION <= read_ahead_bytes.max(queues * (128 << 10)),
                    "{sizes:?}"
                );
            }
        }
    }

    #[test]
    fn only_a_broker_that_needs_it_gets_a_long_wait_for_tiered_storage() {
        let wait = |settings: &[(&str, &str)]| {
            wait_millis(Some(&settings.iter().map(|&(name, value)| (name.into(), value.into())).collect()))
        };
        assert_eq!(wait(&[("remote.storage.enable", "true")]), 500);
        assert_eq!(wait(&[("remote.storage.enable", "true"), ("remote.log.copy.disable", "false")]), 25);
        assert_eq!(wait(&[("remote.storage.enable", "false")]), 25);
    }
}
