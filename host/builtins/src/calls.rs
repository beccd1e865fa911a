//! The host's side of the SDK's native calls. They only convert types; the engine's `Cursor` does the work.

use std::sync::Arc;

use tidemill_core::declaration::{Declared, Fault, StateDeclaration, StateKind, TimerDeclaration, Ttl};
use tidemill_core::store::Direction;
use tidemill_core::time::{Clock, Timestamp};
use tidemill_dataflow::operator::{Cursor, Item};
use tidemill_sdk::native::{self, Page, Trap};
use tidemill_wasm::{Binding, GuestLog};

/// The host's state for one instance. A handle is the index of its declaration.
pub struct Calls {
    /// Present only during `open`.
    declaring: Option<Declared>,
    /// Present only during `process`.
    cursor: Option<Box<Cursor>>,
    binding: Arc<Binding>,
    log: Arc<GuestLog>,
}

impl Calls {
    pub fn new(binding: Arc<Binding>, log: Arc<GuestLog>) -> Self {
        Self { declaring: Some(Declared::default()), cursor: None, binding, log }
    }

    /// Returns what was declared, and refuses any further declaration.
    pub fn finish_open(&mut self) -> Declared {
        self.declaring.take().unwrap_or_default()
    }

    /// Lends a cursor to the instance, or takes it back.
    pub fn swap_cursor(&mut self, cursor: &mut Option<Box<Cursor>>) {
        std::mem::swap(&mut self.cursor, cursor);
    }

    fn declare<T>(&mut self, add: impl FnOnce(&mut Declared) -> Result<T, Fault>) -> Result<T, Trap> {
        add(self.declaring.as_mut().ok_or("it declared something outside `open`")?).map_err(|fault| fault.0)
    }

    #[inline]
    fn call<'a, T>(&'a mut self, call: impl FnOnce(&'a mut Cursor) -> Result<T, Fault>) -> Result<T, Trap> {
        let cursor = self.cursor.as_deref_mut().ok_or("it asked for an item, or used a handle, outside `process`")?;
        call(cursor).map_err(|fault| fault.0)
    }
}

fn clock(clock: native::Clock) -> Clock {
    match clock {
        native::Clock::EventTime => Clock::EventTime,
        native::Clock::ProcessingTime => Clock::ProcessingTime,
    }
}

fn copy(found: Option<&[u8]>, value: &mut Vec<u8>) -> bool {
    value.extend_from_slice(found.unwrap_or_default());
    found.is_some()
}

impl native::Host for Calls {
    /// A panic is reported in its dead letter. Printing it too would bypass the redaction of secrets.
    fn prints_panics(&self) -> bool {
        false
    }

    fn declare_state(&mut self, state: &native::Declaration, kind: native::StateKind<'_>) -> Result<u32, Trap> {
        let (kind, key_encoding) = match kind {
            native::StateKind::Value => (StateKind::Value, None),
            native::StateKind::List => (StateKind::List, None),
            native::StateKind::Map(key_encoding) => (StateKind::Map, Some(key_encoding.into())),
        };
        let native::Declaration { name, version, encoding, ttl } = state.clone();
        let ttl =
            ttl.map(|ttl| Ttl { millis: ttl.millis, clock: clock(ttl.clock), refresh_on_read: ttl.refresh_on_read });
        let state = StateDeclaration { name, kind, version, encoding, key_encoding, ttl };
        self.declare(|declared| declared.add_state(state))
    }

    fn declare_timer(&mut self, name: &str, on: native::Clock) -> Result<u32, Trap> {
        self.declare(|declared| declared.add_timer(TimerDeclaration { name: name.into(), clock: clock(on) }))
    }

    fn declare_output(&mut self, name: &str) -> Result<u32, Trap> {
        self.declare(|declared| declared.add_output(name.into()))
    }

    fn declare_counter(&mut self, name: &str) -> Result<u32, Trap> {
        self.declare(|declared| declared.add_counter(name.into()))
    }

    fn select(&mut self, fields: &[String]) -> Result<(), Trap> {
        self.declare(|declared| declared.select(fields.to_vec()))
    }

    fn expect(&mut self, fields: &[String], advice: &str) -> Result<(), Trap> {
        let binding = self.binding.clone();
        self.declare(|declared| declared.expect(fields.to_vec(), advice, |text| binding.secrets.hide(text)))
    }

