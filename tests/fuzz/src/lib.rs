//! Seeds and damage, for the tests that give parsers random input.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Names the seed even if it is the parser that panics.
pub fn for_seeds(count: u64, mut check: impl FnMut(&mut Rng)) {
    for seed in 0..count {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

/// Adds, drops or replaces a few bytes, or cuts them short. Most new ones are from `telling`.
pub fn mutate(random: &mut Rng, bytes: &[u8], telling: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..3));
        match random.u8(..10) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 | 3 => drop(bytes.splice(start..end, [random.u8(..)])),
            _ => drop(bytes.splice(start..end, [telling[random.usize(..telling.len())]])),
        }
    }
    bytes
}
