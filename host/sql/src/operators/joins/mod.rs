//! The joins. The two sides have different columns, so a pair of rows is one row with both filled in.

mod deferred;
mod lookup;
mod regular;
mod temporal;
mod timed;

use tidemill_core::declaration::{Fault, Ttl};

use super::Operator;
use crate::exec::codec::RowCodec;
use crate::exec::context::{Context, Declarations};
use crate::exec::{Change, Done};
use crate::expression::Expr;
use crate::plan::{Join, JoinKind, JoinMethod, Time};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const SIDES: [&str; 2] = ["left", "right"];

/// `stored` has the columns of each side that are needed, and `can_retract` says which sides take rows back.
pub fn new(
    join: &Join,
    stored: [RowCodec; 2],
    can_retract: [bool; 2],
    final_at: Option<i64>,
    ttl: Option<Ttl>,
    declarations: &mut Declarations<'_>,
) -> Box<dyn Operator> {
    let Join { kind, method, condition, null_keys } = join.clone();
    let pairs = Pairs { kind, condition, null_keys, stored };
    match method {
        JoinMethod::Regular if let Some(time) = final_at => {
            Box::new(deferred::Deferred::new(pairs, time, declarations))
        }
        JoinMethod::Regular => Box::new(regular::Regular::new(pairs, can_retract, ttl, declarations)),
        JoinMethod::Interval { times, lower, upper } => {
            Box::new(timed::Timed::new(pairs, times, lower, upper, declarations))
        }
        JoinMethod::Window(windows) => {
            // No row of a window comes once the clock has reached its end, which is one less than passing it.
            let times = windows.map(|window| Time { column: window.end, clock: window.clock, lag: window.lag - 1 });
            Box::new(timed::Timed::new(pairs, times, 0, 0, declarations).clearing_at_once())
        }
        JoinMethod::Temporal { time, version } => Box::new(temporal::Temporal::new(pairs, time, version, declarations)),
        JoinMethod::Lookup => Box::new(lookup::Lookup::new(pairs, can_retract, ttl, declarations)),
    }
}

/// What all joins know of how rows pair up.
#[derive(Clone)]
struct Pairs {
    kind: JoinKind,
    condition: Option<Expr>,
    null_keys: [Option<Expr>; 2],
    stored: [RowCodec; 2],
}

impl Pairs {
    /// A pair for which the condition cannot be computed is a dead letter, and no match.
    #[inline]
    fn matches(&self, cx: &mut Context<'_>, change: Change) -> Done<bool> {
        match self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(cx.row)) {
            Ok(holds) => Ok(holds),
            Err(cause) => cx.reject(change, cause).map(|()| false),
        }
    }

    /// Whether the row has a NULL in its key, and so can match nothing.
    #[inline]
    fn has_null_key(&self, cx: &Context<'_>, side: usize) -> Done<bool> {
        self.null_keys[side].as_ref().map_or(Ok(false), |test| test.holds(cx.row).map_err(Fault))
    }

    /// Whether a row of this side is emitted by itself once it has a match, as in a semi-join.
    fn keeps_matched(&self, side: usize) -> bool {
        self.kind == JoinKind::Semi && side == LEFT
    }

    /// Whether it matters to a row of this side that it has a match.
    fn tracks(&self, side: usize) -> bool {
        self.keeps_matched(side) || self.kind.keeps_unmatched(side)
    }

    /// Emits the row of `side` with NULL for the other side, if the join keeps such rows.
    fn emit_unmatched(&self, cx: &mut Context<'_>, side: usize, change: Change) -> Done {
        if !self.kind.keeps_unmatched(side) {
            return Ok(());
        }
        self.stored[1 - side].set_null(cx.row);
        cx.emit(change)
    }
}
