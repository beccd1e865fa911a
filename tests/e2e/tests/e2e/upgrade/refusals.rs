//! Both `swap` and `run` refuse an upgrade that would lose state, unless the user says to drop that state.

use super::*;

const TTL: &str = r#"ttl = { value = { after = "1h" } }"#;

fn stored() -> Pipeline {
    probe_with(TTL)
}

fn fill() -> Value {
    script("a", 0, json!([{"add": 1}, {"append": "x"}, {"set": {"timer": "b", "at": 5000}}]))
}

fn add() -> Value {
    script("a", 0, json!([{"add": 1}]))
}

/// A pipeline that cannot take over from `stored`, part of the refusal's text, and the state that it would drop.
fn cases() -> Vec<(Pipeline, &'static str, &'static [&'static str])> {
    let with = |config: &str| probe_with(&format!("{TTL}, {config}"));
    let on_the_wall_clock = r#"ttl = { value = { after = "1h", clock = "processing-time" } }"#;
    vec![
        (with("versions = { value = 0 }"), "lower version 0", &["op.value"]),
        (with(r#"rename = { list = "map", map = "other" }"#), "makes it a list", &["op.map", "op.list"]),
        (probe_with(on_the_wall_clock), "has its TTL on", &["op.value"]),
        (with(r#"rename = { pb = "b", b = "other" }"#), "puts it on", &["op.b"]),
        (stored().operator(r#"key = "ts""#), "`key`", &["op"]),
        (stored().operator(r#"order = "event-time""#), "`order`", &["op"]),
        (with(r#"omit = ["list"]"#), "does not declare", &["op.list"]),
        (with(r#"omit = ["b"]"#), "does not declare", &["op.b"]),
        (with(r#"versions = { list = 2 }, migrate = "fail""#), "`migrate` to fail", &["op.list"]),
        (with(r#"versions = { list = 2 }, migrate = "panic""#), "`migrate` to panic", &["op.list"]),
    ]
}

#[track_caller]
fn assert_refused(outcome: Outcome, words: &str, dropped: &[&str]) {
    outcome.exits(1).says("refused").says(words).says(&format!("`--drop-state {}`", dropped[0]));
}

#[test]
fn a_refused_swap_leaves_the_old_version_running() {
    let job = Job::new(followed(stored()));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, [fill()]);
    for (next, words, dropped) in cases() {
        assert_refused(swap_to(&job, next, &[]), words, dropped);
        process_all(&job, &mut process, [add()]);
    }
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "read.0"), counted_to(1 + cases().len() as i64));
    assert_eq!(export(&job, "."), export(&idle_after(stored(), job.rows("in.jsonl")), "."));
}

#[test]
fn a_refused_run_changes_nothing() {
    let job = idle_after(stored(), [fill()]);
    let before = export(&job, ".");
    job.feed([add()]);
    for (next, words, dropped) in cases() {
        job.set_pipeline(next);
        assert_refused(job.run(&[]), words, dropped);
    }
    assert_eq!(export(&job, "."), before);
    job.set_pipeline(stored());
    job.run(&["--until-idle"]).succeeds().never_says("upgraded");
    assert_eq!(column(&job.output(), "read.0"), counted_to(2));
}

#[test]
fn drop_state_lifts_each_refusal_and_discards_only_what_it_names() {
    let job = saved_after(stored(), [fill()]);
    let before = export(&job, "saved");
    for (next, words, dropped) in cases() {
        job.set_pipeline(next);
        let mut flags = vec!["--fresh", "--from-savepoint", "saved", "--until-idle"];
        flags.extend(dropped.iter().flat_map(|name| ["--drop-state", name]));
        job.run(&flags).succeeds().says("drops");
        let is_kept = |entry: &&Value| {
            let name = entry.get("state").unwrap_or(&entry["timer"]).as_str().unwrap();
            !dropped.contains(&"op") && !dropped.contains(&&*format!("op.{name}"))
        };
        assert_eq!(export(&job, "."), before.iter().filter(is_kept).cloned().collect::<Vec<_>>(), "{words}");
    }
}

#[test]
fn a_swap_drops_what_it_is_told_to_and_what_is_empty() {
    let job = Job::new(followed(stored()));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, [fill()]);
    let next = probe_with(&format!(r#"{TTL}, omit = ["list", "b", "map", "pa"]"#));
    swap_to(&job, next.clone(), &["--drop-state", "op.typo"]).exits(1).says("op.typo");
    swap_to(&job, next.clone(), &["--drop-state", "op.list"]).exits(1).says("`--drop-state op.b`");
    swap_to(&job, next, &["--drop-state", "op.list", "--drop-state", "op.b"]).succeeds().says("drops `list`");
    // Declaring them again must not bring anything back.
    swap_to(&job, stored(), &[]).succeeds();
    process_all(&job, &mut process, [script("a", 9000, json!([{"add": 1}, {"list_read": {}}]))]);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "read"), json!([[1], [2, []]]));
}

#[test]
fn a_value_that_does_not_decode_refuses_the_upgrade_and_names_its_key() {
    let job = Job::new(followed(probe_with(r#"rename = { value = "totals" }"#)));
    let mut process = start(&job, &[]);
    let put = |key, value| script(key, 0, json!([{"put": value}, "quiet"]));
    process_all(&job, &mut process, [put("sound", json!({"count": 1, "total": 1})), put("odd", json!("text"))]);
    assert_refused(swap_to(&job, totals(), &[]), r#""odd""#, &["op.totals"]);
    process_all(&job, &mut process, [script("odd", 0, json!(["clear", "quiet"]))]);
    swap_to(&job, totals(), &[]).succeeds();
    process_all(&job, &mut process, [at("sound", 1)]);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), json!([2]));
}

#[test]
fn a_swap_refuses_a_broken_module_and_changes_that_need_a_restart() {
    let job = Job::new(followed(stored()));
    let mut process = start(&job, &[]);
    job.write("broken.wasm", "not a module");
    swap_to(&job, stored().operator(r#"module = "broken.wasm""#), &[]).exits(2).says("broken.wasm");
    swap_to(&job, probe_with(r#"open = "panic""#), &[]).exits(2).says("`open` to panic");
    swap_to(&job, stored().sink(r#"path = "other.jsonl""#), &[]).exits(1).says("[sinks]");
    let extra = "module = \"probe.wasm\"\ninputs = [\"in\"]\nkey = \"k\"";
    swap_to(&job, stored().table("operators.extra", extra), &[]).exits(1).says("cannot add or remove");
    process_all(&job, &mut process, [add()]);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "read.0"), counted_to(1));
}
