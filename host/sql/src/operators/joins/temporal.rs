//! Joins each left row with the right row that was valid at its time. It waits until the watermark has passed that time.

use tidemill_core::declaration::StateKind;
use tidemill_core::time::Clock;

use super::{LEFT, Pairs, RIGHT};
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::MapKey;
use crate::exec::{Change, Done};
use crate::expression::ColumnId;
use crate::operators::Operator;
use crate::plan::Time;

#[derive(Clone)]
pub struct Temporal {
    pairs: Pairs,
    time: Time,
    version: ColumnId,
    /// The left rows, by their time.
    waiting: u32,
    /// The right rows, by the time from which they are valid. Each follows a flag, which is 0 for a deletion.
    /// The last deletion stays, so that a late version cannot bring the row back.
    versions: u32,
    /// Whether the current record has deleted the right row, and not replaced it.
    is_deleted: bool,
}

impl Temporal {
    pub fn new(pairs: Pairs, time: Time, version: ColumnId, declarations: &mut Declarations<'_>) -> Self {
        declarations.timer(Clock::EventTime);
        let waiting = declarations.rows("waiting", StateKind::Map, &[], &pairs.stored[LEFT]);
        let versions = declarations.rows("versions", StateKind::Map, &["exists"], &pairs.stored[RIGHT]);
        Self { pairs, time, version, waiting, versions, is_deleted: false }
    }

    /// A version's timer removes the versions before it.
    fn put_version(&self, cx: &mut Context<'_>, time: i64, exists: bool) -> Done {
        cx.put_row(self.versions, &MapKey::at(time), [exists.into()], &self.pairs.stored[RIGHT])?;
        cx.set_timer(time + self.time.lag + 1)
    }
}

impl Operator for Temporal {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn begin(&mut self, _: &mut Context<'_>) -> Done {
        self.is_deleted = false;
        Ok(())
    }

    fn change(&mut self, cx: &mut Context<'_>, side: usize, change: Change) -> Done {
        if side == RIGHT {
            self.is_deleted = change == Change::Delete;
            return if self.is_deleted { Ok(()) } else { self.put_version(cx, cx.int(self.version)?, true) };
        }
        let (Some(time), false) = (cx.row[self.time.column].as_int(), self.pairs.has_null_key(cx, LEFT)?) else {
            return self.pairs.emit_unmatched(cx, LEFT, Change::Insert);
        };
        let key = MapKey::at(time).with(&cx.arrival());
        cx.put_row(self.waiting, &key, [], &self.pairs.stored[LEFT])?;
        cx.set_timer(time + self.time.lag + 1)
    }

    fn finish(&mut self, cx: &mut Context<'_>) -> Done {
        // A deleted row has the time from which it was valid, so the deletion takes the time of its record.
        if self.is_deleted { self.put_version(cx, cx.int(self.version)?.max(cx.time.0), false) } else { Ok(()) }
    }

    fn fire(&mut self, cx: &mut Context<'_>, due: i64) -> Done {
        let time = due - self.time.lag - 1;
        let mut versions = Entries::in_times(self.versions, i64::MIN, time).reversed().expecting(2);
        let valid = versions.next(cx.cursor)?.map(|(_, stored)| stored.to_vec());
        while let Some((older, _)) = versions.next(cx.cursor)? {
            cx.cursor.map_remove(self.versions, older)?;
        }
        let mut rows = Entries::in_times(self.waiting, time, time);
        while let Some((key, stored)) = rows.next(cx.cursor)? {
            self.pairs.stored[LEFT].load::<0>(stored, cx.row)?;
            let exists =
                valid.as_ref().map(|valid| self.pairs.stored[RIGHT].load(valid, cx.row)).transpose()? == Some([1]);
            match exists && self.pairs.matches(cx, Change::Insert)? {
                true => cx.emit(Change::Insert)?,
                false => self.pairs.emit_unmatched(cx, LEFT, Change::Insert)?,
            }
            cx.cursor.map_remove(self.waiting, key)?;
        }
        Ok(())
    }
}
