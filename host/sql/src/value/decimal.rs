//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use compact_str::format_compact;

use super::{Type, Value};

const DIGITS_MAX: usize = Type::PRECISION_MAX as usize;

/// Bounds the exponent, so that no number takes much time or memory. Every double lies within this.
const MAGNITUDE_MAX: i64 = 400;

const POWERS: [i128; DIGITS_MAX + 1] = {
    let mut powers = [1; DIGITS_MAX + 1];
    let mut exponent = 1;
    while exponent <= DIGITS_MAX {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The powers of ten that a double holds exactly.
const DOUBLE_POWERS: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

/// `digits` divided by ten to the power of `scale`. A result with over 38 significant digits is rounded to 38.
// Packed, so that a `Value` takes 24 bytes instead of 48.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, packed(4))]
pub struct Decimal {
    /// Has at most 38 digits, and may end in zeros.
    digits: i128,
    scale: i32,
}

impl Decimal {
    pub const ZERO: Self = Self { digits: 0, scale: 0 };

    /// The reverse of `parts`.
    pub fn new(digits: i128, scale: i32) -> Self {
        Self::exact(digits, scale).unwrap_or_else(|| Self::from_big(&BigDecimal::new(digits.into(), scale.into())))
    }

    #[inline]
    fn exact(digits: i128, scale: i32) -> Option<Self> {
        (digits.unsigned_abs() < POWERS[DIGITS_MAX].unsigned_abs()).then_some(Self { digits, scale })
    }

    /// Reads a number in JSON's or SQL's spelling. Returns `None` for other text, for over 38 significant digits, and
    /// for a number that is not `is_in_range`.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::parse_short(text).or_else(|| Self::parse_any(text, None))
    }

    /// Like `parse` and then `rounded`, but takes any number of digits.
    #[inline]
    pub fn parse_rounded(text: &[u8], places: i32) -> Option<Self> {
        Some(Self::parse_short(text).or_else(|| Self::parse_any(text, Some(places)))?.rounded(places))
    }

    /// The fast path, for up to 19 digits with no exponent. Those cannot overflow a `u64`.
    #[inline]
    fn parse_short(text: &[u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        if unsigned.len() > 19 || !unsigned.first()?.is_ascii_digit() {
            return None;
        }
        let mut digits = 0_u64;
        let mut scale = None;
        for (at, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits * 10 + u64::from(byte - b'0'),
                b'.' if scale.is_none() => scale = Some((unsigned.len() - at - 1) as i32),
                _ => return None,
            }
        }
        let digits = if unsigned.len() < text.len() { -i128::from(digits) } else { digits.into() };
        Some(Self { digits, scale: scale.unwrap_or(0) })
    }

    /// If the caller will round to `places`, digits past the 38th are allowed.
    #[inline(never)]
    fn parse_any(text: &[u8], places: Option<i32>) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let exponent: i32 = exponent.parse().ok()?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let written = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !written.clone().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let mut significant = written.skip_while(|byte| *byte == b'0');
        let kept = significant.by_ref().take(DIGITS_MAX);
        let mut digits = kept.fold(0, |sum, byte| sum * 10 + i128::from(byte - b'0'));
        if digits == 0 {
            return Some(Self::ZERO);
        }
        let mut dropped = significant;
        let scale = fraction.len() as i64 - dropped.clone().count() as i64 - i64::from(exponent);
        let scale = i32::try_from(scale).ok()?;
        match places {
            None if dropped.any(|byte| byte != b'0') => return None,
            // With fewer places, the caller's rounding decides, and rounding here as well could round up twice.
            Some(places) if places >= scale => digits += i128::from(dropped.next() >= Some(b'5')),
            _ => {}
        }
        let number = Self::new(digits, scale);
        let number = if text.starts_with('-') { number.negated() } else { number };
        number.is_in_range().then_some(number)
    }

    /// The shortest decimal that reads back as this finite double.
    pub fn from_f64(number: f64) -> Self {
        Self::parse(format_compact!("{number:e}").as_bytes()).unwrap_or_default()
    }

    /// The nearest double, which is infinite beyond about 1.8e308.
    #[inline]
    pub fn to_f64(self) -> f64 {
        let (digits, scale) = self.parts();
        match DOUBLE_POWERS.get(scale as usize) {
            // Both operands are exact, so the division rounds correctly.
            Some(power) if digits.unsigned_abs() <= 1 << 53 => digits as i64 as f64 / power,
            _ => self.to_f64_by_text(),
        }
    }

    #[inline(never)]
    fn to_f64_by_text(self) -> f64 {
        let (digits, scale) = self.parts();
        format_compact!("{digits}e{}", -i64::from(scale)).parse().expect("digits and an exponent make a double")
    }

    /// The number, if it is whole and fits.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        Value::from(self).as_int()
    }

    /// The digits and the scale.
    #[inline]
    pub fn parts(self) -> (i128, i32) {
        (self.digits, self.scale)
    }

    pub fn to_big(self) -> BigDecimal {
        let (digits, scale) = self.parts();
        BigDecimal::new(digits.into(), scale.into())
    }

    /// Rounds to 38 significant digits.
    pub fn from_big(number: &BigDecimal) -> Self {
        Self::from_big_rounded(number, i32::MAX)
    }

    /// Rounds once, to `places` or to 38 significant digits, whichever is fewer.
    fn from_big_rounded(number: &BigDecimal, places: i32) -> Self {
        let excess = number.digits().saturating_sub(DIGITS_MAX as u64) as i64;
        let scale = (number.fractional_digit_count() - excess).min(places.into());
        let (digits, _) = number.with_scale_round(scale, RoundingMode::HalfUp).into_bigint_and_exponent();
        let digits = digits.to_i128().expect("38 digits and a carry fit in an i128");
        let carried = || Self { digits: digits / 10, scale: saturated(scale - 1) };
        Self::exact(digits, saturated(scale)).unwrap_or_else(carried)
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self.digits == 0
    }

    /// Whether the exponent is within about 400 of zero. Check this after `plus` or `times`.
    #[inline]
    pub fn is_in_range(self) -> bool {
        let is_usual = i64::from(self.scale).abs() <= MAGNITUDE_MAX - DIGITS_MAX as i64;
        is_usual || self.is_zero() || self.magnitude().abs() <= MAGNITUDE_MAX
    }

    /// Whether the number has at most this many digits before the point.
    #[inline]
    pub fn fits(self, whole_digits: u8) -> bool {
        let (digits, scale) = self.parts();
        match usize::try_from(i64::from(whole_digits) + i64::from(scale)) {
            Ok(exponent) => POWERS.get(exponent).is_none_or(|power| digits.abs() < *power),
            Err(_) => digits == 0,
        }
    }

    /// The least exponent for which ten to that power is further from zero than this number, which is not zero.
    fn magnitude(self) -> i64 {
        let (digits, scale) = self.parts();
        digits.unsigned_abs().checked_ilog10().map_or(0, |log| i64::from(log) + 1) - i64::from(scale)
    }

    /// The digits of both numbers at the greater of their scales, and that scale. Returns `None` on overflow.
    #[inline]
    fn aligned(self, other: Self) -> Option<(i128, i128, i32)> {
        let gap = i64::from(self.scale) - i64::from(other.scale);
        match gap {
            0 => Some((self.digits, other.digits, self.scale)),
            1.. => Some((self.digits, shifted(other.digits, gap)?, self.scale)),
            _ => Some((shifted(self.digits, -gap)?, other.digits, other.scale)),
        }
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        self.plus_rounded(other, i32::MAX)
    }

    /// The exact sum, rounded once.
    #[inline]
    pub fn plus_rounded(self, other: Self, places: i32) -> Self {
        match self.aligned(other).and_then(|(left, right, scale)| Self::exact(left.checked_add(right)?, scale)) {
            Some(sum) => sum.rounded(places),
            None => self.plus_big(other, places),
        }
    }

    #[cold]
    fn plus_big(self, other: Self, places: i32) -> Self {
        /// A number this many digits smaller than another can only break a tie, so only its sign matters.
        const GAP_MAX: i64 = 2 * DIGITS_MAX as i64;
        if self.is_zero() || other.is_zero() {
            return if self.is_zero() { other } else { self }.rounded(places);
        }
        let least = self.magnitude().max(other.magnitude()) - GAP_MAX;
        let bounded = |number: Self| match number.magnitude() < least {
            true => BigDecimal::new(number.parts().0.signum().into(), -least),
            false => number.to_big(),
        };
        Self::from_big_rounded(&(bounded(self) + bounded(other)), places)
    }

    #[inline]
    pub fn times(self, other: Self) -> Self {
        self.times_rounded(other, i32::MAX)
    }

    /// The exact product, rounded once.
    #[inline]
    pub fn times_rounded(self, other: Self, places: i32) -> Self {
        let scale = self.scale.saturating_add(other.scale);
        match product(self.digits, other.digits).and_then(|digits| Self::exact(digits, scale)) {
            Some(product) => product.rounded(places),
            None => self.times_big(other, places),
        }
    }

    #[cold]
    fn times_big(self, other: Self, places: i32) -> Self {
        let digits = BigInt::from(self.digits) * BigInt::from(other.digits);
        Self::from_big_rounded(&BigDecimal::new(digits, i64::from(self.scale) + i64::from(other.scale)), places)
    }

    /// The quotient, rounded to `places` or to 38 significant digits. Returns `None` if `other` is zero.
    pub fn divided(self, other: Self, places: i32) -> Option<Self> {
        if other.is_zero() {
            return None;
        }
        let shift = i64::from(places) + i64::from(other.scale) - i64::from(self.scale);
        let operands = match shift {
            0.. => shifted(self.digits, shift).map(|dividend| (dividend, other.digits)),
            _ => shifted(other.digits, -shift).map(|divisor| (self.digits, divisor)),
        };
        let quotient =
            operands.and_then(|(dividend, divisor)| Self::exact(rounded_quotient(dividend, divisor), places));
        Some(quotient.unwrap_or_else(|| self.divided_big(other, places)))
    }

    #[cold]
    fn divided_big(self, other: Self, places: i32) -> Self {
        /// Gives every quotient over 38 digits. Rounding half up needs only the first digit that it drops.
        const SHIFT: u32 = 2 * DIGITS_MAX as u32 + 2;
        let digits = BigInt::from(self.digits) * BigInt::from(10).pow(SHIFT) / BigInt::from(other.digits);
        let scale = i64::from(self.scale) - i64::from(other.scale) + i64::from(SHIFT);
        Self::from_big_rounded(&BigDecimal::new(digits, scale), places)
    }

    /// The remainder, with the sign of `self`. Returns `None` if `other` is zero, or if either is not `is_in_range`.
    pub fn remainder(self, other: Self) -> Option<Self> {
        if other.is_zero() || !self.is_in_range() || !other.is_in_range() {
            return None;
        }
        Some(match self.aligned(other) {
            Some((left, right, scale)) => Self { digits: divide(left, right).1, scale },
            None if self.is_zero() => Self::ZERO,
            None => Self::from_big(&(self.to_big() % other.to_big())),
        })
    }

    #[inline]
    pub fn negated(self) -> Self {
        Self { digits: -self.digits, scale: self.scale }
    }

    /// Rounds half away from zero, to `places` after the point. `places` may be negative.
    #[inline]
    pub fn rounded(self, places: i32) -> Self {
        self.shortened(places, rounded_quotient)
    }

    /// Drops the digits past `places`.
    #[inline]
    pub fn truncated(self, places: i32) -> Self {
        self.shortened(places, |digits, power| divide(digits, power).0)
    }

    #[inline]
    fn shortened(self, places: i32, quotient: impl Fn(i128, i128) -> i128) -> Self {
        if self.scale <= places {
            return self;
        }
        match POWERS.get(self.scale.abs_diff(places) as usize) {
            Some(power) => Self { digits: quotient(self.digits, *power), scale: places },
            None => Self::ZERO,
        }
    }

    /// The same number with no zeros at the end of its digits. Equal numbers then have equal parts.
    #[inline]
    fn trimmed(self) -> Self {
        let (mut digits, mut scale) = self.parts();
        if digits == 0 {
            return Self::ZERO;
        }
        while let (shorter, 0) = divide(digits, 10) {
            digits = shorter;
            scale = scale.saturating_sub(1);
        }
        Self { digits, scale }
    }

    /// Appends the text that `Display` gives.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        self.write_padded(0, out);
    }

    /// Appends the number with at least `places` digits after the point. An extreme number has an exponent instead.
    pub fn write_padded(self, places: u8, out: &mut Vec<u8>) {
        let (digits, scale) = self.trimmed().parts();
        let mut buffer = itoa::Buffer::new();
        let text = match u64::try_from(digits.unsigned_abs()) {
            Ok(small) => buffer.format(small).as_bytes(),
            Err(_) => buffer.format(digits.unsigned_abs()).as_bytes(),
        };
        if digits < 0 {
            out.push(b'-');
        }
        let magnitude = text.len() as i64 - i64::from(scale);
        if magnitude.abs() > 2 * DIGITS_MAX as i64 {
            return write_with_exponent(text, magnitude - 1, out);
        }
        let zeros = |count: i64| std::iter::repeat_n(b'0', count.max(0) as usize);
        let (whole, fraction) = text.split_at(magnitude.clamp(0, text.len() as i64) as usize);
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        out.extend(zeros(-i64::from(scale)));
        if scale > 0 || places > 0 {
            out.push(b'.');
            out.extend(zeros(-magnitude));
            out.extend_from_slice(fraction);
            out.extend(zeros(i64::from(places) - i64::from(scale.max(0))));
        }
    }
}

