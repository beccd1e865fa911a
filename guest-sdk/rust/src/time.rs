//! Instants, spans and the two clocks. Arithmetic saturates, so no timestamp can overflow.

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Result, host};

/// Which time a timer or a TTL follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Clock {
    /// The time that records carry. It moves with the watermark.
    EventTime,
    /// The host's wall clock.
    ProcessingTime,
}

impl Clock {
    pub(crate) fn to_host(self) -> host::Clock {
        match self {
            Self::EventTime => host::Clock::EventTime,
            Self::ProcessingTime => host::Clock::ProcessingTime,
        }
    }
}

/// The processing-time clock. It stands still during an item.
pub fn processing_time() -> Timestamp {
    Timestamp(host::processing_time())
}

/// Whether all input has ended and the remaining timers are firing.
pub fn ending() -> bool {
    host::ending()
}

/// Milliseconds since the epoch. It is written as that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

// Not derived, because the derived code makes a call that costs more than reading or writing the number.
impl Serialize for Timestamp {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        i64::deserialize(deserializer).map(Self)
    }
}

impl Timestamp {
    /// The watermark before there is one.
    pub const MIN: Self = Self(i64::MIN);
    /// Later than any record.
    pub const MAX: Self = Self(i64::MAX);

    /// The instant this long after the epoch.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the epoch.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// Rounds down to a multiple of `step`, also before the epoch.
    ///
    /// # Panics
    /// If `step` is zero.
    pub const fn floor(self, step: Duration) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(step.0)))
    }
}

impl From<i64> for Timestamp {
    fn from(millis: i64) -> Self {
        Self(millis)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A signed span of milliseconds. It is written as `"250ms"`, `"1h30m"` or `"-2s"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(i64);

const UNITS: [(&str, i64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];

const SPELLING: &str = r#"a duration such as "250ms", "5s", "1m", "24h" or "7d""#;

impl Duration {
    /// No time at all.
    pub const ZERO: Self = Self(0);
    /// The least step of either clock.
    pub const TICK: Self = Self(1);

    /// A span of milliseconds.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// A span of seconds.
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000))
    }

    /// A span of minutes.
    pub const fn from_mins(minutes: i64) -> Self {
        Self(minutes.saturating_mul(60_000))
    }

    /// A span of hours.
    pub const fn from_hours(hours: i64) -> Self {
        Self(hours.saturating_mul(3_600_000))
    }

    /// A span of 24-hour days.
    pub const fn from_days(days: i64) -> Self {
        Self(days.saturating_mul(86_400_000))
    }

    /// The span in milliseconds.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// This span, or an error that calls it `name` if it is not above zero.
    pub fn above_zero(self, name: &str) -> Result<Self> {
        crate::ensure!(self.0 > 0, "`{name}` must be above zero, not {self}");
        Ok(self)
    }
}

impl FromStr for Duration {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let misspelt = || Error::new(format_args!("{text:?} is not {SPELLING}"));
        let (sign, mut rest) = match text.trim().strip_prefix('-') {
            Some(rest) => (-1, rest),
            None => (1, text.trim()),
        };
        let mut total = 0i64;
        loop {
            let unit_at = rest.find(|c: char| !c.is_ascii_digit());
            let (digits, tail) = rest.split_at(unit_at.filter(|&at| at > 0).ok_or_else(misspelt)?);
            let unit_end = tail.find(|c: char| c.is_ascii_digit());
            let (unit, tail) = tail.split_at(unit_end.unwrap_or(tail.len()));
            let known = UNITS.iter().find(|(name, _)| *name == unit.trim());
            let (_, scale) = known.ok_or_else(misspelt)?;
            total = (digits.parse::<i128>().ok())
                .and_then(|count| i64::try_from(sign * count).ok()?.checked_mul(*scale)?.checked_add(total))
                .ok_or_else(|| Error::new(format_args!("{text:?} is too long a duration")))?;
            if tail.is_empty() {
                return Ok(Self(total));
            }
            rest = tail;
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exact = |(_, scale): &(&str, i64)| self.0 != 0 && self.0 % scale == 0;
        let (unit, scale) = UNITS.into_iter().find(exact).unwrap_or(("ms", 1));
        write!(f, "{}{unit}", self.0 / scale)
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;

        impl de::Visitor<'_> for Text {
            type Value = Duration;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(SPELLING)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Text)
    }
}

macro_rules! saturating {
    ($($left:ident $Op:ident $op:ident $right:ident = $out:ident by $method:ident;)*) => {$(
        impl $Op<$right> for $left {
            type Output = $out;

            fn $op(self, other: $right) -> $out {
                $out(self.0.$method(other.0))
            }
        }
    )*};
}

saturating! {
    Timestamp Add add Duration = Timestamp by saturating_add;
    Timestamp Sub sub Duration = Timestamp by saturating_sub;
    Timestamp Sub sub Timestamp = Duration by saturating_sub;
    Duration Add add Duration = Duration by saturating_add;
    Duration Sub sub Duration = Duration by saturating_sub;
}

impl Mul<i64> for Duration {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Neg for Duration {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.saturating_neg())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print() {
        for (text, millis, printed) in [
            ("250ms", 250, "250ms"),
            ("5s", 5_000, "5s"),
            ("1m", 60_000, "1m"),
            ("24h", 86_400_000, "1d"),
            ("-2ms", -2, "-2ms"),
            ("1h 30m", 5_400_000, "90m"),
            ("0s", 0, "0ms"),
        ] {
            let duration: Duration = text.parse().unwrap();
            assert_eq!(duration.millis(), millis);
            assert_eq!(duration.to_string(), printed);
        }
    }

    #[test]
    fn a_misspelt_duration_is_refused_with_examples() {
        for text in ["", "-", "5", "s", "1.5s", "5x", "1h30", "--1s", "é"] {
            let error = text.parse::<Duration>().unwrap_err().to_string();
            assert!(error.contains("\"250ms\""), "{text}: {error}");
        }
        let error = "999999999999999d".parse::<Duration>().unwrap_err();
        assert!(error.to_string().contains("too long"));
    }

    #[test]
    fn arithmetic_floors_and_saturates() {
        let second = Duration::from_secs(1);
        assert_eq!(Timestamp(-1).floor(second), Timestamp(-1_000));
        assert_eq!(Timestamp::MIN.floor(second), Timestamp::MIN);
        assert_eq!(Timestamp::MAX + second, Timestamp::MAX);
        assert_eq!(Timestamp::MIN - second, Timestamp::MIN);
    }
}
