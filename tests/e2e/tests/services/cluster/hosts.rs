//! Hosts that join, leave, die, are suspended and are cut off.

use super::*;

#[test]
fn hosts_are_added_killed_frozen_and_removed_under_load_and_the_output_is_one_hosts() {
    let scene = Scene::three_stages(3).failing_over_after("4s");
    let last = scene.under_load(|| {
        let (mut a, mut b) = (scene.host(&[]), scene.host(&[]));
        scene.working_on(&mut [&mut a, &mut b]);
        let mut c = scene.host(&[]);
        scene.working_on(&mut [&mut a, &mut b, &mut c]);
        a.process.kill();
        scene.working_on(&mut [&mut b, &mut c]);
        b.process.signal(Signal::SIGSTOP);
        scene.working_on(&mut [&mut c]);
        b.process.signal(Signal::SIGCONT);
        b.process.wait_to_say("has not heard from this host in time");
        scene.working_on(&mut [&mut b, &mut c]);
        c.stop();
        scene.working_on(&mut [&mut b]);
        b
    });
    let expected = scene.one_hosts_output();
    scene.assert_output(&expected);
    assert!(expected.iter().filter(|row| row.contains(r#""key":"[]""#)).count() > 5, "few windows have closed");

    let repartition = Topic::find(&[&scene.tag(), "by-groups"]).unwrap();
    scene.under_load(|| {
        wait_for("what has been read to be deleted", || repartition.starts().iter().all(|start| *start > 0))
    });
    scene.assert_output(&scene.one_hosts_output());
    last.stop();
    scene.desk.tidemill(&["state", "verify"]).succeeds();
}

/// `TIDEMILL_FAULTS` sets the number of faults.
#[test]
fn faults_at_random_moments_leave_the_output_of_one_host() {
    let (scene, mut random) = (Scene::three_stages(3).failing_over_after("2s"), seeded());
    let faults = std::env::var("TIDEMILL_FAULTS").map_or(8, |count| count.parse().unwrap());
    let mut hosts = [(); 3].map(|()| scene.host(&[]));
    scene.under_load(|| {
        scene.working_on(&mut hosts.each_mut());
        for _ in 0..faults {
            let pause = Duration::from_millis(random.u64(..3000));
            let (host, signal) =
                (&mut hosts[random.usize(..3)], [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGSTOP][random.usize(..3)]);
            assert!(host.process.is_running(), "a host ended by itself");
            host.process.signal(signal);
            std::thread::sleep(pause * if signal == Signal::SIGSTOP { 2 } else { 1 });
            host.process.signal(Signal::SIGCONT);
            if signal != Signal::SIGSTOP {
                wait_for("it to end", || !host.process.is_running());
                host.process = host.job.spawn(CLUSTER);
            }
            std::thread::sleep(pause / 2);
        }
        scene.working_on(&mut hosts.each_mut());
    });
    scene.assert_output(&scene.one_hosts_output());
    scene.desk.tidemill(&["stop", "--savepoint", "saved"]).succeeds();
    scene.desk.tidemill(&["state", "verify", "saved"]).succeeds();
}

#[test]
fn only_the_tasks_that_move_stop_and_they_take_a_checkpoint_first() {
    let mut scene = Scene::in_place(4).failing_over_after("60s");
    scene.change(Pipeline::unhurried);
    scene.feed(1000);
    let mut a = scene.host(&[]);
    scene.status_when("all to be read", &mut [&mut a], |status, _| status["totals"]["read"] == 1000);
    assert_eq!(scene.output.rows().len(), 0);

    let mut b = scene.host(&[]);
    let status = scene.shared_by(&mut [&mut a, &mut b]);
    let (moved, log) = (b.tasks_in(&status), a.process.stderr());
    for task in 0..4 {
        assert_eq!(log.contains(&format!("task {task} (sources) has stopped")), moved.contains(&task), "{log}");
    }
    let read = |task: &u64| tasks(&status)[*task as usize]["read"].as_u64().unwrap();
    assert_eq!(scene.output.rows().len() as u64, moved.iter().map(read).sum::<u64>());
    let text = scene.desk.tidemill(&["status"]).succeeds().stdout;
    assert!(text.contains("cluster of 2 hosts") && text.contains(&format!(":{}", b.process.id())), "{text}");

    b.job.tidemill(&["stop"]).succeeds();
    scene.shared_by(&mut [&mut a]);
    a.stop();
    scene.assert_output(&scene.one_hosts_output());
    let status = scene.status();
    assert_eq!(
        [&status["phase"], &status["totals"]["read"], &tasks(&status)[3]["phase"]],
        [&json!("stopped"), &json!(1000), &json!("unassigned")]
    );
}

#[test]
fn a_host_that_wakes_with_output_of_its_own_publishes_and_deletes_nothing() {
    let mut scene = Scene::in_place(1);
    scene.change(Pipeline::unhurried);
    scene.feed(100);
    let mut a = scene.host(&[]);
    scene.status_when("all to be read", &mut [&mut a], |status, _| status["totals"]["read"] == 100);
    a.process.signal(Signal::SIGSTOP);
    scene.feed(50);
    scene.run_all(&[]).succeeds();
    let stored = || {
        scene
            .bucket
            .list("checkpoints/cluster")
            .into_iter()
            .filter(|path| path.contains("/task-0/"))
            .collect::<Vec<_>>()
    };
    let before = stored();

    // SIGTERM makes the old host try to checkpoint the 100 results that it still holds.
    a.process.signal(Signal::SIGTERM);
    a.process.end_with(Signal::SIGCONT).succeeds().never_says("has stopped");
    assert_eq!((stored(), scene.output.read("read_uncommitted").len()), (before, 150));
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn a_host_that_is_cut_off_from_the_broker_loses_its_tasks_and_joins_again() {
    let (scene, proxy) = (Scene::three_stages(2).failing_over_after("4s"), Proxy::kafka());
    let (a, b) = scene.under_load(|| {
        let through = scene
            .pipeline
            .clone()
            .source(&scene.input.line_through(&proxy, ""))
            .sink(&scene.output.line_through(&proxy, ""));
        let job = scene.bucket.job(through);
        let (mut a, mut b) = (Host { process: job.spawn(CLUSTER), job }, scene.host(&[]));
        scene.working_on(&mut [&mut a, &mut b]);
        proxy.cut();
        scene.working_on(&mut [&mut b]);
        proxy.fix();
        scene.working_on(&mut [&mut a, &mut b]);
        (a, b)
    });
    scene.assert_output(&scene.one_hosts_output());
    drop((a.stop(), b.stop()));
}

#[test]
fn a_cluster_waits_out_its_broker_and_its_store() {
    let mut scene = Scene::three_stages(2).failing_over_after("4s");
    let (broker, store) = (Proxy::kafka(), scene.bucket.proxy());
    let (direct, lines) =
        (scene.pipeline.clone(), [&scene.input, &scene.output].map(|topic| topic.line_through(&broker, "")));
    scene.change(|pipeline| pipeline.source(&lines[0]).sink(&lines[1]));
    let mut hosts = [(); 2]
        .map(|()| scene.bucket.job_through(&store, &scene.pipeline))
        .map(|job| Host { process: job.spawn(CLUSTER), job });
    scene.under_load(|| {
        scene.working_on(&mut hosts.each_mut());
        store.cut();
        hosts[0].process.wait_to_say("is unavailable");
        scene.status_when("their reports to lapse", &mut hosts.each_mut(), |status, _| status["phase"] == "stopped");
        store.fix();
        scene.working_on(&mut hosts.each_mut());
        broker.cut();
        hosts.iter_mut().for_each(|host| host.process.wait_to_say("has not heard from this host in time"));
        broker.fix();
        scene.working_on(&mut hosts.each_mut());
    });
    scene.change(|_| direct);
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn a_host_that_stops_without_its_sink_says_so_and_the_next_publishes_for_it() {
    let (mut scene, proxy) = (Scene::in_place(1), Proxy::kafka());
    scene.change(Pipeline::unhurried);
    scene.feed(100);
    let job = scene.bucket.job(scene.pipeline.clone().sink(&scene.output.line_through(&proxy, "")));
    let mut host = Host { process: job.spawn(CLUSTER), job };
    scene.status_when("all to be read", &mut [&mut host], |status, _| status["totals"]["read"] == 100);
    proxy.cut();
    host.stop().says("its last checkpoint");
    assert_eq!(scene.output.rows().len(), 0);
    scene.run_all(&[]).succeeds();
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn hosts_may_share_a_folder_and_each_serves_its_own_tasks_metrics() {
    let scene = Scene::three_stages(2).failing_over_after("60s");
    scene.feed(500);
    let (mut a, mut b) =
        (scene.desk.spawn(&[CLUSTER, &["--listen", "127.0.0.1:0"]].concat()), scene.desk.spawn(CLUSTER));
    scene.assert_output(&scene.one_hosts_output());
    scene.desk.run(&[]).exits(1).says("already running");
    a.wait_to_say("the dashboard is at");
    let log = a.stderr();
    let address = log.split("http://").nth(1).unwrap().split('/').next().unwrap();
    let token = log.split("#token=").nth(1).unwrap().lines().next().unwrap();
    let get = |path: &str| http_get(address, path, token);
    b.wait_for("one task each", || get("/metrics").contains("tidemill_tasks{phase=\"running\"} 1"));
    let metrics = get("/metrics");
    assert_eq!(metrics.matches("# TYPE tidemill_operator_records_total").count(), 1);
    assert!(
        metrics.lines().any(|line| line.starts_with("tidemill_operator_records_total{operator=\"groups\",task=")
            && line.contains("stage=\"by-groups\"")),
        "{metrics}"
    );
    let status: Value = serde_json::from_str(get("/api/status").split_once("\r\n\r\n").unwrap().1).unwrap();
    let names = |parts: &str| column(status[parts].as_array().unwrap(), "name");
    assert_eq!(
        [names("sources"), names("operators"), names("sinks")],
        [json!(["in"]), json!(["op", "groups", "all"]), json!(["out"])]
    );
    scene.desk.tidemill(&["stop"]).succeeds();
    drop((a.wait().succeeds(), b.wait().succeeds()));
}

fn http_get(address: &str, path: &str, token: &str) -> String {
    use std::io::Write;
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn a_host_that_wakes_after_a_fresh_start_elsewhere_publishes_nothing_and_stops() {
    let mut scene = Scene::in_place(1);
    let parts = format!("inputs = [\"op\"]\n{}", scene.bucket.line("parts/"));
    scene.change(|pipeline| pipeline.unhurried().table("sinks.parts", &parts));
    scene.feed(10);
    scene.run_all(&[]).succeeds();
    scene.feed(20);
    let mut a = scene.host(&[]);
    scene.status_when("all to be read", &mut [&mut a], |status, _| status["totals"]["read"] == 30);
    a.process.signal(Signal::SIGSTOP);
    scene.status_when("its report to lapse", &mut [], |status, _| status["phase"] == "stopped");
    scene.run_all(&["--fresh", "--yes"]).succeeds();
    a.process.end_with(Signal::SIGCONT).exits(1).says("started afresh elsewhere");
    assert_eq!((scene.output.read("read_uncommitted").len(), scene.bucket.rows("parts").len()), (10 + 30, 30));
}
