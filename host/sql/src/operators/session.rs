//! Groups each key's rows into sessions. A row extends the sessions within its gap, and can join two into one.

use tidemill_core::declaration::StateKind;

use super::Operator;
use super::accumulators::{Accumulators, Totals, WHOLE_KEY};
use crate::exec::codec::{self, RowCodec};
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::{MapKey, time_of};
use crate::exec::{Change, Done};
use crate::plan::{Session, Time, WindowColumns};
use crate::value::Value;

/// Where a session's end is among its totals.
const END: usize = 1;

#[derive(Clone)]
pub struct Sessions {
    accumulators: Accumulators,
    /// The totals of each open session, by its start.
    sessions: u32,
    /// If the operator emits rows and not totals, holds them by their time.
    rows: Option<(u32, RowCodec)>,
    time: Time,
    gap: i64,
    window: WindowColumns,
    totals: Totals,
    later: Totals,
}

impl Sessions {
    pub fn new(plan: &Session, stored: RowCodec, declarations: &mut Declarations<'_>) -> Self {
        let Session { time, gap, window, ref calls } = *plan;
        let accumulators =
            Accumulators::new(calls.as_deref().unwrap_or_default(), false, Some(time.column), &["end"], declarations);
        let sessions = accumulators.declare("sessions", StateKind::Map, declarations);
        let rows = calls.is_none().then(|| (declarations.rows("rows", StateKind::Map, &[], &stored), stored));
        declarations.timer(time.clock);
        Self { accumulators, sessions, rows, time, gap, window, totals: Totals::new(), later: Totals::new() }
    }

    fn close(&mut self, cx: &mut Context<'_>, start: i64, end: i64) -> Done {
        cx.row[self.window.start] = Value::Int(start);
        cx.row[self.window.end] = Value::Int(end);
        let Some((map, codec)) = &self.rows else {
            cx.read_key()?;
            return self.accumulators.emit(cx, WHOLE_KEY, &mut self.totals, Change::Insert);
        };
        let mut rows = Entries::in_times(*map, start, end);
        while let Some((key, stored)) = rows.next(cx.cursor)? {
            codec.load::<0>(stored, cx.row)?;
            cx.emit(Change::Insert)?;
            cx.cursor.map_remove(*map, key)?;
        }
        Ok(())
    }
}

fn end_of(stored: &[u8]) -> Done<i64> {
    codec::split_counts(stored).map(|([_, end], _)| end)
}

impl Operator for Sessions {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, _: usize, change: Change) -> Done {
        let time = cx.time_of_row(self.time)?;
        let mut start = time;
        let mut end = time + self.gap;
        // A session lasts at least one gap, so the row can touch only the last two that start by its own end.
        let mut touched = None;
        let mut before = Entries::in_times(self.sessions, i64::MIN, end).reversed().expecting(2);
        self.accumulators.load(None, &mut self.totals)?;
        while let Some((key, stored)) = before.next(cx.cursor)? {
            if end_of(stored)? < time {
                break;
            }
            std::mem::swap(&mut self.totals, &mut self.later);
            self.accumulators.load(Some(stored), &mut self.totals)?;
            if touched.replace(time_of(key)).is_some() {
                self.accumulators.merge(&mut self.totals, &self.later)?;
            }
            end = end.max(end_of(stored)?);
            if time_of(key) <= time {
                start = time_of(key);
                break;
            }
            cx.cursor.map_remove(self.sessions, key)?;
        }
        self.accumulators.apply(cx, WHOLE_KEY, &mut self.totals, change)?;
        self.totals[END] = Value::Int(end);
        Accumulators::store(&self.totals, cx.buffer);
        cx.cursor.map_put(self.sessions, &MapKey::at(start), cx.buffer)?;
        if let Some((map, codec)) = &self.rows {
            let key = MapKey::at(time).with(&cx.arrival());
            cx.put_row(*map, &key, [], codec)?;
        }
        // The timer stays where it is while the session grows, and is set again when it fires.
        if touched.is_none() { cx.set_timer(end + self.window.lag) } else { Ok(()) }
    }

    fn fire(&mut self, cx: &mut Context<'_>, due: i64) -> Done {
        let mut sessions = Entries::all(self.sessions).expecting(2);
        while let Some((key, stored)) = sessions.next(cx.cursor)? {
            let end = end_of(stored)?;
            if end + self.window.lag > due {
                return cx.set_timer(end + self.window.lag);
            }
            // A session that is overdue was a dead letter, and must not fail the later ones too.
            if end + self.window.lag == due {
                self.accumulators.load(Some(stored), &mut self.totals)?;
                self.close(cx, time_of(key), end)?;
            }
            cx.cursor.map_remove(self.sessions, key)?;
        }
        Ok(())
    }
}
