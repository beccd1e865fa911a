//! Plans GROUP BY and DISTINCT, and chooses the cheapest operator for a grouping by window.

use std::collections::BTreeMap;

use sqlparser::tokenizer::Span;
use tidemill_core::time::Clock;

use super::aggregate_calls::{self, PendingCall};
use super::{Planner, typing, window_functions};
use crate::expression::{ColumnId, Expr};
use crate::mistake::{Mistake, Planned};
use crate::plan::aggregates::{AggregateCall, AggregateFunction};
use crate::plan::windows::Windows;
use crate::plan::{Input, Operation, Relation, Stateful, Step, Time, WindowAggregate, WindowColumns};

/// The expressions that rows are grouped by, each with the column that holds it.
#[derive(Default)]
pub struct Grouping {
    keys: Vec<(Expr, ColumnId)>,
}

impl Grouping {
    pub fn add(&mut self, planner: &mut Planner<'_>, relation: &mut Relation, expr: Expr) -> ColumnId {
        let column = planner.materialize(relation, typing::groupable(expr.clone()));
        if !self.columns().contains(&column) {
            self.keys.push((expr, column));
        }
        column
    }

    pub fn columns(&self) -> Vec<ColumnId> {
        self.keys.iter().map(|(_, column)| *column).collect()
    }

    /// Rewrites an expression to read the grouped rows, which have the keys and the `others`.
    pub fn rewrite(
        &self,
        planner: &Planner<'_>,
        expr: &mut Expr,
        others: &[ColumnId],
        places: &BTreeMap<ColumnId, Span>,
    ) -> Planned<()> {
        let is_same = |key: &Expr| {
            key.size() == expr.size()
                && key.columns() == expr.columns()
                && planner.columns.lineage_of(key) == planner.columns.lineage_of(expr)
        };
        if let Some((_, column)) = self.keys.iter().find(|(key, _)| key.as_literal().is_none() && is_same(key)) {
            *expr = planner.columns.expr(*column);
            return Ok(());
        }
        let is_in_subquery = |column: ColumnId| {
            let root = planner.columns[column].root;
            others.contains(&root) && !self.columns().contains(&root)
        };
        match expr.as_column() {
            Some(column) if column != ColumnId::NOW && !others.contains(&column) && !is_in_subquery(column) => {
                let name = &planner.columns[column].name;
                let why = format!(
                    "`{name}` differs between the rows of a group; add it to GROUP BY, or aggregate it, as in max({name})"
                );
                Err(Mistake::at(places.get(&column).copied().unwrap_or(Span::empty()), why))
            }
            _ => expr.args.iter_mut().try_for_each(|arg| self.rewrite(planner, arg, others, places)),
        }
    }
}

/// Replaces `relation` with its groups. `kind` names the operator, unless it is a window's.
pub fn plan(
    planner: &mut Planner<'_>,
    relation: &mut Relation,
    mut key: Vec<ColumnId>,
    calls: Vec<PendingCall>,
    kind: &str,
) {
    let calls = aggregate_calls::materialize(planner, relation, calls);
    let mut input = std::mem::take(relation);
    let columns = key.iter().copied().chain(calls.iter().map(|call| call.output)).collect();
    let Some(window) = input.window_within(&key) else {
        let is_updating = input.is_updating() || !calls.is_empty();
        let is_unordered = input.is_unordered && !is_updating;
        let inputs = vec![Input { relation: input, key: key.clone() }];
        let stateful = Stateful { label: planner.label(kind), inputs, operation: Operation::Aggregate(calls) };
        *relation =
            Relation { columns, keys: vec![key], is_unordered, ..Relation::from_stateful(stateful, is_updating) };
        return;
    };
    let window_time =
        input.columns.iter().copied().find(|&column| window_functions::is_window_time(planner, window, column));
    key.retain(|&column| Some(column) != window_time);
    let keys = vec![key.clone()];
    key.retain(|&column| column != window.start && column != window.end);
    let read: Vec<_> = key.iter().copied().chain(calls.iter().flat_map(AggregateCall::inputs)).collect();
    let branches = if aggregate_within_sessions(&mut input, window, window_time, &key, &read, &calls) {
        input.branches
    } else {
        let assignment = take_assignment(&mut input, window, window_time, &read);
        let is_ordered = |call: &AggregateCall| {
            use AggregateFunction::*;
            matches!(call.function, First | Last | Concatenate(_) | Collect)
        };
        let assigned = input.branches[0].steps.iter().find_map(|step| match step {
            Step::Windows { time, columns, .. } if columns.end == window.end => Some(time),
            _ => None,
        });
        let time = assignment.as_ref().map(|(_, time)| time).or(assigned);
        let order = time.map(|time| time.column).or(input.version).filter(|_| calls.iter().any(is_ordered));
        let order = order.filter(|_| window.clock == Clock::EventTime);
        let operation = Operation::WindowAggregate(WindowAggregate { calls, window, assignment, order });
        let stateful =
            Stateful { label: planner.label("window"), inputs: vec![Input { relation: input, key }], operation };
        Relation::from_stateful(stateful, false).branches
    };
    *relation = Relation { branches, columns, keys, ..Relation::default() };
    match window_time {
        Some(column) => window_functions::compute_window_time(planner, relation, window, column),
        None => relation.windows.push(window),
    }
}

