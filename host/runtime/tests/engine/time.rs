//! Watermarks, idleness and timers, against a clock that the test moves.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tidemill_core::plan::{Delivery, Order};
use tidemill_core::time::{Clock, Timestamp};
use tidemill_runtime::job::{Control, Ending};

use crate::doubles::{FakeClock, MemorySource, Native, What, declare};
use crate::rig::{Rig, chain, lines, record, texts, wait_until};

const IDLE_AFTER_MILLIS: i64 = 1000;

/// Emits the end of each window of 10 ms that had a record, and "late" for a record of a closed one.
fn windows(input: &Arc<MemorySource>) -> Rig {
    let module = Native::new(declare(&[], &[("end", Clock::EventTime)]), |given, cursor| {
        let end = given.time / 10 * 10 + 10;
        Ok(match given.what {
            What::Timer(_) => cursor.emit(0, given.time.to_string().as_bytes()),
            What::Record { .. } if end <= given.watermark => cursor.emit(0, br#""late""#),
            What::Record { .. } => cursor.timer_set(0, Timestamp(end)),
        }?)
    });
    let mut rig = chain(input, module);
    rig.plan.sources[0].time.as_mut().unwrap().idle_after = Duration::from_millis(IDLE_AFTER_MILLIS as u64);
    rig
}

/// Returns once the source reader has found the partition empty at the current time, and has acted on that.
fn wait_for_empty_read(input: &MemorySource, partition: &str) {
    let looks = input.empty_reads(partition);
    wait_until("the partition is looked at", || input.empty_reads(partition) > looks + 3);
}

#[test]
fn backpressure_is_not_idleness() {
    let input = Arc::new(MemorySource::followed());
    input.append("ahead", [record("a", 100_000)]);
    input.append("behind", (0..20).map(|window| record("a", window * 10)));
    let mut rig = windows(&input);
    rig.plan.sinks[0].delivery = Delivery::AtLeastOnce;
    rig.budget.step_items = 4;
    let stall = rig.sinks[0].gate.lock();
    let running = rig.spawn();
    wait_until("the sink stalls", || rig.sinks[0].writes_begun.get() > 0);
    input.append("behind", (20..40).map(|window| record("a", window * 10)));
    rig.clock.advance(3 * IDLE_AFTER_MILLIS);
    drop(stall);

    wait_until("the backlog is read", || running.control.progress().totals.read == 41);
    wait_for_empty_read(&input, "behind");
    input.append("behind", [record("a", 400), record("a", 410)]);
    wait_until("all is read", || running.control.progress().totals.read == 43);
    running.stop();
    assert_eq!((rig.output(), rig.committed().totals.late), (texts((10..=410).step_by(10)), 0));
}

#[test]
fn windows_close_after_idle_after_though_two_partitions_never_get_a_record() {
    let input = Arc::new(MemorySource::followed());
    input.append("busy", [record("a", 5), record("a", 25)]);
    for partition in ["quiet-1", "quiet-2"] {
        input.append(partition, [""; 0]);
    }
    let rig = windows(&input);
    let running = rig.spawn();
    wait_for_empty_read(&input, "quiet-2");
    rig.clock.advance(IDLE_AFTER_MILLIS - 1);
    wait_for_empty_read(&input, "quiet-2");
    input.append("busy", [record("a", 26)]);
    wait_until("all is committed", || rig.committed().totals.read == 3);
    assert_eq!(rig.committed().clocks.target, Timestamp::NONE);

    rig.clock.advance(1);
    wait_until("a window closes", || !rig.output().is_empty());
    running.stop();
    assert_eq!((rig.output(), rig.committed().clocks.target), (texts([10]), Timestamp(26)));
}

#[test]
fn a_window_that_closed_before_a_restart_stays_closed() {
    let input = lines([record("a", 5), record("a", 25)]);
    let rig = windows(&input);
    rig.run_until_idle();
    input.append("new", [record("a", 6)]);
    rig.run().unwrap();
    assert_eq!(rig.output(), ["10", r#""late""#, "30"]);
}

#[test]
fn a_wall_clock_timer_that_comes_due_while_the_job_is_down_fires_once() {
    let module = Native::new(declare(&[], &[("alarm", Clock::ProcessingTime)]), |given, cursor| {
        Ok(match given.what {
            What::Timer(_) => cursor.emit(0, given.time.to_string().as_bytes()),
            What::Record { .. } => cursor.timer_set(0, Timestamp(cursor.processing_time().0 + 500)),
        }?)
    });
    let input = Arc::new(MemorySource::followed());
    input.append("p", [record("a", 1)]);
    let rig = chain(&input, module);
    rig.run_until_idle();
    rig.clock.advance(499);
    rig.run_until_idle();
    assert_eq!(rig.output(), texts([]));

    rig.clock.advance(1);
    let running = rig.spawn();
    wait_until("it fires", || !rig.output().is_empty());
    running.stop();
    rig.run_until_idle();
    assert_eq!(rig.output(), texts([500]));
}

#[test]
fn a_flood_of_timers_spills_and_fires_once_each_in_order_across_a_crash() {
    const TIMERS: i64 = 200_000;
    const KEYS: i64 = 200;
    let module = Native::new(declare(&[], &[("due", Clock::EventTime)]), |given, cursor| match given.what {
        What::Timer(_) => Ok(cursor.emit(0, (given.time - KEYS).to_string().as_bytes())?),
        What::Record { .. } if given.time >= KEYS => Ok(()),
        What::Record { .. } => {
            Ok((1..=TIMERS / KEYS).try_for_each(|round| cursor.timer_set(0, Timestamp(round * KEYS + given.time)))?)
        }
    });
    let mut rig = chain(&lines((0..KEYS).chain([2 * TIMERS]).map(|key| record(key, key))), module);
    rig.budget.cache_bytes = 1 << 20;
    rig.budget.step_bytes = 256 << 10;
    rig.budget.staging_bytes = 100 << 10;
    rig.plan.checkpoint_interval = Duration::MAX;
    rig.sinks[0].sync_fuse.arm(4);
    rig.run().unwrap_err();
    assert!(rig.committed().clocks.is_rising() && rig.backend.0.timers_read.get() > 0);

    rig.workers = 3;
    rig.run().unwrap();
    assert!(rig.output() == texts(0..TIMERS));
}

#[test]
fn a_stop_does_not_wait_for_a_flood_of_timers_to_end() {
    let control = Control::default();
    let once = OnceLock::new();
    let remote = control.clone();
    let module = Native::new(declare(&[], &[("due", Clock::EventTime)]), move |given, cursor| match given.what {
        What::Record { .. } => Ok((1..=5000).try_for_each(|time| cursor.timer_set(0, Timestamp(time)))?),
        What::Timer(_) => {
            once.get_or_init(|| remote.stop());
            Ok(cursor.emit(0, given.time.to_string().as_bytes())?)
        }
    });
    let mut rig = chain(&lines([record("a", 0)]), module);
    rig.budget.step_items = 100;
    assert_eq!((rig.run_with(control).unwrap(), rig.output()), (Ending::Stopped, texts(1..=100)));
    assert_eq!((rig.run().unwrap(), rig.output()), (Ending::Finished, texts(1..=5000)));
}

#[test]
fn with_only_untimed_sources_the_watermark_follows_the_wall_clock() {
    let input = Arc::new(MemorySource::followed());
    input.append("p", [r#"{"k":"a"}"#]);
    let mut rig = windows(&input);
    rig.plan.sources[0].time = None;
    rig.clock.advance(1234);
    let running = rig.spawn();
    wait_until("it is read", || running.control.progress().totals.read == 1);
    rig.clock.advance(6);
    wait_until("its window closes", || !rig.output().is_empty());
    running.stop();
    assert_eq!(rig.output(), texts([1240]));
}

#[test]
fn a_stop_does_not_wait_for_a_slow_guest_to_finish_its_step() {
    for order in [Order::Arrival, Order::EventTime] {
        let control = Control::default();
        let clock = Arc::new(FakeClock::default());
        let remote = control.clone();
        let slowed = clock.clone();
        let module = Native::new(declare(&[], &[]), move |given, cursor| {
            remote.stop();
            slowed.advance(100);
            Ok(cursor.emit(0, given.time.to_string().as_bytes())?)
        });
        let mut rig = Rig { clock, ..chain(&lines((0..200).map(|time| record(time, time))), module) };
        rig.plan.operators[0].order = order;
        assert_eq!(rig.run_with(control).unwrap(), Ending::Stopped);
        assert!((1..100).contains(&rig.output().len()), "{order:?}: {}", rig.output().len());
        assert_eq!((rig.run().unwrap(), rig.output()), (Ending::Finished, texts(0..200)));
    }
}
