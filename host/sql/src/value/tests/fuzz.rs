//! Random values of every type, and damaged text.

use fastrand::Rng;
use jiff::SignedDuration;
use jiff::civil::date;

use super::{decimal, kind, paris, to_json, value};
use crate::value::arithmetic::{Arithmetic, Operator};
use crate::value::calendar::{self, DAY_MILLIS, DAYS, MILLIS};
use crate::value::cast::Cast;
use crate::value::json::{Reader, Spelling};
use crate::value::{Decimal, Type, Value};

fn kinds() -> Vec<Type> {
    let names = "NULL; BOOLEAN; BIGINT; NUMBER; DECIMAL(5,2); DECIMAL(38,0); DECIMAL(38,38); DOUBLE; STRING; \
                 TIMESTAMP; DATE; TIME; INTERVAL; INTERVAL MONTH; ARRAY<INT>; ARRAY<STRING>; ROW<a INT>; JSON";
    names.split(';').map(kind).collect()
}

fn random(kind: &Type, rng: &mut Rng) -> Value {
    let mut within = |least: i64, most: i64| {
        let choices = [least, most, rng.i64(least..=most), rng.i64(least.max(-9)..10)];
        Value::Int(choices[rng.usize(..choices.len())])
    };
    match kind {
        Type::Null => Value::Null,
        Type::BigInt | Type::Interval => within(i64::MIN, i64::MAX),
        Type::Timestamp => within(*MILLIS.start(), *MILLIS.end()),
        Type::Date => within(*DAYS.start(), *DAYS.end()),
        Type::Time => within(0, DAY_MILLIS - 1),
        Type::Months => within(-200_000, 200_000),
        Type::Boolean => Value::Bool(rng.bool()),
        Type::Number => decimal::random(rng).into(),
        Type::Decimal { precision, scale } => {
            let (digits, _) = decimal::random(rng).parts();
            Decimal::new(digits % 10_i128.pow((*precision).into()), (*scale).into()).into()
        }
        Type::Double => Value::double(f64::from_bits(rng.u64(..))).unwrap_or(Value::Double(0.0)),
        Type::String => Value::Text((0..rng.usize(..40)).map(|_| rng.char('\0'..'\u{100}')).collect()),
        Type::Array(element) => format!("[{}]", to_json(&random(element, rng), element)).as_str().into(),
        Type::Map(_) | Type::Row(_) | Type::Json => format!(r#"{{"a":{}}}"#, rng.i64(..)).as_str().into(),
    }
}

/// A value is of a type if it reads back unchanged from its JSON.
#[track_caller]
fn assert_is_of(kind: &Type, result: &Value, seed: u64) {
    let json = to_json(result, kind);
    assert!(serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok(), "seed {seed}: {json}");
    // Arithmetic can make more months than their text may have.
    if *kind != Type::Months || result.as_int().is_some_and(|months| months.unsigned_abs() <= 200_000) {
        assert_eq!(&value(&json, kind), result, "seed {seed}: {json} as {kind}");
    }
}

fn damaged(text: &str, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for _ in 0..rng.usize(..4) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + rng.usize(..3));
        let byte = if rng.bool() { rng.u8(..) } else { *rng.choice(b"019-+.eE:TZ\"\\<>(),` ").unwrap() };
        bytes.splice(at..end, std::iter::repeat_n(byte, rng.usize(..3)));
    }
    bytes
}

#[test]
fn every_value_reads_back_as_it_was_written() {
    let kinds = kinds();
    for seed in 0..1_000 {
        let rng = &mut Rng::with_seed(seed);
        kinds.iter().for_each(|kind| assert_is_of(kind, &random(kind, rng), seed));
    }
}

#[test]
fn every_cast_and_operator_gives_its_type_or_an_error() {
    let operators = [Operator::Add, Operator::Subtract, Operator::Multiply, Operator::Divide, Operator::Remainder];
    let kinds = kinds();
    let zone = paris();
    for (left, right) in kinds.iter().flat_map(|left| kinds.iter().map(move |right| (left, right))) {
        let cast = Cast::new(left, right, &zone).ok();
        let operations = operators.map(|operator| Arithmetic::new(operator, left, right, &zone).ok());
        for seed in 0..100 {
            let rng = &mut Rng::with_seed(seed);
            let operands = [random(left, rng), random(right, rng)];
            if let Some(Ok(result)) = cast.as_ref().map(|cast| cast.apply(&operands[0])) {
                assert_is_of(right, &result, seed);
            }
            for operation in operations.iter().flatten() {
                if let Ok(result) = operation.apply(&operands[0], &operands[1]) {
                    assert_is_of(&operation.result, &result, seed);
                }
            }
        }
    }
}

#[test]
fn damaged_text_gives_a_value_or_an_error() {
    let kinds = kinds();
    for seed in 0..20_000 {
        let rng = &mut Rng::with_seed(seed);
        let kind = rng.choice(&kinds).unwrap();
        let json = damaged(&to_json(&random(kind, rng), kind), rng);
        let spelling = Spelling { is_text: rng.bool(), is_declared: rng.bool(), ..Spelling::plain() };
        // Nested values keep their text, so only valid JSON makes a valid one.
        if let Ok(result) = Reader::new(kind.clone(), spelling).read(&json)
            && !kind.is_nested()
        {
            assert_is_of(kind, &result, seed);
        }

        let name = damaged(&format!("MAP<STRING, ROW<`a b` {kind} 'c', d {kind} ARRAY>>"), rng);
        if let Ok(parsed) = String::from_utf8_lossy(&name).parse::<Type>() {
            assert_eq!(parsed.to_string().parse(), Ok(parsed), "seed {seed}");
        }
    }
}

#[test]
fn the_calendar_agrees_with_jiff() {
    // A whole cycle of leap years, and then a sample of all years.
    for days in (0..146_097).chain(DAYS.step_by(97)).chain([*DAYS.end()]) {
        let expected = date(1970, 1, 1) + SignedDuration::from_hours(24 * days);
        let (year, month, day) = calendar::date_of(days);
        assert_eq!(date(year as i16, month as i8, day as i8), expected);
        assert_eq!(calendar::days_of(year, month, day), days);
        assert_eq!(calendar::days_in_month(year, month), expected.days_in_month() as u32);
    }
}
