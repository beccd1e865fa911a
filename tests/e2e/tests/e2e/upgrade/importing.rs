//! `state import`: round trips, seeding, repair, and all or nothing.

use super::*;

fn import(job: &Job, target: &str, entries: impl IntoIterator<Item = Value>, flags: &[&str]) -> Outcome {
    job.write("entries.jsonl", lines(entries));
    job.tidemill(&[&["state", "import", target, "entries.jsonl"], flags].concat())
}

fn total(key: &str, count: i64) -> Value {
    json!({"operator": "op", "state": "totals", "key": key, "value": {"count": count, "total": count}})
}

#[test]
fn an_export_imported_into_a_new_job_gives_the_same_state_and_results() {
    let job = idle_after(holding(), a_bit_of_everything());
    let exported = job.tidemill(&["state", "export"]).succeeds().stdout;
    let copy = Job::new(holding());
    // The second time must not double the lists.
    for _ in 0..2 {
        let mut importing = Process::spawn(copy.command(&["state", "import", "pipeline.toml"]));
        importing.send(&exported);
        importing.wait().succeeds().says("imported 11 entries");
    }
    assert_eq!(copy.tidemill(&["state", "export"]).succeeds().stdout, exported);

    copy.feed([]);
    copy.run(&[]).succeeds();
    job.run(&[]).succeeds();
    assert_eq!(column(&copy.output(), "time"), json!([200, 5000]));
    assert_eq!(column(&copy.output(), "read"), column(&job.output()[2..], "read"));
}

#[test]
fn a_new_job_is_seeded_and_values_of_an_older_version_are_migrated() {
    let job = Job::new(totals_v2());
    let mut old = total("a", 40);
    old["version"] = json!(1);
    import(&job, "pipeline.toml", [old], &[]).succeeds();
    job.feed([at("a", 0), at("b", 1)]);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), json!([41, 1]));
}

#[test]
fn a_stopped_job_is_repaired_and_goes_on_where_it_was() {
    let each = |time| ["kept", "repaired", "deleted"].map(|key| at(key, time));
    let job = idle_after(totals(), each(0));
    let delete = json!({"operator": "op", "state": "totals", "key": "deleted", "delete": true});
    import(&job, "pipeline.toml", [total("repaired", 10), delete], &[]).succeeds();
    job.feed(each(1));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), json!([1, 1, 1, 2, 11, 1]));
}

#[test]
fn map_entries_lists_timers_and_held_records_can_be_deleted() {
    let job = idle_after(holding(), a_bit_of_everything());
    let is_doomed = |entry: &Value| entry["map_key"] == -3 || entry.get("time").is_some();
    let (mut doomed, mut kept): (Vec<_>, Vec<_>) = export(&job, ".").into_iter().partition(is_doomed);
    doomed.push(json!({"operator": "op", "state": "list", "key": "a"}));
    doomed.iter_mut().for_each(|entry| entry["delete"] = json!(true));
    kept.retain(|entry| entry["state"] != "list");
    import(&job, ".", doomed, &[]).succeeds().says("imported 5 entries");
    assert_eq!(export(&job, "."), kept);
}

#[test]
fn a_line_for_one_list_element_never_changes_the_others() {
    let middle = json!({"operator": "op", "state": "list", "key": "a", "index": 1, "value": "y"});
    for (field, edit, if_taken) in
        [("delete", json!(true), json!(["x", "z"])), ("value", json!(0), json!(["x", 0, "z"]))]
    {
        let job = idle_after(probe(), [script("a", 0, json!([{"append": "x"}, {"append": "y"}, {"append": "z"}]))]);
        let mut line = middle.clone();
        line[field] = edit;
        let expected = if import(&job, ".", [line], &[]).status.success() { if_taken } else { json!(["x", "y", "z"]) };
        assert_eq!(column(&export(&job, "."), "value"), expected, "{field}");
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_imported() {
    let job = idle_after(totals(), ones(0..2));
    let before = contents(&job, ".tidemill/test/checkpoints");
    for (field, value, words) in [
        ("operator", json!("typo"), "no operator `typo`"),
        ("state", json!("typo"), "no state `typo`"),
        ("value", json!("text"), "does not take the value"),
        ("version", json!(2), "version 2"),
        ("map_key", json!(1), "is for a map"),
        ("colour", json!(1), "colour"),
    ] {
        let mut bad = total("b", 1);
        bad[field] = value;
        import(&job, ".", [total("a", 9), bad], &[]).exits(1).says("line 2").says(words).says("nothing was imported");
    }
    assert!(contents(&job, ".tidemill/test/checkpoints") == before, "the checkpoints have changed");
}

#[test]
fn a_savepoint_or_a_running_job_is_only_ever_imported_into_as_a_copy() {
    let job = saved_after(followed(totals()), ones(0..2));
    let (before, process) = (contents(&job, "saved"), start(&job, &[]));
    for (target, words, copy) in [("saved", "--to", "first"), ("pipeline.toml", "already running", "second")] {
        import(&job, target, [total("a", 10)], &[]).exits(1).says(words);
        import(&job, target, [total("a", 10)], &["--to", copy]).succeeds();
        assert_eq!(column(&export(&job, target), "value.count"), json!([2]));
    }
    assert!(contents(&job, "saved") == before, "the savepoint has changed");
    process.stop().succeeds();

    assert_eq!(export(&job, "first"), export(&job, "second"));
    job.feed(ones(2..3));
    job.run(&["--from-savepoint", "second", "--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "count"), json!([1, 2, 11]));
}
