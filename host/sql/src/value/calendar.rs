//! Converts between instants, local times and dates.
//!
//! A *local time* is what a zone's clocks show, counted in milliseconds from 1970-01-01 00:00 on those clocks. Dates
//! are computed here, since jiff's instants end a day before the year 10000.

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::Computed;

pub const DAY_MILLIS: i64 = 86_400_000;

/// The years 0 to 9999, in days since the epoch.
pub const DAYS: RangeInclusive<i64> = -719_528..=2_932_896;

/// The years 0 to 9999, in milliseconds since the epoch.
pub const MILLIS: RangeInclusive<i64> = *DAYS.start() * DAY_MILLIS..=(*DAYS.end() + 1) * DAY_MILLIS - 1;

/// The calendar repeats every 400 years.
const ERA_DAYS: i64 = 146_097;

/// From 0000-03-01 to the epoch. A year that starts in March has its leap day last.
const EPOCH_DAYS: i64 = 719_468;

#[cold]
pub fn out_of_range() -> String {
    "the time is outside the years 0 to 9999".into()
}

/// Refuses a time outside the years 0 to 9999.
#[inline]
pub fn checked(millis: i64) -> Computed<i64> {
    if MILLIS.contains(&millis) { Ok(millis) } else { Err(out_of_range()) }
}

/// The year, the month and the day, from days since the epoch.
#[inline]
pub fn date_of(days: i64) -> (i64, u32, u32) {
    let days = days.saturating_add(EPOCH_DAYS);
    let era = days.div_euclid(ERA_DAYS);
    // Counting in quarter days makes each century, and then each year, equally long.
    let quarters = 4 * days.rem_euclid(ERA_DAYS) as u32 + 3;
    let century = quarters / ERA_DAYS as u32;
    let quarters = (quarters % ERA_DAYS as u32) | 3;
    let year = era * 400 + i64::from(century * 100 + quarters / 1461);
    let day_of_year = quarters % 1461 / 4;
    let months = (5 * day_of_year + 2) / 153;
    let day = day_of_year - days_before(months) + 1;
    if months < 10 { (year, months + 3, day) } else { (year + 1, months - 9, day) }
}

/// The days since the epoch. `month` is from 1 to 12, and `day` from 1.
#[inline]
pub fn days_of(year: i64, month: u32, day: u32) -> i64 {
    let (year, months) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + i64::from(days_before(months) + day - 1) - EPOCH_DAYS
}

/// The days in the first `months` months from March. Every five of them have 153.
#[inline]
fn days_before(months: u32) -> u32 {
    (153 * months + 2) / 5
}

#[inline]
pub fn days_in_month(year: i64, month: u32) -> u32 {
    match month {
        2 if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// The local time of an instant.
#[inline]
pub fn to_local(millis: i64, zone: &TimeZone) -> i64 {
    let nearest = if millis < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
    let instant = jiff::Timestamp::from_second(millis.div_euclid(1000)).unwrap_or(nearest);
    millis.saturating_add(i64::from(zone.to_offset(instant).seconds()) * 1000)
}

/// The instant of a local time. One that occurs twice means the earlier, and one that is skipped moves forward.
pub fn from_local(local: i64, zone: &TimeZone) -> Computed<i64> {
    const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let civil = EPOCH.checked_add(SignedDuration::from_millis(local)).map_err(|_| out_of_range())?;
    let (AmbiguousOffset::Unambiguous { offset }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { before: offset, .. }) = zone.to_ambiguous_timestamp(civil).offset();
    checked(local - i64::from(offset.seconds()) * 1000)
}

/// Moves a local time by calendar months. A day that the new month lacks becomes its last.
pub fn plus_months(local: i64, months: i64) -> Computed<i64> {
    let (year, month, day) = date_of(local.div_euclid(DAY_MILLIS));
    let months = months.saturating_add(year * 12 + i64::from(month) - 1);
    let year = months.div_euclid(12);
    let month = months.rem_euclid(12) as u32 + 1;
    if !(0..=9999).contains(&year) {
        return Err(out_of_range());
    }
    let days = days_of(year, month, day.min(days_in_month(year, month)));
    Ok(days * DAY_MILLIS + local.rem_euclid(DAY_MILLIS))
}
