//! What a Kafka sink writes, where and when, and what it refuses.

use crate::support::*;

fn counts(topic: &Topic) -> Value {
    column(&topic.rows(), "count")
}

#[test]
fn keys_go_to_the_partitions_that_javas_client_chooses() {
    // From `Utils.murmur2` of kafka-clients, for 7 partitions.
    let expected =
        [("ada", 0), ("7", 1), ("Zürich", 2), ("a", 5), ("a key of more than sixteen bytes", 5), ("card-1234", 6)];
    let topic = Topic::new(7);
    let job = Job::new(totals().writing(&topic.line("")));
    job.feed(expected.iter().zip(1000..).map(|((key, _), time)| at(key, time)));
    job.run(&[]).succeeds();

    let message = |((key, partition), time): ((&str, i32), i64)| {
        Message::of(format!(r#"{{"key":"{key}","count":1,"total":1}}"#)).keyed(key).at(time).to(partition)
    };
    assert_eq!(topic.messages(), expected.into_iter().zip(1000..).map(message).collect::<Vec<_>>());
}

#[test]
fn a_time_that_kafka_cannot_hold_loses_no_record() {
    let topic = Topic::new(1);
    let job = Job::new(totals().writing(&topic.line("")));
    job.feed([-86_400_000, -1, 0, 1].map(|time| at("a", time)));
    job.run(&[]).succeeds();
    assert_eq!(counts(&topic), counted_to(4));
}

#[test]
fn a_time_too_far_ahead_for_the_topic_is_a_dead_letter() {
    let topic = Topic::on(&address("KAFKA_BROKERS"), 1, &[("message.timestamp.after.max.ms", "3600000")]);
    let job = Job::new(totals().writing(&topic.line("")));
    let now = now();
    job.feed([at("a", now), at("a", now + 7_200_000), at("a", now)]);
    job.run(&[]).succeeds();
    assert_eq!((counts(&topic), column(&job.dead(), "sink")), (json!([1, 3]), json!(["out"])));
}

#[test]
fn exactly_once_sends_nothing_before_the_checkpoint() {
    let topic = Topic::new(1);
    let job = Job::new(totals().followed().writing(&topic.line("")).unhurried().witnessed());
    job.feed(ones(0..3));
    let mut process = job.spawn(&[]);
    wait_for_rows(&mut process, 3);
    assert_eq!(topic.read("read_uncommitted"), []);
    process.stop().succeeds();
    assert_eq!(counts(&topic), counted_to(3));
}

#[test]
fn at_least_once_publishes_before_the_checkpoint_and_repeats_after_a_kill() {
    let topic = Topic::new(1);
    let job = Job::new(totals().followed().writing(&topic.line("")).sink(AT_LEAST_ONCE).unhurried());
    job.feed(ones(0..3));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || topic.messages().len() == 3);
    process.kill();
    assert_eq!(job.committed(), 0);

    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(counts(&topic), json!([1, 2, 3, 1, 2, 3]));
}

#[test]
fn a_checkpoint_whose_only_output_came_from_a_timer_is_published_once() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let job = Job::new(probe().reading(&input.line("")).writing(&output.line("")));
    input.feed(0, [script("a", 1, json!(["quiet", {"set": {"timer": "pa", "after": 3000}}]))]);
    job.run(UNTIL_IDLE).succeeds().says("1 in, 0 out");

    let mut process = job.spawn(&[]);
    process.wait_for("the timer's output", || !output.messages().is_empty());
    process.kill();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&output.rows(), "timer"), json!(["pa"]));
}

/// The second record is too large for either limit that the callers set.
fn dead_letters_what_is_too_large(topic: &Topic, members: &str, delivery: &str) {
    let job = Job::new(Pipeline::direct().writing(&topic.line(members)).sink(delivery));
    let mut random = seeded();
    job.feed(
        [(1, 9000), (2, 11_000), (3, 9000)].map(|(ts, bytes)| json!({"ts": ts, "pad": noise(&mut random, bytes)})),
    );
    job.run(&[]).succeeds().says("1 dead");
    assert_eq!(column(&topic.rows(), "ts"), json!([1, 3]));
    assert_eq!(column(&job.dead(), "sink"), json!(["out"]));
    assert_eq!(job.dead()[0]["origin"], json!({"file": "in.jsonl", "line": 2}));
}

