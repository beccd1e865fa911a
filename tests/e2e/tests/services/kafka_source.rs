//! Which messages a Kafka source reads, in what order, and what it tells the consumer group.

use crate::support::*;

const GROUP: &str = "tidemill-test-in";
const LATEST: &str = r#"start = "latest""#;

fn copying(topic: &Topic, members: &str) -> Pipeline {
    Pipeline::direct().reading(&topic.line(members))
}

fn times(job: &Job) -> Value {
    column(&job.output(), "ts")
}

#[test]
fn each_run_goes_on_where_the_last_one_ended() {
    let topic = Topic::new(2);
    let job = Job::new(totals().reading(&topic.line("")));
    topic.feed(0, ones(0..3));
    job.run(UNTIL_IDLE).succeeds().says("3 in, 3 out");
    job.run(UNTIL_IDLE).succeeds().says("0 in, 0 out");

    topic.feed(0, ones(3..4));
    topic.feed(1, ones(4..6));
    job.run(UNTIL_IDLE).succeeds().says("3 in, 3 out");
    assert_eq!(column(&job.output(), "count"), counted_to(6));
}

#[test]
fn a_backlog_is_merged_by_time_whatever_the_workers_and_fetches() {
    let (topic, mut random) = (Topic::new(4), seeded());
    // The last partition is far ahead of the others, which take turns at random.
    let partition = |time| if time >= 25_000 { 3 } else { random.i32(0..3) };
    let records = (0..30_000).map(|time| Message::json(at(&(time % 100).to_string(), time)));
    let messages = records.zip((0..).map(partition)).map(|(message, partition)| message.to(partition));
    topic.send_with(&[("batch.num.messages", "200"), ("max.in.flight", "1")], messages);

    let job = Job::new(probe().reading(&topic.line("")));
    job.run(&["--until-idle", "--workers", "1"]).succeeds().says("0 late");
    assert!(column(&job.output(), "time") == (0..30_000).collect::<Value>());
    let expected = job.read("out.jsonl");

    job.set_pipeline(probe().reading(&topic.line(r#"properties = { "max.partition.fetch.bytes" = "16384" }"#)));
    job.run(&["--until-idle", "--fresh", "--workers", "5", "--memory", "16MiB"]).succeeds();
    assert_same_bytes(&job.read("out.jsonl"), &expected, "the second run");
}

#[test]
fn every_compression_is_read() {
    let topic = Topic::new(1);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        // The padding makes the batch shrink. Otherwise the client would send it uncompressed.
        topic.send_with(&[("compression.codec", codec)], [Message::json(json!({"k": codec, "pad": "x".repeat(999)}))]);
    }
    let job = Job::new(copying(&topic, "").untimed());
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "k"), json!(["gzip", "snappy", "lz4", "zstd"]));
}

#[test]
fn until_idle_ends_where_the_topic_ended_at_the_start() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(Pipeline::direct().reading(&topic.line_through(&proxy, "")));
    topic.feed(0, ones(0..2));
    proxy.hold(&["Fetch"]);
    let mut process = job.spawn(UNTIL_IDLE);
    process.wait_for("its first fetch", || proxy.is_triggered());
    topic.feed(0, ones(2..4));
    proxy.fix();
    process.wait().succeeds();
    assert_eq!(times(&job), json!([0, 1]));

    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2, 3]));
}

#[test]
fn a_start_at_latest_misses_nothing_in_a_partition_that_was_never_read() {
    let topic = Topic::new(2);
    topic.feed(0, ones(0..2));
    topic.feed(1, ones(2..4));
    let job = Job::new(copying(&topic, LATEST));
    job.run(UNTIL_IDLE).succeeds().says("0 in");
    topic.feed(0, ones(4..5));
    job.run(UNTIL_IDLE).succeeds();

    topic.feed(1, ones(5..6));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([4, 5]));
}

#[test]
fn a_start_at_latest_is_checkpointed_at_once() {
    let topic = Topic::new(1);
    topic.feed(0, ones(0..2));
    let job = Job::new(copying(&topic, LATEST).unhurried());
    let mut process = job.spawn(&[]);
    let has_position = |checkpoint: Checkpoint| checkpoint.manifest["snapshot"]["partitions"].get(0).is_some();
    process.wait_for("a checkpoint with the position", || job.checkpoint().is_some_and(has_position));
    process.kill();

    topic.feed(0, ones(2..4));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([2, 3]));
}

