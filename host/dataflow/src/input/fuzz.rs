//! Tests random times in every format against the standard library and jiff.

use std::ops::Range;

use fastrand::Rng;
use jiff::tz::Offset;
use tidemill_core::plan::{TimePlan, TimeUnit};
use tidemill_fuzz::{for_seeds, mutate};

use super::timestamp::read_time;

const DAY_MILLIS: i64 = 86_400_000;
/// The years 0 to 9999.
const MILLIS: Range<i64> = -62_167_219_200_000..253_402_300_800_000;

fn read(json: &str, unit: Option<TimeUnit>, format: Option<&str>) -> Result<i64, String> {
    let plan = TimePlan { unit, format: format.map(String::from), ..TimePlan::new(Some("ts")) };
    read_time(json.as_bytes(), "ts", &plan, tidemill_core::time::Timestamp(0)).map(|parsed| parsed.time.0)
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

fn digits(random: &mut Rng, count: Range<usize>) -> String {
    (0..random.usize(count)).map(|_| random.digit(10)).collect()
}

fn by_library(text: &str) -> Option<i64> {
    text.parse::<jiff::Timestamp>().ok().map(|time| time.as_nanosecond().div_euclid(1_000_000) as i64)
}

/// A random RFC 3339 time. Some name a day that their month does not have.
fn rfc_3339(random: &mut Rng) -> String {
    let date = format!("{:04}-{:02}-{:02}", random.u16(1..9999), random.u8(1..=12), random.u8(1..=31));
    let time = format!("{:02}:{:02}:{:02}", random.u8(..24), random.u8(..60), random.u8(..=60));
    let fraction = if random.bool() { format!(".{}", digits(random, 1..10)) } else { String::new() };
    let offset = format!("{}{:02}:{:02}", random.choice(['+', '-']).unwrap(), random.u8(..24), random.u8(..60));
    let zone = random.choice(["Z", "z", offset.as_str(), offset.as_str()]).unwrap();
    format!("{date}{}{time}{fraction}{zone}", random.choice(['T', 't', ' ']).unwrap())
}

/// A time as people write it, and the instant that it means.
fn formatted_time(random: &mut Rng) -> (String, i64) {
    let dates = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%b/%Y", "%d-%b-%Y", "%d %B %Y", "%B %d, %Y", "%b %d %Y"];
    let times =
        [("", DAY_MILLIS), (" %H:%M", 60_000), (" %I:%M %p", 60_000), (" %H:%M:%S%.f", 1), (" %I:%M:%S%.f %p", 1)];
    let zones = [("", 0), (" UTC", 0), (" GMT", 0), (" +0530", 330), (" -0800", -480), (" -03:30", -210)];
    let date = random.choice(dates).unwrap();
    let (time, step) = random.choice(times).unwrap();
    let (zone, minutes) = if time.is_empty() { ("", 0) } else { random.choice(zones).unwrap() };
    // Years of four digits.
    let millis = random.i64(-30_000_000_000_000..250_000_000_000_000) / step * step;
    let offset = Offset::from_seconds(minutes * 60).unwrap();
    let local = offset.to_datetime(jiff::Timestamp::from_millisecond(millis).unwrap());
    (format!("{}{}{zone}", local.strftime(date), local.strftime(time)), millis)
}

#[test]
fn numbers_of_every_length_are_read_as_by_the_standard_library() {
    for_seeds(10_000, |random| {
        let sign = random.choice(["", "", "-"]).unwrap();
        let end = random.choice(["", "", "", ".5", ".999", "e2", "E-3"]).unwrap();
        let text = format!("{sign}{}{}{end}", random.u8(1..10), digits(random, 0..21));
        // Every whole number in range is exact as a float.
        let expected = Some(text.parse::<f64>().unwrap().floor() as i64).filter(|millis| MILLIS.contains(millis));
        for json in [quoted(&text), text] {
            assert_eq!(read(&json, Some(TimeUnit::Milliseconds), None).ok(), expected, "{json}");
        }
    });
}

#[test]
fn every_unit_gives_the_millisecond_that_the_time_is_in() {
    for_seeds(5000, |random| {
        let millis = random.i64(-2_000_000_000_000..2_000_000_000_000) >> random.u32(..40);
        let sign = if millis < 0 { "-" } else { "" };
        for (json, unit) in [
            (format!("{sign}{}.{:03}", millis.abs() / 1000, millis.abs() % 1000), TimeUnit::Seconds),
            ((millis * 1000 + random.i64(0..1000)).to_string(), TimeUnit::Microseconds),
            ((millis * 1_000_000 + random.i64(0..1_000_000)).to_string(), TimeUnit::Nanoseconds),
        ] {
            assert_eq!(read(&json, Some(unit), None), Ok(millis), "{json} in {unit:?}");
        }
    });
}

#[test]
fn rfc_3339_is_read_as_by_the_library() {
    for_seeds(5000, |random| {
        let text = rfc_3339(random);
        assert_eq!(read(&quoted(&text), None, None).ok(), by_library(&text), "{text}");
    });
}

#[test]
fn any_date_goes_with_any_time_and_zone() {
    for_seeds(5000, |random| {
        let (text, millis) = formatted_time(random);
        assert_eq!(read(&quoted(&text), None, None), Ok(millis), "{text}");
    });
}

#[test]
fn a_damaged_time_is_refused_by_name_or_is_far_from_overflow() {
    const SAMPLES: [&str; 6] =
        ["1700000000123", "Tue, 14 Nov 2023 22:13:20 GMT", "13.02.2024 10:30", "202404011200", "45383.5", "1.74E+12"];
    let mut taken = 0;
    let mut refused = 0;
    for_seeds(5000, |random| {
        let sound = match random.u8(..3) {
            0 => rfc_3339(random),
            1 => formatted_time(random).0,
            _ => random.choice(SAMPLES).unwrap().to_string(),
        };
        let bytes = mutate(random, sound.as_bytes(), b"0123456789-+:./, TZe");
        let text = String::from_utf8_lossy(&bytes);
        let unit = random.choice([None, None, Some(TimeUnit::Seconds), Some(TimeUnit::Nanoseconds)]).unwrap();
        let format = random.choice([None, None, None, Some("%s"), Some("%d.%m.%Y %H:%M")]).unwrap();
        let outcome = read(&quoted(&text), unit, format);
        if let (None, Some(millis)) = (format, by_library(&text)) {
            assert_eq!(outcome, Ok(millis), "{text:?}");
        }
        match outcome {
            Ok(millis) => {
                // Text can name a year as far back as -9999.
                assert!(millis.abs() < 2 * MILLIS.end, "{text:?} gives {millis}");
                taken += 1;
            }
            Err(error) => {
                assert!(error.starts_with("the time field `ts` holds"), "{text:?}: {error}");
                refused += 1;
            }
        }
    });
    assert!(taken > 100 && refused > 1000, "{taken} taken, {refused} refused");
}
