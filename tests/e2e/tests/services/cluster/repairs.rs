//! Replaying dead letters and erasing a key, on two hosts.

use super::*;

const REPLAY: &[&str] = &["dead-letters", "replay"];

/// `op` runs in place and `groups` after a shuffle. Both sum `field`.
fn summing(pipeline: Pipeline, field: &str) -> Pipeline {
    let config = format!("config = {{ field = {field:?} }}");
    pipeline
        .operator(&format!("key = \"@key\"\n{config}"))
        .table(
            "operators.groups",
            &format!("module = \"running-total.wasm\"\ninputs = [\"in\"]\nkey = \"g\"\n{config}"),
        )
        .sink(r#"inputs = ["op", "groups"]"#)
}

fn send(scene: &Scene, keys: &[&str], record: &Value) {
    let message = |key: &&str| {
        let mut record = record.clone();
        record["g"] = json!(format!("group-{key}"));
        Message::json(record).keyed(key).to(-1)
    };
    scene.input.send_with(&[("partitioner", "murmur2_random")], keys.iter().map(message));
}

/// Waits for `count` rows, and returns the highest total of each key.
fn totals_after(scene: &Scene, count: usize) -> Vec<i64> {
    wait_for("the rows", || scene.output.read("read_committed").len() >= count);
    let rows = scene.output.rows();
    assert_eq!(rows.len(), count);
    let mut totals = std::collections::BTreeMap::new();
    for row in &rows {
        let total = totals.entry(row["key"].to_string()).or_default();
        *total = row["total"].as_i64().unwrap().max(*total);
    }
    totals.into_values().collect()
}

#[test]
fn each_letter_goes_once_to_the_task_that_has_its_key() {
    const KEYS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    for to_topic in [false, true] {
        let letters = Topic::new(2);
        let mut scene = Scene::of(3, summing(totals(), "n")).failing_over_after("60s");
        if to_topic {
            scene.change(|pipeline| pipeline.dead_letters(&letters.line("")));
        }
        send(&scene, &KEYS, &json!({"ts": 1, "n": 1, "m": 1}));
        send(&scene, &KEYS, &json!({"ts": 2, "m": 10}));
        send(&scene, &KEYS, &json!({"m": 100}));
        scene.run_all(&[]).succeeds();
        scene.desk.tidemill(REPLAY).exits(1).says("no host of the cluster is running");
        let groups = scene.desk.tidemill(&["dead-letters", "list", "--json"]).succeeds().never_says("warning").rows();
        assert_eq!(column(&groups, "count"), json!([6, 6, 6]));

        // The ledger outlives the cluster that wrote the letters.
        let saved = scene.bucket.url("saved");
        let restore: &[&str] = if to_topic { &["--from-savepoint", &saved] } else { &[] };
        scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();
        scene.change(|pipeline| summing(pipeline, "m"));
        let (mut a, mut b) = (scene.host(restore), scene.host(restore));
        scene.shared_by(&mut [&mut a, &mut b]);
        scene.desk.tidemill(REPLAY).succeeds().says("replayed 18").says("6 failed again");
        assert_eq!(totals_after(&scene, 24), [11; 12]);

        let mut pending = scene.desk.tidemill(&["dead-letters", "export"]).succeeds().rows();
        pending.iter_mut().for_each(|letter| letter["record"]["ts"] = json!(3));
        scene.desk.write("fixed.jsonl", lines(pending));
        for count in ["replayed 6", "replayed 0"] {
            scene.desk.tidemill(&["dead-letters", "replay", "--from", "fixed.jsonl"]).succeeds().says(count);
        }
        assert_eq!(totals_after(&scene, 36), [111; 12]);
        assert!(scene.bucket.list("checkpoints").iter().all(|path| !path.contains("/repairs/")));
        a.stop();
        b.stop();
    }
}

#[test]
fn an_erased_key_leaves_the_store_and_every_hosts_disk() {
    const PERSON: &str = "zq7k2m9x4w@hv.example";
    let pipeline = summing(totals(), "n").table("operators.groups", "key = \"@key\"\nrepartition = true");
    let scene = Scene::of(2, pipeline).failing_over_after("60s");
    send(&scene, &["a", "b", "c", PERSON], &json!({"ts": 1, "n": 5}));
    let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
    scene.shared_by(&mut [&mut a, &mut b]);
    assert_eq!(totals_after(&scene, 8), [5; 4]);
    let has_it = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(PERSON);
    let places = || {
        let stored = scene
            .bucket
            .list("checkpoints")
            .into_iter()
            .filter(|path| scene.bucket.get(path).is_some_and(|bytes| has_it(&bytes)));
        let local = [&a, &b].into_iter().flat_map(|host| {
            let names = host.job.files(".tidemill").into_iter().map(|(name, _)| name);
            names.filter(|name| !name.ends_with("socket") && host.job.read(name).contains(PERSON))
        });
        stored.chain(local).collect::<Vec<_>>()
    };
    assert!(!places().is_empty());

    let erased = scene.desk.tidemill(&["state", "erase", "pipeline.toml", PERSON]).succeeds();
    erased.says("operator `op`").says("operator `groups`").says("repartition topics");
    assert_eq!(places(), [""; 0]);
    send(&scene, &["a", "b", "c", PERSON], &json!({"ts": 2, "n": 1}));
    assert_eq!(totals_after(&scene, 16), [6, 6, 6, 5]);
    a.stop();
    b.stop();
}
