//! The clients and threads that read one source's topic. In a cluster, all of a host's tasks use the same ones.

use std::sync::Arc;

use tidemill_core::Result;

use super::client::{Consumer, Topic};
use super::commits::GroupCommits;
use super::fetch::{Fetcher, Sizes, wait_millis};
use super::monitor::Monitor;
use super::shared::Shared;
use crate::connector::Share;

static METADATA_CLIENTS: Shared<Consumer> = Shared::new();
static SUBSCRIPTIONS: Shared<Subscription> = Shared::new();

pub struct Subscription {
    pub fetcher: Arc<Fetcher>,
    /// A separate client with its own connections, so that its requests do not queue behind a fetch.
    pub metadata_client: Arc<Consumer>,
    pub commits: GroupCommits,
    pub monitor: Monitor,
}

/// What a source needs of its subscription.
pub struct Subscriber<'a> {
    pub topic: &'a Topic,
    pub group: &'a str,
    pub share: Share,
    pub needs_headers: bool,
}

impl Subscriber<'_> {
    /// A client for metadata and offsets. It has no group, and so needs no permission for one.
    pub fn metadata_client(&self) -> Result<Arc<Consumer>> {
        let open = || self.topic.client(&[("isolation.level", "read_committed")]);
        if self.share.is_one_of_many() { METADATA_CLIENTS.get_or_open(self.topic.identity(), open) } else { open() }
    }

    /// Two sources may read the same partition, so only tasks of the same `source` share a subscription.
    pub fn subscribe(&self, source: &str, sizes: Sizes, metadata_client: &Arc<Consumer>) -> Result<Arc<Subscription>> {
        let open = || self.open(sizes, metadata_client.clone());
        if !self.share.is_one_of_many() {
            return open();
        }
        // A repartition topic has one reader for each partition, which goes by the partition's name.
        let source = (!self.share.is_shuffle).then_some(source);
        SUBSCRIPTIONS
            .get_or_open(format!("{:?}", (self.topic.identity(), self.group, source, self.needs_headers)), open)
    }

    fn open(&self, sizes: Sizes, metadata_client: Arc<Consumer>) -> Result<Arc<Subscription>> {
        let settings = if self.share.is_shuffle { None } else { self.topic.settings(1)? };
        let wait = wait_millis(settings.as_ref()).to_string();
        let sized = sizes.properties();
        let mut properties = vec![
            ("group.id", self.group),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            // How often librdkafka checks a full queue. A cluster's host has many queues, so it checks less often.
            ("fetch.queue.backoff.ms", if self.share.is_one_of_many() { "10" } else { "2" }),
            ("fetch.wait.max.ms", &wait),
        ];
        properties.extend(sized.iter().map(|(name, value)| (*name, &**value)));
        let fetcher = Fetcher::new(self.topic.client(&properties)?, sizes, self.needs_headers)?;
        Ok(Arc::new(Subscription {
            commits: GroupCommits::start(fetcher.consumer.clone(), self.group, self.share.is_shuffle)?,
            monitor: Monitor::start()?,
            fetcher,
            metadata_client,
        }))
    }
}
