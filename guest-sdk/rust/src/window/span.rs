//! The size or slide of a window as a config writes it: a duration, or days, weeks or months.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::{Duration, Error, Result};

/// A length on the clock or on the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// Such as `"90m"` or `"24h"`.
    Fixed(Duration),
    /// Calendar days, such as `"1d"`. `"1w"` is seven.
    Days(u32),
    /// Calendar months, such as `"3mo"`. `"1y"` is twelve.
    Months(u32),
}

const SPELLING: &str = r#"a span such as "5s", "1m", "24h", "1d", "1w", "1mo" or "1y""#;

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit());
        let count = text.trim().strip_suffix(unit).and_then(|digits| digits.parse::<u32>().ok());
        let span = match (count, unit.trim()) {
            (Some(count), "d") => Some(Self::Days(count)),
            (Some(count), "w") => count.checked_mul(7).map(Self::Days),
            (Some(count), "mo") => Some(Self::Months(count)),
            (Some(count), "y") => count.checked_mul(12).map(Self::Months),
            _ => text.parse().ok().map(Self::Fixed),
        };
        span.ok_or_else(|| Error::new(format_args!("{text:?} is not {SPELLING}")))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Fixed(duration) => duration.fmt(f),
            Self::Days(days) if days.is_multiple_of(7) => write!(f, "{}w", days / 7),
            Self::Days(days) => write!(f, "{days}d"),
            Self::Months(months) => write!(f, "{months}mo"),
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Span;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(SPELLING)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}
