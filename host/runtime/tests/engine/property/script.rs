//! A random operator. Its actions depend only on the item, and its output includes a hash of everything that it reads.
//! The engine and the model therefore agree only if every read agrees.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use tidemill_core::declaration::{Declared, Fault, StateKind, Ttl};
use tidemill_core::store::Direction;
use tidemill_core::time::{Clock, Timestamp};
use tidemill_dataflow::operator::Cursor;

use crate::doubles::{Failure, Given, What, declare};

pub const VALUE: u32 = 0;
pub const LIST: u32 = 1;
pub const MAP: u32 = 2;
/// Timers that tie fire in name order. These are deliberately declared in another order.
const TIMERS: [(&str, Clock); 4] =
    [("z", Clock::EventTime), ("m", Clock::EventTime), ("beat", Clock::EventTime), ("wall", Clock::ProcessingTime)];
const BEAT: u32 = 2;
const WALL: u32 = 3;
const MAP_KEYS: u16 = 1500;

type Bytes = Vec<u8>;

pub enum Call {
    Get,
    Put(Bytes),
    Append(Bytes),
    /// Reads up to `pages` pages of `limit`.
    Read {
        limit: u32,
        pages: u32,
    },
    MapGet(Bytes),
    MapPut(Bytes, Bytes),
    MapRemove(Bytes),
    Scan {
        start: Bytes,
        end: Option<Bytes>,
        direction: Direction,
        limit: u32,
        pages: u32,
    },
    Clear(u32),
    Set(u32, i64),
    Cancel(u32, i64),
    Emit {
        output: u32,
        value: Bytes,
    },
    EmitRecord {
        output: u32,
        key: Option<Bytes>,
        value: Option<Bytes>,
        time: i64,
    },
}

/// The operator interface, as the engine and the model each provide it.
pub trait Host {
    /// Returns what the call read: values, or alternating map keys and values.
    fn call(&mut self, call: Call) -> Result<Vec<Bytes>, Fault>;
    fn wall_clock(&self) -> i64;
    fn ending(&self) -> bool;
}

#[derive(Debug)]
pub struct Script {
    seed: u64,
    pub declared: Declared,
    /// One item in this many fails.
    failure_odds: u32,
    /// Whether the operator grows collections beyond what one read of the store fetches.
    has_large_collections: bool,
    floods: bool,
    /// Whether the operator has a timer that rearms itself forever.
    beats: bool,
}

impl Script {
    pub fn random(random: &mut Rng, is_keyed: bool) -> Self {
        let mut ttl = || {
            let clock = if random.u8(..4) == 0 { Clock::ProcessingTime } else { Clock::EventTime };
            let millis = random.choice([3, 20, 100, 400]).unwrap();
            Some(Ttl { millis, clock, refresh_on_read: random.bool() }).filter(|_| random.bool())
        };
        let states = [StateKind::Value, StateKind::List, StateKind::Map].map(|kind| (kind, ttl()));
        let mut declared = if is_keyed { declare(&states, &TIMERS) } else { declare(&[], &[]) };
        declared.add_output("side".into()).unwrap();
        if random.bool() {
            declared.add_output("late".into()).unwrap();
        }
        declared.fields = random.bool().then(|| vec!["n".into()]);
        Self {
            seed: random.u64(..),
            declared,
            failure_odds: random.choice([6, 30, u32::MAX]).unwrap(),
            has_large_collections: random.bool(),
            floods: random.u8(..3) == 0,
            beats: random.u8(..3) == 0,
        }
    }

    fn digest(&self, given: &Given) -> DefaultHasher {
        let mut digest = DefaultHasher::new();
        (self.seed, &given.key, given.time, given.watermark).hash(&mut digest);
        match &given.what {
            What::Record { value, input } => {
                let field = |value: &Bytes| serde_json::from_slice::<serde_json::Value>(value).unwrap()["n"].as_u64();
                (value.as_ref().map(field), input).hash(&mut digest);
            }
            What::Timer(id) => id.hash(&mut digest),
        }
        digest
    }

