//! What all of a topic's clients share: their properties, their log, and what their errors mean.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use tidemill_engine::{Error, Result};

use super::membership::Change;

/// For one request. A broker that takes longer counts as unavailable, and is asked again.
pub const REQUEST_WAIT: Duration = Duration::from_secs(5);

/// Properties that Tidemill's promises rest on, and the setting to use in place of each, if any.
const RESERVED: [(&str, &str); 17] = [
    ("bootstrap.servers", "brokers"),
    ("metadata.broker.list", "brokers"),
    ("group.id", "group"),
    ("auto.offset.reset", "start"),
    ("isolation.level", ""),
    ("enable.auto.commit", ""),
    ("auto.commit.enable", ""),
    ("enable.partition.eof", ""),
    ("enable.idempotence", ""),
    ("acks", ""),
    ("request.required.acks", ""),
    ("message.timeout.ms", ""),
    ("delivery.timeout.ms", ""),
    ("delivery.report.only.error", ""),
    ("queue.buffering.max.messages", ""),
    ("queue.buffering.max.kbytes", ""),
    ("transactional.id", "group"),
];

/// Whether some text has the name of a property whose value must never be shown.
pub fn names_secret(text: &str) -> bool {
    ["password", "secret", "key.pem", "oauthbearer.config", "jaas"].iter().any(|word| text.contains(word))
}

pub type Consumer = BaseConsumer<Context>;

/// Has no `Debug`, since properties hold secrets.
#[derive(Clone)]
pub struct Topic {
    brokers: String,
    pub name: Arc<str>,
    pub(super) properties: BTreeMap<String, String>,
}

impl Topic {
    pub fn new(brokers: &str, name: &str, properties: BTreeMap<String, String>) -> Result<Self, String> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..=249).contains(&name.len()) || !name.chars().all(is_legal) {
            return Err("a topic's name is 1 to 249 letters, digits, `.`, `_` or `-`".into());
        }
        if brokers.trim().is_empty() || brokers.contains('@') {
            return Err("`brokers` is a list such as \"a:9092,b:9092\"; a user and password go in `properties`".into());
        }
        // librdkafka also takes a topic's properties with a prefix.
        let is_given = |key: &str| properties.keys().any(|given| given.strip_prefix("topic.").unwrap_or(given) == key);
        if let Some((key, setting)) = RESERVED.iter().find(|(key, _)| is_given(key)) {
            let way_out =
                if setting.is_empty() { "leave it out".into() } else { format!("use the setting `{setting}`") };
            return Err(format!("Tidemill sets `{key}` itself, to keep its guarantees; {way_out}"));
        }
        let topic = Self { brokers: brokers.into(), name: name.into(), properties };
        topic.config(&[]).create_native_config().map_err(|error| topic.explain(&error))?;
        Ok(topic)
    }

    /// Another topic on the same brokers, reached in the same way.
    #[must_use]
    pub fn sibling(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// As checkpoints have it.
    pub fn partition_name(&self, partition: i32) -> String {
        format!("{}:{partition}", self.name)
    }

    pub fn place(&self) -> String {
        format!("topic {} at {}", self.name, self.brokers)
    }

    /// The user's properties override `defaults`.
    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "tidemill")
            .set("reconnect.backoff.max.ms", "2000");
        for (key, value) in
            defaults.iter().copied().chain(self.properties.iter().map(|(key, value)| (&**key, &**value)))
        {
            config.set(key, value);
        }
        let is_debugging = self.properties.contains_key("debug");
        config.set_log_level(if is_debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning });
        config
    }

    pub(super) fn client<T: FromClientConfigAndContext<Context>>(&self, defaults: &[(&str, &str)]) -> Result<T> {
        let context = Context {
            topic: self.clone(),
            trouble: Mutex::default(),
            undelivered: Mutex::default(),
            on_change: OnceLock::new(),
        };
        self.config(defaults)
            .create_with_context(context)
            .map_err(|error| Error::io(self.place(), self.explain(&error)))
    }

    fn explain(&self, error: &KafkaError) -> String {
        self.redact(&match error {
            // Its own words repeat the value.
            KafkaError::ClientConfig(_, why, key, _) => format!("property `{key}`: {why}"),
            error => error.to_string(),
        })
    }

    fn redact(&self, text: &str) -> String {
        let secrets = self.properties.iter().filter(|(key, value)| names_secret(key) && !value.is_empty());
        secrets.fold(text.into(), |text, (_, secret)| text.replace(secret, "(hidden)"))
    }
}