#[test]
fn a_start_at_a_time_skips_the_messages_before_it() {
    let topic = Topic::new(3);
    let send = |partition, time| topic.send([Message::json(at("a", time)).at(time).to(partition)]);
    for (partition, time) in [(0, 1000), (0, 2000), (0, 3000), (1, 1999), (1, 2500), (2, 1500)] {
        send(partition, time);
    }
    let job = Job::new(copying(&topic, r#"start = "1970-01-01T01:00:02+01:00""#));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([2000, 2500, 3000]));

    // This partition had nothing so recent, so it began at its end.
    send(2, 1600);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([2000, 2500, 3000, 1600]));
}

#[test]
fn a_partition_added_while_running_is_read_from_its_start() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(Pipeline::direct().untimed().reading(&topic.line_through(&proxy, LATEST)));
    let mut process = job.spawn(&[]);
    process.wait_for("its first fetch", || proxy.take_requests().contains(&"Fetch".into()));

    // Suspend the job, so that the records are there before it can discover the partition.
    process.signal(Signal::SIGSTOP);
    topic.grow_to(2);
    topic.feed(1, ones(0..3));
    process.signal(Signal::SIGCONT);
    process.wait_for("the new partition's records", || job.output().len() == 3);
    process.stop().succeeds();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2]));
}

#[test]
fn a_partition_added_while_stopped_is_read_from_its_start() {
    let topic = Topic::new(1);
    let job = Job::new(copying(&topic, LATEST));
    job.run(UNTIL_IDLE).succeeds();

    topic.grow_to(2);
    topic.feed(1, ones(0..3));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2]));
}

#[test]
fn partitions_that_never_get_a_record_hold_no_timer_back_for_ever() {
    let topic = Topic::new(3);
    let job = Job::new(
        probe().reading(&topic.line("")).source(r#"time = { field = "ts", unit = "ms", idle_after = "200ms" }"#),
    );
    topic.feed(1, [script("a", 0, json!([{"set": {"at": 5}}])), at("a", 10)]);
    let mut process = job.spawn(&[]);
    process.wait_for("the timer", || job.output().iter().any(|row| row["timer"] == "a"));
    process.stop().succeeds();
}

#[test]
fn a_new_job_begins_at_the_first_offset_that_retention_has_left() {
    let topic = Topic::new(1);
    topic.feed(0, ones(0..5));
    topic.expire(0, 3);
    let job = Job::new(copying(&topic, ""));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([3, 4]));
}

#[test]
fn retention_past_the_saved_offset_stops_the_job_until_the_loss_is_accepted() {
    let topic = Topic::new(1);
    let job = Job::new(copying(&topic, ""));
    topic.feed(0, ones(0..117));
    job.run(UNTIL_IDLE).succeeds();
    topic.feed(0, ones(117..352));
    topic.expire(0, 350);
    job.run(UNTIL_IDLE).exits(1).says(&topic.name).says("117 to 349").says("skip_lost = true");
    assert_eq!(job.output().len(), 117);

    job.set_pipeline(copying(&topic, "").source("skip_lost = true"));
    job.run(UNTIL_IDLE).succeeds().says("WARN").says("117 to 349");
    assert_eq!(times(&job), (0..117).chain(350..352).collect::<Value>());
}

/// Has a job read the times 0 and 1, and deletes 2 to 6 before it can fetch them.
fn overtaken(job: &Job, topic: &Topic, proxy: &Proxy, setting: &str) -> Process {
    job.set_pipeline(Pipeline::direct().reading(&topic.line_through(proxy, "")).source(setting));
    topic.feed(0, ones(0..2));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 2);

    proxy.hold(&["Fetch"]);
    process.wait_for("its next fetch", || proxy.is_triggered());
    topic.feed(0, ones(2..9));
    topic.expire(0, 7);
    proxy.fix();
    process
}

#[test]
fn retention_that_overtakes_a_running_job_stops_it() {
    let (job, topic, proxy) = (Job::empty(), Topic::new(1), Proxy::kafka());
    overtaken(&job, &topic, &proxy, "").wait().exits(1).says("offsets 2 to 6").says("skip_lost = true");
    assert_eq!(times(&job), json!([0, 1]));
}

