//! How records get their keys, and operators their inputs.

use tidemill_e2e::*;

use crate::fixtures::*;

fn keys_of(key: &str, records: impl IntoIterator<Item = Value>) -> (Value, Value) {
    let job = Job::new(totals().without("sources.in", "time").operator(&format!("key = {key}")));
    job.feed(records.into_iter().map(|mut record| {
        record["n"] = 1.into();
        record
    }));
    job.run(&["--workers", "3"]).succeeds().says("0 dead");
    (column(&job.output(), "key"), column(&job.output(), "count"))
}

#[test]
fn a_number_and_its_text_are_one_key() {
    let keys = [json!(7), json!("7"), json!("07"), json!(7.0)];
    let found = keys_of(r#""k""#, keys.map(|key| json!({"k": key})));
    assert_eq!(found, (json!(["7", "7", "07", "7.0"]), json!([1, 2, 1, 1])));
}

#[test]
fn a_dotted_path_finds_a_nested_field_or_one_of_that_name() {
    let found = keys_of(r#""card.id""#, [json!({"card": {"id": "x"}}), json!({"card.id": "x"})]);
    assert_eq!(found, (json!(["x", "x"]), json!([1, 2])));
}

#[test]
fn a_composite_key_keeps_its_parts_apart() {
    let records = [json!({"a": "1,2", "b": 3}), json!({"a": 1, "b": "2,3"}), json!({"b": "3", "a": "1,2"})];
    let found = keys_of(r#"["a", "b"]"#, records);
    assert_eq!(found, (json!([r#"["1,2","3"]"#, r#"["1","2,3"]"#, r#"["1,2","3"]"#]), json!([1, 1, 2])));
}

#[test]
fn a_global_key_gathers_every_record() {
    let found = keys_of("[]", [json!({"k": "a"}), json!({"k": "b"}), json!({})]);
    assert_eq!(found, (json!(["[]", "[]", "[]"]), counted_to(3)));
}

#[test]
fn each_input_can_have_its_own_key() {
    let job = Job::new(
        totals()
            .table("sources.more", "path = \"more.jsonl\"\ntime = { field = \"at\", unit = \"ms\" }")
            .operator("inputs = [\"in\", \"more\"]\nkey = { in = \"k\", more = \"user.name\" }"),
    );
    job.feed([at("a", 1), at("a", 3)]);
    job.feed_to("more.jsonl", [json!({"user": {"name": "a"}, "at": 2, "n": 10})]);
    job.run(&["--workers", "3"]).succeeds();
    assert_eq!(column(&job.output(), "total"), json!([1, 11, 12]));
}

#[test]
fn the_next_operator_can_use_the_key_that_a_record_was_emitted_with() {
    let second = "module = \"probe.wasm\"\ninputs = [\"op\"]\nkey = \"@key\"";
    let job = Job::new(probe().table("operators.second", second).sink(r#"inputs = ["second"]"#));
    job.feed([script("a", 0, json!([{"emit": {"value": {}, "key": "b", "time": 7}}]))]);
    job.run(&[]).succeeds();
    assert_eq!((column(&job.output(), "key"), column(&job.output(), "time")), (json!(["b", "a"]), json!([7, 0])));
}

#[test]
fn a_preloaded_table_is_read_first_is_never_held_and_moves_no_watermark() {
    let job = Job::new(
        probe()
            .table("sources.table", "path = \"table.jsonl\"\ntime = { field = \"ts\", unit = \"ms\" }\npreload = true")
            .operator("inputs = [\"in\", \"table\"]\norder = \"event-time\""),
    );
    job.feed([script("b", 1, json!(["get"])), script("a", 2, json!(["get"]))]);
    job.feed_to("table.jsonl", ["a", "b"].map(|key| script(key, 9000, json!([{"put": key}, "quiet"]))));
    job.run(&[]).succeeds().says("0 late, 0 dead");
    assert_eq!(column(&job.output(), "read.0"), json!(["b", "a"]));
}
