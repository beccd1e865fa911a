//! Plans TUMBLE, HOP, CUMULATE and SESSION, as table functions and in the older GROUP BY form.

use sqlparser::ast::{self, Spanned};
use tidemill_core::time::Clock;

use super::calls::Call;
use super::expressions::Binder;
use super::scope::Scope;
use super::times::{self, Purpose};
use super::{Planner, queries, ranks, tables, typing};
use crate::expression::{ColumnId, Expr};
use crate::mistake::{Mistake, Planned};
use crate::plan::windows::{Length, Windows};
use crate::plan::{Input, Operation, Relation, Session, Stateful, Step, Time, WindowColumns};
use crate::syntax::as_table_argument;
use crate::value::arithmetic::Operator;
use crate::value::{Type, Value};

/// Each function, with the names of the intervals that it takes after its time.
const FUNCTIONS: [(&str, &[&str]); 4] = [
    ("TUMBLE", &["SIZE", "OFFSET"]),
    ("HOP", &["SLIDE", "SIZE", "OFFSET"]),
    ("CUMULATE", &["STEP", "SIZE", "OFFSET"]),
    ("SESSION", &["GAP"]),
];
/// A year. A longer gap is surely a mistake, and this keeps arithmetic on times far from overflow.
const GAP_MAX: i64 = 366 * 86_400_000;

/// The window of an older-style GROUP BY, which `TUMBLE_START` and its like refer to.
pub struct GroupWindow {
    name: String,
    /// The lineage of each argument.
    args: Vec<String>,
    pub start: ColumnId,
    pub end: ColumnId,
    pub time: ColumnId,
}

pub fn is_window_function(name: &str) -> bool {
    FUNCTIONS.iter().any(|(known, _)| *known == name)
}

/// Plans `TUMBLE(TABLE t, DESCRIPTOR(time), …)` and its like.
pub fn plan_table_function<'a>(planner: &mut Planner<'a>, call: &Call<'a>) -> Planned<(Relation, Scope)> {
    let name = &call.name;
    let Some((_, intervals)) = FUNCTIONS.iter().find(|(known, _)| known == name) else {
        return Err(call.mistake(format!(
            "the table function {name} is not supported; there are TUMBLE, HOP, CUMULATE, SESSION and UNNEST"
        )));
    };
    call.check_scalar()?;
    let usage = || {
        let lengths =
            intervals.iter().filter(|name| **name != "OFFSET").map(|name| format!(", {}", name.to_lowercase()));
        let lengths: String = lengths.collect();
        call.mistake(format!(
            "write it as {name}(TABLE t, DESCRIPTOR(time){lengths}), with intervals such as INTERVAL '1' HOUR"
        ))
    };
    let parameters: Vec<_> = ["DATA", "TIMECOL"].iter().chain(*intervals).collect();
    let mut args = vec![None; parameters.len()];
    for (index, (label, expr)) in call.args.iter().enumerate() {
        let named = |label: &ast::Ident| parameters.iter().position(|name| name.eq_ignore_ascii_case(&label.value));
        let slot = label.map_or(Some(index), named).and_then(|index| args.get_mut(index)).filter(|slot| slot.is_none());
        *slot.ok_or_else(usage)? = Some(*expr);
    }
    let (Some(table), Some(ast::Expr::Function(descriptor))) = (args[0], args[1]) else { return Err(usage()) };
    let ((mut relation, mut scope), partition) = match (as_table_argument(table), table) {
        (Some((name, partition)), _) => (tables::plan(planner, name, None)?, partition),
        (None, ast::Expr::Subquery(query)) => (queries::plan_derived(planner, query, None)?, &[][..]),
        _ => return Err(usage()),
    };
    let descriptor = Call::read(descriptor)?;
    let ("DESCRIPTOR", &[(None, time_syntax)]) = (descriptor.name.as_str(), &descriptor.args[..]) else {
        return Err(usage());
    };
    descriptor.check_scalar()?;
    if name != "SESSION" && !partition.is_empty() {
        return Err(call.mistake(format!("{name} does not take PARTITION BY; list those columns in GROUP BY")));
    }
    if args[2..].windows(2).any(|pair| pair[0].is_none() && pair[1].is_some()) {
        return Err(usage());
    }
    ranks::settle(planner, &mut relation)?;
    let mut binder = Binder::new(&scope, "a window function");
    let time = binder.bind(planner, time_syntax)?;
    let time = times::require(planner, &mut relation, time, time_syntax.span(), Purpose::Window)?;
    let lengths = binder.bind_all(planner, args[2..].iter().flatten().copied())?;
    let partition = binder.bind_all(planner, partition)?;
    let partition =
        partition.into_iter().map(|expr| planner.materialize(&mut relation, typing::groupable(expr))).collect();
    let columns = assign(planner, &mut relation, name, time, &lengths, partition).map_err(|why| call.mistake(why))?;

    const NAMES: [&str; 3] = ["window_start", "window_end", "window_time"];
    scope.entries.retain(|entry| !NAMES.contains(&entry.name.as_str()));
    let table = scope.entries.first().and_then(|entry| entry.table.clone());
    scope.append(Scope::of(table.as_deref(), NAMES.map(String::from).into_iter().zip(columns)));
    Ok((relation, scope))
}

