//! `dead-letters list`, `export` and `replay`.

use std::time::Duration;

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

const REPLAY: &[&str] = &["dead-letters", "replay"];
const SUMS_M: &str = r#"config = { field = "m" }"#;

/// `op` sums `n`, and so fails a record that has only `m`. `other` and the sink `copy` take every record.
fn fanned_out() -> Pipeline {
    totals()
        .source("follow = true")
        .table("operators.other", &format!("module = \"running-total.wasm\"\ninputs = [\"in\"]\nkey = \"k\"\n{SUMS_M}"))
        .table("sinks.other", "inputs = [\"other\"]\npath = \"other.jsonl\"")
        .table("sinks.copy", "inputs = [\"in\"]\npath = \"copy.jsonl\"")
}

/// One good record, and then `count` that `op` fails, on ten keys.
fn feed_failures(job: &Job, count: i64) {
    job.feed([json!({"k": "k0", "ts": 0, "n": 1, "m": 1})]);
    for at in 0..count {
        // A success now and then keeps the failures from stopping the job.
        let pause = (at % 5000 == 4999).then(|| json!({"k": "other", "ts": at, "n": 0, "m": 0}));
        job.feed(pause.into_iter().chain([json!({"k": format!("k{}", at % 10), "ts": at, "m": 1})]));
    }
}

fn pending(job: &Job) -> Vec<Value> {
    job.tidemill(&["dead-letters", "export"]).succeeds().never_says("warning").rows()
}

fn replay_from(job: &Job, letters: impl IntoIterator<Item = Value>) -> Outcome {
    job.write("fixed.jsonl", lines(letters));
    job.tidemill(&["dead-letters", "replay", "--from", "fixed.jsonl"])
}

fn with_record(letter: &Value, record: Value) -> Value {
    let mut letter = letter.clone();
    letter["record"] = record;
    letter
}

#[test]
fn a_stopped_job_gives_each_letter_once_to_the_operator_that_failed_it() {
    let job = Job::new(fanned_out());
    feed_failures(&job, 3);
    job.run(UNTIL_IDLE).succeeds().says("3 dead");
    job.feed([json!({"k": "k0", "ts": 9, "m": 1})]);
    let others = [job.read("other.jsonl"), job.read("copy.jsonl")];

    job.set_pipeline(fanned_out().operator(SUMS_M));
    job.tidemill(REPLAY).succeeds().says("is upgraded").says("replayed 3 dead letters");
    job.tidemill(REPLAY).succeeds().says("replayed 0 dead letters");
    assert_eq!(column(&job.output(), "total"), json!([1, 2, 1, 1]));
    assert_eq!([job.read("other.jsonl"), job.read("copy.jsonl")], others);
    assert_eq!((pending(&job).len(), job.dead().len()), (0, 3));

    // The replay has neither read the record that was waiting, nor lost its place.
    job.run(UNTIL_IDLE).succeeds().says("1 in");
    assert_eq!(column(&job.output(), "total"), json!([1, 2, 1, 1, 3]));
}

