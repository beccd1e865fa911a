//! The reference model. Computes a job's expected output one item at a time, with no steps, workers or cache.
//!
//! Every source record, timer and buffered record is a *root*. Roots are ordered by the record that advanced the
//! watermark, then by due time, then by operator rank. All effects of one root happen before the next root.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidemill_core::plan::InputPlan;
use tidemill_core::time::Clock;

use super::case::{Case, PHASE_MILLIS, Source};
use super::model_operator::{Effects, Moment, Operator, Record};

/// Keeps a case quick; random operators can multiply their input.
const ITEMS_MAX: usize = 4000;

#[derive(Default)]
pub struct Expected {
    pub sinks: Vec<String>,
    /// Each dead letter without its `error` field, and text that the error must contain.
    pub dead_letters: Vec<(Value, String)>,
    pub items: usize,
}

struct Reader<'a> {
    source: &'a Source,
    name: &'a str,
    lines: &'a [(String, usize)],
    read: usize,
    /// Whether the source has consumers, and all of them key by a field.
    is_always_keyed: bool,
    watermark: i64,
}

struct Model<'a> {
    case: &'a Case,
    /// By rank.
    operators: Vec<Operator<'a>>,
    now: Moment,
    expected: Expected,
}

/// Returns `None` if the case is too big, or if the engine would rightly reject it as misconfigured.
pub fn run(case: &Case) -> Option<Expected> {
    let now = Moment { watermark: i64::MIN, wall_clock: 0, latest: i64::MIN, ending: false };
    let expected = Expected { sinks: vec![String::new(); case.sinks.len()], ..Expected::default() };
    let mut model = Model { case, operators: ranked(case), now, expected };
    let mut readers = Vec::new();
    for source in &case.sources {
        let inputs =
            case.operators.iter().flat_map(|operator| &operator.inputs).filter(|input| input.from == source.name);
        let needs_field = |input: &InputPlan| input.key.as_ref().is_some_and(|key| !key.parts().is_empty());
        let is_always_keyed = inputs.clone().next().is_some() && inputs.clone().all(needs_field);
        for partition in &source.partitions {
            readers.push(Reader {
                source,
                name: &partition.name,
                lines: &partition.lines,
                read: 0,
                watermark: i64::MIN,
                is_always_keyed,
            });
        }
    }
    let mut sources_passed = BTreeMap::new();
    for phase in 0..case.phases {
        let is_last = phase + 1 == case.phases;
        model.fire(Clock::ProcessingTime, model.now.wall_clock)?;
        while let Some(chosen) = (0..readers.len()).filter_map(|at| Some((readers[at].read_priority(phase)?, at))).min()
        {
            let (source, passed) = model.read(&mut readers, chosen.1, phase)?;
            *sources_passed.entry(source).or_insert(false) |= passed;
        }
        if is_last {
            model.now.ending = true;
            model.fire(Clock::EventTime, i64::MAX)?;
        }
        if sources_passed.values().any(|passed| !passed) || model.operators.iter().any(Operator::has_only_failed) {
            return None;
        }
        model.now.wall_clock += PHASE_MILLIS;
    }
    Some(model.expected)
}

fn ranked(case: &Case) -> Vec<Operator<'_>> {
    let mut waiting: Vec<_> = case.operators.iter().collect();
    let mut ranked = Vec::new();
    waiting.sort_by_key(|operator| &operator.name);
    while let Some(ready) = waiting.iter().position(|operator| {
        operator
            .inputs
            .iter()
            .all(|input| waiting.iter().all(|other| input.from.split('.').next() != Some(&other.name)))
    }) {
        let plan = waiting.remove(ready);
        let inputs = case.operators.iter().flat_map(|operator| &operator.inputs).map(|input| &input.from);
        let is_late_read = inputs.chain(case.sinks.iter().flatten()).any(|from| *from == format!("{}.late", plan.name));
        ranked.push(Operator::new(plan, is_late_read));
    }
    ranked
}

fn time_of(line: &str) -> Option<i64> {
    serde_json::from_str::<Value>(line).ok()?["ts"].as_i64()
}

