//! At-least-once sinks, a folder of Parquet, dead letters in a topic, and a record that stops the job.

use super::*;

#[test]
fn an_at_least_once_sink_waits_for_no_checkpoint_and_loses_nothing_with_its_host() {
    let mut scene = Scene::in_place(2);
    scene.change(|pipeline| pipeline.unhurried().sink(AT_LEAST_ONCE));
    scene.feed(100);
    let host = scene.host(&[]);
    let before = scene.one_hosts_output();
    scene.assert_output(&before);
    host.process.kill();
    scene.feed(50);
    scene.run_all(&[]).succeeds();
    let (mut found, expected) = (sorted(scene.output.rows()), scene.one_hosts_output());
    assert!(found.len() >= expected.len() + before.len(), "what no checkpoint covered was not repeated");
    found.dedup();
    assert_eq!(found, expected);
}

#[test]
fn each_stage_of_each_task_writes_its_dead_letters_to_one_topic_once() {
    let (mut scene, letters) = (Scene::of(2, totals()).failing_over_after("2s"), Topic::new(1));
    scene.change(|pipeline| pipeline.dead_letters(&letters.line("")));
    // The second record fails before the shuffle, and the third after it.
    let feed = |time: i64| {
        for (partition, key) in [(0, "a"), (1, "b")] {
            scene.input.feed(partition, [at(key, time), json!({"k": key}), json!({"k": key, "ts": time, "n": "x"})]);
        }
    };
    feed(0);
    let mut host = scene.host(&[]);
    host.process.wait_for("the first dead letters", || letters.read("read_committed").len() == 4);
    feed(1);
    host.process.kill();
    scene.run_all(&[]).succeeds();
    let places = letters.rows().into_iter().map(|row| json!([row["origin"]["partition"], row["origin"]["offset"]]));
    let expected = [0, 1].into_iter().flat_map(|partition| [1, 2, 4, 5].map(|offset| json!([partition, offset])));
    assert_eq!(sorted(places.collect()), sorted(expected.collect()));
    assert_eq!(scene.output.rows().len(), 4);
}

#[test]
fn tasks_share_one_partitioned_table_through_a_kill_and_a_restore() {
    let mut scene = Scene::in_place(2).failing_over_after("2s");
    scene.feed(200);
    let expected = scene.one_hosts_output();
    let lake = format!("{}\nformat = \"parquet\"\npartition_by = [\"count\"]", scene.bucket.line("out/"));
    scene.change(|pipeline| pipeline.without("sinks.out", "kafka").sink(&lake).sink(r#"roll = { after = "1h" }"#));
    let query = format!("SELECT * FROM '{}'", scene.bucket.url("out/"));
    let rows = || sorted(scene.desk.tidemill(&["sql", &query]).succeeds().rows());
    let has_pieces = || scene.bucket.list("out").iter().any(|path| path.ends_with(".piece"));
    let kill_with_pieces = || {
        let mut host = scene.host(&[]);
        host.process.wait_for("a piece", has_pieces);
        host.process.kill();
    };
    kill_with_pieces();
    scene.run_all(&[]).succeeds();
    assert_eq!(rows(), expected);
    let is_in_table = |path: &String| path.starts_with("out/.pending/") || path.starts_with("out/count=");
    assert!(scene.bucket.list("out").iter().all(is_in_table));

    // The restored cluster has other writers, so it must roll what the killed one has left.
    let saved = scene.bucket.url("saved");
    scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();
    scene.feed(100);
    kill_with_pieces();
    assert_eq!(rows(), expected);
    wait_for("the killed host to count as gone", || {
        let restore = scene.run_all(&["--from-savepoint", &saved, "--rewind"]);
        !restore.stderr.contains("still running") && restore.succeeds().status.success()
    });
    assert!(rows().len() > 300 && !has_pieces());

    let tag = scene.tag();
    scene.run_all(&["--fresh", "--yes"]).succeeds();
    assert!(scene.bucket.list("out").iter().all(|path| !path.contains(&tag)));
}
