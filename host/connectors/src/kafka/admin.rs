//! Looks at a topic as a whole, and creates, trims and deletes those that a cluster keeps for itself.

use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use tidemill_engine::error::At;
use tidemill_engine::{Error, Result};
use tokio::runtime::{Builder, Runtime};

use super::client::{
    Consumer, Context, REQUEST_WAIT, Topic, ask, count_partitions, find_offsets, looks, no_such_topic, offset_list,
};

pub(super) struct Admin {
    pub client: AdminClient<Context>,
    pub options: AdminOptions,
    runtime: Runtime,
}

impl Admin {
    pub fn new(topic: &Topic) -> Result<Self> {
        let options = AdminOptions::new().request_timeout(Some(REQUEST_WAIT)).operation_timeout(Some(REQUEST_WAIT));
        Ok(Self {
            client: topic.client(&[])?,
            options,
            runtime: Builder::new_current_thread().build().at("a new runtime")?,
        })
    }

    pub fn wait<T>(&self, request: impl Future<Output = KafkaResult<T>>) -> Result<T> {
        self.runtime.block_on(request).map_err(|error| self.client.inner().context().failure(&error))
    }
}

pub struct Shape {
    /// Each partition's next offset, as a reader of committed records sees it.
    pub ends: Vec<u64>,
    pub replicas: i32,
}

impl Topic {
    pub fn shape(&self) -> Result<Shape> {
        let asker: Consumer = self.client(&[("isolation.level", "read_committed")])?;
        let partitions: Vec<_> = (0..count_partitions(&asker)?.ok_or_else(|| no_such_topic(self))?).collect();
        let metadata = ask(&asker, |asker| asker.fetch_metadata(Some(&self.name), REQUEST_WAIT))?;
        let all = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let replicas = all.map(|partition| partition.replicas().len() as i32).min().unwrap_or(1);
        let ends = find_offsets(&asker, &partitions, Offset::End)?.into_iter().map(Option::unwrap_or_default).collect();
        Ok(Shape { ends, replicas })
    }

    /// Does nothing if it is there. Returns once the broker shows it.
    pub fn create(&self, partitions: u32, replicas: i32, settings: &[(&str, &str)]) -> Result<()> {
        let asker: Consumer = self.client(&[])?;
        if count_partitions(&asker)?.is_some() {
            return Ok(());
        }
        let (admin, mut new) =
            (Admin::new(self)?, NewTopic::new(&self.name, partitions as i32, TopicReplication::Fixed(replicas)));
        new.config = settings.into();
        match admin.wait(admin.client.create_topics([&new], &admin.options))?.pop() {
            Some(Err((_, code @ (Code::RequestTimedOut | Code::NotController | Code::ThrottlingQuotaExceeded)))) => {
                return Err(Error::unavailable(self.place(), code));
            }
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => {
                let why = format!(
                    "it cannot be created: {code}; let this user create topics whose names begin with `tidemill-`"
                );
                return Err(Error::io(self.place(), why));
            }
            _ => {}
        }
        let unseen = || Error::unavailable(self.place(), "the broker does not show it yet");
        looks(10, || count_partitions(&asker))?.map(drop).ok_or_else(unseen)
    }

    pub fn delete(&self) -> Result<()> {
        let admin = Admin::new(self)?;
        match admin.wait(admin.client.delete_topics(&[&self.name], &admin.options))?.pop() {
            Some(Err((_, code))) if code != Code::UnknownTopicOrPartition => Err(Error::io(self.place(), code)),
            _ => Ok(()),
        }
    }

    /// Deletes what comes before these offsets.
    pub(super) fn trim(&self, offsets: &[(i32, u64)]) -> Result<()> {
        let admin = Admin::new(self)?;
        let list =
            offset_list(self, offsets.iter().map(|&(partition, offset)| (partition, Offset::Offset(offset as i64))));
        let trimmed = admin.wait(admin.client.delete_records(&list, &admin.options))?;
        trimmed
            .elements()
            .iter()
            .try_for_each(|found| found.error())
            .map_err(|error: KafkaError| Error::io(self.place(), error))
    }
}
