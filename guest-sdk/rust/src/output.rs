//! An operator's outputs: records, which are written as JSON, and counters.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use serde::Serialize;

use crate::codec::{self, Json};
use crate::{Raw, Result, Timestamp, host};

/// A stream of `T`, written as JSON. An `Output<Raw>` passes records on byte for byte.
///
/// As with state, a value may be serialised more than once, so serialising it must have no side effects.
pub struct Output<T> {
    handle: host::Output,
    buffer: RefCell<Vec<u8>>,
    values: PhantomData<fn(&T)>,
}

impl<T: Serialize + 'static> Output<T> {
    pub(crate) fn declare(name: &str) -> Self {
        Self { handle: host::Output::new(name), buffer: RefCell::default(), values: PhantomData }
    }

    /// Emits with the current item's key and time.
    pub fn emit(&self, value: &T) -> Result<()> {
        self.encoded(value, |bytes| self.handle.emit(bytes))
    }

    /// Emits with the current item's key and another time.
    pub fn emit_at(&self, time: Timestamp, value: &T) -> Result<()> {
        self.encoded(value, |bytes| {
            self.handle.emit_record(None, Some(bytes), time.millis());
        })
    }

    /// Emits with another key and time.
    pub fn emit_keyed(&self, key: impl AsRef<[u8]>, time: Timestamp, value: &T) -> Result<()> {
        self.encoded(value, |bytes| {
            (self.handle).emit_record(Some(key.as_ref()), Some(bytes), time.millis());
        })
    }

    /// Emits a record with no value, which deletes `key` downstream.
    pub fn emit_tombstone(&self, key: impl AsRef<[u8]>, time: Timestamp) {
        (self.handle).emit_record(Some(key.as_ref()), None, time.millis());
    }

    /// Emits the current record unchanged, including the fields that the operator did not select. The record is not
    /// copied through the sandbox, so this is the fastest way to filter. It cannot be called for a timer.
    pub fn forward(&self) {
        self.handle.forward();
    }

    #[inline(always)]
    fn encoded(&self, value: &T, emit: impl FnOnce(&[u8])) -> Result<()> {
        if let Some(raw) = (value as &dyn Any).downcast_ref::<Raw>() {
            emit(raw.as_ref());
            return Ok(());
        }
        let mut buffer = self.buffer.borrow_mut();
        buffer.clear();
        codec::write::<Json, T>(value, &mut buffer)
            .map_err(|error| error.at("the output cannot be written as JSON"))?;
        emit(&buffer);
        Ok(())
    }
}

/// A count that the host sums over all instances and keeps in checkpoints.
pub struct Counter(host::Counter);

impl Counter {
    pub(crate) fn declare(name: &str) -> Self {
        Self(host::Counter::new(name))
    }

    /// Adds to the count, unless the current item goes on to fail.
    pub fn add(&self, amount: u64) {
        self.0.add(amount);
    }
}
