//! Parses the unambiguous text formats for times, and explains what is wrong with the ambiguous ones.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::rfc2822;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use tidemill_core::plan::TimePlan;
use tidemill_core::time::Timestamp;

/// Date formats in which the year comes first or the month has a name, so that day and month cannot be confused.
const DATES: [&str; 11] = [
    "%a %b %d %Y",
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

/// The dates that syslog and `date` begin with. The time of day comes before any year.
const YEARLESS_DATES: [&str; 2] = ["%b %e", "%a %b %e"];

/// A local time as parsed from text. The year and the zone may be missing.
pub(super) struct TimeText {
    local: DateTime,
    has_year: bool,
    zone: Zone,
}

enum Zone {
    Unspecified,
    Given(TimeZone),
    /// Such as `CEST`. Many abbreviations stand for several zones, so this is only checked against the source's zone.
    Abbreviation(String),
}

/// The instant that a text means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ParsedTime {
    pub time: Timestamp,
    /// For a local time that occurs twice, the later of its instants.
    pub repeat: Option<Timestamp>,
}

impl From<Timestamp> for ParsedTime {
    fn from(time: Timestamp) -> Self {
        Self { time, repeat: None }
    }
}

impl TimeText {
    fn new(local: DateTime, zone: Zone) -> Self {
        Self { local, has_year: true, zone }
    }

    fn at(local: DateTime, offset: Offset) -> Self {
        Self::new(local, Zone::Given(TimeZone::fixed(offset)))
    }

    /// Resolves the text to an instant. A missing year becomes the one that puts the instant nearest to
    /// `now`, but not past `max_ahead`. With no `now`, it is an error.
    pub fn instant(&self, plan: &TimePlan, now: Option<Timestamp>) -> Result<ParsedTime, String> {
        /// Leap days can lie eight years apart.
        const YEARS_BACK: i16 = 8;
        if self.has_year {
            return self.instant_of(self.local, &plan.zone);
        }
        let now = now.ok_or("which has no year")?;
        let year = jiff::Timestamp::from_millisecond(now.0).map_or(1970, |now| Offset::UTC.to_datetime(now).year());
        let locals = (year - YEARS_BACK..=year + 1).rev().filter_map(|year| self.local.with().year(year).build().ok());
        let utc = |local: &DateTime| instant_at(*local, plan.zone.to_ambiguous_timestamp(*local).offset());
        let allowed = locals.filter(|local| utc(local) <= now.plus(plan.max_ahead)).take(2);
        let nearest = allowed.min_by_key(|local| utc(local).0.abs_diff(now.0));
        self.instant_of(nearest.ok_or("which is in no recent year")?, &plan.zone)
    }

    fn instant_of(&self, local: DateTime, source_zone: &TimeZone) -> Result<ParsedTime, String> {
        let zone = if let Zone::Given(zone) = &self.zone { zone } else { source_zone };
        let offsets = zone.to_ambiguous_timestamp(local).offset();
        let time = instant_at(local, offsets);
        let repeat = match offsets {
            AmbiguousOffset::Fold { after: offset, .. } => {
                Some(instant_at(local, AmbiguousOffset::Unambiguous { offset }))
            }
            _ => None,
        };
        let Zone::Abbreviation(name) = &self.zone else { return Ok(ParsedTime { time, repeat }) };
        let fits = |time: &Timestamp| {
            jiff::Timestamp::from_millisecond(time.0).is_ok_and(|time| zone.to_offset_info(time).abbreviation() == name)
        };
        [time].into_iter().chain(repeat).find(fits).map(ParsedTime::from).ok_or_else(|| {
            format!(
                "and the source's zone does not have `{name}` at that time; set `zone` in the source's `time` to the \
                 place that wrote it, as in `zone = \"Europe/Paris\"`"
            )
        })
    }
}

/// Computes the instant from the offset, since jiff's timestamps end a day before the year 10000.
fn instant_at(local: DateTime, offsets: AmbiguousOffset) -> Timestamp {
    let (AmbiguousOffset::Unambiguous { offset }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { before: offset, .. }) = offsets;
    let local = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_nanos().div_euclid(1_000_000);
    Timestamp(local as i64 - i64::from(offset.seconds()) * 1000)
}

/// A placeholder until the year is chosen. It is a leap year, so that 29 February parses.
const ANY_YEAR: i16 = 2000;

pub(super) fn by_format(text: &[u8], format: &str) -> Result<TimeText, jiff::Error> {
    // jiff cannot parse `%Z`, so look for the abbreviation at that position here.
    let (mut parsed, named) = match format.split_once("%Z") {
        None => (BrokenDownTime::parse(format, text)?, None),
        Some((before, after)) => {
            let (_, used) = BrokenDownTime::parse_prefix(before, text)?;
            let name = text[used..].split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
            let format = format!("{before}{}{after}", name.escape_ascii());
            (BrokenDownTime::parse(format, text)?, zone(name))
        }
    };
    if parsed.year().is_some_and(|year| (0..100).contains(&year)) {
        return Err(jiff::Error::from_args(format_args!("its year has two digits, which `%y` reads")));
    }
    if let Some(instant) = parsed.timestamp() {
        return Ok(TimeText::at(Offset::UTC.to_datetime(instant), Offset::UTC));
    }
    let has_year = parsed.year().is_some() || parsed.month().is_none();
    if !has_year {
        parsed.set_year(Some(ANY_YEAR))?;
        parsed.set_weekday(None);
    }
    let zone = match (parsed.offset(), parsed.iana_time_zone()) {
        (Some(offset), _) => Zone::Given(TimeZone::fixed(offset)),
        (_, Some(name)) => Zone::Given(TimeZone::get(name)?),
        _ => named.unwrap_or(Zone::Unspecified),
    };
    Ok(TimeText { local: parsed.to_datetime()?, has_year, zone })
}

