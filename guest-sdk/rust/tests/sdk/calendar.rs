//! Calendar windows, against a model that works on each record's local date.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::{Date, Weekday};
use jiff::tz::TimeZone;
use tidemill_sdk::prelude::*;
use tidemill_sdk::testing::Pipeline;
use tidemill_sdk::window::{Span, Windowing, Windows};

use crate::{assert_clean, for_seeds};

struct Count(Windows<u64>, Output<(Timestamp, Timestamp, u64)>);

impl Operator for Count {
    type Config = (Span, Span, Option<String>);
    type Input = ();

    fn open((size, slide, zone): Self::Config, setup: &mut Setup) -> Result<Self> {
        let windowing = Windowing::calendar(size, slide, zone.as_deref());
        Ok(Self(windowing.declare(setup, "n")?, setup.output()))
    }

    fn on_record(&mut self, record: Record<()>) -> Result<()> {
        // The model leaves out late records too.
        let _ = self.0.add(&record, |count| {
            *count += 1;
            Ok(())
        })?;
        Ok(())
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        self.0.on_timer(&fired, |window| self.1.emit(&(window.start, window.end, window.value)))
    }
}

/// Each zone, and a day on which its clocks change: by an hour, at midnight, by half an hour or by a day.
const CHANGES: [(&str, &str); 8] = [
    ("America/New_York", "2024-03-10"),
    ("Europe/Berlin", "2024-10-27"),
    ("America/Sao_Paulo", "2018-11-04"),
    ("America/Havana", "2024-11-03"),
    ("Australia/Lord_Howe", "2024-04-07"),
    ("Pacific/Apia", "2011-12-30"),
    ("America/Argentina/Buenos_Aires", "2008-10-19"),
    ("UTC", "1970-01-01"),
];

/// Size, slide, and whether a window starts on a date.
type Shape = (&'static str, &'static str, fn(Date) -> bool);

const SHAPES: [Shape; 8] = [
    ("1d", "1d", |_| true),
    ("3d", "1d", |_| true),
    ("1w", "1w", |date| date.weekday() == Weekday::Monday),
    ("10d", "7d", |date| date.weekday() == Weekday::Monday),
    ("2d", "1w", |date| date.weekday() == Weekday::Monday),
    ("1mo", "1mo", |date| date.day() == 1),
    ("3mo", "1mo", |date| date.day() == 1),
    ("1y", "3mo", |date| date.day() == 1 && date.month() % 3 == 1),
];

#[test]
fn windows_follow_the_calendar_across_changes_of_the_clocks() {
    const HOUR: i64 = 3_600_000;
    for_seeds(256, |random| {
        let (name, change) = random.choice(CHANGES).unwrap();
        let (size, slide, starts_on) = random.choice(SHAPES).unwrap();
        let zone = TimeZone::get(name).unwrap();
        let midnight = |date: Date| date.to_zoned(zone.clone()).unwrap().timestamp().as_millisecond();
        let length = match size.parse().unwrap() {
            Span::Months(months) => i64::from(months).months(),
            Span::Days(days) => i64::from(days).days(),
            Span::Fixed(_) => unreachable!(),
        };
        let change: Date = change.parse().unwrap();
        let starts = (change - 400.days()).series(1.day()).take(600).filter(|&date| starts_on(date));
        let windows: Vec<_> = starts.map(|date| (midnight(date), midnight(date + length))).collect();

        let pipeline = Pipeline::default().max_delay(Duration::from_hours(12));
        let mut job = pipeline.open::<Count>((size, slide, name)).unwrap();
        let mut expected = BTreeMap::<_, u64>::new();
        let mut front = midnight(change) - 100 * HOUR;
        let mut watermark = i64::MIN;
        for _ in 0..30 {
            front += HOUR * if random.u8(..10) == 0 { random.i64(0..300) } else { random.i64(0..12) };
            let time = front - random.i64(0..40) * HOUR - random.i64(0..2);
            watermark = watermark.max(time - 12 * HOUR);
            job.record("k", time, ());
            let is_open = |&&(start, end): &&(i64, i64)| (start..end).contains(&time) && end > watermark;
            windows.iter().filter(is_open).for_each(|&window| *expected.entry(window).or_default() += 1);
        }
        job.finish();
        let expected: Vec<_> =
            expected.into_iter().map(|((start, end), n)| serde_json::json!([start, end, n])).collect();
        assert_eq!(job.take_output(), expected, "{size} by {slide} in {name}");
        assert_clean(&job);
    });
}

#[test]
fn spans_that_have_no_place_on_a_calendar_are_refused() {
    for (size, slide, zone, cause) in [
        ("1mo", "1d", None, "both `size` and `slide` in months"),
        ("24h", "24h", Some("Europe/Berlin"), "as in \"1d\""),
        ("0w", "1w", None, "`size` must be above zero"),
        ("999y", "1y", None, "at most 200 years"),
        ("1M", "1M", None, "\"1mo\""),
    ] {
        let error = Pipeline::default().open::<Count>((size, slide, zone)).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
