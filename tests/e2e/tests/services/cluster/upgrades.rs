//! Rolling out a new version, one host at a time.

use super::*;

const V2: &str = r#"module = "running-total-v2.wasm""#;

fn version_of(task: &Value) -> &Value {
    &task["versions"]["op"]["states"]["totals"]
}

/// Asserts that each key's counts have no gap or repeat, whichever version produced them.
#[track_caller]
fn assert_counts(scene: &Scene) {
    let counts = |rows: Vec<Value>| sorted(rows.iter().map(|row| json!([row["key"], row["count"]])).collect());
    let expected = counts(scene.one_hosts_output().iter().map(|row| serde_json::from_str(row).unwrap()).collect());
    wait_for("all the output", || scene.output.read("read_committed").len() >= expected.len());
    assert_eq!(counts(scene.output.rows()), expected);
}

#[test]
fn hosts_are_swapped_one_by_one_and_an_older_host_refuses_a_newer_task() {
    let scene = Scene::of(2, totals().operator(r#"key = "g""#)).failing_over_after("60s");
    let b = scene.under_load(|| {
        let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
        let status = scene.working_on(&mut [&mut a, &mut b]);
        let swapped = a.tasks_in(&status)[0] as usize;
        a.job.set_pipeline(scene.pipeline.clone().operator(r#"key = "n""#));
        a.job.tidemill(&["swap"]).exits(1).says("moves state between tasks");
        a.job.set_pipeline(scene.pipeline.clone().operator(V2));
        a.job.tidemill(&["swap"]).succeeds().says("from version 1 to 2").says(&format!("task {swapped} (by-op)"));
        let status =
            scene.status_when("the new version", &mut [&mut a], |status, _| version_of(&tasks(status)[swapped]) == 2);
        assert_eq!(version_of(&tasks(&status)[1 - swapped]), 1);
        scene.desk.tidemill(&["stop", "--savepoint", "mixed"]).exits(1).says("finish the upgrade");
        assert_eq!(scene.desk.tidemill(&["state", "get", "pipeline.toml", "g3"]).succeeds().rows().len(), 1);

        a.stop();
        let status = scene.status_when("the refusal", &mut [&mut b], |status, _| {
            tasks(status)[swapped]["phase"] == "refused" && tasks(status)[swapped]["problem"].is_string()
        });
        let (refused, other) = (&tasks(&status)[swapped], &tasks(&status)[1 - swapped]);
        assert!(refused["problem"].as_str().unwrap().contains("lower version 1"), "{refused}");
        assert_eq!((version_of(refused), &other["phase"]), (&json!(2), &json!("running")));

        b.job.set_pipeline(scene.pipeline.clone().operator(V2));
        b.job.tidemill(&["swap"]).succeeds();
        let status = scene.working_on(&mut [&mut b]);
        assert!(tasks(&status).iter().all(|task| version_of(task) == 2), "{status}");
        b
    });
    assert_counts(&scene);
    b.stop();

    let part =
        scene.bucket.list("checkpoints/savepoints").into_iter().find(|path| path.ends_with("savepoint.json")).unwrap();
    let part = scene.bucket.url(part.trim_end_matches("/savepoint.json"));
    scene.desk.tidemill(&["state", "verify", &part]).succeeds();
    scene.run_all(&["--from-savepoint", &part, "--rewind"]).exits(1).says("only what task");
}

#[test]
fn a_swap_that_fails_part_way_says_how_far_it_got_and_can_be_finished() {
    let old = probe().operator("key = \"@key\"\nconfig = { rename = { value = \"totals\" } }");
    let scene = Scene::of(2, old).failing_over_after("60s");
    let mut host = scene.host(&[]);
    let send = |host: &mut Host, records: &[(&str, i32, Value)]| {
        let expected = scene.output.rows().len() + records.len();
        scene.input.send(records.iter().map(|(key, task, record)| Message::json(record.clone()).keyed(key).to(*task)));
        host.process.wait_for("their results", || scene.output.read("read_committed").len() == expected);
    };
    let put = |value| script("", 0, json!([{"put": value}]));
    let sound = put(json!({"count": 1, "total": 1}));
    send(&mut host, &[("a", 0, sound.clone()), ("b", 1, sound), ("odd", 1, put(json!("text")))]);

    let swap = |host: &Host| host.job.tidemill(&["swap", "--trial", "0s"]);
    host.job
        .set_pipeline(scene.pipeline.clone().operator("module = \"running-total.wasm\"\nconfig = { field = \"n\" }"));
    swap(&host).exits(1).says("task 1 (sources): ").says(r#""odd""#).says("swapped before it: task 0 (sources);");
    swap(&host).exits(1).says("this swap changed no task");
    // Only the new version accepts the first record, and only the old version accepts the second.
    send(&mut host, &[("a", 0, at("", 1)), ("odd", 1, script("", 1, json!(["clear"])))]);
    swap(&host).succeeds().says("task 1 (sources)").never_says("task 0 (sources)");
    send(&mut host, &[("a", 0, at("", 2)), ("b", 1, at("", 2))]);
    host.stop();
    let totals = scene.output.rows().into_iter().filter(|row| row["count"].is_number());
    let counts = sorted(totals.map(|row| json!([row["key"], row["count"]])).collect());
    assert_eq!(counts, [r#"["a",2]"#, r#"["a",3]"#, r#"["b",2]"#]);
}

#[test]
fn a_swap_that_a_stop_cuts_short_is_no_success() {
    let (scene, swap) = (Scene::in_place(2).failing_over_after("60s"), ["swap", "--trial", "1h"]);
    let mut host = scene.host(&[]);
    scene.shared_by(&mut [&mut host]);
    host.job.set_pipeline(scene.pipeline.clone().operator(V2));
    let mut swap = Process::spawn(host.job.command(&swap));
    swap.wait_for("its first savepoint", || !scene.bucket.list("checkpoints/savepoints").is_empty());
    host.process.stop().succeeds();
    swap.wait().exits(1).says("swap").says("put the pipeline file back").never_says("starts on it");
    assert_eq!(version_of(&tasks(&scene.status())[1]), 1);
}

#[test]
fn a_rolling_restart_upgrades_every_task() {
    let scene = Scene::in_place(2).failing_over_after("60s");
    let upgraded = |host: Host| {
        host.job.set_pipeline(scene.pipeline.clone().operator(V2));
        host.process.stop().succeeds();
        Host { process: host.job.spawn(CLUSTER), job: host.job }
    };
    let hosts = scene.under_load(|| {
        let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
        scene.working_on(&mut [&mut a, &mut b]);
        let mut a = upgraded(a);
        scene.working_on(&mut [&mut a, &mut b]);
        let mut b = upgraded(b);
        let status = scene.working_on(&mut [&mut a, &mut b]);
        assert!(tasks(&status).iter().all(|task| version_of(task) == 2), "{status}");
        [a, b]
    });
    assert_counts(&scene);
    drop(hosts.map(Host::stop));
}

#[test]
fn a_drop_that_was_asked_for_once_spares_a_later_versions_state() {
    let scene = Scene::in_place(2).failing_over_after("60s");
    scene.feed(100);
    let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
    let status = scene.shared_by(&mut [&mut a, &mut b]);
    let moved = a.tasks_in(&status)[0] as usize;
    b.job.set_pipeline(scene.pipeline.clone().operator(r#"config = { field = "ts" }"#));
    b.job.tidemill(&["swap", "--drop-state", "op", "--trial", "0s"]).succeeds().says("drops all its state");
    a.job.set_pipeline(scene.pipeline.clone().operator(V2));
    a.job.tidemill(&["swap", "--trial", "0s"]).succeeds();
    a.stop();
    let assert_refuses = |host: &mut Host| {
        let status = scene.status_when("the task to arrive", &mut [host], |status, hosts| {
            hosts[0].is_named(&tasks(status)[moved]["host"]) && tasks(status)[moved]["phase"] != "starting"
        });
        let task = &tasks(&status)[moved];
        assert_eq!((&task["phase"], version_of(task)), (&json!("refused"), &json!(2)));
    };
    assert_refuses(&mut b);
    b.stop();
    let mut c = scene.host(&["--drop-state", "op"]);
    assert_refuses(&mut c);
    for typo in ["opp", "op.nothing"] {
        c.job.tidemill(&["swap", "--drop-state", typo]).exits(1).says("drops nothing");
    }
    c.job.tidemill(&["swap", "--drop-state", "op"]).succeeds().says("drops `op` from tasks");
    assert_eq!(version_of(&tasks(&scene.shared_by(&mut [&mut c]))[moved]), 1);
}

#[test]
fn a_sink_or_an_input_of_one_is_added_only_once_every_host_has_stopped() {
    let (mut scene, second) = (Scene::in_place(2), Topic::new(1));
    let a = scene.host(&[]);
    scene.feed(100);
    scene.assert_output(&scene.one_hosts_output());
    let rewired = scene.bucket.job(scene.pipeline.clone().sink(r#"inputs = ["op", "in"]"#));
    rewired.run(&[CLUSTER, UNTIL_IDLE].concat()).exits(1).says("`in -> ").says("stop every host");
    scene.change(|pipeline| pipeline.table("sinks.second", &format!("inputs = [\"op\"]\n{}", second.line(""))));
    scene.run_all(&[]).exits(1).says(&second.name).says("stop every host");
    a.stop();
    scene.feed(50);
    scene.run_all(&[]).succeeds();
    assert_eq!((scene.output.rows().len(), second.rows().len()), (150, 50));
}
