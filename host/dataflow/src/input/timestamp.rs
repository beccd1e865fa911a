//! Reads a record's time from the JSON value of its time field.

use std::ops::RangeInclusive;

use tidemill_core::error::excerpt;
use tidemill_core::json::unquote;
use tidemill_core::plan::{TimePlan, TimeUnit};
use tidemill_core::time::Timestamp;

use super::time_formats::{ParsedTime, by_any_format, by_format, day_or_month, why_not_millis};

/// The years 2000 to 2099 in seconds. As milliseconds they would all be in early 1970.
const LIKELY_SECONDS: RangeInclusive<i128> = 946_684_800..=4_102_444_799;
/// Day numbers, dates without punctuation and counters all fall before this as milliseconds.
const YEAR_1973: Timestamp = Timestamp(94_694_400_000);
/// The years 0 to 9999, which leaves room to add any sane span without overflow.
const MILLIS: RangeInclusive<i128> = -62_167_219_200_000..=253_402_300_799_999;

#[inline(always)]
pub(super) fn read_time(value: &[u8], field: &str, plan: &TimePlan, now: Timestamp) -> Result<ParsedTime, String> {
    let is_millis = plan.format.is_none() && matches!(plan.unit, None | Some(TimeUnit::Milliseconds));
    usual_millis(value)
        .filter(|_| is_millis)
        .map_or_else(|| read_any_time(value, field, plan, now), |time| Ok(time.into()))
}

/// Reads a time in any spelling that a source takes, if it has a year. The result does not depend on the clock.
///
/// `is_string` says that `text` was in quotes. The error continues a sentence that has shown the text.
pub fn parse_time(text: &[u8], is_string: bool, plan: &TimePlan) -> Result<Timestamp, String> {
    let parsed = if is_string { from_string(text, plan, None) } else { from_text(text, plan, None) };
    parsed.map(|parsed| parsed.time)
}

/// Explains why a source should not begin with this value, if it looks misread. `time` is how the value was read.
pub(super) fn first_time_problem(value: &[u8], field: &str, plan: &TimePlan, time: Timestamp) -> Option<String> {
    let text = value.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\"")).unwrap_or(value).trim_ascii();
    if plan.unit.is_some() || plan.format.is_some() || number(text).is_none() {
        return None;
    }
    let too_early = || {
        format!(
            "which as epoch milliseconds is {time}. If that is meant, set `unit = \"ms\"` in the source's `time`; if it \
             counts seconds, set `unit = \"s\"`; if it counts days, write it as a date"
        )
    };
    let why = why_not_millis(text).or_else(|| (time < YEAR_1973).then(too_early))?;
    Some(format!("the time field `{field}` holds {}, {why}", excerpt(value, 60)))
}

/// The fast path for thirteen digits, which epoch milliseconds have from 2001 to 2286. Reads eight digits at a time.
#[inline(always)]
fn usual_millis(value: &[u8]) -> Option<Timestamp> {
    const ONES: u64 = u64::MAX / 0xff;
    let value: &[u8; 13] = value.try_into().ok()?;
    let digits = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes) ^ (ONES * u64::from(b'0'));
    let high = digits(value.first_chunk()?) << 24;
    let low = digits(value.last_chunk()?);
    let number = |digits: u64| {
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
    };
    // The value is valid JSON, so only a whole number passes this test, and it has no leading zero.
    ((high | low) & (ONES * 0xf0) == 0).then(|| Timestamp(number(high) * 100_000_000 + number(low)))
}

#[inline(never)]
fn read_any_time(value: &[u8], field: &str, plan: &TimePlan, now: Timestamp) -> Result<ParsedTime, String> {
    let now = Some(now);
    let time = match value[0] {
        b'"' => unquote(value).ok_or_else(not_a_time).and_then(|text| from_string(text.trim_ascii(), plan, now)),
        b'-' | b'0'..=b'9' => from_text(value, plan, now),
        _ => Err(not_a_time()),
    };
    time.map_err(|why| format!("the time field `{field}` holds {}, {why}", excerpt(value, 60)))
}

fn not_a_time() -> String {
    "which is neither epoch milliseconds nor RFC 3339; if it is a time, set `format` in the source's `time`".into()
}

/// Reads a time from a string. A spreadsheet's dates arrive as strings too, and some of them look like small numbers.
fn from_string(text: &[u8], plan: &TimePlan, now: Option<Timestamp>) -> Result<ParsedTime, String> {
    match why_not_millis(text).filter(|_| plan.format.is_none() && plan.unit.is_none()) {
        Some(why) => Err(why),
        None => from_text(text, plan, now),
    }
}

fn from_text(text: &[u8], plan: &TimePlan, now: Option<Timestamp>) -> Result<ParsedTime, String> {
    let written = match &plan.format {
        Some(format) => by_format(text, format).map_err(|error| format!("which does not fit `format`: {error}"))?,
        None => match number(text) {
            Some(number) => return from_number(number, plan.unit).map(ParsedTime::from),
            None => by_any_format(text).ok_or_else(|| day_or_month(text).unwrap_or_else(not_a_time))?,
        },
    };
    written.instant(plan, now)
}

