//! State that passes between one host and a cluster, and between clusters of other sizes.

use super::*;

#[test]
fn state_goes_from_one_host_to_a_cluster_and_back() {
    let scene = Scene::three_stages(3);
    let [first, second] = ["first", "second"].map(|name| scene.bucket.url(name));
    scene.feed(1050);
    scene.desk.run(UNTIL_IDLE).succeeds();
    scene.run_all(&[]).exits(1).says("checkpoints from one host");
    scene.desk.tidemill(&["savepoint", "--to", &first]).succeeds();

    let (a, b) = scene.under_load(|| {
        let mut a = scene.host(&["--from-savepoint", &first]);
        scene.working_on(&mut [&mut a]);
        // Start it with the same command line, as a supervisor would.
        let mut b = scene.host(&["--from-savepoint", &first]);
        scene.working_on(&mut [&mut a, &mut b]);
        scene.desk.run(&[]).exits(1).says("runs as a cluster");
        scene.desk.run(&["--from-savepoint", &first, "--rewind"]).exits(1).says("still running");
        scene.desk.tidemill(&["stop", "--savepoint", &second]).succeeds().says("stopped on every host");
        (a, b)
    });
    drop((a.process.wait().succeeds(), b.process.wait().succeeds()));
    scene.feed(500);

    let tag = scene.tag();
    scene.desk.run(&["--from-savepoint", &first]).exits(1).says("--rewind");
    scene.desk.run(&["--from-savepoint", &second, "--until-idle"]).succeeds();
    assert_eq!(scene.status()["totals"]["read"], scene.fed.load(SeqCst));
    scene.assert_output(&scene.one_hosts_output());
    assert_eq!(scene.bucket.list(&format!("checkpoints/cluster/{tag}")), [""; 0]);
    wait_for("its topics to go", || Topic::find(&[&tag]).is_none());
}

