//! Watermarks, order and dead letters across a shuffle.

use super::*;

#[test]
fn a_backlog_gives_one_hosts_windows_totals_and_late_records() {
    let pipeline = totals()
        .table("operators.groups", &format!("module = \"window.wasm\"\ninputs = [\"in\"]\nkey = \"k\"\n{COUNT}"))
        .source(r#"time = { field = "ts", unit = "ms", max_delay = "20ms" }"#)
        .sink(r#"inputs = ["op", "groups", "groups.late"]"#);
    let (scene, mut random) = (Scene::of(3, pipeline), seeded());
    let record = |time: i64| {
        let record = json!({"k": random.u8(..9), "ts": time - if random.u8(..10) == 0 { random.i64(0..150) } else { 0 }, "n": time});
        Message::json(record).to(random.i32(0..3))
    };
    scene.input.send((1000..21_000).map(record));
    let (a, b) = (scene.host(UNTIL_IDLE), scene.host(UNTIL_IDLE));
    drop((a.process.wait().succeeds(), b.process.wait().succeeds()));
    let expected = scene.one_hosts_output();
    assert!(expected.iter().filter(|row| row.contains("\"ts\"")).count() > 100, "few records were late");
    assert_eq!(scene.output.rows().len(), expected.len());
    scene.assert_output(&expected);
}

#[test]
fn an_idle_partition_follows_the_others_watermark_in_place_and_after_a_change_of_key() {
    let pipeline = windows()
        .operator(r#"key = "@key""#)
        .table("operators.all", &format!("module = \"window.wasm\"\ninputs = [\"op\"]\nkey = []\n{COUNT}"))
        .source(r#"time = { field = "ts", unit = "ms", idle_after = "1s" }"#)
        .sink(r#"inputs = ["all"]"#);
    let scene = Scene::of(3, pipeline);
    let keyed = |key: &str, time, partition| Message::json(at("", time)).keyed(key).to(partition);
    scene.input.send([keyed("a", 5, 0), keyed("b", 7, 1), keyed("b", 500, 1)]);
    let (a, b) = (scene.host(&[]), scene.host(&[]));
    scene.assert_output(&sorted(vec![json!({"key": "[]", "start": 0, "end": 100, "n": 2, "s": 2})]));
    drop((a.stop(), b.stop()));
}

#[test]
fn a_dead_letter_after_a_change_of_key_names_the_input_and_goes_beside_the_checkpoints() {
    let scene = Scene::of(2, totals());
    scene.input.feed(0, ones(0..3));
    scene.input.feed(1, [at("a", 1), json!({"ts": 2}), json!({"k": "a", "ts": 3, "n": "x"})]);
    scene.run_all(&[]).succeeds();
    let mut origins =
        sorted(scene.bucket.rows("checkpoints/dead-letters").iter().map(|letter| letter["origin"].clone()).collect());
    for offset in [2, 1] {
        assert_eq!(
            origins.pop().unwrap(),
            json!({"topic": scene.input.name, "partition": 1, "offset": offset}).to_string()
        );
    }
    assert_eq!((origins.len(), scene.output.rows().len()), (0, 4));
}

#[test]
fn a_join_by_fields_of_topics_with_other_partition_counts_gives_one_hosts_pairs() {
    let (right, join) = (Topic::new(3), r#"config = { kind = "interval", lower = "-7ms", upper = "7ms" }"#);
    let pipeline = Pipeline::of("join")
        .operator(&format!("inputs = [\"in\", \"right\"]\nkey = \"g\"\nrepartition = true\n{join}"))
        .table("sources.right", &format!("{}\ntime = {{ field = \"ts\", unit = \"ms\" }}", right.line("")));
    let scene = Scene::of(2, pipeline);
    scene.feed(600);
    scene.feed_to(&right, 0..600);
    scene.run_all(&[]).succeeds();
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn a_lookup_table_reaches_every_task_before_the_stream() {
    let table = Topic::new(3);
    let pipeline = totals()
        .operator(r#"inputs = ["in", "table"]"#)
        .table("sources.table", &format!("{}\npreload = true", table.line("")));
    let scene = Scene::of(3, pipeline);
    // Its times are the wall clock's, far ahead of the stream's.
    table.send((0..3000).map(|index| Message::json(json!({"k": index % 50, "n": 0})).to(index % 3)));
    scene.input.send((0..300).map(|time| Message::json(json!({"k": time % 50, "ts": time, "n": 1})).to(time % 3)));
    scene.run_all(&[]).succeeds();
    scene.assert_output(&scene.one_hosts_output());
}

#[test]
fn with_so_many_tasks_that_watermarks_are_thinned_the_windows_are_still_one_hosts() {
    let scene = Scene::of(17, windows().operator(r#"key = "g""#));
    scene.feed(2000);
    scene.run_all(&[]).succeeds();
    scene.assert_output(&scene.one_hosts_output());
}
