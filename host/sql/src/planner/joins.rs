//! Chooses how two relations are joined, from the join's conditions, and works out what is known of the result.

use sqlparser::tokenizer::Span;
use tidemill_core::time::Clock;

use super::times::{self, Purpose};
use super::{Planner, ranks};
use crate::expression::{ColumnId, Comparison, Expr, Op};
use crate::mistake::{Mistake, Planned, Remedy};
use crate::plan::{
    Input, Join, JoinKind, JoinMethod, Operation, Origin, Relation, Stateful, Step, Time, WindowColumns,
};
use crate::value::arithmetic::Operator;
use crate::value::{Type, Value};

/// A wider bound than 1,000 years makes a regular join, which keeps arithmetic on times far from overflow.
const BOUND_MAX: i64 = 1000 * 366 * 86_400_000;
/// Each join could otherwise multiply the number of known keys.
const KEYS_MAX: usize = 16;

pub struct JoinRequest {
    pub kind: JoinKind,
    /// The conjuncts of the join's condition.
    pub conditions: Vec<Expr>,
    /// The time after FOR SYSTEM_TIME AS OF.
    pub as_of: Option<Expr>,
    pub label: String,
    pub span: Span,
}

pub fn plan(planner: &mut Planner<'_>, mut sides: [Relation; 2], request: JoinRequest) -> Planned<Relation> {
    let JoinRequest { kind, conditions, as_of, label, span } = request;
    for side in &mut sides {
        ranks::settle(planner, side)?;
    }
    let interval = interval(&conditions, |side, column| {
        times::usable(planner, &sides[side], column).filter(|_| sides[side].provides(column, &planner.columns))
    });
    if interval.is_none() && planner.catalog.picks_time_fields() {
        ask_for_time_fields(planner, &sides, &conditions, span)?;
    }
    let mut keys = [Vec::new(), Vec::new()];
    let mut null_tests = [Vec::new(), Vec::new()];
    let mut residual = Vec::new();
    for condition in conditions {
        let Some(pair) = as_key_pair(planner, &sides, &condition) else {
            residual.push(condition);
            continue;
        };
        for (side, expr) in pair.into_iter().enumerate() {
            let column = planner.materialize(&mut sides[side], expr);
            keys[side].push(column);
            null_tests[side]
                .extend((!matches!(condition.op, Op::Same)).then(|| planner.columns.expr(column).null_test()));
        }
    }
    let is_append_only = sides.iter().all(|side| !side.is_updating());
    let method = match as_of {
        Some(time) => temporal(planner, &mut sides, &keys, kind, time, span)?,
        None => window(&sides, &keys).or(interval).filter(|_| is_append_only).unwrap_or(JoinMethod::Regular),
    };
    let any = |mut tests: Vec<Expr>| if tests.len() > 1 { Some(Expr::condition(Op::Or, tests)) } else { tests.pop() };
    let mut null_keys = null_tests.map(any);
    for side in (0..2).filter(|&side| !kind.keeps_unmatched(side)) {
        null_keys[side].take().into_iter().for_each(|test| sides[side].push(Step::Filter(test.negated())));
    }
    let is_updating = method.is_updating(kind, sides.each_ref().map(Relation::is_updating));
    let described = describe_result(&sides, &keys, kind, method);
    let inputs = sides.into_iter().zip(keys).map(|(relation, key)| Input { relation, key }).collect();
    let operation = Operation::Join(Box::new(Join { kind, method, condition: Expr::all(residual), null_keys }));
    Ok(Relation {
        branches: Relation::from_stateful(Stateful { label, inputs, operation }, is_updating).branches,
        ..described
    })
}

/// The left and the right operand, if the condition says that something of each side is equal.
fn as_key_pair(planner: &Planner<'_>, sides: &[Relation; 2], condition: &Expr) -> Option<[Expr; 2]> {
    let (Op::Compare(Comparison::Equal) | Op::Same, [a, b]) = (&condition.op, &condition.args[..]) else { return None };
    let is_of = |expr: &Expr, side: usize| {
        let columns = expr.columns();
        !columns.is_empty() && columns.into_iter().all(|column| sides[side].provides(column, &planner.columns))
    };
    [[a, b], [b, a]]
        .into_iter()
        .find(|[left, right]| is_of(left, 0) && is_of(right, 1))
        .map(|pair| pair.map(Expr::clone))
}

fn window(sides: &[Relation; 2], keys: &[Vec<ColumnId>; 2]) -> Option<JoinMethod> {
    let is_paired = |left, right| keys[0].iter().zip(&keys[1]).any(|pair| pair == (&left, &right));
    let mut pairs = sides[0].windows.iter().flat_map(|left| sides[1].windows.iter().map(move |right| [*left, *right]));
    pairs.find(|[left, right]| left.clock == right.clock && is_paired(left.end, right.end)).map(JoinMethod::Window)
}

