//! Pipelines that cannot run as a cluster.

use super::*;

#[test]
fn what_only_one_machine_has_is_refused_by_name() {
    let scene = Scene::in_place(1);
    let of = |change: fn(Pipeline) -> Pipeline| change(scene.pipeline.clone());
    for (pipeline, line, reason) in [
        (
            of(|p| p.without("sources.in", "kafka").source(r#"path = "in.jsonl""#).operator("key = \"k\"")),
            "in.jsonl",
            "reads only Kafka",
        ),
        (of(|p| p.without("sinks.out", "kafka").sink(r#"path = "out.jsonl""#)), "out.jsonl", "could not go on writing"),
        (of(|p| p.without("sinks.out", "kafka").sink(r#"path = "-""#)), "sinks.out.path", "could not go on writing"),
        (of(|p| p.table("errors", r#"path = "dead.jsonl""#)), "dead.jsonl", "could not go on writing"),
        (of(|p| p.table("checkpoints", r#"url = "here""#)), "here", "an object store"),
        (of(|p| p.table("cluster", r#"failover_after = "1h""#)), "1h", "give from"),
    ] {
        let job = scene.bucket.job(pipeline);
        job.run(CLUSTER).exits(2).says(line).says(reason);
        job.tidemill(&["check", "--cluster"]).exits(2).says(reason);
    }
    assert_eq!(scene.bucket.list("checkpoints"), [""; 0]);
}

#[test]
fn check_says_that_joined_inputs_need_the_same_partition_count() {
    let (right, join) = (Topic::new(3), r#"config = { kind = "interval", lower = "0ms", upper = "1ms" }"#);
    let pipeline = Pipeline::of("join").operator(&format!("inputs = [\"in\", \"right\"]\nkey = \"@key\"\n{join}"));
    let mut scene = Scene::of(2, pipeline.table("sources.right", &right.line("")));
    let mismatch = "same partition count, but `in` has 2 and `right` has 3";
    scene.desk.tidemill(&["check"]).succeeds().says(mismatch);
    scene.desk.tidemill(&["check", "--cluster"]).exits(2).says(mismatch);
    scene.desk.run(CLUSTER).exits(2).says(mismatch);
    scene.input.grow_to(3);
    scene.desk.tidemill(&["check", "--cluster"]).succeeds().says("cluster: 3 tasks").never_says("repartition");
    scene.change(|pipeline| pipeline.operator(r#"key = "g""#));
    scene.desk.tidemill(&["check", "--cluster"]).succeeds().says("repartition: `right` by \"g\", for operator `op`");
}

#[test]
fn a_lost_repartition_topic_stops_the_cluster() {
    let scene = Scene::of(1, totals());
    scene.input.feed(0, ones(0..5));
    scene.run_all(&[]).succeeds();
    Topic::find(&[&scene.tag(), "by-op"]).unwrap().replace();
    scene.run_all(&[]).exits(1).says("records on their way between tasks");
}
