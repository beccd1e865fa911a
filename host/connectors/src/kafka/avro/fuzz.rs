//! Random values go to Avro and back, and damage on either side is refused or gives a sound value.

use fastrand::Rng;
use serde_json::{Value, json};
use tidemill_fuzz::{for_seeds, mutate};

use super::AvroSchema;

const SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "paid", "type": "boolean"},
    {"name": "size", "type": {"type": "enum", "name": "Size", "symbols": ["S", "L"]}},
    {"name": "seal", "type": "bytes"},
    {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": "string"}}},
    {"name": "note", "type": ["null", "long", "double", "string"]},
    {"name": "parent", "type": ["null", "Order"]}]}"#;

fn schema() -> AvroSchema {
    super::limit_allocations(0);
    AvroSchema::parse(SCHEMA, &[]).unwrap()
}

/// A random order, in exactly the JSON that decoding produces.
fn order(random: &mut Rng, depth: u8) -> String {
    let id = random.i64(..) >> random.u32(..64);
    let paid = random.bool();
    let price = format!("{}.{:02}", random.i16(..), random.u8(1..100));
    let size = random.choice(["S", "L"]).unwrap();
    let seal = json!(vec![random.u8(..); random.usize(..3)]);
    let tags = random.choice(["{}", r#"{"a":[]}"#, r#"{"\"":["é",""],"b":["\n"]}"#]).unwrap();
    let notes = [Value::Null, json!(id), json!(f64::from(random.i16(..)) / 8.0), json!(id.to_string())];
    let note = random.choice(notes).unwrap();
    let parent = if depth > 0 && random.bool() { order(random, depth - 1) } else { "null".to_string() };
    let start = format!(r#""id":{id},"price":{price},"paid":{paid},"size":"{size}","seal":{seal}"#);
    format!(r#"{{{start},"tags":{tags},"note":{note},"parent":{parent}}}"#)
}

fn encode(schema: &AvroSchema, json: &[u8]) -> Result<Vec<u8>, String> {
    let mut datum = Vec::new();
    schema.encode(json, &mut datum).map(|()| datum)
}

fn decode(schema: &AvroSchema, datum: &[u8]) -> Result<String, String> {
    let mut out = Vec::new();
    schema.decode(datum, true, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

#[test]
fn a_damaged_message_is_refused_or_gives_json_that_means_the_same_when_sent_on() {
    let schema = schema();
    let mut taken = 0;
    let mut refused = 0;
    for_seeds(2000, |random| {
        let json = order(random, 2);
        let datum = encode(&schema, json.as_bytes()).unwrap();
        assert_eq!(decode(&schema, &datum).unwrap(), json);

        let Ok(read) = decode(&schema, &mutate(random, &datum, b"\x00\x01\x02\x03\x04\x7f\x80\xff")) else {
            refused += 1;
            return;
        };
        let members = serde_json::from_str::<serde_json::Map<String, Value>>(&read).unwrap();
        assert_eq!(members.keys().filter(|name| *name != super::NOTES).count(), 8, "{read}");
        // Only writing checks a decimal's precision.
        if let Ok(datum) = encode(&schema, read.as_bytes()) {
            assert_eq!(decode(&schema, &datum).unwrap(), read);
            taken += 1;
        }
    });
    assert!(taken > 20 && refused > 500, "{taken} taken, {refused} refused");
}

#[test]
fn damaged_json_is_refused_or_gives_a_message_that_can_be_read() {
    let schema = schema();
    let mut taken = 0;
    for_seeds(3000, |random| {
        let json = order(random, 1);
        let json = mutate(random, json.as_bytes(), b"0123456789-.e\",:[]{} ");
        if let Ok(datum) = encode(&schema, &json) {
            assert_eq!(decode(&schema, &datum).err(), None, "{}", json.escape_ascii());
            taken += 1;
        }
    });
    assert!(taken > 20, "{taken}");
}
