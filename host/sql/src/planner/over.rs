//! Plans OVER windows: running aggregates, LAG and ROW_NUMBER.

use sqlparser::ast::{self, NamedWindowExpr, NullTreatment, WindowFrameBound, WindowFrameUnits};
use sqlparser::tokenizer::Span;
use tidemill_core::time::Clock;

use super::aggregate_calls::{self, PendingCall};
use super::calls::Call;
use super::expressions::Binder;
use super::scope::matching;
use super::times::{self, Purpose};
use super::{Planner, queries, ranks, typing};
use crate::expression::{ColumnId, Comparison, Expr, Op};
use crate::mistake::{Mistake, Planned};
use crate::plan::aggregates::AggregateFunction;
use crate::plan::{Frame, Input, Operation, Over, Relation, SortKey, Stateful};
use crate::value::{Type, Value};

/// The values that LAG looks back over are stored together.
const LAG_ROWS_MAX: i64 = 1000;
const RANGE_MAX: i64 = 1000 * 366 * 86_400_000;

/// The calls that share one window.
pub struct PendingOver {
    pub partition: Vec<Expr>,
    /// Each key's column is a placeholder until its expression has been computed.
    pub order: Vec<(Expr, SortKey)>,
    /// `None` for ROW_NUMBER, whose column is `number`.
    frame: Option<Frame>,
    pub calls: Vec<PendingCall>,
    number: Option<ColumnId>,
    /// Says what makes two windows the same.
    identity: (String, Vec<ColumnId>),
    span: Span,
}

impl PendingOver {
    pub fn outputs(&self) -> impl Iterator<Item = ColumnId> {
        self.calls.iter().map(|call| call.output).chain(self.number)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let calls = self.calls.iter_mut().flat_map(|call| call.argument.iter_mut().chain(&mut call.filter));
        self.partition.iter_mut().chain(self.order.iter_mut().map(|(expr, _)| expr)).chain(calls)
    }

    fn add(&mut self, planner: &mut Planner<'_>, call: PendingCall) -> Expr {
        let known = self.calls.iter().find(|known| known.is_same(&call, planner)).map(|known| known.output);
        planner.columns.expr(known.unwrap_or_else(|| self.calls.push_mut(call).output))
    }
}

/// Binds a call with OVER. `aggregate` is `None` for ROW_NUMBER and LAG.
pub fn bind<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    call: &Call<'a>,
    aggregate: Option<AggregateFunction>,
) -> Planned<Expr> {
    let Some(mut overs) = binder.overs.take() else {
        return Err(call.mistake(format!(
            "OVER cannot be used in {}; compute it in a subquery, or filter with QUALIFY",
            binder.clause
        )));
    };
    let clause = std::mem::replace(&mut binder.clause, "another OVER window");
    let window = read_window(binder, planner, call)?;
    let index = overs.iter().position(|known| known.identity == window.identity).unwrap_or_else(|| {
        overs.push(window);
        overs.len() - 1
    });
    let window = &mut overs[index];
    let expr = match aggregate {
        Some(function) => {
            let pending = aggregate_calls::read(binder, planner, call, function)?;
            window.add(planner, pending)
        }
        None if call.is_star || call.is_distinct || call.filter.is_some() => {
            return Err(call.mistake(format!("{} cannot have *, DISTINCT or FILTER", call.name)));
        }
        None if call.name == "LAG" => bind_lag(binder, planner, call, window)?,
        None if !call.args.is_empty() || call.null_treatment.is_some() => {
            return Err(call.mistake("ROW_NUMBER takes no arguments"));
        }
        None => {
            let lineage = format!("ROW_NUMBER {}", window.identity.0);
            let number =
                *window.number.get_or_insert_with(|| planner.columns.add("ROW_NUMBER()", Type::BigInt, lineage));
            planner.columns.expr(number)
        }
    };
    binder.overs = Some(overs);
    binder.clause = clause;
    Ok(expr)
}

