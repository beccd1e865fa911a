//! Collects librdkafka's callbacks for one client, and classifies its errors.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, TopicPartitionList};
use tidemill_core::Error;

use super::client::{Consumer, Topic};
use super::membership::Change;

thread_local! {
    static END_OFFSET: Cell<Option<u64>> = const { Cell::new(None) };
}

/// A partition's end offset. Call it just after this thread's poll has returned `PartitionEOF`.
///
/// `rdkafka` leaves the offset out of that error. But it first passes librdkafka's message to the context, and the
/// offset is parsed from there.
pub fn take_end_offset() -> Option<u64> {
    END_OFFSET.take()
}

fn end_offset_in(words: &str) -> Option<u64> {
    let (_, rest) = words.split_once("end of partition at offset ")?;
    rest.split(' ').next()?.parse().ok()
}

pub struct Context {
    pub topic: Topic,
    /// The last error that librdkafka reported. A call that fails because of it only says "timed out".
    last_error: Mutex<Option<(Code, String)>>,
    /// librdkafka reports this once, at an unpredictable time. It affects only requests about the group.
    pub is_group_denied: AtomicBool,
    /// Why a message was not delivered, if one was not.
    pub undelivered: Mutex<Option<KafkaError>>,
    /// Called on each rebalance. Set only for a member of a group.
    pub on_change: OnceLock<Box<dyn Fn(Change) + Send + Sync>>,
}

impl Context {
    pub fn new(topic: Topic) -> Self {
        Self {
            topic,
            last_error: Mutex::default(),
            is_group_denied: false.into(),
            undelivered: Mutex::default(),
            on_change: OnceLock::new(),
        }
    }

    /// Call after a successful request, so that an old error is not blamed for a later failure.
    pub fn clear_last_error(&self) {
        *self.last_error.lock() = None;
    }

    /// Classifies an error by whether a retry could help.
    pub fn failure(&self, error: &KafkaError) -> Error {
        let last_error = self.last_error.lock().take();
        let place = self.topic.place();
        if let Some(failure) = self.topic.login_failure() {
            return failure;
        }
        let codes = [error.rdkafka_error_code(), last_error.as_ref().map(|(code, _)| *code)];
        let said = last_error.as_ref().map_or(String::new(), |(_, why)| why.clone());
        let cause =
            last_error.map_or(self.topic.explain(error), |(_, why)| format!("{}: {why}", self.topic.explain(error)));
        // A connection that breaks during a login is reported as a failed login.
        let was_cut_off =
            ["Local: Broker", "Local: Timed out", "Disconnected"].iter().any(|words| said.contains(words));
        let way_out = |code| match code {
            Code::Authentication if was_cut_off => None,
            Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
                Some("check the `sasl` settings in `properties`")
            }
            Code::SSL if said.contains("certificate verify failed") || said.contains("alert") => {
                Some("check the `ssl` settings in `properties`")
            }
            Code::TopicAuthorizationFailed => Some(
                "grant this user Read on a source's topic, and Write on a sink's, with Read too if it is exactly once",
            ),
            Code::GroupAuthorizationFailed => Some("grant this user Read on the group"),
            Code::TransactionalIdAuthorizationFailed => {
                Some("grant this user Write on the transactional id, which is the sink's `group`")
            }
            Code::ClusterAuthorizationFailed => {
                Some("grant this user Write on the topic, and before Kafka 2.8 IdempotentWrite on the cluster")
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                Some("raise the topic's `max.message.bytes`, and run again")
            }
            Code::InvalidRecord | Code::InvalidTimestamp => Some(
                "a compacted topic needs keys, and a topic may limit the times of its messages; change its settings, \
                 and run again",
            ),
            Code::InvalidSessionTimeout => Some(
                "set `failover_after` under [cluster] within the broker's `group.min.session.timeout.ms` and maximum",
            ),
            Code::InvalidTransactionTimeout => Some("lower `transaction.timeout.ms` in `properties`"),
            _ => None,
        };
        match codes.into_iter().flatten().find_map(way_out) {
            Some(way_out) => Error::io(place, format!("{cause}; {way_out}")),
            None => Error::unavailable(place, cause),
        }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // Log only when debugging. Failures also arrive as errors, and consumers and producers each warn about the
        // other's properties.
        if self.topic.properties.contains_key("debug") {
            tracing::info!("librdkafka {level:?} {facility}: {:?}", self.topic.redact(message));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            None | Some(Code::AllBrokersDown) => {}
            Some(Code::PartitionEOF) => END_OFFSET.set(end_offset_in(reason)),
            Some(Code::GroupAuthorizationFailed) => self.is_group_denied.store(true, Relaxed),
            Some(code) => *self.last_error.lock() = Some((code, self.topic.redact(reason))),
        }
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        let tasks = |list: &TopicPartitionList| list.elements().iter().map(|found| found.partition() as u32).collect();
        let change = match rebalance {
            Rebalance::Assign(list) => Change::Assigned(tasks(list)),
            Rebalance::Revoke(list) if !consumer.assignment_lost() => Change::Revoked(tasks(list)),
            Rebalance::Revoke(_) | Rebalance::Error(_) => Change::Lost,
        };
        self.on_change.get().inspect(|on_change| on_change(change));
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.undelivered.lock().get_or_insert_with(|| error.clone());
        }
    }
}
