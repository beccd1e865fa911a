use serde_json::{Value, json};

use super::AvroSchema;

const SCHEMA: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
    {"name": "id", "type": "long"},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
    {"name": "weight", "type": "float", "default": 0.1},
    {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": "string"}}, "default": {}},
    {"name": "parent", "type": ["null", "Order"]}]}"#;

fn round_trip(json: &str) -> Result<String, String> {
    let schema = AvroSchema::parse(SCHEMA, &[]).unwrap();
    let mut datum = Vec::new();
    schema.encode(json.as_bytes(), &mut datum)?;
    Ok(decode(&schema, &datum))
}

fn decode(schema: &AvroSchema, datum: &[u8]) -> String {
    let mut out = Vec::new();
    schema.decode(datum, true, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn with_field(field: Value) -> AvroSchema {
    AvroSchema::parse(&json!({"type": "record", "name": "R", "fields": [field]}).to_string(), &[]).unwrap()
}

#[test]
fn values_come_back_as_they_were_written() {
    let inner = r#"{"id":1,"price":-0.05,"weight":0.1,"tags":{},"parent":null}"#;
    let whole = format!(
        r#"{{"id":9007199254740993,"price":1234.50,"weight":2.5,"tags":{{"a":["é"],"b":[]}},"parent":{inner}}}"#
    );
    assert_eq!(round_trip(&whole).as_ref(), Ok(&whole));
    assert_eq!(round_trip(r#"{"price":"-0.05","id":"1"}"#).as_deref(), Ok(inner));
}

#[test]
fn a_value_that_would_lose_something_is_refused_by_field() {
    for (json, cause) in [
        (r#"{"id":1,"price":0.001}"#, "field `price`: 0.001 does not fit"),
        (r#"{"id":1,"price":123456}"#, "field `price`"),
        (r#"{"id":1.5,"price":1}"#, "field `id`"),
        (r#"{"id":1,"price":1,"weight":1e300}"#, "field `weight`"),
        (r#"{"price":1}"#, "field `id`: it is missing"),
        (r#"{"id":1,"price":1,"colour":2}"#, "no field `colour`"),
    ] {
        let error = round_trip(json).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_branch_and_type_comes_back_as_the_same_bytes() {
    let record = |name| json!({"type": "record", "name": name, "fields": [{"name": "n", "type": "int"}]});
    let symbols = |name| json!({"type": "enum", "name": name, "symbols": ["A"]});
    let fixed = |size, logical| json!({"type": "fixed", "name": "F", "size": size, "logicalType": logical});
    let ints = json!({"type": "map", "values": "int"});
    let nan = [&[2][..], &f64::NAN.to_le_bytes()].concat();
    let cases: [(Value, &[u8], &str); 12] = [
        (json!([record("A"), record("B")]), b"\x02\x02", r#"{"v":{"@type":"B","n":1}}"#),
        (json!([ints, record("A")]), b"\x02\x02", r#"{"v":{"@type":"A","n":1}}"#),
        (json!([record("A"), ints]), b"\x02\x02\x02n\x02\0", r#"{"v":{"n":1},"@avro":{"v":"map"}}"#),
        (json!(["null", record("A")]), b"\x02\x02", r#"{"v":{"n":1}}"#),
        (json!(["int", "long"]), b"\0\x02", r#"{"v":1}"#),
        (json!(["int", "long"]), b"\x02\x02", r#"{"v":1,"@avro":{"v":"long"}}"#),
        (json!(["string", symbols("E")]), b"\x02\0", r#"{"v":"A","@avro":{"v":"E"}}"#),
        (
            json!({"type": "array", "items": ["int", "long"]}),
            b"\x04\0\x02\x02\x02\0",
            r#"{"v":[1,1],"@avro":{"v/1":"long"}}"#,
        ),
        (json!(["null", "double"]), &nan, r#"{"v":null,"@avro":{"v":"NaN"}}"#),
        (fixed(2, "none"), b"\xff\0", r#"{"v":[255,0]}"#),
        (fixed(12, "duration"), &[1; 12], r#"{"v":[1,1,1,1,1,1,1,1,1,1,1,1]}"#),
        (fixed(16, "uuid"), &[0x11; 16], r#"{"v":"11111111-1111-1111-1111-111111111111"}"#),
    ];
    for (kind, datum, json) in cases {
        let schema = with_field(json!({"name": "v", "type": kind}));
        let mut again = Vec::new();
        assert_eq!(decode(&schema, datum), json);
        schema.encode(json.as_bytes(), &mut again).unwrap();
        assert_eq!(again, datum, "{json}");
    }
}

#[test]
fn a_note_that_no_longer_fits_its_value_is_passed_over() {
    let schema = with_field(json!({"name": "v", "type": ["int", "long", "string"]}));
    let mut datum = Vec::new();
    schema.encode(br#"{"v":"a","@avro":{"v":"long"}}"#, &mut datum).unwrap();
    assert_eq!(datum, b"\x04\x02a");
}

#[test]
fn a_default_fills_a_missing_field_only_if_it_fits() {
    let cases: [(Value, Value, Option<&[u8]>); 4] = [
        (json!("bytes"), json!("\u{ff}"), Some(b"\x02\xff")),
        (json!("int"), json!("7"), Some(b"\x0e")),
        (json!(["int", "null"]), json!("none"), Some(b"\x02")),
        (json!("string"), json!(null), None),
    ];
    for (kind, default, expected) in cases {
        let schema = with_field(json!({"name": "v", "type": kind, "default": default}));
        let mut datum = Vec::new();
        assert_eq!(schema.encode(b"{}", &mut datum).ok().map(|()| &datum[..]), expected, "{default}");
    }
}
