//! Interval and window joins. A row is kept until the clock shows that no more matches can come for it.

use tidemill_core::declaration::StateKind;

use super::{Pairs, SIDES};
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::MapKey;
use crate::exec::{Change, Done};
use crate::operators::Operator;
use crate::plan::Time;

#[derive(Clone)]
pub struct Timed {
    pairs: Pairs,
    sides: [Side; 2],
    /// Whether all of a key's rows are due together, as they are when the key includes a window.
    clears_at_once: bool,
}

#[derive(Clone, Copy)]
struct Side {
    /// The rows by their time, each after a flag for whether it has had a match.
    rows: u32,
    time: Time,
    /// The times of a row's matches, relative to its own.
    reach: (i64, i64),
    /// How long after its time a row is due to go.
    lifetime: i64,
}

impl Timed {
    /// The right row's time less the left row's is from `lower` to `upper`.
    pub fn new(pairs: Pairs, times: [Time; 2], lower: i64, upper: i64, declarations: &mut Declarations<'_>) -> Self {
        declarations.timer(times[0].clock);
        let sides = [0, 1].map(|side| {
            let reach = if side == 0 { (lower, upper) } else { (-upper, -lower) };
            let rows = declarations.rows(SIDES[side], StateKind::Map, &["matched"], &pairs.stored[side]);
            Side { rows, time: times[side], reach, lifetime: reach.1 + times[1 - side].lag + 1 }
        });
        Self { pairs, sides, clears_at_once: false }
    }

    pub fn clearing_at_once(mut self) -> Self {
        let lifetime = self.sides[0].lifetime.max(self.sides[1].lifetime);
        self.sides.iter_mut().for_each(|side| side.lifetime = lifetime);
        Self { clears_at_once: true, ..self }
    }
}

impl Operator for Timed {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, side: usize, _: Change) -> Done {
        let pairs = &self.pairs;
        let other = 1 - side;
        let Side { rows, time, reach, lifetime } = self.sides[side];
        let (Some(time), false) = (cx.row[time.column].as_int(), pairs.has_null_key(cx, side)?) else {
            return pairs.emit_unmatched(cx, side, Change::Insert);
        };
        let mut is_matched = false;
        let mut candidates = Entries::in_times(self.sides[other].rows, time + reach.0, time + reach.1);
        while let Some((key, stored)) = candidates.next(cx.cursor)? {
            let [was_matched] = pairs.stored[other].load(stored, cx.row)?;
            if !pairs.matches(cx, Change::Insert)? {
                continue;
            }
            is_matched = true;
            if was_matched == 0 && pairs.tracks(other) {
                cx.put_row(self.sides[other].rows, key, [1], &pairs.stored[other])?;
            }
            if pairs.kind.emits_pairs() || (was_matched == 0 && pairs.keeps_matched(other)) {
                cx.emit(Change::Insert)?;
            } else if pairs.tracks(side) {
                // A left row of a semi-join or an anti-join is settled by its first match.
                return if pairs.keeps_matched(side) { cx.emit(Change::Insert) } else { Ok(()) };
            }
        }
        let key = MapKey::at(time).with(&cx.arrival());
        cx.put_row(rows, &key, [is_matched.into()], &pairs.stored[side])?;
        cx.set_timer(time + lifetime)
    }

    fn fire(&mut self, cx: &mut Context<'_>, due: i64) -> Done {
        for (side, &Side { rows, lifetime, .. }) in self.sides.iter().enumerate() {
            let keeps_unmatched = self.pairs.kind.keeps_unmatched(side);
            let mut leaving = Entries::in_times(rows, due - lifetime, due - lifetime);
            while (keeps_unmatched || !self.clears_at_once)
                && let Some((key, stored)) = leaving.next(cx.cursor)?
            {
                if keeps_unmatched && self.pairs.stored[side].load(stored, cx.row)? == [0] {
                    self.pairs.emit_unmatched(cx, side, Change::Insert)?;
                }
                if !self.clears_at_once {
                    cx.cursor.map_remove(rows, key)?;
                }
            }
            if self.clears_at_once {
                cx.cursor.collection_clear(rows)?;
            }
        }
        Ok(())
    }
}
