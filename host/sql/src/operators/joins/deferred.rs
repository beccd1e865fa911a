//! A regular join for when only the final rows are wanted. It stores both sides, and joins them at the end of input.
//!
//! It takes no row back, and it emits in pages, so one row may have any number of matches.

use tidemill_core::declaration::StateKind;
use tidemill_core::time::Clock;

use super::{LEFT, Pairs, RIGHT, SIDES};
use crate::exec::codec::{self, RowCodec};
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::{MapKey, time_of};
use crate::exec::{Change, Done, PAGE_BYTES};
use crate::operators::Operator;

/// In place of the next left row, says that only the unmatched right rows remain.
const PAST_LEFT: i64 = i64::MAX;

#[derive(Clone)]
pub struct Deferred {
    pairs: Pairs,
    /// Each side's rows by their number in the order of arrival, each after a flag for whether it has had a match.
    rows: [u32; 2],
    /// Between two pages, holds the numbers of the next left row and the next right row.
    progress: u32,
    final_at: i64,
}

impl Deferred {
    pub fn new(pairs: Pairs, final_at: i64, declarations: &mut Declarations<'_>) -> Self {
        declarations.timer(Clock::EventTime);
        let rows =
            [LEFT, RIGHT].map(|side| declarations.rows(SIDES[side], StateKind::Map, &["matched"], &pairs.stored[side]));
        let progress = declarations.rows("progress", StateKind::Value, &SIDES, &RowCodec::default());
        Self { pairs, rows, progress, final_at }
    }

    fn rows_from(&self, side: usize, number: i64) -> Entries {
        Entries::between(self.rows[side], MapKey::at(number), None)
    }

    /// Emits one page. Returns where the next starts, if there is one.
    fn emit_page(&self, cx: &mut Context<'_>, [next_left, mut next_right]: [i64; 2]) -> Done<Option<[i64; 2]>> {
        let pairs = &self.pairs;
        let mut bytes = 0;
        let mut left = self.rows_from(LEFT, next_left);
        while let Some((left_key, left_row)) = left.next(cx.cursor)? {
            let mut is_matched = pairs.stored[LEFT].load(left_row, cx.row)? == [1];
            let mut right = self.rows_from(RIGHT, std::mem::take(&mut next_right));
            while (pairs.kind.emits_pairs() || !is_matched)
                && let Some((key, stored)) = right.next(cx.cursor)?
            {
                if bytes > PAGE_BYTES {
                    cx.put_row(self.rows[LEFT], left_key, [is_matched.into()], &pairs.stored[LEFT])?;
                    return Ok(Some([time_of(left_key), time_of(key)]));
                }
                let [was_matched] = pairs.stored[RIGHT].load(stored, cx.row)?;
                if !pairs.matches(cx, Change::Insert)? {
                    continue;
                }
                is_matched = true;
                bytes += left_row.len() + stored.len() + key.len();
                if was_matched == 0 && pairs.tracks(RIGHT) {
                    cx.put_row(self.rows[RIGHT], key, [1], &pairs.stored[RIGHT])?;
                }
                if pairs.kind.emits_pairs() || pairs.keeps_matched(LEFT) {
                    cx.emit(Change::Insert)?;
                }
            }
            if !is_matched {
                pairs.emit_unmatched(cx, LEFT, Change::Insert)?;
            }
            bytes += left_key.len() + left_row.len();
            if bytes > PAGE_BYTES {
                return Ok(Some([time_of(left_key) + 1, 0]));
            }
        }
        let mut right = self.rows_from(RIGHT, next_right);
        while pairs.tracks(RIGHT)
            && let Some((key, stored)) = right.next(cx.cursor)?
        {
            if bytes > PAGE_BYTES {
                return Ok(Some([PAST_LEFT, time_of(key)]));
            }
            bytes += key.len() + stored.len();
            if pairs.stored[RIGHT].load(stored, cx.row)? == [0] {
                pairs.emit_unmatched(cx, RIGHT, Change::Insert)?;
            }
        }
        Ok(None)
    }
}

impl Operator for Deferred {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, side: usize, change: Change) -> Done {
        if self.pairs.has_null_key(cx, side)? {
            return self.pairs.emit_unmatched(cx, side, change);
        }
        let key = MapKey::at(cx.cursor.take_element() as i64);
        cx.put_row(self.rows[side], &key, [0], &self.pairs.stored[side])?;
        if side == LEFT || self.pairs.tracks(RIGHT) { cx.set_timer(self.final_at) } else { Ok(()) }
    }

    fn fire(&mut self, cx: &mut Context<'_>, due: i64) -> Done {
        let stored = cx.cursor.value_get(self.progress)?.map(codec::split_counts).transpose()?;
        let start = stored.map_or([0, 0], |(next, _)| next);
        // The job ends after this, so there is no need to clear the rows.
        let Some(next) = self.emit_page(cx, start)? else { return Ok(()) };
        RowCodec::default().store(next, cx.row, cx.buffer);
        cx.cursor.value_put(self.progress, cx.buffer)?;
        cx.set_timer(due + 1)
    }
}