#[test]
fn retention_that_overtakes_a_running_job_is_skipped_if_that_is_allowed() {
    let (job, topic, proxy) = (Job::empty(), Topic::new(1), Proxy::kafka());
    let mut process = overtaken(&job, &topic, &proxy, "skip_lost = true");
    process.wait_for("what is left", || job.output().len() >= 4);
    process.stop().succeeds().says("offsets 2 to 6");
    assert_eq!(times(&job), json!([0, 1, 7, 8]));
}

#[test]
fn retention_that_passes_a_partition_never_read_stops_the_job() {
    let topic = Topic::new(1);
    let job = Job::new(copying(&topic, ""));
    job.run(UNTIL_IDLE).succeeds();
    topic.feed(0, ones(0..5));
    topic.expire(0, 3);
    job.run(UNTIL_IDLE).exits(1).says("skip_lost = true");
}

#[test]
fn a_topic_that_was_replaced_by_a_shorter_one_stops_the_job() {
    let topic = Topic::new(1);
    let job = Job::new(copying(&topic, ""));
    topic.feed(0, ones(0..5));
    job.run(UNTIL_IDLE).succeeds();
    topic.replace();
    topic.feed(0, ones(5..7));
    job.run(UNTIL_IDLE).exits(1).says(&topic.name);
    assert_eq!(job.output().len(), 5);
}

#[test]
fn a_topic_that_ends_in_an_aborted_transaction_is_read_to_its_end() {
    let topic = Topic::new(1);
    topic.begin(ones(0..2)).abort();
    topic.begin(ones(2..4)).commit();
    topic.begin(ones(4..6)).abort();
    topic.wait_for_transactions();
    assert_eq!(topic.ends(), [9]);

    let job = Job::new(copying(&topic, ""));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([2, 3]));
    assert_eq!(topic.offsets_of(GROUP), [Some(9)], "the lag is 0");
}

#[test]
fn an_open_transaction_is_left_for_a_later_run() {
    let topic = Topic::new(1);
    topic.feed(0, ones(0..1));
    let open = topic.begin(ones(1..3));
    topic.feed(0, ones(3..4));
    let job = Job::new(copying(&topic, ""));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0]));

    open.commit();
    topic.wait_for_transactions();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2, 3]));
}

#[test]
fn a_running_job_commits_past_the_marker_that_follows_its_last_record() {
    let topic = Topic::new(1);
    let job = Job::new(copying(&topic, ""));
    let mut process = job.spawn(&[]);
    topic.begin(ones(0..2)).commit();
    process.wait_for("a lag of 0", || topic.offsets_of(GROUP) == [Some(3)]);
    topic.begin(ones(2..4)).abort();
    process.wait_for("a lag of 0 again", || topic.offsets_of(GROUP) == [Some(6)]);
    process.stop().succeeds();
    assert_eq!(times(&job), json!([0, 1]));
}

#[test]
fn the_group_is_told_the_offsets_but_never_asked() {
    let topic = Topic::new(1);
    let group = format!("watched-{}", topic.name);
    let job = Job::new(copying(&topic, &format!("group = {group:?}")));
    topic.feed(0, ones(0..3));
    topic.commit_for(&group, 0, 2);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!((topic.offsets_of(&group), topic.offsets_of(GROUP)), (vec![Some(3)], vec![None]));

    topic.feed(0, ones(3..4));
    topic.commit_for(&group, 0, 0);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2, 3]));
}

