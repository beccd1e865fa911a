//! A number from a record whose kind is not known beforehand. Whole numbers stay whole.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Result, bail};

/// A whole number of up to 128 bits, or a finite float. It is read from a number or from text.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// Written without a point or an exponent.
    Whole(i128),
    /// Any other.
    Float(f64),
}

impl Number {
    /// The sum, which is whole if both are. One that does not fit is an error.
    #[inline]
    pub fn plus(self, other: Self) -> Result<Self> {
        let sum = match (self, other) {
            (Self::Whole(a), Self::Whole(b)) => a.checked_add(b).map(Self::Whole),
            _ => Self::finite(self.to_f64() + other.to_f64()),
        };
        sum.ok_or_else(|| Error::new(format_args!("the sum of {self} and {other} is too large")))
    }

    /// The lesser of the two; `self` if they are equal.
    pub fn min(self, other: Self) -> Self {
        if other < self { other } else { self }
    }

    /// The greater of the two; `self` if they are equal.
    pub fn max(self, other: Self) -> Self {
        if other > self { other } else { self }
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Float(float) => float,
        }
    }

    /// Reads up to 18 digits, which cannot overflow. 128-bit arithmetic is slow in Wasm.
    #[inline(always)]
    pub(crate) fn small(digits: &[u8]) -> Option<Self> {
        crate::bytes::digits(digits).map(Self::from)
    }

    fn finite(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self::Float(float))
    }
}

impl Default for Number {
    fn default() -> Self {
        Self::Whole(0)
    }
}

impl From<i64> for Number {
    fn from(whole: i64) -> Self {
        Self::Whole(whole.into())
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (*self, *other) {
            (Self::Whole(a), Self::Whole(b)) => Some(a.cmp(&b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b),
            // Past 2^53 the conversion rounds, so a tie is settled between whole numbers.
            (Self::Whole(a), Self::Float(b)) => Some((a as f64).partial_cmp(&b)?.then(a.cmp(&(b as i128)))),
            (Self::Float(_), Self::Whole(_)) => other.partial_cmp(self).map(Ordering::reverse),
        }
    }
}

impl FromStr for Number {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some(small) = Self::small(text.as_bytes()) {
            return Ok(small);
        }
        let text = text.trim();
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let Ok(whole) = text.parse() else {
                bail!("{text} is too large: a whole number holds 128 bits");
            };
            return Ok(Self::Whole(whole));
        }
        (text.parse().ok().and_then(Self::finite))
            .ok_or_else(|| Error::new(format_args!("expected a number, found {text:?}")))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(whole) => whole.fmt(f),
            Self::Float(float) => write!(f, "{float:?}"),
        }
    }
}

impl Serialize for Number {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Float(float) => serializer.serialize_f64(float),
            Self::Whole(whole) => match i64::try_from(whole) {
                Ok(small) => serializer.serialize_i64(small),
                Err(_) if serializer.is_human_readable() => serializer.serialize_i128(whole),
                // MessagePack has no 128-bit integer.
                Err(_) => serializer.collect_str(&whole),
            },
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyNumber;

        impl de::Visitor<'_> for AnyNumber {
            type Value = Number;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number")
            }

            fn visit_i64<E: de::Error>(self, whole: i64) -> Result<Number, E> {
                Ok(whole.into())
            }

            fn visit_u64<E: de::Error>(self, whole: u64) -> Result<Number, E> {
                Ok(Number::Whole(whole.into()))
            }

            fn visit_f64<E: de::Error>(self, float: f64) -> Result<Number, E> {
                Number::finite(float).ok_or_else(|| E::invalid_value(de::Unexpected::Float(float), &self))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Number, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_any(AnyNumber)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number {
        text.parse().unwrap()
    }

    #[test]
    fn whole_sums_are_exact_in_output_and_in_state() {
        let sum = number("18446744073709551615").plus(number("2")).unwrap();
        assert_eq!(serde_json::to_string(&sum).unwrap(), "18446744073709551617");
        let stored = rmp_serde::to_vec(&sum).unwrap();
        assert_eq!(rmp_serde::from_slice::<Number>(&stored).unwrap(), sum);
    }

    #[test]
    fn a_sum_that_does_not_fit_is_an_error() {
        assert!(Number::Whole(i128::MAX).plus(number("1")).is_err());
        assert!(number("1e308").plus(number("1e308")).is_err());
    }

    #[test]
    fn only_finite_numbers_are_read() {
        for text in ["", "-", "NaN", "inf", "1e999", "0x10", &"9".repeat(40)] {
            assert!(text.parse::<Number>().is_err(), "{text}");
        }
        assert_eq!(number(" 007 ").to_string(), "7");
    }

    #[test]
    fn whole_numbers_and_floats_compare_exactly() {
        assert!(number("9007199254740993") > number("9007199254740992.0"));
        assert!(number("1.5") > number("1"));
        assert_eq!(number("2.0"), number("2"));
    }
}
