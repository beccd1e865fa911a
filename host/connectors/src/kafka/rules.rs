//! Which messages a sink's topic accepts, and how long it keeps them, according to its settings.

use std::ops::RangeInclusive;

use super::admin::Settings;

/// librdkafka's own default, for a topic whose settings this user may not read.
const MESSAGE_BYTES_USUAL: usize = 1_000_000;
/// The most that librdkafka can be set to.
const MESSAGE_BYTES_MAX: usize = 1_000_000_000;
/// Kafka's default of seven days, for a topic whose settings this user may not read.
const RETENTION_USUAL_MILLIS: i64 = 7 * 24 * 3_600_000;

pub struct Rules {
    pub message_bytes_max: usize,
    pub needs_key: bool,
    pub millis_from_now: RangeInclusive<i64>,
    /// How long after a message's timestamp the broker deletes it. `None` if deletion does not depend on that
    /// timestamp.
    pub retention_millis: Option<i64>,
    /// Whether these are Kafka's defaults, since the topic's settings cannot be read.
    pub is_assumed: bool,
}

impl Rules {
    /// `client_limit` is the property `message.max.bytes`.
    pub fn new(settings: Option<&Settings>, client_limit: Option<&str>) -> Self {
        let setting = |name| settings?.get(name).map(String::as_str);
        let limits = setting("max.message.bytes").into_iter().chain(client_limit);
        let takes_our_times = setting("message.timestamp.type") != Some("LogAppendTime");
        let millis = |name| setting(name).filter(|_| takes_our_times).and_then(|millis| millis.parse::<i64>().ok());
        let distance =
            |name| millis(name).or_else(|| millis("message.timestamp.difference.max.ms")).unwrap_or(i64::MAX);
        let policy = setting("cleanup.policy").unwrap_or("delete");
        let retention = if settings.is_some() { millis("retention.ms") } else { Some(RETENTION_USUAL_MILLIS) };
        Self {
            message_bytes_max: limits.flat_map(str::parse).min().unwrap_or(MESSAGE_BYTES_USUAL).min(MESSAGE_BYTES_MAX),
            needs_key: policy.contains("compact"),
            millis_from_now: -distance("message.timestamp.before.max.ms")..=distance("message.timestamp.after.max.ms"),
            retention_millis: retention.filter(|millis| *millis >= 0 && policy.contains("delete")),
            is_assumed: settings.is_none(),
        }
    }
}
