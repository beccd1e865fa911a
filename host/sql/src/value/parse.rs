//! Reads booleans, numbers, times and intervals from trimmed text.
//!
//! Each error continues a sentence that has shown the text, as in `which is not a number`.

use jiff::{SignedDuration, Span, SpanRelativeTo};
use tidemill_core::plan::TimePlan;
use tidemill_dataflow::input::parse_time;

use super::calendar::{self, DAY_MILLIS};
use super::{Computed, Decimal, Type, Value};

/// The years 2001 to 2286 in milliseconds. A smaller number may count seconds, which takes a closer look.
pub(super) const USUAL_MILLIS: std::ops::Range<i64> = 1_000_000_000_000..10_000_000_000_000;

/// Whether a text cell stands for NULL, if its column is not a STRING.
pub(crate) fn is_null_word(text: &[u8]) -> bool {
    matches!(text, b"" | b"NA" | b"N/A" | b"NULL" | b"\\N")
}

/// Whether a number is written like a postcode or a phone number, and would lose part of its text.
#[inline]
pub(crate) fn is_code(text: &[u8]) -> bool {
    matches!(text, [b'+', ..] | [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..])
}

/// Whether the text is a number of any size.
pub(crate) fn is_number(text: &[u8]) -> bool {
    // Rust also reads `inf` and `NaN`.
    double(text).is_some() && text.iter().any(u8::is_ascii_digit)
}

/// Reads `true` and `false`, in any case.
pub(crate) fn true_or_false(text: &[u8]) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case(b"true");
    (is_true || text.eq_ignore_ascii_case(b"false")).then_some(is_true)
}

/// Reads all the words that Flink casts to a BOOLEAN.
pub(super) fn boolean(text: &[u8]) -> Option<bool> {
    let is_among = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    let is_true = is_among(["t", "y", "yes", "1"]);
    (is_true || is_among(["f", "n", "no", "0"])).then_some(is_true).or_else(|| true_or_false(text))
}

/// The fast path for whole numbers. Eighteen digits cannot overflow.
#[inline]
pub(super) fn short_int(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if !(1..=18).contains(&digits.len()) {
        return None;
    }
    let number = digits.iter().try_fold(0, |sum, byte| Some(sum * 10 + i64::from(digit(*byte)?)))?;
    Some(if digits.len() < text.len() { -number } else { number })
}

#[inline]
fn digit(byte: u8) -> Option<u32> {
    byte.is_ascii_digit().then(|| u32::from(byte - b'0'))
}

