//! Fuzzes the SDK's parsers. Corrupt input must give an error or the libraries' result, and never a panic.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::codec::read_message_pack;
use crate::state::{decode, key};
use crate::{Duration, Field, Fields, Number, Raw};

const JSON_BYTES: &[u8] = b"0123456789-.e\",:{}[]\\ ";

/// Runs `check` for each seed, and reports the seed even if the parser itself panics.
fn for_seeds(count: u64, mut check: impl FnMut(&mut Rng)) {
    for seed in 0..count {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

/// Inserts, deletes or replaces a few bytes, or truncates. Most new bytes come from `telling`.
fn mutate(random: &mut Rng, bytes: &[u8], telling: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..3));
        match random.u8(..10) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 | 3 => drop(bytes.splice(start..end, [random.u8(..)])),
            _ => drop(bytes.splice(start..end, [telling[random.usize(..telling.len())]])),
        }
    }
    bytes
}

fn whole(random: &mut Rng) -> i64 {
    random.i64(..) >> random.u32(..64)
}

fn text(random: &mut Rng) -> String {
    (0..random.usize(..12)).map(|_| random.choice(['a', 'b', 'c', '7', 'é', ',', '}', '"', '\0']).unwrap()).collect()
}

#[test]
fn damaged_message_pack_is_read_as_by_the_library() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Kept {
        id: i64,
        #[serde(default)]
        count: u64,
        text: String,
        list: Vec<(bool, f64)>,
        map: BTreeMap<i8, Number>,
        inner: Option<Box<Kept>>,
    }

    fn kept(random: &mut Rng, depth: u8) -> Kept {
        Kept {
            id: whole(random),
            count: whole(random).unsigned_abs(),
            text: text(random),
            list: (0..random.u8(..3)).map(|n| (random.bool(), f64::from(n) / 3.0)).collect(),
            map: (0..random.u8(..3)).map(|_| (random.i8(..), Number::from(whole(random)))).collect(),
            inner: (depth > 0 && random.bool()).then(|| Box::new(kept(random, depth - 1))),
        }
    }

    const TAGS: &[u8] = b"\x00\x7f\x81\x86\x92\xa2\xc0\xc1\xc3\xc4\xca\xcc\xcf\xd0\xd3\xd9\xdb\xdc\xdd\xde\xdf\xff";
    let mut taken = 0;
    for_seeds(4000, |random| {
        let sound = rmp_serde::to_vec_named(&kept(random, 1)).unwrap();
        let stored = mutate(random, &sound, TAGS);
        // Compare as text, since a float may have become NaN.
        let expected = format!("{:?}", rmp_serde::from_slice::<Kept>(&stored).ok());
        assert_eq!(format!("{:?}", decode::<Kept>(&stored).ok()), expected, "{stored:02x?}");
        taken += usize::from(read_message_pack::<Kept>(&stored).is_some());
    });
    assert!(taken > 50, "{taken}");
}

#[test]
fn a_damaged_map_key_is_an_error_or_the_key_that_its_bytes_spell() {
    type Mixed = (String, (Vec<u8>, bool), i64, u16);
    let mut taken = 0;
    for_seeds(10_000, |random| {
        let sound: Mixed = (text(random), (text(random).into_bytes(), random.bool()), whole(random), random.u16(..));
        let stored = mutate(random, &key::encode(&sound), b"\x00\x01\x02\x05\x0b\x0c\x13\x14\x15\x1c\x1d\x26\xff");
        let Ok(read) = key::decode::<Mixed>(&stored) else { return };
        // The decoder accepts integers with leading zeros, which the encoder never writes.
        let again = key::encode(&read).to_vec();
        assert!(again == stored || again.len() < stored.len(), "{stored:02x?}");
        assert_eq!(key::decode::<Mixed>(&again).unwrap(), read);
        taken += 1;
    });
    assert!(taken > 200, "{taken}");
}

#[derive(Debug, PartialEq, Deserialize)]
enum Size {
    Small,
    Litres(f64),
}

#[derive(Debug, PartialEq, Deserialize)]
struct Row {
    id: i64,
    wide: u128,
    paid: Option<bool>,
    sizes: Vec<Size>,
    text: String,
}

