//! Checks that random pipelines match the model's output byte for byte, under any workers, budget, swaps and crashes.
//!
//! `TIDEMILL_SEEDS=1000` runs more cases, and `TIDEMILL_FIRST_SEED=17` sets the first seed. A seed determines the
//! pipeline, the input and the faults, but not how threads interleave.

mod case;
mod model;
mod model_operator;
mod script;
mod swaps;
mod trial;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use self::case::Case;
use self::model::Expected;
use self::trial::Trial;
use crate::rig::{Rig, seeds};

const SEEDS: u64 = 50;

/// Counts how often each rare code path was taken.
#[derive(Debug, Default)]
struct Reached(BTreeMap<&'static str, u64>);

impl Reached {
    fn note(&mut self, path: &'static str, times: impl Into<u64>) {
        *self.0.entry(path).or_default() += times.into();
    }
}

#[test]
fn random_pipelines_match_the_model_whatever_the_workers_budget_and_crashes() {
    let seeds = seeds(SEEDS);
    let mut reached = Reached::default();
    for seed in seeds.clone() {
        if catch_unwind(AssertUnwindSafe(|| check(seed, &mut reached))).is_err() {
            panic!("seed {seed} failed; replay it with TIDEMILL_FIRST_SEED={seed} TIDEMILL_SEEDS=1");
        }
    }
    println!("{reached:#?}");
    assert!(
        seeds.end - seeds.start < SEEDS || reached.0.values().all(|&times| times > 0),
        "a hard path was never taken"
    );
}

fn check(seed: u64, reached: &mut Reached) {
    let random = &mut Rng::with_seed(seed);
    let (case, expected) = loop {
        let case = Case::random(random);
        if let Some(expected) = model::run(&case).filter(|expected| expected.items > 50) {
            break (case, expected);
        }
    };
    for cause in ["it is late", "it trapped", "it gave up", "returned from `process`", "after the end of input", "key"]
    {
        reached.note(cause, expected.dead_letters.iter().any(|(_, words)| words == cause));
    }
    let calm = Trial::new(&case, expected.items).run_without_faults();
    assert_matches(&calm, &expected);
    for _ in 0..2 {
        let rough = Trial::new(&case, expected.items).run_with_faults(random, reached);
        for (index, (rough, calm)) in rough.sinks.iter().zip(&calm.sinks).enumerate() {
            assert_same(&rough.text(), &calm.text(), &format!("sink {index} of a rough run"));
        }
        assert_eq!(rough.committed().totals, calm.committed().totals);
    }
}

fn assert_matches(rig: &Rig, expected: &Expected) {
    for (index, (sink, lines)) in rig.sinks.iter().zip(&expected.sinks).enumerate() {
        assert_same(&sink.text(), lines, &format!("sink {index} of the calm run"));
    }
    let letters = rig.dead_letters();
    for (number, (mut letter, (expected, words))) in (1..).zip(letters.iter().cloned().zip(&expected.dead_letters)) {
        let replay = letter.as_object_mut().unwrap().remove("replay").unwrap();
        assert_eq!(replay["id"], format!("job/{number}"));
        let error = letter.as_object_mut().unwrap().remove("error").unwrap();
        assert_eq!(letter, *expected, "{error}");
        assert!(error.as_str().unwrap().contains(words), "{error} lacks {words:?}");
    }
    assert_eq!(letters.len(), expected.dead_letters.len());
}

/// Shows only the first line that differs.
fn assert_same(found: &str, expected: &str, what: &str) {
    for (index, (found, expected)) in found.lines().zip(expected.lines()).enumerate() {
        assert_eq!(found, expected, "{what}, line {}", index + 1);
    }
    assert_eq!(found.len(), expected.len(), "the length of {what}");
}
