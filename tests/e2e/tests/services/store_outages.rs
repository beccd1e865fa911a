//! While an object store is down, checkpoints fail but the job keeps running.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::support::*;

/// Also writes `early.jsonl`, at least once.
fn remote(bucket: &Bucket) -> Pipeline {
    let pipeline = totals().followed().table("checkpoints", &bucket.checkpoints());
    pipeline.table("sinks.early", "inputs = [\"op\"]\npath = \"early.jsonl\"").table("sinks.early", AT_LEAST_ONCE)
}

/// Returns once the job has published the counts 1 and 2.
fn start(job: &Job) -> Process {
    job.feed(ones(0..2));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 2);
    process
}

#[test]
fn a_job_rides_out_a_store_that_is_killed_and_started_again() {
    let mut server = Server::s3();
    let bucket = Bucket::on(&server);
    let job = bucket.job(remote(&bucket));
    let mut process = start(&job);

    server.kill();
    job.feed(ones(2..4));
    process.wait_to_say("is unavailable");
    job.feed(ones(4..6));
    process.wait_for("the output that needs no checkpoint", || job.rows("early.jsonl").len() == 6);
    assert_eq!(job.output().len(), 2);

    server.start();
    process.wait_to_say("is back");
    process.wait_for("the rest", || job.output().len() == 6);
    process.stop().succeeds().never_says(&bucket.secret);
    assert_eq!(column(&job.output(), "count"), counted_to(6));
    assert_eq!(bucket.committed(), 6);
}

#[test]
fn status_names_an_outage_and_the_checkpoint_that_it_holds_up() {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, remote(&bucket));
    let mut process = start(&job);
    let kinds =
        || column(job.tidemill(&["status", "--json"]).succeeds().rows()[0]["findings"].as_array().unwrap(), "kind");

    proxy.cut();
    job.feed(ones(2..4));
    process.wait_for("the findings", || kinds() == json!(["outage", "slow-checkpoints"]));
    let text = job.tidemill(&["status"]).succeeds().stdout;
    assert!(text.contains(&bucket.url("checkpoints")) && !text.contains(&bucket.secret), "{text}");
    proxy.fix();
    process.wait_for("the outage to end", || kinds()[0] != "outage");
}

#[test]
fn output_that_cannot_be_checkpointed_holds_the_job_back() {
    const RECORDS: usize = 300_000;
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, remote(&bucket));
    job.feed(ones(0..1));
    let mut process = job.spawn(&["--memory", "16MiB"]);
    process.wait_for("the output", || job.output().len() == 1);
    let written = |file| job.read(file).lines().count();

    proxy.cut();
    job.feed(ones(1..RECORDS as i64));
    process.wait_to_say("is unavailable");
    // The job is free to read between two retries. If it reads nothing in that time, backpressure has stopped it.
    let mut before = 0;
    while std::mem::replace(&mut before, written("early.jsonl")) != before {
        proxy.cut();
        process.wait_for("another try", || proxy.is_triggered());
    }
    assert!(before < RECORDS / 2, "{before} results are held in a budget that has no room for them");

    proxy.fix();
    process.wait_for("the rest", || bucket.committed() == RECORDS as u64);
    process.stop().succeeds();
    assert_eq!(written("out.jsonl"), RECORDS);
}

#[test]
fn a_manifest_whose_answer_is_lost_is_not_taken_for_a_rivals() {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, remote(&bucket));
    let mut process = start(&job);

    proxy.lose_answers(&["PUT ", "/manifests/"]);
    let last = bucket.checkpoint().unwrap().id();
    job.feed(ones(2..4));
    process.wait_for("the manifest", || {
        proxy.is_triggered() && bucket.checkpoint().is_some_and(|found| found.id() > last || found.read() > 2)
    });
    proxy.fix();
    process.wait_for("the rest", || job.output().len() == 4);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(4));
}

#[test]
fn a_stop_during_an_outage_gives_up_and_loses_nothing() {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, remote(&bucket));
    let mut process = start(&job);
    proxy.cut();
    job.feed(ones(2..4));
    process.wait_to_say("is unavailable");
    process.stop().exits(1);

    proxy.fix();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(4));
}

