//! The times at which a key has passed. Nearly always there is one, which is stored as a plain integer.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidemill_sdk::prelude::*;

pub enum Passes {
    One(Timestamp),
    Several(Vec<Timestamp>),
}

impl Passes {
    fn times(&self) -> &[Timestamp] {
        match self {
            Self::One(time) => std::slice::from_ref(time),
            Self::Several(times) => times,
        }
    }

    pub fn any(&self, test: impl Fn(Timestamp) -> bool) -> bool {
        self.times().iter().copied().any(test)
    }

    /// Adds a time, and forgets the others up to `expired`.
    pub fn with(&self, time: Timestamp, expired: Timestamp) -> Self {
        let is_kept = |other: Timestamp| other > expired && other != time;
        if !self.any(is_kept) {
            return Self::One(time);
        }
        Self::Several(self.times().iter().copied().filter(|&other| is_kept(other)).chain([time]).collect())
    }
}

impl Serialize for Passes {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(time) => time.serialize(serializer),
            Self::Several(times) => times.serialize(serializer),
        }
    }
}

// serde's `untagged` would do this too, but it buffers each value.
impl<'de> Deserialize<'de> for Passes {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Times;

        impl<'de> de::Visitor<'de> for Times {
            type Value = Passes;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a time or a list of times")
            }

            fn visit_i64<E: de::Error>(self, millis: i64) -> Result<Passes, E> {
                Ok(Passes::One(millis.into()))
            }

            fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Passes, E> {
                self.visit_i64(millis.try_into().map_err(E::custom)?)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, times: A) -> Result<Passes, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(times)).map(Passes::Several)
            }
        }

        deserializer.deserialize_any(Times)
    }
}
