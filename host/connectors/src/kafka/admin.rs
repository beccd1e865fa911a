//! Describes topics, and creates, trims and deletes a cluster's internal ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use tokio::runtime::{Builder, Runtime};

use super::client::{
    Consumer, REQUEST_WAIT, Topic, ask, at, count_partitions, find_offsets, no_such_topic, offset_list,
    poll_until_found,
};
use super::context::Context;

/// A topic's settings, by name.
pub type Settings = BTreeMap<String, String>;

struct Admin {
    client: Arc<AdminClient<Context>>,
    runtime: Runtime,
}

impl Admin {
    fn new(topic: &Topic) -> Result<Self> {
        Ok(Self { client: topic.client(&[])?, runtime: Builder::new_current_thread().build().at("a new runtime")? })
    }

    fn wait<T>(&self, request: impl Future<Output = KafkaResult<T>>) -> Result<T> {
        self.runtime.block_on(request).map_err(|error| self.client.inner().context().failure(&error))
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_WAIT)).operation_timeout(Some(REQUEST_WAIT))
}

/// How to create a topic.
pub struct CreateTopic<'a> {
    pub partitions: u32,
    pub replicas: i32,
    /// Lists of settings, the best first. The first that the broker's policy allows is used.
    pub choices: &'a [Settings],
}

pub struct TopicLayout {
    /// Each partition's next offset, as a reader of committed records sees it.
    pub ends: Vec<u64>,
    pub replicas: i32,
}

impl Topic {
    pub fn layout(&self) -> Result<TopicLayout> {
        let metadata_client: Arc<Consumer> = self.client(&[("isolation.level", "read_committed")])?;
        let partitions: Vec<_> = (0..count_partitions(&metadata_client)?.ok_or_else(|| no_such_topic(self))?).collect();
        let metadata =
            ask(&metadata_client, |metadata_client| metadata_client.fetch_metadata(Some(&self.name), REQUEST_WAIT))?;
        let all = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let replicas = all.map(|partition| partition.replicas().len() as i32).min().unwrap_or(1);
        let ends = find_offsets(&metadata_client, &partitions, Offset::End)?
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect();
        Ok(TopicLayout { ends, replicas })
    }

    /// The topic's settings, or `None` if this user may not read them. A broker may not know of a new topic yet, so
    /// allow a few `tries` for one.
    pub fn settings(&self, tries: u64) -> Result<Option<Settings>> {
        let admin = Admin::new(self)?;
        let resource = ResourceSpecifier::Topic(&self.name);
        let options = options();
        let described = poll_until_found(tries, || {
            let request = admin.client.describe_configs([&resource], &options);
            // `rdkafka` reports a refusal as an empty list of settings.
            Ok(admin.wait(request)?.into_iter().flatten().find(|found| !found.entries.is_empty()))
        })?;
        // Closing the client takes a tenth of a second, so do it off the job's start-up path.
        std::thread::Builder::new().spawn(move || drop(admin)).at("a new thread")?;
        Ok(described
            .map(|found| found.entries.into_iter().filter_map(|entry| Some((entry.name, entry.value?))).collect()))
    }

    /// Returns the settings that `create` would use, and creates nothing.
    pub fn validate_creation<'a>(&self, creation: &CreateTopic<'a>) -> Result<&'a Settings> {
        self.request_creation(creation, &options().validate_only(true))
    }

    /// Creates the topic unless it exists. Returns once the broker lists it.
    pub fn create(&self, creation: &CreateTopic<'_>) -> Result<()> {
        let metadata_client: Arc<Consumer> = self.client(&[])?;
        if count_partitions(&metadata_client)?.is_some() {
            return Ok(());
        }
        self.request_creation(creation, &options())?;
        let unseen = || Error::unavailable(self.place(), "the broker does not show it yet");
        poll_until_found(10, || count_partitions(&metadata_client))?.map(drop).ok_or_else(unseen)
    }

    fn request_creation<'a>(&self, creation: &CreateTopic<'a>, options: &AdminOptions) -> Result<&'a Settings> {
        let CreateTopic { partitions, replicas, choices } = *creation;
        let admin = Admin::new(self)?;
        let refuse = |why: String| Error::io(self.place(), format!("it cannot be created: {why}"));
        for settings in choices {
            let mut new = NewTopic::new(&self.name, partitions as i32, TopicReplication::Fixed(replicas));
            new.config = settings.iter().map(|(name, value)| (&**name, &**value)).collect();
            match admin.wait(admin.client.create_topics([&new], options))?.pop().and_then(Result::err) {
                None | Some((_, Code::TopicAlreadyExists)) => return Ok(settings),
                Some((_, Code::PolicyViolation | Code::InvalidConfig)) => {}
                Some((_, code @ (Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed))) => {
                    return Err(refuse(format!("{code}; grant this user Create on it")));
                }
                // Too few brokers are up for that many replicas, though the input's topic has them.
                Some((_, code @ Code::InvalidReplicationFactor))
                | Some((_, code @ (Code::RequestTimedOut | Code::NotController | Code::ThrottlingQuotaExceeded))) => {
                    return Err(Error::unavailable(self.place(), code));
                }
                Some((_, code)) => return Err(refuse(format!("{code}; the broker's log may say more"))),
            }
        }
        let least = choices.last().into_iter().flatten().map(|(name, value)| format!(", `{name}={value}`"));
        Err(refuse(format!(
            "the broker's policy refuses {partitions} partitions, {replicas} replicas{}; have that allowed for topics \
             whose names begin with `tidemill-`",
            least.collect::<String>()
        )))
    }

    pub fn delete(&self) -> Result<()> {
        let admin = Admin::new(self)?;
        match admin.wait(admin.client.delete_topics(&[&self.name], &options()))?.pop() {
            Some(Err((_, code))) if code != Code::UnknownTopicOrPartition => Err(Error::io(self.place(), code)),
            _ => Ok(()),
        }
    }

    /// Deletes the records before these offsets.
    pub(super) fn trim(&self, offsets: &[(i32, u64)]) -> Result<()> {
        let admin = Admin::new(self)?;
        let list = offset_list(self, offsets.iter().map(|&(partition, offset)| at(partition, offset)));
        let trimmed = admin.wait(admin.client.delete_records(&list, &options()))?;
        trimmed
            .elements()
            .iter()
            .try_for_each(|found| found.error())
            .map_err(|error: KafkaError| Error::io(self.place(), error))
    }
}
