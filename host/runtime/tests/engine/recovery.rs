//! Tests crashes at each stage of a checkpoint, takeover by a second process, and cleanup of the store.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use object_store::ObjectStoreExt;
use tidemill_core::Error;
use tidemill_core::connector::Sink;
use tidemill_core::limits::Budget;
use tidemill_core::plan::Delivery;
use tidemill_runtime::job::Ending;

use crate::doubles::{FakeClock, INJECTED, MemorySource};
use crate::rig::{Rig, chain, counter, lines, record, texts, wait_until};

fn append(input: &MemorySource, times: RangeInclusive<i64>) {
    input.append("p", times.map(|time| record("a", time)));
}

/// A job that has counted ten records of one key.
fn counted_ten(input: MemorySource) -> (Arc<MemorySource>, Rig) {
    let input = Arc::new(input);
    append(&input, 1..=10);
    let rig = chain(&input, counter());
    rig.run_until_idle();
    (input, rig)
}

#[track_caller]
fn crash(rig: &Rig) {
    let outcome = Rig { until_idle: true, ..rig.clone() }.run();
    assert!(matches!(&outcome, Err(Error::Io { cause, .. }) if cause == INJECTED), "{outcome:?}");
}

#[test]
fn a_snapshot_that_loses_a_file_on_the_local_disk_is_not_committed() {
    let (input, rig) = counted_ten(MemorySource::default());
    append(&input, 11..=20);
    rig.backend.0.deletion_fuse.arm(1);
    let outcome = Rig { until_idle: true, ..rig.clone() }.run();
    assert!(matches!(outcome, Err(Error::Io { .. })), "{outcome:?}");
    assert_eq!(rig.committed().totals.read, 10);
    rig.run_until_idle();
    assert_eq!(rig.committed().totals.read, 20);
}

#[test]
fn local_files_with_writes_that_no_checkpoint_holds_are_not_trusted() {
    let (input, rig) = counted_ten(MemorySource::default());
    append(&input, 11..=20);
    let puts = rig.backend.0.puts.get();
    rig.backend.0.snapshot_fuse.arm(1);
    crash(&rig);
    assert!(rig.backend.0.puts.get() > puts && rig.committed().totals.read == 10);
    rig.run().unwrap();
    assert_eq!(rig.output(), texts(1..=20));
}

#[test]
fn a_file_that_two_attempts_uploaded_is_restored_from_the_one_that_committed() {
    let (input, mut rig) = counted_ten(MemorySource::default());
    // An at-least-once sink is synced after the upload and before the manifest is created.
    rig.plan.sinks[0].delivery = Delivery::AtLeastOnce;
    append(&input, 11..=20);
    rig.sinks[0].sync_fuse.arm(1);
    crash(&rig);
    let uploads = || rig.objects().into_iter().filter(|path| path.ends_with("000001.sst")).collect::<Vec<_>>();
    let [orphan] = uploads().try_into().unwrap();

    append(&input, 21..=30);
    rig.run_until_idle();
    let [second] = uploads().try_into().unwrap();
    assert_ne!(second, orphan);
    append(&input, 31..=31);
    rig.run().unwrap();
    assert_eq!(rig.output(), texts((1..=20).chain(11..=31)));
}

#[test]
fn a_publish_that_was_cut_short_is_finished_even_if_that_is_cut_short_too() {
    let (input, rig) = counted_ten(MemorySource::default());
    append(&input, 11..=21);
    for _ in 0..2 {
        rig.sinks[0].write_fuse.arm(1);
        crash(&rig);
        assert!(!rig.sinks[0].text().ends_with('\n') && rig.committed().totals.read == 21);
    }
    rig.run().unwrap();
    assert_eq!(rig.output(), texts(1..=21));
}

#[test]
fn output_that_has_gone_missing_is_refused() {
    let (_, rig) = counted_ten(MemorySource::default());
    rig.sinks[0].reset().unwrap();
    assert!(matches!(rig.run(), Err(Error::Refused(message)) if message.contains("put it back")));
}

#[test]
fn a_new_process_fences_the_old_one_even_once_its_manifest_is_cleaned_up() {
    for later_runs in [0, 3] {
        let (input, rig) = counted_ten(MemorySource::followed());
        // The stale process has its own input, so that the test can wake it last.
        let stale_input = Arc::new(MemorySource::followed());
        let mut stale = rig.clone();
        append(&stale_input, 1..=10);
        stale.plan.sources[0].source = stale_input.clone();
        let old = stale.spawn();
        let its_next = rig.checkpoints().manifest_ids().unwrap().pop().unwrap().next();

        (0..=later_runs).for_each(|_| rig.run_until_idle());
        assert_eq!(rig.checkpoints().manifest_ids().unwrap().contains(&its_next), later_runs == 0);
        stale_input.append("p", [record("other", 11)]);
        assert!(matches!(old.join(), Err(Error::Fenced)));

        append(&input, 11..=12);
        rig.run_until_idle();
        assert_eq!(rig.output(), texts(1..=12));
    }
}

#[test]
fn input_that_fails_is_a_failure_of_the_job_only_until_another_has_taken_over() {
    for is_taken_over in [false, true] {
        let (input, rig) = counted_ten(MemorySource::followed());
        let old = rig.spawn();
        if is_taken_over {
            rig.run_until_idle();
        }
        input.fail_next_read("p");
        match old.join() {
            Err(Error::Fenced) => assert!(is_taken_over),
            ending => assert!(!is_taken_over && matches!(ending, Err(Error::Io { .. })), "{ending:?}"),
        }
    }
}