#[test]
fn a_record_larger_than_the_topic_allows_is_a_dead_letter() {
    for delivery in ["", AT_LEAST_ONCE] {
        let topic = Topic::on(&address("KAFKA_BROKERS"), 1, &[("max.message.bytes", "10000")]);
        dead_letters_what_is_too_large(&topic, "", delivery);
    }
}

#[test]
fn a_record_larger_than_the_client_allows_is_a_dead_letter() {
    dead_letters_what_is_too_large(&Topic::new(1), r#"properties = { "message.max.bytes" = "10000" }"#, "");
}

#[test]
fn no_record_near_the_topics_limit_can_block_the_sink() {
    let (topic, mut random) = (Topic::on(&address("KAFKA_BROKERS"), 1, &[("max.message.bytes", "2000")]), seeded());
    let job = Job::new(Pipeline::direct().writing(&topic.line(r#"headers = "h""#)));
    let record = |bytes| json!({"ts": 1, "h": {"trace": "t".repeat(200)}, "pad": noise(&mut random, bytes)});
    job.feed((1400..1900).map(record));
    job.run(&[]).succeeds();
    let (written, dead) = (topic.messages().len(), job.dead().len());
    assert!(written > 0 && dead > 0 && written + dead == 500, "{written} written, {dead} dead");
}

#[test]
fn a_record_with_no_key_cannot_block_a_compacted_topic() {
    let topic = Topic::on(&address("KAFKA_BROKERS"), 1, &[("cleanup.policy", "compact")]);
    let input = Topic::new(1);
    input.send([Message::of("1").keyed("a"), Message::of("2"), Message::of("3").keyed("b")]);
    let job = Job::new(Pipeline::direct().untimed().reading(&input.line("")).writing(&topic.line("")));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(topic.rows(), [json!(1), json!(3)]);
    assert_eq!(column(&job.dead(), "sink"), json!(["out"]));
}

#[test]
fn dead_letters_go_to_a_topic() {
    let topic = Topic::new(1);
    let job = Job::new(totals().dead_letters(&topic.line("")));
    job.feed([at("a", 1), json!({"k": "a", "ts": 2, "n": "many"})]);
    job.run(UNTIL_IDLE).succeeds();
    job.append("in.jsonl", "torn\n");
    job.run(&[]).succeeds();
    assert_eq!(column(&topic.rows(), "origin.line"), json!([2, 3]));
}

#[test]
fn a_dead_letter_too_large_for_its_topic_still_tells_its_origin() {
    let topic = Topic::on(&address("KAFKA_BROKERS"), 1, &[("max.message.bytes", "10000")]);
    let job = Job::new(totals().dead_letters(&topic.line("")));
    job.feed([at("a", 1), json!({"k": "a", "ts": 2, "pad": noise(&mut seeded(), 20_000)})]);
    job.run(&[]).succeeds();
    assert_eq!(column(&topic.rows(), "origin.line"), json!([2]));
}

#[test]
fn a_new_job_refuses_a_topic_that_its_name_has_published_to_unless_fresh() {
    let topic = Topic::new(1);
    let [first, second] = [(); 2].map(|()| Job::new(totals().writing(&topic.line(""))));
    first.feed(ones(0..3));
    first.run(&[]).succeeds();

    second.feed(ones(0..2));
    second.run(UNTIL_IDLE).exits(1).says(&topic.name).says("--fresh");
    second.run(UNTIL_IDLE).exits(1).says("--fresh");
    second.run(&["--until-idle", "--fresh"]).succeeds();
    second.feed(ones(2..3));
    second.run(&[]).succeeds();
    assert_eq!(counts(&topic), json!([1, 2, 3, 1, 2, 3]));
}

#[test]
fn a_job_whose_record_of_publishes_was_moved_by_another_stops() {
    let topic = Topic::new(1);
    let [first, second] = [(); 2].map(|()| Job::new(totals().followed().writing(&topic.line(""))));
    first.feed(ones(0..1));
    let mut process = first.spawn(&[]);
    process.wait_for("the output", || topic.messages().len() == 1);
    second.feed(ones(0..9));
    second.run(&["--until-idle", "--fresh"]).succeeds();

    first.feed(ones(1..2));
    wait_for("its next checkpoint", || first.committed() == 2 || !process.is_running());
    process.stop().exits(1).says(&topic.name);
}

#[test]
fn what_others_write_to_the_topic_changes_nothing() {
    let topic = Topic::new(1);
    let job = Job::new(totals().writing(&topic.line("")));
    for time in 0..2 {
        topic.feed(0, [json!({"count": "other"})]);
        job.feed([at("a", time)]);
        job.run(UNTIL_IDLE).succeeds();
    }
    assert_eq!(counts(&topic), json!(["other", 1, "other", 2]));
}

#[test]
fn a_savepoint_from_before_a_publish_needs_rewind() {
    let topic = Topic::new(1);
    let job = Job::new(totals().writing(&topic.line("")));
    job.feed(ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    job.feed(ones(2..4));
    job.run(UNTIL_IDLE).succeeds();

    // Without its checkpoints, only the broker can tell that the job went further.
    std::fs::remove_dir_all(job.path(".tidemill")).unwrap();
    job.run(&["--from-savepoint", "saved"]).exits(1).says("--rewind");
    job.run(&["--from-savepoint", "saved", "--rewind"]).succeeds();
    assert_eq!(counts(&topic), json!([1, 2, 3, 4, 3, 4]));
}

#[test]
fn two_sinks_of_one_topic_need_a_group_each() {
    let topic = Topic::new(1);
    let pipeline = totals().writing(&topic.line(""));
    let job = Job::new(pipeline.clone().dead_letters(&topic.line("")));
    job.feed([at("a", 1), json!({})]);
    job.run(&[]).exits(2).says("`group`");

    job.set_pipeline(pipeline.dead_letters(&topic.line(&format!("group = \"dead-{}\"", topic.name))));
    job.run(&[]).succeeds();
    assert_eq!(topic.messages().len(), 2);
}

#[test]
fn a_missing_topic_is_named_unless_the_broker_may_create_it() {
    let topic = Topic::missing();
    let job = Job::new(totals().writing(&topic.line(r#"properties = { "allow.auto.create.topics" = "false" }"#)));
    job.feed([at("a", now())]);
    job.run(&[]).exits(1).says(&topic.name);
    assert_eq!((topic.partitions(), job.committed()), (0, 0));

    job.set_pipeline(totals().writing(&topic.line("")));
    job.run(&[]).succeeds();
    assert_eq!(counts(&topic), counted_to(1));
}

#[test]
fn a_client_limit_above_the_topics_makes_no_batch_too_large() {
    let (topic, mut random) = (Topic::on(&address("KAFKA_BROKERS"), 1, &[("max.message.bytes", "10000")]), seeded());
    let job = Job::new(Pipeline::direct().writing(&topic.line(r#"properties = { "message.max.bytes" = "5000000" }"#)));
    job.feed((0..100).map(|time| json!({"ts": time, "pad": noise(&mut random, 1000)})));
    job.run(&[]).succeeds();
    assert_eq!(topic.messages().len(), 100);
}

#[test]
fn a_limit_on_the_clients_queue_is_a_mistake_since_a_checkpoint_might_never_fit() {
    for name in ["queue.buffering.max.messages", "queue.buffering.max.kbytes"] {
        let sink = Topic::missing().line(&format!("properties = {{ {name:?} = \"10\" }}"));
        Job::new(totals().writing(&sink)).tidemill(&["check"]).exits(2).says(&format!("`{name}`"));
    }
}

#[test]
fn a_source_may_not_commit_over_the_record_of_publishes() {
    let topic = Topic::missing();
    let source = topic.line(&format!("group = \"tidemill-test-{}\"", topic.name));
    Job::new(totals().reading(&source).writing(&topic.line(""))).tidemill(&["check"]).exits(2).says("group");
}

#[test]
fn delivery_can_change_between_runs() {
    let (topic, job) = (Topic::new(1), Job::empty());
    for (time, delivery) in (0..).zip(["", AT_LEAST_ONCE, ""]) {
        job.set_pipeline(totals().writing(&topic.line("")).sink(delivery));
        job.feed([at("a", time)]);
        job.run(UNTIL_IDLE).succeeds();
    }
    assert_eq!(counts(&topic), counted_to(3));
}
