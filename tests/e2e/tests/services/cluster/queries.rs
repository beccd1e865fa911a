//! Queries whose parts run in several stages.

use super::*;

const WINDOWS: &str = "SELECT g, window_start, sum(n) AS s \
                       FROM TABLE(TUMBLE(TABLE `in`, DESCRIPTOR(ts), INTERVAL '1' SECOND)) \
                       GROUP BY g, window_start, window_end";

fn scene_of(sql: &str) -> Scene {
    let time = r#"time = { field = "ts", unit = "ms", max_delay = "0s" }"#;
    Scene::of(2, Pipeline::query(sql).source(time))
}

/// Counts the groups of each size, with `size` as the formula for that.
fn sizes(size: &str) -> String {
    format!(
        "WITH sizes AS (SELECT g, {size} AS size FROM `in` GROUP BY g) SELECT size, count(*) AS n FROM sizes GROUP BY size"
    )
}

#[test]
fn two_hosts_give_one_hosts_windows() {
    let scene = scene_of(WINDOWS).failing_over_after("60s");
    scene.feed(3500);
    let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
    scene.shared_by(&mut [&mut a, &mut b]);
    scene.feed(2000);
    scene.assert_output(&scene.one_hosts_output());
    a.stop();
    b.stop();
}

#[test]
fn inferred_types_are_kept_across_restarts_and_swaps() {
    let scene = scene_of("SELECT * FROM `in`").failing_over_after("60s");
    let wait_for_rows = |count| wait_for("the rows", || scene.output.read("read_committed").len() >= count);
    scene.input.feed(0, [json!({"ts": 1, "v": 1})]);
    scene.run_all(&[]).succeeds();
    scene.input.feed(0, [json!({"ts": 2, "v": 2, "extra": 1})]);
    scene.desk.tidemill(&["check"]).succeeds().never_says("extra");
    let host = scene.host(&[]);
    wait_for_rows(2);
    host.job.set_pipeline(scene.pipeline.clone().operator(r#"sql = "SELECT * FROM `in` WHERE v > 0""#));
    host.job.tidemill(&["swap", "--trial", "0s"]).succeeds();
    scene.input.feed(0, [json!({"ts": 3, "v": 3, "extra": 1})]);
    wait_for_rows(3);
    host.stop();
    let rows = scene.output.rows();
    assert!(rows.iter().all(|row| row["v"].is_number() && row.get("extra").is_none()), "{rows:?}");
}

#[test]
fn a_querys_name_drops_its_state_in_every_stage() {
    let mut scene = scene_of(&sizes("count(*)"));
    scene.change(|pipeline| pipeline.sink(r#"format = "debezium-json""#));
    scene.feed(70);
    scene.run_all(&[]).succeeds();
    let state = scene.desk.tidemill(&["state", "get", "pipeline.toml", "g3", "--only", "op"]).succeeds().rows();
    let inner = state[0]["operator"].as_str().unwrap();

    scene.change(|pipeline| pipeline.operator(&format!("sql = {:?}", sizes("max(n)"))));
    scene.feed(1);
    scene.run_all(&["--drop-state", inner]).exits(1).says("add `--drop-state op--aggregate`");
    scene.run_all(&["--drop-state", "op"]).succeeds();
    scene.desk.tidemill(&["state", "get", "pipeline.toml", "g3"]).exits(1).says("has no state");
    let first = json!({"op": "c", "before": null, "after": {"size": 0, "n": 1}});
    assert!(scene.output.rows().contains(&first));
}