/// Finds conditions that bound the difference between a time of each side, from both ends.
fn interval(conditions: &[Expr], time_of: impl Fn(usize, ColumnId) -> Option<Time>) -> Option<JoinMethod> {
    // Each of these says: the right time, less the left time, compares so with this many milliseconds.
    let bounds = conditions.iter().filter_map(|condition| {
        let Op::Compare(comparison) = condition.op else { return None };
        let (a, a_shift) = shifted_time(&condition.args[0])?;
        let (b, b_shift) = shifted_time(&condition.args[1])?;
        let forwards = || Some(([time_of(0, b)?, time_of(1, a)?], comparison, b_shift - a_shift));
        forwards().or_else(|| Some(([time_of(0, a)?, time_of(1, b)?], comparison.flipped(), a_shift - b_shift)))
    });
    let bounds: Vec<_> = bounds.filter(|([left, right], ..)| left.clock == right.clock).collect();
    bounds.iter().find_map(|&(times, ..)| {
        let own = || bounds.iter().filter(|(other, ..)| *other == times);
        let lower = own().filter_map(|&(_, comparison, millis)| match comparison {
            Comparison::AtLeast | Comparison::Equal => Some(millis),
            Comparison::Greater => Some(millis + 1),
            _ => None,
        });
        let upper = own().filter_map(|&(_, comparison, millis)| match comparison {
            Comparison::AtMost | Comparison::Equal => Some(millis),
            Comparison::Less => Some(millis - 1),
            _ => None,
        });
        Some(JoinMethod::Interval { times, lower: lower.max()?, upper: upper.min()? })
    })
}

/// Fails with a remedy if the join would be an interval join, were the columns that it compares their tables' time fields.
fn ask_for_time_fields(planner: &Planner<'_>, sides: &[Relation; 2], conditions: &[Expr], span: Span) -> Planned<()> {
    let remedy = |side: usize, column| times::remedy(planner, &sides[side], column, Purpose::Order);
    let could_be_time = |side: usize, column| {
        let assumed = || remedy(side, column).map(|_| Time { column, clock: Clock::EventTime, lag: 0 });
        times::usable(planner, &sides[side], column)
            .or_else(assumed)
            .filter(|_| sides[side].provides(column, &planner.columns))
    };
    let Some(JoinMethod::Interval { times, .. }) = interval(conditions, could_be_time) else { return Ok(()) };
    let remedy = (0..2).find_map(|side| remedy(side, times[side].column));
    Err(Mistake { remedy, ..Mistake::at(span, "an interval join needs each table's time field") })
}

/// Reads a time column plus or minus constant intervals, as the column and the total in milliseconds.
fn shifted_time(expr: &Expr) -> Option<(ColumnId, i64)> {
    let Op::Arithmetic(operator, _) = expr.op else {
        return Some((expr.as_column().filter(|_| expr.kind == Type::Timestamp)?, 0));
    };
    let millis = |expr: &Expr| expr.as_literal().and_then(Value::as_int).filter(|_| expr.kind == Type::Interval);
    let (time, shift) = match (operator, millis(&expr.args[0]), millis(&expr.args[1])) {
        (Operator::Add, Some(millis), _) => (&expr.args[1], millis),
        (Operator::Add, _, Some(millis)) => (&expr.args[0], millis),
        (Operator::Subtract, _, Some(millis)) => (&expr.args[0], millis.checked_neg()?),
        _ => return None,
    };
    let (column, earlier) = shifted_time(time)?;
    Some((column, earlier.checked_add(shift).filter(|total| (-BOUND_MAX..=BOUND_MAX).contains(total))?))
}

