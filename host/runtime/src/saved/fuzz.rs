//! Tests that random and damaged values keep their meaning between stored bytes and JSON, or are marked as inexact.

use fastrand::Rng;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tidemill_fuzz::{for_seeds, mutate};

use super::encoding::{from_json, to_json};

const ENCODINGS: [&str; 4] = ["msgpack", "json", "utf8", "ordered"];

/// A random value of a kind that `encoding` can hold.
fn random_value(random: &mut Rng, encoding: &str, depth: u8) -> Value {
    let kinds = match encoding {
        "utf8" => 1,
        _ if depth == 0 => 4,
        "ordered" => 6,
        _ => 9,
    };
    let count = random.usize(..4);
    match random.u8(..kinds) {
        0 => Value::String((0..count).map(|_| random.choice(['a', '\0', 'é', '"', '\n']).unwrap()).collect()),
        1 => Value::from(random.i64(..) >> random.u32(..64)),
        2 => Value::from(random.u64(..) >> random.u32(..64)),
        3 => Value::Bool(random.bool()),
        4 | 5 => Value::Array((0..count).map(|_| random_value(random, encoding, depth - 1)).collect()),
        6 => Value::Object((0..count).map(|at| (at.to_string(), random_value(random, encoding, depth - 1))).collect()),
        7 => Value::from(f64::from(random.i16(..)) / 7.0),
        _ => Value::Null,
    }
}

fn parse(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json).ok()
}

#[test]
fn json_that_is_taken_is_shown_again_exactly() {
    let mut taken = 0;
    for_seeds(5000, |random| {
        let encoding = random.choice(ENCODINGS).unwrap();
        let sound = random_value(random, encoding, 3).to_string().into_bytes();
        let is_damaged = random.bool();
        let json = if is_damaged { mutate(random, &sound, b"0123456789-.e\",[]{}\\\n") } else { sound };
        let shown = json.escape_ascii();
        let raw = serde_json::from_slice::<Box<RawValue>>(&json).ok();
        let Some(stored) = raw.and_then(|raw| from_json(encoding, &raw).ok()) else {
            assert!(is_damaged, "{encoding}: {shown}");
            return;
        };
        let (back, is_exact) = to_json(encoding, &stored);
        assert!(is_exact, "{encoding}: {shown}");
        assert_eq!(parse(back.unwrap().get().as_bytes()), parse(&json), "{encoding}: {shown}");
        taken += usize::from(is_damaged);
    });
    assert!(taken > 100, "{taken}");
}

#[test]
fn damaged_bytes_are_marked_or_come_back_with_their_meaning() {
    const TELLING: &[u8] = b"\x00\x02\x05\x0c\x13\x15\x1c\x27\x81\x91\xa1\xc1\xc4\xc7\xca\xcb\xd0\xdb\xdd\xff\"[\n";
    let unpack = |mut bytes: &[u8]| (rmpv::decode::read_value(&mut bytes).unwrap(), bytes.len());
    let mut exact = 0;
    let mut marked = 0;
    for_seeds(10_000, |random| {
        let encoding = random.choice(ENCODINGS).unwrap();
        let sound = from_json(encoding, &to_raw_value(&random_value(random, encoding, 3)).unwrap()).unwrap();
        let stored = mutate(random, &sound, TELLING);
        let case = format!("{encoding}: {}", hex::encode(&stored));
        let (json, is_exact) = to_json(encoding, &stored);
        // An export has one entry to a line.
        assert!(json.as_ref().is_none_or(|json| !json.get().contains('\n')), "{case}");
        if !is_exact {
            marked += 1;
            return;
        }
        let back = from_json(encoding, &json.unwrap()).unwrap();
        match encoding {
            "msgpack" => assert_eq!(unpack(&back), unpack(&stored), "{case}"),
            "json" => assert_eq!(parse(&back), parse(&stored), "{case}"),
            _ => assert_eq!(back, stored, "{case}"),
        }
        exact += 1;
    });
    assert!(exact > 500 && marked > 500, "{exact} exact, {marked} marked");
}
