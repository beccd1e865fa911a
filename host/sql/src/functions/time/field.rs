//! The fields of a local time, such as its hour or its day of the week.

use jiff::civil::Date;

use super::zone::{HOUR_MILLIS, MINUTE_MILLIS, SECOND_MILLIS, date_of};
use crate::functions::call::quoted;
use crate::value::Computed;
use crate::value::calendar::DAY_MILLIS;

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Millennium,
    Century,
    Decade,
    Year,
    IsoYear,
    Quarter,
    Month,
    IsoWeek,
    DayOfYear,
    Day,
    /// Sunday is 1.
    DayOfWeek,
    /// Monday is 1.
    IsoDayOfWeek,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
    Epoch,
}

const NAMES: [(&str, Field); 21] = [
    ("MILLENNIUM", Field::Millennium),
    ("CENTURY", Field::Century),
    ("DECADE", Field::Decade),
    ("YEAR", Field::Year),
    ("ISOYEAR", Field::IsoYear),
    ("QUARTER", Field::Quarter),
    ("MONTH", Field::Month),
    ("WEEK", Field::IsoWeek),
    ("DOY", Field::DayOfYear),
    ("DAYOFYEAR", Field::DayOfYear),
    ("DAY", Field::Day),
    ("DOW", Field::DayOfWeek),
    ("DAYOFWEEK", Field::DayOfWeek),
    ("ISODOW", Field::IsoDayOfWeek),
    ("HOUR", Field::Hour),
    ("MINUTE", Field::Minute),
    ("SECOND", Field::Second),
    ("MILLISECOND", Field::Millisecond),
    ("MICROSECOND", Field::Microsecond),
    ("NANOSECOND", Field::Nanosecond),
    ("EPOCH", Field::Epoch),
];

/// Finds a unit by its name, in any case, and in the plural too.
pub fn look_up<T: Copy>(names: &[(&str, T)], name: &str) -> Computed<T> {
    let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
    let found = names.iter().find(|(known, _)| known.eq_ignore_ascii_case(singular));
    found.map(|(_, unit)| *unit).ok_or_else(|| {
        let known: Vec<_> = names.iter().map(|(known, _)| *known).collect();
        format!("{} is not a unit that it takes; use one of {}", quoted(name), known.join(", "))
    })
}

impl Field {
    pub fn parse(name: &str) -> Computed<Self> {
        look_up(&NAMES, name)
    }

    /// Whether a time of day has this field.
    pub fn is_of_clock(self) -> bool {
        use Field::*;
        matches!(self, Hour | Minute | Second | Millisecond | Microsecond | Nanosecond | Epoch)
    }

    #[inline]
    pub fn of(self, local: i64) -> Computed<i64> {
        Ok(if self.is_of_clock() { self.of_clock(local) } else { self.of_date(date_of(local)?) })
    }

    #[inline]
    pub fn of_clock(self, local: i64) -> i64 {
        let ms = local.rem_euclid(DAY_MILLIS);
        match self {
            Self::Hour => ms / HOUR_MILLIS,
            Self::Minute => ms / MINUTE_MILLIS % 60,
            Self::Second => ms / SECOND_MILLIS % 60,
            Self::Millisecond => ms % SECOND_MILLIS,
            Self::Microsecond => ms % SECOND_MILLIS * 1000,
            Self::Nanosecond => ms % SECOND_MILLIS * 1_000_000,
            _ => local.div_euclid(SECOND_MILLIS),
        }
    }

    #[inline]
    pub fn of_date(self, date: Date) -> i64 {
        let year = i64::from(date.year());
        match self {
            Self::Millennium => (year + 999) / 1000,
            Self::Century => (year + 99) / 100,
            Self::Decade => year / 10,
            Self::IsoYear => date.iso_week_date().year().into(),
            Self::Quarter => (i64::from(date.month()) + 2) / 3,
            Self::Month => date.month().into(),
            Self::IsoWeek => date.iso_week_date().week().into(),
            Self::DayOfYear => date.day_of_year().into(),
            Self::Day => date.day().into(),
            Self::DayOfWeek => date.weekday().to_sunday_one_offset().into(),
            Self::IsoDayOfWeek => date.weekday().to_monday_one_offset().into(),
            _ => year,
        }
    }

    /// The field of an interval in milliseconds. It has the sign of the interval.
    pub fn of_interval(self, ms: i64) -> Computed<i64> {
        match self {
            Self::Day => Ok(ms / DAY_MILLIS),
            Self::Epoch => Ok(ms / SECOND_MILLIS),
            _ if self.is_of_clock() => Ok(ms.signum() * self.of_clock((ms % DAY_MILLIS).abs())),
            _ => Err("an interval of days and hours has only DAY, EPOCH and the units below a day".to_owned()),
        }
    }

    pub fn of_months(self, months: i64) -> Computed<i64> {
        match self {
            Self::Year => Ok(months / 12),
            Self::Month => Ok(months % 12),
            _ => Err("an interval of months has only YEAR and MONTH".to_owned()),
        }
    }
}
