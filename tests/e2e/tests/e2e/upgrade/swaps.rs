//! Swaps that are allowed: results stay exact under load, across operators and through kills.

use std::collections::HashMap;
use std::time::Instant;

use super::*;

#[test]
fn a_swap_migrates_state_and_says_what_it_did() {
    let job = Job::new(followed(totals()));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, ones(0..2));
    job.tidemill(&["swap"]).succeeds().says("nothing to swap");
    assert!(automatic_savepoints(&job).is_empty());

    let swapped = swap_to(&job, totals_v2(), &[]).succeeds().says("`totals` from version 1 to 2").says("pause");
    let savepoint = automatic_savepoints(&job).pop().unwrap();
    swapped.says(&savepoint);
    assert_eq!(column(&export(&job, &savepoint), "version"), json!([1]));

    // Once `swap` has returned, the new version must survive a crash.
    process.kill();
    job.feed(ones(2..3));
    job.run(&["--until-idle"]).succeeds().never_says("upgraded");
    assert_eq!(column(&job.output(), "count"), counted_to(3));
    assert_eq!(column(&job.output(), "max"), json!([null, null, 1]));
}

/// Long keys make a few records outgrow a small cache.
fn assert_exact_under_load(keys: usize, flags: &[&str]) {
    let (job, mut random) = (Job::new(followed(totals())), seeded());
    let record = |key: usize, n: i64| json!({"k": format!("{key:0600}"), "ts": 0, "n": n});
    let mut process = start(&job, flags);
    process_all(&job, &mut process, (0..keys).map(|key| record(key, 1)));
    let mut some = |count| (0..count).map(|_| record(random.usize(..keys), random.i64(-99..99))).collect::<Vec<_>>();
    job.set_pipeline(followed(totals_v2()));
    keep_feeding(spawn_swap(&job, &["--trial", "100ms"]), || job.feed(some(10))).succeeds();
    process_all(&job, &mut process, some(500));
    process.stop().succeeds();

    let (input, output) = (job.rows("in.jsonl"), job.output());
    let switch = output.iter().position(|row| row.get("max").is_some()).unwrap();
    assert!(switch >= keys && output.len() == input.len(), "{} rows, switching at {switch}", output.len());
    let mut model = HashMap::<_, (i64, i64, Option<i64>)>::new();
    for (index, (record, row)) in input.iter().zip(&output).enumerate() {
        let ((count, total, max), n) = (model.entry(&record["k"]).or_default(), record["n"].as_i64().unwrap());
        *count += 1;
        *total += n;
        let mut expected = json!({"key": record["k"], "count": count, "total": total});
        if index >= switch {
            *max = Some(n).max(*max);
            expected["max"] = json!(max);
        }
        assert_eq!(*row, expected, "row {index}");
    }
}

#[test]
fn a_swap_under_load_gives_exact_results() {
    assert_exact_under_load(1000, &["--workers", "3"]);
}

#[test]
fn a_swap_of_state_that_has_spilled_gives_exact_results() {
    assert_exact_under_load(12_000, &["--memory", "16MiB"]);
}

fn random_script(random: &mut fastrand::Rng, time: i64) -> Value {
    let (slot, padded) = (random.u8(..6), format!("{time:0300}"));
    let write = match random.u8(..14) {
        0 => json!("clear"),
        1 => json!("list_clear"),
        2 => json!("map_clear"),
        3 => json!({"map_remove": slot}),
        4 => json!({"set": {"after": random.u32(..3000), "then": ["get", "list_clear"]}}),
        5..8 => json!({"put": padded}),
        8..11 => json!({"append": padded}),
        _ => json!({"map_put": [slot, padded]}),
    };
    let commands = json!([write, "get", {"list_read": {"count": true}}, {"map_scan": {"count": true}}]);
    script(&format!("k{}", random.u16(..300)), time + random.i64(0..100), commands)
}

