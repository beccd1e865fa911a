//! Timestamps, the two clocks (event time and processing time), and the engine's only access to the wall clock.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch. Watermarks may also be `NONE` or `END`; record times never are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The initial watermark, before any time is known.
    pub const NONE: Self = Self(i64::MIN);
    /// The watermark after all input, and the expiry of entries that never expire.
    pub const END: Self = Self(i64::MAX);

    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }

    #[must_use]
    #[inline]
    pub fn plus_millis(self, millis: u64) -> Self {
        Self(self.0.saturating_add(i64::try_from(millis).unwrap_or(i64::MAX)))
    }

    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }

    #[must_use]
    pub fn just_before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn is_none(&self) -> bool {
        *self == Self::NONE
    }

    /// The time elapsed since `earlier`, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// Encodes the timestamp so that byte order matches time order.
    pub fn to_sortable(self) -> [u8; 8] {
        (self.0 ^ i64::MIN).to_be_bytes()
    }

    pub fn from_sortable(bytes: [u8; 8]) -> Self {
        Self(i64::from_be_bytes(bytes) ^ i64::MIN)
    }
}

fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

impl Default for Timestamp {
    fn default() -> Self {
        Self::NONE
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(instant) => instant.fmt(f),
            Err(_) => self.0.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Clock {
    EventTime,
    ProcessingTime,
}

impl Clock {
    pub const BOTH: [Self; 2] = [Self::EventTime, Self::ProcessingTime];
}

impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EventTime => "event time",
            Self::ProcessingTime => "processing time",
        })
    }
}

/// One `T` for each clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerClock<T> {
    pub event: T,
    pub processing: T,
}

impl<T> PerClock<T> {
    pub fn from_fn(mut make: impl FnMut(Clock) -> T) -> Self {
        Self { event: make(Clock::EventTime), processing: make(Clock::ProcessingTime) }
    }
}

impl<T> Index<Clock> for PerClock<T> {
    type Output = T;

    fn index(&self, clock: Clock) -> &T {
        match clock {
            Clock::EventTime => &self.event,
            Clock::ProcessingTime => &self.processing,
        }
    }
}

impl<T> IndexMut<Clock> for PerClock<T> {
    fn index_mut(&mut self, clock: Clock) -> &mut T {
        match clock {
            Clock::EventTime => &mut self.event,
            Clock::ProcessingTime => &mut self.processing,
        }
    }
}

/// The source of wall-clock time. It must never move backwards.
pub trait WallClock: Send + Sync {
    fn now(&self) -> Timestamp;
}

/// Starts timing some work. The measurement must not affect any result.
#[expect(clippy::disallowed_methods, reason = "it is only ever used to measure")]
pub fn start_timing() -> std::time::Instant {
    std::time::Instant::now()
}