pub struct Context {
    pub topic: Topic,
    /// The last thing that librdkafka said was wrong. A call that fails for it only says "timed out".
    trouble: Mutex<Option<(Code, String)>>,
    /// Why a message was not delivered, if one was not.
    pub undelivered: Mutex<Option<KafkaError>>,
    /// For a member of a group.
    pub on_change: OnceLock<Box<dyn Fn(Change) + Send + Sync>>,
}

impl Context {
    /// Sorts an error by whether trying again could help.
    pub fn failure(&self, error: &KafkaError) -> Error {
        let (trouble, place) = (self.trouble.lock().take(), self.topic.place());
        let codes = [error.rdkafka_error_code(), trouble.as_ref().map(|(code, _)| *code)];
        let said = trouble.as_ref().map_or(String::new(), |(_, why)| why.clone());
        let cause =
            trouble.map_or(self.topic.explain(error), |(_, why)| format!("{}: {why}", self.topic.explain(error)));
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
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed => {
                Some("grant this user access to the topic, and to the `group` as a group and a transactional id")
            }
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                Some("raise the topic's `max.message.bytes`, and run again")
            }
            Code::InvalidRecord | Code::InvalidTimestamp => Some(
                "a compacted topic needs keys, and a topic may limit the times of its messages; change its settings, and run again",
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
        // Failures also come as errors, and each client is told of properties that are the other kind's.
        if self.topic.properties.contains_key("debug") {
            tracing::info!("librdkafka {level:?} {facility}: {:?}", self.topic.redact(message));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            None | Some(Code::PartitionEOF | Code::AllBrokersDown) => {}
            Some(code) => *self.trouble.lock() = Some((code, self.topic.redact(reason))),
        }
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        let tasks = |list: &TopicPartitionList| list.elements().iter().map(|found| found.partition() as u32).collect();
        let change = match rebalance {
            Rebalance::Assign(list) => Change::Given(tasks(list)),
            Rebalance::Revoke(list) if !consumer.assignment_lost() => Change::Taken(tasks(list)),
            Rebalance::Revoke(_) | Rebalance::Error(_) => Change::Expelled,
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

/// Looks up to `tries` times, with growing pauses, for what a broker may be slow to show.
pub fn looks<T>(tries: u64, mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let mut answers = (0..tries).map(|tried| {
        std::thread::sleep(Duration::from_millis(tried * 50));
        look()
    });
    answers.find_map(Result::transpose).transpose()
}

/// Makes a request, and on failure gathers what librdkafka has to say about it.
pub fn ask<T>(consumer: &Consumer, request: impl FnOnce(&Consumer) -> KafkaResult<T>) -> Result<T> {
    let answer = request(consumer);
    // Partitions have their own queues, so only errors and log lines wait here.
    (0..100).for_each(|_| drop(consumer.poll(Duration::ZERO)));
    let context = consumer.context();
    answer.inspect(|_| *context.trouble.lock() = None).map_err(|error| context.failure(&error))
}

/// `None` if there is no such topic.
pub fn count_partitions(consumer: &Consumer) -> Result<Option<i32>> {
    ask(consumer, |consumer| {
        let metadata = consumer.fetch_metadata(Some(&consumer.context().topic.name), REQUEST_WAIT)?;
        let topic = metadata.topics().first().ok_or(KafkaError::MetadataFetch(Code::LeaderNotAvailable))?;
        match topic.error().map(Code::from) {
            None => Ok(Some(topic.partitions().len() as i32)),
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
            Some(code) => Err(KafkaError::MetadataFetch(code)),
        }
    })
}

pub fn no_such_topic(topic: &Topic) -> Error {
    Error::Refused(format!("{} does not exist; create it, or correct the `topic`", topic.place()))
}

/// The offsets that `at` stands for in some partitions: an end, or a time. `None` if no record is that late.
pub fn find_offsets(consumer: &Consumer, partitions: &[i32], at: Offset) -> Result<Vec<Option<u64>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    ask(consumer, |consumer| {
        let list = offset_list(&consumer.context().topic, partitions.iter().map(|&partition| (partition, at)));
        let found = consumer.offsets_for_times(list, REQUEST_WAIT)?;
        found.elements().iter().map(|found| found.error().map(|()| plain(found.offset()))).collect()
    })
}

pub fn plain(offset: Offset) -> Option<u64> {
    if let Offset::Offset(offset) = offset { offset.try_into().ok() } else { None }
}

pub fn offset_list(topic: &Topic, offsets: impl IntoIterator<Item = (i32, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(&topic.name, partition, offset).expect("no offset is negative");
    }
    list
}