/// Whether nothing but the step that computes `window_time` uses the window's bounds.
fn ignores_bounds(steps: &[Step], window: WindowColumns, window_time: Option<ColumnId>, read: &[ColumnId]) -> bool {
    let steps = steps.iter().filter(|step| !computes(step, window_time));
    let mut used = steps.flat_map(Step::inputs).chain(read.iter().copied());
    used.all(|column| column != window.start && column != window.end && Some(column) != window_time)
}

fn computes(step: &Step, column: Option<ColumnId>) -> bool {
    matches!(step, Step::Compute(computed, _) if Some(*computed) == column)
}

/// Removes the step that repeats each row for each of its windows, if the aggregate can do that work instead.
fn take_assignment(
    input: &mut Relation,
    window: WindowColumns,
    window_time: Option<ColumnId>,
    read: &[ColumnId],
) -> Option<(Windows, Time)> {
    let assigns = |step: &Step| matches!(step, Step::Windows { columns, .. } if columns.end == window.end);
    let can_take = |steps: &[Step]| steps.iter().any(assigns) && ignores_bounds(steps, window, window_time, read);
    if !input.branches.iter().all(|branch| can_take(&branch.steps)) {
        return None;
    }
    let Some(Step::Windows { windows, time, .. }) = input.branches[0].steps.iter().find(|step| assigns(step)).cloned()
    else {
        return None;
    };
    input
        .branches
        .iter_mut()
        .for_each(|branch| branch.steps.retain(|step| !assigns(step) && !computes(step, window_time)));
    Some((windows, time))
}

/// Has the operator that forms sessions aggregate them too, so that it need not keep their rows. Returns whether it can.
fn aggregate_within_sessions(
    input: &mut Relation,
    window: WindowColumns,
    window_time: Option<ColumnId>,
    key: &[ColumnId],
    read: &[ColumnId],
    calls: &[AggregateCall],
) -> bool {
    let Some((Stateful { operation: Operation::Session(session), inputs, .. }, steps)) = input.last_stateful() else {
        return false;
    };
    let is_same_key =
        key.iter().all(|it| inputs[0].key.contains(it)) && inputs[0].key.iter().all(|it| key.contains(it));
    // A row that a later filter drops still extends its session.
    let is_plain = steps.iter().all(|step| matches!(step, Step::Compute(..)));
    if session.calls.is_some()
        || session.window != window
        || !is_same_key
        || !is_plain
        || !calls.iter().all(AggregateCall::is_mergeable)
        || !ignores_bounds(steps, window, window_time, read)
    {
        return false;
    }
    std::mem::take(steps)
        .into_iter()
        .filter(|step| !computes(step, window_time))
        .for_each(|step| inputs[0].relation.push(step));
    session.calls = Some(calls.to_vec());
    true
}