#[test]
fn a_folder_sink_waits_for_its_store() {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, totals().followed().writing(&bucket.line("out/")));
    job.feed(ones(0..2));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || bucket.rows("out").len() == 2);

    proxy.cut();
    job.feed(ones(2..4));
    process.wait_to_say("is unavailable");
    proxy.fix();
    process.wait_to_say("is back");
    process.wait_for("the rest", || bucket.rows("out").len() >= 4);
    process.stop().succeeds();
    assert_eq!(column(&bucket.rows("out"), "count"), counted_to(4));
}

#[test]
fn a_followed_source_waits_for_its_store() {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, totals().reading(&bucket.line("in/")).untimed().followed());
    bucket.put("in/a.jsonl", lines(ones(0..2)));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 2);

    proxy.cut();
    process.wait_to_say("is unavailable");
    proxy.fix();
    process.wait_to_say("is back");

    // It has listed the new object, and loses the store as it reads it.
    proxy.hold(&["GET ", "/in/b.jsonl"]);
    bucket.put("in/b.jsonl", lines(ones(2..4)));
    process.wait_for("the read", || proxy.is_triggered());
    proxy.cut();
    wait_for("a second warning", || process.stderr().rfind("is unavailable") > process.stderr().rfind("is back"));
    proxy.fix();
    process.wait_for("the rest", || job.output().len() == 4);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(4));
}

#[test]
fn a_store_is_not_waited_for_at_the_start() {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    proxy.cut();
    let job = bucket.job_through(&proxy, remote(&bucket));
    job.feed(ones(0..1));
    job.run(&[]).exits(1).says(&bucket.url("checkpoints"));
    assert!(proxy.is_triggered());
}

const SESSION_TOKEN: &str = "a-session-token";

/// Forwards requests to the store until `is_expired` is set, and then answers them as Amazon S3 answers
/// an expired session token. MinIO's shortest session is too long to wait for.
fn expiring_front(store: &str, is_expired: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let store = store.to_owned();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, is_expired) = (TcpStream::connect(&store).unwrap(), is_expired.clone());
            let (mut answers, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut answers, &mut back));
            thread::spawn(move || pass_until_expired(client, server, &is_expired));
        }
    });
    address
}

fn pass_until_expired(mut client: TcpStream, mut server: TcpStream, is_expired: &AtomicBool) -> io::Result<u64> {
    let mut chunk = vec![0; 64 << 10];
    loop {
        match client.read(&mut chunk)? {
            0 => return Ok(0),
            _ if is_expired.load(SeqCst) => break,
            length => server.write_all(&chunk[..length])?,
        }
    }
    let body = format!("<Error><Code>ExpiredToken</Code><Token-0>{SESSION_TOKEN}</Token-0></Error>");
    write!(client, "HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
    io::copy(&mut client, &mut io::sink())
}

#[test]
fn an_expired_session_token_stops_the_job_and_loses_nothing() {
    for uses_store in ["for checkpoints", "for output", "for input"] {
        let bucket = Bucket::new();
        let pipeline = match uses_store {
            "for checkpoints" => remote(&bucket),
            "for output" => totals().followed().writing(&bucket.line("out/")),
            _ => totals().reading(&bucket.line("in/")).untimed().followed(),
        };
        let is_expired = Arc::new(AtomicBool::new(false));
        let job = bucket.job_at(&expiring_front(bucket.address(), is_expired.clone()), pipeline);
        let counts = || column(&[job.output(), bucket.rows("out")].concat(), "count");
        let feed = |name, records: Vec<Value>| {
            bucket.put(name, lines(records.clone()));
            job.feed(records);
        };
        feed("in/a.jsonl", ones(0..2).collect());
        let mut process = job.spawn(&[]);
        process.wait_for("the output", || counts() == counted_to(2));

        is_expired.store(true, SeqCst);
        feed("in/b.jsonl", ones(2..4).collect());
        let stopped = process.wait().exits(1).says("s3://tidemill/").says("AWS_SESSION_TOKEN");
        stopped.never_says("is unavailable").never_says(SESSION_TOKEN);
        job.run(UNTIL_IDLE).exits(1).says("the session token has expired");

        is_expired.store(false, SeqCst);
        job.run(UNTIL_IDLE).succeeds();
        assert_eq!(counts(), counted_to(4), "{uses_store}");
    }
}
