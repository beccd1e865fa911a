//! Calendar days, weeks and months in a time zone, from the zone database that is built into the operator.

use std::cell::Cell;
use std::ops::RangeInclusive;

use jiff::ToSpan;
use jiff::civil::{Date, date};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::Span;
use super::grid::{Calendar, Grid, Position};
use crate::{Duration, Result, Timestamp, bail, ensure};

const EPOCH: Date = date(1970, 1, 1);
const MONDAY: Date = date(1969, 12, 29);
/// Caps a window's size and slide. A key's timers lie up to four such spans from a record, and the date library stops
/// at the year 9999.
const YEARS_MAX: u32 = 200;
/// About the years -5000 to 8900.
const TIMES: RangeInclusive<i64> = -220_000_000_000_000..=220_000_000_000_000;
/// Also covers the timers of records at either end of [`TIMES`].
const TIMER_TIMES: RangeInclusive<i64> = -250_000_000_000_000..=250_000_000_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Day,
    Month,
}

pub(super) fn grid(size: Span, slide: Span, zone: Option<&str>) -> Result<Grid> {
    match (size, slide, zone) {
        (Span::Months(size), Span::Months(slide), _) => zoned_grid(Unit::Month, size, slide, zone),
        (Span::Months(_), ..) | (_, Span::Months(_), _) => {
            bail!("months differ in length, so write both `size` and `slide` in months, or neither")
        }
        (Span::Days(size), Span::Days(slide), _) if zone.is_some() || slide.is_multiple_of(7) => {
            zoned_grid(Unit::Day, size, slide, zone)
        }
        (.., Some(_)) => bail!(
            "`zone` places days, weeks and months; write `size` and `slide` in those, as in \"1d\", \
             or leave out `zone` for windows that are aligned to the epoch"
        ),
        (.., None) => Grid::regular(in_utc(size), in_utc(slide)),
    }
}

fn in_utc(span: Span) -> Duration {
    match span {
        Span::Fixed(duration) => duration,
        Span::Days(days) => Duration::from_days(days.into()),
        Span::Months(_) => unreachable!("months are always placed on a calendar"),
    }
}

fn zoned_grid(unit: Unit, size: u32, slide: u32, zone_name: Option<&str>) -> Result<Grid> {
    let (span, per_year): (fn(u32) -> Span, u32) = match unit {
        Unit::Day => (Span::Days, 366),
        Unit::Month => (Span::Months, 12),
    };
    for (count, name) in [(size, "size"), (slide, "slide")] {
        ensure!(count > 0, "`{name}` must be above zero");
        ensure!(count <= YEARS_MAX * per_year, "`{name}` must be at most {YEARS_MAX} years");
    }
    let zone = zone_name.map_or(Ok(TimeZone::UTC), find_zone)?;
    let spans = if size == slide { span(size).to_string() } else { format!("{}-by-{}", span(size), span(slide)) };
    let label = match zone_name.map(|name| zone.iana_name().unwrap_or(name)) {
        None => spans,
        Some(name) if spans == "1d" => spell(name),
        // Drop the continent, since the length of a state's name is limited.
        Some(name) if name.matches('/').count() > 1 => {
            format!("{}-{spans}", spell(name.trim_start_matches("America/")))
        }
        Some(name) => format!("{}-{spans}", spell(name)),
    };
    let origin = if unit == Unit::Day && slide.is_multiple_of(7) { MONDAY } else { EPOCH };
    let calendar = Zoned { zone, unit, origin, starts: [const { Cell::new(None) }; STARTS_KEPT] };
    Ok(Grid::on_calendar(Box::new(calendar), size, slide, label))
}

fn find_zone(name: &str) -> Result<TimeZone> {
    // Never the system's database, so that a native build places windows as a Wasm one does.
    match TimeZoneDatabase::bundled().get(name) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => bail!("there is no time zone {name:?}; write a name such as \"Europe/Berlin\""),
    }
}

/// Rewrites a zone's name in the characters that a state's name allows.
fn spell(zone: &str) -> String {
    zone.replace('/', "_").replace('+', "plus")
}

/// The size of the cache of start times. It exceeds the number of days or months that a stream's records usually span
/// at once.
const STARTS_KEPT: usize = 64;

struct Zoned {
    zone: TimeZone,
    unit: Unit,
    /// The date at position 0.
    origin: Date,
    /// A cache of `instant`'s results, so that most records need no search of the zone's rules.
    starts: [Cell<Option<(Position, Timestamp)>>; STARTS_KEPT],
}

impl Zoned {
    fn find_start(&self, position: Position) -> Result<Timestamp, jiff::Error> {
        let date = match self.unit {
            Unit::Day => self.origin.checked_add(0.days().try_days(position)?)?,
            Unit::Month => self.origin.checked_add(0.months().try_months(position)?)?,
        };
        let midnight = self.zone.to_ambiguous_timestamp(date.into());
        let start = midnight.compatible()?;
        // Where the clocks jump over midnight, the day starts with the jump.
        let jump = self.zone.following(midnight.earlier()?).next().map(|change| change.timestamp());
        Ok(jump.map_or(start, |jump| jump.min(start)).as_millisecond().into())
    }
}

impl Calendar for Zoned {
    fn check(&self, time: Timestamp) -> Result<()> {
        ensure!(TIMES.contains(&time.millis()), "the time {time} is too far from the epoch to have a date");
        Ok(())
    }

    fn position(&self, time: Timestamp) -> Position {
        const DAY_MILLIS: i64 = 86_400_000;
        const MEAN_MONTH_MILLIS: i64 = 2_629_746_000;
        let millis = time.millis().clamp(*TIMER_TIMES.start(), *TIMER_TIMES.end());
        // Start from an estimate that is off by at most a few units.
        let mut position = millis.div_euclid(if self.unit == Unit::Day { DAY_MILLIS } else { MEAN_MONTH_MILLIS });
        while self.instant(position).millis() > millis {
            position -= 1;
        }
        while self.instant(position + 1).millis() <= millis {
            position += 1;
        }
        position
    }

    fn instant(&self, position: Position) -> Timestamp {
        let kept = &self.starts[position as usize % STARTS_KEPT];
        if let Some((_, start)) = kept.get().filter(|(known, _)| *known == position) {
            return start;
        }
        let beyond = if position < 0 { Timestamp::MIN } else { Timestamp::MAX };
        let start = self.find_start(position).unwrap_or(beyond);
        kept.set(Some((position, start)));
        start
    }

    fn length_max(&self, units: i64) -> Duration {
        let days = if self.unit == Unit::Day { units } else { 31 * units };
        // A zone that moves across the date line repeats a day.
        Duration::from_days(days + 2)
    }
}
