//! Works out the settings to ask for in a repartition topic, and how large a record can go through one.

use tidemill_connectors::kafka::Settings;
use tidemill_core::limits::Caps;

/// For the records that share a parcel with the largest, and for that one's key.
const SHUFFLE_MESSAGE_SPARE_BYTES: usize = 2 << 20;
/// Room comes back a segment at a time.
const SEGMENT_BYTES_MIN: usize = 64 << 20;
/// About Kafka's default, which no broker's policy is likely to refuse.
const MESSAGE_BYTES_USUAL: usize = 1 << 20;
const MESSAGE_BYTES: &str = "max.message.bytes";

/// The largest parcel that a job with these limits makes.
pub fn shuffle_message_bytes(caps: Caps) -> usize {
    caps.record_bytes.max(caps.value_bytes) + SHUFFLE_MESSAGE_SPARE_BYTES
}

/// The largest record whose parcel fits a message.
pub fn record_bytes_within(message_bytes: usize) -> usize {
    let spare = SHUFFLE_MESSAGE_SPARE_BYTES.min(message_bytes / 4);
    (message_bytes - spare).max(Caps::LEAST.record_bytes)
}

pub fn message_bytes_in(settings: &Settings) -> usize {
    settings.get(MESSAGE_BYTES).and_then(|bytes| bytes.parse().ok()).unwrap_or(MESSAGE_BYTES_USUAL)
}

/// The best first. Hosted brokers cap the size of messages, often at a power of two, and may fix that of segments.
pub fn shuffle_settings(message_bytes: usize) -> Vec<Settings> {
    let powers = (MESSAGE_BYTES_USUAL.ilog2()..=(message_bytes - 1).ilog2()).rev().map(|power| 1 << power);
    let sizes = [message_bytes].into_iter().chain(powers).map(Some).chain([None]);
    let segment_bytes = SEGMENT_BYTES_MIN.max(2 * message_bytes);
    let choice = |message_bytes: Option<usize>, segment_bytes: Option<usize>| {
        // Only its reader knows when a message is no longer needed.
        let needed = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
        let sizes = [(MESSAGE_BYTES, message_bytes), ("segment.bytes", segment_bytes)];
        let sizes = sizes.into_iter().filter_map(|(name, bytes)| Some((name.into(), bytes?.to_string())));
        needed.into_iter().map(|(name, value)| (name.into(), value.into())).chain(sizes).collect()
    };
    sizes.flat_map(|size| [choice(size, Some(segment_bytes)), choice(size, None)]).collect()
}
