//! One operator of the model: its keys, state, timers and buffered records, as the WIT specifies them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidemill_core::declaration::Fault;
use tidemill_core::plan::Order;
use tidemill_core::record::KeyPlan;
use tidemill_core::store::Direction;
use tidemill_core::time::{Clock, PerClock};

use super::case::{self, REARMS_MAX};
use super::script::{Call, Host, LIST, MAP, VALUE};
use crate::doubles::{Failure, Given, What};

type Bytes = Vec<u8>;
/// Keyed by time, key and name. The value counts the chain of timers that led to this one after the end of input.
type Timers = BTreeMap<(i64, Bytes, String), u32>;
/// Each element's value and expiry. A value state has one element, with an empty name.
type Entries = BTreeMap<Bytes, (Bytes, i64)>;

#[derive(Clone, Copy)]
pub struct Moment {
    pub watermark: i64,
    pub wall_clock: i64,
    /// The greatest time of any source record.
    pub latest: i64,
    pub ending: bool,
}

#[derive(Clone)]
pub struct Record {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub time: i64,
}

/// The effects of one root so far.
#[derive(Default)]
pub struct Effects {
    /// Each record with its stream's name, as written in `inputs`.
    pub emitted: Vec<(String, Record)>,
    pub dead: Vec<(Value, String)>,
    pub items: usize,
}

impl Effects {
    pub fn sent_to(&self, stream: &str) -> Vec<Record> {
        self.emitted.iter().filter(|(name, _)| name == stream).map(|(_, record)| record.clone()).collect()
    }
}

pub struct Operator<'a> {
    pub plan: &'a case::Operator,
    is_late_read: bool,
    states: BTreeMap<(Bytes, u32), Entries>,
    timers: PerClock<Timers>,
    /// Timers that fire straight after the current item.
    past: Timers,
    /// Buffered records, keyed by time and arrival order, each with its input and origin.
    held: BTreeMap<(i64, u64), (Record, u16, Value)>,
    serial: u64,
    passed: bool,
    failed: bool,
}

/// An item in progress.
struct Item<'a, 'b> {
    operator: &'b mut Operator<'a>,
    effects: &'b mut Effects,
    record: Record,
    origin: Value,
    now: Moment,
    rearms: u32,
}

impl<'a> Operator<'a> {
    pub fn new(plan: &'a case::Operator, is_late_read: bool) -> Self {
        Self {
            plan,
            is_late_read,
            states: BTreeMap::new(),
            timers: PerClock::default(),
            past: Timers::new(),
            held: BTreeMap::new(),
            serial: 0,
            passed: false,
            failed: false,
        }
    }

    pub fn has_only_failed(&self) -> bool {
        self.failed && !self.passed
    }

    pub fn take(
        &mut self,
        record: Record,
        input: u16,
        origin: &Value,
        is_preloaded: bool,
        now: Moment,
        effects: &mut Effects,
    ) {
        let key = self.plan.inputs[usize::from(input)].key.as_ref().map(|plan| key_of(plan, &record));
        let record = Record { key: key.clone().unwrap_or(record.key), ..record };
        let is_ordered = self.plan.order == Order::EventTime && !is_preloaded;
        if key == Some(None) {
            self.failed = true;
            self.reject(origin, record.value.as_deref(), "key", effects);
        } else if is_ordered && record.time < now.watermark {
            self.send("late", record, origin, effects);
        } else if is_ordered && record.time > now.watermark {
            self.serial += 1;
            self.held.insert((record.time, self.serial), (record, input, origin.clone()));
        } else {
            self.deliver(record, input, origin, now, effects);
        }
    }

    pub fn next_due(&self, clock: Clock) -> Option<i64> {
        let held = self.held.keys().next().filter(|_| clock == Clock::EventTime).map(|held| held.0);
        self.timers[clock].keys().next().map(|timer| timer.0).into_iter().chain(held).min()
    }

    /// Fires the next timer or releases the next buffered record. Returns the origin of its effects.
    pub fn fire_next(&mut self, clock: Clock, now: Moment, effects: &mut Effects) -> Value {
        if self.timers[clock].keys().next().map(|timer| timer.0) != self.next_due(clock) {
            let (_, (record, input, origin)) = self.held.pop_first().unwrap();
            self.deliver(record, input, &origin, now, effects);
            return origin;
        }
        let timer = self.timers[clock].pop_first().unwrap();
        let origin = self.fire(timer, now, effects);
        self.fire_past(now, effects);
        origin
    }

