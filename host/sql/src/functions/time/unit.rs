//! Rounds, shifts and subtracts times in units.
//!
//! Units below a day measure elapsed time. Longer ones follow the zone's calendar, where a day can have 23 or 25 hours.

use super::field::look_up;
use super::zone::{HOUR_MILLIS, MINUTE_MILLIS, SECOND_MILLIS, Zone};
use crate::value::Computed;
use crate::value::calendar::{DAY_MILLIS, checked, date_of, days_of, plus_months};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Millis(i64),
    /// Periods of `count` days. One of them starts on the day `origin`, counted from the epoch.
    Days {
        count: i64,
        origin: i64,
    },
    /// Periods of `count` months. One of them starts in the month `origin`, counted from the year 0.
    Months {
        count: i64,
        origin: i64,
    },
}

pub const WEEK_FROM_SUNDAY: Unit = Unit::Days { count: 7, origin: 3 };
pub const WEEK_FROM_MONDAY: Unit = Unit::Days { count: 7, origin: 4 };

const NAMES: [(&str, Unit); 12] = [
    ("MILLENNIUM", Unit::Months { count: 12_000, origin: 12 }),
    ("CENTURY", Unit::Months { count: 1200, origin: 12 }),
    ("DECADE", Unit::Months { count: 120, origin: 0 }),
    ("YEAR", Unit::Months { count: 12, origin: 0 }),
    ("QUARTER", Unit::Months { count: 3, origin: 0 }),
    ("MONTH", Unit::Months { count: 1, origin: 0 }),
    ("WEEK", WEEK_FROM_SUNDAY),
    ("DAY", Unit::Days { count: 1, origin: 0 }),
    ("HOUR", Unit::Millis(HOUR_MILLIS)),
    ("MINUTE", Unit::Millis(MINUTE_MILLIS)),
    ("SECOND", Unit::Millis(SECOND_MILLIS)),
    ("MILLISECOND", Unit::Millis(1)),
];

impl Unit {
    pub fn parse(name: &str) -> Computed<Self> {
        look_up(&NAMES, name)
    }

    pub fn is_below_day(self) -> bool {
        matches!(self, Self::Millis(_))
    }

    pub fn floor(self, instant: i64, zone: &Zone) -> Computed<i64> {
        self.start_of_period(instant, 0, zone)
    }

    pub fn ceil(self, instant: i64, zone: &Zone) -> Computed<i64> {
        if self.floor(instant, zone)? == instant { Ok(instant) } else { self.start_of_period(instant, 1, zone) }
    }

    /// The start of the period that is `ahead` periods after the one that holds `instant`.
    fn start_of_period(self, instant: i64, ahead: i64, zone: &Zone) -> Computed<i64> {
        let local = zone.local(instant)?;
        let start = |at: i64, count: i64, origin: i64| at - (at - origin).rem_euclid(count) + ahead * count;
        match self {
            // Keeping the offset tells apart the two hours that share a name when the clock goes back.
            Self::Millis(count) => checked(instant + start(local, count, 0) - local),
            Self::Days { count, origin } => {
                zone.instant(start(local.div_euclid(DAY_MILLIS), count, origin) * DAY_MILLIS)
            }
            Self::Months { count, origin } => {
                let month = start(month_number(local), count, origin);
                zone.instant(days_of(month.div_euclid(12), month.rem_euclid(12) as u32 + 1, 1) * DAY_MILLIS)
            }
        }
    }

    pub fn add(self, amount: i64, instant: i64, zone: &Zone) -> Computed<i64> {
        let local = zone.local(instant)?;
        match self {
            _ if amount == 0 => Ok(instant),
            Self::Millis(count) => checked(instant.saturating_add(amount.saturating_mul(count))),
            Self::Days { count, .. } => {
                zone.instant(checked(local.saturating_add(amount.saturating_mul(count * DAY_MILLIS)))?)
            }
            Self::Months { count, .. } => zone.instant(plus_months(local, amount.saturating_mul(count))?),
        }
    }

    /// The number of whole units from one instant to another.
    pub fn between(self, from: i64, to: i64, zone: &Zone) -> Computed<i64> {
        let local_from = zone.local(from)?;
        let local_to = zone.local(to)?;
        Ok(match self {
            Self::Millis(count) => (to - from) / count,
            Self::Days { count, .. } => (local_to - local_from) / (count * DAY_MILLIS),
            Self::Months { count, .. } if local_from <= local_to => whole_months(local_from, local_to)? / count,
            Self::Months { count, .. } => -whole_months(local_to, local_from)? / count,
        })
    }
}

/// Counts months from the start of the year 0.
fn month_number(local: i64) -> i64 {
    let (year, month, _) = date_of(local.div_euclid(DAY_MILLIS));
    year * 12 + i64::from(month) - 1
}

fn whole_months(earlier: i64, later: i64) -> Computed<i64> {
    let months = month_number(later) - month_number(earlier);
    Ok(if plus_months(earlier, months)? > later { months - 1 } else { months })
}