#[cold]
fn write_with_exponent(digits: &[u8], exponent: i64, out: &mut Vec<u8>) {
    out.push(digits[0]);
    if digits.len() > 1 {
        out.push(b'.');
        out.extend_from_slice(&digits[1..]);
    }
    out.push(b'e');
    out.extend_from_slice(itoa::Buffer::new().format(exponent).as_bytes());
}

fn saturated(scale: i64) -> i32 {
    scale.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// Multiplies, and skips the costly check for overflow where both factors have 64 bits.
#[inline]
fn product(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// Appends `zeros` zeros to the digits.
#[inline]
fn shifted(digits: i128, zeros: i64) -> Option<i128> {
    product(digits, *POWERS.get(usize::try_from(zeros).ok()?)?)
}

/// The quotient and the remainder. Dividing in 64 bits is several times as fast.
#[inline]
fn divide(dividend: i128, divisor: i128) -> (i128, i128) {
    match (i64::try_from(dividend), i64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor @ 1..)) => ((dividend / divisor).into(), (dividend % divisor).into()),
        _ => (dividend / divisor, dividend % divisor),
    }
}

#[inline]
fn rounded_quotient(dividend: i128, divisor: i128) -> i128 {
    let (quotient, remainder) = divide(dividend, divisor);
    let is_half_or_more = remainder.unsigned_abs() * 2 >= divisor.unsigned_abs();
    if is_half_or_more { quotient + dividend.signum() * divisor.signum() } else { quotient }
}

