//! A number from a record whose kind is not known beforehand. Whole numbers stay whole, and sums are exact.

mod decimal;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

pub use decimal::Decimal;
use decimal::{SHORT_DIGITS, short_sum};

use crate::{Error, Result, bail};

/// The newtype name that a `Number` requests when it is deserialised. The SDK's JSON readers respond with the number's
/// original text, which serde would otherwise round to a float.
pub(crate) const AS_WRITTEN: &str = "tidemill::Number";

/// A whole number of up to 128 bits, or a finite fraction. It is read from a number or from text.
///
/// Fractions are decimal, and exact up to 38 significant digits: 0.1 plus 0.2 is 0.3. One that needs
/// more digits, or lies outside 1e-307 to 1e308 in size, is rounded to a float.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// Written without a point or an exponent.
    Whole(i128),
    /// A fraction. It stands for its shortest decimal text, so `Float(0.1)` is exactly one tenth.
    Float(f64),
    /// A fraction of 16 to 38 significant digits.
    Decimal(Decimal),
}

impl Number {
    /// The sum, which is whole if both are. One that does not fit is an error.
    #[inline(always)]
    pub fn plus(self, other: Self) -> Result<Self> {
        let sum = match (self, other) {
            (Self::Whole(a), Self::Whole(b)) => a.checked_add(b).map(Self::Whole),
            _ => self.plus_fraction(other),
        };
        sum.ok_or_else(move || self.too_large(other))
    }

    #[cold]
    fn too_large(self, other: Self) -> Error {
        Error::new(format_args!("the sum of {self} and {other} is too large"))
    }

    #[inline(never)]
    fn plus_fraction(self, other: Self) -> Option<Self> {
        if let (Self::Float(a), Self::Float(b)) = (self, other)
            && let Some(sum) = short_sum(a, b)
        {
            return Some(Self::Float(sum));
        }
        let exact = self.to_decimal()?.plus(other.to_decimal()?);
        exact.map(Self::fraction).or_else(|| Self::finite(self.to_f64() + other.to_f64()))
    }

    /// The float nearest to this sum's mean over `count` values; none if there are no values.
    pub fn mean(self, count: u64) -> Option<Self> {
        let sum = self.to_decimal().filter(|_| count > 0)?;
        Some(Self::Float(sum.divided_by(count)))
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
            Self::Decimal(decimal) => decimal.to_f64(),
        }
    }

    fn to_decimal(self) -> Option<Decimal> {
        match self {
            Self::Whole(whole) => Some(Decimal::from_whole(whole)),
            Self::Float(float) => Decimal::from_float(float),
            Self::Decimal(decimal) => Some(decimal),
        }
    }

    fn fraction(decimal: Decimal) -> Self {
        if decimal.is_short() { Self::Float(decimal.to_f64()) } else { Self::Decimal(decimal) }
    }

    /// Reads up to 18 digits, which cannot overflow. 128-bit arithmetic is slow in Wasm.
    #[inline(always)]
    pub(crate) fn small(digits: &[u8]) -> Option<Self> {
        crate::bytes::digits(digits).map(Self::from)
    }

    fn finite(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self::Float(float))
    }

    #[inline(never)]
    fn compare_fraction(self, other: Self) -> Option<Ordering> {
        // Rounding keeps order, so only a tie needs the digits.
        match self.to_f64().partial_cmp(&other.to_f64())? {
            Ordering::Equal => Some(self.to_decimal()?.compare(other.to_decimal()?)),
            order => Some(order),
        }
    }
}

/// Advice to append to the error for text that is not a number. Empty unless the text has a decimal comma.
pub(crate) fn comma_advice(text: &str) -> &'static str {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match text.trim().trim_start_matches(['-', '+']).split_once(',') {
        Some((whole, fraction)) if whole.split('.').all(is_digits) && is_digits(fraction) => {
            "; if the comma is a decimal mark, set `decimal = \",\"` on the CSV source"
        }
        _ => "",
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
            _ => self.compare_fraction(*other),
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
        let long = Some(text).filter(|text| text.len() > SHORT_DIGITS as usize).and_then(Decimal::parse);
        let fraction = long.map(Self::fraction).or_else(|| Self::finite(text.parse().ok()?));
        fraction.ok_or_else(|| Error::new(format_args!("expected a number, found {text:?}{}", comma_advice(text))))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(whole) => whole.fmt(f),
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Decimal(decimal) => decimal.fmt(f),
        }
    }
}

impl Serialize for Number {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Whole(whole) if i128::from(whole as i64) == whole => serializer.serialize_i64(whole as i64),
            Self::Float(float) => serializer.serialize_f64(float),
            wide => serialize_wide(wide, serializer),
        }
    }
}

/// As a number with all its digits in JSON, and as text in MessagePack, which has no such numbers.
#[cold]
fn serialize_wide<S: Serializer>(number: Number, serializer: S) -> Result<S::Ok, S::Error> {
    match number {
        _ if !serializer.is_human_readable() => serializer.collect_str(&number),
        Number::Whole(whole) => serializer.serialize_i128(whole),
        _ => RawValue::from_string(number.to_string()).map_err(ser::Error::custom)?.serialize(serializer),
    }
}

impl<'de> Deserialize<'de> for Number {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyNumber;

        impl<'de> de::Visitor<'de> for AnyNumber {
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

            fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Number, D::Error> {
                inner.deserialize_any(self)
            }
        }

        match deserializer.is_human_readable() {
            true => deserializer.deserialize_newtype_struct(AS_WRITTEN, AnyNumber),
            false => deserializer.deserialize_any(AnyNumber),
        }
    }
}
