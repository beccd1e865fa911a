//! Fetching within a small budget, and from a replica that is behind, skips and repeats nothing.

use crate::support::*;

/// A budget so small that more than four partitions share one of the client's queues.
const SMALL: [&str; 2] = ["--memory", "16MiB"];

fn times(job: &Job) -> Value {
    column(&job.output(), "ts")
}

#[test]
fn many_partitions_of_large_batches_are_merged_by_time_on_a_small_budget() {
    const RECORDS: i64 = 60_000;
    let (topic, mut random) = (Topic::new(40), seeded());
    // Five partitions have batches many times larger than a partition's buffer, so those are fetched in pieces.
    let message = |time: i64| {
        let partition = if time % 8 == 0 { time / 8 % 40 } else { time % 5 };
        Message::json(json!({"ts": time, "pad": noise(&mut random, 40)}))
            .to(partition as i32)
            .header("n", time.to_string())
    };
    let batching = [("compression.codec", "zstd"), ("linger.ms", "2000"), ("max.in.flight", "1")];
    topic.send_with(&batching, (0..RECORDS).map(message));
    let job = Job::new(Pipeline::direct().reading(&topic.line(r#"headers = "h""#)));
    job.run(&[UNTIL_IDLE, &SMALL].concat()).succeeds();
    assert!(times(&job) == (0..RECORDS).collect::<Value>());
    assert!(column(&job.output(), "h.n") == (0..RECORDS).map(|time| time.to_string()).collect::<Value>());
}

#[test]
fn a_running_job_on_a_small_budget_reads_new_partitions_and_passes_aborted_transactions() {
    let topic = Topic::new(8);
    let job = Job::new(Pipeline::direct().untimed().reading(&topic.line("")));
    let mut process = job.spawn(&SMALL);
    topic.begin(ones(0..2)).commit();
    topic.begin(ones(2..4)).abort();
    process.wait_for("a lag of 0", || topic.offsets_of("tidemill-test-in")[0] == Some(6));
    topic.grow_to(9);
    topic.feed(8, ones(4..5));
    process.wait_for("the new partition's record", || job.output().len() >= 3);
    process.stop().succeeds();
    assert_eq!(times(&job), json!([0, 1, 4]));
}

#[test]
fn retention_that_overtakes_one_of_many_partitions_is_blamed_on_that_one_alone() {
    let (topic, proxy) = (Topic::new(8), Proxy::kafka());
    let job =
        Job::new(Pipeline::direct().untimed().reading(&topic.line_through(&proxy, "")).source("skip_lost = true"));
    topic.feed(3, ones(0..2));
    let mut process = job.spawn(&SMALL);
    process.wait_for("the output", || job.output().len() == 2);
    proxy.hold(&["Fetch"]);
    process.wait_for("its next fetch", || proxy.is_triggered());
    topic.feed(3, ones(2..9));
    topic.expire(3, 7);
    topic.feed(5, ones(9..11));
    proxy.fix();
    process.wait_for("what is left", || job.output().len() >= 6);
    let said = process.stop().succeeds().says("partition 3: offsets 2 to 6").stderr;
    assert_eq!(said.matches("skip_lost").count(), 1, "{said}");
    let mut times: Vec<_> = job.output().iter().map(|row| row["ts"].as_i64().unwrap()).collect();
    times.sort();
    assert_eq!(times, [0, 1, 7, 8, 9, 10]);
}

#[test]
fn until_idle_waits_for_a_replica_that_ends_before_its_leader() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(Pipeline::direct().reading(&topic.line_through(&proxy, "")));
    topic.feed(0, ones(0..2));
    // The job is told that the partition has four records, but its fetches find only two.
    proxy.misreport_end(2, 4);
    let (mut process, mut fetches) = (job.spawn(UNTIL_IDLE), 0);
    process.wait_for("fetches that find the end", || {
        fetches += proxy.take_requests().iter().filter(|name| *name == "Fetch").count();
        fetches > 20
    });
    topic.feed(0, ones(2..4));
    process.wait().succeeds();
    assert_eq!(times(&job), json!([0, 1, 2, 3]));
}
