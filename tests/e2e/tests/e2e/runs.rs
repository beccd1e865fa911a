//! Records that are passed to a guest as a group, with their state, behave as if each had been passed alone.

use tidemill_e2e::*;

use crate::fixtures::*;

/// Usually returns a command that lets the guest continue its group, and sometimes one of those that end the group.
fn random_command(random: &mut fastrand::Rng, time: i64) -> Value {
    match random.u8(..100) {
        0 => json!("clear"),
        1 => json!("map_clear"),
        2 => json!({"map_remove": time / 8 - random.i64(..2)}),
        3 => json!({"map_scan": {"reverse": random.bool()}}),
        4 => json!({"put": "x".repeat(random.choice([200, 900, 2000, 20_000]).unwrap())}),
        5 => json!({"fail": "as asked"}),
        6 => json!({"list_read": {}}),
        7..10 => json!({"set": {"after": random.i64(-3..40), "then": ["get", {"add": 1000}]}}),
        10 => json!({"cancel": {"after": random.i64(-20..40)}}),
        11..14 => json!({"append": time}),
        14..17 => json!({"count": 1}),
        17..20 => json!({"emit": {"to": "side"}}),
        20..23 => json!({"map_put": [time / 8 - 1, "behind"]}),
        23..40 => json!({"map_put": [time / 8, time]}),
        40..60 => json!({"map_get": time / 8 + random.i64(0..2)}),
        60..80 => json!("get"),
        _ => json!({"add": 1}),
    }
}

#[test]
fn random_scripts_give_what_plain_calls_do() {
    let ttls = [
        "{}",
        r#"{ value = { after = "6ms" }, map = { after = "4ms" } }"#,
        r#"{ value = { after = "40ms" }, map = { after = "9ms", refresh_on_read = true } }"#,
    ];
    for (seed, ttl) in (0..6).zip(ttls.iter().cycle()) {
        let (mut random, keys) = (fastrand::Rng::with_seed(seed), [3, 40][seed as usize / 3]);
        let record = |number: i64| {
            let time = 1000 + number / 4 - if random.u8(..10) == 0 { random.i64(0..12) } else { 0 };
            let commands = (0..random.u8(1..4)).map(|_| random_command(&mut random, time)).collect();
            script(&random.u8(..keys).to_string(), time, commands)
        };
        let records: Vec<_> = (0..6000).map(record).collect();
        let [packed, plain] = [false, true].map(|plain_calls| {
            let config = format!("config = {{ plain_calls = {plain_calls}, ttl = {ttl} }}");
            let job = Job::new(
                probe()
                    .source(r#"time = { field = "ts", unit = "ms", max_delay = "8ms" }"#)
                    .operator(&config)
                    .keeping("side"),
            );
            job.feed(records.clone());
            job.run(&[]).succeeds();
            ["out.jsonl", "side.jsonl", "dead.jsonl"].map(|file| job.read(file))
        });
        for (found, expected) in packed.iter().zip(&plain) {
            assert!(!expected.is_empty());
            assert_same_bytes(found, expected, &format!("seed {seed}"));
        }
    }
}

#[test]
fn a_mishap_in_the_middle_of_a_run_costs_only_its_own_record() {
    let mishaps = [
        (json!({"panic": "the sky fell"}), "the sky fell"),
        (json!("spin"), "time limit"),
        (json!("hog"), "limits.memory"),
        (json!("recurse"), "stack"),
        (json!({"emit": {"raw": "plain words"}}), "JSON"),
    ];
    let job = Job::new(probe().operator(r#"limits = { time = "1s", memory = "32MiB" }"#));
    let doomed = |number: i64| mishaps.get(number as usize / 700).filter(|_| number % 700 == 650);
    job.feed((0..4000).map(|number| match doomed(number) {
        Some((command, _)) => script("a", number, json!([{"add": 100}, command])),
        None => script("a", number, json!([{"add": 1}])),
    }));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "read.0"), counted_to(3995));
    assert_eq!(column(&job.dead(), "origin.line"), json!([651, 1351, 2051, 2751, 3451]));
    job.dead().iter().zip(&mishaps).for_each(|(letter, (_, cause))| assert_contains(&letter["error"], cause));
}

#[test]
fn a_forwarded_record_keeps_the_fields_that_were_not_selected() {
    let job = Job::new(windows().keeping("late"));
    let late = r#"{"ts": 1, "k": "a", "note": ["as", "written"]}"#;
    job.write("in.jsonl", format!("{}\n{late}\n", at("a", 50)));
    job.run(&[]).succeeds();
    assert_eq!(job.read("late.jsonl"), format!("{late}\n"));
}