impl From<i64> for Decimal {
    #[inline]
    fn from(number: i64) -> Self {
        Self { digits: number.into(), scale: 0 }
    }
}

/// Gives `Value::Int` for a whole number that fits, and otherwise a decimal with no trailing zeros.
impl From<Decimal> for Value {
    #[inline]
    fn from(number: Decimal) -> Self {
        if number.scale == 0
            && let Ok(whole) = i64::try_from(number.digits)
        {
            return Self::Int(whole);
        }
        let number = number.trimmed();
        let whole = shifted(number.digits, -i64::from(number.scale)).and_then(|whole| i64::try_from(whole).ok());
        whole.map_or(Self::Decimal(number), Self::Int)
    }
}

impl Ord for Decimal {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if let Some((left, right, _)) = self.aligned(*other) {
            return left.cmp(&right);
        }
        // The number with the lesser scale overflowed, so it is the further from zero, unless it is zero.
        let left = self.parts().0.signum();
        let right = other.parts().0.signum();
        match (left.cmp(&right), self.scale < other.scale) {
            (Ordering::Equal, true) => left.cmp(&0),
            (Ordering::Equal, false) => 0.cmp(&right),
            (by_sign, _) => by_sign,
        }
    }
}

impl PartialOrd for Decimal {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

/// Writes valid JSON, in plain notation unless the exponent is extreme, and with no zeros at the end of a fraction.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}