    /// Decides whether and how the item fails, which happens after it has done all its work.
    pub fn failure(&self, given: &Given) -> Option<Failure> {
        let mut random = Rng::with_seed(!self.digest(given).finish());
        (random.u32(..self.failure_odds) == 0).then(|| match random.u8(..3) {
            0 => Failure::Fail("it gave up".into()),
            1 => Failure::Trap("it trapped".into()),
            _ => Failure::ReturnEarly,
        })
    }

    pub fn run(&self, given: &Given, host: &mut dyn Host) -> Result<(), Fault> {
        let mut digest = self.digest(given);
        let random = &mut Rng::with_seed(digest.finish());
        host.ending().hash(&mut digest);
        if !self.declared.states.is_empty() {
            for _ in 0..random.u8(1..5) {
                for call in self.state_calls(random) {
                    host.call(call)?.hash(&mut digest);
                }
            }
            for call in self.timer_calls(given, host.wall_clock(), random) {
                host.call(call)?;
            }
        }
        for _ in 0..random.choice([0, 1, 1, 1, 1, 2]).unwrap() {
            let output = if random.u8(..4) > 0 { 0 } else { random.u32(..self.declared.outputs.len() as u32) };
            let field = if random.u8(..30) == 0 { "other" } else { "a" };
            let value =
                format!(r#"{{"{field}":"k{}","b":{},"n":{}}}"#, random.u8(..20), random.u8(..3), digest.finish());
            host.call(match random.u8(..4) {
                0 => Call::EmitRecord {
                    output,
                    key: random.bool().then(|| format!("own{}", random.u8(..4)).into()),
                    value: (random.u8(..8) > 0).then(|| value.into()),
                    time: given.time + random.i64(-3..10),
                },
                _ => Call::Emit { output, value: value.into() },
            })?;
        }
        Ok(())
    }

    fn state_calls(&self, random: &mut Rng) -> Vec<Call> {
        let value = |random: &mut Rng| vec![random.u8(..); random.choice([0, 1, 8, 8, 50]).unwrap()];
        let span = if self.has_large_collections { MAP_KEYS } else { 12 };
        let key =
            |random: &mut Rng| random.u16(..span).to_be_bytes()[..random.choice([0, 1, 2, 2, 2, 2]).unwrap()].to_vec();
        let limit = random.choice([1, 2, 7, 7, 300]).unwrap();
        let pages = random.u32(1..4);
        vec![match random.u8(..100) {
            0..15 => Call::Get,
            15..27 => Call::Put(value(random)),
            27..30 => Call::Clear(VALUE),
            30..40 => Call::Append(value(random)),
            40..50 => Call::Read { limit, pages },
            50..60 => Call::MapGet(key(random)),
            60..70 => Call::MapPut(key(random), value(random)),
            70..77 => Call::MapRemove(key(random)),
            77..95 => Call::Scan {
                start: if random.bool() { key(random) } else { Vec::new() },
                end: random.bool().then(|| key(random)),
                direction: if random.bool() { Direction::Ascending } else { Direction::Descending },
                limit,
                pages,
            },
            95 => Call::Clear(if random.bool() { LIST } else { MAP }),
            _ if !self.has_large_collections => Call::Get,
            96 => return (0..random.u16(200..400)).map(|_| Call::Append(value(random))).collect(),
            97 => return (0..random.u16(500..900)).map(|_| Call::MapPut(key(random), value(random))).collect(),
            // Remove entries from the front, as a queue's consumer does.
            98 => return (0..random.u16(..span)).map(|key| Call::MapRemove(key.to_be_bytes().into())).collect(),
            _ => Call::Read { limit: 1000, pages },
        }]
    }

    fn timer_calls(&self, given: &Given, wall_clock: i64, random: &mut Rng) -> Vec<Call> {
        let time = given.time;
        let id = random.u32(..2);
        // Round times so that timers often tie, are set twice, and exist when they are cancelled.
        let near = (time + random.i64(-15..40)) / 5 * 5;
        let beat = Call::Set(BEAT, (time.div_euclid(200) + 1) * 200);
        let wall = wall_clock + random.i64(1..4) * 20;
        // A timer sets only later timers, or one with a higher id, so every chain of overdue timers ends.
        vec![match (&given.what, random.u8(..100)) {
            (What::Timer(BEAT), _) => beat,
            (What::Timer(WALL), 0..30) => Call::Set(WALL, wall),
            (What::Timer(WALL), _) => return Vec::new(),
            (What::Timer(_), 0..25) => Call::Set(id, near.max(time + 1)),
            (What::Timer(0), 25..35) => Call::Set(1, time),
            (What::Timer(_), 35..50) => Call::Cancel(id, time),
            (What::Timer(_), _) => Call::Cancel(id, near),
            (_, 0..40) => Call::Set(id, near),
            (_, 40..50) => return vec![Call::Set(0, near), Call::Set(1, near)],
            (_, 50..55) => return vec![Call::Set(id, near), Call::Cancel(id, near)],
            (_, 55..62) => Call::Set(WALL, wall),
            (_, 62..65) => Call::Cancel(WALL, wall),
            (_, 65..70) if self.beats => beat,
            (_, 70..72) if self.floods => {
                return (0..120).map(|at| Call::Set(at % 2, near + 90 + i64::from(at / 2))).collect();
            }
            _ => Call::Cancel(id, near),
        }]
    }
}

impl Host for Cursor {
    fn call(&mut self, call: Call) -> Result<Vec<Bytes>, Fault> {
        let mut read = Vec::new();
        match call {
            Call::Get => read.extend(self.value_get(VALUE)?.map(Vec::from)),
            Call::Put(value) => self.value_put(VALUE, &value)?,
            Call::Append(value) => self.list_append(LIST, &value)?,
            Call::Read { limit, pages } => {
                let mut start = None;
                for _ in 0..pages {
                    let page = self.list_read(LIST, start, limit)?;
                    unpack(&page.data, page.value_ends.iter(), &mut read);
                    let Some(next) = page.next else { break };
                    start = Some(next);
                }
            }
            Call::MapGet(key) => read.extend(self.map_get(MAP, &key)?.map(Vec::from)),
            Call::MapPut(key, value) => self.map_put(MAP, &key, &value)?,
            Call::MapRemove(key) => self.map_remove(MAP, &key)?,
            Call::Scan { mut start, mut end, direction, limit, pages } => {
                for _ in 0..pages {
                    let page = self.map_scan(MAP, (&start, end.as_deref()), direction, limit)?;
                    unpack(&page.data, page.key_ends.iter().zip(&page.value_ends).flat_map(<[_; 2]>::from), &mut read);
                    if !page.more {
                        break;
                    }
                    let last = read[read.len() - 2].clone();
                    match direction {
                        Direction::Ascending => start = [last, vec![0]].concat(),
                        Direction::Descending => end = Some(last),
                    }
                }
            }
            Call::Clear(VALUE) => self.value_clear(VALUE)?,
            Call::Clear(state) => self.collection_clear(state)?,
            Call::Set(timer, time) => self.timer_set(timer, Timestamp(time))?,
            Call::Cancel(timer, time) => self.timer_cancel(timer, Timestamp(time))?,
            Call::Emit { output, value } => self.emit(output, &value)?,
            Call::EmitRecord { output, key, value, time } => {
                self.emit_record(output, key.as_deref(), value.as_deref(), Timestamp(time))?;
            }
        }
        Ok(read)
    }

    fn wall_clock(&self) -> i64 {
        self.processing_time().0
    }

    fn ending(&self) -> bool {
        self.is_ending()
    }
}

fn unpack<'a>(data: &[u8], ends: impl Iterator<Item = &'a u32>, into: &mut Vec<Bytes>) {
    let mut start = 0;
    into.extend(ends.map(|&end| data[std::mem::replace(&mut start, end as usize)..end as usize].to_vec()));
}