    fn next(&mut self) -> Result<native::Item, Trap> {
        Ok(match self.call(|cursor| Ok(cursor.next_item()))? {
            Item::Event(index) => native::Item::Event(index),
            Item::Tombstone(index) => native::Item::Tombstone(index),
            Item::Single { key, value, time, watermark, input } => {
                let key = key.into();
                let value = value.map(Vec::from);
                native::Item::Single(native::Single { key, value, time: time.0, watermark: watermark.0, input })
            }
            Item::Timer { timer, time, watermark, key } => {
                native::Item::Timer(native::Fired { timer, time: time.0, watermark: watermark.0, key: key.into() })
            }
            Item::End => native::Item::End,
        })
    }

    fn fail(&mut self, message: &str) {
        if let Some(cursor) = &mut self.cursor {
            cursor.fail(&self.binding.secrets.hide(message.into()));
        }
    }

    fn input_names(&mut self) -> Vec<String> {
        self.binding.inputs.clone()
    }

    fn processing_time(&mut self) -> i64 {
        self.cursor.as_deref().map_or_else(|| self.binding.clock.now(), Cursor::processing_time).0
    }

    fn ending(&mut self) -> bool {
        self.cursor.as_deref().is_some_and(Cursor::is_ending)
    }

    fn log(&mut self, level: native::Level, message: &str) {
        let level = match level {
            native::Level::Trace => tracing::Level::TRACE,
            native::Level::Debug => tracing::Level::DEBUG,
            native::Level::Info => tracing::Level::INFO,
            native::Level::Warn => tracing::Level::WARN,
            native::Level::Error => tracing::Level::ERROR,
        };
        self.log.write(level, message.as_bytes());
    }

    fn value_get(&mut self, state: u32, value: &mut Vec<u8>) -> Result<bool, Trap> {
        Ok(copy(self.call(|cursor| cursor.value_get(state))?, value))
    }

    fn value_put(&mut self, state: u32, value: &[u8]) -> Result<(), Trap> {
        self.call(|cursor| cursor.value_put(state, value))
    }

    fn value_clear(&mut self, state: u32) -> Result<(), Trap> {
        self.call(|cursor| cursor.value_clear(state))
    }

    fn list_append(&mut self, state: u32, value: &[u8]) -> Result<(), Trap> {
        self.call(|cursor| cursor.list_append(state, value))
    }

    fn list_read(&mut self, state: u32, start: Option<u64>, limit: u32) -> Result<Page, Trap> {
        let page = self.call(|cursor| cursor.list_read(state, start, limit))?;
        Ok(Page::of_list(&page.data, &page.value_ends, page.next))
    }

    fn map_get(&mut self, state: u32, key: &[u8], value: &mut Vec<u8>) -> Result<bool, Trap> {
        Ok(copy(self.call(|cursor| cursor.map_get(state, key))?, value))
    }

    fn map_put(&mut self, state: u32, key: &[u8], value: &[u8]) -> Result<(), Trap> {
        self.call(|cursor| cursor.map_put(state, key, value))
    }

    fn map_remove(&mut self, state: u32, key: &[u8]) -> Result<(), Trap> {
        self.call(|cursor| cursor.map_remove(state, key))
    }

    fn map_scan(
        &mut self,
        state: u32,
        start: Option<&[u8]>,
        end: Option<&[u8]>,
        direction: native::Direction,
        limit: u32,
    ) -> Result<Page, Trap> {
        let direction = match direction {
            native::Direction::Ascending => Direction::Ascending,
            native::Direction::Descending => Direction::Descending,
        };
        let page = self.call(|cursor| cursor.map_scan(state, (start.unwrap_or_default(), end), direction, limit))?;
        Ok(Page::of_map(&page.data, &page.key_ends, &page.value_ends, page.more))
    }

    fn collection_clear(&mut self, state: u32) -> Result<(), Trap> {
        self.call(|cursor| cursor.collection_clear(state))
    }

    fn timer_set(&mut self, timer: u32, time: i64) -> Result<(), Trap> {
        self.call(|cursor| cursor.timer_set(timer, Timestamp(time)))
    }

    fn timer_cancel(&mut self, timer: u32, time: i64) -> Result<(), Trap> {
        self.call(|cursor| cursor.timer_cancel(timer, Timestamp(time)))
    }

    fn emit(&mut self, output: u32, value: &[u8]) -> Result<(), Trap> {
        self.call(|cursor| cursor.emit(output, value))
    }

    fn emit_record(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>, time: i64) -> Result<(), Trap> {
        self.call(|cursor| cursor.emit_record(output, key, value, Timestamp(time)))
    }

    fn forward(&mut self, output: u32) -> Result<(), Trap> {
        self.call(|cursor| cursor.forward(output))
    }

    fn count(&mut self, counter: u32, amount: u64) -> Result<(), Trap> {
        self.call(|cursor| cursor.count(counter, amount))
    }
}
