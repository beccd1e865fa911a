//! Buffers of packed calls that no SDK would send.

use tidemill_engine::guest::StateKind;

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