fn temporal(
    planner: &mut Planner<'_>,
    [left, right]: &mut [Relation; 2],
    keys: &[Vec<ColumnId>; 2],
    kind: JoinKind,
    time: Expr,
    span: Span,
) -> Planned<JoinMethod> {
    let refuse = |why: &str| Err(Mistake::at(span, format!("a join with FOR SYSTEM_TIME AS OF {why}")));
    if !matches!(kind, JoinKind::Inner | JoinKind::Left) {
        return refuse("must be a JOIN or a LEFT JOIN");
    }
    if keys[0].is_empty() {
        return refuse("needs a key in ON, such as `o.currency = r.currency`");
    }
    let time = times::require(planner, left, time, span, Purpose::Version)?;
    if time.clock == Clock::ProcessingTime {
        return match tables_of(right).into_iter().map(|table| &planner.tables[table]).find(|table| table.is_finite) {
            Some(table) => {
                refuse(&format!("a processing time would miss the rows of `{}` that are not read yet", table.stream))
                    .map_err(|mistake| mistake.with_remedy(Remedy::Preload { stream: table.stream.clone() }))
            }
            None => Ok(JoinMethod::Lookup),
        };
    }
    if left.is_updating() {
        return refuse("an event time cannot take rows back from its left side; use a regular join, or PROCTIME()");
    }
    ranks::keep_all_versions(right, &keys[1]);
    let candidates = right.columns.iter().copied().filter(|&column| {
        planner.columns[column].field.is_some()
            && times::usable(planner, right, column).is_some_and(|time| time.clock == Clock::EventTime)
    });
    let candidates: Vec<_> = candidates.collect();
    let is_namesake = |column: &ColumnId| planner.columns[*column].name == planner.columns[time.column].name;
    match right.version.or(candidates.iter().copied().find(|column| candidates.len() == 1 || is_namesake(column))) {
        Some(version) => {
            // A left row must wait until all earlier versions have come, too.
            let lag = times::find(right, version).map_or(0, |version| version.lag).max(time.lag);
            Ok(JoinMethod::Temporal { time: Time { lag, ..time }, version })
        }
        None => refuse("needs to know from when each row of its right side is valid; give that source a `time` field"),
    }
}

fn tables_of(relation: &Relation) -> Vec<usize> {
    let of_branch = |origin: &Origin| match origin {
        Origin::Scan { table, .. } => vec![*table],
        Origin::Stateful(stateful) => stateful.inputs.iter().flat_map(|input| tables_of(&input.relation)).collect(),
    };
    relation.branches.iter().flat_map(|branch| of_branch(&branch.origin)).collect()
}

/// What is known of the join's result, as a relation with no branches.
fn describe_result(sides: &[Relation; 2], keys: &[Vec<ColumnId>; 2], kind: JoinKind, method: JoinMethod) -> Relation {
    let emitted = &sides[..if kind.emits_pairs() { 2 } else { 1 }];
    let mut result = Relation {
        columns: emitted.iter().flat_map(|side| side.columns.iter().copied()).collect(),
        ..Relation::default()
    };
    // A side's times follow a clock only if they are never replaced with NULL.
    let whole_sides = (0..emitted.len()).filter(|&side| !kind.keeps_unmatched(1 - side));
    match method {
        JoinMethod::Regular => result.is_unordered = sides.iter().all(|side| side.is_unordered),
        JoinMethod::Lookup => {
            result.times = sides[0].times.clone();
            result.windows = sides[0].windows.clone();
            result.is_unordered = sides[0].is_unordered;
        }
        JoinMethod::Temporal { time, .. } => result.times = vec![time],
        JoinMethod::Interval { times: [left, right], lower, upper } => {
            let lags = [left.lag.max(upper + right.lag), right.lag.max(left.lag - lower)];
            result.times = whole_sides.map(|side| Time { lag: lags[side], ..[left, right][side] }).collect();
        }
        JoinMethod::Window(windows) => {
            let lag = windows[0].lag.max(windows[1].lag);
            result.windows = whole_sides.map(|side| WindowColumns { lag, ..windows[side] }).collect();
        }
    }
    result.version = result.times.iter().find(|time| time.clock == Clock::EventTime).map(|time| time.column);

    let is_unique_on_key =
        |side: usize| sides[side].keys.iter().any(|key| key.iter().all(|column| keys[side].contains(column)));
    let takes_one_row = !kind.emits_pairs() || matches!(method, JoinMethod::Temporal { .. });
    if takes_one_row || (is_unique_on_key(1) && !kind.keeps_unmatched(1)) {
        result.keys.extend(sides[0].keys.iter().cloned());
    }
    if !takes_one_row && is_unique_on_key(0) && !kind.keeps_unmatched(0) {
        result.keys.extend(sides[1].keys.iter().cloned());
    }
    if !takes_one_row && kind != JoinKind::Full {
        let pairs =
            sides[0].keys.iter().flat_map(|left| sides[1].keys.iter().map(move |right| [&left[..], right].concat()));
        result.keys.extend(pairs);
    }
    if kind == JoinKind::Inner {
        // The join's keys are equal in each row, so either side's column will do.
        let swapped = |key: &Vec<ColumnId>, from: usize| {
            let twin = |column: &ColumnId| {
                keys[from].iter().position(|it| it == column).map_or(*column, |at| keys[1 - from][at])
            };
            key.iter().map(twin).collect::<Vec<_>>()
        };
        let twins: Vec<_> = result.keys.iter().flat_map(|key| [swapped(key, 0), swapped(key, 1)]).collect();
        result.keys.extend(twins);
    }
    result.keys.truncate(KEYS_MAX);
    result
}
