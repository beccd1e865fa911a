//! Keeps one row for each key, from input that takes none back.

use std::cmp::Ordering;

use tidemill_core::declaration::StateKind;

use super::Ranking;
use crate::exec::context::{Context, Declarations};
use crate::exec::{Change, Done, map_keys};
use crate::expression::Row;
use crate::operators::Operator;
use crate::value::Value;

#[derive(Clone)]
pub struct First {
    ranking: Ranking,
    state: u32,
    old: Row,
}

impl First {
    pub fn new(ranking: Ranking, declarations: &mut Declarations<'_>) -> Self {
        let state = declarations.rows("row", StateKind::Value, &[], &ranking.stored);
        Self { ranking, state, old: Row::new(declarations.columns.len()) }
    }
}

impl Operator for First {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, _: usize, _: Change) -> Done {
        let Self { ranking, state, old } = self;
        cx.keep_alive(None)?;
        let had_row =
            cx.cursor.value_get(*state)?.map(|stored| ranking.stored.load::<0>(stored, old)).transpose()?.is_some();
        if !had_row {
            ranking.set_timer(cx)?;
        } else if match map_keys::compare(&ranking.order, cx.row, old) {
            Ordering::Equal => !ranking.prefers_later,
            order => order.is_gt(),
        } {
            return Ok(());
        }
        ranking.stored.store([], cx.row, cx.buffer);
        cx.cursor.value_put(*state, cx.buffer)?;
        if !ranking.is_continuous() {
            return Ok(());
        }
        if had_row {
            ranking.number.inspect(|&column| old[column] = Value::Int(1));
            cx.emitter.emit(cx.cursor, old, Change::Delete)?;
        }
        ranking.emit(cx, 1, Change::Insert)
    }

    fn fire(&mut self, cx: &mut Context<'_>, _: i64) -> Done {
        let Some(stored) = cx.cursor.value_get(self.state)? else { return Ok(()) };
        self.ranking.stored.load::<0>(stored, cx.row)?;
        self.ranking.emit(cx, 1, Change::Insert)?;
        self.expire(cx)
    }

    fn expire(&mut self, cx: &mut Context<'_>) -> Done {
        cx.cursor.value_clear(self.state)
    }
}
