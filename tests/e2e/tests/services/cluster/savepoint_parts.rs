//! Who writes and who reads each part of a cluster's savepoint.

use std::collections::BTreeSet;

use super::*;

/// The parts whose state files were requested with this method.
fn parts_in(requests: &[String], method: &str) -> BTreeSet<String> {
    let of_state = requests.iter().filter(|request| request.starts_with(method) && request.contains("/state/"));
    of_state.filter_map(|request| Some(request.split_once("/parts/")?.1.split_once('/')?.0.into())).collect()
}

#[test]
fn the_hosts_write_the_parts_and_no_state_passes_through_the_command() {
    let scene = Scene::three_stages(4);
    let (store, saved) = (scene.bucket.proxy(), scene.bucket.url("saved"));
    let hosts = scene.under_load(|| {
        let mut hosts = [(); 2].map(|()| scene.host(&[]));
        scene.working_on(&mut hosts.each_mut());
        let desk = scene.bucket.job_through(&store, &scene.pipeline);
        desk.tidemill(&["stop", "--savepoint", &saved]).succeeds().never_says("copies it");
        hosts
    });
    let requests = store.take_requests();
    assert!(requests.iter().any(|request| request.starts_with("PUT") && request.contains("saved/savepoint.json")));
    let of_state: Vec<_> = requests.iter().filter(|it| it.contains("/data/") || it.contains("/state/")).collect();
    assert_eq!(of_state, [""; 0]);
    drop(hosts.map(|host| host.process.wait().succeeds()));

    scene.desk.tidemill(&["state", "verify", &saved]).succeeds();
    scene.feed(500);
    scene.run_all(&["--from-savepoint", &saved]).succeeds();
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn the_command_copies_the_parts_that_the_hosts_cannot_write() {
    let scene = Scene::in_place(2);
    let store = scene.bucket.proxy();
    scene.feed(100);
    let job = scene.bucket.job_through(&store, &scene.pipeline);
    let mut host = Host { process: job.spawn(CLUSTER), job };
    scene.shared_by(&mut [&mut host]);
    scene.assert_output(&scene.one_hosts_output());
    store.hold(&["PUT", "/parts/"]);
    let saved = scene.bucket.url("saved");
    let mut saving = Process::spawn(scene.desk.command(&["savepoint", "--to", &saved]));
    saving.wait_for("the host to begin", || store.is_triggered());
    host.process.kill();
    saving.wait().succeeds().says("this command copies it");
    assert_eq!(scene.desk.tidemill(&["state", "export", &saved]).succeeds().rows().len(), 61);
}

#[test]
fn a_host_reads_only_the_parts_that_its_tasks_need() {
    for (partitions, parts_for_each_task) in [(4, 1), (8, 1), (2, 2)] {
        let mut scene = Scene::of(4, totals().operator(r#"key = "ts""#)).failing_over_after("6s");
        let saved = scene.bucket.url("saved");
        scene.feed(200);
        scene.run_all(&[]).succeeds();
        scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();
        let exported = |scene: &Scene| sorted(scene.desk.tidemill(&["state", "export"]).succeeds().rows());
        let before = exported(&scene);

        // The new cluster has a store of its own, so no host checks the whole savepoint first.
        let other = Topic::new(partitions);
        let (url, input) = (scene.bucket.url("new"), if partitions == 4 { &scene.input } else { &other }.line(""));
        scene.change(|it| it.source(&input).source("skip_lost = true").table("checkpoints", &format!("url = {url:?}")));
        let start = |store: &Proxy| {
            let job = scene.bucket.job_through(store, &scene.pipeline);
            Host { process: job.spawn(&[CLUSTER, &["--from-savepoint", &saved]].concat()), job }
        };
        // The group waits for a host that dies before it has restored anything, so the next two get their tasks together.
        let stores = [(); 3].map(|()| scene.bucket.proxy());
        stores[2].hold(&["GET", "/state/"]);
        let mut doomed = start(&stores[2]);
        doomed.process.wait_for("its first download", || stores[2].is_triggered());
        doomed.process.kill();
        let mut hosts = [&stores[0], &stores[1]].map(start);
        scene.shared_by(&mut hosts.each_mut());
        let mut all = BTreeSet::new();
        for (host, store) in hosts.iter().zip(&stores) {
            let log = host.process.stderr();
            let own = (0..partitions).filter(|task| log.contains(&format!("task {task} is assigned")));
            let needed =
                own.flat_map(|task| (0..parts_for_each_task).map(move |n| format!("{}-1", (task + 2 * n) % 4)));
            let read = parts_in(&store.take_requests(), "GET");
            assert!(read.is_subset(&needed.collect()), "{read:?} of {partitions}: {log}");
            all.extend(read);
        }
        assert_eq!(all.len(), 4);
        assert_eq!(exported(&scene), before);
    }
}

#[test]
fn each_task_gets_its_own_watermark_and_keys_back() {
    let windows = totals().operator(&format!("module = \"window.wasm\"\nkey = \"@key\"\n{COUNT}"));
    let scene = Scene::of(2, windows);
    // The keys are not where murmur2 would put them.
    let send = |key: &str, partition, time| scene.input.send([Message::json(at("", time)).keyed(key).to(partition)]);
    for (key, partition, time) in [("a", 0, 10), ("a", 0, 20), ("a2", 1, 10), ("a2", 1, 1000)] {
        send(key, partition, time);
    }
    scene.run_all(&[]).succeeds();
    assert_eq!(scene.output.rows().len(), 1);
    let saved = scene.bucket.url("saved");
    scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();

    // This is late in task 1 only. With the lowest watermark, it would open a window that has closed.
    send("a2", 1, 50);
    send("a2", 1, 1001);
    (0..20).for_each(|key| send(&format!("k{key}"), 0, 30));
    scene.run_all(&["--from-savepoint", &saved]).succeeds();
    assert_eq!((scene.output.rows().len(), &scene.status()["totals"]["late"]), (1, &json!(1)));
}

#[test]
fn a_damaged_part_is_found_before_the_cluster_is_replaced() {
    let scene = Scene::in_place(2);
    let saved = scene.bucket.url("saved");
    scene.feed(100);
    scene.run_all(&[]).succeeds();
    scene.desk.tidemill(&["savepoint", "--to", &saved]).succeeds();
    let tag = scene.tag();
    let table = scene.bucket.list("saved/parts/1-0/state").into_iter().find(|path| path.ends_with(".sst")).unwrap();
    let mut bytes = scene.bucket.get(&table).unwrap();
    bytes[0] ^= 1;
    scene.bucket.put(&table, bytes);
    scene.run_all(&["--from-savepoint", &saved]).exits(1).says("parts/1-0").says("checksum");
    scene.bucket.delete("saved/parts/0-0/savepoint.json");
    scene.desk.tidemill(&["state", "verify", &saved]).exits(1).says("parts/0-0").says("missing").says("checksum");
    assert_eq!(scene.tag(), tag);
}
