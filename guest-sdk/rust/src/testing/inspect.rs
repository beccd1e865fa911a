//! What a test can ask of a [`Harness`]: output, dead letters, state and costs.

use std::mem;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::Harness;
use crate::state::{decode, key};
use crate::{Key, MapKey, Raw, Timestamp};

/// A record that an operator emitted.
#[derive(Clone, Debug, PartialEq)]
pub struct Emitted {
    /// The item's key, unless the operator gave another.
    pub key: Key,
    /// The item's time, unless the operator gave another.
    pub time: Timestamp,
    /// None for a tombstone.
    pub value: Option<Raw>,
}

impl Emitted {
    /// The value as JSON; null for a tombstone.
    #[track_caller]
    pub fn json(&self) -> Json {
        let parsed = self.value.as_ref().map(Raw::parse).transpose();
        parsed.expect("the output is JSON").unwrap_or_default()
    }
}

/// An item that failed.
#[derive(Clone, Debug, PartialEq)]
pub struct DeadLetter {
    /// The item's key.
    pub key: Key,
    /// The record's time, or when the timer was due.
    pub time: Timestamp,
    /// The timer's name, if it was one.
    pub timer: Option<String>,
    /// The whole record, if it was one.
    pub record: Option<Raw>,
    /// The cause.
    pub error: String,
}

/// These methods panic on a name that the operator did not declare, or on a value of another type.
impl Harness {
    /// Takes what has gone to `main`, as JSON.
    #[track_caller]
    pub fn take_output(&mut self) -> Vec<Json> {
        self.take_json("main")
    }

    /// Takes what has gone to an output, as JSON.
    #[track_caller]
    pub fn take_json(&mut self, output: &str) -> Vec<Json> {
        self.take_records(output).iter().map(Emitted::json).collect()
    }

    /// Takes the records sent to an output, with keys and times. The harness acts as a reader of `late`, so late
    /// records are not dead letters.
    #[track_caller]
    pub fn take_records(&mut self, output: &str) -> Vec<Emitted> {
        let mut machine = self.machine.borrow_mut();
        let declared = machine.declared.outputs.iter().any(|name| name == output);
        assert!(declared || output == "late", "there is no output `{output}`");
        machine.outputs.remove(output).unwrap_or_default()
    }

    /// Takes the items that have failed.
    pub fn take_dead_letters(&mut self) -> Vec<DeadLetter> {
        mem::take(&mut self.machine.borrow_mut().dead_letters)
    }

    /// Takes the messages that have been logged.
    pub fn take_logs(&mut self) -> Vec<String> {
        mem::take(&mut self.machine.borrow_mut().logs)
    }

    /// The sum of what has been added to a counter.
    pub fn counter(&self, name: &str) -> u64 {
        let machine = self.machine.borrow();
        machine.counters.get(name).copied().unwrap_or(0)
    }

    /// What a [`Value`](crate::Value) holds for `key`.
    #[track_caller]
    pub fn value<T: DeserializeOwned>(&self, state: &str, key: &str) -> Option<T> {
        self.list(state, key).pop()
    }

    /// What a [`List`](crate::List) holds for `key`.
    #[track_caller]
    pub fn list<T: DeserializeOwned>(&self, state: &str, key: &str) -> Vec<T> {
        let entries = self.entries(state, key).into_iter();
        entries.map(|(_, value)| value).collect()
    }

    /// What a [`Map`](crate::Map) holds for `key`, in order.
    #[track_caller]
    pub fn map<K: MapKey, V: DeserializeOwned>(&self, state: &str, key: &str) -> Vec<(K, V)> {
        let entries = self.entries(state, key).into_iter();
        let typed = |(part, value): (Vec<u8>, V)| (key::decode(&part).unwrap(), value);
        entries.map(typed).collect()
    }

    /// The values, elements and entries that have not expired, over all states and keys.
    pub fn stored_entries(&self) -> usize {
        let machine = self.machine.borrow();
        machine.store.live(machine.schedule.clocks()).count()
    }

    /// The name, key and time of each timer that is set; event-time ones first.
    pub fn timers(&self) -> Vec<(String, Key, Timestamp)> {
        let machine = self.machine.borrow();
        let timers = machine.schedule.timers().cloned();
        let public = timers.map(|timer| (timer.name, Key(timer.key.into()), timer.time.into()));
        public.collect()
    }

    /// The paths that the operator gave to [`Setup::expect`](crate::Setup::expect).
    pub fn expected_fields(&self) -> Vec<String> {
        self.machine.borrow().declared.expected.clone()
    }

    /// How many calls the operator has made to the host, `next` among them.
    pub fn host_calls(&self) -> u64 {
        self.machine.borrow().host_calls
    }

    /// How many values, elements and entries the host has handed to the operator.
    pub fn entries_read(&self) -> u64 {
        self.machine.borrow().store.entries_read
    }

    #[track_caller]
    fn entries<T: DeserializeOwned>(&self, state: &str, key: &str) -> Vec<(Vec<u8>, T)> {
        let machine = self.machine.borrow();
        let declared = machine.declared.state(state).is_some();
        assert!(declared, "there is no state `{state}`");
        (machine.store.live(machine.schedule.clocks()))
            .filter(|(slot, _)| slot.state == state && slot.key == key.as_bytes())
            .map(|(slot, value)| (slot.part.clone(), decode(value).unwrap()))
            .collect()
    }
}