pub(super) fn by_any_format(text: &[u8]) -> Option<TimeText> {
    by_standard(text).or_else(|| by_parts(text)).or_else(|| by_mail(text)).or_else(|| by_time_first(text))
}

fn by_standard(text: &[u8]) -> Option<TimeText> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(match pieces.to_numeric_offset() {
        Some(offset) => TimeText::at(local, offset),
        None => TimeText::new(local, pieces.to_time_zone().ok()?.map_or(Zone::Unspecified, Zone::Given)),
    })
}

fn by_mail(text: &[u8]) -> Option<TimeText> {
    let mail = rfc2822::DateTimeParser::new().parse_zoned(text).ok()?;
    // jiff takes any unknown zone name for UTC, and "CST" for the American zone, so parse the zone here.
    Some(TimeText::new(mail.datetime(), zone(text.rsplit(|byte| *byte == b' ').next()?)?))
}

fn prefix(format: &str, text: &[u8]) -> Option<(BrokenDownTime, usize)> {
    BrokenDownTime::parse_prefix(format, text).ok()
}

/// The time of day that starts `text`, and what follows it.
fn time_of_day(text: &[u8]) -> Option<(Time, &[u8])> {
    let text = text.trim_ascii_start();
    let (time, used) = TIMES.iter().find_map(|format| prefix(format, text))?;
    Some((time.to_time().ok()?, text[used..].trim_ascii_start()))
}

fn by_parts(text: &[u8]) -> Option<TimeText> {
    let dates = DATES.iter().filter_map(|format| prefix(format, text));
    // `%Y` also takes two digits, which could as well be the day.
    let (date, used) =
        dates.filter_map(|(date, used)| Some((date.to_date().ok()?, used))).find(|(date, _)| date.year() >= 1000)?;
    let [separator, rest @ ..] = &text[used..] else { return Some(TimeText::new(date.into(), Zone::Unspecified)) };
    let (time, rest) = time_of_day(b" T:,".contains(separator).then_some(rest)?)?;
    Some(TimeText::new(date.to_datetime(time), zone(rest)?))
}

/// `Dec 28 09:00:01`, or `Fri Mar  1 13:05:09 CET 2024`.
fn by_time_first(text: &[u8]) -> Option<TimeText> {
    let (date, used) = YEARLESS_DATES.iter().find_map(|format| prefix(format, text))?;
    let (time, rest) = time_of_day(text[used..].strip_prefix(b" ")?)?;
    let last_word = rest.rsplit(|byte| *byte == b' ').next()?;
    let is_year = last_word.len() == 4 && last_word.iter().all(u8::is_ascii_digit);
    let (year, rest) = match is_year {
        true => (str::from_utf8(last_word).ok()?.parse().ok()?, rest[..rest.len() - 4].trim_ascii_end()),
        false => (ANY_YEAR, rest),
    };
    let local = Date::new(year, date.month()?, date.day()?).ok()?.to_datetime(time);
    Some(TimeText { local, has_year: is_year, zone: zone(rest)? })
}

/// Parses a zone. An offset is decisive, so the name that Go and JavaScript put after one is ignored.
fn zone(text: &[u8]) -> Option<Zone> {
    let offset = text.strip_prefix(b"GMT").or(text.strip_prefix(b"UTC")).unwrap_or(text);
    let offset = offset.split(|byte| *byte == b' ').next()?;
    match text {
        b"" => Some(Zone::Unspecified),
        b"Z" | b"UT" | b"UTC" | b"GMT" => Some(Zone::Given(TimeZone::UTC)),
        _ if (3..=5).contains(&text.len()) && text.iter().all(u8::is_ascii_uppercase) => {
            Some(Zone::Abbreviation(text.escape_ascii().to_string()))
        }
        _ => {
            let offset = OFFSETS.iter().find_map(|format| BrokenDownTime::parse(format, offset).ok()?.offset())?;
            Some(Zone::Given(TimeZone::fixed(offset)))
        }
    }
}

/// Explains why digits that would pass as epoch milliseconds are more likely something else.
pub(super) fn why_not_millis(text: &[u8]) -> Option<String> {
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

/// Explains that a date such as 01/02/2024 is ambiguous, and names the two formats that it could have.
pub(super) fn day_or_month(text: &[u8]) -> Option<String> {
    let zoned = |time| ["", " %z", " %:z", " %Z"].map(|zone| format!(" {time}{zone}"));
    let times = || [String::new()].into_iter().chain(TIMES.into_iter().flat_map(zoned));
    let pairs = ['/', '.', '-'].into_iter().flat_map(|gap| {
        times().map(move |time| [format!("%d{gap}%m{gap}%Y{time}"), format!("%m{gap}%d{gap}%Y{time}")])
    });
    let fits = |format: &String| by_format(text, format).is_ok_and(|written| written.local.year() >= 1000);
    let [day_first, month_first] = pairs.into_iter().find(|pair| pair.iter().any(fits))?;
    Some(format!(
        "and day and month are never guessed; set `format` in the source's `time` to {day_first:?} or {month_first:?}"
    ))
}
