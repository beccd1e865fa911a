//! A random pipeline and its input, as plain data that both the model and the engine can run.

use std::sync::Arc;

use fastrand::Rng;
use tidemill_core::plan::{InputPlan, Order};
use tidemill_core::record::KeyPlan;

use super::script::Script;

pub const REARMS_MAX: u32 = 3;
/// How far the wall clock advances between two phases. It does not move during a phase.
pub const PHASE_MILLIS: i64 = 45;

pub struct Case {
    /// Sorted by name.
    pub sources: Vec<Source>,
    pub operators: Vec<Operator>,
    /// Each sink's inputs.
    pub sinks: Vec<Vec<String>>,
    /// The input arrives in this many parts. All but the last are run with `until_idle`.
    pub phases: usize,
}

pub struct Source {
    pub name: String,
    pub max_delay: i64,
    pub preload: bool,
    /// Sorted by name.
    pub partitions: Vec<Partition>,
}

pub struct Partition {
    pub name: String,
    /// Each line, and the phase that it arrives in.
    pub lines: Vec<(String, usize)>,
}

#[derive(Debug)]
pub struct Operator {
    pub name: String,
    pub inputs: Vec<InputPlan>,
    pub order: Order,
    pub script: Arc<Script>,
}

impl Case {
    pub fn random(random: &mut Rng) -> Self {
        let phases = random.usize(1..4);
        let sources: Vec<_> = (0..random.usize(1..4)).map(|index| source(random, index, phases)).collect();
        let mut streams: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
        let mut names = ["w", "x", "y", "z"];
        random.shuffle(&mut names);
        let mut operators = Vec::new();
        let mut everything = Vec::new();
        for name in &names[..random.usize(1..=4)] {
            let operator = operator(random, name, &streams);
            let mut outputs = vec![name.to_string(), format!("{name}.side")];
            let has_late = operator.order == Order::EventTime || operator.script.declared.outputs.len() == 3;
            outputs.extend((has_late && random.bool()).then(|| format!("{name}.late")));
            everything.push(name.to_string());
            streams.extend([name.to_string(), name.to_string()].into_iter().chain(outputs));
            operators.push(operator);
        }
        random.shuffle(&mut everything);
        streams.sort();
        streams.dedup();
        random.shuffle(&mut streams);
        streams.truncate(random.usize(1..4));
        Self { sources, operators, sinks: vec![everything, streams], phases }
    }
}

fn source(random: &mut Rng, index: usize, phases: usize) -> Source {
    let keys = random.choice([2, 10, 80]).unwrap();
    let disorder = random.choice([1, 8, 40]).unwrap();
    let partitions = (0..random.usize(1..4)).map(|partition| {
        let mut time = random.i64(-50..50);
        let mut phase = 0;
        let count = random.choice([0, 5, 40, 90]).unwrap();
        let lines = (0..count).map(|_| {
            time += if random.u8(..40) == 0 { 200 } else { random.i64(0..8) };
            phase = (phase + usize::from(random.usize(..count) < phases)).min(phases - 1);
            let ts = time - random.i64(0..disorder);
            let a = random.u8(..keys);
            let b = random.u8(..3);
            let n = random.u32(..);
            let line = match random.u8(..60) {
                0 => format!("{{cut short {n}"),
                1 => format!(r#"{{"a":"k{a}","b":{b},"n":{n}}}"#),
                2 => format!(r#"{{"ts":{ts},"b":null,"n":{n}}}"#),
                3 => format!(r#"{{"ts":{ts},"a":"k\u0000{a}","b":"{b}","n":{n}}}"#),
                _ => format!(r#"{{"ts":{ts},"a":"k{a}","b":{b},"n":{n},"pad":"{}"}}"#, "x".repeat(random.usize(..500))),
            };
            (line, phase)
        });
        Partition { name: format!("s{index}-{partition}"), lines: lines.collect() }
    });
    let partitions = partitions.collect();
    let max_delay = random.choice([0, 5, 30]).unwrap();
    let preload = index > 0 && random.u8(..4) == 0;
    Source { name: format!("s{index}"), max_delay, preload, partitions }
}

fn operator(random: &mut Rng, name: &str, streams: &[String]) -> Operator {
    let is_keyed = random.u8(..5) > 0;
    let inputs = (0..random.choice([1, 1, 2, 2, 3]).unwrap()).map(|_| {
        let from = random.choice(streams).unwrap().clone();
        let key = match random.u8(..8) {
            0 => KeyPlan::Composite(Vec::new()),
            1 => KeyPlan::Composite(vec!["b".into(), "a".into()]),
            2 | 3 => KeyPlan::Single("b".into()),
            4 if !from.starts_with('s') => KeyPlan::Single("@key".into()),
            _ => KeyPlan::Single("a".into()),
        };
        InputPlan { from, key: is_keyed.then_some(key) }
    });
    let inputs = inputs.collect();
    let order = if is_keyed && random.u8(..3) == 0 { Order::EventTime } else { Order::Arrival };
    Operator { name: name.into(), inputs, order, script: Arc::new(Script::random(random, is_keyed)) }
}
