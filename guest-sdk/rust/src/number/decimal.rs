//! Decimal arithmetic on up to 38 significant digits, over the whole range of a float.
//!
//! The decimal crates of fixed size stop at 28 places, which a sum of ordinary floats can pass.

use std::cmp::Ordering;
use std::fmt;

/// As many as SQL's widest `DECIMAL` has. The sum of two such coefficients fits a `u128`.
const DIGITS_MAX: u32 = 38;
const COEFFICIENT_END: u128 = 10u128.pow(DIGITS_MAX);
/// A decimal of up to this many digits is the shortest text of its nearest float.
pub(super) const SHORT_DIGITS: u32 = 15;
const SHORT_END: u64 = 10u64.pow(SHORT_DIGITS);
/// Between 10 to the minus this power and 10 to this power, floats are finite and have full precision.
const MAGNITUDE_MAX: i32 = 307;
/// The powers of ten that a float holds exactly.
const POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

/// A fraction with more digits than a float keeps. See [`Number`](super::Number).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// With the natural alignment of a `u128`, every `Number` would be slower to match on and to copy.
#[repr(Rust, packed(8))]
pub struct Decimal {
    /// Has no trailing zeros, so that equal values have equal fields.
    coefficient: u128,
    exponent: i32,
    is_negative: bool,
}

impl Decimal {
    const ZERO: Self = Self { coefficient: 0, exponent: 0, is_negative: false };

    fn new(is_negative: bool, mut coefficient: u128, mut exponent: i32) -> Self {
        if coefficient == 0 {
            return Self::ZERO;
        }
        while let Some(tenth) = exact_tenth(coefficient) {
            coefficient = tenth;
            exponent += 1;
        }
        Self { coefficient, exponent, is_negative }
    }

    pub(super) fn from_whole(whole: i128) -> Self {
        Self::new(whole < 0, whole.unsigned_abs(), 0)
    }

    /// The value of the float's shortest text, unless it is not finite.
    pub(super) fn from_float(float: f64) -> Option<Self> {
        // This printer breaks a tie between two shortest texts the way Python and JavaScript do.
        Self::read(&serde_json::Number::from_f64(float)?.to_string())
    }

    /// Returns `None` if the text is not a number, or cannot be represented exactly.
    pub(super) fn parse(text: &str) -> Option<Self> {
        Self::read(text).filter(Self::is_in_range)
    }

