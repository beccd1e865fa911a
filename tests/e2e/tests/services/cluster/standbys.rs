//! State that is already on a host's disk when a task arrives.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use super::*;

/// The inodes of a host's large files, in the folders whose names have this prefix.
fn large_files(host: &Host, folder: &str) -> BTreeSet<u64> {
    let files = host
        .job
        .files(".tidemill")
        .into_iter()
        .filter(|(name, bytes)| *bytes > 1 << 20 && name.contains(&format!("/{folder}")));
    files.flat_map(|(name, _)| host.job.path(&name).metadata()).map(|found| found.ino()).collect()
}

fn with_large_state() -> Scene {
    let (mut scene, mut random) = (Scene::in_place(2).failing_over_after("4s"), seeded());
    scene.change(Pipeline::unhurried);
    scene
        .input
        .send((0..4000).map(|time| Message::json(at("", time)).keyed(noise(&mut random, 1000)).to(time as i32 % 2)));
    // With the default memory budget, each task writes all of its state as one file.
    scene.bucket.job(&scene.pipeline).run(&["--cluster", "--until-idle"]).succeeds();
    scene
}

#[test]
fn a_task_that_comes_back_uses_the_files_that_it_left() {
    let scene = with_large_state();
    let mut a = scene.host(&[]);
    scene.shared_by(&mut [&mut a]);
    let (files, mut b) = (large_files(&a, "state-"), scene.host(&[]));
    assert_eq!(files.len(), 2);
    scene.shared_by(&mut [&mut a, &mut b]);
    wait_for("the task that left to be cleared away", || large_files(&a, "state-").len() == 1);
    assert_eq!(large_files(&a, "kept"), files);
    b.stop();
    scene.shared_by(&mut [&mut a]);
    assert_eq!(large_files(&a, "state-"), files);
}

#[test]
fn a_standby_takes_a_task_over_from_its_own_disk() {
    let scene = with_large_state();
    let (mut a, mut b) = (scene.host(&[]), scene.host(&["--standby"]));
    let status = scene.shared_by(&mut [&mut a, &mut b]);
    let others = json!(a.tasks_in(&status));
    scene.status_when("the copy", &mut [&mut b], |status, _| {
        column(status["hosts"].as_array().unwrap(), "standby_for").as_array().unwrap().contains(&others)
    });
    wait_for("any task that left to be cleared away", || large_files(&b, "state-").len() == 1);
    let files = large_files(&b, "kept");
    assert_eq!(files.len(), 2, "{:?}", b.job.files(".tidemill"));
    a.process.kill();
    scene.shared_by(&mut [&mut b]);
    assert_eq!(large_files(&b, "state-"), files);
}

/// The hosts that keep a copy of task 0.
fn standbys<'a>(status: &Value, hosts: impl Iterator<Item = &'a Host>) -> Vec<usize> {
    let reports = status["hosts"].as_array().unwrap();
    let has_copy = |host: &Host| reports.iter().any(|it| host.is_named(&it["name"]) && it["standby_for"] == json!([0]));
    hosts.enumerate().filter(|(_, host)| has_copy(host)).map(|(index, _)| index).collect()
}

#[test]
fn a_task_has_no_more_standbys_than_the_file_asks_for() {
    let mut scene = Scene::in_place(1);
    scene.change(|pipeline| pipeline.table("cluster", "standbys = 3"));
    scene.run_all(&[]).exits(2).says("give 1 or 2");
    scene.change(|pipeline| pipeline.table("cluster", "standbys = 2"));
    scene.feed(10);
    let mut hosts = [(); 4].map(|()| scene.host(&["--standby"]));
    scene.status_when("two standbys of three spares", &mut hosts.each_mut(), |status, hosts| {
        let is_running = hosts.iter().any(|host| host.tasks_in(status) == [0]);
        is_running && status["hosts"][3].is_object() && standbys(status, hosts.iter().map(|host| &**host)).len() == 2
    });
}

#[test]
fn a_host_with_no_copy_lends_its_task_to_the_standby_until_it_has_one() {
    let (mut scene, mut random) = (Scene::in_place(1).failing_over_after("4s"), seeded());
    scene.change(Pipeline::unhurried);
    let keys: Vec<_> = (0..2000).map(|_| noise(&mut random, 10_000)).collect();
    let feed =
        |scene: &Scene, keys: &[String]| scene.input.send(keys.iter().map(|key| Message::json(at("", 1)).keyed(key)));
    feed(&scene, &keys);
    scene.bucket.job(&scene.pipeline).run(&["--cluster", "--until-idle"]).succeeds();
    scene.change(|pipeline| pipeline.table("checkpoints", r#"interval = "300ms""#));

    // Kafka gives the task to the spare whose member id sorts first, and that id begins with the client's.
    let named = |name: &str| {
        scene.pipeline.clone().source(&scene.input.line(&format!(r#"properties = {{ "client.id" = "{name}" }}"#)))
    };
    let start = |job: Job, flags: &[&str]| Host { process: job.spawn(&[CLUSTER, flags].concat()), job };
    let mut first = scene.host(&[]);
    scene.shared_by(&mut [&mut first]);
    let mut standby = start(scene.bucket.job(named("z")), &["--standby"]);
    scene.status_when("the copy", &mut [&mut standby], |status, hosts| {
        standbys(status, [&*hosts[0]].into_iter()) == [0]
    });
    let store = scene.bucket.proxy();
    let mut heir = start(scene.bucket.job_through(&store, named("a")), &[]);
    heir.process.wait_to_say("joins");
    store.hold(&["GET", ".sst"]);
    first.process.kill();
    heir.process.wait_to_say("its standby runs it");
    feed(&scene, &keys[..1]);
    standby.process.wait_for("a result", || scene.output.read("read_committed").len() == keys.len() + 1);
    assert_eq!(standby.tasks_in(&scene.status()), [0]);

    store.fix();
    scene.status_when("the recall", &mut [&mut heir, &mut standby], |status, hosts| hosts[0].tasks_in(status) == [0]);
    standby.process.wait_to_say("task 0 (sources) has stopped");
    feed(&scene, &keys[..1]);
    scene.assert_output(&scene.one_hosts_output());
}