#[test]
fn lists_maps_timers_and_held_records_that_change_during_migrations_stay_exact() {
    let version = |n: u32, omitted: &str| {
        let (ttl, versions) = (r#"map = { after = "2s" }"#, format!("value = {n}, list = {n}, map = {n}"));
        holding()
            .operator(&format!("config = {{ ttl = {{ {ttl} }}, versions = {{ {versions} }}, omit = [{omitted}] }}"))
    };
    let (job, mut random, mut times) = (Job::new(followed(version(1, ""))), seeded(), 0..);
    let mut some = |count| times.by_ref().take(count).map(|time| random_script(&mut random, time)).collect::<Vec<_>>();
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, some(3000));
    // Leaving out an unused timer makes the swap copy the others, and the held records.
    for next in [version(2, ""), version(3, r#""b""#)] {
        job.set_pipeline(followed(next));
        keep_feeding(spawn_swap(&job, &["--trial", "20ms"]), || job.feed(some(5))).succeeds();
    }
    process_all(&job, &mut process, some(500));
    process.stop().succeeds();

    let unswapped = idle_after(version(3, ""), job.rows("in.jsonl"));
    assert_same_bytes(&job.read("out.jsonl"), &unswapped.read("out.jsonl"), "the output");
    assert!(export(&job, ".") == export(&unswapped, "."), "the state differs");
}

/// Adds the probe `twin`, which reads the source too and writes `twin.jsonl`.
fn with_twin(pipeline: Pipeline, config: &str) -> Pipeline {
    pipeline
        .table("operators.twin", "module = \"probe.wasm\"\ninputs = [\"in\"]\nkey = \"k\"")
        .table("operators.twin", &format!("config = {{ {config} }}"))
        .table("sinks.twins", "inputs = [\"twin\"]\npath = \"twin.jsonl\"")
}

#[test]
fn operators_switch_together_and_a_newly_selected_field_is_found_in_input_read_ahead() {
    const RECORDS: usize = 10_000;
    // Until the swap, the twin is slow enough to keep a backlog.
    let job = Job::new(followed(with_twin(totals(), r#"on_record = [{ repeat = [20000, ["get"]] }, "quiet"]"#)));
    job.feed((0..RECORDS).map(|time| json!({"k": "a", "ts": time, "n": 1, "m": 1000})));
    let mut process = start(&job, &[]);
    process.wait_for("some output", || !job.output().is_empty());
    let next = with_twin(totals().operator(r#"config = { field = "m" }"#), "");
    swap_to(&job, next, &[]).succeeds().says("`op` changes its config").says("`twin` changes its config");
    process_all(&job, &mut process, []);
    process.stop().succeeds();

    let switch = RECORDS - job.rows("twin.jsonl").len();
    assert!((1..RECORDS).contains(&switch), "it switched at {switch}");
    let total = |count: usize| count.min(switch) + 1000 * count.saturating_sub(switch);
    assert!(column(&job.output(), "total") == (1..=RECORDS).map(total).collect::<Value>(), "the totals differ");
}

#[test]
fn a_swap_ends_although_every_step_changes_many_entries() {
    let busy = |n| probe_with(&format!("quiet = true, versions = {{ value = {n} }}"));
    let job = Job::new(followed(busy(1)));
    let mut process = start(&job, &[]);
    let for_ever = json!({"timer": "pa", "after": 1, "then": [{"map_fill": 9000}, {"rearm": 1}]});
    process_all(&job, &mut process, [script("a", 0, json!([{"put": 1}, {"set": for_ever}]))]);
    swap_to(&job, busy(2), &[]).succeeds().says("from version 1 to 2");
}

#[test]
fn a_kill_during_a_swap_leaves_wholly_the_old_version_or_wholly_the_new() {
    const KILLS: usize = 6;
    let version = |n: u64| {
        let report = format!(r#"{{ add = 1 }}, {{ emit = {{ value = {{ version = {n} }} }} }}"#);
        let config = format!(r#"versions = {{ list = {n} }}, migrate = "wrap", on_record = [{report}]"#);
        followed(with_twin(probe_with(&config), &config))
    };
    let (job, mut random, mut current) = (Job::new(version(1)), seeded(), 1);
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, [script("a", 0, json!([{"append": "first"}, "quiet"]))]);
    // Let the first swap finish, to measure the period within which the later kills should land.
    let mut span = None;
    for _ in 0..=KILLS {
        job.set_pipeline(version(current + 1));
        let (taken, mut swap) = (automatic_savepoints(&job).len(), spawn_swap(&job, &["--trial", "30ms"]));
        swap.wait_for("the savepoint", || automatic_savepoints(&job).len() > taken);
        let (began, wait) = (Instant::now(), span.map_or(Duration::MAX, |span: Duration| span.mul_f64(random.f64())));
        wait_for("the moment to kill", || {
            job.feed([at("a", 0)]);
            began.elapsed() > wait || !swap.is_running()
        });
        span.get_or_insert(began.elapsed());
        process.kill();
        let is_confirmed = swap.wait().status.success();

        let lists: Vec<_> = export(&job, ".").into_iter().filter(|entry| entry["state"] == "list").collect();
        let found = lists[0]["version"].as_u64().unwrap();
        assert!(found == current + 1 || (found == current && !is_confirmed), "version {found} after {current}");
        let wrapped = (1..found).fold(json!("first"), |was, from| json!({"from": from, "was": was}));
        assert_eq!(column(&lists, "value"), json!([wrapped, wrapped]));
        assert!(job.output().iter().all(|row| row["version"].as_u64() <= Some(found)));
        current = found;
        job.set_pipeline(version(current));
        process = start(&job, &[]);
    }
    process_all(&job, &mut process, [at("a", 0)]);
    process.stop().succeeds().never_says("upgraded");

    assert_same_bytes(&job.read("twin.jsonl"), &job.read("out.jsonl"), "the twin's output");
    let (marks, reports): (Vec<_>, Vec<_>) = job.output().into_iter().partition(|row| row.get("version").is_some());
    assert!(marks.is_sorted_by_key(|mark| mark["version"].as_u64()));
    assert_eq!(column(&reports, "read.0"), counted_to(job.rows("in.jsonl").len() as i64 - 1));
}

#[test]
fn a_swap_back_to_a_module_of_the_same_state_version_loses_nothing() {
    let job = Job::new(followed(totals()));
    let mut process = start(&job, &[]);
    // Appending an empty custom section, named `x`, changes the module's hash but not its behaviour.
    job.write("rebuilt.wasm", [fs::read(job.path("running-total.wasm")).unwrap(), b"\0\x02\x01x".into()].concat());
    process_all(&job, &mut process, ones(0..1));
    for (time, next) in [(1, totals().operator(r#"module = "rebuilt.wasm""#)), (2, totals())] {
        swap_to(&job, next, &[]).succeeds().says("changes its module");
        process_all(&job, &mut process, [at("a", time)]);
    }
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}

#[test]
fn going_back_from_a_raised_state_version_takes_the_swaps_savepoint() {
    let job = Job::new(followed(totals()));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, ones(0..2));
    swap_to(&job, totals_v2(), &["--savepoint", "saved"]).succeeds();
    process_all(&job, &mut process, ones(2..3));
    swap_to(&job, totals(), &[]).exits(1).says("lower version").says("--from-savepoint");
    process.stop().succeeds();

    job.run(&["--from-savepoint", "saved", "--rewind", "--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "count"), json!([1, 2, 3, 3]));
    assert_eq!(column(&job.output(), "max"), json!([null, null, 1, null]));
}
