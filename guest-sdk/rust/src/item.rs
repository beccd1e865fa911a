//! What a handler is given: a record, a tombstone or a timer that fired.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Result, Timer, Timestamp, bytes, ensure};

/// One record, with its value read as `T`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record<T> {
    /// What the pipeline's `key` gives. State and timers belong to this key.
    pub key: Key,
    /// The record's value.
    pub value: T,
    /// The record's event time.
    pub time: Timestamp,
    /// The operator's watermark, or [`Timestamp::MIN`] before there is one.
    pub watermark: Timestamp,
    /// The index of the record's input in the operator's `inputs`; see
    /// [`Setup::input_names`](crate::Setup::input_names).
    pub input: usize,
}

/// A record with a key and no value: a delete.
pub type Tombstone = Record<()>;

impl<T> Record<T> {
    /// Whether the watermark has passed this record's time.
    pub fn is_late(&self) -> bool {
        self.time < self.watermark
    }

    /// Fails unless the record is delivered in event-time order. Call it from logic that relies on that order.
    pub fn require_order(&self) -> Result<()> {
        ensure!(
            self.time == self.watermark,
            "this operator needs records in time order; set `order = \"event-time\"` on it"
        );
        Ok(())
    }

    /// A record with the same key, times and input, but another value.
    pub fn with<U>(&self, value: U) -> Record<U> {
        Record { key: self.key.clone(), value, time: self.time, watermark: self.watermark, input: self.input }
    }
}

/// Whether a window or a join accepted a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a late record vanishes unless it is sent on, as a rule to the output `late`"]
pub enum Outcome {
    /// The record was accepted.
    Taken,
    /// The record came too late, and changed nothing.
    Late,
}

impl Outcome {
    /// Whether it is [`Late`](Self::Late).
    pub fn is_late(self) -> bool {
        self == Self::Late
    }
}

/// A value and the time of the record that brought it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timed<T> {
    /// The record's time.
    pub time: Timestamp,
    /// The record's value.
    pub value: T,
}

impl<T> Timed<T> {
    pub(crate) fn new(time: Timestamp, value: T) -> Self {
        Self { time, value }
    }
}

/// A timer that has come due.
#[derive(Clone, Debug)]
pub struct Fired {
    /// The key that set it.
    pub key: Key,
    /// When it was due, on its own clock.
    pub time: Timestamp,
    /// The operator's watermark.
    pub watermark: Timestamp,
    pub(crate) timer: u32,
}

impl Fired {
    /// Whether it was set through `timer`.
    pub fn is(&self, timer: &Timer) -> bool {
        self.timer == timer.id()
    }
}

/// A slice of a batch's buffer. It is reference-counted, so that operator authors need neither copies nor lifetimes.
#[derive(Clone)]
pub(crate) struct Shared {
    buffer: Rc<Vec<u8>>,
    range: Range<usize>,
}

impl Shared {
    #[inline]
    pub(crate) fn slice(buffer: &Rc<Vec<u8>>, range: Range<usize>) -> Self {
        let buffer = Rc::clone(buffer);
        Self { buffer, range }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[self.range.clone()]
    }

    /// Stores text as text, so that tools can show it.
    pub(crate) fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.bytes()) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(self.bytes()),
        }
    }

    pub(crate) fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrBytes;

        impl de::Visitor<'_> for TextOrBytes {
            type Value = Shared;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Shared, E> {
                self.visit_bytes(text.as_bytes())
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Shared, E> {
                Ok(bytes.to_vec().into())
            }
        }

        deserializer.deserialize_any(TextOrBytes)
    }
}

impl From<Vec<u8>> for Shared {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), buffer: Rc::new(bytes) }
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Shared {}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        String::from_utf8_lossy(self.bytes()).fmt(f)
    }
}

/// An item's key. It is written as text, and cloning it copies nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(pub(crate) Shared);

impl Key {
    /// The key as text. Bytes that are not UTF-8, which only Kafka can bring, become U+FFFD.
    #[inline(always)]
    pub fn text(&self) -> Cow<'_, str> {
        bytes::text(self.as_ref()).map_or_else(|| String::from_utf8_lossy(self.as_ref()), Cow::Borrowed)
    }
}

impl AsRef<[u8]> for Key {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self(text.as_bytes().to_vec().into())
    }
}

impl PartialEq<&str> for Key {
    fn eq(&self, text: &&str) -> bool {
        self.as_ref() == text.as_bytes()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text())
    }
}

impl Serialize for Key {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.serialize_str(&self.text()) } else { self.0.store(serializer) }
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Shared::load(deserializer).map(Self)
    }
}