fn bind_lag<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    call: &Call<'a>,
    window: &mut PendingOver,
) -> Planned<Expr> {
    if call.null_treatment == Some(NullTreatment::IgnoreNulls) {
        return Err(Mistake::unsupported(call.span, "LAG with IGNORE NULLS"));
    }
    let args = binder.bind_all(planner, call.exprs())?;
    let rows =
        args.get(1).map_or(Some(1), |rows| rows.as_literal().and_then(Value::as_int).filter(|_| rows.kind.is_exact()));
    let (Some(rows @ 0..=LAG_ROWS_MAX), 1..=3) = (rows, args.len()) else {
        return Err(call.mistake("write it as LAG(value, rows, default), where rows is a constant of at most 1,000"));
    };
    let lag = PendingCall::new(
        planner,
        AggregateFunction::Lag(rows as usize),
        Some(args[0].clone()),
        None,
        false,
        args[0].kind.clone(),
    );
    let lagged = window.add(planner, lag);
    let Some(default) = args.get(2) else { return Ok(lagged) };
    let count = PendingCall::new(planner, AggregateFunction::Count, None, None, false, Type::BigInt);
    let has_enough =
        Expr::condition(Op::Compare(Comparison::Greater), vec![window.add(planner, count), Expr::whole(rows)]);
    typing::case(planner, vec![(has_enough, lagged)], default.clone()).map_err(|why| call.mistake(why))
}

fn read_window<'a>(binder: &mut Binder<'_, 'a>, planner: &mut Planner<'a>, call: &Call<'a>) -> Planned<PendingOver> {
    let name = &call.name;
    // The window's own clauses, and then those of each named window that it builds on.
    let (mut specs, mut base) = match call.over {
        None => {
            return Err(
                call.mistake(format!("{name} needs OVER, as in {name}(…) OVER (PARTITION BY key ORDER BY time)"))
            );
        }
        Some(ast::WindowType::WindowSpec(spec)) => (vec![spec], spec.window_name.as_ref()),
        Some(ast::WindowType::NamedWindow(name)) => (Vec::new(), Some(name)),
    };
    let mut known = binder.named_windows;
    while let Some(name) = base {
        let found = matching(known.iter(), &name.value, |definition| &definition.0.value).first().copied();
        let found = found.ok_or_else(|| {
            Mistake::at(name.span, format!("no WINDOW clause defines `{}` before this use", name.value))
        })?;
        known = &known[..known.iter().position(|definition| std::ptr::eq(definition, found)).unwrap_or(0)];
        base = match &found.1 {
            NamedWindowExpr::NamedWindow(name) => Some(name),
            NamedWindowExpr::WindowSpec(spec) => specs.push_mut(spec).window_name.as_ref(),
        };
    }
    let repeats = |has: fn(&ast::WindowSpec) -> bool| specs.iter().filter(|spec| has(spec)).count() > 1;
    if repeats(|spec| !spec.partition_by.is_empty())
        || repeats(|spec| !spec.order_by.is_empty())
        || repeats(|spec| spec.window_frame.is_some())
    {
        return Err(call.mistake("this window repeats a clause of the named window that it builds on"));
    }
    let partition = binder.bind_all(planner, specs.iter().flat_map(|spec| &spec.partition_by))?;
    let keys = specs.iter().flat_map(|spec| &spec.order_by);
    let order =
        keys.map(|key| Ok((binder.bind(planner, &key.expr)?, queries::sort_key(key)?))).collect::<Planned<Vec<_>>>()?;
    if order.is_empty() {
        return Err(
            call.mistake("OVER with no ORDER BY is not supported; order by the rows' time, or use GROUP BY and a join")
        );
    }
    let written = specs.iter().find_map(|spec| spec.window_frame.as_ref());
    let frame = written.map(|frame| read_frame(binder, planner, frame, call.span)).transpose()?;
    let frame = match name.as_str() {
        // In SQL, these two look at the whole partition whatever the frame is.
        "ROW_NUMBER" => None,
        "LAG" => Some(Frame::Rows(None)),
        _ => Some(frame.unwrap_or(Frame::Range(None))),
    };
    let lineage = |expr| planner.columns.lineage_of(expr);
    let keys: Vec<_> = order.iter().map(|(expr, key)| format!("{}{}", lineage(expr), key.direction())).collect();
    let text = format!(
        "{:?} {keys:?} {}",
        partition.iter().map(lineage).collect::<Vec<_>>(),
        frame.map_or(String::new(), |it| it.to_string())
    );
    let identity = (text, partition.iter().chain(order.iter().map(|(expr, _)| expr)).flat_map(Expr::columns).collect());
    Ok(PendingOver { partition, order, frame, calls: Vec::new(), number: None, identity, span: call.span })
}

