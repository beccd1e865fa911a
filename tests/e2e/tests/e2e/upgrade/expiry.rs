//! TTLs across restores and swaps: expired entries still leave the disk, and never become visible again.

use super::*;

const HOUR: i64 = 3_600_000;

fn expiring(after: &str, version: u32) -> Pipeline {
    probe_with(&format!("ttl = {{ value = {{ after = {after:?} }} }}, versions = {{ value = {version} }}"))
}

fn bulk() -> Vec<Value> {
    let mut random = seeded();
    (0..1000).map(|key| script(&format!("k{key}"), 0, json!([{"put": noise(&mut random, 500)}, "quiet"]))).collect()
}

fn table_bytes(job: &Job, folder: &str) -> u64 {
    job.files(folder).iter().filter(|(name, _)| name.ends_with(".sst")).map(|(_, bytes)| bytes).sum()
}

/// Advances time past the TTL of the state in the savepoint `saved`, without touching any of its keys.
fn assert_bytes_leave(job: &Job, mut process: Process) {
    let written = table_bytes(job, "saved");
    assert!(written > 250_000, "only {written} bytes were saved");
    process_all(job, &mut process, [at("other", 2 * HOUR)]);
    process.wait_for("a checkpoint without them", || job.checkpoint().unwrap().state_bytes() < written / 10);
    process.wait_for("them to leave the disk", || table_bytes(job, ".tidemill/test/scratch") < written / 10);
    job.tidemill(&["savepoint", "--to", "next"]).succeeds();
    assert!(table_bytes(job, "next") < written / 10, "{:?}", job.files("next"));
}

#[test]
fn expired_bytes_leave_the_disk_and_the_next_savepoint_after_a_restore() {
    let job = moved(&saved_after(expiring("1h", 1), bulk()), followed(expiring("1h", 1)));
    assert_bytes_leave(&job, start(&job, &["--from-savepoint", "saved"]));
}

#[test]
fn expired_bytes_leave_the_disk_and_the_next_savepoint_after_a_swap() {
    let job = Job::new(followed(expiring("1h", 1)));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, bulk());
    swap_to(&job, expiring("1h", 2), &["--savepoint", "saved"]).succeeds();
    assert_bytes_leave(&job, process);
}

#[test]
fn a_longer_ttl_revives_nothing_and_prolongs_only_what_is_written_again() {
    let put = |key, time| script(key, time, json!([{"put": key}, "quiet"]));
    let get = |key, time| script(key, time, json!(["get"]));
    let before = [put("expired", 0), put("untouched", 8), put("rewritten", 12)];
    let after = [get("expired", 12), get("untouched", 17), put("rewritten", 17), get("untouched", 18)];
    let after = [&after[..], &[get("rewritten", 1000)]].concat();
    let expected = json!([null, "untouched", null, "rewritten"]);

    let job = Job::new(followed(expiring("10ms", 1)));
    let mut process = start(&job, &[]);
    process_all(&job, &mut process, before);
    swap_to(&job, expiring("1h", 1), &["--savepoint", "saved"]).succeeds().says("changes the TTL of `value`");
    process_all(&job, &mut process, after);
    process.stop().succeeds();
    assert_eq!(column(&job.output(), "read.0"), expected, "after a swap");

    let restored = moved(&job, expiring("10ms", 1).operator(r#"ttl = { value = "1h" }"#));
    restored.run(&["--from-savepoint", "saved"]).succeeds();
    assert_eq!(column(&restored.output(), "read.0"), expected, "after a restore");
}

#[test]
fn a_new_ttl_reaches_an_entry_when_it_is_next_written() {
    let put = |key| script(key, 0, json!([{"put": 1}]));
    let job = idle_after(probe(), [put("a"), put("b")]);
    job.set_pipeline(expiring("1h", 1));
    job.feed([put("b")]);
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&export(&job, "."), "expires"), json!([null, HOUR]));
}
