//! How a Kafka message's key, value, time and headers become a record, and a message again.

use crate::support::*;

fn passed_through(messages: &[Message], source: &str, sink: &str) -> Vec<Message> {
    let (input, output) = (Topic::new(1), Topic::new(1));
    input.send(messages.to_vec());
    let pipeline = Pipeline::direct().untimed().reading(&input.line("")).writing(&output.line(""));
    Job::new(pipeline.source(source).sink(sink)).run(UNTIL_IDLE).succeeds().says("0 dead");
    output.messages()
}

#[test]
fn a_messages_own_time_drives_the_watermark() {
    let topic = Topic::new(1);
    topic.send([1000, 3000, 2500].map(|time| Message::json(at("a", 7)).at(time)));
    let pipeline = probe().reading(&topic.line("")).untimed();
    let job = Job::new(&pipeline);
    job.run(UNTIL_IDLE).succeeds().says("1 late");
    assert_eq!(column(&job.output(), "time"), json!([1000, 3000, 2500]));
    assert_eq!(column(&job.output(), "watermark"), json!([1000, 3000, 3000]));

    job.set_pipeline(pipeline.clone().source(r#"time = { max_delay = "1s" }"#));
    job.run(&["--until-idle", "--fresh"]).succeeds().says("0 late");
    assert_eq!(column(&job.output(), "watermark"), json!([0, 2000, 2000]));

    job.set_pipeline(pipeline.source(r#"time = { field = "ts", unit = "ms" }"#));
    job.run(&["--until-idle", "--fresh"]).succeeds();
    assert_eq!(column(&job.output(), "time"), json!([7, 7, 7]));
}

#[test]
fn a_message_dated_far_ahead_is_a_dead_letter_and_moves_nothing() {
    let topic = Topic::on(&address("KAFKA_BROKERS"), 1, &[("message.timestamp.after.max.ms", &i64::MAX.to_string())]);
    topic.send([1000, 4_070_908_800_000, 2000].map(|time| Message::json(at("a", 0)).at(time)));
    let job = Job::new(probe().reading(&topic.line("")).untimed());
    job.run(UNTIL_IDLE).succeeds().says("0 late, 1 dead");
    assert_eq!(column(&job.output(), "watermark"), json!([1000, 2000]));
}

#[test]
fn an_operator_is_keyed_by_the_messages_key_or_a_field_of_it() {
    let topic = Topic::new(1);
    let message = Message::json(at("unused", 0));
    topic.send([message.clone().keyed(r#"{"id": 7}"#), message.clone().keyed("plain"), message]);
    let keyed = |key: &str| {
        let job = Job::new(probe().reading(&topic.line("")).operator(&format!("key = {key:?}")));
        job.run(UNTIL_IDLE).succeeds();
        (column(&job.output(), "key"), column(&job.dead(), "origin.offset"))
    };
    assert_eq!(keyed("@key"), (json!([r#"{"id": 7}"#, "plain"]), json!([2])));
    assert_eq!(keyed("@key.id"), (json!(["7"]), json!([1, 2])));
}

#[test]
fn a_tombstone_reaches_the_operator_and_one_that_it_emits_reaches_the_topic() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    input.send([Message::json(at("a", 1000)).keyed("a").at(1000), Message::default().keyed("a").at(2000)]);
    let config = r#"config = { on_tombstone = [{ emit = { tombstone = true, to = "side" } }] }"#;
    let pipeline = probe().reading(&input.line("")).operator("key = \"@key\"").operator(config);
    // A tombstone has no `ts`, so it must fall back on its own time.
    let job = Job::new(pipeline.table("sinks.side", "inputs = [\"op.side\"]").table("sinks.side", &output.line("")));
    job.run(UNTIL_IDLE).succeeds().says("0 dead");
    assert_eq!(column(&job.output(), "tombstone"), json!([null, true]));
    let deleted: Vec<_> = output.messages().into_iter().map(|message| (message.key, message.value)).collect();
    assert_eq!(deleted, [(Some(b"a".into()), None)]);
}

#[test]
fn keys_times_and_tombstones_pass_from_topic_to_topic() {
    let messages = [
        Message::of(r#"{"n": 1.50}"#).keyed("a").at(1000),
        Message::default().keyed("a").at(2000),
        Message::of("{}").at(1500),
        Message::of("{}").keyed("").at(3000),
        Message::of("{}").keyed(b"\xff\n\0").at(4000),
    ];
    assert_eq!(passed_through(&messages, "", ""), messages);
}

#[test]
fn raw_bytes_pass_unchanged() {
    let values: [&[u8]; 4] = [b"\0\xff\xfe", b"two\nlines\r\n", b"", b"{not json"];
    let messages: Vec<_> = values.into_iter().map(Message::of).chain([Message::default()]).map(|m| m.at(5)).collect();
    assert_eq!(passed_through(&messages, r#"format = "bytes""#, r#"format = "bytes""#), messages);
}

#[test]
fn text_becomes_a_line_field() {
    let copied = passed_through(&[Message::of("say \"é\""), Message::of("a\nb")], r#"format = "text""#, "");
    let rows: Vec<_> = copied.iter().map(Message::row).collect();
    assert_eq!(rows, [json!({"line": "say \"é\""}), json!({"line": "a\nb"})]);
}

#[test]
fn a_pattern_gives_text_its_fields() {
    let copied = passed_through(&[Message::of("GET /a")], r"pattern = '(?<verb>\w+) (?<path>.*)'", "");
    assert_eq!((&copied[0].row()["verb"], &copied[0].row()["path"]), (&json!("GET"), &json!("/a")));
}

#[test]
fn json_of_several_lines_is_one_line_of_a_file() {
    let topic = Topic::new(1);
    topic.send([Message::of("{\r\n  \"ts\": 1,\n  \"text\": \"a\\nb\"\n}\n"), Message::of(r#"{"ts": 2}"#)]);
    let job = Job::new(Pipeline::direct().reading(&topic.line("")).source(r#"format = "jsonl""#));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output(), [json!({"ts": 1, "text": "a\nb"}), json!({"ts": 2})]);
}

#[test]
fn headers_become_a_field_and_headers_again() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let traced = Message::json(json!({"n": 1})).header("trace", "say \"é\"").header("z", "");
    input.send([traced.clone(), Message::of("{ }")]);
    let pipeline = Pipeline::direct().untimed().reading(&input.line(r#"headers = "h""#));
    let pipeline = pipeline.table("sinks.topic", "inputs = [\"in\"]");
    let job = Job::new(pipeline.table("sinks.topic", &output.line(r#"headers = "h""#)));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(job.output(), [json!({"n": 1, "h": {"trace": "say \"é\"", "z": ""}}), json!({"h": {}})]);

    let written: Vec<_> = output.messages().into_iter().map(|message| (message.row(), message.headers)).collect();
    assert_eq!(written, [(json!({"n": 1}), traced.headers), (json!({}), vec![])]);
}

#[test]
fn binary_and_repeated_headers_are_kept_in_their_order() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let plain = Message::of("{}").at(5);
    let mut repeated = plain.clone().header("hop", "a").header("hop", b"\x80").header("id", b"\xff\0");
    repeated.headers.push(("none".into(), None));
    let messages = [repeated, plain.header("hop", "a").header("id", "1").header("hop", "b")];
    input.send(messages.clone());
    let pipeline = Pipeline::direct().untimed().reading(&input.line(r#"headers = "h""#));
    let pipeline = pipeline.table("sinks.topic", "inputs = [\"in\"]");
    let job = Job::new(pipeline.table("sinks.topic", &output.line(r#"headers = "h""#)));
    job.run(UNTIL_IDLE).succeeds();
    let fields = json!([
        {"hop": ["a", [128]], "id": [255, 0], "none": null},
        {"hop": ["a", "b"], "id": "1", "@order": ["hop", "id", "hop"]},
    ]);
    assert_eq!(column(&job.output(), "h"), fields);
    assert_eq!(output.messages(), messages);
}

#[test]
fn a_bad_message_is_one_dead_letter_that_says_where_it_is() {
    let topic = Topic::new(2);
    let bad: [&[u8]; 3] = [b"{\"k\": \"\xff\", \"ts\": 1, \"n\": 1}", b"{\"k\":\ntorn", b""];
    topic.feed(1, ones(0..1));
    topic.send(bad.map(|value| Message::of(value).to(1)));
    topic.feed(1, [json!({"k": "a", "ts": 2, "n": "many"}), at("a", 3)]);
    let job = Job::new(totals().reading(&topic.line("")));
    job.run(UNTIL_IDLE).succeeds();
    job.run(UNTIL_IDLE).succeeds();

    let origin = |offset| json!({"topic": topic.name, "partition": 1, "offset": offset});
    assert_eq!(column(&job.dead(), "origin"), (1..=4).map(origin).collect::<Value>());
    assert_eq!(column(&job.output(), "count"), counted_to(2));
}
