//! A Kafka topic of one test's own, and what a test does to it from outside the job.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};
use rdkafka::metadata::MetadataPartition;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use tidemill_e2e::{Value, wait_for};

use super::{Proxy, RUNTIME, address, unique_name};

/// Only a failing test waits this long.
const WAIT_MAX: Duration = Duration::from_secs(60);
const NO_RETENTION: (&str, &str) = ("retention.ms", "-1");

type Sender = BaseProducer<Deliveries>;

/// Fails the test whose message the broker refuses.
#[derive(Default)]
struct Deliveries(OnceLock<KafkaError>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
    /// If this is `None`, the message is sent with the current time.
    pub time: Option<i64>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Message {
    pub fn of(value: impl AsRef<[u8]>) -> Self {
        Self { value: Some(value.as_ref().into()), ..Self::default() }
    }

    pub fn json(value: Value) -> Self {
        Self::of(value.to_string())
    }

    pub fn keyed(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: Some(key.as_ref().into()), ..self }
    }

    pub fn at(self, time: i64) -> Self {
        Self { time: Some(time), ..self }
    }

    pub fn to(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.into(), Some(value.as_ref().into())));
        self
    }

    pub fn row(&self) -> Value {
        serde_json::from_slice(self.value.as_ref().expect("this is a tombstone")).unwrap()
    }

    fn received(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            key: message.key().map(Into::into),
            value: message.payload().map(Into::into),
            time: message.timestamp().to_millis(),
            headers: headers.map(|header| (header.key.into(), header.value.map(Into::into))).collect(),
        }
    }
}

/// Which brokers hold a partition, by their ids.
#[derive(Debug)]
pub struct Placement {
    /// -1 while there is none.
    pub leader: i32,
    pub replicas: Vec<i32>,
    pub in_sync: Vec<i32>,
}

impl Placement {
    fn of(partition: &MetadataPartition) -> Self {
        Self { leader: partition.leader(), replicas: partition.replicas().into(), in_sync: partition.isr().into() }
    }
}

pub struct Topic {
    pub name: String,
    brokers: String,
    replicas: i32,
    admin: AdminClient<DefaultClientContext>,
}

impl Topic {
    /// A topic with unlimited retention, since test records are dated 1970. `on` and `called` set that too.
    pub fn new(partitions: i32) -> Self {
        Self::on(&address("KAFKA_BROKERS"), partitions, &[])
    }

    pub fn on(brokers: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self::named_on(brokers);
        topic.create(partitions, &[&[NO_RETENTION], settings].concat());
        topic
    }

    /// Like `on`, with each partition on several brokers.
    pub fn replicated(brokers: &str, partitions: i32, replicas: i32) -> Self {
        let topic = Self { replicas, ..Self::named_on(brokers) };
        // A broker that has only just started may not be listed yet.
        wait_for("enough brokers", || {
            topic.admin.inner().fetch_metadata(None, WAIT_MAX).unwrap().brokers().len() >= replicas as usize
        });
        topic.create(partitions, &[NO_RETENTION]);
        topic
    }

    /// With the broker's own settings, such as seven days' retention.
    pub fn usual(partitions: i32) -> Self {
        Self::usual_but(partitions, &[])
    }

    pub fn usual_but(partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self::missing();
        topic.create(partitions, settings);
        topic
    }

    /// Only for a broker that no other test uses.
    pub fn called(name: &str, brokers: &str, partitions: i32) -> Self {
        let topic = Self { name: name.into(), ..Self::named_on(brokers) };
        topic.create(partitions, &[NO_RETENTION]);
        topic
    }

    /// A name that the broker does not know.
    pub fn missing() -> Self {
        Self::named_on(&address("KAFKA_BROKERS"))
    }

    /// The one topic whose name has all of these parts, if there is one.
    pub fn find(parts: &[&str]) -> Option<Self> {
        let mut topic = Self::missing();
        let metadata = topic.admin.inner().fetch_metadata(None, WAIT_MAX).unwrap();
        let found = metadata.topics().iter().find(|found| parts.iter().all(|part| found.name().contains(part)))?;
        topic.name = found.name().into();
        Some(topic)
    }

    /// Each partition's first offset that is still there.
    pub fn starts(&self) -> Vec<i64> {
        let start = |partition| self.admin.inner().fetch_watermarks(&self.name, partition, WAIT_MAX).unwrap().0;
        (0..self.partitions()).map(start).collect()
    }

