//! The simulated operator. Its output depends on every kind of state, and each version encodes numbers differently.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use tidemill_core::declaration::{StateKind, Ttl};
use tidemill_core::store::Direction;
use tidemill_core::time::{Clock, Timestamp};
use tidemill_dataflow::operator::Cursor;

use super::faults::{Action, Gate};
use crate::doubles::{Failure, Given, Native, What, declare};

const TOTAL: u32 = 0;
const RECENT: u32 = 1;
const WINDOW: u32 = 2;
const WINDOW_MILLIS: i64 = 60;

/// A record whose `n` is 0 fails. The first record always succeeds, so that checkpoints need not wait for a success.
pub fn record(number: u64, random: &mut Rng) -> String {
    let n = random.u8(u8::from(number == 0)..30);
    json!({"k": random.u8(..9), "ts": 3 * number + random.u64(..8), "n": n}).to_string()
}

#[derive(Clone, Copy)]
struct Version(u32);

impl Version {
    fn store(self, number: i64) -> [u8; 8] {
        (number + 1_000_000 * i64::from(self.0)).to_le_bytes()
    }

    fn load(self, stored: &[u8]) -> i64 {
        i64::from_le_bytes(stored.try_into().unwrap()) - 1_000_000 * i64::from(self.0)
    }

    fn run(self, given: &Given, cursor: &mut Cursor) -> Result<(), Failure> {
        let key = String::from_utf8_lossy(&given.key);
        let What::Record { value, .. } = &given.what else {
            let sum: i64 = cursor.list_read(WINDOW, None, u32::MAX)?.data.chunks(8).map(|n| self.load(n)).sum();
            cursor.collection_clear(WINDOW)?;
            return Ok(cursor.emit(0, json!([key, given.time, sum]).to_string().as_bytes())?);
        };
        let n = serde_json::from_slice::<Value>(value.as_ref().unwrap()).unwrap()["n"].as_i64().unwrap();
        let total = cursor.value_get(TOTAL)?.map_or(0, |total| self.load(total)) + n;
        cursor.value_put(TOTAL, &self.store(total))?;
        cursor.map_put(RECENT, &[n as u8 % 4], &self.store(n))?;
        cursor.list_append(WINDOW, &self.store(n))?;
        cursor.timer_set(0, Timestamp((given.time / WINDOW_MILLIS + 1) * WINDOW_MILLIS))?;
        let recent = cursor.map_scan(RECENT, (b"", None), Direction::Ascending, u32::MAX)?;
        let recent: Vec<_> = recent.data.chunks(9).map(|entry| self.load(&entry[1..])).collect();
        cursor.emit(0, json!([key, total, recent]).to_string().as_bytes())?;
        if n == 0 { Err(Failure::Fail("it is zero".into())) } else { Ok(()) }
    }
}

/// A guest has no effects outside its process, so it ignores the gate's result and keeps running.
pub fn module(version: u32, gate: &Arc<Gate>) -> Native {
    let ttl = Ttl { millis: 100, clock: Clock::EventTime, refresh_on_read: false };
    let states = [(StateKind::Value, None), (StateKind::Map, Some(ttl)), (StateKind::List, None)];
    let mut declared = declare(&states, &[("close", Clock::EventTime)]);
    declared.states.iter_mut().for_each(|state| state.version = version);
    let items = gate.clone();
    let entries = gate.clone();
    let module = Native::new(declared, move |given, cursor| {
        items.pass(Action::Item, || ()).ok();
        Version(version).run(given, cursor)
    });
    module.version(format!("version {version}"), move |entry| {
        entries.pass(Action::Migrate, || ()).ok();
        Version(version).store(Version(entry.version).load(entry.value)).into()
    })
}
