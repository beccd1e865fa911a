//! The stateful operations of a plan, with their settings.

use tidemill_core::time::Clock;

use super::aggregates::AggregateCall;
use super::windows::{self, Windows};
use super::{Time, WindowColumns};
use crate::expression::{ColumnId, Expr, Row};

#[derive(Clone)]
pub enum Operation {
    /// GROUP BY with no window, or DISTINCT.
    Aggregate(Vec<AggregateCall>),
    WindowAggregate(WindowAggregate),
    Session(Session),
    Over(Over),
    Rank(Rank),
    Join(Box<Join>),
    /// Holds all rows, and emits those that remain at the end of input, in order.
    Collect(Vec<SortKey>),
}

#[derive(Clone)]
pub struct WindowAggregate {
    pub calls: Vec<AggregateCall>,
    pub window: WindowColumns,
    /// Set if the operator works out each row's windows. Otherwise rows arrive with theirs.
    pub assignment: Option<(Windows, Time)>,
    /// The time by which FIRST_VALUE and its like order the rows.
    pub order: Option<ColumnId>,
}

#[derive(Clone)]
pub struct Session {
    pub time: Time,
    pub gap: i64,
    pub window: WindowColumns,
    /// If `None`, the operator emits each row with its session's bounds.
    pub calls: Option<Vec<AggregateCall>>,
}

#[derive(Clone)]
pub struct Over {
    /// On processing time, rows are taken as they arrive.
    pub time: Time,
    /// Orders rows that have the same time.
    pub ties: Vec<SortKey>,
    pub frame: Frame,
    pub calls: Vec<AggregateCall>,
}

/// How far back from the current row an OVER window reaches. `None` is UNBOUNDED.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Rows(Option<i64>),
    Range(Option<i64>),
}

/// Keeps the first rows of each key, for Top-N and deduplication.
#[derive(Clone)]
pub struct Rank {
    pub order: Vec<SortKey>,
    /// `None` until the planner has met a filter on `number`.
    pub limit: Option<u64>,
    pub number: ColumnId,
    /// Whether a later row comes before an earlier one that sorts the same, as when keeping the latest row.
    pub prefers_later: bool,
    /// Set if the key includes a window. The rows are then emitted once, when it closes.
    pub window: Option<WindowColumns>,
    /// Where ROW_NUMBER is in the query.
    pub span: sqlparser::tokenizer::Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortKey {
    pub column: ColumnId,
    pub is_descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone)]
pub struct Join {
    pub kind: JoinKind,
    pub method: JoinMethod,
    /// What a pair of rows must satisfy, beyond equal keys.
    pub condition: Option<Expr>,
    /// For each side, holds if the row's key has a NULL that can match nothing.
    pub null_keys: [Option<Expr>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a match, as for IN and EXISTS.
    Semi,
    /// The left rows that have none.
    Anti,
}

#[derive(Clone, Copy, Debug)]
pub enum JoinMethod {
    /// Keeps all rows of both sides.
    Regular,
    /// The right row's time less the left row's is from `lower` to `upper`.
    Interval { times: [Time; 2], lower: i64, upper: i64 },
    /// Both rows are in the same window.
    Window([WindowColumns; 2]),
    /// Takes the right row that was valid at the left row's time.
    Temporal { time: Time, version: ColumnId },
    /// Takes the right rows that are there when the left row arrives.
    Lookup,
}

/// When a row comes too late for an operator.
#[derive(Clone)]
pub enum Deadline {
    /// The watermark has passed its time.
    Time(Time),
    /// Its window has closed.
    Window(WindowColumns),
    /// All of these windows that hold it have closed.
    Windows(Windows, Time),
}

impl Deadline {
    #[inline]
    pub fn is_missed(&self, row: &Row, watermark: i64) -> bool {
        let behind = |column: ColumnId, lag: i64| row[column].as_int().filter(|time| time + lag < watermark);
        match self {
            Self::Time(time) => behind(time.column, time.lag).is_some(),
            Self::Window(window) => behind(window.end, window.lag - 1).is_some(),
            Self::Windows(windows, Time { column, lag, .. }) => behind(*column, *lag).is_some_and(|time| {
                let has_window = |closed| windows.holding(time, closed).next().is_some();
                !has_window(watermark - lag) && has_window(i64::MIN)
            }),
        }
    }
}

impl JoinMethod {
    /// Whether the join takes rows back, given which of its sides do.
    pub fn is_updating(self, kind: JoinKind, [left, right]: [bool; 2]) -> bool {
        match self {
            Self::Regular => left || right || !matches!(kind, JoinKind::Inner | JoinKind::Semi),
            Self::Lookup => left,
            _ => false,
        }
    }
}

impl JoinKind {
    /// Whether a row of this side is emitted when it has no match. Side 0 is the left.
    pub fn keeps_unmatched(self, side: usize) -> bool {
        matches!((self, side), (Self::Left | Self::Anti, 0) | (Self::Right, 1) | (Self::Full, _))
    }

    pub fn emits_pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }
}

impl SortKey {
    pub fn ascending(column: ColumnId) -> Self {
        Self { column, is_descending: false, nulls_first: true }
    }

    /// What follows the column in an ORDER BY. By default NULL is the smallest value.
    pub fn direction(self) -> &'static str {
        match (self.is_descending, self.nulls_first) {
            (false, true) => "",
            (false, false) => " NULLS LAST",
            (true, false) => " DESC",
            (true, true) => " DESC NULLS FIRST",
        }
    }
}

impl WindowAggregate {
    /// Whether a row is added to one pane, and not to each of the windows that hold it.
    pub fn uses_panes(&self, can_retract: bool) -> bool {
        let overlap = self.assignment.as_ref().is_some_and(|(windows, _)| windows.overlap());
        overlap && !can_retract && self.calls.iter().all(AggregateCall::is_mergeable)
    }
}

impl Over {
    /// Whether a row's result waits until all rows with the same time have come.
    pub fn waits_for_peers(&self) -> bool {
        self.time.clock == Clock::EventTime && (!self.ties.is_empty() || matches!(self.frame, Frame::Range(_)))
    }
}

impl std::fmt::Display for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Rows(None) => write!(f, "ROWS UNBOUNDED PRECEDING"),
            Self::Range(None) => write!(f, "RANGE UNBOUNDED PRECEDING"),
            Self::Rows(Some(rows)) => write!(f, "ROWS {rows} PRECEDING"),
            Self::Range(Some(millis)) => write!(f, "RANGE {} PRECEDING", windows::Length::Millis(millis)),
        }
    }
}
