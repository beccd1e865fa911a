//! The byte layout of keys and values in the state store. Checkpoints contain this layout, so it can never change.
//!
//! ```text
//! key    = table (u32) | length of the item's key (u16) | the item's key | element
//! value  = 0 | bytes                    never expires
//!        | 1 | expiry (i64) | bytes     on the event clock
//!        | 2 | expiry (i64) | bytes     on the processing clock
//! ```
//!
//! Numbers are big-endian. The element is empty for a value, an increasing u64 for a list, and the map key for a map. A
//! timer queue is a table whose item key is empty; `TimerKey` gives its element.
//!
//! A stored key without its element is called the *owner*. It is the prefix of all entries of one item key in one
//! table.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::time::{Clock, PerClock, Timestamp};

const HEADER_BYTES: usize = 6;

/// Identifies one state of one operator, or the operator's timers on one clock. Ids are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableId(pub u32);

impl TableId {
    pub fn of(stored_key: &[u8]) -> Self {
        Self(u32::from_be_bytes(*stored_key.first_chunk().expect("a stored key starts with its table")))
    }

    /// Returns this id and advances to the next.
    pub fn take(&mut self) -> Self {
        self.0 += 1;
        Self(self.0 - 1)
    }

    pub fn keys(self) -> Range<[u8; 4]> {
        self.0.to_be_bytes()..(self.0 + 1).to_be_bytes()
    }

    /// Appends the owner: the prefix that all entries of `key` in this table share.
    pub fn write_owner(self, key: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0.to_be_bytes());
        out.extend_from_slice(&u16::try_from(key.len()).expect("keys are capped").to_be_bytes());
        out.extend_from_slice(key);
    }

    pub fn owner(self, key: &[u8]) -> Vec<u8> {
        let mut owner = Vec::with_capacity(HEADER_BYTES + key.len());
        self.write_owner(key, &mut owner);
        owner
    }
}

/// Returns a stored key without its element, or `None` for a range bound that is too short to contain an owner.
#[inline]
pub fn owner_of(stored_key: &[u8]) -> Option<&[u8]> {
    let &[.., high, low] = stored_key.first_chunk::<HEADER_BYTES>()?;
    stored_key.get(..HEADER_BYTES + usize::from(u16::from_be_bytes([high, low])))
}

/// Splits a stored key into its item key and its element.
pub fn split_key(stored_key: &[u8]) -> (&[u8], &[u8]) {
    let owner = owner_of(stored_key).expect("a stored key has an owner");
    (&owner[HEADER_BYTES..], &stored_key[owner.len()..])
}

/// The smallest key that is greater than every key that starts with `owner`.
pub fn after(owner: &[u8]) -> Vec<u8> {
    let last = owner.iter().rposition(|&byte| byte != u8::MAX).expect("a key's length is below 0xffff");
    let mut after = owner[..=last].to_vec();
    after[last] += 1;
    after
}

/// When a value expires. The struct is packed because every cached value has room for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed)]
pub struct Expiry {
    pub clock: Clock,
    pub time: Timestamp,
}

impl Expiry {
    pub fn has_passed(self, now: PerClock<Timestamp>) -> bool {
        now[self.clock] >= { self.time }
    }
}

pub fn write_value(expiry: Option<Expiry>, bytes: &[u8], out: &mut Vec<u8>) {
    match expiry {
        None => out.push(0),
        Some(Expiry { clock, time }) => {
            out.push(if clock == Clock::EventTime { 1 } else { 2 });
            out.extend_from_slice(&time.0.to_be_bytes());
        }
    }
    out.extend_from_slice(bytes);
}

pub fn split_value(stored: &[u8]) -> (Option<Expiry>, &[u8]) {
    let (tag, rest) = stored.split_first().expect("a stored value starts with its tag");
    if *tag == 0 {
        return (None, rest);
    }
    let (time, bytes) = rest.split_first_chunk().expect("a tag above zero is followed by an expiry");
    let clock = if *tag == 1 { Clock::EventTime } else { Clock::ProcessingTime };
    (Some(Expiry { clock, time: Timestamp(i64::from_be_bytes(*time)) }), bytes)
}

pub fn is_expired(stored: &[u8], now: PerClock<Timestamp>) -> bool {
    split_value(stored).0.is_some_and(|expiry| expiry.has_passed(now))
}
