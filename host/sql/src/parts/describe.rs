//! Puts parts into words: for users in `explain` and in warnings, and for upgrades, which compare what state means.

use std::fmt::Write;

use tidemill_core::time::Clock;

use super::PlannedPart;
use crate::expression::{ColumnId, Expr};
use crate::plan::aggregates::AggregateCall;
use crate::plan::columns::Columns;
use crate::plan::windows::Length;
use crate::plan::{Frame, Join, JoinKind, JoinMethod, Operation, SortKey, Step, Time, WindowColumns};

#[derive(Default)]
pub struct Description {
    pub title: String,
    pub key: Option<String>,
    pub state: Option<String>,
    /// Whether the state grows for as long as new keys or rows come.
    pub is_unbounded: bool,
    pub steps: Vec<String>,
}

/// Writes a plan's pieces with the columns' names, or with their lineages. Layouts hash the latter text, so a change to
/// it makes upgrades refuse the state that a release has stored.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub columns: &'a Columns,
    pub by_lineage: bool,
}

impl Words<'_> {
    pub fn list(self, ids: &[ColumnId]) -> String {
        if self.by_lineage { self.columns.lineages(ids) } else { self.columns.names(ids) }
    }

    fn expr(self, expr: &Expr) -> String {
        if self.by_lineage { self.columns.lineage_of(expr) } else { self.columns.show(expr) }
    }

    /// Computations are left out if they show in the lineage of their columns, as all but those of a UNION do.
    pub fn steps(self, steps: &[Step]) -> Vec<String> {
        let words = |step: &Step| match step {
            Step::Compute(column, expr) if self.by_lineage && self.columns[*column].lineage != self.expr(expr) => {
                Some(format!("computes {}", self.expr(expr)))
            }
            Step::Compute(..) => None,
            Step::Filter(condition) => Some(format!("keeps rows where {}", self.expr(condition))),
            Step::Unnest(unnest) => Some(format!(
                "unnests {}{}",
                self.expr(&unnest.container),
                if unnest.is_outer { ", or else NULL" } else { "" }
            )),
            Step::Windows { windows, time, .. } => {
                Some(format!("assigns {} on {}", windows.description, self.time(*time)))
            }
        };
        steps.iter().filter_map(words).collect()
    }

    fn time(self, Time { column, clock, lag }: Time) -> String {
        let clock = if clock == Clock::ProcessingTime { " (processing time)" } else { "" };
        let lag = if self.by_lineage { format!(" lag {lag}") } else { String::new() };
        format!("{}{clock}{lag}", self.list(&[column]))
    }

    fn window(self, WindowColumns { end, clock, lag, .. }: WindowColumns) -> String {
        self.time(Time { column: end, clock, lag })
    }

    fn calls(self, calls: &[AggregateCall]) -> String {
        let outputs: Vec<_> = calls.iter().map(|call| call.output).collect();
        if calls.is_empty() { String::new() } else { format!(": {}", self.list(&outputs)) }
    }

    fn order(self, order: &[SortKey]) -> String {
        let keys = order.iter().map(|key| format!("{}{}", self.list(&[key.column]), key.direction()));
        if order.is_empty() { "arrival".into() } else { keys.collect::<Vec<_>>().join(", ") }
    }

    pub fn operation(self, operation: &Operation) -> String {
        match operation {
            Operation::Aggregate(calls) if calls.is_empty() => "distinct rows".into(),
            Operation::Aggregate(calls) => format!("aggregate{}", self.calls(calls)),
            Operation::WindowAggregate(plan) => {
                let windows = match &plan.assignment {
                    Some((windows, time)) => format!("{} on {}", windows.description, self.time(*time)),
                    None => format!("windows that end at {}", self.window(plan.window)),
                };
                format!("aggregate by {windows}{}", self.calls(&plan.calls))
            }
            Operation::Session(plan) => {
                let calls = self.calls(plan.calls.as_deref().unwrap_or_default());
                format!("SESSION({}) on {}{calls}", Length::Millis(plan.gap), self.time(plan.time))
            }
            Operation::Over(plan) => {
                let ties = if plan.ties.is_empty() { String::new() } else { format!(", {}", self.order(&plan.ties)) };
                format!("OVER (ORDER BY {}{ties} {}){}", self.time(plan.time), plan.frame, self.calls(&plan.calls))
            }
            Operation::Rank(plan) => {
                let limit = plan
                    .limit
                    .filter(|limit| *limit < u64::MAX)
                    .map_or("all rows".into(), |limit| format!("first {limit}"));
                let window = plan
                    .window
                    .map_or(String::new(), |window| format!(" in windows that end at {}", self.window(window)));
                let ties = if plan.prefers_later { ", later rows first" } else { "" };
                format!("{limit} by {}{ties}{window}", self.order(&plan.order))
            }
            Operation::Join(join) => self.join(join),
            Operation::Collect(order) => format!("sort by {}", self.order(order)),
        }
    }

    fn join(self, Join { kind, method, condition, null_keys }: &Join) -> String {
        let kind = match kind {
            JoinKind::Inner => "inner",
            JoinKind::Left => "left",
            JoinKind::Right => "right",
            JoinKind::Full => "full",
            JoinKind::Semi => "semi",
            JoinKind::Anti => "anti",
        };
        let mut words = match *method {
            JoinMethod::Regular => format!("regular {kind} join"),
            JoinMethod::Lookup => format!("lookup {kind} join"),
            JoinMethod::Window([left, right]) => {
                format!("window {kind} join on {} and {}", self.window(left), self.window(right))
            }
            JoinMethod::Temporal { time, version } => {
                format!("temporal {kind} join as of {}, with versions by {}", self.time(time), self.list(&[version]))
            }
            JoinMethod::Interval { times: [left, right], lower, upper } => {
                let lower = Length::Millis(lower);
                let upper = Length::Millis(upper);
                format!(
                    "interval {kind} join, with {} from {lower} to {upper} after {}",
                    self.time(right),
                    self.time(left)
                )
            }
        };
        let null_keys = null_keys.iter().flatten().filter(|_| self.by_lineage);
        condition.iter().chain(null_keys).for_each(|condition| _ = write!(words, ", where {}", self.expr(condition)));
        words
    }
}