#[test]
fn a_publish_that_fails_once_another_has_taken_over_is_no_failure_of_the_job() {
    let (input, rig) = counted_ten(MemorySource::followed());
    let old = rig.spawn();
    let new = rig.clone();
    *rig.sinks[0].before_sync.lock() = Some(Box::new(move || {
        new.run_until_idle();
        new.sinks[0].sync_fuse.arm(1);
    }));
    append(&input, 11..=11);
    assert!(matches!(old.join(), Err(Error::Fenced)));
    assert_eq!(rig.output(), texts(1..=11));
}

#[test]
fn checkpoints_that_are_deleted_just_before_a_manifest_is_created_stop_the_job() {
    let (input, mut rig) = counted_ten(MemorySource::followed());
    // An at-least-once sink is synced after the upload and before the manifest is created.
    rig.plan.sinks[0].delivery = Delivery::AtLeastOnce;
    let running = rig.spawn();
    let seen = rig.clone();
    *rig.sinks[0].before_sync.lock() = Some(Box::new(move || {
        for path in seen.objects() {
            seen.objects.delete(&path.into()).now_or_never().unwrap().unwrap();
        }
    }));
    append(&input, 11..=11);
    assert!(matches!(running.join(), Err(Error::Damaged { cause, .. }) if cause.contains("deleted while")));
}

#[test]
fn old_checkpoints_are_cleaned_up_while_the_job_runs() {
    let (input, rig) = counted_ten(MemorySource::followed());
    let running = rig.spawn();
    for count in 11..=50 {
        append(&input, count..=count);
        wait_until("it is published", || rig.output().len() == count as usize);
    }
    running.stop();
    assert_eq!(rig.checkpoints().manifest_ids().unwrap().len(), 2);
    let data: BTreeSet<_> = rig.objects().into_iter().filter(|path| !path.contains("manifests")).collect();
    assert_eq!(data, rig.committed().objects().map(|object| object.path.clone()).collect());
}

#[test]
fn a_finished_job_does_nothing_more_and_refuses_new_input() {
    let input = lines([record("a", 1)]);
    let rig = chain(&input, counter());
    for _ in 0..2 {
        assert_eq!((rig.run().unwrap(), rig.output()), (Ending::Finished, texts([1])));
    }
    append(&input, 2..=2);
    assert!(matches!(rig.run(), Err(Error::Refused(message)) if message.contains("p has more")));
}

#[test]
fn a_new_process_takes_over_though_the_old_one_publishes_while_it_looks() {
    let (input, rig) = counted_ten(MemorySource::followed());
    let old = rig.spawn();
    let published = rig.sinks[0].clone();
    let busy_input = input.clone();
    *rig.sinks[0].before_length.lock() = Some(Box::new(move || {
        append(&busy_input, 11..=11);
        wait_until("the old process publishes", || published.lines().len() == 11);
    }));
    rig.run_until_idle();
    append(&input, 12..=12);
    assert!(matches!(old.join(), Err(Error::Fenced)));
    rig.run_until_idle();
    assert_eq!(rig.output(), texts(1..=12));
}

#[test]
fn a_checkpoint_holds_no_change_that_steps_made_while_it_was_being_copied() {
    const KEYS: i64 = 60_000;
    let mut random = fastrand::Rng::with_seed(1);
    let keys: Vec<_> = (0..KEYS).chain((0..KEYS).map(|_| random.i64(0..KEYS))).collect();
    let mut counts = vec![0; KEYS as usize];
    let expected = texts(keys.iter().map(|&key| {
        counts[key as usize] += 1;
        counts[key as usize]
    }));
    let input = Arc::new(MemorySource::followed());
    input.append("p", keys[..KEYS as usize].iter().map(|key| record(key, 1)));
    // Advance the clock only once every key is dirty, so that the checkpoint copies many slices. More input is ready by
    // then, so the guest keeps changing state during the copy.
    let clock = Arc::new(FakeClock::default());
    let more = keys[KEYS as usize..].to_vec();
    let feed = input.clone();
    let ticker = clock.clone();
    let has_fed = std::sync::Once::new();
    let module = counter().on_batch(move |batch| {
        if batch.data.windows(7).any(|text| text == format!("\"{}\"", KEYS - 1).as_bytes()) {
            has_fed.call_once(|| {
                feed.append("p", more.iter().map(|key| record(key, 1)));
                std::thread::sleep(Duration::from_millis(100));
                ticker.advance(1000);
            });
        }
        Ok(())
    });
    let mut rig = Rig { clock, workers: 1, budget: Budget::split(256 << 20), ..chain(&input, module) };
    rig.plan.checkpoint_interval = Duration::from_secs(1);
    rig.backend.0.snapshot_fuse.arm(2);
    let running = rig.spawn();
    wait_until("the first checkpoint is committed", || rig.committed().totals.read > 0);
    wait_until("more is stepped", || running.control.progress().totals.read > KEYS as u64);
    running.control.stop();
    assert!(matches!(running.join(), Err(Error::Io { cause, .. }) if cause == INJECTED));
    assert_eq!(rig.committed().totals.read, KEYS as u64);
    rig.run_until_idle();
    assert!(rig.output() == expected);
}
