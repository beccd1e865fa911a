//! State that keeps values in time order, with ties in order of arrival.

use std::ops::RangeInclusive;

use serde::Serialize;

use crate::{Entries, Map, Result, Setup, State, Stored, Timestamp};

/// A time, and a sequence number among the values with that time.
pub(crate) type Position = (Timestamp, u64);

pub(crate) struct Timeline<T>(Map<Position, T>);

impl<T: Stored> Timeline<T> {
    pub fn declare(setup: &mut Setup, state: State<T>) -> Self {
        Self(setup.map(state))
    }

    /// `value` is a `T`, or a view that serialises like one. Values with the same time must be removed together,
    /// because a missing sequence number 0 is taken to mean that the time has no values.
    pub fn push(&self, time: Timestamp, value: &impl Serialize) -> Result<()> {
        // Most times are used once, and a lookup costs the host less than a scan.
        let mut place = 0;
        if self.0.contains(&(time, 0)) {
            let last = self.0.last((time, 0)..=(time, u64::MAX))?;
            place = last.map_or(0, |((_, place), _)| place + 1);
        }
        self.0.put_view(&(time, place), value)
    }

    pub fn during(&self, times: RangeInclusive<Timestamp>) -> Entries<'_, Position, T> {
        self.0.range((*times.start(), 0)..=(*times.end(), u64::MAX))
    }

    /// Removes the values of these times, and visits each.
    pub fn drain(
        &self,
        times: RangeInclusive<Timestamp>,
        mut visit: impl FnMut(Timestamp, T) -> Result<()>,
    ) -> Result<()> {
        self.during(times).try_for_each(|entry| {
            let (position, value) = entry?;
            self.0.remove(&position);
            visit(position.0, value)
        })
    }

    /// Removes the values of `time` and visits each. Earlier values are left over from a timer that failed and was
    /// dead-lettered, so they are removed without a visit.
    pub fn expire(&self, time: Timestamp, mut visit: impl FnMut(T) -> Result<()>) -> Result<()> {
        self.drain(Timestamp::MIN..=time, |at, value| match at == time {
            true => visit(value),
            false => Ok(()),
        })
    }

    pub fn replace(&self, position: Position, value: &T) -> Result<()> {
        self.0.put(&position, value)
    }
}
