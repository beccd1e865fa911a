//! Keeps the current row of a changing table, so that records can look it up without waiting.

use serde::{Deserialize, Serialize};

use super::Row;
use crate::{Clock, Duration, Fired, Record, Result, Setup, State, Stored, Timer, Timestamp, Value};

#[derive(Serialize, Deserialize)]
struct Change<V> {
    time: Timestamp,
    row: Row<V>,
}

/// The newest row for each key. A change older than the stored one is ignored.
///
/// A delete is remembered until the watermark passes it, so only a late change can bring an older
/// row back. Rows stay until they are deleted, or the [`State`]'s TTL runs out.
pub struct LookupTable<V> {
    newest: Value<Change<V>>,
    forget: Timer,
}

impl<V: Stored> LookupTable<V> {
    /// Declares the table.
    pub fn new(setup: &mut Setup, state: impl Into<State<V>>) -> Self {
        let state = state.into();
        let name = state.name();
        Self {
            newest: setup.value(state.inside(name.to_owned(), &["row", "value"])),
            forget: setup.timer(&format!("{name}-forget"), Clock::EventTime),
        }
    }

    /// The current key's row.
    pub fn get(&self) -> Result<Option<V>> {
        Ok(self.newest.get()?.and_then(|newest| newest.row.into_value()))
    }

    /// Inserts or replaces the row.
    pub fn update(&self, record: &Record<V>) -> Result<()> {
        self.apply(record.time, Row::Value(&record.value))
    }

    /// Deletes the row, as for a tombstone.
    pub fn delete<U>(&self, record: &Record<U>) -> Result<()> {
        self.forget.set(record.time + Duration::TICK);
        self.apply(record.time, Row::Deleted)
    }

    fn apply(&self, time: Timestamp, row: Row<&V>) -> Result<()> {
        if self.newest.get()?.is_some_and(|newest| newest.time > time) {
            return Ok(());
        }
        self.newest.put_view(&Change { time, row })
    }

    /// Forgets a delete that the watermark has passed. Other timers are ignored.
    pub fn on_timer(&self, fired: &Fired) -> Result<()> {
        if fired.is(&self.forget)
            && let Some(Change { time, row: Row::Deleted }) = self.newest.get()?
            && time < fired.time
        {
            self.newest.clear();
        }
        Ok(())
    }
}
