//! Joins each record with the version of a table's row that was valid at the record's time.

use super::Row;
use crate::timeline::Timeline;
use crate::{Clock, Duration, Fired, Map, Outcome, Record, Result, Setup, State, Stored, Timed, Timer, Timestamp};

/// Joins records of `T` with a versioned table of `V`, such as orders with exchange rates.
///
/// A record waits until the watermark passes its time, so the order of arrival does not matter. Late records and late
/// versions are rejected. Behind the watermark only the newest version is kept, and a deleted row leaves nothing.
pub struct TemporalJoin<T, V> {
    waiting: Timeline<T>,
    versions: Map<Timestamp, Row<V>>,
    /// Fires once the watermark has passed the time of a record or a version.
    settled: Timer,
}

impl<T: Stored, V: Stored> TemporalJoin<T, V> {
    /// Declares the state for the waiting records and for the table.
    pub fn new(setup: &mut Setup, records: impl Into<State<T>>, table: impl Into<State<V>>) -> Result<Self> {
        let (records, table) = (records.into(), table.into());
        records.refuse_ttl()?;
        table.refuse_ttl()?;
        Ok(Self {
            settled: setup.timer(&format!("{}-settled", table.name()), Clock::EventTime),
            waiting: Timeline::declare(setup, records),
            versions: setup.map(table.inside(table.name().to_owned(), &["value"])),
        })
    }

    /// Takes a record, which [`on_timer`](Self::on_timer) later gives back with its version.
    pub fn add(&self, record: &Record<T>) -> Result<Outcome> {
        self.take(record, || self.waiting.push(record.time, &record.value))
    }

    /// Sets the row from this record's time on. If two versions have the same time, the later arrival wins.
    pub fn update(&self, version: &Record<V>) -> Result<Outcome> {
        let row = Row::Value(&version.value);
        self.take(version, || self.versions.put_view(&version.time, &row))
    }

    /// Deletes the row from this record's time on.
    pub fn delete<U>(&self, record: &Record<U>) -> Result<Outcome> {
        self.take(record, || self.versions.put(&record.time, &Row::Deleted))
    }

    fn take<U>(&self, record: &Record<U>, store: impl FnOnce() -> Result<()>) -> Result<Outcome> {
        if record.is_late() {
            return Ok(Outcome::Late);
        }
        store()?;
        self.settled.set(record.time + Duration::TICK);
        Ok(Outcome::Taken)
    }

    /// Calls `emit` with each record whose time the watermark has passed, and the row at that time if there was one.
    /// Other timers are ignored.
    pub fn on_timer(&self, fired: &Fired, mut emit: impl FnMut(Timed<T>, Option<&V>) -> Result<()>) -> Result<()> {
        if !fired.is(&self.settled) {
            return Ok(());
        }
        let time = fired.time - Duration::TICK;
        let mut valid = None;
        for (age, entry) in self.versions.range(..=time).rev().enumerate() {
            match entry? {
                (_, Row::Value(value)) if age == 0 => valid = Some(value),
                (since, _) => self.versions.remove(&since),
            }
        }
        (self.waiting).expire(time, |value| emit(Timed::new(time, value), valid.as_ref()))
    }
}
