//! Calls every function with random arguments. None may panic, and each result must be of its declared type.

use fastrand::Rng;
use jiff::tz::TimeZone;
use serde::de::IgnoredAny;

use super::expression::{Constants, Typed, call};
use crate::functions::call::RESULT_BYTES_MAX;
use crate::functions::{Argument, bind, names};
use crate::value::{Decimal, Type, Value};

/// How many calls of each function have arguments of types that it takes.
const CALLS: usize = 300;
/// A function that rejects most values gets more calls, until this many have given a result.
const RESULTS_MIN: usize = 3;
const CALLS_MAX: usize = 100_000;

const WORDS: &str = "DAY|week|MONTH|YEAR|HOUR|CENTURY|EPOCH|DOW|QUERY|HOST|UTC|Europe/Paris|+18:00|$|$.a[-1]|lax $.*|\
    2024-03-31 02:30:00|9999-12-31 23:59:59|0000-01-01|yyyy-MM-dd|{\"a\":[1,null]}|s://u@[::1]:8/p?a=é#f|";
const FRAGMENTS: &str = "a é ß İ 😀 % _ \\ ( ) [ ] { } * + ? . , = $ ^ - : ' \" 0 1 9 12 \\d \\Q \\p{Alpha} \
    y M d D H h k m S E a X Z VV z w MMM %C3 \n \0";
const INTS: [i64; 16] = [
    0,
    1,
    2,
    3,
    -1,
    -2,
    7,
    256,
    -40,
    1 << 31,
    1_711_846_800_000,
    253_402_300_799_999,
    -62_167_219_200_000,
    2_932_896,
    i64::MAX,
    i64::MIN,
];
const DECIMALS: [&str; 6] = ["0.5", "-2.675", "1e-30", "99999999999999999999999999999999999999", "-9e99", "1e19"];
const DOUBLES: [f64; 7] = [0.0, 0.5, -1.0, 1e-300, 1e18, f64::MAX, f64::MIN];

fn text(rng: &mut Rng) -> Value {
    if rng.bool() {
        return rng.choice(WORDS.split('|').collect::<Vec<_>>()).unwrap().into();
    }
    let fragments: Vec<_> = FRAGMENTS.split(' ').chain([" "]).collect();
    Value::Text((0..rng.usize(..6)).map(|_| *rng.choice(&fragments).unwrap()).collect())
}

fn kind(rng: &mut Rng) -> Type {
    match rng.u8(..24) {
        0 => Type::Null,
        1 => Type::Boolean,
        2 | 3 => Type::Number,
        4 => Type::Double,
        5 | 6 => Type::Timestamp,
        7 => Type::Date,
        8 => Type::Time,
        9 => Type::Interval,
        10 => Type::Months,
        11 => Type::Array(Box::new(Type::Number)),
        12 => Type::Map(Box::new(Type::String)),
        13 => Type::Json,
        14..18 => Type::BigInt,
        _ => Type::String,
    }
}

fn value(rng: &mut Rng, kind: &Type) -> Value {
    match kind {
        _ if rng.u8(..16) == 0 => Value::Null,
        Type::Null => Value::Null,
        Type::Boolean => Value::Bool(rng.bool()),
        Type::String => text(rng),
        Type::Double => Value::Double(rng.choice(DOUBLES).unwrap()),
        Type::Number if rng.bool() => Decimal::parse(rng.choice(DECIMALS).unwrap().as_bytes()).unwrap().into(),
        Type::Time => Value::Int(rng.i64(0..86_400_000)),
        Type::Array(_) => rng.choice(["[]", "[null]", "[7]", "[1, 2.5, null, 1]"]).unwrap().into(),
        Type::Map(_) | Type::Json => rng.choice(["{}", r#"{"a": "é", "b": null}"#]).unwrap().into(),
        _ => Value::Int(rng.choice(INTS).unwrap()),
    }
}

fn has_type(value: &Value, kind: &Type) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(_) => *kind == Type::Boolean,
        Value::Int(_) => {
            kind.is_exact() || matches!(kind, Type::Timestamp | Type::Date | Type::Time | Type::Interval | Type::Months)
        }
        Value::Decimal(_) => kind.is_exact() && *kind != Type::BigInt,
        Value::Double(number) => *kind == Type::Double && number.is_finite(),
        Value::Text(text) if kind.is_nested() => serde_json::from_str::<IgnoredAny>(text).is_ok(),
        Value::Text(text) => *kind == Type::String && text.len() <= RESULT_BYTES_MAX,
    }
}

/// Picks types until the function takes them.
fn kinds_for(name: &str, rng: &mut Rng) -> Vec<Type> {
    loop {
        let kinds: Vec<_> = (0..rng.usize(..5)).map(|_| kind(rng)).collect();
        let arguments = kinds.iter().map(|kind| Argument { kind: kind.clone(), constant: Some(Value::Null) });
        if bind(name, &arguments.collect::<Vec<_>>(), &TimeZone::UTC).unwrap().is_ok() {
            return kinds;
        }
    }
}

#[test]
fn random_arguments_never_panic() {
    let zones = ["UTC", "Europe/Paris", "Pacific/Apia", "America/Sao_Paulo"].map(|name| TimeZone::get(name).unwrap());
    for name in names() {
        let mut rng = Rng::with_seed(name.bytes().map(u64::from).sum());
        let mut results = 0;
        let signatures: Vec<_> = (0..30).map(|_| kinds_for(name, &mut rng)).collect();
        for round in 0..CALLS_MAX {
            if round >= CALLS && results >= RESULTS_MIN {
                break;
            }
            let kinds = &signatures[round % signatures.len()];
            let given: Vec<Typed> = kinds.iter().map(|kind| (kind.clone(), value(&mut rng, kind))).collect();
            let zone = rng.choice(&zones).unwrap();
            let constants = rng.choice([Constants::Known, Constants::Hidden]).unwrap();
            let called = std::panic::catch_unwind(|| call(name, &given, zone, constants));
            if let Ok((kind, value)) = called.unwrap_or_else(|_| panic!("{name} panicked on {given:?} in {zone:?}")) {
                assert!(has_type(&value, &kind), "{name} of {given:?} gave {value:?} as {kind}");
                results += usize::from(!value.is_null());
            }
        }
        assert!(results >= RESULTS_MIN, "too few calls of {name} reached a result");
    }
}