#[test]
fn the_group_is_told_nothing_that_no_checkpoint_holds() {
    let topic = Topic::new(1);
    let job = Job::new(totals().reading(&topic.line("")).unhurried().witnessed());
    topic.feed(0, ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    topic.feed(0, ones(2..5));
    let mut process = job.spawn(&[]);
    wait_for_rows(&mut process, 3);
    assert_eq!(topic.offsets_of(GROUP), [Some(2)]);
    process.stop().succeeds();
    assert_eq!(topic.offsets_of(GROUP), [Some(5)]);
}

#[test]
fn a_savepoint_keeps_the_offsets_and_a_rehearsal_commits_none() {
    let topic = Topic::new(1);
    let pipeline = totals().reading(&topic.line(""));
    let job = Job::new(&pipeline);
    topic.feed(0, ones(0..3));
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    topic.feed(0, ones(3..5));

    let rehearsal = job.tidemill(&["rehearse", "--from-savepoint", "saved"]).succeeds();
    assert!((rehearsal.stdout + &rehearsal.stderr).contains("2 records since the savepoint"));
    assert_eq!(topic.offsets_of(GROUP), [Some(3)]);

    let restored = Job::new(&pipeline);
    restored.run(&["--until-idle", "--from-savepoint", job.path("saved").to_str().unwrap()]).succeeds();
    assert_eq!(column(&restored.output(), "count"), json!([4, 5]));
}

#[test]
fn a_swap_that_fails_its_trial_and_one_that_passes_lose_no_message() {
    let (input, output) = (Topic::new(1), Topic::new(1));
    let pipeline = totals().reading(&input.line("")).writing(&output.line(""));
    let job = Job::new(&pipeline);
    input.feed(0, ones(0..1));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || output.messages().len() == 1);

    job.set_pipeline(pipeline.clone().operator(r#"config = { field = "absent" }"#));
    let (mut swap, mut fed) = (Process::spawn(job.command(&["swap", "--trial", "1h"])), 1);
    wait_for("the trial to fail", || {
        input.feed(0, [at("a", fed)]);
        fed += 1;
        !swap.is_running()
    });
    swap.wait().exits(1).says("failed its trial");

    job.set_pipeline(pipeline.operator(r#"module = "running-total-v2.wasm""#));
    job.tidemill(&["swap", "--trial", "0s"]).succeeds();
    input.feed(0, [at("a", fed)]);
    process.wait_for("the new version's output", || output.rows().last().unwrap()["count"] == fed + 1);
    process.stop().succeeds();
    assert_eq!(column(&output.rows(), "count"), counted_to(fed + 1));
    assert_eq!(output.rows().last().unwrap()["max"], 1);
}

#[test]
fn a_preloaded_topic_is_read_to_its_end_before_other_sources() {
    let (table, proxy) = (Topic::new(2), Proxy::kafka());
    table.feed(0, [at("a", 7)]);
    table.feed(1, [at("a", 8)]);
    let pipeline = probe().operator(r#"inputs = ["in", "table"]"#).table("sources.table", "preload = true");
    let job = Job::new(pipeline.table("sources.table", &table.line_through(&proxy, "")));
    job.feed(ones(0..1));
    proxy.hold(&["Fetch"]);
    let mut process = job.spawn(&[]);
    process.wait_for("its first fetch", || proxy.is_triggered());
    proxy.fix();
    process.wait_for("the output", || job.output().len() == 3);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "input"), json!([1, 1, null]));
}

#[test]
fn the_offsets_outlive_a_change_of_the_brokers_address() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(copying(&topic, ""));
    topic.feed(0, ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    topic.feed(0, ones(2..3));
    job.set_pipeline(Pipeline::direct().reading(&topic.line_through(&proxy, "")));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2]));
}

#[test]
fn a_missing_topic_is_named_and_not_created() {
    let topic = Topic::missing();
    Job::new(copying(&topic, "")).run(UNTIL_IDLE).exits(1).says(&topic.name);
    assert_eq!(topic.partitions(), 0);
}

#[test]
fn settings_that_would_break_exactly_once_are_mistakes() {
    let topic = Topic::missing();
    for (name, value) in
        [("isolation.level", "read_uncommitted"), ("enable.auto.commit", "true"), ("auto.offset.reset", "latest")]
    {
        let job = Job::new(copying(&topic, &format!("properties = {{ {name:?} = {value:?} }}")));
        job.tidemill(&["check"]).exits(2).says(&format!("`{name}`"));
    }
    // librdkafka also takes a topic's properties with this prefix.
    let job = Job::new(copying(&topic, r#"properties = { "topic.auto.offset.reset" = "latest" }"#));
    job.tidemill(&["check"]).exits(2).says("auto.offset.reset`");
    let sink = topic.line(r#"properties = { "transactional.id" = "mine" }"#);
    Job::new(Pipeline::direct().writing(&sink)).tidemill(&["check"]).exits(2).says("`transactional.id`");
}

#[test]
fn a_misspelt_property_or_start_is_a_mistake() {
    let topic = Topic::missing();
    Job::new(copying(&topic, r#"properties = { "fetch.max.bites" = "1" }"#)).run(&[]).exits(2).says("fetch.max.bites");
    Job::new(copying(&topic, r#"start = "yesterday""#)).run(&[]).exits(2).says("earliest");
}
