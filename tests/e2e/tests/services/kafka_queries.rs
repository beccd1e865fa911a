//! Queries that read and write topics: inference, upserts, and Debezium's form.

use crate::support::*;

fn change(op: &str, before: Value, after: Value) -> Value {
    json!({"op": op, "before": before, "after": after})
}

#[test]
fn a_changelog_becomes_upserts_with_tombstones_and_another_changelog() {
    let [input, upserts, changes] = [1; 3].map(Topic::new);
    let row = |shop: &str, cents: i64| json!({"shop": shop, "cents": cents});
    input.feed(
        0,
        [
            change("c", Value::Null, row("a", 1)),
            json!({"payload": change("r", Value::Null, row("b", 2))}),
            change("u", row("a", 1), row("a", 5)),
            change("d", row("b", 2), Value::Null),
        ],
    );
    // Debezium follows each delete with a tombstone.
    input.send([Message::default().keyed("b")]);
    let debezium = r#"format = "debezium-json""#;
    let pipeline =
        Pipeline::query("SELECT shop, sum(cents) AS total FROM orders GROUP BY shop").writing(&upserts.line(""));
    let pipeline = pipeline.table("sources.orders", &input.line("")).table("sources.orders", debezium);
    let job = Job::new(pipeline.table("sinks.log", &format!("inputs = [\"op\"]\n{}\n{debezium}", changes.line(""))));
    job.run(UNTIL_IDLE).succeeds().says("0 dead");

    let total = |shop: &str, total: i64| json!({"shop": shop, "total": total});
    let messages = upserts.messages();
    let values: Vec<_> = messages.iter().map(|message| message.value.as_ref().map(|_| message.row())).collect();
    assert_eq!(values, [Some(total("a", 1)), Some(total("b", 2)), Some(total("a", 5)), None]);
    let keys: Vec<_> = messages.into_iter().map(|message| message.key.unwrap()).collect();
    assert!(keys[0] != keys[1] && keys[..2] == keys[2..], "{keys:?}");
    assert_eq!(
        changes.rows(),
        [
            change("c", Value::Null, total("a", 1)),
            change("c", Value::Null, total("b", 2)),
            change("u", total("a", 1), total("a", 5)),
            change("d", total("b", 2), Value::Null),
        ]
    );
}

#[test]
fn columns_are_inferred_from_the_start_of_every_partition_and_no_offset_is_committed() {
    let topic = Topic::new(3);
    topic.feed(0, [json!({"a": 1})]);
    topic.feed(2, [json!({"b": "x"})]);
    let source = topic.line(r#"start = "latest", group = "sampled""#);
    let job = Job::new(Pipeline::query("SELECT a, b FROM events").table("sources.events", &source));
    job.tidemill(&["check"]).succeeds().says("b: STRING");
    assert_eq!(topic.offsets_of("sampled"), [None; 3]);
    job.run(UNTIL_IDLE).succeeds().says("0 in");
    topic.feed(1, [json!({"a": 2, "b": "y"})]);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output(), [json!({"a": 2, "b": "y"})]);
}