    /// The partitions of every topic on this one's brokers, Kafka's own included, by the topic's name.
    pub fn placements(&self) -> BTreeMap<String, Vec<Placement>> {
        let mut metadata = None;
        // The request may go to a broker that has just been killed.
        wait_for("a broker to answer", || {
            metadata = self.admin.inner().fetch_metadata(None, WAIT_MAX).ok();
            metadata.is_some()
        });
        let mut placements = BTreeMap::new();
        for topic in metadata.unwrap().topics() {
            placements.insert(topic.name().to_owned(), topic.partitions().iter().map(Placement::of).collect());
        }
        placements
    }

    fn named_on(brokers: &str) -> Self {
        Self {
            name: unique_name(),
            brokers: brokers.into(),
            replicas: 1,
            admin: config(brokers, &[]).create().unwrap(),
        }
    }

    /// The `kafka = ...` line that names it, with these further members.
    pub fn line(&self, members: &str) -> String {
        self.line_at(&self.brokers, members)
    }

    pub fn line_through(&self, proxy: &Proxy, members: &str) -> String {
        self.line_at(&proxy.address, members)
    }

    pub fn line_at(&self, brokers: &str, members: &str) -> String {
        let comma = if members.is_empty() { "" } else { ", " };
        format!(r#"kafka = {{ brokers = "{brokers}", topic = "{}"{comma}{members} }}"#, self.name)
    }

    fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(&self.name, partitions, TopicReplication::Fixed(self.replicas));
        topic.config = settings.into();
        RUNTIME.block_on(self.admin.create_topics([&topic], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(partitions);
    }

    pub fn grow_to(&self, partitions: i32) {
        let more = NewPartitions::new(&self.name, partitions as usize);
        RUNTIME.block_on(self.admin.create_partitions([&more], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(partitions);
    }

    /// Deletes it, and makes an empty one of the same name.
    pub fn replace(&self) {
        let partitions = self.partitions();
        RUNTIME.block_on(self.admin.delete_topics(&[&self.name], &options())).unwrap().remove(0).unwrap();
        wait_for("the topic to go", || self.partitions() == 0);
        self.create(partitions, &[NO_RETENTION]);
    }

    fn wait_for_leaders(&self, partitions: i32) {
        wait_for("the partitions", || self.partitions() == partitions);
        let client = self.admin.inner();
        for partition in 0..partitions {
            wait_for("a leader", || client.fetch_watermarks(&self.name, partition, WAIT_MAX).is_ok());
        }
    }

    /// 0 if it does not exist. Asks for all topics, since asking for one may create it.
    pub fn partitions(&self) -> i32 {
        let metadata = self.admin.inner().fetch_metadata(None, WAIT_MAX).unwrap();
        let topic = metadata.topics().iter().find(|topic| topic.name() == self.name);
        topic.map_or(0, |topic| topic.partitions().len() as i32)
    }

    /// Deletes what comes before `offset`, as retention does.
    pub fn expire(&self, partition: i32, offset: i64) {
        RUNTIME.block_on(self.admin.delete_records(&self.list([(partition, offset)]), &options())).unwrap();
        assert_eq!(self.admin.inner().fetch_watermarks(&self.name, partition, WAIT_MAX).unwrap().0, offset);
    }

    pub fn feed(&self, partition: i32, records: impl IntoIterator<Item = Value>) {
        self.send(records.into_iter().map(|record| Message::json(record).to(partition)));
    }

    pub fn send(&self, messages: impl IntoIterator<Item = Message>) {
        self.send_with(&[("max.in.flight", "1")], messages);
    }

    pub fn send_with(&self, settings: &[(&str, &str)], messages: impl IntoIterator<Item = Message>) {
        self.send_by(&self.sender(settings), messages);
    }

    /// Writes to partition 0 in a transaction, which stays open.
    pub fn begin(&self, records: impl IntoIterator<Item = Value>) -> Transaction {
        let sender = self.sender(&[("transactional.id", &unique_name())]);
        sender.init_transactions(WAIT_MAX).unwrap();
        sender.begin_transaction().unwrap();
        self.send_by(&sender, records.into_iter().map(Message::json));
        Transaction(sender)
    }

    fn sender(&self, settings: &[(&str, &str)]) -> Sender {
        config(&self.brokers, settings).create_with_context(Deliveries::default()).unwrap()
    }

    fn send_by(&self, sender: &Sender, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            let mut record = BaseRecord::<[u8], [u8]>::to(&self.name).partition(message.partition);
            record.key = message.key.as_deref();
            record.payload = message.value.as_deref();
            record.timestamp = message.time;
            for (key, value) in &message.headers {
                let headers = record.headers.take().unwrap_or_else(OwnedHeaders::new);
                record.headers = Some(headers.insert(Header { key, value: value.as_ref() }));
            }
            sender.send(record).map_err(|(error, _)| error).unwrap();
        }
        wait_for("the broker to take the messages", || {
            sender.poll(Duration::from_millis(1));
            sender.in_flight_count() == 0
        });
        assert_eq!(sender.context().0.get(), None);
    }

    /// Each partition's next offset, counting open transactions and markers.
    pub fn ends(&self) -> Vec<i64> {
        self.ends_under("read_uncommitted")
    }

    fn ends_under(&self, isolation: &str) -> Vec<i64> {
        let consumer: BaseConsumer = config(&self.brokers, &[("isolation.level", isolation)]).create().unwrap();
        let end = |partition| consumer.fetch_watermarks(&self.name, partition, WAIT_MAX).unwrap().1;
        (0..self.partitions()).map(end).collect()
    }

    pub fn has_open_transaction(&self) -> bool {
        self.ends_under("read_committed") != self.ends()
    }

    /// Waits until no transaction is open. A commit returns before its markers are written.
    pub fn wait_for_transactions(&self) {
        wait_for("the transactions to end", || !self.has_open_transaction());
    }

    /// What is committed once no transaction is open, by partition and then offset.
    pub fn messages(&self) -> Vec<Message> {
        self.wait_for_transactions();
        self.read("read_committed")
    }

    pub fn rows(&self) -> Vec<Value> {
        self.messages().iter().map(Message::row).collect()
    }

    /// What a reader with this `isolation.level` sees now.
    pub fn read(&self, isolation: &str) -> Vec<Message> {
        let settings = [
            ("group.id", "reader"),
            ("isolation.level", isolation),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("fetch.wait.max.ms", "10"),
        ];
        let consumer: BaseConsumer = config(&self.brokers, &settings).create().unwrap();
        let mut unread: Vec<_> = (0..self.partitions()).collect();
        // Knowing the leaders first spares the consumer a pause.
        consumer.fetch_metadata(Some(&self.name), WAIT_MAX).unwrap();
        consumer.assign(&self.list(unread.iter().map(|&partition| (partition, 0)))).unwrap();
        let mut messages = Vec::new();
        while !unread.is_empty() {
            match consumer.poll(WAIT_MAX).expect("the broker answers") {
                Err(KafkaError::PartitionEOF(ended)) => unread.retain(|&partition| partition != ended),
                // One of several brokers is down. If all are, the error is another one.
                Err(KafkaError::MessageConsumption(RDKafkaErrorCode::BrokerTransportFailure)) => {}
                message => messages.push(Message::received(&message.unwrap())),
            }
        }
        messages.sort_by_key(|message| message.partition);
        messages
    }

    /// What a group has committed for each partition.
    pub fn offsets_of(&self, group: &str) -> Vec<Option<i64>> {
        let all = self.list((0..self.partitions()).map(|partition| (partition, 0)));
        let found = self.member_of(group).committed_offsets(all, WAIT_MAX).unwrap();
        found.elements().iter().map(|found| found.offset().to_raw().filter(|offset| *offset >= 0)).collect()
    }

    pub fn commit_for(&self, group: &str, partition: i32, offset: i64) {
        self.member_of(group).commit(&self.list([(partition, offset)]), CommitMode::Sync).unwrap();
    }

    /// Deletes the consumer group that holds the sink's marker, as the broker does when a group expires.
    pub fn forget_publishes(&self) {
        let group = format!("tidemill-test-{}", self.name);
        assert!(self.offsets_of(&group).iter().any(Option::is_some), "{group} has no offset");
        RUNTIME.block_on(self.admin.delete_groups(&[&group], &options())).unwrap().remove(0).unwrap();
        assert!(self.offsets_of(&group).iter().all(Option::is_none));
    }

    fn member_of(&self, group: &str) -> BaseConsumer {
        // A `read_committed` consumer would wait for a killed job's transaction to end.
        let settings = [("group.id", group), ("enable.auto.commit", "false"), ("isolation.level", "read_uncommitted")];
        config(&self.brokers, &settings).create().unwrap()
    }

    fn list(&self, offsets: impl IntoIterator<Item = (i32, i64)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        }
        list
    }
}

pub struct Transaction(Sender);

impl Transaction {
    pub fn commit(self) {
        self.0.commit_transaction(WAIT_MAX).unwrap();
    }

    pub fn abort(self) {
        self.0.abort_transaction(WAIT_MAX).unwrap();
    }
}

fn config(brokers: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    for (name, value) in [("bootstrap.servers", brokers), ("reconnect.backoff.max.ms", "500")].iter().chain(settings) {
        config.set(*name, *value);
    }
    config
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(WAIT_MAX)).operation_timeout(Some(WAIT_MAX))
}
