//! Keeps the first rows of each key in some order: Top-N, deduplication, and the sorting of a finite result.

mod first;
mod top;

use tidemill_core::declaration::Ttl;
use tidemill_core::time::Clock;

use super::Operator;
use crate::exec::codec::RowCodec;
use crate::exec::context::{Context, Declarations};
use crate::exec::{Change, Done};
use crate::expression::ColumnId;
use crate::plan::{SortKey, WindowColumns};
use crate::value::Value;

#[derive(Clone)]
pub struct Ranking {
    pub order: Vec<SortKey>,
    pub limit: u64,
    /// The column for each row's number, if anything reads it.
    pub number: Option<ColumnId>,
    pub prefers_later: bool,
    pub emission: Emission,
    pub stored: RowCodec,
}

#[derive(Clone, Copy)]
pub enum Emission {
    /// Each row that changes the first rows takes back those that it displaces.
    Continuous,
    /// Once, when the window in the key closes.
    Window(WindowColumns),
    /// Once, by timers from this time on.
    Final(i64),
}

pub fn new(
    ranking: Ranking,
    can_retract: bool,
    ttl: Option<Ttl>,
    declarations: &mut Declarations<'_>,
) -> Box<dyn Operator> {
    match ranking.emission {
        Emission::Continuous => declarations.expiry(ttl),
        Emission::Window(window) => declarations.timer(window.clock),
        Emission::Final(_) => declarations.timer(Clock::EventTime),
    }
    match ranking.limit == 1 && !can_retract {
        true => Box::new(first::First::new(ranking, declarations)),
        false => Box::new(top::Top::new(ranking, can_retract, declarations)),
    }
}

impl Ranking {
    fn is_continuous(&self) -> bool {
        matches!(self.emission, Emission::Continuous)
    }

    /// Must be called for a key's first row.
    fn set_timer(&self, cx: &mut Context<'_>) -> Done {
        match self.emission {
            Emission::Continuous => Ok(()),
            Emission::Window(window) => cx.set_timer(cx.int(window.end)? + window.lag),
            Emission::Final(time) => cx.set_timer(time),
        }
    }

    fn emit(&self, cx: &mut Context<'_>, number: u64, change: Change) -> Done {
        self.number.inspect(|&column| cx.row[column] = Value::Int(number as i64));
        cx.emit(change)
    }

    fn emit_stored(&self, cx: &mut Context<'_>, stored: &[u8], number: u64, change: Change) -> Done {
        self.stored.load::<0>(stored, cx.row)?;
        self.emit(cx, number, change)
    }
}
