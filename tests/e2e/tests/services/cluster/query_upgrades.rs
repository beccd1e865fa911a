//! Edits and savepoints of a query whose parts run in several stages.

use super::*;

const TOTAL: &str = "WITH sums AS (SELECT g, sum(n) AS s FROM `in` GROUP BY g) SELECT sum(s) AS total FROM sums";

fn scene() -> Scene {
    let pipeline = Pipeline::query(TOTAL).source(r#"time = { field = "ts", unit = "ms" }"#);
    Scene::of(2, pipeline).failing_over_after("60s")
}

fn edited(pipeline: Pipeline, total: &str) -> Pipeline {
    pipeline.operator(&format!("sql = {:?}", TOTAL.replace("sum(s)", total)))
}

#[track_caller]
fn wait_for_total(scene: &Scene, total: i64) {
    wait_for("the total", || {
        scene.output.read("read_committed").last().is_some_and(|last| last.row() == json!({"total": total}))
    });
}

#[test]
fn a_rolling_swap_and_a_restore_on_one_host_keep_the_state_of_every_stage() {
    let mut scene = scene();
    scene.feed(100);
    let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
    scene.shared_by(&mut [&mut a, &mut b]);
    wait_for_total(&scene, 200);

    scene.change(|pipeline| edited(pipeline, "-sum(s)"));
    for host in [&a, &b] {
        host.job.set_pipeline(&scene.pipeline);
        host.job.tidemill(&["swap", "--trial", "0s"]).succeeds();
    }
    scene.feed(100);
    wait_for_total(&scene, -400);

    let saved = scene.desk.path("saved");
    let saved = saved.to_str().unwrap();
    scene.desk.tidemill(&["savepoint", "--to", saved]).succeeds();
    drop((a.stop(), b.stop()));
    scene.feed(5);
    let alone = Job::new(scene.pipeline.clone().without("checkpoints", "url"));
    alone.run(&["--from-savepoint", saved, "--until-idle"]).succeeds();
    wait_for_total(&scene, -410);
}

#[test]
fn a_part_is_not_dropped_without_an_earlier_stage_that_takes_rows_back() {
    let mut scene = scene();
    scene.feed(100);
    scene.run_all(&[]).succeeds();
    scene.change(|pipeline| edited(pipeline, "max(s)"));
    scene.feed(5);
    scene.run_all(&["--drop-state", "op--aggregate"]).exits(1).says("add `--drop-state op--sums-aggregate`");
    scene.run_all(&["--drop-state", "op--aggregate", "--drop-state", "op--sums-aggregate"]).succeeds();
    wait_for_total(&scene, 4);
}