impl Reader<'_> {
    /// The sort key that decides which partition is read next: preloaded tables first, then the lowest watermark,
    /// counting the partition's next record.
    fn read_priority(&self, phase: usize) -> Option<(bool, i64)> {
        let (line, _) = self.lines.get(self.read).filter(|(_, arrives)| *arrives <= phase)?;
        let next =
            time_of(line).filter(|_| self.moves_watermark(line)).map_or(i64::MIN, |time| time - self.source.max_delay);
        Some(if self.source.preload { (false, 0) } else { (true, self.watermark.max(next)) })
    }

    /// Only a line with no `a` can lack a key.
    fn moves_watermark(&self, line: &str) -> bool {
        line.contains("\"a\"") || !self.is_always_keyed
    }

    /// The partition's bound on the job's watermark. Before the partition has a watermark, its first record sets this.
    fn hold(&self, phase: usize) -> i64 {
        self.read_priority(phase).filter(|_| self.watermark == i64::MIN).map_or(self.watermark, |(_, first)| first)
    }
}

impl<'a> Model<'a> {
    /// Processes one record. Returns the name of its source, and whether the source could parse it.
    fn read(&mut self, readers: &mut [Reader<'a>], chosen: usize, phase: usize) -> Option<(&'a str, bool)> {
        let Reader { source, name, lines, read, .. } = readers[chosen];
        let may_finish = phase + 1 == self.case.phases;
        let line = &lines[read].0;
        let origin = json!({ "file": name, "line": read + 1 });
        readers[chosen].watermark = readers[chosen].read_priority(usize::MAX)?.1;
        if !source.preload {
            let holds = |reader: &&Reader| !reader.source.preload && (reader.read < reader.lines.len() || !may_finish);
            let hold =
                |(at, reader): (usize, &Reader)| if at == chosen { reader.watermark } else { reader.hold(phase) };
            let least = readers.iter().enumerate().filter(|(_, reader)| holds(reader)).map(hold).min()?;
            self.now.watermark = self.now.watermark.max(least);
            self.fire(Clock::EventTime, self.now.watermark)?;
        }
        readers[chosen].read += 1;
        let mut effects = Effects::default();
        if let Some(time) = time_of(line) {
            if readers[chosen].moves_watermark(line) {
                self.now.latest = self.now.latest.max(time);
            }
            effects.emitted.push((source.name.clone(), Record { key: None, value: Some(line.clone().into()), time }));
        } else {
            let (record, cause) =
                serde_json::from_str(line).map_or((json!(line), "not JSON"), |json| (json, "`ts` is missing"));
            effects.dead.push((json!({ "origin": origin, "source": source.name, "record": record }), cause.into()));
        }
        self.propagate(effects, &origin, self.now, source.preload)?;
        Some((&source.name, time_of(line).is_some()))
    }

    fn fire(&mut self, clock: Clock, until: i64) -> Option<()> {
        loop {
            let due = self
                .operators
                .iter()
                .enumerate()
                .filter_map(|(rank, operator)| Some((operator.next_due(clock)?, rank)));
            let Some((time, rank)) = due.min().filter(|(time, _)| *time <= until) else { return Some(()) };
            let (own, downstream) = match clock {
                Clock::EventTime => {
                    (Moment { watermark: time, ..self.now }, Moment { watermark: time - 1, ..self.now })
                }
                Clock::ProcessingTime => (self.now, self.now),
            };
            let mut effects = Effects::default();
            let origin = self.operators[rank].fire_next(clock, own, &mut effects);
            self.propagate(effects, &origin, downstream, false)?;
        }
    }

    /// Passes a root's output through every operator and into the sinks.
    fn propagate(&mut self, mut effects: Effects, origin: &Value, now: Moment, is_preloaded: bool) -> Option<()> {
        for operator in &mut self.operators {
            for (index, input) in operator.plan.inputs.iter().enumerate() {
                for record in effects.sent_to(&input.from) {
                    operator.take(record, index as u16, origin, is_preloaded, now, &mut effects);
                }
            }
        }
        for (inputs, lines) in self.case.sinks.iter().zip(&mut self.expected.sinks) {
            for record in inputs.iter().flat_map(|input| effects.sent_to(input)) {
                *lines += &record.value.map_or("null".into(), |value| String::from_utf8(value).unwrap());
                lines.push('\n');
            }
        }
        self.expected.dead_letters.extend(effects.dead);
        self.expected.items += effects.items;
        (self.expected.items <= ITEMS_MAX).then_some(())
    }
}