#[derive(Clone, Copy)]
enum Number {
    Whole(i64),
    Other(f64),
}

fn number(text: &[u8]) -> Option<Number> {
    // The usual case, without a pass to check for UTF-8. Eighteen digits cannot overflow.
    if (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Some(Number::Whole(text.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))));
    }
    let text = str::from_utf8(text).ok()?;
    let other = || text.parse().ok().filter(|number: &f64| number.is_finite()).map(Number::Other);
    text.parse().ok().map(Number::Whole).or_else(other)
}

fn from_number(number: Number, unit: Option<TimeUnit>) -> Result<Timestamp, String> {
    let millis = match (number, unit.unwrap_or(TimeUnit::Milliseconds)) {
        (Number::Whole(whole), TimeUnit::Seconds) => i128::from(whole) * 1000,
        (Number::Whole(whole), TimeUnit::Milliseconds) => whole.into(),
        (Number::Whole(whole), TimeUnit::Microseconds) => whole.div_euclid(1000).into(),
        (Number::Whole(whole), TimeUnit::Nanoseconds) => whole.div_euclid(1_000_000).into(),
        // Round to the microsecond first, since in binary a written .123 may be slightly less than .123.
        (Number::Other(other), TimeUnit::Seconds) => ((other * 1e6).round() as i128).div_euclid(1000),
        (Number::Other(other), TimeUnit::Milliseconds) => other.floor() as i128,
        (Number::Other(other), TimeUnit::Microseconds) => (other / 1e3).floor() as i128,
        (Number::Other(other), TimeUnit::Nanoseconds) => (other / 1e6).floor() as i128,
    };
    if unit.is_none() && LIKELY_SECONDS.contains(&millis) {
        return Err("which looks like epoch seconds; set `unit = \"s\"` in the source's `time`, or `unit = \"ms\"` \
                    if it really is in 1970"
            .into());
    }
    if !MILLIS.contains(&millis) {
        return Err("which is outside the years 0 to 9999; if it counts in another unit, set `unit` to \"ms\", \
                    \"us\" or \"ns\" in the source's `time`"
            .into());
    }
    Ok(Timestamp(millis as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2024-01-01T00:00Z.
    const NOW: Timestamp = Timestamp(1_704_067_200_000);

    fn read(value: &str, adjust: impl FnOnce(&mut TimePlan)) -> Result<i64, String> {
        let mut plan = TimePlan::new(Some("ts"));
        adjust(&mut plan);
        read_time(value.as_bytes(), "ts", &plan, NOW).map(|parsed| parsed.time.0)
    }

    #[test]
    fn plain_formats_need_no_settings() {
        for (value, millis) in [
            ("1700000000123", 1_700_000_000_123),
            (r#""1700000000123""#, 1_700_000_000_123),
            ("1.700000000123e12", 1_700_000_000_123),
            ("-1", -1),
            (r#""2023-11-14T22:13:20.1239Z""#, 1_700_000_000_123),
            (r#""2023-11-14 23:13:20+01:00""#, 1_700_000_000_000),
            (r#""2023-11-14 22:13:20""#, 1_700_000_000_000),
            (r#""1970-01-02""#, 86_400_000),
            (r#""1970/1/2""#, 86_400_000),
            (r#""2 Jan 1970""#, 86_400_000),
            (r#""January 2, 1970""#, 86_400_000),
            (r#""2023/11/14 22:13:20.5""#, 1_700_000_000_500),
            (r#""2023-11-14 22:13:20,5""#, 1_700_000_000_500),
            (r#""2023-11-14 22:13:20 UTC""#, 1_700_000_000_000),
            (r#""2023-11-14 23:13:20 +0100""#, 1_700_000_000_000),
            (r#""2023-11-14 23:13:20 +01:00""#, 1_700_000_000_000),
            (r#""2023-11-14 9:05""#, 1_699_952_700_000),
            (r#""14/Nov/2023:23:13:20 +0100""#, 1_700_000_000_000),
            (r#""14-Nov-2023 22:13:20""#, 1_700_000_000_000),
            (r#""Nov 14, 2023 10:13:20 PM""#, 1_700_000_000_000),
            (r#""Tue, 14 Nov 2023 22:13:20 GMT""#, 1_700_000_000_000),
            (r#""2023-11-14 22:13:20.5 +0000 UTC""#, 1_700_000_000_500),
            (r#""2023-11-14 23:13:20 +0100 CET m=+0.000031""#, 1_700_000_000_000),
            (r#""Tue Nov 14 2023 23:13:20 GMT+0100 (Central European Standard Time)""#, 1_700_000_000_000),
            (r#""Tue Nov 14 22:13:20 UTC 2023""#, 1_700_000_000_000),
            (r#""Tue Nov 14 22:13:20 2023""#, 1_700_000_000_000),
            (r#""9999-12-31T23:59:59Z""#, 253_402_300_799_000),
            (r#""1969-12-31T23:59:59.9995Z""#, -1),
        ] {
            assert_eq!(read(value, |_| {}), Ok(millis), "{value}");
        }
    }

    #[test]
    fn what_is_no_time_is_refused_with_the_way_out() {
        for (value, way_out) in [
            ("1700000000", "`unit = \"s\"`"),
            ("1700000000.5", "`unit = \"s\"`"),
            ("1700000000123456", "set `unit`"),
            ("-9223372036854775808", "outside the years"),
            ("1e300", "outside the years"),
            ("null", "neither"),
            (r#""NaN""#, "neither"),
            (r#""""#, "neither"),
            (r#""01/02/2024""#, r#""%d/%m/%Y" or "%m/%d/%Y""#),
            (r#""13.02.2024 10:30""#, r#""%d.%m.%Y %H:%M" or"#),
            (r#""01/02/24""#, "set `format`"),
            (r#""14-Nov-23""#, "set `format`"),
            (r#""2023-11-14 22:13:20 CST""#, "set `zone`"),
            (r#""20240401""#, r#"`format = "%Y%m%d"`"#),
            (r#""202404011200""#, r#"`format = "%Y%m%d%H%M"`"#),
            (r#""45383.5""#, "spreadsheet"),
            (r#""1.74099E+12""#, "rounded"),
            (r#""Fri, 1 Mar 2024 13:05:09 CET""#, "set `zone`"),
        ] {
            let error = read(value, |_| {}).unwrap_err();
            assert!(error.contains(way_out) && error.contains(value), "{error}");
        }
    }

    #[test]
    fn a_time_with_no_year_takes_the_nearest_that_is_not_too_far_ahead() {
        for (value, expected) in [
            ("Dec 28 09:00:01", "2023-12-28T09:00:01Z"),
            ("Jan  1 09:00:01.5", "2024-01-01T09:00:01.5Z"),
            ("Jan  3 09:00:01", "2023-01-03T09:00:01Z"),
            ("Feb 29 00:00:00", "2020-02-29T00:00:00Z"),
        ] {
            for format in [None, Some("%b %e %H:%M:%S%.f".to_string())] {
                let time = read(&format!("{value:?}"), |plan| plan.format = format).unwrap();
                assert_eq!(Timestamp(time).to_string(), expected);
            }
        }
    }

    #[test]
    fn an_abbreviation_is_read_if_it_fits_the_zone() {
        let paris = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        for (value, format, expected) in [
            ("2023-07-01 12:00:00 CEST", None, Ok("2023-07-01T10:00:00Z")),
            ("2023-10-29 02:30:00 CEST", None, Ok("2023-10-29T00:30:00Z")),
            ("2023-10-29 02:30:00 CET", None, Ok("2023-10-29T01:30:00Z")),
            ("Sat, 1 Jul 2023 12:00:00 CEST", None, Ok("2023-07-01T10:00:00Z")),
            ("01/07 12:00 CEST 2023", Some("%d/%m %H:%M %Z %Y"), Ok("2023-07-01T10:00:00Z")),
            ("2023-07-01 12:00:00 EDT", None, Err(true)),
        ] {
            let time = read(&format!("{value:?}"), |plan| {
                plan.zone = paris.clone();
                plan.format = format.map(String::from);
            });
            let time = time.map(|time| Timestamp(time).to_string()).map_err(|why| why.contains("set `zone`"));
            assert_eq!(time, expected.map(String::from), "{value}");
        }
    }

    #[test]
    fn a_format_that_is_advised_reads_the_text() {
        for value in [r#""13/02/2024""#, r#""13.02.2024 10:30 +0100""#, r#""13-02-2024 10:30:00 UTC""#, r#""20240401""#]
        {
            let advice = read(value, |_| {}).unwrap_err();
            let format = advice.split('"').find(|part| part.starts_with('%')).unwrap();
            assert!(read(value, |plan| plan.format = Some(format.into())).unwrap() > NOW.0, "{advice}");
        }
    }

    #[test]
    fn units_formats_and_zones_apply() {
        let unit = |value, unit| read(value, |plan| plan.unit = Some(unit));
        assert_eq!(unit("1700000000.123", TimeUnit::Seconds), Ok(1_700_000_000_123));
        assert_eq!(unit("1700000000", TimeUnit::Milliseconds), Ok(1_700_000_000));
        assert_eq!(unit("1700000000123456789", TimeUnit::Nanoseconds), Ok(1_700_000_000_123));

        let format = |value, format: &str| read(value, |plan| plan.format = Some(format.into()));
        assert_eq!(format(r#""14/Nov/2023:23:13:20 +0100""#, "%d/%b/%Y:%H:%M:%S %z"), Ok(1_700_000_000_000));
        assert_eq!(format("19700102", "%Y%m%d"), Ok(86_400_000));

        assert!(format(r#""01/02/24""#, "%d/%m/%Y").unwrap_err().contains("`%y`"));

        // 01:30 came twice that night, first at 05:30 UTC.
        let new_york = jiff::tz::TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        assert_eq!(read(r#""2023-11-05 01:30:00""#, |plan| plan.zone = new_york), Ok(1_699_162_200_000));
    }
}
