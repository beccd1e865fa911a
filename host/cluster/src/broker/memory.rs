//! Implements the broker traits in memory, for tests. It has no threads and no clock, so no session times out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidemill_core::{Error, Result};

use super::{GroupMember, Rebalance, RebalanceListener, TaskAssigner, TopicAdmin, TopicSettings, TopicSpec};

pub struct MemoryBroker {
    /// The broker's policy: it refuses a topic that asks for larger messages.
    message_bytes_max: usize,
    topics: Mutex<BTreeMap<String, Topic>>,
}

struct Topic {
    settings: TopicSettings,
    group: Arc<Mutex<Group>>,
}

struct Group {
    next_id: u32,
    members: Vec<u32>,
    /// The member that has each task.
    owners: Vec<Option<u32>>,
}

struct Member {
    id: u32,
    group: Arc<Mutex<Group>>,
    listener: RebalanceListener,
}

impl MemoryBroker {
    pub fn new(message_bytes_max: usize) -> Self {
        Self { message_bytes_max, topics: Mutex::default() }
    }

    pub fn topic_names(&self) -> Vec<String> {
        self.topics.lock().keys().cloned().collect()
    }
}

impl TopicAdmin for MemoryBroker {
    fn validate<'a>(&self, topic: &str, spec: &TopicSpec<'a>) -> Result<&'a TopicSettings> {
        let fits = |bytes: &String| bytes.parse().is_ok_and(|bytes: usize| bytes <= self.message_bytes_max);
        let allowed = spec.choices.iter().find(|settings| settings.get("max.message.bytes").is_none_or(fits));
        allowed.ok_or_else(|| Error::io(topic, "the broker's policy refuses it"))
    }

    fn create(&self, topic: &str, spec: &TopicSpec<'_>) -> Result<()> {
        let mut topics = self.topics.lock();
        if !topics.contains_key(topic) {
            let settings = self.validate(topic, spec)?.clone();
            let group = Group { next_id: 0, members: Vec::new(), owners: vec![None; spec.partitions as usize] };
            topics.insert(topic.into(), Topic { settings, group: Arc::new(Mutex::new(group)) });
        }
        Ok(())
    }

    fn settings(&self, topic: &str) -> Result<Option<TopicSettings>> {
        Ok(self.topics.lock().get(topic).map(|topic| topic.settings.clone()))
    }

    fn delete(&self, topic: &str) -> Result<()> {
        self.topics.lock().remove(topic);
        Ok(())
    }
}

impl TaskAssigner for MemoryBroker {
    fn join(&self, task_topic: &str, _: Duration, listener: RebalanceListener) -> Result<Arc<dyn GroupMember>> {
        let topics = self.topics.lock();
        let topic = topics.get(task_topic).ok_or_else(|| Error::io(task_topic, "there is no such topic"))?;
        let mut group = topic.group.lock();
        let id = group.next_id;
        group.next_id += 1;
        group.members.push(id);
        Ok(Arc::new(Member { id, group: topic.group.clone(), listener }))
    }
}

impl Group {
    /// The tasks that `owner` has, and whose round-robin member passes the test.
    fn tasks(&self, owner: Option<u32>, is_due_to: impl Fn(u32) -> bool) -> Vec<u32> {
        let matches = |task: &usize| self.owners[*task] == owner && is_due_to(self.members[task % self.members.len()]);
        (0..self.owners.len()).filter(matches).map(|task| task as u32).collect()
    }

    fn set_owner(&mut self, tasks: &[u32], owner: Option<u32>) {
        tasks.iter().for_each(|task| self.owners[*task as usize] = owner);
    }
}

impl GroupMember for Member {
    fn poll(&self, _: Duration) -> Result<()> {
        let revoked = self.group.lock().tasks(Some(self.id), |member| member != self.id);
        if !revoked.is_empty() {
            (self.listener)(Rebalance::Revoked(revoked.clone()));
        }
        let mut group = self.group.lock();
        group.set_owner(&revoked, None);
        let assigned = group.tasks(None, |member| member == self.id);
        group.set_owner(&assigned, Some(self.id));
        drop(group);
        if !assigned.is_empty() {
            (self.listener)(Rebalance::Assigned(assigned));
        }
        Ok(())
    }

    fn is_confirmed(&self, task: u32) -> bool {
        self.group.lock().owners.get(task as usize) == Some(&Some(self.id))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut group = self.group.lock();
        let own = group.tasks(Some(self.id), |_| true);
        group.set_owner(&own, None);
        group.members.retain(|member| *member != self.id);
    }
}