/// Plans `GROUP BY TUMBLE(time, …)` and its like. Sessions are formed within each value of `partition`.
pub fn plan_group_window<'a>(
    planner: &mut Planner<'a>,
    relation: &mut Relation,
    scope: &Scope,
    call: &Call<'a>,
    partition: Vec<ColumnId>,
) -> Planned<GroupWindow> {
    call.check_scalar()?;
    let args = Binder::new(scope, "GROUP BY").bind_all(planner, call.exprs())?;
    let Some((time, lengths)) = args.split_first().filter(|_| call.args.iter().all(|(name, _)| name.is_none())) else {
        return Err(call.mistake(format!("write it as {}(time, INTERVAL '1' HOUR)", call.name)));
    };
    let time = times::require(planner, relation, time.clone(), call.args[0].1.span(), Purpose::Window)?;
    let [start, end, time] =
        assign(planner, relation, &call.name, time, lengths, partition).map_err(|why| call.mistake(why))?;
    let args = args.iter().map(|arg| planner.columns.lineage_of(arg)).collect();
    Ok(GroupWindow { name: call.name.clone(), args, start, end, time })
}

/// Binds `TUMBLE_START(…)` and its like. Returns `None` for any other function.
pub fn bind_bound<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    call: &Call<'a>,
) -> Option<Planned<Expr>> {
    if is_window_function(&call.name) {
        let name = &call.name;
        return Some(Err(
            call.mistake(format!("{name} belongs in FROM TABLE({name}(TABLE t, …)), or directly in GROUP BY"))
        ));
    }
    let (name, bound) = call.name.split_once('_').filter(|(name, _)| is_window_function(name))?;
    let mismatch = || call.mistake(format!("{} needs a GROUP BY {name}(…) with the same arguments", call.name));
    let Some(window) = binder.group_window.filter(|window| window.name == name) else { return Some(Err(mismatch())) };
    let column = match bound {
        "START" => window.start,
        "END" => window.end,
        "ROWTIME" => window.time,
        "PROCTIME" => ColumnId::NOW,
        _ => return None,
    };
    Some(binder.bind_all(planner, call.exprs()).and_then(|args| {
        let is_same = args.iter().map(|arg| planner.columns.lineage_of(arg)).eq(window.args.iter().cloned());
        if is_same { Ok(planner.columns.expr(column)) } else { Err(mismatch()) }
    }))
}

