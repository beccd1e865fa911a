//! Keys on a topic with a registry: `key_format` says what they are, and nothing is guessed.

use super::*;

fn counting(topic: &Topic, registry: &Registry, members: &str) -> Pipeline {
    let source = topic.line(&format!("{}{members}", registry.member()));
    totals().reading(&source).source(AVRO).operator("key = \"@key\"\nconfig = { field = \"ts\" }")
}

/// The Java `Long` whose bytes equal those of the text "ab" under this schema.
fn long_like(text_schema: u32) -> i64 {
    (i64::from(text_schema) << 24) + 0x04_6162
}

#[test]
fn avro_keys_become_json_or_text_and_are_written_back() {
    let registry = Registry::new();
    let (id, text) = (registry.add("orders", order()), registry.add("names", json!("string")));
    for (subject, key, expected) in
        [("names", framed(text, b"\x0612a"), "12a"), ("orders", framed(id, FIRST), r#"{"k":"a","ts":1}"#)]
    {
        let (input, output) = (Topic::new(1), Topic::new(1));
        input.send([Message::of(framed(id, FIRST)).keyed(&key)]);
        let sink = output.line(&format!(r#"{}, key_format = "avro", key_subject = "{subject}""#, registry.member()));
        Job::new(counting(&input, &registry, r#", key_format = "avro""#).writing(&sink)).run(UNTIL_IDLE).succeeds();
        let written = output.messages().remove(0);
        assert_eq!((&written.row()["key"], written.key), (&json!(expected), Some(key)));
    }
}

#[test]
fn long_keys_are_numbers_and_cost_no_request() {
    let registry = Registry::new();
    let (id, text) = (registry.add("orders", order()), registry.add("names", json!("string")));
    let (input, output, numbers) = (Topic::new(1), Topic::new(1), [7, -1, 1 << 40, long_like(text)]);
    input.send(numbers.map(|number| Message::of(framed(id, FIRST)).keyed(number.to_be_bytes())));
    let pipeline =
        counting(&input, &registry, r#", key_format = "long""#).writing(&output.line(r#"key_format = "long""#));
    Job::new(pipeline).run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&output.rows(), "key"), json!(numbers.map(|number| number.to_string())));
    let keys: Vec<_> = output.messages().into_iter().map(|message| message.key.unwrap()).collect();
    assert_eq!(keys, numbers.map(i64::to_be_bytes));
    assert_eq!(registry.proxy.take_requests(), [format!("GET /schemas/ids/{id}")]);
}

#[test]
fn a_key_that_could_be_avro_stops_the_job_until_the_pipeline_says_what_it_is() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let (id, text) = (registry.add("orders", order()), registry.add("names", json!("string")));
    let message = Message::of(framed(id, FIRST));
    let job = Job::new(counting(&topic, &registry, ""));
    topic.send([message.clone().keyed("plain")]);
    job.run(UNTIL_IDLE).succeeds();
    topic.send([message.keyed(long_like(text).to_be_bytes())]);
    job.run(UNTIL_IDLE).exits(1).says(&topic.name).says("offset 1").says("`key_format`");

    job.set_pipeline(counting(&topic, &registry, r#", key_format = "avro""#));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "key"), json!(["plain", "ab"]));
}

#[test]
fn keys_that_the_pipeline_never_uses_need_no_format() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let id = registry.add("orders", order());
    topic.send([Message::of(framed(id, FIRST)).keyed(7_i64.to_be_bytes())]);
    Job::new(counting(&topic, &registry, "").operator(r#"key = "k""#)).run(UNTIL_IDLE).succeeds().says("1 out");
}

#[test]
fn a_key_that_cannot_be_read_is_a_dead_letter_and_never_another_key() {
    let (topic, registry) = (Topic::new(1), Registry::new());
    let (id, text) = (registry.add("orders", order()), registry.add("names", json!("string")));
    let keyed = |key: Vec<u8>| Message::of(framed(id, FIRST)).keyed(key);
    let (ada, unknown) = (framed(text, b"\x06ada"), framed(text + 1, b"\x06ada"));
    let tombstone = Message::default().keyed(&unknown);
    topic.send([keyed(ada.clone()), keyed(unknown), keyed(b"ada".into()), tombstone, keyed(ada)]);
    registry.miss(1);
    let job = Job::new(counting(&topic, &registry, r#", key_format = "avro""#));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!((column(&job.output(), "key"), column(&job.output(), "count")), (json!(["ada", "ada"]), counted_to(2)));
    assert_eq!(column(&job.dead(), "origin.offset"), counted_to(3));
    assert_contains(&job.dead()[2]["error"], "its key cannot be read");
}
