//! Joins each left row, as it arrives, with the latest right row that has its key.

use tidemill_core::declaration::StateKind;

use super::{LEFT, Pairs, RIGHT};
use crate::exec::context::{Context, Declarations};
use crate::exec::{Change, Done};
use crate::operators::Operator;

#[derive(Clone)]
pub struct Lookup {
    pairs: Pairs,
    latest: u32,
}

impl Lookup {
    pub fn new(pairs: Pairs, declarations: &mut Declarations<'_>) -> Self {
        Self { latest: declarations.rows("latest", StateKind::Value, &[], &pairs.stored[RIGHT]), pairs }
    }
}

impl Operator for Lookup {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, side: usize, change: Change) -> Done {
        let right = &self.pairs.stored[RIGHT];
        if side == LEFT {
            let has_key = !self.pairs.has_null_key(cx, LEFT)?;
            let stored = cx.cursor.value_get(self.latest)?.filter(|_| has_key);
            let has_right = stored.map(|stored| right.load::<0>(stored, cx.row)).transpose()?.is_some();
            return self.pairs.emit_only_match(cx, has_right);
        }
        right.store([], cx.row, cx.buffer);
        match change {
            Change::Insert => cx.cursor.value_put(self.latest, cx.buffer),
            Change::Delete if cx.cursor.value_get(self.latest)? == Some(cx.buffer) => {
                cx.cursor.value_clear(self.latest)
            }
            Change::Delete => Ok(()),
        }
    }
}
