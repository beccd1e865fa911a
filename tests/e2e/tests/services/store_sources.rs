//! Objects as a source's files.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::*;

fn copying(bucket: &Bucket, path: &str) -> Pipeline {
    Pipeline::direct().reading(&bucket.line(path))
}

fn times(job: &Job) -> Value {
    column(&job.output(), "ts")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_objects_name_gives_its_format_and_compression() {
    let bucket = Bucket::new();
    bucket.put("in.csv.gz", gzip("k;ts\r\n\"a;b\";1\r\n"));
    bucket.put("in.jsonl.zst", zstd::encode_all(lines(ones(0..1)).as_bytes(), 1).unwrap());
    for (path, expected) in [("in.csv.gz", json!({"k": "a;b", "ts": "1"})), ("in.jsonl.zst", at("a", 0))] {
        let job = bucket.job(copying(&bucket, path));
        job.run(&[]).succeeds().says("finished");
        assert_eq!(job.output(), [expected]);
    }
}

#[test]
fn a_glob_or_a_prefix_reads_what_it_covers_merged_by_time() {
    let bucket = Bucket::new();
    bucket.put("in/a.jsonl", lines([at("a", 1), at("a", 4)]));
    bucket.put("in/b é+%20=.jsonl", lines([at("a", 2)]));
    bucket.put("in/c.ndjson", lines([at("a", 3)]));
    bucket.put("in/empty.jsonl", "");
    bucket.put("input/d.jsonl", lines([at("a", 5)]));
    for (path, expected) in
        [("in/*.jsonl", json!([1, 2, 4])), ("in/", json!([1, 2, 3, 4])), ("in/b é+%20=.jsonl", json!([2]))]
    {
        let job = bucket.job(copying(&bucket, path));
        job.run(&[]).succeeds();
        assert_eq!(times(&job), expected, "{path}");
    }
}

#[test]
fn a_dead_letter_names_the_object_and_the_line() {
    let bucket = Bucket::new();
    bucket.put("in/a.jsonl", lines(ones(0..2)) + "torn\n");
    let job = bucket.job(copying(&bucket, "in/"));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.dead(), "origin"), json!([{"file": bucket.url("in/a.jsonl"), "line": 3}]));
}

#[test]
fn follow_reads_new_objects_once_whatever_their_names() {
    let bucket = Bucket::new();
    let job = bucket.job(copying(&bucket, "in/").untimed().followed());
    // An object is whole, so its last line needs no break.
    bucket.put("in/m.jsonl", at("a", 0).to_string());
    let mut process = job.spawn(&[]);
    process.wait_for("the first object", || job.output().len() == 1);
    bucket.put("in/a.jsonl", lines(ones(1..3)));
    process.wait_for("the second object", || job.output().len() == 3);
    process.kill();

    bucket.put("in/b.jsonl", lines(ones(3..4)));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([0, 1, 2, 3]));
}

#[test]
fn a_job_resumes_in_the_middle_of_an_object() {
    let bucket = Bucket::new();
    let rows = (0..20_000).map(|time| format!("a,{time},{}\n", if time == 15_000 { "many" } else { "1" }));
    let text: String = ["k,ts,n\n".into()].into_iter().chain(rows).collect();
    for (path, bytes) in [("in.csv.gz", gzip(&text)), ("in.csv", text.into_bytes())] {
        bucket.put(path, bytes);
        let pipeline = totals().reading(&bucket.line(path));
        let job = bucket.job(pipeline.clone().table("errors", r#"policy = "stop""#));
        job.run(&[]).exits(1).says("many");
        assert_eq!(job.committed(), 15_000);

        job.set_pipeline(pipeline);
        job.run(&[]).succeeds();
        assert!(column(&job.output(), "count") == counted_to(19_999));
        assert_eq!(column(&job.dead(), "origin.line"), json!([15_002]));
    }
}

#[test]
fn an_object_that_was_replaced_under_a_position_stops_the_job() {
    let bucket = Bucket::new();
    let job = bucket.job(copying(&bucket, "in.jsonl"));
    bucket.put("in.jsonl", lines(ones(0..3)));
    job.run(UNTIL_IDLE).succeeds();
    bucket.put("in.jsonl", lines(ones(3..9)));
    job.run(UNTIL_IDLE).exits(1).says(&bucket.url("in.jsonl"));
    assert_eq!(times(&job), json!([0, 1, 2]));
}

#[test]
fn a_path_that_matches_no_object_is_named() {
    let bucket = Bucket::new();
    for path in ["in.jsonl", "in/*.jsonl"] {
        let outcome = bucket.job(copying(&bucket, path)).run(&[]).says(&bucket.url(path));
        assert!(!outcome.status.success());
    }
}

#[test]
fn what_spark_keeps_for_itself_under_a_prefix_is_passed_over() {
    let bucket = Bucket::new();
    let job = bucket.job(copying(&bucket, "in/"));
    bucket.put("in/_temporary/0/part-0.jsonl", lines(ones(0..1)));
    bucket.put("in/_2024.jsonl", lines(ones(1..2)));
    job.run(UNTIL_IDLE).succeeds();
    bucket.delete("in/_temporary/0/part-0.jsonl");
    bucket.put("in/part-0.jsonl", lines(ones(0..1)));
    bucket.put("in/_SUCCESS", "{}");
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(times(&job), json!([1, 0]));
}

#[test]
fn finished_objects_are_not_opened_again_and_are_forgotten_once_they_go() {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, copying(&bucket, "in/").followed());
    (0..3).for_each(|time| bucket.put(&format!("in/{time}.jsonl.gz"), gzip(&lines(ones(time..time + 1)))));
    let opened = || proxy.take_requests().iter().filter(|request| request.contains(".jsonl.gz")).count();
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(opened(), 3);

    bucket.delete("in/0.jsonl.gz");
    let mut process = job.spawn(&[]);
    process.wait_to_say("resuming");
    bucket.delete("in/1.jsonl.gz");
    let partitions = || job.checkpoint().unwrap().manifest["snapshot"]["partitions"].as_array().unwrap().len();
    process.wait_for("both to be forgotten", || partitions() == 1);
    assert_eq!((opened(), times(&job)), (0, json!([0, 1, 2])));
}

#[test]
fn a_followed_object_that_is_replaced_is_read_on_if_it_only_grew_and_else_stops_the_job() {
    let bucket = Bucket::new();
    let job = bucket.job(copying(&bucket, "export.jsonl").followed());
    bucket.put("export.jsonl", lines(ones(0..2)));
    let mut process = job.spawn(&[]);
    process.wait_for("the first version", || job.output().len() == 2);
    bucket.put("export.jsonl", lines(ones(0..3)));
    process.wait_for("the second version", || job.output().len() == 3);
    bucket.put("export.jsonl", lines([at("a", 0), at("b", 1), at("a", 2)]));
    process.wait().exits(1).says("has been replaced");
    assert_eq!(times(&job), json!([0, 1, 2]));
}
