//! A cluster on three Kafka brokers, with replicated topics, through the death of a broker.

use super::*;

const TRANSACTIONS: &str = "__transaction_state";
const OFFSETS: &str = "__consumer_offsets";

fn scene_on(brokers: &str) -> Scene {
    let mut scene = Scene::three_stages(3);
    scene.input = Topic::replicated(brokers, 3, 3);
    scene.output = Topic::replicated(brokers, 3, 3);
    let (source, sink) = (scene.input.line(""), scene.output.line(""));
    // The feeder may repeat a batch that the dying broker took. That is more input, and must not be late.
    let time = r#"time = { field = "ts", unit = "ms", max_delay = "1s" }"#;
    scene.change(|pipeline| pipeline.reading(&source).source(time).writing(&sink));
    scene
}

/// Waits until every partition of every topic has this many replicas in sync, and one of them is its leader.
fn wait_for_replicas_in_sync(scene: &Scene, count: usize) {
    wait_for(&format!("{count} replicas in sync"), || {
        let mut partitions = scene.input.placements().into_values().flatten();
        partitions.all(|partition| partition.in_sync.len() == count && partition.in_sync.contains(&partition.leader))
    });
}

#[track_caller]
fn assert_all_topics_have_three_replicas(scene: &Scene) {
    let placements = scene.input.placements();
    let tag = scene.tag();
    // The topic of the tasks, and a repartition topic for each shuffle.
    assert_eq!(placements.keys().filter(|name| name.contains(&tag)).count(), 3, "{placements:?}");
    assert!(placements.contains_key(TRANSACTIONS) && placements.contains_key(OFFSETS), "{placements:?}");
    assert!(placements.values().flatten().all(|partition| partition.replicas.len() == 3), "{placements:?}");
}

#[test]
fn hosts_keep_working_while_one_of_three_brokers_is_dead_and_the_output_is_one_hosts() {
    let mut brokers = Server::kafka_cluster();
    let scene = scene_on(&brokers[0].variable("KAFKA_BROKERS"));
    scene.feed(2000);
    let mut hosts = [(); 2].map(|()| scene.host(&[]));

    let victim = scene.under_load(|| {
        scene.working_on(&mut hosts.each_mut());
        wait_for("the first output", || !scene.output.read("read_committed").is_empty());
        assert_all_topics_have_three_replicas(&scene);
        wait_for_replicas_in_sync(&scene, 3);

        // The transaction coordinator is the broker that the sinks miss most.
        let placements = scene.input.placements();
        let id = placements[TRANSACTIONS][0].leader;
        let leads_input = placements[&scene.input.name].iter().any(|partition| partition.leader == id);
        assert!(leads_input, "broker {id} leads no partition of the input: {placements:?}");
        let victim = id as usize - 1;
        brokers[victim].kill();

        wait_for_replicas_in_sync(&scene, 2);
        scene.working_on(&mut hosts.each_mut());
        // More than `max_delay`, so that windows both open and close without the broker.
        let fed = scene.fed.load(SeqCst);
        wait_for("more input", || scene.fed.load(SeqCst) > fed + 1500);
        victim
    });
    // All the output arrives while the broker is still dead.
    let expected = scene.one_hosts_output();
    scene.assert_output(&expected);
    assert!(expected.iter().filter(|row| row.contains(r#""key":"[]""#)).count() > 5, "few windows have closed");

    scene.under_load(|| {
        brokers[victim].start();
        wait_for_replicas_in_sync(&scene, 3);
        scene.working_on(&mut hosts.each_mut());
    });
    scene.assert_output(&scene.one_hosts_output());
    drop(hosts.map(Host::stop));
    assert_eq!(scene.bucket.list("checkpoints/dead-letters"), [""; 0]);
}