    fn deliver(&mut self, record: Record, input: u16, origin: &Value, now: Moment, effects: &mut Effects) {
        let what = What::Record { value: record.value.clone(), input };
        let time = record.time;
        let passed = Item { operator: self, effects, record, origin: origin.clone(), now, rearms: 0 }.run(what, time);
        self.passed |= passed;
        self.failed |= !passed;
        self.fire_past(now, effects);
    }

    fn fire_past(&mut self, now: Moment, effects: &mut Effects) {
        while let Some(timer) = self.past.pop_first() {
            self.fire(timer, now, effects);
        }
    }

    fn fire(
        &mut self,
        ((due, key, name), rearms): ((i64, Bytes, String), u32),
        now: Moment,
        effects: &mut Effects,
    ) -> Value {
        let origin =
            json!({ "operator": self.plan.name, "timer": name, "key": str::from_utf8(&key).unwrap(), "time": due });
        let (id, declared) =
            self.plan.script.declared.timers.iter().enumerate().find(|(_, timer)| timer.name == name).unwrap();
        let time = if declared.clock == Clock::EventTime || now.watermark == i64::MIN { due } else { now.watermark };
        if rearms > REARMS_MAX {
            self.reject(&origin, None, "after the end of input", effects);
        } else {
            let record = Record { key: Some(key), value: None, time };
            Item { operator: self, effects, record, origin: origin.clone(), now, rearms }
                .run(What::Timer(id as u32), due);
        }
        origin
    }

    fn send(&self, output: &str, record: Record, origin: &Value, effects: &mut Effects) {
        match output {
            "late" if !self.is_late_read => self.reject(origin, record.value.as_deref(), "it is late", effects),
            "main" => effects.emitted.push((self.plan.name.clone(), record)),
            _ => effects.emitted.push((format!("{}.{output}", self.plan.name), record)),
        }
    }

    fn reject(&self, origin: &Value, record: Option<&[u8]>, cause: &str, effects: &mut Effects) {
        let record = record.map(|record| serde_json::from_slice::<Value>(record).unwrap());
        effects.dead.push((json!({ "origin": origin, "operator": self.plan.name, "record": record }), cause.into()));
    }
}

