//! Plans ROW_NUMBER and LIMIT, for Top-N and deduplication.
//!
//! What ROW_NUMBER costs depends on a filter that comes later, such as `WHERE place <= 3` in the enclosing query. So
//! its operator starts with no limit. [`filter`] sets one, and [`settle`] must be called before any other operator
//! reads the rows.

use sqlparser::tokenizer::Span;
use tidemill_core::time::Clock;

use super::over::add_over;
use super::{Planner, times, window_functions};
use crate::expression::{ColumnId, Comparison, Expr, Op};
use crate::mistake::{Mistake, Planned};
use crate::plan::aggregates::{AggregateCall, AggregateFunction};
use crate::plan::{Branch, Frame, Input, Operation, Origin, Over, Rank, Relation, SortKey, Stateful, Step, Time};

/// Numbers the rows of each key. If they are numbered in the order of their time, no number ever changes.
pub fn add(
    planner: &Planner<'_>,
    relation: &mut Relation,
    key: Vec<ColumnId>,
    order: Vec<SortKey>,
    number: ColumnId,
    span: Span,
) {
    let window = relation.window_within(&key);
    let first = order.first().filter(|_| window.is_none());
    // A column that may be NULL cannot order a stream, so only the time that the source gives counts here.
    let time =
        first.map_or(Some(Time::ARRIVAL), |first| times::find(relation, first.column)).filter(|_| window.is_none());
    let is_forwards = first.is_none_or(|first| !first.is_descending);
    if let Some(time) = time.filter(|_| is_forwards && !relation.is_updating()) {
        let count = AggregateCall {
            function: AggregateFunction::Count,
            argument: None,
            filter: None,
            is_distinct: false,
            output: number,
        };
        let over =
            Over { time, ties: order.into_iter().skip(1).collect(), frame: Frame::Rows(None), calls: vec![count] };
        let label = planner.label("first");
        add_over(relation, label, key.clone(), over);
        return relation.keys.push([key, vec![number]].concat());
    }
    let input = std::mem::take(relation);
    let mut described =
        Relation { columns: input.columns.clone(), keys: vec![[&key[..], &[number]].concat()], ..Relation::default() };
    described.columns.insert(number);
    described.keys.extend(input.keys.iter().cloned());
    described.windows.extend(window);
    let is_window_time =
        |time: &&Time| window.is_some_and(|window| window_functions::is_window_time(planner, window, time.column));
    described.times.extend(input.times.iter().filter(is_window_time));
    described.version = first
        .and_then(|first| times::usable(planner, &input, first.column))
        .filter(|time| time.clock == Clock::EventTime)
        .map(|time| time.column);
    // Rows arrive in the order of processing time, so it needs no column.
    let is_arrival =
        |sort: &SortKey| times::find(&input, sort.column).is_some_and(|time| time.clock == Clock::ProcessingTime);
    let by_arrival = order.iter().position(is_arrival);
    let prefers_later = by_arrival.map_or(!is_forwards && described.version.is_some(), |at| order[at].is_descending);
    let order = order[..by_arrival.unwrap_or(order.len())].to_vec();
    let operation = Operation::Rank(Rank { order, limit: None, number, prefers_later, window, span });
    let stateful = Stateful { label: planner.label("rank"), inputs: vec![Input { relation: input, key }], operation };
    *relation = Relation { branches: Relation::from_stateful(stateful, window.is_none()).branches, ..described };
}

/// Applies one conjunct of a filter. If it bounds a ROW_NUMBER from above, the operator keeps only that many rows.
pub fn filter(relation: &mut Relation, condition: Expr) {
    let Some((column, limit, is_implied)) = as_upper_bound(&condition) else {
        return relation.push(Step::Filter(condition));
    };
    if limit <= 1 {
        let numbered = relation.keys.iter().filter(|key| key.last() == Some(&column) && is_numbering(relation, column));
        let unique: Vec<_> = numbered.map(|key| key[..key.len() - 1].to_vec()).collect();
        relation.keys.splice(..0, unique);
    }
    match relation.last_stateful() {
        Some((Stateful { operation: Operation::Rank(rank), .. }, _)) if rank.number == column => {
            rank.limit = Some(rank.limit.map_or(limit, |known| known.min(limit)).max(1));
            if is_implied && limit > 0 {
                return;
            }
        }
        _ => {}
    }
    relation.push(Step::Filter(condition));
}

fn is_numbering(relation: &Relation, column: ColumnId) -> bool {
    let [Branch { origin: Origin::Stateful(stateful), .. }] = &relation.branches[..] else { return false };
    match &stateful.operation {
        Operation::Rank(rank) => rank.number == column,
        Operation::Over(over) => over.calls.iter().any(|call| call.output == column),
        _ => false,
    }
}

/// Reads `column <= n` and its like. Returns the column, the limit, and whether every number from 1 to the limit passes.
fn as_upper_bound(condition: &Expr) -> Option<(ColumnId, u64, bool)> {
    let Op::Compare(comparison) = condition.op else { return None };
    let read = |column: &Expr, bound: &Expr| Some((column.as_column()?, bound.as_literal()?.as_int()?.max(0) as u64));
    let left = &condition.args[0];
    let right = &condition.args[1];
    let ((column, bound), comparison) =
        read(left, right).map(|it| (it, comparison)).or(read(right, left).map(|it| (it, comparison.flipped())))?;
    match comparison {
        Comparison::AtMost => Some((column, bound, true)),
        Comparison::Less => Some((column, bound.saturating_sub(1), true)),
        Comparison::Equal => Some((column, bound, bound == 1)),
        _ => None,
    }
}

/// Decides about a ROW_NUMBER that no filter has limited. Each new row could then renumber all the others.
pub fn settle(planner: &Planner<'_>, relation: &mut Relation) -> Planned<()> {
    let Some((Stateful { operation: Operation::Rank(rank @ Rank { limit: None, .. }), .. }, _)) =
        relation.last_stateful()
    else {
        return Ok(());
    };
    if rank.window.is_none() && !planner.is_final {
        let why = "ROW_NUMBER needs a limit unless it goes forwards in time; filter on it, as in WHERE place <= 10";
        return Err(Mistake::at(rank.span, why));
    }
    rank.limit = Some(u64::MAX);
    Ok(())
}

/// A temporal join needs every version of a key. If the relation keeps only the latest, this removes that operator.
pub fn keep_all_versions(relation: &mut Relation, join_key: &[ColumnId]) {
    let Some((Stateful { operation: Operation::Rank(rank), inputs, .. }, steps)) = relation.last_stateful() else {
        return;
    };
    let is_same_key =
        inputs[0].key.iter().all(|it| join_key.contains(it)) && join_key.iter().all(|it| inputs[0].key.contains(it));
    let keeps_latest =
        rank.limit == Some(1) && rank.prefers_later && rank.order.len() == 1 && !inputs[0].relation.is_updating();
    // A filter on the latest version hides the older ones too, which needs the operator.
    let is_plain = steps.iter().all(|step| matches!(step, Step::Compute(..)));
    if !(is_same_key && keeps_latest && is_plain) {
        return;
    }
    let mut all = std::mem::take(&mut inputs[0].relation);
    all.push(Step::Compute(rank.number, Expr::whole(1)));
    std::mem::take(steps).into_iter().for_each(|step| all.push(step));
    relation.branches = all.branches;
}