#[test]
fn a_savepoint_under_load_has_just_the_state_of_the_input_that_it_covers() {
    let scene = Scene::three_stages(2);
    let (a, b) = scene.under_load(|| {
        let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
        scene.working_on(&mut [&mut a, &mut b]);
        scene.desk.tidemill(&["savepoint", "--to", "saved"]).succeeds();
        scene.working_on(&mut [&mut a, &mut b]);
        (a, b)
    });
    scene.assert_output(&scene.one_hosts_output());
    drop((a.stop(), b.stop()));

    // A single host that restores the savepoint must end with the same state as one that read everything.
    let alone = scene
        .pipeline
        .clone()
        .without("checkpoints", "url")
        .without("sinks.out", "kafka")
        .sink(r#"path = "out.jsonl""#);
    let saved = scene.desk.path("saved");
    let [restored, whole] = [&["--from-savepoint", saved.to_str().unwrap()][..], &[]].map(|flags| {
        let job = Job::new(&alone);
        job.run(&[UNTIL_IDLE, flags].concat()).succeeds();
        sorted(job.tidemill(&["state", "export"]).succeeds().rows())
    });
    assert!(whole.len() > 61);
    assert_eq!(restored, whole);
    assert_eq!(sorted(scene.desk.tidemill(&["state", "export"]).succeeds().rows()), whole);
}

#[test]
fn state_goes_onto_a_topic_with_another_partition_count() {
    let mut scene = Scene::three_stages(2);
    scene.feed(1050);
    scene.run_all(&[]).succeeds();
    let saved = scene.bucket.url("saved");
    scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();

    let (before, wider) = (scene.pipeline.clone(), Topic::new(5));
    scene.feed_to(&wider, 1050..2000);
    scene.change(|pipeline| pipeline.source(&wider.line("")));
    scene.run_all(&[]).exits(1).says("its sources or their topics");
    scene.change(|pipeline| pipeline.source("skip_lost = true"));
    scene.run_all(&["--from-savepoint", &saved]).succeeds();
    assert_eq!(tasks(&scene.status()).len(), 5);

    // Both end with a record in every partition, so that the same windows are closed.
    let last =
        |topic: &Topic| (0..topic.partitions()).for_each(|partition| topic.feed(partition, [json!({"ts": 9000})]));
    scene.feed(950);
    [&scene.input, &wider].into_iter().for_each(last);
    scene.run_all(&[]).succeeds();
    scene.change(|_| before);
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn a_topic_that_grows_under_state_kept_by_its_keys_is_not_read_until_the_state_has_moved() {
    let scene = Scene::in_place(2);
    let (mut a, saved) = (scene.host(&[]), scene.bucket.url("saved"));
    scene.feed(200);
    scene.assert_output(&scene.one_hosts_output());
    scene.input.grow_to(3);
    scene.status_when("both tasks to notice", &mut [&mut a], |status, _| {
        let findings = status["findings"].to_string();
        findings.contains("grown from 2 to 3") && findings.contains("`repartition = true` (and 1 more like it)")
    });
    scene.feed(200);
    scene.desk.tidemill(&["stop", "--savepoint", &saved]).succeeds().says("after 200 records");
    a.process.wait().succeeds();
    scene.run_all(&["--from-savepoint", &saved]).succeeds();
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn a_topic_that_grows_before_a_change_of_key_is_read_on() {
    let mut scene = Scene::of(2, totals());
    let a = scene.host(&[]);
    scene.input.feed(1, ones(0..3));
    scene.assert_output(&scene.one_hosts_output());
    scene.input.grow_to(5);
    (2..5).for_each(|partition| scene.input.feed(partition, ones(3..4)));
    scene.assert_output(&scene.one_hosts_output());
    a.stop();

    let in_place = "module = \"probe.wasm\"\ninputs = [\"in\"]\nkey = \"@key\"";
    scene.change(|pipeline| pipeline.table("operators.local", in_place).sink(r#"inputs = ["op", "local"]"#));
    scene.host(&[]).process.wait_to_say("was added after the cluster began");
}

#[test]
fn state_goes_onto_fewer_partitions_and_only_a_fresh_start_deletes_a_folders_parts() {
    let mut scene = Scene::in_place(3);
    let (saved, folder, narrower) = (scene.bucket.url("saved"), scene.bucket.line("out/"), Topic::new(2));
    scene.change(|pipeline| pipeline.without("sinks.out", "kafka").sink(&folder));
    scene.feed(200);
    scene.run_all(&[]).succeeds();
    scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();
    scene.feed(100);
    let expected = scene.one_hosts_output();

    scene.feed_to(&narrower, 200..300);
    scene.change(|pipeline| pipeline.source(&narrower.line("")).source("skip_lost = true"));
    scene.run_all(&["--from-savepoint", &saved]).succeeds();
    assert_eq!((tasks(&scene.status()).len(), sorted(scene.bucket.rows("out"))), (2, expected));

    let tag = scene.tag();
    scene.run_all(&["--fresh"]).exits(1).says(&scene.bucket.url("out"));
    scene.run_all(&["--fresh", "--yes"]).succeeds();
    assert!(scene.bucket.list("out").iter().all(|path| !path.contains(&tag)));
}

#[test]
fn a_host_spares_the_state_of_a_job_that_is_going_back_to_one_host() {
    let scene = Scene::in_place(1);
    scene.feed(100);
    scene.run_all(&[]).succeeds();
    let saved = scene.bucket.url("saved");
    scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();
    let cluster: Vec<_> =
        scene.bucket.list("checkpoints/cluster").into_iter().map(|path| (scene.bucket.get(&path), path)).collect();
    scene.desk.run(&["--from-savepoint", &saved, "--until-idle"]).succeeds();

    // Put the store back as it was after that restore, but before the cluster was decommissioned.
    let last_spec = scene.bucket.list("checkpoints/cluster/charters").pop().unwrap();
    let ending = scene.bucket.get(&last_spec).unwrap();
    scene.bucket.delete(&last_spec);
    cluster.iter().for_each(|(bytes, path)| scene.bucket.put(path, bytes.clone().unwrap()));
    scene.run_all(&[]).succeeds();
    assert_eq!(scene.bucket.committed(), 100);

    // Now put it as it was once decommissioning had been recorded, but before anything was deleted.
    scene.bucket.put(&last_spec, ending);
    scene.desk.run(UNTIL_IDLE).succeeds();
    assert_eq!(scene.bucket.list(&format!("checkpoints/cluster/{}", scene.tag())), [""; 0]);
}

#[test]
fn keys_that_are_not_where_their_state_is_are_refused_and_repartitioning_fixes_that() {
    let mut scene = Scene::in_place(2);
    let everywhere =
        |time| scene.input.send((0..2).map(|partition| Message::json(at("", time)).keyed("a").to(partition)));
    everywhere(1);
    scene.run_all(&[]).succeeds();
    scene.desk.tidemill(&["savepoint", "--to", "both"]).succeeds();
    scene.desk.tidemill(&["state", "verify", "both"]).exits(1).says("in two partitions");
    let (tag, both) = (scene.tag(), scene.desk.path("both"));
    let moved = scene.bucket.job(scene.pipeline.clone().operator("repartition = true"));
    moved.run(&[CLUSTER, &["--from-savepoint", both.to_str().unwrap()]].concat()).exits(1).says("in two partitions");
    assert_eq!(scene.tag(), tag);

    scene.run_all(&["--fresh"]).exits(1).says("--yes");
    scene.desk.run(&["--fresh", "--yes", "--until-idle"]).succeeds();
    scene.desk.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    let saved = scene.desk.path("saved");
    let from = ["--from-savepoint", saved.to_str().unwrap(), "--rewind"];
    everywhere(2);
    scene.run_all(&from).exits(1).says("murmur2").says("repartition = true");
    scene.change(|pipeline| pipeline.operator("repartition = true"));
    scene.run_all(&from[..2]).exits(1).says("moves state between tasks").says("--rewind");
    for flags in [&[][..], &["--fresh", "--yes"]] {
        scene.run_all(&[&from[..], flags].concat()).succeeds();
        let state = scene.desk.tidemill(&["state", "get", "pipeline.toml", "a"]).succeeds().rows();
        assert_eq!((state.len(), &state[0]["value"]["count"]), (1, &json!(4)));
    }
}

#[test]
fn a_stopped_cluster_with_records_under_way_is_not_saved_until_a_host_has_taken_them() {
    let mut scene = Scene::of(1, totals());
    scene.change(Pipeline::unhurried);
    scene.input.feed(0, ones(0..5));
    let mut a = scene.host(&[]);
    scene.status_when("all to be read", &mut [&mut a], |status, _| status["totals"]["read"] == 5);
    a.stop();
    scene.desk.tidemill(&["savepoint", "--to", "early"]).exits(1).says("still on their way to task 0");
    let mut a = scene.host(&[]);
    scene.shared_by(&mut [&mut a]);
    scene.desk.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    assert_eq!(column(&scene.output.rows(), "count"), counted_to(5));
}
