use std::num::NonZeroU64;

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use fastrand::Rng;

use crate::value::{Decimal, Value};

fn parse(text: &str) -> Option<Decimal> {
    Decimal::parse(text.as_bytes())
}

/// Favours nines, fives and zeros, which carry, tie and trim.
pub(super) fn random(rng: &mut Rng) -> Decimal {
    let alphabet: &[u8] = rng.choice([&b"0123456789"[..], b"9", b"0", b"059", b"49"]).unwrap();
    let length = rng.choice([1..4, 1..39, 18..21, 37..39]).map(|lengths| rng.usize(lengths)).unwrap();
    let digits = (0..length).fold(0, |sum, _| sum * 10 + i128::from(alphabet[rng.usize(..alphabet.len())] - b'0'));
    let scale = rng.choice([0..3, -5..40, -120..120]).map(|scales| rng.i32(scales)).unwrap();
    Decimal::new(if rng.bool() { digits } else { -digits }, scale)
}

/// Rounds once, to `places` or to 38 digits.
fn round(number: &BigDecimal, places: i32) -> BigDecimal {
    let by_places = number.with_scale_round(places.into(), RoundingMode::HalfUp);
    match number.digits() as i64 - number.fractional_digit_count() + i64::from(places) > 38 {
        true => number.with_precision_round(NonZeroU64::new(38).unwrap(), RoundingMode::HalfUp),
        false => by_places,
    }
}

#[test]
fn text_is_read_and_shown() {
    for (text, expected) in [
        ("-0.00", "0"),
        ("+1.50", "1.5"),
        (".5", "0.5"),
        ("5.", "5"),
        ("-007", "-7"),
        ("12E+3", "12000"),
        ("1e-7", "0.0000001"),
        ("9999999999999999999", "9999999999999999999"),
        ("0e999999999", "0"),
        ("-12.5e300", "-1.25e301"),
        ("1e-399", "1e-399"),
        (&format!("1.{}", "0".repeat(500)), "1"),
        (&"9".repeat(38), &"9".repeat(38)),
    ] {
        assert_eq!(parse(text).unwrap().to_string(), expected);
    }
    for text in ["", "-", ".", "e5", "1e", "1.2.3", "--1", " 1", "1_0", "NaN", "1e999999999", "1e-402", &"9".repeat(39)]
    {
        assert_eq!(parse(text), None, "{text}");
    }
}

#[test]
fn long_text_is_rounded_once() {
    let ones = "1".repeat(36);
    for (text, places, expected) in [
        (format!("{ones}.4499"), 1, format!("{ones}.4")),
        (format!("{ones}.4499"), 2, format!("{ones}.45")),
        (format!("-0.{}", "9".repeat(60)), 38, "-1".into()),
    ] {
        assert_eq!(Decimal::parse_rounded(text.as_bytes(), places).unwrap().to_string(), expected);
    }
}

#[test]
fn extreme_scales_need_no_long_numbers() {
    let huge = Decimal::new(7, i32::MIN);
    let tiny = Decimal::new(7, i32::MAX);
    assert_eq!(huge.plus(tiny), huge);
    assert_eq!(tiny.plus(Decimal::ZERO), tiny);
    assert!(tiny < huge && !huge.times(huge).is_in_range());
    assert_eq!(huge.remainder(tiny), None);
    assert_eq!(tiny.divided(huge, 2), Some(Decimal::ZERO));
    assert_eq!(tiny.rounded(i32::MIN), Decimal::ZERO);
    assert_eq!(huge.to_string(), "7e2147483648");
}

#[test]
fn a_value_is_as_small_as_its_text() {
    assert_eq!(size_of::<Value>(), size_of::<crate::value::Text>());
}

#[test]
fn results_agree_with_bigdecimal() {
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let [left, right] = [random(rng), random(rng)];
        let [big_left, big_right] = [left.to_big(), right.to_big()];
        let places = rng.i32(-5..45);
        let case = format!("seed {seed}: {left:?} and {right:?} to {places}");

        assert_eq!(left.cmp(&right), big_left.cmp(&big_right), "{case}");
        assert_eq!(left == right, big_left == big_right, "{case}");
        assert_eq!(left.plus(right).to_big(), round(&(&big_left + &big_right), 500), "{case}");
        assert_eq!(left.times(right).to_big(), round(&(&big_left * &big_right), 500), "{case}");
        assert_eq!(left.plus_rounded(right, places).to_big(), round(&(&big_left + &big_right), places), "{case}");
        assert_eq!(left.times_rounded(right, places).to_big(), round(&(&big_left * &big_right), places), "{case}");
        assert_eq!(left.rounded(places).to_big(), round(&big_left, places), "{case}");
        let truncated = big_left.with_scale_round(places.into(), RoundingMode::Down);
        assert_eq!(left.truncated(places).to_big(), truncated, "{case}");
        let whole = rng.u8(0..=38);
        assert_eq!(left.fits(whole), big_left.abs() < BigDecimal::new(1.into(), -i64::from(whole)), "{case}");

        let quotient = (!big_right.is_zero()).then(|| round(&(&big_left / &big_right), places));
        assert_eq!(left.divided(right, places).map(Decimal::to_big), quotient, "{case}");
        let remainder = (!big_right.is_zero()).then(|| &big_left % &big_right);
        assert_eq!(left.remainder(right).map(Decimal::to_big), remainder, "{case}");
    }
}

#[test]
fn conversions_keep_the_number() {
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let number = random(rng);
        let text = number.to_string();
        assert_eq!(text.parse::<BigDecimal>().unwrap(), number.to_big(), "seed {seed}");
        assert_eq!(number.to_f64(), serde_json::from_str::<f64>(&text).unwrap(), "seed {seed}");

        let value = Value::from(number);
        assert_eq!(value.as_int(), text.parse().ok(), "seed {seed}");
        let reread = Value::from(parse(&text).unwrap());
        assert_eq!(reread.as_decimal().unwrap().parts(), value.as_decimal().unwrap().parts(), "seed {seed}");

        let double = Some(f64::from_bits(rng.u64(..))).filter(|double| double.is_finite()).unwrap_or(f64::MAX);
        assert_eq!(Decimal::from_f64(double).to_f64(), double, "seed {seed}");
    }
}