fn key_of(plan: &KeyPlan, record: &Record) -> Option<Bytes> {
    let text = |field: &String| match &serde_json::from_slice::<Value>(record.value.as_ref()?).ok()?[field] {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    match plan {
        KeyPlan::Single(field) if field == "@key" => record.key.clone(),
        KeyPlan::Single(field) => text(field).map(String::into_bytes),
        KeyPlan::Composite(fields) => serde_json::to_vec(&fields.iter().map(text).collect::<Option<Vec<_>>>()?).ok(),
    }
}

impl Item<'_, '_> {
    /// Returns whether the item succeeded. An item that is due to fail is never run, so there is nothing to undo.
    fn run(mut self, what: What, time: i64) -> bool {
        self.effects.items += 1;
        let given =
            Given { key: self.record.key.clone().unwrap_or_default(), time, watermark: self.now.watermark, what };
        let script = &self.operator.plan.script;
        let cause = match script.failure(&given) {
            None => return script.run(&given, &mut self).is_ok(),
            Some(Failure::Fail(cause) | Failure::Trap(cause)) => cause,
            Some(Failure::ReturnEarly) => "returned from `process`".into(),
        };
        self.operator.reject(&self.origin, self.record.value.as_deref(), &cause, self.effects);
        false
    }

    fn entries(&mut self, state: u32) -> &mut Entries {
        self.operator.states.entry((self.record.key.clone().unwrap(), state)).or_default()
    }

    /// Returns the time on the state's clock, the expiry that a write would get, and whether reads refresh the TTL.
    fn ttl(&self, state: u32) -> (i64, i64, bool) {
        let Some(ttl) = self.operator.plan.script.declared.states[state as usize].ttl else { return (0, 1, false) };
        let now = match ttl.clock {
            Clock::EventTime => self.record.time.max(self.now.watermark),
            Clock::ProcessingTime => self.now.wall_clock,
        };
        (now, now + ttl.millis as i64, ttl.refresh_on_read)
    }

    fn write(&mut self, state: u32, element: Bytes, value: Bytes) {
        let (_, expiry, _) = self.ttl(state);
        let entry = self.entries(state).entry(element).or_insert((Vec::new(), expiry));
        *entry = (value, expiry.max(entry.1));
    }

    /// The first `count` visible entries that are `wanted`, each as its element and its value.
    fn read(
        &mut self,
        state: u32,
        wanted: impl Fn(&Bytes) -> bool,
        direction: Direction,
        count: u32,
    ) -> Vec<[Bytes; 2]> {
        let (now, renewed, renews) = self.ttl(state);
        let entries = self.entries(state).iter_mut();
        let mut visible: Vec<_> = entries.filter(|(element, (_, expiry))| now < *expiry && wanted(element)).collect();
        if direction == Direction::Descending {
            visible.reverse();
        }
        let read = visible.into_iter().take(count as usize).map(|(element, (value, expiry))| {
            *expiry = if renews { renewed.max(*expiry) } else { *expiry };
            [element.clone(), value.clone()]
        });
        read.collect()
    }

    fn values(&mut self, state: u32, wanted: impl Fn(&Bytes) -> bool, count: u32) -> Vec<Bytes> {
        self.read(state, wanted, Direction::Ascending, count).into_iter().map(|[_, value]| value).collect()
    }

    fn change_timer(&mut self, id: u32, time: i64, is_set: bool) {
        let declared = &self.operator.plan.script.declared.timers[id as usize];
        let timer = (time, self.record.key.clone().unwrap(), declared.name.clone());
        let Operator { timers, past, .. } = self.operator;
        timers[declared.clock].remove(&timer);
        past.remove(&timer);
        if is_set {
            let is_past = declared.clock == Clock::EventTime && time <= self.now.watermark;
            let is_rearm = self.now.ending && time > self.now.watermark.max(self.now.latest);
            let queue = if is_past { past } else { &mut timers[declared.clock] };
            queue.insert(timer, self.rearms + u32::from(is_rearm));
        }
    }

    fn emit(&mut self, output: u32, key: Option<Bytes>, value: Option<Bytes>, time: i64) {
        let record = Record { key: key.or(self.record.key.clone()), value, time };
        self.operator.send(
            &self.operator.plan.script.declared.outputs[output as usize],
            record,
            &self.origin,
            self.effects,
        );
    }
}

impl Host for Item<'_, '_> {
    fn call(&mut self, call: Call) -> Result<Vec<Bytes>, Fault> {
        match call {
            Call::Get => return Ok(self.values(VALUE, |_| true, 1)),
            Call::Read { limit, pages } => return Ok(self.values(LIST, |_| true, limit * pages)),
            Call::MapGet(key) => return Ok(self.values(MAP, |element| *element == key, 1)),
            Call::Scan { start, end, direction, limit, pages } => {
                let wanted = |key: &Bytes| start <= *key && end.as_ref().is_none_or(|end| key < end);
                return Ok(self.read(MAP, wanted, direction, limit * pages).into_flattened());
            }
            Call::Put(value) => self.write(VALUE, Vec::new(), value),
            Call::Append(value) => {
                self.operator.serial += 1;
                self.write(LIST, self.operator.serial.to_be_bytes().into(), value);
            }
            Call::MapPut(key, value) => self.write(MAP, key, value),
            Call::MapRemove(key) => drop(self.entries(MAP).remove(&key)),
            Call::Clear(state) => self.entries(state).clear(),
            Call::Set(timer, time) => self.change_timer(timer, time, true),
            Call::Cancel(timer, time) => self.change_timer(timer, time, false),
            Call::Emit { output, value } => self.emit(output, None, Some(value), self.record.time),
            Call::EmitRecord { output, key, value, time } => self.emit(output, key, value, time),
        }
        Ok(Vec::new())
    }

    fn wall_clock(&self) -> i64 {
        self.now.wall_clock
    }

    fn ending(&self) -> bool {
        self.now.ending
    }
}
