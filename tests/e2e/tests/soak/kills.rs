//! A thousand kills and suspensions under load, mixed with swaps, rival processes and deleted folders.

use std::collections::BTreeMap;

use crate::load::{Load, assert_as_if_unbroken, pause, pipeline};
use crate::support::*;

const SIGNALS: u32 = 1000;

#[test]
fn a_thousand_signals_change_no_byte() {
    let (job, mut load, random) = (Job::new(pipeline(1)), Load::default(), &mut seeded());
    load.feed(&job, 1000, random);
    job.run(UNTIL_IDLE).succeeds();
    let (mut version, mut counts) = (1, BTreeMap::<&str, u32>::new());
    let mut note = |what, has_happened: bool| *counts.entry(what).or_default() += u32::from(has_happened);
    let mut signals = 0;
    while signals < SIGNALS {
        let (workers, memory) = (random.u8(1..=5).to_string(), random.choice(["16MiB", "256MiB"]).unwrap());
        let (before, mut process) = (committed(&job), job.spawn(&["--workers", &workers, "--memory", memory]));
        // The other kills land during start-up.
        let is_up = random.u8(..4) > 0;
        if is_up {
            process.wait_to_say("resuming");
        }
        // Let some runs reach a checkpoint, however slow the machine is.
        if is_up && random.bool() {
            load.feed(&job, 200, random);
            process.wait_for("a checkpoint", || committed(&job) > before);
        }
        let mut swap = (is_up && random.u8(..6) == 0).then(|| {
            version += 1;
            job.set_pipeline(pipeline(version));
            Process::spawn(job.command(&["swap", "--trial", "20ms"]))
        });
        for _ in 0..if swap.is_some() { random.u8(1..60) } else { 4 } {
            load.feed(&job, if swap.is_some() { 30 } else { 200 }, random);
            pause(40, random);
        }
        // Let some swaps finish, however slow the machine is.
        if let Some(swap) = swap.as_mut().filter(|_| random.u8(..3) == 0) {
            process.wait_for("the swap", || !swap.is_running());
        }
        if random.bool() {
            process.signal(Signal::SIGSTOP);
            note("SIGSTOP", true);
            signals += 1;
            pause(50, random);
            if is_up && random.u8(..4) == 0 {
                job.run(&[]).exits(1).says("already running");
                note("second processes", true);
            }
            process.signal(Signal::SIGCONT);
            load.feed(&job, 200, random);
            pause(60, random);
        }
        let is_deleted = is_up && swap.is_none() && random.u8(..10) == 0;
        if is_deleted {
            // The job may add a file meanwhile, which leaves the folder half deleted.
            drop(std::fs::remove_dir_all(job.path(".tidemill")));
            load.feed(&job, 200, random);
            pause(200, random);
        }
        let outcome = process.end_with(Signal::SIGKILL);
        note("SIGKILL", outcome.was_killed());
        note("deleted folders", is_deleted);
        note("kills that cut work short", outcome.was_killed() && committed(&job) < load.records);
        note("lives that committed", committed(&job) > before);
        signals += u32::from(outcome.was_killed());
        assert!(outcome.was_killed() || (is_deleted && outcome.status.code() == Some(1)), "{}", outcome.stderr);
        let swapped = swap.map(|swap| swap.wait().status.success());
        note("swaps that were done", swapped == Some(true));
        note("swaps that were cut short", swapped == Some(false));
    }
    assert_as_if_unbroken(&job, version);
    println!("{} records: {counts:?}", load.records);
    assert!(counts.values().all(|count| *count > 0), "a fault never happened");
}

fn committed(job: &Job) -> u64 {
    job.checkpoint_in("store").unwrap().read()
}
