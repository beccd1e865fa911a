//! Creates a cluster's internal topics, and works out their settings and the largest record that fits them.

use tidemill_core::Result;
use tidemill_core::connector::Outages;
use tidemill_core::limits::{Caps, size};

use crate::broker::{TopicAdmin, TopicSettings, TopicSpec};
use crate::spec::ClusterSpec;

/// Room for the largest record's key, and for the other records in the same shuffle message.
const SHUFFLE_MESSAGE_SPARE_BYTES: usize = 2 << 20;
/// Kafka frees disk space one whole segment at a time.
const SEGMENT_BYTES_MIN: usize = 64 << 20;
/// About Kafka's default, which no broker's policy is likely to refuse.
const MESSAGE_BYTES_USUAL: usize = 1 << 20;
const MESSAGE_BYTES: &str = "max.message.bytes";

/// Sets up a cluster's task topic and its repartition topics, retrying during an outage.
pub struct InternalTopics<'a> {
    admin: &'a dyn TopicAdmin,
    caps: Caps,
    outages: &'a Outages,
}

impl<'a> InternalTopics<'a> {
    pub fn new(admin: &'a dyn TopicAdmin, caps: Caps, outages: &'a Outages) -> Self {
        Self { admin, caps, outages }
    }

    pub fn admin(&self) -> &dyn TopicAdmin {
        self.admin
    }

    /// Fails if the brokers would not create the topics. Returns the largest shuffle message that they would allow.
    pub fn validate(&self, spec: &ClusterSpec) -> Result<Option<usize>> {
        let defaults = [TopicSettings::new()];
        self.outages.retry(|| self.admin.validate(&spec.task_topic(), &topic_spec(spec, &defaults)))?;
        if spec.layout.shuffles.is_empty() {
            return Ok(None);
        }
        let choices = shuffle_settings(shuffle_message_bytes(self.caps));
        let allowed =
            self.outages.retry(|| self.admin.validate(&spec.shuffle_topic(0), &topic_spec(spec, &choices)))?;
        Ok(Some(message_bytes_in(allowed)))
    }

    pub fn create(&self, spec: &ClusterSpec) -> Result<()> {
        let choices = shuffle_settings(spec.message_bytes_max.unwrap_or(shuffle_message_bytes(self.caps)));
        for index in 0..spec.layout.shuffles.len() {
            self.outages.retry(|| self.admin.create(&spec.shuffle_topic(index), &topic_spec(spec, &choices)))?;
        }
        self.outages.retry(|| self.admin.create(&spec.task_topic(), &topic_spec(spec, &[TopicSettings::new()])))
    }

    /// The largest message that the repartition topics take now, or the spec's if their settings cannot be read.
    pub fn find_message_bytes_max(&self, spec: &ClusterSpec) -> Result<Option<usize>> {
        let of_topic = |index| self.outages.retry(|| self.admin.settings(&spec.shuffle_topic(index)));
        let described = (0..spec.layout.shuffles.len()).map(of_topic).collect::<Result<Vec<_>>>()?;
        let bytes = described.iter().flatten().map(message_bytes_in).min().or(spec.message_bytes_max);
        if let Some(bytes) = bytes.filter(|bytes| *bytes < shuffle_message_bytes(self.caps)) {
            tracing::info!(
                "the repartition topics take messages of up to {}, so records and values on their way there are \
                 limited to {}",
                size(bytes),
                size(record_bytes_within(bytes))
            );
        }
        Ok(bytes)
    }
}

fn topic_spec<'a>(spec: &ClusterSpec, choices: &'a [TopicSettings]) -> TopicSpec<'a> {
    TopicSpec { partitions: spec.tasks, replicas: spec.replicas, choices }
}

/// The largest shuffle message that a job with these limits produces.
pub fn shuffle_message_bytes(caps: Caps) -> usize {
    caps.record_bytes.max(caps.value_bytes) + SHUFFLE_MESSAGE_SPARE_BYTES
}

/// The largest record whose shuffle message fits in `message_bytes`.
pub fn record_bytes_within(message_bytes: usize) -> usize {
    let spare = SHUFFLE_MESSAGE_SPARE_BYTES.min(message_bytes / 4);
    (message_bytes - spare).max(Caps::LEAST.record_bytes)
}

fn message_bytes_in(settings: &TopicSettings) -> usize {
    settings.get(MESSAGE_BYTES).and_then(|bytes| bytes.parse().ok()).unwrap_or(MESSAGE_BYTES_USUAL)
}

/// The settings to try for a repartition topic, the best first.
///
/// Hosted brokers cap the message size, often at a power of two, and may not let the segment size be set.
fn shuffle_settings(message_bytes: usize) -> Vec<TopicSettings> {
    let powers = (MESSAGE_BYTES_USUAL.ilog2()..=(message_bytes - 1).ilog2()).rev().map(|power| 1 << power);
    let sizes = [message_bytes].into_iter().chain(powers).map(Some).chain([None]);
    let segment_bytes = SEGMENT_BYTES_MIN.max(2 * message_bytes);
    let choice = |message_bytes: Option<usize>, segment_bytes: Option<usize>| {
        // Retention is off, because only the topic's reader knows when a message is no longer needed.
        let needed = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
        let sizes = [(MESSAGE_BYTES, message_bytes), ("segment.bytes", segment_bytes)];
        let sizes = sizes.into_iter().filter_map(|(name, bytes)| Some((name.into(), bytes?.to_string())));
        needed.into_iter().map(|(name, value)| (name.into(), value.into())).chain(sizes).collect()
    };
    sizes.flat_map(|size| [choice(size, Some(segment_bytes)), choice(size, None)]).collect()
}
