//! While a broker is down, the job says so and waits for it, and loses no record.

use crate::support::*;

#[test]
fn a_job_rides_out_a_broker_that_is_killed_and_started_again() {
    let mut broker = Server::kafka();
    let [input, output] = [(); 2].map(|()| Topic::on(&broker.variable("KAFKA_BROKERS"), 1, &[]));
    // The file gives the sink something to publish while the broker is down.
    let pipeline = totals().reading(&input.line("")).untimed().writing(&output.line(""));
    let pipeline = pipeline.table("sources.file", "path = \"in.jsonl\"\nfollow = true");
    let job = Job::new(pipeline.operator(r#"inputs = ["in", "file"]"#));
    job.feed([]);
    input.feed(0, ones(0..3));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || output.messages().len() == 3);

    broker.kill();
    job.feed(ones(3..6));
    process.wait_to_say("is unavailable");
    broker.start();
    input.feed(0, ones(6..9));
    process.wait_for("the rest", || output.messages().len() >= 9);
    process.wait_to_say("is back");
    process.stop().succeeds();
    assert_eq!(column(&output.rows(), "count"), counted_to(9));
}

#[test]
fn a_source_says_that_its_broker_is_away_and_back() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(totals().reading(&topic.line_through(&proxy, "")));
    topic.feed(0, ones(0..2));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 2);
    assert!(!process.stderr().contains("is unavailable"));

    proxy.cut();
    topic.feed(0, ones(2..4));
    process.wait_to_say("is unavailable");
    proxy.fix();
    process.wait_to_say("is back");
    process.wait_for("the rest", || job.output().len() == 4);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(4));
}

#[test]
fn a_broker_that_stops_answering_is_no_silent_hang() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(totals().reading(&topic.line_through(&proxy, "")));
    topic.feed(0, ones(0..1));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 1);

    proxy.hold(&[]);
    process.wait_to_say("is unavailable");
    proxy.fix();
    topic.feed(0, ones(1..2));
    process.wait_for("the rest", || job.output().len() == 2);
    process.stop().succeeds();
}

#[test]
fn an_outage_is_not_idleness() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let time = r#"time = { field = "ts", unit = "ms", idle_after = "100ms" }"#;
    let pipeline = probe().reading(&topic.line_through(&proxy, "")).source(time).operator(r#"inputs = ["in", "file"]"#);
    let job =
        Job::new(pipeline.table("sources.file", "path = \"in.jsonl\"\nfollow = true").table("sources.file", time));
    topic.feed(0, ones(0..3));
    job.feed(ones(1000..1001));
    // The job learns of the backlog, and then cannot get it.
    proxy.hold(&["Fetch"]);
    let mut process = job.spawn(&[]);
    process.wait_for("its first fetch", || proxy.is_triggered());
    proxy.cut();
    process.wait_to_say("is unavailable");
    proxy.fix();
    process.wait_for("the output", || job.output().len() == 4);
    process.stop().succeeds().says("0 late");
}

/// A running job that has published the count 1, and has then processed two more records with its broker down.
fn cut_off(job: &Job, topic: &Topic, proxy: &Proxy, delivery: &str) -> Process {
    job.set_pipeline(totals().followed().writing(&topic.line_through(proxy, "")).sink(delivery));
    job.feed(ones(0..1));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.committed() == 1 && topic.messages().len() == 1);
    proxy.cut();
    job.feed(ones(1..3));
    process.wait_to_say("is unavailable");
    process
}

#[test]
fn an_at_least_once_sink_keeps_its_output_until_the_broker_is_back() {
    let (job, topic, proxy) = (Job::empty(), Topic::new(1), Proxy::kafka());
    let mut process = cut_off(&job, &topic, &proxy, AT_LEAST_ONCE);
    assert_eq!(job.committed(), 1, "no checkpoint covers output that the broker has not taken");
    proxy.fix();
    process.wait_to_say("is back");
    process.wait_for("a checkpoint", || job.committed() == 3);
    process.stop().succeeds();
    let mut rows = topic.rows();
    rows.dedup();
    assert_eq!(column(&rows, "count"), counted_to(3));
}

#[test]
fn a_stop_during_an_outage_gives_up_and_loses_nothing() {
    let (job, topic, proxy) = (Job::empty(), Topic::new(1), Proxy::kafka());
    cut_off(&job, &topic, &proxy, "").stop().exits(1);
    proxy.fix();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&topic.rows(), "count"), counted_to(3));
}

#[test]
fn a_stop_during_an_outage_loses_nothing_that_was_sent_at_least_once() {
    let (job, topic, proxy) = (Job::empty(), Topic::new(1), Proxy::kafka());
    cut_off(&job, &topic, &proxy, AT_LEAST_ONCE).stop().exits(1);
    proxy.fix();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&topic.rows(), "count"), counted_to(3));
}

#[test]
fn a_broker_is_waited_for_at_the_start() {
    let (input, output, proxy) = (Topic::new(1), Topic::new(1), Proxy::kafka());
    let job = Job::new(totals().reading(&input.line_through(&proxy, "")).writing(&output.line_through(&proxy, "")));
    input.feed(0, ones(0..3));
    proxy.cut();
    let mut process = job.spawn(UNTIL_IDLE);
    process.wait_to_say("is unavailable");
    proxy.fix();
    process.wait().succeeds();
    assert_eq!(column(&output.rows(), "count"), counted_to(3));
}

#[test]
fn a_broker_that_never_comes_is_named() {
    let proxy = Proxy::kafka();
    proxy.cut();
    let job = Job::new(totals().reading(&Topic::missing().line_through(&proxy, "")));
    job.run(&[]).exits(1).says(&proxy.address);
    assert!(proxy.is_triggered());
}

#[test]
fn a_connection_that_is_lost_while_logging_in_is_no_wrong_password() {
    let proxy = Proxy::kafka();
    let login = r#"properties = { "security.protocol" = "SASL_PLAINTEXT", "sasl.mechanism" = "PLAIN", "sasl.username" = "ada", "sasl.password" = "unheard" }"#;
    let job = Job::new(totals().reading(&Topic::missing().line_through(&proxy, login)));
    proxy.hold(&["SaslHandshake"]);
    let mut process = job.spawn(&[]);
    process.wait_for("the login", || proxy.is_triggered());
    proxy.cut();
    process.wait_to_say("is unavailable");
}

#[test]
fn a_job_whose_source_is_away_still_stops_cleanly() {
    let (topic, proxy) = (Topic::new(1), Proxy::kafka());
    let job = Job::new(totals().reading(&topic.line_through(&proxy, "")).unhurried().witnessed());
    topic.feed(0, ones(0..2));
    let mut process = job.spawn(&[]);
    wait_for_rows(&mut process, 2);
    proxy.cut();
    process.wait_to_say("is unavailable");
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(2));
}
