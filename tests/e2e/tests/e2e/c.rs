//! The C example, which uses the WIT with no SDK. `scripts/build-c-operators` builds it.

use tidemill_e2e::*;

use crate::fixtures::*;

fn bursts(gap_ms: i64) -> Pipeline {
    Pipeline::of("bursts-c").operator(&format!("config = {{ gap_ms = {gap_ms} }}"))
}

#[test]
fn bursts_are_counted_in_either_order_and_across_a_restart() {
    let odd = "é\"\\\n";
    for order in ["arrival", "event-time"] {
        let source = r#"time = { field = "ts", unit = "ms", max_delay = "5ms" }"#;
        let job = Job::new(bursts(10).source(source).operator(&format!("order = \"{order}\"")));
        job.feed([at(odd, -7), at("a", 0), at("a", 9)]);
        job.run(&["--until-idle"]).succeeds();
        job.feed([at("a", 6), at("a", 40)]);
        job.run(&[]).succeeds().says(" 0 dead");
        let burst = |key, count, last| json!({"key": key, "count": count, "last": last});
        assert_eq!(job.output(), [burst(odd, 1, -7), burst("a", 3, 9), burst("a", 1, 40)], "{order}");
    }
}

#[test]
fn its_state_is_shown_by_tools_and_survives_an_upgrade() {
    let job = Job::new(bursts(10));
    job.feed(ones(0..2));
    job.run(&["--until-idle"]).succeeds();
    let entries = job.tidemill(&["state", "export", "."]).succeeds().rows();
    assert_eq!(entries.iter().find(|entry| entry["state"] == "count").unwrap()["value"], 2);

    job.write("bad.jsonl", lines([json!({"operator": "op", "state": "count", "key": "a", "value": "two"})]));
    job.tidemill(&["state", "import", ".", "bad.jsonl"]).exits(1).says("not a JSON integer");

    job.set_pipeline(bursts(100));
    job.feed([at("a", 50)]);
    job.run(&[]).succeeds();
    assert_eq!(job.output(), [json!({"key": "a", "count": 3, "last": 50})]);
}

#[test]
fn a_bad_config_refuses_the_pipeline() {
    for config in ["{}", "{ gap_ms = 0 }", "{ gap_ms = \"1s\" }", "{ gap_ms = 1, other = 2 }"] {
        let job = Job::new(Pipeline::of("bursts-c").operator(&format!("config = {config}")));
        job.feed(ones(0..1));
        job.run(&[]).exits(2).says("config = { gap_ms = 2000 }");
    }
}

#[test]
fn it_frees_what_the_host_gives_it() {
    // Keys of 40 MB in all pass through batches and timers.
    let job = Job::new(bursts(1).operator(r#"limits = { memory = "16MiB" }"#));
    let key = "k".repeat(4000);
    job.feed((0..10_000).map(|index| at(&key, index * 10)));
    job.run(&["--workers", "1"]).succeeds().says("10,000 out").says(" 0 dead").never_says("WARN");
}