/// One row in two forms: as plain JSON, and with its numbers and booleans as text, as from CSV.
fn rows(random: &mut Rng) -> [String; 2] {
    let (id, wide, paid) = (whole(random), random.u128(..) >> random.u32(..128), random.bool());
    let (litres, text) = (f64::from(random.i16(..)) / 8.0, Value::from(text(random)));
    ["", "\""].map(|q| {
        let sizes = format!(r#"["Small",{{"Litres":{q}{litres:?}{q}}}]"#);
        format!(r#"{{"id":{q}{id}{q},"wide":{q}{wide}{q},"paid":{q}{paid}{q},"sizes":{sizes},"text":{text}}}"#)
    })
}

#[test]
fn numbers_and_booleans_mean_the_same_as_text() {
    for_seeds(2000, |random| {
        let [plain, as_text] = rows(random);
        let expected: Row = serde_json::from_str(&plain).unwrap();
        assert_eq!(Raw::from(as_text).parse::<Row>().unwrap(), expected, "{plain}");
    });
}

#[test]
fn a_damaged_record_is_taken_if_the_library_takes_it_and_only_if_it_is_json() {
    let mut taken = 0;
    for_seeds(4000, |random| {
        let sound = rows(random);
        let sound = &sound[usize::from(random.u8(..4) == 0)];
        let json = mutate(random, sound.as_bytes(), JSON_BYTES);
        let read = Raw::from(json.clone()).parse::<Row>().ok();
        let (text, shown) = (str::from_utf8(&json).unwrap_or_default(), json.escape_ascii());
        assert!(read.is_none() || serde_json::from_str::<IgnoredAny>(text).is_ok(), "{shown}");
        if let Ok(expected) = serde_json::from_str::<Row>(text) {
            assert_eq!(read, Some(expected), "{shown}");
            taken += 1;
        }
    });
    assert!(taken > 50, "{taken}");
}

#[test]
fn paths_in_a_damaged_record_find_what_a_full_parse_finds() {
    // The names differ enough that corruption cannot create a duplicate.
    const PATHS: [&str; 5] = ["order.total", "order.items.0", "order.items.1.note", "order.items", "price"];
    let mut fields = Fields::new(PATHS).unwrap();
    let mut first = Field::new(Fields::new([PATHS[0]]).unwrap());
    let mut compared = 0;
    for_seeds(5000, |random| {
        let (number, text) = (Value::from(whole(random)), Value::from(text(random)));
        let total = if random.bool() { &number } else { &text };
        let order = format!(r#"{{"total":{total},"items":[{number}, {{"note":{text}}}]}}"#);
        let sound = format!(r#"{{"order":{order},"skipped":[{{}},{text}],"price":{number}}}"#);
        let json = mutate(random, sound.as_bytes(), JSON_BYTES);
        let (record, shown) = (Raw::from(json.clone()), json.escape_ascii());

        // Skipped values are not validated, so for invalid JSON any outcome except a panic is acceptable.
        let found = fields.find(&record);
        let numbers: Vec<_> = (0..PATHS.len()).map(|index| found.as_ref().ok()?.number(index).ok()?).collect();
        let (first_number, first_text) = (first.number(&record).ok(), first.get::<String>(&record).ok().flatten());
        let Ok(parsed) = serde_json::from_slice::<Value>(&json) else { return };

        let found = found.unwrap();
        for (index, path) in PATHS.iter().enumerate() {
            let expected = parsed.pointer(&format!("/{}", path.replace('.', "/")));
            let got = found.json(index).map(|json| serde_json::from_slice::<Value>(json).unwrap());
            assert_eq!(got.as_ref(), expected, "{path} in {shown}");
            if let Some(expected) = expected.and_then(Value::as_i64) {
                assert_eq!(numbers[index], Some(Number::from(expected)), "{path} in {shown}");
            }
        }
        assert_eq!(first_number, numbers[0], "{shown}");
        assert_eq!(first_text.as_deref(), parsed.pointer("/order/total").and_then(Value::as_str), "{shown}");
        compared += 1;
    });
    assert!(compared > 200, "{compared}");
}

#[test]
fn numbers_in_text_are_read_as_by_the_standard_library() {
    for_seeds(10_000, |random| {
        // Too short to overflow 128 bits.
        let sound = format!("{}{}", whole(random), random.choice(["", "", ".25", "e3"]).unwrap());
        let bytes = mutate(random, sound.as_bytes(), b"0123456789-+.e ");
        let text = String::from_utf8_lossy(&bytes);
        let float = text.trim().parse::<f64>().ok().filter(|float| float.is_finite());
        let read = text.parse::<Number>().ok();
        assert_eq!(read.map(Number::to_f64), float, "{text:?}");
        let whole = read.and_then(|read| if let Number::Whole(whole) = read { Some(whole) } else { None });
        assert_eq!(whole, text.trim().parse::<i128>().ok(), "{text:?}");
    });
}

#[test]
fn a_duration_is_the_sum_of_its_parts_and_reads_back_as_printed() {
    const UNITS: [(&str, i64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    for_seeds(5000, |random| {
        let (minus, sign) = random.choice([("", 1), ("-", -1)]).unwrap();
        let (mut sound, mut millis) = (minus.to_owned(), 0);
        for _ in 0..random.usize(1..4) {
            let (count, (unit, scale)) = (random.i64(0..1 << 34) >> random.u32(..34), random.choice(UNITS).unwrap());
            sound += &format!("{count}{unit}{}", random.choice(["", " "]).unwrap());
            millis += sign * count * scale;
        }
        assert_eq!(sound.parse::<Duration>().unwrap().millis(), millis, "{sound}");

        let bytes = mutate(random, sound.as_bytes(), b"0999dhms-. ");
        match String::from_utf8_lossy(&bytes).parse::<Duration>() {
            Ok(read) => assert_eq!(read.to_string().parse::<Duration>().unwrap(), read),
            Err(error) => assert!(error.to_string().contains("a duration"), "{error}"),
        }
    });
}