#[inline]
fn double(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Reads a number of a numeric type. A BIGINT must be whole, and a DECIMAL is rounded to its scale.
#[inline]
pub(super) fn number(text: &[u8], kind: &Type) -> Computed {
    let value = match *kind {
        Type::Double => double(text).and_then(|number| Value::double(number).ok()),
        Type::Decimal { precision, scale } => {
            Decimal::parse_rounded(text, scale.into()).filter(|number| number.fits(precision - scale)).map(Value::from)
        }
        Type::BigInt => Decimal::parse(text).and_then(Decimal::to_i64).map(Value::Int),
        _ => Decimal::parse(text).map(Value::from),
    };
    value.ok_or_else(|| why_not_number(text, kind))
}

#[cold]
fn why_not_number(text: &[u8], kind: &Type) -> String {
    match (Decimal::parse(text), kind) {
        _ if !is_number(text) => "which is not a number".into(),
        (Some(number), Type::BigInt) if number.truncated(0) != number => "which is not a whole number".into(),
        (None, Type::Number) => "which has over 38 significant digits, or an exponent beyond 400".into(),
        _ => format!("which does not fit in a {kind}"),
    }
}

/// Reads an instant. `is_string` says that the text was in quotes.
#[inline]
pub(crate) fn timestamp(text: &[u8], is_string: bool, plan: &TimePlan) -> Computed<i64> {
    if plan.format.is_none()
        && let Some((local, zone)) = usual_time(text)
    {
        match zone {
            b"Z" => return Ok(local),
            b"" => return calendar::from_local(local, &plan.zone).map_err(|_| outside_years()),
            _ => {}
        }
    }
    any_time(text, is_string, plan)
}

#[inline(never)]
fn any_time(text: &[u8], is_string: bool, plan: &TimePlan) -> Computed<i64> {
    let time = parse_time(text, is_string, plan).or_else(|why| {
        // The format describes the source's time field, and other columns may have a usual spelling.
        if plan.format.is_none() || is_unlikely_millis(text) {
            return Err(why);
        }
        let plain = TimePlan { zone: plan.zone.clone(), ..TimePlan::new(None) };
        parse_time(text, is_string, &plain).map_err(|_| why)
    })?;
    calendar::checked(time.0).map_err(|_| outside_years())
}

/// Whether the text is a number that may be something other than epoch milliseconds, such as a mistyped `20241301`.
fn is_unlikely_millis(text: &[u8]) -> bool {
    is_number(text) && !short_int(text).is_some_and(|number| USUAL_MILLIS.contains(&number))
}

#[cold]
fn outside_years() -> String {
    "which is outside the years 0 to 9999".into()
}

/// The fast path for `2024-03-01T10:00:00`, with any fraction. Returns the local time, and the text after it.
#[inline]
fn usual_time(text: &[u8]) -> Option<(i64, &[u8])> {
    let (date, [b'T' | b' ', time @ ..]) = text.split_first_chunk()? else { return None };
    let (millis, rest) = usual_time_of_day(time)?;
    Some((usual_date(date)? * DAY_MILLIS + millis, rest))
}

#[inline]
fn usual_date(text: &[u8; 10]) -> Option<i64> {
    let year = i64::from(pair(text, 0)? * 100 + pair(text, 2)?);
    let month = pair(text, 5).filter(|month| (1..=12).contains(month))?;
    let day = pair(text, 8).filter(|day| (1..=calendar::days_in_month(year, month)).contains(day))?;
    (text[4] == b'-' && text[7] == b'-').then(|| calendar::days_of(year, month, day))
}

#[inline]
fn usual_time_of_day(text: &[u8]) -> Option<(i64, &[u8])> {
    let (time @ [_, _, b':', _, _, b':', _, _], rest) = text.split_first_chunk()? else { return None };
    let hour = pair(time, 0).filter(|hour| *hour < 24)?;
    let minute = pair(time, 3).filter(|minute| *minute < 60)?;
    let second = pair(time, 6).filter(|second| *second < 60)?;
    let millis = ((hour * 60 + minute) * 60 + second) * 1000;
    let Some(rest) = rest.strip_prefix(b".") else { return Some((millis.into(), rest)) };
    let (fraction, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let part: u32 = fraction.iter().zip([100, 10, 1]).map(|(byte, unit)| u32::from(byte - b'0') * unit).sum();
    (1..=9).contains(&fraction.len()).then_some(((millis + part).into(), rest))
}

#[inline]
fn pair(text: &[u8], at: usize) -> Option<u32> {
    Some(digit(text[at])? * 10 + digit(text[at + 1])?)
}

/// Reads a date, as days since the epoch. Of an instant, it takes the date in the plan's zone.
pub(super) fn date(text: &[u8], plan: &TimePlan) -> Computed<i64> {
    if plan.format.is_none()
        && let Some(days) = text.try_into().ok().and_then(usual_date)
    {
        return Ok(days);
    }
    if plan.format.is_none() && plan.unit.is_none() && is_unlikely_millis(text) {
        return Err("which is not a date, such as 2024-03-01".into());
    }
    let local = calendar::to_local(timestamp(text, true, plan)?, &plan.zone);
    Ok(calendar::checked(local).map_err(|_| outside_years())?.div_euclid(DAY_MILLIS))
}

/// Reads a time of day, as milliseconds since midnight.
pub(super) fn time_of_day(text: &[u8]) -> Computed<i64> {
    const FORMATS: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S%.f %p"];
    if let Some((millis, b"")) = usual_time_of_day(text) {
        return Ok(millis);
    }
    let time = FORMATS.iter().find_map(|format| jiff::civil::Time::strptime(format, text).ok());
    let time = time.ok_or("which is not a time of day, such as 10:30:00")?;
    Ok(time.duration_since(jiff::civil::Time::midnight()).as_millis() as i64)
}

/// Reads a span of time, as milliseconds. A day has 24 hours.
pub(super) fn interval(text: &[u8]) -> Computed<i64> {
    let text = str::from_utf8(text).unwrap_or_default();
    let with_days = |_| text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours());
    let span = text.parse::<SignedDuration>().or_else(with_days).ok();
    let millis = span.and_then(|span| span.as_millis().try_into().ok());
    millis.ok_or_else(|| "which is not an interval of days or less, such as PT1H30M".into())
}

/// Reads a span of years and months, as months.
pub(super) fn months(text: &[u8]) -> Computed<i64> {
    let span = str::from_utf8(text).ok().and_then(|text| text.parse::<Span>().ok());
    let span = span.filter(|span| span.years(0).months(0).is_zero());
    let months = span.map(|span| i64::from(span.get_years()) * 12 + i64::from(span.get_months()));
    months.ok_or_else(|| "which is not an interval of years and months, such as P1Y6M".into())
}
