//! One bad record costs one record; a configuration that fails them all stops the job.

use tidemill_e2e::*;

use crate::fixtures::*;

#[test]
fn each_bad_line_is_a_dead_letter_with_its_place_and_cause() {
    let bad: [(&[u8], &str); 8] = [
        (b"{\"k\": \"a\", \"ts\":", "not JSON"),
        (b"{\"k\": \"caf\xe9\", \"ts\": 1, \"n\": 1}", "not UTF-8"),
        (b"[1, 2]", "is an array"),
        (b"{\"k\": \"a\", \"n\": 1}", "time field `ts` is missing"),
        (b"{\"ts\": 1, \"n\": 1}", "key field `k` is missing"),
        (b"{\"k\": null, \"ts\": 1, \"n\": 1}", "key field `k` is null"),
        (b"{\"k\": {}, \"ts\": 1, \"n\": 1}", "not text or a number"),
        (b"{\"k\": \"a\", \"ts\": 1, \"n\": \"many\"}", "many"),
    ];
    let job = Job::new(totals());
    for (line, _) in bad {
        job.append("in.jsonl", [line, b"\n"].concat());
        job.feed([at("a", 1)]);
    }
    job.run(&[]).succeeds().says("16 in, 8 out, 0 late, 8 dead").says("dead letters: dead.jsonl");

    assert_eq!(column(&job.output(), "total"), counted_to(8));
    let dead = job.dead();
    for (index, (_, cause)) in bad.into_iter().enumerate() {
        assert_eq!(dead[index]["origin"], json!({"file": "in.jsonl", "line": 2 * index + 1}));
        assert_contains(&dead[index]["error"], cause);
    }
    assert_eq!((&dead[0]["source"], &dead[0]["record"]), (&json!("in"), &json!("{\"k\": \"a\", \"ts\":")));
    assert_contains(&dead[1]["record_escaped"], r"caf\xe9");
    assert_eq!((&dead[7]["operator"], &dead[7]["record"]), (&json!("op"), &json!({"k": "a", "ts": 1, "n": "many"})));
}

#[test]
fn dead_letters_default_to_the_jobs_own_folder() {
    let job = Job::new(totals().without("errors", "path"));
    job.feed([at("a", 0), json!({"ts": 1})]);
    job.run(&[]).succeeds().says(".tidemill/test/dead-letters.jsonl");
    assert_eq!(column(&job.rows(".tidemill/test/dead-letters.jsonl"), "origin.line"), json!([2]));
}

#[test]
fn a_failure_downstream_names_the_source_line() {
    let second = "module = \"probe.wasm\"\ninputs = [\"op\"]\nkey = \"k\"";
    let job = Job::new(probe().table("operators.second", second).sink(r#"inputs = ["second"]"#));
    let forward = |commands| script("a", 0, json!(["quiet", {"emit": {"value": {"k": "b", "do": commands}}}]));
    job.feed([forward(json!([])), forward(json!([{"fail": "no good"}]))]);
    job.run(&[]).succeeds().says("1 out, 0 late, 1 dead");
    assert_eq!((&job.dead()[0]["operator"], &job.dead()[0]["origin"]["line"]), (&json!("second"), &json!(2)));
}

#[test]
fn a_failed_timer_is_named_by_name_key_and_time() {
    let job = Job::new(probe());
    job.feed([script("a", 0, json!([{"set": {"timer": "b", "at": 5, "then": [{"fail": "no good"}]}}]))]);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.dead(), "origin"), json!([{"operator": "op", "timer": "b", "key": "a", "time": 5}]));
}

#[test]
fn the_stop_policy_commits_all_before_the_bad_record_and_resumes_at_it() {
    let job = Job::new(totals().table("errors", r#"policy = "stop""#));
    job.feed(ones(0..500).chain([json!({"k": "a", "ts": 500, "n": "many"})]).chain(ones(501..1000)));
    for workers in ["3", "1"] {
        job.run(&["--workers", workers]).exits(1).says("in.jsonl, line 501").says("many");
        assert_eq!(column(&job.output(), "count"), counted_to(500));
        assert_eq!(job.read("dead.jsonl"), "");
    }

    job.write("in.jsonl", lines(ones(0..1000)));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(1000));
}

#[test]
fn a_set_up_that_fails_the_first_hundred_records_commits_none() {
    for (wrong, cause) in [
        (totals().source(r#"time = { field = "when" }"#), "time field `when` is missing"),
        (totals().operator(r#"key = "user""#), "key field `user` is missing"),
        (totals().operator(r#"config = { field = "amount" }"#), "amount"),
    ] {
        let job = Job::new(wrong);
        job.feed(ones(0..300));
        job.run(&[]).exits(1).says("first 100 records").says(cause);
        assert_eq!((job.committed(), job.read("dead.jsonl")), (0, String::new()));

        job.set_pipeline(totals());
        job.run(&[]).succeeds();
        assert_eq!(column(&job.output(), "count"), counted_to(300));
    }
}

#[test]
fn a_set_up_that_fails_all_of_a_short_input_stops_too() {
    let job = Job::new(totals().operator(r#"key = "user""#));
    job.feed(ones(0..3));
    job.run(&[]).exits(1).says("each of its 3 records").says("the record has `k`, `n`, `ts`");
    assert_eq!(job.committed(), 0);
}

#[test]
fn one_good_record_in_the_first_hundred_proves_the_set_up() {
    let job = Job::new(totals());
    let keyless = |count| std::iter::repeat_n(json!({"ts": 0}), count);
    job.feed(keyless(99).chain(ones(0..1)).chain(keyless(150)));
    job.run(&["--until-idle"]).succeeds().says("1 out, 0 late, 249 dead");

    job.feed(keyless(150));
    job.run(&[]).succeeds();
    assert_eq!(job.dead().len(), 399);
}
