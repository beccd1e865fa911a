//! Converts between instants and local times, which are milliseconds since 1970-01-01 00:00 on a zone's clock.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::functions::call::quoted;
use crate::value::Computed;
use crate::value::calendar::{self, DAY_MILLIS, checked, out_of_range};

pub const SECOND_MILLIS: i64 = 1000;
pub const MINUTE_MILLIS: i64 = 60 * SECOND_MILLIS;
pub const HOUR_MILLIS: i64 = 60 * MINUTE_MILLIS;

#[inline]
pub fn date_of(local: i64) -> Computed<Date> {
    let (year, month, day) = calendar::date_of(local.div_euclid(DAY_MILLIS));
    let date = i16::try_from(year).ok().and_then(|year| Date::new(year, month as i8, day as i8).ok());
    date.ok_or_else(out_of_range)
}

/// The local time at which a date starts.
pub fn midnight(date: Date) -> i64 {
    calendar::days_of(date.year().into(), date.month() as u32, date.day() as u32) * DAY_MILLIS
}

#[derive(Clone)]
pub enum Zone {
    /// The offset in milliseconds. It needs no look-up.
    Fixed(i64),
    Named(TimeZone),
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    pub fn new(zone: &TimeZone) -> Self {
        match zone.to_fixed_offset() {
            Ok(offset) => Self::Fixed(i64::from(offset.seconds()) * SECOND_MILLIS),
            Err(_) => Self::Named(zone.clone()),
        }
    }

    /// Reads a name such as `Europe/Paris`, or an offset such as `+08:00` or `GMT-5`.
    pub fn parse(name: &str) -> Computed<Self> {
        let offset = name.strip_prefix("GMT").or_else(|| name.strip_prefix("UTC")).unwrap_or(name);
        if let Some((offset, "")) = parse_offset(offset) {
            return Ok(Self::Fixed(offset));
        }
        match TimeZone::get(name) {
            Ok(zone) if !zone.is_unknown() => Ok(Self::new(&zone)),
            _ => Err(format!("{} is not a time zone; write one like 'Europe/Paris', 'UTC' or '+08:00'", quoted(name))),
        }
    }

    #[inline]
    pub fn local(&self, instant: i64) -> Computed<i64> {
        let instant = checked(instant)?;
        Ok(match self {
            Self::Fixed(offset) => instant + offset,
            Self::Named(zone) => calendar::to_local(instant, zone),
        })
    }

    /// A local time that occurs twice gives the earlier instant. One that the clock skips moves forward by the gap.
    pub fn instant(&self, local: i64) -> Computed<i64> {
        match self {
            Self::Fixed(offset) => checked(local.saturating_sub(*offset)),
            Self::Named(zone) => calendar::from_local(local, zone),
        }
    }

    /// A name such as `Europe/Paris`. A fixed offset other than UTC has none.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Fixed(offset) => (*offset == 0).then_some("UTC"),
            Self::Named(zone) => zone.iana_name(),
        }
    }

    /// A short name such as `CEST`.
    pub fn abbreviation(&self, instant: i64) -> Option<String> {
        match self {
            Self::Fixed(_) => self.name().map(str::to_owned),
            Self::Named(zone) => {
                let instant = Timestamp::from_second(instant.div_euclid(SECOND_MILLIS)).ok()?;
                Some(zone.to_offset_info(instant).abbreviation().to_owned())
            }
        }
    }
}

/// Reads `Z`, `+8`, `+08`, `+0800` or `+08:00` from the start of `text`. Returns milliseconds, and the text after it.
pub fn parse_offset(text: &str) -> Option<(i64, &str)> {
    let sign = match text.bytes().next()? {
        b'Z' => return Some((0, &text[1..])),
        b'+' => 1,
        b'-' => -1,
        _ => return None,
    };
    let (hours, rest) = parse_digits(&text[1..], 1..=2)?;
    let (minutes, rest) = parse_digits(rest.strip_prefix(':').unwrap_or(rest), 2..=2).unwrap_or((0, rest));
    (hours <= 18 && minutes < 60).then_some((sign * (hours * HOUR_MILLIS + minutes * MINUTE_MILLIS), rest))
}

/// Reads a number with as many digits as `count` allows. Returns it, and the text after it.
pub fn parse_digits(text: &str, count: RangeInclusive<usize>) -> Option<(i64, &str)> {
    let found = text.bytes().take(*count.end()).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(found);
    count.contains(&found).then_some((digits.parse().ok()?, rest))
}
