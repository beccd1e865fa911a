//! Folder sinks in an object store: whole parts, each written once.

use crate::support::*;

fn writing(bucket: &Bucket) -> Pipeline {
    totals().writing(&bucket.line("out/")).unhurried()
}

fn counts(bucket: &Bucket) -> Value {
    column(&bucket.rows("out"), "count")
}

#[test]
fn each_checkpoint_with_output_is_one_part_and_names_sort_in_order() {
    let bucket = Bucket::new();
    let job = bucket.job(writing(&bucket));
    for times in [0..2, 2..2, 2..40, 40..41] {
        job.feed(ones(times));
        job.run(UNTIL_IDLE).succeeds();
    }
    for path in bucket.list("out") {
        let digits = path.strip_prefix("out/part-").and_then(|rest| rest.strip_suffix(".jsonl"));
        assert!(digits.is_some_and(|digits| digits.len() == 20 && digits.parse::<u64>().is_ok()), "{path}");
    }
    assert_eq!(bucket.parts("out").iter().map(|part| parse_rows(part).len()).collect::<Vec<_>>(), [2, 38, 1]);
    assert_eq!(counts(&bucket), counted_to(41));
}

#[test]
fn each_csv_part_has_the_header() {
    let bucket = Bucket::new();
    let job = bucket.job(writing(&bucket).sink(r#"format = "csv""#));
    for record in [at("a", 0), at("b,\n\"c\"", 1)] {
        job.feed([record]);
        job.run(UNTIL_IDLE).succeeds();
    }
    assert!(bucket.list("out").iter().all(|path| path.ends_with(".csv")));
    let cells = |part: &String| {
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(part.as_bytes());
        reader.records().map(|row| row.unwrap().iter().collect::<Value>()).collect::<Value>()
    };
    let header = ["key", "count", "total"];
    assert_eq!(
        bucket.parts("out").iter().map(cells).collect::<Value>(),
        json!([[header, ["a", "1", "1"]], [header, ["b,\n\"c\"", "1", "1"]]])
    );
}

/// Kills the job as it writes its second part, and then runs it to the end.
fn survives_a_kill(break_part: fn(&Proxy, &[&str]), parts_after_kill: usize) {
    let bucket = Bucket::new();
    let proxy = bucket.proxy();
    let job = bucket.job_through(&proxy, writing(&bucket));
    job.feed(ones(0..2));
    job.run(UNTIL_IDLE).succeeds();

    job.feed(ones(2..4));
    break_part(&proxy, &["PUT ", "/out/part-"]);
    let mut process = job.spawn(UNTIL_IDLE);
    process.wait_for("the fault", || proxy.is_triggered() && bucket.parts("out").len() == parts_after_kill);
    process.kill();
    proxy.fix();
    assert_eq!(job.committed(), 4);

    job.feed(ones(4..5));
    job.run(&[]).succeeds();
    assert_eq!(counts(&bucket), counted_to(5));
}

#[test]
fn a_kill_before_a_part_is_written_loses_nothing() {
    survives_a_kill(Proxy::hold, 1);
}

#[test]
fn a_kill_after_a_part_is_written_repeats_nothing() {
    survives_a_kill(Proxy::lose_answers, 2);
}

#[test]
fn a_part_too_large_for_one_request_appears_whole() {
    let bucket = Bucket::new();
    let job = bucket.job(Pipeline::direct().writing(&bucket.line("out/")).unhurried());
    job.feed((0..1200).map(|time| json!({"ts": time, "pad": "x".repeat(10_000)})));
    job.run(&[]).succeeds();
    assert!(bucket.parts("out") == [job.read("in.jsonl")]);
}

#[test]
fn a_job_goes_on_after_a_reader_has_taken_its_parts_away() {
    let bucket = Bucket::new();
    let job = bucket.job(writing(&bucket));
    job.feed(ones(0..2));
    job.run(UNTIL_IDLE).succeeds();
    let taken = bucket.list("out").remove(0);
    bucket.delete(&taken);

    job.feed(ones(2..3));
    job.run(&[]).succeeds();
    assert_eq!(counts(&bucket), json!([3]));
    assert!(bucket.list("out")[0] > taken);
}

#[test]
fn parts_of_an_earlier_job_are_replaced_only_with_fresh_and_yes() {
    let bucket = Bucket::new();
    let (first, second) = (bucket.job(writing(&bucket)), bucket.job(writing(&bucket)));
    for times in [0..2, 2..4] {
        first.feed(ones(times));
        first.run(UNTIL_IDLE).succeeds();
    }
    bucket.put("out/notes.txt", "mine");
    second.feed(ones(0..1));
    second.run(&[]).exits(1).says(&bucket.url("out")).says("--fresh");
    second.run(&["--fresh"]).exits(1).says("--yes");
    assert_eq!(counts(&bucket), counted_to(4));

    second.run(&["--fresh", "--yes"]).succeeds();
    assert_eq!(counts(&bucket), counted_to(1));
    assert_eq!(bucket.get("out/notes.txt").unwrap(), b"mine");
}

#[test]
fn dead_letters_go_to_a_folder_in_the_store() {
    let bucket = Bucket::new();
    let job = bucket.job(totals().dead_letters(&bucket.line("dead/")));
    job.feed([at("a", 1), json!({"k": "a", "ts": 2, "n": "many"})]);
    job.run(&[]).succeeds().says(&bucket.url("dead"));
    assert_eq!(column(&bucket.rows("dead"), "origin.line"), json!([2]));
}

#[test]
fn a_single_object_is_no_sink() {
    let bucket = Bucket::new();
    bucket.job(totals().writing(&bucket.line("out.jsonl"))).tidemill(&["check"]).exits(2).says("`/`");
}
