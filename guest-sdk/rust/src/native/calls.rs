//! Implements the WIT's functions and resources on the [`Host`] that is active on this thread.

use super::trap::call;
use super::{Clock, Declaration, Direction, Host, Item, Level, StateKind, Trap};
use crate::bytes::Spare;
use crate::state::Page;

#[inline]
pub fn next() -> Item {
    call(|host| host.next())
}

pub fn fail(message: &str) {
    call(|host| {
        host.fail(message);
        Ok(())
    });
}

pub fn select(fields: &[String]) {
    call(|host| host.select(fields));
}

pub fn expect(fields: &[String], advice: &str) {
    call(|host| host.expect(fields, advice));
}

pub fn input_names() -> Vec<String> {
    call(|host| Ok(host.input_names()))
}

pub fn processing_time() -> i64 {
    call(|host| Ok(host.processing_time()))
}

pub fn ending() -> bool {
    call(|host| Ok(host.ending()))
}

pub fn log(level: Level, message: &str) {
    call(|host| {
        host.log(level, message);
        Ok(())
    });
}

/// Decodes a copy of the value, since the operator's own decoding may call the host.
#[inline]
fn read_copy<T>(
    get: impl FnOnce(&mut dyn Host, &mut Vec<u8>) -> Result<bool, Trap>,
    read: impl FnOnce(Option<&[u8]>) -> T,
) -> T {
    let mut value = Spare::new();
    let is_found = call(|host| get(host, &mut value));
    read(is_found.then_some(value.as_slice()))
}

pub struct ValueState(u32);

impl ValueState {
    pub fn new(declaration: &Declaration) -> Self {
        Self(call(|host| host.declare_state(declaration, StateKind::Value)))
    }

    #[inline]
    pub fn read<T>(&self, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        read_copy(|host, value| host.value_get(self.0, value), read)
    }

    #[inline]
    pub fn put(&self, value: &[u8]) {
        call(|host| host.value_put(self.0, value));
    }

    pub fn clear(&self) {
        call(|host| host.value_clear(self.0));
    }
}

pub struct ListState(u32);

impl ListState {
    pub fn new(declaration: &Declaration) -> Self {
        Self(call(|host| host.declare_state(declaration, StateKind::List)))
    }

    pub fn append(&self, value: &[u8]) {
        call(|host| host.list_append(self.0, value));
    }

    pub fn read(&self, start: Option<u64>, limit: u32) -> Page {
        call(|host| host.list_read(self.0, start, limit)).0
    }

    pub fn clear(&self) {
        call(|host| host.collection_clear(self.0));
    }
}

pub struct MapState(u32);

impl MapState {
    pub fn new(declaration: &Declaration, key_encoding: &str) -> Self {
        Self(call(|host| host.declare_state(declaration, StateKind::Map(key_encoding))))
    }

    #[inline]
    pub fn read<T>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        read_copy(|host, value| host.map_get(self.0, key, value), read)
    }

    #[inline]
    pub fn put(&self, key: &[u8], value: &[u8]) {
        call(|host| host.map_put(self.0, key, value));
    }

    pub fn remove(&self, key: &[u8]) {
        call(|host| host.map_remove(self.0, key));
    }

    pub fn scan(&self, start: Option<&[u8]>, end: Option<&[u8]>, direction: Direction, limit: u32) -> Page {
        call(|host| host.map_scan(self.0, start, end, direction, limit)).0
    }

    pub fn clear(&self) {
        call(|host| host.collection_clear(self.0));
    }
}

pub struct Timer(u32);

impl Timer {
    pub fn new(name: &str, clock: Clock) -> Self {
        Self(call(|host| host.declare_timer(name, clock)))
    }

    pub fn id(&self) -> u32 {
        self.0
    }

    pub fn set(&self, time: i64) {
        call(|host| host.timer_set(self.0, time));
    }

    pub fn cancel(&self, time: i64) {
        call(|host| host.timer_cancel(self.0, time));
    }
}

pub struct Output(u32);

impl Output {
    pub fn new(name: &str) -> Self {
        Self(call(|host| host.declare_output(name)))
    }

    #[inline]
    pub fn emit(&self, value: &[u8]) {
        call(|host| host.emit(self.0, value));
    }

    pub fn emit_record(&self, key: Option<&[u8]>, value: Option<&[u8]>, time: i64) {
        call(|host| host.emit_record(self.0, key, value, time));
    }

    pub fn forward(&self) {
        call(|host| host.forward(self.0));
    }
}

pub struct Counter(u32);

impl Counter {
    pub fn new(name: &str) -> Self {
        Self(call(|host| host.declare_counter(name)))
    }

    pub fn add(&self, amount: u64) {
        call(|host| host.count(self.0, amount));
    }
}
