//! A job between two topics moves from machine to machine, while its broker and its store are killed.

use std::collections::BTreeMap;

use crate::load::pause;
use crate::support::*;

const ROUNDS: usize = 60;
const PARTITIONS: i32 = 3;
const KEYS: i32 = 300;

#[test]
fn each_record_counts_once_through_killed_servers_and_rival_processes() {
    let (mut broker, mut store, random) = (Server::kafka(), Server::s3(), &mut seeded());
    let (brokers, bucket) = (broker.variable("KAFKA_BROKERS"), Bucket::on(&store));
    let [input, output] = [(); 2].map(|()| Topic::on(&brokers, PARTITIONS, &[]));
    let pipeline = totals().untimed().reading(&input.line("")).writing(&output.line(""));
    let machines = [(); 2].map(|()| bucket.job(pipeline.clone().table("checkpoints", &bucket.checkpoints())));
    let (mut fed, mut faults) = (0, BTreeMap::<&str, u32>::new());
    let mut feed = || {
        input.send((0..3 * KEYS).map(|key| Message::json(at(&(key % KEYS).to_string(), 0)).to(key % PARTITIONS)));
        fed += 3;
    };
    feed();
    machines[0].run(UNTIL_IDLE).succeeds();

    let start = |machine: usize, workers: u8| {
        let mut process = machines[machine].spawn(&["--workers", &workers.to_string()]);
        process.wait_to_say("resuming");
        process
    };
    let (mut machine, mut process) = (0, start(0, 2));
    for round in 0..ROUNDS {
        feed();
        pause(120, random);
        let fault = match round % 10 {
            0 => {
                broker.kill();
                broker.start();
                "brokers killed"
            }
            3 | 6 => {
                store.kill();
                pause(1000, random);
                store.start();
                "stores killed"
            }
            1 | 4 | 7 => {
                process.signal(Signal::SIGSTOP);
                machine = 1 - machine;
                let mut old = std::mem::replace(&mut process, start(machine, random.u8(1..=4)));
                feed();
                pause(300, random);
                old.signal(Signal::SIGCONT);
                let said = old.wait().exits(1).stderr;
                assert!(said.contains("taken this job over") || said.contains("another job has moved"), "{said}");
                "frozen processes overtaken"
            }
            kind => {
                process.kill();
                if kind == 9 {
                    std::fs::remove_dir_all(machines[machine].path(".tidemill")).unwrap();
                }
                process = start(machine, random.u8(1..=4));
                "processes killed"
            }
        };
        *faults.entry(fault).or_default() += 1;
        // Otherwise one outage would run into the next, and there would be no publish to interrupt.
        let before = bucket.committed();
        feed();
        process.wait_for("a checkpoint", || bucket.committed() > before);
    }
    process.kill();
    machines[machine].run(UNTIL_IDLE).succeeds();

    let mut counts = BTreeMap::<String, i64>::new();
    for row in output.rows() {
        let count = counts.entry(row["key"].to_string()).or_default();
        *count += 1;
        assert_eq!(row["count"], *count, "{row}");
    }
    assert_eq!(counts.into_values().collect::<Vec<_>>(), [fed; KEYS as usize]);
    println!("{} records: {faults:?}", fed * i64::from(KEYS));
}
