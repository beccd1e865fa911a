//! Lets the tasks of a cluster's host share Kafka clients, each of which costs several threads and connections.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidemill_core::Result;

/// The open clients of one kind, by a key that covers all of their settings. A client closes with its last user.
pub struct Shared<T>(Mutex<BTreeMap<String, Weak<T>>>);

impl<T> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn get_or_open(&self, key: String, open: impl FnOnce() -> Result<Arc<T>>) -> Result<Arc<T>> {
        let mut clients = self.0.lock();
        clients.retain(|_, client| client.strong_count() > 0);
        if let Some(client) = clients.get(&key).and_then(Weak::upgrade) {
            return Ok(client);
        }
        open().inspect(|client| drop(clients.insert(key, Arc::downgrade(client))))
    }
}
