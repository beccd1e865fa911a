//! Checks sums, means and stored forms against whole-number arithmetic.

use serde::Deserialize;

use super::*;
use crate::Raw;
use crate::codec::{self, Json, MessagePack};
use crate::state::decode;

fn number(text: &str) -> Number {
    text.parse().unwrap()
}

fn sum(texts: &[&str]) -> Number {
    texts.iter().fold(Number::default(), |sum, text| sum.plus(number(text)).unwrap())
}

fn json(number: Number) -> String {
    let mut out = Vec::new();
    codec::write::<Json, _>(&number, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn stored(number: Number) -> Vec<u8> {
    let mut out = Vec::new();
    codec::write::<MessagePack, _>(&number, &mut out).unwrap();
    out
}

#[test]
fn decimal_text_is_summed_exactly() {
    for (texts, expected) in [
        (&["19.99", "4.99", "0.99"][..], "25.97"),
        (&["0.1", "0.2", "-0.3"], "0.0"),
        (&["1.50", "1.5"], "3.0"),
        (&["1e2", "-.5"], "99.5"),
        (&["18446744073709551615", "2"], "18446744073709551617"),
        (&["9007199254740993", "0.01"], "9007199254740993.01"),
        (&["12345678901234567.5", "0.5"], "12345678901234568.0"),
        (&["0.000001234567890123456789"], "0.000001234567890123456789"),
        (&["99999999999999999999.999999999999999998", "1e-18"], "99999999999999999999.999999999999999999"),
        (&["1e-30", "1e-50"], "1.00000000000000000001e-30"),
        (&["1e30", "0.01", "-1e30"], "0.01"),
    ] {
        assert_eq!(json(sum(texts)), expected, "{texts:?}");
        assert_eq!(json(decode(&stored(sum(texts))).unwrap()), expected, "{texts:?}, once stored");
    }
}

#[test]
fn what_needs_over_38_digits_is_rounded_to_a_float() {
    assert_eq!(sum(&["1e300", "1e-300"]), Number::Float(1e300));
    assert_eq!(sum(&["1e-999999999999", "0.5"]), Number::Float(0.5));
    assert_eq!(sum(&["5e-324", "5e-324"]), Number::Float(1e-323));
    assert_eq!(number(&format!("0.{}", "3".repeat(100_000))), Number::Float(1.0 / 3.0));
}

#[test]
fn a_fraction_is_stored_as_a_float_unless_that_would_lose_digits() {
    assert_eq!(stored(sum(&["19.99", "5.98"])), rmp_serde::to_vec(&25.97).unwrap());
    assert_eq!(stored(number("0.1234567890123456789")), rmp_serde::to_vec("0.1234567890123456789").unwrap());
    let drifted: Number = decode(&rmp_serde::to_vec(&25.969999999999995).unwrap()).unwrap();
    assert_eq!(json(drifted.plus(number("1")).unwrap()), "26.969999999999995");
}

#[test]
fn sums_means_and_order_match_those_of_whole_numbers() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let places = random.u32(1..25);
        let spell = |units: i128| format!("{units}e-{places}");
        let width = random.u32(10..127);
        let values: Vec<i128> = (0..8).map(|_| random.i128(..) >> random.u32(width..128)).collect();
        let mut total = Number::default();
        for &units in &values {
            total = decode(&stored(total.plus(number(&spell(units))).unwrap())).unwrap();
        }
        let units: i128 = values.iter().sum();
        assert_eq!(number(&json(total)), number(&spell(units)), "seed {seed}");
        assert!(number(&spell(units - 1)) < total && total < number(&spell(units + 1)), "seed {seed}");
        let mean: f64 = format!("{}e-{}", units * 125, places + 3).parse().unwrap();
        assert_eq!(total.mean(8).unwrap().to_f64(), mean, "seed {seed}");
    }
}

#[test]
fn a_mean_is_rounded_once() {
    assert_eq!(json(number("0.3").mean(3).unwrap()), "0.1");
    assert_eq!(number("1").mean(3), Some(Number::Float(1.0 / 3.0)));
    assert_eq!(number("1").mean(0), None);
}

#[test]
fn a_struct_keeps_every_digit_of_a_json_number() {
    #[derive(Debug, Deserialize)]
    struct Order {
        amount: Number,
    }

    for text in ["0.1234567890123456789", "-18446744073709551617", "7"] {
        for record in [r#"{"amount":#}"#, r##"{"amount":"#"}"##, r#"{ "amount": # }"#] {
            let order: Order = Raw::from(record.replace('#', text)).parse().unwrap();
            assert_eq!(json(order.amount), text, "{record}");
        }
    }
}

#[test]
fn a_sum_that_does_not_fit_is_an_error() {
    assert!(Number::Whole(i128::MAX).plus(number("1")).is_err());
    assert!(number("1e308").plus(number("1e308")).is_err());
}

#[test]
fn only_finite_numbers_are_read() {
    for text in ["", "-", ".", "1e", "NaN", "inf", "1e999", "1e99999999999", "0x10", &"9".repeat(40)] {
        assert!(text.parse::<Number>().is_err(), "{text}");
    }
    assert_eq!(number(" 007 ").to_string(), "7");
}

#[test]
fn a_decimal_comma_is_told_the_setting_that_reads_it() {
    for (text, is_told) in [("12,50", true), ("-1.250,5", true), ("1,250.50", false), ("a,b", false)] {
        let record = Raw::from(format!("{text:?}"));
        for error in [record.parse::<Number>().unwrap_err(), record.parse::<f64>().unwrap_err()] {
            assert_eq!(error.to_string().contains(r#"`decimal = ","`"#), is_told, "{error}");
        }
    }
}

#[test]
fn whole_numbers_and_fractions_compare_exactly() {
    assert!(number("9007199254740993") > number("9007199254740992.0"));
    assert!(number("1.5") > number("1"));
    assert!(number("-1e300") < number("-1") && number("0") < number("1e-300"));
    assert_eq!(number("2.0"), number("2"));
}