/// What an operator stores, and whether that can grow for ever.
pub fn state_of(operation: &Operation, is_global: bool, can_retract: &[bool]) -> (&'static str, bool) {
    let is_left_updating = can_retract[0];
    let can_retract = can_retract.contains(&true);
    let grows = |calls: &[AggregateCall]| !is_global || calls.iter().any(|call| call.keeps_values(can_retract));
    match operation {
        Operation::Aggregate(calls) => ("totals for each key", grows(calls)),
        Operation::WindowAggregate(_) => ("totals for each key and open window", false),
        Operation::Session(plan) if plan.calls.is_some() => ("totals for each open session", false),
        Operation::Session(_) => ("the rows of each open session", false),
        Operation::Over(plan) => match plan.frame {
            Frame::Range(Some(_)) => ("the rows of each key's frame, until they are out of range", false),
            Frame::Rows(Some(_)) => ("the rows of each key's frame", !is_global),
            _ => ("totals for each key", grows(&plan.calls)),
        },
        Operation::Rank(plan) if plan.window.is_some() => ("rows of each open window", false),
        Operation::Rank(_) if can_retract => ("all rows", true),
        Operation::Rank(_) => ("the first rows of each key", !is_global),
        Operation::Join(join) => match join.method {
            JoinMethod::Regular => ("all rows of both sides", true),
            JoinMethod::Interval { .. } => ("the rows of both sides, until they are out of range", false),
            JoinMethod::Window(_) => ("the rows of both sides, until their window closes", false),
            JoinMethod::Temporal { .. } => ("the right side's current rows, and rows ahead of the watermark", false),
            JoinMethod::Lookup if is_left_updating => ("the right side's rows, and what each left row matched", true),
            JoinMethod::Lookup => ("the right side's rows", false),
        },
        Operation::Collect(_) => ("all rows, until the end of input", false),
    }
}

pub fn explain(parts: &[PlannedPart]) -> String {
    let mut text = String::new();
    for PlannedPart { name, inputs, description, .. } in parts {
        let Description { title, key, state, is_unbounded, steps } = description;
        let inputs = inputs.iter().map(|input| input.stream(parts));
        let _ = writeln!(text, "{name}: {title}\n  reads  {}", inputs.collect::<Vec<_>>().join(", "));
        key.iter().for_each(|key| _ = writeln!(text, "  key    {key}"));
        let bound = if *is_unbounded { " (unbounded)" } else { "" };
        state.iter().for_each(|state| _ = writeln!(text, "  state  {state}{bound}"));
        steps.iter().for_each(|step| _ = writeln!(text, "  then   {step}"));
    }
    text
}
