//! A topic with the properties that all of its clients share, and the requests that any of them may make.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use crossbeam_channel::{Receiver, bounded};
use rdkafka::admin::AdminClient;
use rdkafka::client::NativeClient;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, Producer as _};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tidemill_core::{Error, Result};

use super::context::Context;
use super::native;
use super::oauth::{self, Login};

/// The timeout of one request. A broker that takes longer counts as unavailable, and the request is retried.
pub const REQUEST_WAIT: Duration = Duration::from_secs(5);

/// Properties that Tidemill's guarantees depend on, so users may not set them. Each comes with the setting to use
/// instead, if any.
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
    ["password", "passphrase", "secret", "key.pem", "oauthbearer.config", "jaas"].iter().any(|word| text.contains(word))
}

pub type Consumer = BaseConsumer<Context>;

/// A consumer, a producer or an admin client.
pub trait AnyClient: Send + Sync + 'static {
    fn native(&self) -> &NativeClient;
}

impl AnyClient for Consumer {
    fn native(&self) -> &NativeClient {
        self.client().native_client()
    }
}

impl AnyClient for BaseProducer<Context> {
    fn native(&self) -> &NativeClient {
        self.client().native_client()
    }
}

impl AnyClient for AdminClient<Context> {
    fn native(&self) -> &NativeClient {
        self.inner().native_client()
    }
}

pub fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Has no `Debug`, since properties hold secrets.
#[derive(Clone)]
pub struct Topic {
    brokers: String,
    pub name: Arc<str>,
    pub(super) properties: BTreeMap<String, String>,
    login: Option<Arc<Login>>,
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
        let login = Login::of(&properties)?;
        let topic = Self { brokers: brokers.into(), name: name.into(), properties, login };
        topic.config(&[]).create_native_config().map_err(|error| topic.explain(&error))?;
        Ok(topic)
    }

    /// Another topic on the same brokers, reached in the same way.
    #[must_use]
    pub fn sibling(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// The partition's name in checkpoints.
    pub fn partition_name(&self, partition: i32) -> String {
        format!("{}:{partition}", self.name)
    }

    pub fn place(&self) -> String {
        format!("topic {} at {}", self.name, self.brokers)
    }

    /// Equal for two topics exactly when one client can serve both. It holds secrets, so it must never be shown.
    pub(super) fn identity(&self) -> String {
        format!("{:?}", (&self.brokers, &self.name, &self.properties))
    }

    /// The user's properties override `defaults`.
    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("client.id", "tidemill")
            .set("reconnect.backoff.max.ms", "2000");
        let given = self.properties.iter().map(|(key, value)| (&**key, &**value));
        for (key, value) in defaults.iter().copied().chain(given.filter(|(key, _)| !oauth::PROPERTIES.contains(key))) {
            config.set(key, value);
        }
        let is_debugging = self.properties.contains_key("debug");
        config.set_log_level(if is_debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Warning });
        config
    }

    pub(super) fn client<T>(&self, defaults: &[(&str, &str)]) -> Result<Arc<T>>
    where
        T: FromClientConfigAndContext<Context> + AnyClient,
    {
        self.log_in(self.create_client(defaults)?)
    }

    /// A consumer, and a channel that gets a message when its queue stops being empty. Wait on that and not in `poll`,
    /// which rounds its wait down to whole milliseconds and spins for the rest.
    pub(super) fn notifying_consumer(&self, defaults: &[(&str, &str)]) -> Result<(Arc<Consumer>, Receiver<()>)> {
        let (notify, notified) = bounded(1);
        let mut consumer: Consumer = self.create_client(defaults)?;
        consumer.set_nonempty_callback(move || _ = notify.try_send(()));
        Ok((self.log_in(consumer)?, notified))
    }

    fn create_client<T: FromClientConfigAndContext<Context>>(&self, defaults: &[(&str, &str)]) -> Result<T> {
        let client = self.config(defaults).create_with_context(Context::new(self.clone()));
        client.map_err(|error| Error::io(self.place(), self.explain(&error)))
    }

    fn log_in<T: AnyClient>(&self, client: T) -> Result<Arc<T>> {
        let client = Arc::new(client);
        if let Some(login) = &self.login {
            login.attach(client.clone())?;
        }
        Ok(client)
    }

    /// Why no client can get an OAuth token now, if none can.
    pub(super) fn login_failure(&self) -> Option<Error> {
        self.login.as_ref()?.failure()
    }

    pub(super) fn explain(&self, error: &KafkaError) -> String {
        self.redact(&match error {
            // This error's own text would repeat the value, which may be a secret.
            KafkaError::ClientConfig(_, why, key, _) => format!("property `{key}`: {why}"),
            error => error.to_string(),
        })
    }

    pub(super) fn redact(&self, text: &str) -> String {
        let secrets = self.properties.iter().filter(|(key, value)| names_secret(key) && !value.is_empty());
        secrets.fold(text.into(), |text, (_, secret)| text.replace(secret, "(hidden)"))
    }
}

/// Calls `look` up to `tries` times, with growing pauses, until it finds something. Brokers can be slow to show a
/// change.
pub fn poll_until_found<T>(tries: u64, mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let mut answers = (0..tries).map(|tried| {
        std::thread::sleep(Duration::from_millis(tried * 50));
        look()
    });
    answers.find_map(Result::transpose).transpose()
}

/// Makes a request, and adds librdkafka's reported cause to any failure. This drains the consumer's own queue, so no
/// messages may be routed there.
pub fn ask<T>(consumer: &Consumer, request: impl FnOnce(&Consumer) -> KafkaResult<T>) -> Result<T> {
    let answer = request(consumer);
    (0..100).for_each(|_| drop(consumer.poll(Duration::ZERO)));
    let context = consumer.context();
    answer.inspect(|_| context.clear_last_error()).map_err(|error| context.failure(&error))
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

/// The topic's id, as Kafka's tools show it. `None` if the broker gives topics no ids, as before Kafka 2.8.
pub fn find_topic_id(consumer: &Consumer) -> Result<Option<Arc<str>>> {
    let id =
        ask(consumer, |consumer| native::topic_id(consumer.native(), &consumer.context().topic.name, REQUEST_WAIT))?;
    Ok((id != 0).then(|| BASE64_URL_SAFE_NO_PAD.encode(id.to_be_bytes()).into()))
}

pub fn no_such_topic(topic: &Topic) -> Error {
    Error::Refused(format!("{} does not exist; create it, or correct the `topic`", topic.place()))
}

/// Resolves `wanted`, which is the beginning, the end or a time, to an offset in each partition. `None` if no record is
/// that late.
pub fn find_offsets(consumer: &Consumer, partitions: &[i32], wanted: Offset) -> Result<Vec<Option<u64>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    ask(consumer, |consumer| {
        let list = offset_list(&consumer.context().topic, partitions.iter().map(|&partition| (partition, wanted)));
        let found = consumer.offsets_for_times(list, REQUEST_WAIT)?;
        found.elements().iter().map(|found| found.error().map(|()| plain(found.offset()))).collect()
    })
}

pub fn plain(offset: Offset) -> Option<u64> {
    if let Offset::Offset(offset) = offset { offset.try_into().ok() } else { None }
}

pub fn at(partition: i32, offset: u64) -> (i32, Offset) {
    (partition, Offset::Offset(offset as i64))
}

pub fn offset_list(topic: &Topic, offsets: impl IntoIterator<Item = (i32, Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(&topic.name, partition, offset).expect("no offset is negative");
    }
    list
}