fn read_frame<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    frame: &'a ast::WindowFrame,
    span: Span,
) -> Planned<Frame> {
    let reach = match (&frame.start_bound, &frame.end_bound) {
        (WindowFrameBound::Preceding(reach), None | Some(WindowFrameBound::CurrentRow)) => {
            reach.as_ref().map(|reach| binder.bind(planner, reach)).transpose()?
        }
        (WindowFrameBound::CurrentRow, None | Some(WindowFrameBound::CurrentRow)) => Some(Expr::literal(
            Value::Int(0),
            if frame.units == WindowFrameUnits::Rows { Type::BigInt } else { Type::Interval },
        )),
        _ => {
            return Err(Mistake::at(
                span,
                "a frame must end at CURRENT ROW; FOLLOWING and an earlier end are not supported",
            ));
        }
    };
    let constant = |kind: Type, advice: &str| {
        let read = |reach: &Expr| {
            reach.as_literal()?.as_int().filter(|amount| reach.kind == kind && (0..=RANGE_MAX).contains(amount))
        };
        reach.as_ref().map(|reach| read(reach).ok_or_else(|| Mistake::at(span, advice))).transpose()
    };
    match frame.units {
        WindowFrameUnits::Rows => {
            constant(Type::BigInt, "ROWS takes a constant, as in ROWS 9 PRECEDING").map(Frame::Rows)
        }
        WindowFrameUnits::Range => {
            constant(Type::Interval, "RANGE takes days or less, as in RANGE INTERVAL '1' HOUR PRECEDING")
                .map(Frame::Range)
        }
        WindowFrameUnits::Groups => Err(Mistake::unsupported(span, "a GROUPS frame")),
    }
}

/// Adds an operator for each window. ROW_NUMBER comes last, so that a later filter can still limit it.
pub fn plan(planner: &mut Planner<'_>, relation: &mut Relation, mut overs: Vec<PendingOver>) -> Planned<()> {
    overs.sort_by_key(|window| window.frame.is_none());
    for PendingOver { partition, order, frame, calls, number, span, .. } in overs {
        ranks::settle(planner, relation)?;
        let key = partition.into_iter().map(|expr| planner.materialize(relation, typing::groupable(expr))).collect();
        let first = order[0].0.clone();
        let order = queries::sort_keys(planner, relation, order, span)?;
        let Some(frame) = frame else {
            ranks::add(planner, relation, key, order, number.expect("ROW_NUMBER has made it"), span);
            continue;
        };
        if relation.is_updating() {
            return Err(Mistake::at(
                span,
                "an OVER window cannot read rows that are taken back; apply it before the aggregate or join",
            ));
        }
        if order[0].is_descending {
            return Err(Mistake::at(
                span,
                "an OVER window must go forwards in time, so DESC is not supported for its first key",
            ));
        }
        if order.len() > 1 && matches!(frame, Frame::Range(Some(_))) {
            return Err(Mistake::at(span, "a RANGE frame takes one ORDER BY key"));
        }
        let time = times::require(planner, relation, first, span, Purpose::Order)?;
        let calls = aggregate_calls::materialize(planner, relation, calls);
        add_over(relation, planner.label("over"), key, Over { time, ties: order[1..].to_vec(), frame, calls });
    }
    Ok(())
}

pub fn add_over(relation: &mut Relation, label: String, key: Vec<ColumnId>, over: Over) {
    let input = std::mem::take(relation);
    let mut described = Relation { columns: input.columns.clone(), keys: input.keys.clone(), ..Relation::default() };
    described.columns.extend(over.calls.iter().map(|call| call.output));
    if over.time.clock == Clock::ProcessingTime && !over.waits_for_peers() {
        described.times = input.times.clone();
        described.windows = input.windows.clone();
        described.is_unordered = input.is_unordered;
    } else {
        described.times = vec![over.time];
    }
    described.version = described.times.iter().find(|time| time.clock == Clock::EventTime).map(|time| time.column);
    let stateful = Stateful { label, inputs: vec![Input { relation: input, key }], operation: Operation::Over(over) };
    *relation = Relation { branches: Relation::from_stateful(stateful, false).branches, ..described };
}
