//! Records of any schema in a registry can be read, and are written back as the same bytes.

use super::*;

const JSON: &str = r#"format = "json""#;

/// Asserts that a copy from topic to topic keeps every byte. Returns the decoded records.
#[track_caller]
fn assert_copied_unchanged(schema: Value, data: &[&[u8]]) -> Vec<Value> {
    let registry = Registry::new();
    let id = registry.add("events", schema);
    let messages: Vec<_> = data.iter().map(|datum| Message::of(framed(id, datum)).at(5)).collect();
    let (rows, written) = copied(&registry, "events", AVRO, "", &messages);
    assert_eq!(written, messages);
    rows
}

#[test]
fn a_union_keeps_its_branch_though_another_has_the_same_fields() {
    let event =
        |name| json!({"type": "record", "name": name, "namespace": "shop", "fields": [{"name": "n", "type": "int"}]});
    let events = json!([event("Paid"), event("Refunded")]);
    let rows = assert_copied_unchanged(record(json!([{"name": "event", "type": events}])), &[b"\0\x02", b"\x02\x02"]);
    assert_eq!(column(&rows, "event"), json!([{"@type": "shop.Paid", "n": 1}, {"@type": "shop.Refunded", "n": 1}]));
    assert_copied_unchanged(events, &[b"\0\x02", b"\x02\x02"]);
}

#[test]
fn a_union_keeps_its_branch_though_another_takes_the_same_value() {
    let schema = record(json!([{"name": "v", "type": ["int", "long"]}]));
    assert_eq!(column(&assert_copied_unchanged(schema, &[b"\0\x02", b"\x02\x02"]), "v"), json!([1, 1]));
}

#[test]
fn a_default_of_the_wrong_type_and_a_dash_in_a_namespace_refuse_no_message() {
    let size = json!({"type": "enum", "name": "Size", "symbols": ["S", "X-L"], "default": "M"});
    let fields = json!([
        {"name": "note", "type": "string", "default": null},
        {"name": "size", "type": size},
        {"name": "spare-size", "type": ["null", "my-shop.v1.Size"], "default": 7},
    ]);
    let schema = json!({"type": "record", "name": "Order", "namespace": "my-shop.v1", "fields": fields});
    let rows = assert_copied_unchanged(schema, &[b"\x02a\x02\x02\0"]);
    assert_eq!(rows, [json!({"note": "a", "size": "X-L", "spare-size": "S"})]);
}

#[test]
fn fixed_values_are_written_back() {
    let hash = json!({"type": "fixed", "name": "Hash", "size": 2});
    let cents =
        json!({"type": "fixed", "name": "Cents", "size": 3, "logicalType": "decimal", "precision": 5, "scale": 2});
    let fields =
        json!([{"name": "a", "type": hash}, {"name": "b", "type": ["null", "Hash"]}, {"name": "c", "type": cents}]);
    let rows = assert_copied_unchanged(record(fields), &[b"\xff\0\x02\x01\x02\xff\xff\xfb"]);
    assert_eq!(rows, [json!({"a": [255, 0], "b": [1, 2], "c": -0.05})]);
}

#[test]
fn json_with_the_id_of_its_json_schema_is_read_and_written_back() {
    let registry = Registry::new();
    let messages = [Message::of(framed(registry.add_json("events", json!({"type": "object"})), br#"{"n":1}"#)).at(5)];
    for format in [JSON, AVRO] {
        assert_eq!(copied(&registry, "events", format, "", &messages), (vec![json!({"n": 1})], messages.to_vec()));
    }

    let topic = Topic::new(1);
    topic.send(messages);
    let job = Job::new(Pipeline::direct().untimed().reading(&topic.line("")));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output(), [json!({"n": 1})], "reading needs no registry");
}

#[test]
fn a_json_sink_registers_its_file_as_a_json_schema() {
    let (topic, registry, schema) = (Topic::new(1), Registry::new(), json!({"type": "object"}));
    let sink = topic.line(&format!(r#"{}, schema = "event.json""#, registry.member()));
    let job = Job::new(Pipeline::direct().writing(&sink).sink(JSON));
    job.write("event.json", schema.to_string());
    job.feed([json!({"ts": 1})]);
    job.run(&[]).succeeds();
    assert_eq!(values(&topic), [framed(registry.add_json(&format!("{}-value", topic.name), schema), br#"{"ts":1}"#)]);
}

#[test]
fn a_schema_that_a_header_names_is_found_and_that_header_is_not_passed_on() {
    let registry = Registry::new();
    let id = registry.add("orders", order());
    let message = Message::of(FIRST).at(5).header("trace", "t");
    let named = message.header("__value_schema_id", [&[1][..], &Registry::guid(id)].concat());
    let (_, written) = copied(&registry, "orders", AVRO, r#", headers = "h""#, &[named]);
    assert_eq!(written, [Message::of(framed(id, FIRST)).at(5).header("trace", "t")]);
}
