//! Tests the SDK through its public interface, in the harness. One binary keeps linking short.

mod calendar;
mod joins;
mod migration;
mod patterns;
mod state;
mod windows;

use serde::Serialize;
use serde_json::Value as Json;
use tidemill_sdk::testing::Harness;

/// Runs a property for many seeds, and names the one that fails.
fn for_seeds(count: u64, property: impl Fn(&mut fastrand::Rng)) {
    struct Seed(u64);

    impl Drop for Seed {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }

    for seed in (0..count).map(Seed) {
        property(&mut fastrand::Rng::with_seed(seed.0));
    }
}

/// A record, and the watermark that it is delivered under.
#[derive(Clone, Copy, Debug)]
struct Event {
    id: u64,
    key: &'static str,
    input: usize,
    time: i64,
    watermark: i64,
}

/// Records that drift upward across the epoch, with ties, pauses and some beyond `max_delay`.
fn disorder(random: &mut fastrand::Rng, max_delay: i64) -> Vec<Event> {
    let (mut front, mut watermark) = (-40, i64::MIN);
    let event = |id| {
        front += if random.u8(..12) == 0 { random.i64(0..40) } else { random.i64(0..3) };
        let time = front - if random.bool() { 0 } else { random.i64(0..30) };
        watermark = watermark.max(time - max_delay);
        Event { id, key: ["a", "a", "b"][random.usize(..3)], input: random.usize(..2), time, watermark }
    };
    (0..60).map(event).collect()
}

fn sorted(rows: impl IntoIterator<Item: Serialize>) -> Vec<String> {
    let text = |row| serde_json::to_value(row).unwrap().to_string();
    let mut rows: Vec<_> = rows.into_iter().map(text).collect();
    rows.sort();
    rows
}

fn field(row: &Json, name: &str) -> i64 {
    row[name].as_i64().unwrap()
}

#[track_caller]
fn assert_clean(job: &Harness) {
    assert_eq!(job.stored_entries(), 0);
    assert_eq!(job.timers(), []);
}
