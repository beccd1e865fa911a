//! Writes numbers, times and intervals as text, with no quotes.

use std::io::Write;

use jiff::SignedDuration;

use super::calendar::{self, DAY_MILLIS};
use super::{Decimal, Type};

/// Writes what `Value::Int` holds for this type. A TIMESTAMP is written in RFC 3339, in UTC.
#[inline]
pub(super) fn int(number: i64, kind: &Type, out: &mut Vec<u8>) {
    match kind {
        Type::Timestamp => {
            date_and_time(number, b'T', out);
            out.push(b'Z');
        }
        Type::Date => date(number, out),
        Type::Time => time(number, out),
        Type::Interval | Type::Months => interval(number, kind, out),
        Type::Decimal { scale, .. } => Decimal::from(number).write_padded(*scale, out),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

#[inline]
pub(super) fn decimal(number: Decimal, kind: &Type, out: &mut Vec<u8>) {
    let places = if let Type::Decimal { scale, .. } = kind { *scale } else { 0 };
    number.write_padded(places, out);
}

/// Writes the fewest digits that read back as the same double.
#[inline]
pub(super) fn double(number: f64, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &number).expect("a Vec takes any number");
}

#[inline]
pub(super) fn date_and_time(millis: i64, separator: u8, out: &mut Vec<u8>) {
    date(millis.div_euclid(DAY_MILLIS), out);
    out.push(separator);
    time(millis, out);
}

#[inline]
fn date(days: i64, out: &mut Vec<u8>) {
    let (year, month, day) = calendar::date_of(days);
    if !(0..=9999).contains(&year) {
        // The end of a window, or a local time, can lie just outside these years.
        return write!(out, "{year:+07}-{month:02}-{day:02}").expect("a Vec takes any text");
    }
    let mut text = *b"0000-00-00";
    text[..2].copy_from_slice(&pair(year as u32 / 100));
    text[2..4].copy_from_slice(&pair(year as u32 % 100));
    text[5..7].copy_from_slice(&pair(month));
    text[8..].copy_from_slice(&pair(day));
    out.extend_from_slice(&text);
}

#[inline]
fn time(millis: i64, out: &mut Vec<u8>) {
    let millis = millis.rem_euclid(DAY_MILLIS) as u32;
    let seconds = millis / 1000;
    let mut text = *b"00:00:00.000";
    text[..2].copy_from_slice(&pair(seconds / 3600));
    text[3..5].copy_from_slice(&pair(seconds / 60 % 60));
    text[6..8].copy_from_slice(&pair(seconds % 60));
    text[9] += (millis % 1000 / 100) as u8;
    text[10..].copy_from_slice(&pair(millis % 100));
    out.extend_from_slice(&text);
}

/// The two digits of a number below 100.
#[inline]
fn pair(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

/// Writes ISO 8601, as in `PT1H30M` or `P14M`.
#[inline(never)]
fn interval(count: i64, kind: &Type, out: &mut Vec<u8>) {
    let written = match kind {
        Type::Months => write!(out, "{}P{}M", if count < 0 { "-" } else { "" }, count.unsigned_abs()),
        _ => write!(out, "{}", SignedDuration::from_millis(count)),
    };
    written.expect("a Vec takes any text");
}
