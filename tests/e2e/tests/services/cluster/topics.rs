//! The cluster's own topics, on brokers that limit topics or users. The job's name selects the test broker's policy.

use super::*;
use crate::support::Operation::{Create, Delete, DescribeConfigs, Read, Write};

fn named(scene: &Scene, name: &str) -> Job {
    scene.bucket.job(scene.pipeline.to_string().replacen("\"test\"", &format!("{name:?}"), 1))
}

#[test]
fn a_cluster_runs_where_topics_are_capped_and_a_record_past_the_cap_is_a_dead_letter() {
    let (mut scene, mut random) = (Scene::of(1, totals()), seeded());
    scene.input = Topic::on(&address("KAFKA_BROKERS"), 1, &[("max.message.bytes", "20000000")]);
    let source = scene.input.line("");
    scene.change(|pipeline| pipeline.reading(&source));
    let record = |(time, bytes)| Message::json(json!({"k": "a", "ts": time, "n": 1, "pad": noise(&mut random, bytes)}));
    scene.input.send_with(&[("message.max.bytes", "20000000")], [(1, 5 << 20), (2, 12 << 20), (3, 10)].map(record));
    named(&scene, "capped").run(&[CLUSTER, UNTIL_IDLE].concat()).succeeds().says("limited to 6.0 MiB");
    assert_eq!(column(&scene.output.rows(), "count"), counted_to(2));
    assert_eq!(column(&scene.bucket.rows("checkpoints/dead-letters"), "origin.offset"), json!([1]));
}

#[test]
fn a_policy_that_refuses_what_a_cluster_needs_is_named_before_anything_is_created() {
    let scene = Scene::of(1, totals());
    named(&scene, "expiring").run(CLUSTER).exits(1).says("policy").says("`retention.ms=-1`").never_says("grant");
    assert_eq!(scene.bucket.list("checkpoints"), [""; 0]);
}

#[test]
fn a_cluster_needs_just_the_rights_that_are_listed() {
    let mut scene = Scene::of(2, totals());
    let (input, output) = (scene.input.name.clone(), scene.output.name.clone());
    let mut rights = vec![(Read, Resource::Topic, &*input), (Read, Resource::Group, "tidemill-test-*")];
    rights.extend([Read, Write, DescribeConfigs].map(|operation| (operation, Resource::Topic, &*output)));
    rights.push((Write, Resource::TransactionalId, "tidemill-test-*"));
    rights.extend(
        [Read, Write, Delete, DescribeConfigs].map(|operation| (operation, Resource::Topic, "tidemill-test-*")),
    );
    let log_in = |scene: &mut Scene, user: User| {
        let (source, sink) = (user.line(&scene.input), user.line(&scene.output));
        scene.change(|pipeline| pipeline.reading(&source).writing(&sink));
    };
    log_in(&mut scene, User::with(&rights));
    scene.run_all(&[]).exits(1).says("grant this user Create");

    rights.push((Create, Resource::Topic, "tidemill-test-*"));
    log_in(&mut scene, User::with(&rights));
    scene.feed(100);
    scene.run_all(&[]).succeeds().never_says("WARN");
    let first = scene.tag();
    scene.run_all(&["--fresh", "--yes"]).succeeds().never_says("can be deleted");
    wait_for("the first cluster's topics to go", || Topic::find(&[&first]).is_none());
}
