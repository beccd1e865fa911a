//! A fault in one task or one host stays there.

use super::*;

fn phases(status: &Value) -> Value {
    column(tasks(status), "phase")
}

#[test]
fn a_task_that_keeps_failing_is_parked_and_loses_nothing() {
    let mut scene = Scene::in_place(2).failing_over_after("60s");
    scene.change(|pipeline| pipeline.table("errors", r#"policy = "stop""#));
    scene.feed(100);
    let mut a = scene.host(&[]);
    scene.shared_by(&mut [&mut a]);
    scene.input.send([Message::json(json!({"ts": 100, "n": "many"})).keyed("odd").to(1)]);
    let parked = scene
        .status_when("task 1 to be parked", &mut [&mut a], |status, _| phases(status) == json!(["running", "parked"]));
    assert!(tasks(&parked)[1]["problem"].as_str().unwrap().contains(&scene.input.name), "{parked}");
    scene.desk.tidemill(&["status"]).succeeds().stdout.find("parked").unwrap();

    let written = scene.output.rows().len();
    scene.feed(100);
    a.process.wait_for("task 0's output", || scene.output.rows().len() > written);
    a.job.tidemill(&["swap"]).succeeds().says("starts its parked tasks again");
    wait_for("it to be parked again", || a.process.stderr().matches("keeps failing").count() == 2);
    a.stop();

    scene.run_all(&[]).exits(1).says("task 1 (sources) has failed");
    scene.change(|pipeline| pipeline.without("errors", "policy"));
    scene.run_all(&[]).succeeds();
    scene.assert_output(&scene.one_hosts_output());
    assert_eq!(scene.bucket.rows("checkpoints/dead-letters").len(), 1);
}

#[test]
fn a_later_stage_does_not_wait_for_a_sender_that_is_parked_in_its_backlog() {
    let mut scene = Scene::of(2, totals()).failing_over_after("60s");
    scene.change(|pipeline| pipeline.table("errors", r#"policy = "stop""#));
    scene.input.feed(0, ones(0..50));
    scene.input.feed(1, [at("b", 0), json!({"k": "b"})].into_iter().chain((1..3000).map(|time| at("b", time))));
    let mut a = scene.host(&[]);
    scene.status_when("task 1 to be parked", &mut [&mut a], |status, _| phases(status) == json!(["running", "parked"]));
    a.process.wait_for("task 0's records", || scene.output.rows().len() == 51);
}

#[test]
fn a_host_that_is_cut_off_from_the_store_gives_up_its_tasks_and_joins_again() {
    let scene = Scene::three_stages(2).failing_over_after("4s");
    let store = scene.bucket.proxy();
    let hosts = scene.under_load(|| {
        let job = scene.bucket.job_through(&store, &scene.pipeline);
        let (mut a, mut b) = (Host { process: job.spawn(CLUSTER), job }, scene.host(&[]));
        scene.working_on(&mut [&mut a, &mut b]);
        store.cut();
        a.process.wait_to_say("so its tasks go to others");
        scene.working_on(&mut [&mut b]);
        store.fix();
        scene.working_on(&mut [&mut a, &mut b]);
        [a, b]
    });
    scene.assert_output(&scene.one_hosts_output());
    drop(hosts.map(Host::stop));
}

fn summing(scene: &Scene, field: &str) -> Pipeline {
    scene.pipeline.clone().operator(&format!("config = {{ field = {field:?} }}"))
}

fn start(scene: &Scene, pipeline: &Pipeline, flags: &[&str]) -> Host {
    let job = scene.bucket.job(pipeline);
    Host { process: job.spawn(&[CLUSTER, flags].concat()), job }
}

fn run_all(scene: &Scene, pipeline: &Pipeline, flags: &[&str]) -> Outcome {
    start(scene, pipeline, &[UNTIL_IDLE, flags].concat()).process.wait().succeeds()
}

#[test]
fn a_host_with_an_older_pipeline_takes_no_upgraded_task_until_a_swap_says_so() {
    let scene = Scene::in_place(1).failing_over_after("60s");
    scene.feed(100);
    let [old, new] = ["n", "ts"].map(|field| summing(&scene, field));
    run_all(&scene, &old, &[]);
    run_all(&scene, &new, &[]).says("is upgraded");

    let mut host = start(&scene, &old, &["--drop-state", "op"]);
    let status = scene.status_when("the refusal", &mut [&mut host], |status, _| {
        tasks(status)[0]["problem"].as_str().is_some_and(|why| why.contains("earlier version"))
    });
    assert_eq!(phases(&status), json!(["refused"]));
    host.job.tidemill(&["swap"]).succeeds().says("goes back to an earlier version");
    scene.shared_by(&mut [&mut host]);
    host.stop().says("older than the cluster's").says("is upgraded").never_says("drops");
}

#[test]
fn a_drop_that_is_left_on_the_command_line_applies_once() {
    let scene = Scene::in_place(1);
    let drop_state = ["--drop-state", "op"];
    for (round, (field, flags)) in [("n", &[][..]), ("ts", &drop_state), ("n2", &drop_state)].into_iter().enumerate() {
        scene.input.send([Message::json(json!({"ts": round, "n": 1, "n2": 1})).keyed("a")]);
        run_all(&scene, &summing(&scene, field), flags);
    }
    assert_eq!(column(&scene.output.rows(), "count"), json!([1, 1, 2]));
}

#[test]
fn a_tasks_workers_follow_the_number_of_tasks_on_its_host() {
    let scene = Scene::in_place(4).failing_over_after("60s");
    let hosts = scene.under_load(|| {
        let job = scene.bucket.job(&scene.pipeline).with_variable("TIDEMILL_LOG", Some("info,tidemill_engine=debug"));
        let mut a = Host { process: job.spawn(CLUSTER), job };
        scene.working_on(&mut [&mut a]);
        let mut b = scene.host(&[]);
        a.process.wait_to_say("split anew workers=2");
        scene.working_on(&mut [&mut a, &mut b]);
        b.stop();
        a.process.wait_to_say("split anew workers=1");
        scene.working_on(&mut [&mut a]);
        a
    });
    scene.assert_output(&scene.one_hosts_output());
    hosts.stop();
}
