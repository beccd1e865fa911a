//! Decides which columns can order a stream or place its rows in windows.

use sqlparser::tokenizer::Span;
use tidemill_core::error::list_names;
use tidemill_core::time::Clock;

use super::{Planner, typing};
use crate::expression::{ColumnId, Expr};
use crate::mistake::{Mistake, Planned, Remedy};
use crate::plan::{Branch, Operation, Origin, Relation, SortKey, Time};
use crate::table::TableTime;
use crate::value::Type;

/// The clock that a column is known to follow.
pub fn find(relation: &Relation, column: ColumnId) -> Option<Time> {
    relation.times.iter().copied().chain([Time::ARRIVAL]).find(|time| time.column == column)
}

/// Like `find`, but while the watermark waits for the end of input, every TIMESTAMP is ahead of it and will do.
pub fn usable(planner: &Planner<'_>, relation: &Relation, column: ColumnId) -> Option<Time> {
    let is_usable = relation.is_unordered && planner.columns[column].kind == Type::Timestamp;
    find(relation, column).or(is_usable.then_some(Time { column, clock: Clock::EventTime, lag: 0 }))
}

/// What a query uses a time for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Window,
    Order,
    Version,
}

/// Makes `expr` a column that follows a clock, or explains why it cannot be one.
pub fn require(
    planner: &mut Planner<'_>,
    relation: &mut Relation,
    expr: Expr,
    span: Span,
    purpose: Purpose,
) -> Planned<Time> {
    let expr = match expr.kind {
        Type::Date => typing::cast(planner, expr, &Type::Timestamp, false).map_err(|why| Mistake::at(span, why))?,
        _ => expr,
    };
    let shown = typing::describe(planner, &expr);
    let doubts = typing::doubts(planner, std::slice::from_ref(&expr));
    let column = expr.as_column().unwrap_or_else(|| planner.materialize(relation, expr));
    if let Some(time) = usable(planner, relation, column) {
        return Ok(time);
    }
    let events = relation.times.iter().filter(|time| time.clock == Clock::EventTime);
    let events: Vec<_> = events.map(|time| &planner.columns[time.column].name).collect();
    let advice = match events.is_empty() {
        _ if relation.is_unordered => "make a TIMESTAMP of it in a CTE, with CAST or TO_TIMESTAMP".into(),
        false => format!("use {}", list_names(events)),
        true => {
            "that is a source's `time` field, the `window_time` of a window's results, or PROCTIME(). A regular join \
                 or an aggregate with no window leaves none"
                .into()
        }
    };
    let role = match purpose {
        Purpose::Window => "a window's time",
        Purpose::Order => "the first ORDER BY key of an OVER window",
        Purpose::Version => "the time after FOR SYSTEM_TIME AS OF",
    };
    let mistake =
        Mistake::at(span, format!("{role} must be a column that follows the watermark, not {shown}; {advice}{doubts}"));
    Err(Mistake { remedy: remedy(planner, relation, column, purpose), ..mistake })
}

/// Suggests making the column its table's time field, if the table has none and that would make it usable.
pub fn remedy(planner: &Planner<'_>, relation: &Relation, column: ColumnId, purpose: Purpose) -> Option<Remedy> {
    let field = planner.columns[column].field.as_ref()?;
    let table = &planner.tables[field.table];
    // A deduplication keeps the time that it is ordered by.
    let keeps_time = |branch: &Branch| match &branch.origin {
        Origin::Scan { .. } => true,
        Origin::Stateful(stateful) => {
            matches!(&stateful.operation, Operation::Rank(rank) if rank.order.first() == Some(&SortKey::ascending(column)))
        }
    };
    let kind = &planner.columns[column].kind;
    // A number after ORDER BY is more likely an amount than a time.
    let may_be_time = *kind == Type::Timestamp || (kind.is_numeric() && purpose != Purpose::Order);
    (table.time == TableTime::None && relation.branches.iter().all(keeps_time) && may_be_time)
        .then(|| Remedy::Time { stream: table.stream.clone(), path: field.path.join(".") })
}
