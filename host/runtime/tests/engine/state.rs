//! Tests state across restarts: TTLs on both clocks, removal of expired bytes from the store, and undo.

use std::sync::Arc;
use std::time::Duration;

use tidemill_core::declaration::{StateKind, Ttl};
use tidemill_core::limits::Budget;
use tidemill_core::store::Direction;
use tidemill_core::time::Clock;

use crate::doubles::{Failure, MemorySource, Native, declare};
use crate::rig::{Rig, chain, lines, record, texts, wait_until};

/// Emits 1 if the key's value is there; else emits 0 and writes one.
fn seen(clock: Clock, refresh_on_read: bool) -> Native {
    let ttl = Ttl { millis: 100, clock, refresh_on_read };
    Native::new(declare(&[(StateKind::Value, Some(ttl))], &[]), |_, cursor| {
        if cursor.value_get(0)?.is_some() {
            return Ok(cursor.emit(0, b"1")?);
        }
        cursor.value_put(0, &[7; 100])?;
        Ok(cursor.emit(0, b"0")?)
    })
}

fn state_bytes(rig: &Rig) -> u64 {
    rig.committed().files.values().map(|file| file.bytes).sum()
}

#[test]
fn a_processing_time_ttl_runs_on_while_the_job_is_down() {
    for (refresh_on_read, expected) in [(false, [0, 1, 0, 0]), (true, [0, 1, 1, 0])] {
        let input = lines([""; 0]);
        let rig = chain(&input, seen(Clock::ProcessingTime, refresh_on_read));
        for wait in [0, 99, 1, 100] {
            rig.clock.advance(wait);
            input.append("p", [record("a", 1)]);
            rig.run_until_idle();
        }
        assert_eq!(rig.output(), texts(expected));
    }
}

#[test]
fn expired_state_that_is_never_touched_again_leaves_the_checkpoint() {
    for clock in Clock::BOTH {
        let input = Arc::new(MemorySource::followed());
        input.append("p", (0..1000).map(|key| record(key, 1)));
        let rig = chain(&input, seen(clock, false));
        rig.run_until_idle();
        assert!(state_bytes(&rig) > 100_000);
        match clock {
            Clock::EventTime => input.append("p", [record("other", 101)]),
            Clock::ProcessingTime => rig.clock.advance(100),
        }
        let running = rig.spawn();
        wait_until("the state is gone", || state_bytes(&rig) < 1000);
        running.stop();
    }
}

#[test]
fn a_read_that_leaves_the_expiry_as_it_is_writes_nothing() {
    let input = lines([record("a", 1)]);
    let rig = chain(&input, seen(Clock::EventTime, true));
    rig.run_until_idle();
    input.append("p", [record("a", 1)]);
    rig.run_until_idle();
    assert_eq!((rig.output(), rig.backend.0.puts.get()), (texts([0, 1]), 1));
}

#[test]
fn entries_that_reads_renew_count_towards_the_limit_of_an_item() {
    const ENTRIES: i64 = 5;
    let ttl = Ttl { millis: 100, clock: Clock::EventTime, refresh_on_read: true };
    let module = Native::new(declare(&[(StateKind::Map, Some(ttl))], &[]), |given, cursor| match given.time {
        ENTRIES => Ok((0..ENTRIES).try_for_each(|entry| cursor.map_get(0, &[entry as u8]).map(drop))?),
        entry => Ok(cursor.map_put(0, &[entry as u8], &vec![0; 13 << 20])?),
    });
    let mut rig = chain(&lines((0..=ENTRIES).map(|time| record("a", time))), module);
    rig.budget = Budget::split(1 << 30);
    rig.plan.checkpoint_interval = Duration::MAX;
    rig.run().unwrap();
    let [letter] = rig.dead_letters().try_into().unwrap();
    assert!(letter["error"].as_str().unwrap().contains("over 64 MiB for one item"), "{letter}");
}

#[test]
fn a_failed_item_gives_back_the_stored_entries_that_it_removed_before_they_were_read() {
    const ENTRIES: u16 = 1000;
    let module = Native::new(declare(&[(StateKind::Map, None)], &[]), |given, cursor| match given.time {
        1 => Ok((0..ENTRIES).try_for_each(|entry| cursor.map_put(0, &entry.to_be_bytes(), b""))?),
        2 => {
            (0..ENTRIES).rev().try_for_each(|entry| cursor.map_remove(0, &entry.to_be_bytes()))?;
            cursor.map_get(0, b"")?;
            Err(Failure::Fail("no good".into()))
        }
        _ => {
            let page = cursor.map_scan(0, (b"", None), Direction::Ascending, u32::MAX)?.clone();
            Ok(cursor.emit(0, page.key_ends.len().to_string().as_bytes())?)
        }
    });
    let input = lines([record("a", 1)]);
    let rig = chain(&input, module);
    rig.run_until_idle();
    input.append("p", [record("a", 2), record("a", 3)]);
    rig.run().unwrap();
    assert_eq!((rig.output(), rig.dead_letters().len()), (texts([ENTRIES.into()]), 1));
}
