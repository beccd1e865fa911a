//! Operators on the JavaScript SDK, which `scripts/build-js-operators` builds.

use std::fs;

use tidemill_e2e::*;

use crate::conformance;
use crate::fixtures::*;

fn export(job: &Job) -> Vec<Value> {
    job.tidemill(&["state", "export", "."]).succeeds().rows()
}

#[test]
fn every_conformance_case_holds() {
    conformance::replay_all("probe-js", "2", true);
}

#[test]
fn an_exception_is_a_dead_letter_with_a_stack_in_the_authors_source() {
    let job = Job::new(Pipeline::of("probe-js"));
    job.feed([script("a", 0, json!([{"put": 1}, {"fail": "no good"}])), script("a", 1, json!(["get", "calls"]))]);
    job.run(&["--workers", "1"]).succeeds();
    assert_eq!(column(&job.output(), "read"), json!([[null, 2]]), "the write is undone, and the instance lives on");

    let file = "tests/operators/probe-js/src/operator.js";
    let source = fs::read_to_string(repository().join(file)).unwrap();
    let line = source.lines().position(|line| line.contains("raise(new Error(text))")).unwrap() + 1;
    let error = &job.dead()[0]["error"];
    assert_contains(error, &format!("Error: no good\n    at fail ({file}:{line})\n    at run ({file}:"));
    assert!(!error.as_str().unwrap().contains("guest-sdk"), "{error}");
}

#[test]
fn a_bad_config_refuses_the_pipeline() {
    let job = Job::new(Pipeline::of("running-total-js").operator(r#"config = { feild = "n" }"#));
    job.feed(ones(0..1));
    job.run(&[]).exits(2).says("config: unknown key `feild`; the keys are `field`");
}

#[test]
fn a_total_passes_to_rust_and_back_at_every_width() {
    let job = Job::empty();
    // The numbers are strings, as CSV cells are.
    let amounts = ["5000000000", "9007199254740993", "18446744073709551615", "1", "-18446744073709551615"];
    for (time, (amount, module)) in amounts.iter().zip(["running-total-js", "running-total"].iter().cycle()).enumerate()
    {
        job.set_pipeline(totals().operator(&format!(r#"module = "{module}.wasm""#)));
        job.feed([json!({"k": "a", "ts": time, "n": amount})]);
        job.run(&["--until-idle"]).succeeds();
    }
    let totals = ["5000000000", "9007204254740993", "18455751277964292608", "18455751277964292609", "9007204254740994"];
    let row = |(count, total)| format!("{{\"key\":\"a\",\"count\":{count},\"total\":{total}}}\n");
    assert_eq!(job.read("out.jsonl"), (1..).zip(totals).map(row).collect::<String>());
}

#[test]
fn every_kind_of_state_is_stored_and_migrated_as_in_rust() {
    let writes = json!([
        {"put": {"at": 1_700_000_000_000_i64, "half": 0.5, "tags": ["é", null]}},
        {"append": -5_000_000_000_i64}, {"append": "y"},
        {"map_put": [-300, true]}, {"map_put": [["a\u{0}", 2], "p"]}, {"map_put": [false, 0]},
    ]);
    let [in_js, in_rust] = ["probe-js", "probe"].map(|module| {
        let job = Job::new(Pipeline::of(module));
        job.feed([script("a", 0, writes.clone())]);
        job.run(&["--until-idle"]).succeeds();
        let stored = export(&job);
        let config = r#"config = { versions = { value = 2, list = 2, map = 2 }, migrate = "wrap" }"#;
        job.set_pipeline(Pipeline::of(module).operator(config));
        job.run(&["--until-idle"]).succeeds();
        (stored, export(&job))
    });
    assert_eq!(column(&in_js.1, "value.from"), json!([1, 1, 1, 1, 1, 1]));
    assert_eq!(in_js, in_rust);
}

#[test]
fn a_migration_may_refuse_the_upgrade_or_drop_values() {
    let job = Job::new(Pipeline::of("probe-js"));
    job.feed([script("a", 0, json!([{"put": 1}, {"append": 2}]))]);
    job.run(&["--until-idle"]).succeeds();
    let upgrade = |how: &str| {
        let config = format!(r#"config = {{ versions = {{ value = 2 }}, migrate = "{how}" }}"#);
        job.set_pipeline(Pipeline::of("probe-js").operator(&config));
        job.run(&["--until-idle"])
    };
    upgrade("fail").exits(1).says("the config asked `migrate` to fail");
    upgrade("drop").succeeds();
    assert_eq!(column(&export(&job), "state"), json!(["list"]));
}
