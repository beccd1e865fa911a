//! Computes the boundaries of tumbling, sliding and calendar windows, and of their panes. Knows nothing of state.
//!
//! Time is split wherever a window starts or ends. The pieces are *panes*, at most two for each slide, and every window
//! is a sequence of whole panes.

use super::check_span;
use crate::{Duration, Result, Timestamp};

/// A count of the grid's units from its origin. The units are milliseconds, days or months, so
/// windows are evenly spaced in positions even where they are not in time.
pub(super) type Position = i64;

/// Maps between times and positions for units of uneven length, such as days or months.
pub(super) trait Calendar {
    /// An error for a time that the calendar does not cover.
    fn check(&self, time: Timestamp) -> Result<()>;
    /// The greatest position that starts at or before `time`, which is first clamped to the calendar's range.
    fn position(&self, time: Timestamp) -> Position;
    /// The time at which a position starts. A day that the zone skipped starts at the same time as the next.
    fn instant(&self, position: Position) -> Timestamp;
    /// An upper bound on the length of this many consecutive units.
    fn length_max(&self, units: i64) -> Duration;
}

pub(super) struct Grid {
    size: i64,
    slide: i64,
    /// If `None`, positions are milliseconds since the epoch.
    calendar: Option<Box<dyn Calendar>>,
    /// Tells grids apart in the name of a state.
    label: String,
}

/// The ends of some consecutive windows.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub first: Position,
    pub last: Position,
    step: i64,
}

impl Ends {
    pub fn is_empty(self) -> bool {
        self.first > self.last
    }

    /// The ends that come after `position`.
    pub fn after(mut self, position: Position) -> Self {
        if position >= self.first {
            let passed = (position.min(self.last) - self.first) / self.step;
            self.first += self.step * (passed + 1);
        }
        self
    }

    pub fn iter(self) -> impl Iterator<Item = Position> {
        let all = (0..).map(move |count| self.first + self.step * count);
        all.take_while(move |&end| end <= self.last)
    }
}

impl Grid {
    pub fn regular(size: Duration, slide: Duration) -> Result<Self> {
        let size = check_span(size, "size")?;
        let slide = check_span(slide, "slide")?;
        let label = if size == slide { size.to_string() } else { format!("{size}-by-{slide}") };
        Ok(Self { size: size.millis(), slide: slide.millis(), calendar: None, label })
    }

    #[cfg(feature = "zones")]
    pub fn on_calendar(calendar: Box<dyn Calendar>, size: u32, slide: u32, label: String) -> Self {
        Self { size: size.into(), slide: slide.into(), calendar: Some(calendar), label }
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn size(&self) -> i64 {
        self.size
    }

    pub fn slide(&self) -> i64 {
        self.slide
    }

    /// Whether windows overlap. If not, each window is one pane.
    pub fn is_sliding(&self) -> bool {
        self.slide < self.size
    }

    /// The most windows that one record lies in.
    pub fn overlap(&self) -> i64 {
        (self.size + self.slide - 1) / self.slide
    }

    /// About how many windows a key may have open.
    pub fn open_windows(&self, lateness: Duration) -> i64 {
        // No calendar's unit is much shorter than a day.
        let unit = if self.calendar.is_some() { Duration::from_days(1) } else { Duration::TICK };
        (self.size + lateness.millis() / unit.millis()) / self.slide
    }

    /// An upper bound on a window's length.
    pub fn size_max(&self) -> Duration {
        self.calendar.as_ref().map_or(Duration::from_millis(self.size), |calendar| calendar.length_max(self.size))
    }

    #[inline]
    pub fn position(&self, time: Timestamp) -> Position {
        self.calendar.as_ref().map_or(time.millis(), |calendar| calendar.position(time))
    }

    #[inline]
    pub fn instant(&self, position: Position) -> Timestamp {
        self.calendar.as_ref().map_or(position.into(), |calendar| calendar.instant(position))
    }

    /// The windows that end at `time`: one, or two if the zone skipped the day between their ends.
    pub fn ending_at(&self, time: Timestamp) -> impl Iterator<Item = Position> {
        let positions = self.position(time - Duration::TICK) + 1..=self.position(time);
        positions.filter(|end| self.calendar.is_none() || (end - self.size) % self.slide == 0)
    }

    /// The start of the pane that holds `time`, and the windows that hold that pane.
    #[inline]
    pub fn locate(&self, time: Timestamp) -> Result<(Position, Ends)> {
        if let Some(calendar) = &self.calendar {
            calendar.check(time)?;
        }
        let position = self.position(time);
        let last_start = position - position.rem_euclid(self.slide);
        let previous_end = position - (position - self.size).rem_euclid(self.slide);
        let ends = Ends { first: previous_end + self.slide, last: last_start + self.size, step: self.slide };
        Ok((last_start.max(previous_end), ends))
    }
}
