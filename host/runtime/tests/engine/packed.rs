//! Tests malformed buffers of packed calls, which no SDK would send.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tidemill_core::declaration::StateKind;
use tidemill_core::store::Direction;
use tidemill_core::time::Clock;

use crate::doubles::{Native, What, declare};
use crate::rig::{chain, lines, record, texts};

#[test]
fn calls_that_are_malformed_or_pass_the_run_cost_one_record_each() {
    let cases: [(&[u8], &str); 7] = [
        (&[0, 0, 9, 0, 0, 0, 1], "at byte 0 is malformed"),
        (&[1, 0, 1, 1], "at byte 2 is malformed"),
        (&[2, 0, 0, 0, 0, 0], "malformed"),
        (&[17, 0, 1, 0], "malformed"),
        (&[18, 0, 0, 0, 0, 0], "malformed"),
        (&[99, 0], "malformed"),
        (&[12, 0], "not next"),
    ];
    let module = Native::new(declare(&[(StateKind::Value, None)], &[]), move |given, cursor| {
        assert!(matches!(given.what, What::Record { .. }));
        if given.time % 2 == 1 {
            cursor.exchange(cases[given.time as usize / 2].0, &mut Vec::new())?;
        }
        Ok(cursor.emit(0, given.time.to_string().as_bytes())?)
    });
    let rig = chain(&lines((0..15).map(|time| record("a", time))), module);
    rig.run().unwrap();
    assert_eq!(rig.output(), texts((0..15).step_by(2)));
    assert_eq!(rig.dead_letters().len(), cases.len());
    for (letter, (_, cause)) in rig.dead_letters().iter().zip(cases) {
        assert!(letter["error"].as_str().unwrap().contains(cause), "{letter}");
    }
}

const RECORDS: i64 = 400;

/// Valid calls: some writes and perhaps a read. States 0, 1 and 2 are a value, a list and a map.
fn valid_calls(random: &mut Rng) -> Vec<u8> {
    const ABSENT: &[u8] = &[0xff; 4];
    let mut calls = Vec::new();
    for left in (0..random.usize(1..6)).rev() {
        // One digit, which is also JSON.
        let bytes: &[u8] = &[1, 0, 0, 0, random.u8(b'0'..=b'9')];
        let optional = if random.bool() { bytes } else { ABSENT };
        let long = random.i64(0..RECORDS).to_le_bytes();
        let limit = random.u32(..4).to_le_bytes();
        let (code, id, arguments): (u8, u8, Vec<&[u8]>) = match random.u8(..if left == 0 { 16 } else { 12 }) {
            0 => (0, 0, vec![bytes]),
            1 => (1, 0, vec![]),
            2 => (2, 1, vec![bytes]),
            3 => (3, 2, vec![bytes, bytes]),
            4 => (4, 2, vec![bytes]),
            code @ (5 | 6 | 11) => (code, 0, vec![&long[..]]),
            7 => (7, 0, vec![bytes]),
            8 => (8, 0, vec![optional, optional, &long[..]]),
            9 => (9, 0, vec![]),
            10 => (10, random.u8(1..=2), vec![]),
            12 => (17, 0, vec![]),
            13 => (18, 2, vec![bytes]),
            14 => (random.u8(19..=20), 2, vec![optional, ABSENT, &limit[..]]),
            _ => (21, 1, vec![&long[..], &limit[..]]),
        };
        calls.extend([code, id]);
        calls.extend(arguments.concat());
    }
    calls
}

fn damaged_calls(random: &mut Rng) -> Vec<u8> {
    let mut calls = valid_calls(random);
    let at = random.usize(..calls.len());
    match random.u8(..4) {
        0 => calls.truncate(at),
        1 => calls.insert(at, random.u8(..)),
        2 => calls[at] = random.u8(..),
        _ => calls[at] = random.u8(..24),
    }
    // Avoid call 16, which takes the next item. The test double does that itself.
    if let [.., code @ 16, _] = &mut calls[..] {
        *code = 17;
    }
    calls
}

/// Runs a job in which each record not in `left_out` sends its calls and emits its key's state. Returns the output and
/// the times of the records that failed.
fn send(buffers: Vec<Vec<u8>>, left_out: BTreeSet<i64>) -> (Vec<String>, BTreeSet<i64>) {
    let states = [StateKind::Value, StateKind::List, StateKind::Map].map(|kind| (kind, None));
    let mut declared = declare(&states, &[("alarm", Clock::EventTime)]);
    declared.add_counter("calls".into()).unwrap();
    let failed = Arc::new(Mutex::new(BTreeSet::new()));
    let noted = failed.clone();
    let module = Native::new(declared, move |given, cursor| {
        if matches!(given.what, What::Record { .. }) {
            if left_out.contains(&given.time) {
                return Ok(());
            }
            if let Err(fault) = cursor.exchange(&buffers[given.time as usize], &mut Vec::new()) {
                noted.lock().insert(given.time);
                return Err(fault.into());
            }
        }
        let value = cursor.value_get(0)?.unwrap_or_default().to_vec();
        let list = cursor.list_read(1, None, u32::MAX)?.data.clone();
        let map = cursor.map_scan(2, (&b""[..], None), Direction::Ascending, u32::MAX)?.data.clone();
        Ok(cursor.emit(0, format!("[{},{value:?},{list:?},{map:?}]", given.time).as_bytes())?)
    });
    let rig = chain(&lines((0..RECORDS).map(|time| record(time % 3, time))), module);
    rig.run().unwrap();
    let failed = failed.lock().clone();
    assert_eq!(rig.dead_letters().len(), failed.len());
    (rig.output(), failed)
}

#[test]
fn random_calls_that_fail_leave_no_trace_but_a_dead_letter() {
    for seed in 0..5 {
        // Print the seed, so that it shows even if one of the job's threads panics.
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let calls = |time: i64| if time % 2 == 0 { valid_calls(&mut random) } else { damaged_calls(&mut random) };
        let buffers: Vec<_> = (0..RECORDS).map(calls).collect();
        let (output, failed) = send(buffers.clone(), BTreeSet::new());
        assert!(failed.len() > 50 && failed.iter().all(|time| time % 2 == 1), "{failed:?}");
        assert_eq!(send(buffers, failed), (output, BTreeSet::new()));
    }
}
