//! The ways of writing a time in text that mean only one thing, and words for those that do not.

use jiff::civil::DateTime;
use jiff::fmt::rfc2822;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::time::Timestamp;

/// The year comes first, or the month has a name.
const DATES: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%B %d, %Y",
    "%b %d, %Y",
    "%b %d %Y",
];
const TIMES: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
const OFFSETS: [&str; 2] = ["%z", "%:z"];

/// A time on some wall clock, and that clock's zone if the text gave it.
pub(super) struct Written(DateTime, Option<TimeZone>);

impl Written {
    fn at(local: DateTime, offset: Offset) -> Self {
        Self(local, Some(TimeZone::fixed(offset)))
    }

    /// Worked out from the offset, since the library's instants end a day before the year 10000.
    pub fn instant(&self, default_zone: &TimeZone) -> Timestamp {
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) =
            self.1.as_ref().unwrap_or(default_zone).to_ambiguous_timestamp(self.0).offset();
        let local = self.0.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos().div_euclid(1_000_000);
        Timestamp(local as i64 - i64::from(offset.seconds()) * 1000)
    }
}

pub(super) fn by_format(text: &[u8], format: &str) -> Result<Written, jiff::Error> {
    let parsed = BrokenDownTime::parse(format, text)?;
    if parsed.year().is_some_and(|year| (0..100).contains(&year)) {
        return Err(jiff::Error::from_args(format_args!("its year has two digits, which `%y` reads")));
    }
    Ok(match (parsed.timestamp(), parsed.offset(), parsed.iana_time_zone()) {
        (Some(instant), ..) => Written::at(Offset::UTC.to_datetime(instant), Offset::UTC),
        (_, Some(offset), _) => Written::at(parsed.to_datetime()?, offset),
        (.., zone) => Written(parsed.to_datetime()?, zone.map(TimeZone::get).transpose()?),
    })
}

pub(super) fn by_any_spelling(text: &[u8]) -> Option<Written> {
    // The library takes any zone's name that it does not know for UTC, and "CST" for America's.
    let zone = text.rsplit(|byte| *byte == b' ').next()?;
    let is_plain = matches!(zone, [b'+' | b'-', ..] | b"GMT" | b"UT" | b"UTC" | b"Z");
    let by_mail = || is_plain.then(|| rfc2822::DateTimeParser::new().parse_zoned(text).ok())?;
    by_standard(text)
        .or_else(|| by_parts(text))
        .or_else(|| by_mail().map(|mail| Written::at(mail.datetime(), mail.offset())))
}

fn by_standard(text: &[u8]) -> Option<Written> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(match pieces.to_numeric_offset() {
        Some(offset) => Written::at(local, offset),
        None => Written(local, pieces.to_time_zone().ok()?),
    })
}

fn by_parts(text: &[u8]) -> Option<Written> {
    let prefix = |format, text| BrokenDownTime::parse_prefix(format, text).ok();
    let dates = DATES.iter().filter_map(|format| prefix(format, text));
    // `%Y` also takes two digits, which could as well be the day.
    let (date, used) =
        dates.filter_map(|(date, used)| Some((date.to_date().ok()?, used))).find(|(date, _)| date.year() >= 1000)?;
    let [separator, rest @ ..] = &text[used..] else { return Some(Written(date.into(), None)) };
    let rest = b" T:,".contains(separator).then(|| rest.trim_ascii_start())?;
    let (time, used) = TIMES.iter().find_map(|format| prefix(format, rest))?;
    let local = date.to_datetime(time.to_time().ok()?);
    match rest[used..].trim_ascii_start() {
        b"" => Some(Written(local, None)),
        b"Z" | b"UTC" | b"GMT" => Some(Written::at(local, Offset::UTC)),
        zone => OFFSETS
            .iter()
            .find_map(|format| Some(Written::at(local, BrokenDownTime::parse(format, zone).ok()?.offset()?))),
    }
}

/// Why digits that would pass as epoch milliseconds are more likely something else.
pub(super) fn doubt(text: &[u8]) -> Option<String> {
    /// The years 1954 to 2119, as spreadsheets count days.
    const SERIAL_DAYS: std::ops::Range<f64> = 20_000.0..80_000.0;
    let or_unit = "in the source's `time`, or `unit = \"ms\"` if it is epoch milliseconds";
    if text.get(5) == Some(&b'.') && str::from_utf8(text).ok()?.parse().is_ok_and(|days| SERIAL_DAYS.contains(&days)) {
        return Some(format!(
            "which looks like a spreadsheet's day number; save the cells as dates, or set `format` {or_unit}"
        ));
    }
    if text.len() < 16 && text.get(1) == Some(&b'.') && text.windows(3).any(|end| end.eq_ignore_ascii_case(b"e+1")) {
        return Some(
            "which a spreadsheet has rounded; save the column as text, or as a number with all its digits".into(),
        );
    }
    let format = match text.len() {
        8 => "%Y%m%d",
        12 => "%Y%m%d%H%M",
        14 => "%Y%m%d%H%M%S",
        _ => return None,
    };
    let year = BrokenDownTime::parse(format, text).ok()?.to_date().ok()?.year();
    (1970..2100).contains(&year).then(|| format!("which looks like a date; set `format = \"{format}\"` {or_unit}"))
}

/// Words for a date such as 01/02/2024, with the two formats that it could have.
pub(super) fn day_or_month(text: &[u8]) -> Option<String> {
    let times = || [String::new()].into_iter().chain(TIMES.iter().map(|time| format!(" {time}")));
    let pairs = ['/', '.', '-'].into_iter().flat_map(|gap| {
        times().map(move |time| [format!("%d{gap}%m{gap}%Y{time}"), format!("%m{gap}%d{gap}%Y{time}")])
    });
    let fits = |format: &String| BrokenDownTime::parse(format, text).is_ok_and(|parsed| parsed.year() >= Some(1000));
    let [day_first, month_first] = pairs.into_iter().find(|pair| pair.iter().any(fits))?;
    Some(format!(
        "and day and month are never guessed; set `format` in the source's `time` to {day_first:?} or {month_first:?}"
    ))
}
