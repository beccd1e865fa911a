//! Joins each left row, as it arrives, with the right rows that are there at that moment.

use tidemill_core::declaration::{StateKind, Ttl};

use super::{LEFT, Pairs, RIGHT};
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::MapKey;
use crate::exec::{Change, Done, codec};
use crate::operators::Operator;
use crate::value::Value;

#[derive(Clone)]
pub struct Lookup {
    pairs: Pairs,
    /// The distinct right rows, each after its number of copies.
    right: u32,
    /// If left rows can be taken back: for each, the number of right rows that it matched, and then their columns.
    /// The right side may have changed by then.
    matched: Option<u32>,
}

impl Lookup {
    pub fn new(pairs: Pairs, can_retract: [bool; 2], ttl: Option<Ttl>, declarations: &mut Declarations<'_>) -> Self {
        let right = declarations.rows("right", StateKind::Map, &["copies"], &pairs.stored[RIGHT]);
        let matched = can_retract[LEFT].then(|| declarations.state("matched", StateKind::Map, Vec::new()));
        matched.inspect(|&state| declarations.declared.states[state as usize].ttl = ttl);
        Self { pairs, right, matched }
    }

    fn identity(&self, cx: &mut Context<'_>, side: usize) -> MapKey {
        self.pairs.stored[side].store([], cx.row, cx.buffer);
        MapKey::default().with_identity(cx.buffer)
    }

    fn change_right(&self, cx: &mut Context<'_>, change: Change) -> Done {
        let key = self.identity(cx, RIGHT);
        let stored = cx.cursor.map_get(self.right, &key)?.map(codec::split_counts).transpose()?;
        match stored.map_or(0, |([copies], _)| copies) + change.sign() {
            ..0 => {
                cx.lacks_deleted_row = true;
                Ok(())
            }
            0 => cx.cursor.map_remove(self.right, &key),
            copies => cx.put_row(self.right, &key, [copies], &self.pairs.stored[RIGHT]),
        }
    }

    fn look_up(&self, cx: &mut Context<'_>) -> Done {
        let right = &self.pairs.stored[RIGHT];
        let mut found = 0;
        let mut matched = Vec::new();
        let mut rows = Entries::all(self.right);
        while let Some((_, stored)) = rows.next(cx.cursor)? {
            let [copies] = right.load(stored, cx.row)?;
            for _ in 0..if self.pairs.matches(cx, Change::Insert)? { copies } else { 0 } {
                found += 1;
                self.matched.inspect(|_| right.write(cx.row, &mut matched));
                cx.emit(Change::Insert)?;
            }
        }
        if let Some(state) = self.matched {
            let key = self.identity(cx, LEFT).with(&cx.arrival());
            codec::begin_array(1 + found * right.columns().count(), cx.buffer);
            codec::write(&Value::Int(found as i64), cx.buffer);
            cx.buffer.extend_from_slice(&matched);
            cx.cursor.map_put(state, &key, cx.buffer)?;
        }
        if found == 0 { self.pairs.emit_unmatched(cx, LEFT, Change::Insert) } else { Ok(()) }
    }

    fn take_back(&self, cx: &mut Context<'_>, state: u32) -> Done {
        let mut copies = Entries::with_prefix(state, self.identity(cx, LEFT)).expecting(1);
        let Some((key, stored)) = copies.next(cx.cursor)? else {
            cx.lacks_deleted_row = true;
            return Ok(());
        };
        cx.cursor.map_remove(state, key)?;
        let ([found], mut rest) = codec::split_counts(stored)?;
        for _ in 0..found {
            self.pairs.stored[RIGHT].read(&mut rest, cx.row)?;
            cx.emit(Change::Delete)?;
        }
        if found == 0 { self.pairs.emit_unmatched(cx, LEFT, Change::Delete) } else { Ok(()) }
    }
}

impl Operator for Lookup {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, side: usize, change: Change) -> Done {
        match self.matched {
            _ if side == RIGHT => self.change_right(cx, change),
            _ if self.pairs.has_null_key(cx, LEFT)? => self.pairs.emit_unmatched(cx, LEFT, change),
            Some(state) if change == Change::Delete => self.take_back(cx, state),
            _ => self.look_up(cx),
        }
    }
}