#[test]
fn kills_of_the_command_and_of_the_job_repeat_and_lose_nothing() {
    const LETTERS: i64 = 22_000;
    let mut random = seeded();
    for is_running in [false, true] {
        let job = Job::new(fanned_out());
        feed_failures(&job, LETTERS);
        job.run(UNTIL_IDLE).succeeds();
        job.set_pipeline(fanned_out().operator(SUMS_M));
        job.run(UNTIL_IDLE).succeeds();
        let before = job.output().len();
        let mut interrupted = 0;
        for _ in 0..3 {
            let running = is_running.then(|| job.spawn(&[]));
            if is_running {
                wait_for("the job", || job.tidemill(&["status", "--json"]).stdout.contains(r#""phase":"running""#));
            }
            let written = job.read("out.jsonl").len();
            let mut command = Process::spawn(job.command(REPLAY));
            wait_for("some output", || job.read("out.jsonl").len() > written || !command.is_running());
            std::thread::sleep(Duration::from_millis(random.u64(..30)));
            running.into_iter().for_each(Process::kill);
            drop(command);
            interrupted += usize::from(job.output().len() < before + LETTERS as usize);
        }
        assert!(interrupted > 0, "every replay ended before its kill");
        job.tidemill(REPLAY).succeeds();
        let rows = job.output();
        assert_eq!(rows.len(), before + LETTERS as usize);
        let last = rows.iter().rfind(|row| row["key"] == "k9").unwrap();
        assert_eq!(last["total"], json!(LETTERS / 10));
    }
}

#[test]
fn a_letter_that_fails_again_stays_pending_and_can_still_be_corrected() {
    let job = Job::new(fanned_out().table("limits", "failures = 150"));
    feed_failures(&job, 120);
    let mut process = job.spawn(&[]);
    process.wait_for("the letters", || job.dead().len() == 120);
    let copy = pending(&job);
    for _ in 0..2 {
        job.tidemill(REPLAY).succeeds().says("120 failed again").says("in.jsonl, line 2");
    }
    assert_eq!(column(&pending(&job), "replay.id"), column(&copy, "replay.id"));

    let fixed = [with_record(&copy[1], json!({"k": "k0", "ts": 1, "n": 10}))];
    replay_from(&job, fixed.clone()).succeeds().says("replayed 1 dead letter");
    replay_from(&job, fixed).succeeds().says("replayed 0").says("1 in the file had been replayed");
    assert_eq!((column(&job.output(), "total"), pending(&job).len()), (json!([1, 11]), 119));
    process.stop().succeeds();
}

#[test]
fn a_corrected_line_goes_through_its_source_to_every_reader_even_in_a_finished_job() {
    let job = Job::new(fanned_out().source("follow = false"));
    job.write(
        "in.jsonl",
        b"{\"k\":\"a\",\"ts\":1,\"n\":1,\"m\":1}\n{\"k\":\"Zo\xeb\",\"ts\":2,\"n\":2\n{\"k\":\"a\",\"n\":4}\n",
    );
    job.run(&[]).succeeds().says("2 dead");
    let letters = pending(&job);
    let fixed = [
        with_record(&letters[0], json!(r#"{"k":"a","ts":2,"n":2,"m":1}"#)),
        with_record(&letters[1], json!({"k": "a", "ts": 3, "n": 4})),
    ];
    // As `jq` prints them, and as a Windows editor saves them.
    let pretty = fixed.iter().map(|letter| format!("{letter:#}\n").replace('\n', "\r\n")).collect::<String>();
    job.write("my [1].json", format!("\u{feff}{pretty}"));
    job.tidemill(&["dead-letters", "replay", "--from", "my [1].json"]).succeeds().says("replayed 2");
    assert_eq!((column(&job.output(), "total"), job.rows("copy.jsonl").len()), (json!([1, 3, 7]), 3));
    let next = pending(&job);
    assert_eq!((column(&next, "operator"), column(&next, "origin.line")), (json!(["other"]), json!([3])));
    job.run(&[]).succeeds().says("already finished");
}

#[test]
fn a_file_with_a_mistake_replays_nothing() {
    let job = Job::new(fanned_out());
    feed_failures(&job, 2);
    job.run(UNTIL_IDLE).succeeds();
    let good = with_record(&pending(&job)[0], json!({"k": "k0", "ts": 1, "n": 10}));
    let mut unknown = good.clone();
    unknown["replay"]["id"] = json!("test/3");
    let mut stale = good.clone();
    stale["origin"]["line"] = json!(9);
    for (bad, words) in [
        (stale, "from in.jsonl, line 9"),
        (json!({"k": "k0", "n": 1}), "is not a dead letter"),
        (unknown, "has no dead letter test/3"),
    ] {
        replay_from(&job, [good.clone(), bad]).exits(1).says("line 2").says(words);
    }
    job.tidemill(&["dead-letters", "replay", "--from", "nowhere.jsonl"]).exits(1).says("nowhere.jsonl");
    assert_eq!(job.output().len(), 1);
}

#[test]
fn a_record_keeps_its_input_key_and_time_between_operators() {
    let second =
        "module = \"probe.wasm\"\ninputs = [\"in\", \"op.side\"]\nkey = { in = \"k\", \"op.side\" = \"@key\" }";
    let pipeline = |on_record: &str| {
        probe()
            .table("operators.next", &format!("{second}\nconfig = {{ on_record = [{on_record}] }}"))
            .sink(r#"inputs = ["next"]"#)
    };
    let job = Job::new(pipeline(r#"{ fail = "not yet" }"#));
    job.feed([script("a", 5, json!([{"emit": {"to": "side", "key": "b", "time": 70, "value": {"id": 7}}}]))]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    job.set_pipeline(pipeline(""));
    job.tidemill(REPLAY).succeeds();
    let report = job.output().into_iter().find(|row| row["id"] == 7).unwrap();
    assert_eq!([&report["key"], &report["time"], &report["input"]], [&json!("b"), &json!(70), &json!(1)]);
}

#[test]
fn a_failed_timer_fires_again_for_its_key() {
    let pipeline = |on_timer: &str| probe().operator(&format!("config = {{ on_timer = [{on_timer}] }}"));
    let job = Job::new(pipeline(r#"{ fail = "not yet" }"#));
    let set = |key: &str| script(key, 0, json!([{"put": key}, {"set": {"at": 10}}, "quiet"]));
    job.feed(["a", "b", "c"].map(set).into_iter().chain([script("z", 50, json!(["quiet"]))]));
    job.run(UNTIL_IDLE).succeeds().says("3 dead");
    job.tidemill(REPLAY).succeeds().says("3 failed again");
    job.set_pipeline(pipeline(r#""get""#));
    job.tidemill(&[REPLAY, &["--workers", "3"]].concat()).succeeds().says("replayed 3");
    let rows = job.output();
    assert_eq!([column(&rows, "key"), column(&rows, "time")], [json!(["a", "b", "c"]), json!([10, 10, 10])]);
    assert_eq!(column(&rows, "read"), json!([["a"], ["b"], ["c"]]));
    assert_eq!(pending(&job).len(), 0);
}

#[test]
fn a_late_record_waits_until_something_reads_the_late_output() {
    let pipeline = probe().operator(r#"order = "event-time""#);
    let job = Job::new(&pipeline);
    job.feed([script("a", 100, json!([])), script("a", 5, json!([]))]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    job.tidemill(REPLAY).succeeds().says("replayed 0").says("1 left, since it is late");
    job.set_pipeline(pipeline.keeping("late"));
    job.tidemill(REPLAY).succeeds().says("replayed 1");
    assert_eq!(column(&job.rows("late.jsonl"), "ts"), json!([5]));
}

#[test]
fn a_finished_job_takes_no_letter_whose_windows_have_closed() {
    let job = Job::new(probe());
    job.feed([script("a", 1, json!([])), script("a", 2, json!([{"fail": "no"}]))]);
    job.run(&[]).succeeds();
    job.tidemill(REPLAY).succeeds().says("1 left, since the job has finished");
}

#[test]
fn a_query_takes_back_the_records_of_its_table_but_not_its_own_rows() {
    let pipeline = |sql: &str| Pipeline::query(sql).source("path = \"in.jsonl\"\nfollow = true");
    let job = Job::new(pipeline("SELECT k, CAST(n AS BIGINT) AS n FROM `in`"));
    job.feed([json!({"k": "a", "n": "1"}), json!({"k": "b", "n": "2x"})]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    let divided = "SELECT k, 6 / (sum(CAST(replace(n, 'x', '') AS BIGINT)) - 3) AS n FROM `in` GROUP BY k";
    job.set_pipeline(pipeline(divided).sink("path = \"changes.jsonl\"\nformat = \"debezium-json\""));
    job.tidemill(REPLAY).succeeds().says("replayed 1").never_says("failed");
    assert_eq!(column(&job.rows("changes.jsonl"), "after.k"), json!(["b"]));
    job.feed([json!({"k": "b", "n": "1"})]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    job.tidemill(REPLAY).succeeds().says("1 left, since it holds a row");
}

#[test]
fn a_sink_takes_back_only_what_it_could_not_write() {
    let pipeline =
        Pipeline::direct().source("follow = true").table("sinks.table", "inputs = [\"in\"]\npath = \"table.csv\"");
    let job = Job::new(&pipeline);
    job.feed([json!({"ts": 1}), json!({"ts": 2, "extra": 1})]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    replay_from(&job, [with_record(&pending(&job)[0], json!({"ts": 2}))]).succeeds().says("replayed 1");
    assert_eq!((job.read("table.csv").lines().collect::<Vec<_>>(), job.output().len()), (vec!["ts", "1", "2"], 2));
}

#[test]
fn letters_are_read_back_from_a_folder() {
    let pipeline = fanned_out().table("errors", r#"path = "dead [1]/""#);
    let job = Job::new(&pipeline);
    feed_failures(&job, 2);
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(REPLAY).succeeds().says("2 failed again");
    job.set_pipeline(pipeline.operator(SUMS_M));
    job.tidemill(REPLAY).succeeds().says("replayed 2");
    job.tidemill(REPLAY).succeeds().says("replayed 0");
    assert_eq!(column(&job.output(), "total"), json!([1, 2, 1]));
}

#[test]
fn letters_with_no_id_are_replayed_once_when_they_are_given() {
    let pipeline = fanned_out().table("errors", r#"path = "dead.csv""#);
    let job = Job::new(&pipeline);
    feed_failures(&job, 2);
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(REPLAY).succeeds().says("2 left, since it was written with no `replay` field");
    replay_from(&job, pending(&job)).succeeds().says("2 failed again");
    job.set_pipeline(pipeline.operator(SUMS_M));
    let letters = pending(&job);
    replay_from(&job, letters.clone()).succeeds().says("replayed 2");
    replay_from(&job, letters).succeeds().says("replayed 0");
    assert_eq!((column(&job.output(), "total"), pending(&job).len()), (json!([1, 2, 1]), 0));
}

#[test]
fn a_letter_goes_to_no_other_input_than_its_own() {
    let both = fanned_out().operator(r#"inputs = ["in", "more"]"#).table("sources.more", r#"path = "more.jsonl""#);
    let job = Job::new(&both);
    feed_failures(&job, 0);
    job.feed_to("more.jsonl", [json!({"k": "k0", "m": 1})]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    job.set_pipeline(both.operator(r#"inputs = ["in"]"#).operator(SUMS_M));
    job.tidemill(REPLAY).succeeds().says("1 left, since it is not clear which input");
}

#[test]
fn going_back_to_a_savepoint_forgets_the_letters_whose_records_are_read_again() {
    let job = Job::new(fanned_out());
    feed_failures(&job, 1);
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    job.feed([json!({"k": "k0", "ts": 9, "m": 1})]);
    job.run(UNTIL_IDLE).succeeds().says("1 dead");
    job.set_pipeline(fanned_out().operator(SUMS_M));
    job.run(&["--until-idle", "--from-savepoint", "saved", "--rewind"]).succeeds();
    job.tidemill(REPLAY).succeeds().says("replayed 1 dead letter");
    assert_eq!(column(&job.output(), "total"), json!([1, 2, 3]));
}

#[test]
fn the_list_groups_by_stage_and_cause() {
    let job = Job::new(totals());
    job.tidemill(&["dead-letters", "list"]).exits(1).says("no checkpoint yet");
    job.feed([json!({"k": "a", "ts": 1, "n": 1}), json!({"k": "a", "n": 1})]);
    job.feed(["x", "y\u{1b}[2J", "z"].map(|n| json!({"k": "a", "ts": 1, "n": n})));
    job.feed([json!({"k": null, "ts": 1, "n": 1})]);
    job.run(&[]).succeeds();
    let groups = job.tidemill(&["dead-letters", "list", "--json"]).succeeds().says("5 dead letters").rows();
    assert_eq!(column(&groups, "count"), json!([3, 1, 1]));
    assert_eq!(column(&groups, "operator"), json!(["op", null, "op"]));
    assert_eq!(column(&groups, "example.origin.line"), json!([3, 2, 6]));
}
