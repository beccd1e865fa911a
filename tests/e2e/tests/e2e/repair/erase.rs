//! `state erase`.

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

/// These have no repeats, so that compression leaves them as they are. The key sorts last, so RocksDB's MANIFEST has it.
const PERSON: &str = "zq7k2m9x4w@hv.example";
const SECRET: &str = "Jb3Ty8Lc1Nd6Rf";

fn erase(job: &Job, arguments: &[&str]) -> Outcome {
    job.tidemill(&[&["state", "erase", "pipeline.toml"], arguments].concat())
}

fn files_with(job: &Job, text: &str) -> Vec<String> {
    let names = job.files(".tidemill").into_iter().map(|(name, _)| name);
    names.filter(|name| !name.ends_with("socket") && job.read(name).contains(text)).collect()
}

fn stored_keys(job: &Job) -> Vec<String> {
    let entries = job.tidemill(&["state", "export"]).succeeds().rows();
    let mut keys: Vec<_> = entries.iter().map(|entry| entry["key"].as_str().unwrap().to_owned()).collect();
    keys.sort();
    keys.dedup();
    keys
}

#[test]
fn state_timers_and_held_records_go_and_so_do_their_bytes() {
    for how in ["stopped", "killed", "running"] {
        let job = Job::new(
            probe()
                .source("follow = true")
                .source(r#"time = { field = "ts", unit = "ms", max_delay = "100ms" }"#)
                .operator(r#"order = "event-time""#),
        );
        let fill = json!([{"put": SECRET}, {"append": SECRET}, {"map_put": [1, SECRET]}, {"set": {"at": 5000}}]);
        job.feed([script(PERSON, 0, fill), script("kept", 0, json!([{"put": 1}, {"set": {"at": 5000}}]))]);
        job.feed([script(PERSON, 1000, json!([{"put": SECRET}]))]);
        let mut process = job.spawn(&[]);
        process.wait_for("the output", || job.committed() == 3 && job.output().len() == 2);
        let running = match how {
            "stopped" => (process.stop().succeeds(), None).1,
            "killed" => (process.kill(), None).1,
            _ => Some(process),
        };
        assert!([PERSON, SECRET].iter().all(|text| !files_with(&job, text).is_empty()));

        let outcome = erase(&job, &[PERSON]).succeeds().says("3 entries, 1 timer, 1 held record");
        outcome.says("cannot reach").says("out.jsonl").says("dead.jsonl").says("savepoints");
        assert_eq!([PERSON, SECRET].map(|text| files_with(&job, text)), [[""; 0]; 2], "{how}");
        assert_eq!(stored_keys(&job), ["kept"]);
        erase(&job, &[PERSON]).succeeds().says("has no state");

        job.feed([script(PERSON, 6000, json!(["get"])), script("z", 7000, json!([]))]);
        let mut process = running.unwrap_or_else(|| job.spawn(&[]));
        process.wait_for("the later output", || job.output().len() >= 4);
        process.stop().succeeds();
        let rows = &job.output()[2..];
        assert_eq!([column(rows, "key"), column(rows, "read")], [json!(["kept", PERSON]), json!([null, [null]])]);
    }
}

#[test]
fn a_key_that_is_only_in_memory_is_erased_too() {
    let job = Job::new(
        totals()
            .source("follow = true")
            .table("checkpoints", r#"interval = "1h""#)
            .sink(r#"delivery = "at-least-once""#),
    );
    job.feed([json!({"k": -7, "ts": 1, "n": 5}), json!({"k": "b", "ts": 1, "n": 5})]);
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 2);
    assert_eq!(job.committed(), 0);
    erase(&job, &["-7"]).succeeds().says("1 entry");
    job.feed([json!({"k": -7, "ts": 2, "n": 1}), json!({"k": "b", "ts": 2, "n": 1})]);
    process.wait_for("the output", || job.output().len() == 4);
    assert_eq!(column(&job.output(), "total"), json!([5, 5, 1, 6]));
    process.stop().succeeds();
}

#[test]
fn a_key_under_different_fields_needs_a_choice_and_is_found_within_composite_keys() {
    let sums = |key: &str| {
        format!("module = \"running-total.wasm\"\ninputs = [\"in\"]\nkey = {key}\nconfig = {{ field = \"n\" }}")
    };
    let job = Job::new(
        totals()
            .operator(r#"key = "user""#)
            .table("operators.products", &sums(r#""product""#))
            .table("operators.pairs", &sums(r#"["user", "product"]"#))
            .sink(r#"inputs = ["op", "products", "pairs"]"#),
    );
    job.feed(
        [(42, 1), (42, 2), (7, 42)].map(|(user, product)| json!({"user": user, "product": product, "ts": 1, "n": 1})),
    );
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(&["savepoint", "--to", "monday"]).succeeds();
    let before = stored_keys(&job);
    erase(&job, &["42"]).exits(1).says("`product`, `user`").says("--field");
    erase(&job, &["42", "--field", "usr"]).exits(1).says("only under");
    job.tidemill(&["state", "erase", "monday", "42"]).exits(1).says("never changed");
    assert_eq!(stored_keys(&job), before);

    erase(&job, &["42", "--field", "user"])
        .succeeds()
        .says("operator `pairs`, keyed by `user`: 2 entries")
        .says("monday")
        .says("kept, under other fields:\n  operator `pairs`");
    assert_eq!(stored_keys(&job), ["1", "2", "42", "7", r#"["7","42"]"#]);
    erase(&job, &["[7, 42]", "[7, 43]"]).succeeds();
    assert_eq!(stored_keys(&job), ["1", "2", "42", "7"]);
}

#[test]
fn an_id_is_the_same_field_only_where_it_comes_from_the_same_stream() {
    let keyed = |input: &str| format!("module = \"probe.wasm\"\ninputs = [\"{input}\"]\nkey = \"id\"");
    let job = Job::new(
        probe()
            .operator(r#"key = "id""#)
            .table("operators.next", &keyed("op"))
            .table("operators.side", &keyed("op.side")),
    );
    let put = |id: u32| json!({"id": id, "do": [{"put": 1}]});
    let emit = |to: &str, id: u32| json!({"emit": {"to": to, "value": put(id)}});
    job.feed([(1, 2), (2, 3)].map(
        |(own, other)| json!({"id": own, "ts": 1, "do": [{"put": 1}, emit("main", own), emit("side", other), "quiet"]}),
    ));
    job.run(UNTIL_IDLE).succeeds();
    erase(&job, &["1"]).succeeds().says("operator `next`, keyed by `in.id`");
    erase(&job, &["2"]).exits(1).says("`in.id`, `op.side.id`");
}

#[test]
fn a_querys_keys_are_named_by_their_columns() {
    let sql = "SELECT users.name, products.title FROM orders JOIN users ON orders.buyer = users.id \
               JOIN products ON orders.item = products.id";
    let tables = ["orders", "users", "products"].into_iter();
    let source =
        |pipeline: Pipeline, name| pipeline.table(&format!("sources.{name}"), &format!("path = \"{name}.jsonl\""));
    let job = Job::new(tables.fold(Pipeline::query(sql), source));
    job.feed_to("orders.jsonl", [json!({"buyer": 1, "item": 2})]);
    job.feed_to("users.jsonl", [json!({"id": 1, "name": "a"}), json!({"id": 42, "name": SECRET})]);
    job.feed_to("products.jsonl", [json!({"id": 2, "title": "b"}), json!({"id": 42, "title": "c"})]);
    job.run(UNTIL_IDLE).succeeds();
    erase(&job, &["42"]).exits(1).says("`users.id`").says("`products.id`");
    assert!(!files_with(&job, SECRET).is_empty());
    erase(&job, &["42", "--field", "users.id"]).succeeds();
    assert_eq!(files_with(&job, SECRET), [""; 0]);
    job.feed_to("orders.jsonl", [json!({"buyer": 42, "item": 2}), json!({"buyer": 1, "item": 42})]);
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "title"), json!(["b", "c"]));
}