    fn read(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (digits, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, exponent.parse::<i16>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let significant = if fraction.is_empty() { whole.trim_end_matches('0') } else { whole };
        let mut coefficient = 0u128;
        for byte in significant.bytes().chain(fraction.bytes()) {
            if !byte.is_ascii_digit() || coefficient >= COEFFICIENT_END / 10 {
                return None;
            }
            coefficient = coefficient * 10 + u128::from(byte - b'0');
        }
        let zeros = i16::try_from(whole.len() - significant.len()).ok()?;
        let places = i16::try_from(fraction.len()).ok()?;
        let exponent = i32::from(exponent) + i32::from(zeros) - i32::from(places);
        Some(Self::new(text.starts_with('-'), coefficient, exponent))
    }

    fn is_in_range(&self) -> bool {
        let is_plainly_so = self.exponent.abs() <= MAGNITUDE_MAX - DIGITS_MAX as i32;
        self.coefficient < COEFFICIENT_END && (is_plainly_so || self.magnitude().abs() <= MAGNITUDE_MAX)
    }

    /// The power of ten of the first digit.
    fn magnitude(self) -> i32 {
        self.exponent + self.coefficient.checked_ilog10().unwrap_or(0) as i32
    }

    /// The coefficient rescaled to `exponent`, which must not exceed this decimal's own. `None` on overflow.
    fn scaled_to(self, exponent: i32) -> Option<u128> {
        match (self.exponent - exponent).unsigned_abs() {
            _ if self.coefficient == 0 => Some(0),
            0 => Some(self.coefficient),
            shift => self.coefficient.checked_mul(10u128.checked_pow(shift)?),
        }
    }

    /// Returns `None` if the sum cannot be represented exactly.
    pub(super) fn plus(self, other: Self) -> Option<Self> {
        if self.coefficient == 0 || other.coefficient == 0 {
            return Some(if self.coefficient == 0 { other } else { self }).filter(Self::is_in_range);
        }
        let exponent = self.exponent.min(other.exponent);
        let own = self.scaled_to(exponent)?;
        let others = other.scaled_to(exponent)?;
        let coefficient = match self.is_negative == other.is_negative {
            true => own.checked_add(others)?,
            false => own.abs_diff(others),
        };
        let is_negative = if own > others { self.is_negative } else { other.is_negative };
        Some(Self::new(is_negative, coefficient, exponent)).filter(Self::is_in_range)
    }

    /// The float nearest to the quotient. `divisor` is above zero.
    pub(super) fn divided_by(self, divisor: u64) -> f64 {
        /// Enough that the digits left out cannot change which float is nearest.
        const PLACES: usize = 80;
        if let Some(power) = POWERS.get(self.exponent.unsigned_abs() as usize).filter(|_| self.is_short()) {
            let (dividend, divisor) = match self.exponent < 0 {
                true => (self.coefficient as u64 as f64, divisor as f64 * power),
                false => (self.coefficient as u64 as f64 * power, divisor as f64),
            };
            // Both are then exact, so only the division rounds.
            if dividend.max(divisor) < SHORT_END as f64 {
                return self.signed(dividend / divisor);
            }
        }
        let divisor = u128::from(divisor);
        let mut text = format!("{}.", self.coefficient / divisor);
        let mut remainder = self.coefficient % divisor;
        for _ in 0..PLACES {
            text.push(char::from(b'0' + (remainder * 10 / divisor) as u8));
            remainder = remainder * 10 % divisor;
        }
        self.signed(format!("{text}e{}", self.exponent).parse().expect("it is a number"))
    }

    /// Whether the value has few enough digits to round-trip through a float.
    pub(super) fn is_short(self) -> bool {
        self.coefficient < u128::from(SHORT_END)
    }

    pub(super) fn to_f64(self) -> f64 {
        self.signed(match POWERS.get(self.exponent.unsigned_abs() as usize) {
            Some(power) if self.is_short() && self.exponent < 0 => self.coefficient as u64 as f64 / power,
            Some(power) if self.is_short() => self.coefficient as u64 as f64 * power,
            _ => format!("{}e{}", { self.coefficient }, self.exponent).parse().expect("it is a number"),
        })
    }

    fn signed(self, size: f64) -> f64 {
        if self.is_negative { -size } else { size }
    }

    pub(super) fn compare(self, other: Self) -> Ordering {
        if self.is_negative != other.is_negative {
            return other.is_negative.cmp(&self.is_negative);
        }
        let exponent = self.exponent.min(other.exponent);
        // At most one side is rescaled, and if that side overflows, it is the larger.
        let size = |decimal: Self| decimal.scaled_to(exponent).unwrap_or(u128::MAX);
        let by_size = size(self).cmp(&size(other));
        if self.is_negative { by_size.reverse() } else { by_size }
    }
}

/// The exact decimal sum, if the sum and both floats have few digits. Amounts of money usually do, and so avoid 128-bit
/// arithmetic.
pub(super) fn short_sum(a: f64, b: f64) -> Option<f64> {
    for power in POWERS {
        let [scaled_a, scaled_b] = [a, b].map(|float| (float * power).round_ties_even());
        if scaled_a.abs() + scaled_b.abs() >= SHORT_END as f64 {
            break;
        }
        if scaled_a / power == a && scaled_b / power == b {
            return Some((scaled_a + scaled_b) / power);
        }
    }
    None
}

/// Divides by 10 if that is exact. Avoids 128-bit division where possible, since it is slow in Wasm.
fn exact_tenth(value: u128) -> Option<u128> {
    match u64::try_from(value) {
        Ok(small) => small.is_multiple_of(10).then_some((small / 10).into()),
        Err(_) => value.is_multiple_of(10).then_some(value / 10),
    }
}

/// A JSON number with a point, so that it is not read back as a whole number.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let digits = { self.coefficient }.to_string();
        let magnitude = self.magnitude();
        let size = magnitude.unsigned_abs() as usize;
        match magnitude {
            -6..0 => write!(f, "{sign}0.{}{digits}", "0".repeat(size - 1)),
            0..38 if self.exponent >= 0 => write!(f, "{sign}{digits:0<width$}.0", width = size + 1),
            0..38 => write!(f, "{sign}{}.{}", &digits[..=size], &digits[size + 1..]),
            _ => write!(f, "{sign}{}.{:0<1}e{magnitude}", &digits[..1], &digits[1..]),
        }
    }
}