/// Gives each row its window. Returns the columns `window_start`, `window_end` and `window_time`.
fn assign(
    planner: &mut Planner<'_>,
    relation: &mut Relation,
    name: &str,
    time: Time,
    lengths: &[Expr],
    partition: Vec<ColumnId>,
) -> Result<[ColumnId; 3], String> {
    let length = |expr: &Expr| match (&expr.kind, expr.as_literal()) {
        (Type::Interval, Some(&Value::Int(millis))) => Ok(Length::Millis(millis)),
        (Type::Months, Some(&Value::Int(months))) => Ok(Length::Months(months)),
        _ => Err(format!("{name} takes constants such as INTERVAL '1' HOUR, not {}", typing::describe(planner, expr))),
    };
    let lengths = lengths.iter().map(length).collect::<Result<Vec<_>, _>>()?;
    let offset = |rest: &[Length]| match rest {
        [] => Ok(0),
        [Length::Millis(offset)] if offset.unsigned_abs() <= GAP_MAX as u64 => Ok(*offset),
        _ => Err(format!("after its lengths, {name} takes only an offset, in days or less and of at most a year")),
    };
    if time.clock == Clock::ProcessingTime && relation.is_updating() {
        return Err("a window on processing time cannot read rows that are taken back; use event time".into());
    }
    let windows = match (name, &lengths[..]) {
        ("TUMBLE", [size, rest @ ..]) => Windows::hopping(*size, *size, offset(rest)?, planner.zone)?,
        ("HOP", [slide, size, rest @ ..]) => Windows::hopping(*slide, *size, offset(rest)?, planner.zone)?,
        ("CUMULATE", [step, size, rest @ ..]) => Windows::cumulating(*step, *size, offset(rest)?, planner.zone)?,
        ("SESSION", &[Length::Millis(gap @ 1..=GAP_MAX)]) => return sessions(planner, relation, time, gap, partition),
        ("SESSION", _) => return Err("SESSION takes one gap, from 1 millisecond to 366 days".into()),
        ("TUMBLE", _) => return Err("TUMBLE needs a size, such as INTERVAL '1' HOUR".into()),
        _ => return Err(format!("{name} needs two intervals: first how often a window ends, and then its size")),
    };
    let columns = add_bounds(planner, &windows.description, time, time.lag);
    if windows.overlap() {
        relation.keys.iter_mut().for_each(|key| key.extend([columns.start, columns.end]));
    }
    relation.push(Step::Windows { windows, time, columns });
    Ok([columns.start, columns.end, add_window_time(planner, relation, columns)])
}

fn sessions(
    planner: &mut Planner<'_>,
    relation: &mut Relation,
    time: Time,
    gap: i64,
    partition: Vec<ColumnId>,
) -> Result<[ColumnId; 3], String> {
    if relation.is_updating() {
        return Err("SESSION cannot read rows that are taken back, since a session cannot be split again".into());
    }
    // A row at exactly the session's end still joins it, so the session closes one millisecond later.
    let window = add_bounds(planner, &format!("SESSION({})", Length::Millis(gap)), time, time.lag + 1);
    let input = Input { relation: std::mem::take(relation), key: partition };
    let columns = input.relation.columns.iter().copied().chain([window.start, window.end]).collect();
    let operation = Operation::Session(Session { time, gap, window, calls: None });
    let stateful = Stateful { label: planner.label("session"), inputs: vec![input], operation };
    *relation = Relation { columns, ..Relation::from_stateful(stateful, false) };
    Ok([window.start, window.end, add_window_time(planner, relation, window)])
}

fn add_bounds(planner: &mut Planner<'_>, description: &str, time: Time, lag: i64) -> WindowColumns {
    let source = planner.columns[time.column].lineage.clone();
    let mut add =
        |name: &str| planner.columns.add(name, Type::Timestamp, format!("{name} of {description} on {source}"));
    WindowColumns { start: add("window_start"), end: add("window_end"), clock: time.clock, lag }
}

fn add_window_time(planner: &mut Planner<'_>, relation: &mut Relation, window: WindowColumns) -> ColumnId {
    let column =
        planner.columns.add("window_time", Type::Timestamp, format!("before {}", planner.columns[window.end].lineage));
    compute_window_time(planner, relation, window, column);
    column
}

/// Marks the relation as having this window, and computes its `window_time`, which is its last millisecond.
pub fn compute_window_time(planner: &Planner<'_>, relation: &mut Relation, window: WindowColumns, column: ColumnId) {
    let millisecond = Expr::literal(Value::Int(1), Type::Interval);
    let last = typing::arithmetic(planner, Operator::Subtract, planner.columns.expr(window.end), millisecond);
    relation.push(Step::Compute(column, last.expect("a time less an interval is a time")));
    relation.times.push(Time { column, clock: window.clock, lag: window.lag });
    relation.windows.push(window);
}

/// Whether `column` is the `window_time` of `window`.
pub fn is_window_time(planner: &Planner<'_>, window: WindowColumns, column: ColumnId) -> bool {
    planner.columns[column].lineage.strip_prefix("before ") == Some(&planner.columns[window.end].lineage)
}

pub fn not_a_table_function(syntax: &ast::Expr) -> Mistake {
    Mistake::at(
        syntax.span(),
        "TABLE(…) must hold a window function, as in TABLE(TUMBLE(TABLE t, DESCRIPTOR(time), …))",
    )
}
