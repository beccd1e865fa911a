//! The in-memory host. Delivers items, and applies each item's effects atomically.

use std::collections::BTreeMap;

use super::declared::Declared;
use super::schedule::{Alarm, Arrival, Due, Schedule};
use super::store::{Store, View};
use super::{DeadLetter, Emitted, Pipeline, projection};
use crate::host::{Batch, Clock, Fired, Item, Single};
use crate::native::Trap;
use crate::{Key, Raw};

// The limits that the WIT states.
const MAP_KEY_BYTES_MAX: usize = 32 << 10;
const VALUE_BYTES_MAX: usize = 16 << 20;
const ITEM_BYTES_MAX: usize = 64 << 20;
const CALL_BYTES: usize = 64;

/// The item in progress, and the effects that are pending until it succeeds.
#[derive(Clone)]
struct Current {
    due: Due,
    key: Vec<u8>,
    time: i64,
    bytes: usize,
    timers: Vec<(Alarm, bool)>,
    emitted: Vec<(String, Emitted)>,
    counts: Vec<(String, u64)>,
}

#[derive(Clone)]
pub struct Machine {
    pub pipeline: Pipeline,
    pub opening: bool,
    pub declared: Declared,
    pub store: Store,
    pub schedule: Schedule,
    current: Option<Current>,
    pub outputs: BTreeMap<String, Vec<Emitted>>,
    pub dead_letters: Vec<DeadLetter>,
    pub counters: BTreeMap<String, u64>,
    pub logs: Vec<String>,
    pub host_calls: u64,
}

impl Machine {
    pub fn new(pipeline: Pipeline) -> Self {
        Self {
            pipeline,
            opening: false,
            declared: Declared::default(),
            store: Store::default(),
            schedule: Schedule::new(),
            current: None,
            outputs: BTreeMap::new(),
            dead_letters: Vec::new(),
            counters: BTreeMap::new(),
            logs: Vec::new(),
            host_calls: 0,
        }
    }

    pub fn begin_open(&mut self) {
        self.opening = true;
        self.declared = Declared::default();
    }

    pub fn declaring(&mut self) -> Result<&mut Declared, Trap> {
        match self.opening {
            true => Ok(&mut self.declared),
            false => Err("declarations are made only in `open`".into()),
        }
    }

    /// Accepts a record, and returns the batch that delivers it. The batch is empty if the record is buffered or late.
    pub fn accept(&mut self, record: Arrival) -> Batch {
        assert!(!self.schedule.ending, "the input has ended");
        assert!(
            record.input < self.pipeline.inputs.len(),
            "there is no input {}; name the inputs with `Pipeline::inputs`",
            record.input
        );
        let behind = |delay: crate::Duration| record.time.saturating_sub(delay.millis());
        let raised = self.pipeline.max_delay.map_or(i64::MIN, behind);
        let watermark = self.schedule.raise_watermark(raised);
        if self.pipeline.event_time_order {
            if record.time < watermark {
                let late = emitted(&record.key, record.value.as_deref(), record.time);
                self.outputs.entry("late".into()).or_default().push(late);
            } else {
                self.schedule.admit(record, true);
            }
            return empty_batch();
        }
        let data = [record.key.clone(), self.cut(&record).unwrap_or_default()].concat();
        let batch = Batch {
            key_ends: vec![record.key.len() as u32],
            value_ends: vec![data.len() as u32],
            data,
            times: vec![record.time],
            watermarks: vec![watermark],
            inputs: vec![record.input as u16],
        };
        self.schedule.admit(record, false);
        batch
    }

    fn cut(&self, record: &Arrival) -> Option<Vec<u8>> {
        let value = record.value.as_ref()?;
        Some(match &self.declared.selected {
            Some(paths) => projection::cut(value, paths),
            None => value.clone(),
        })
    }

    pub fn next(&mut self) -> Item {
        self.commit();
        while let Some(due) = self.schedule.take_next() {
            let watermark = self.schedule.clocks().event;
            let (item, key, time) = match &due {
                Due::Record(record) if record.value.is_none() => (Item::Tombstone(0), &record.key, record.time),
                Due::Record(record) => (Item::Event(0), &record.key, record.time),
                Due::Held(record) => {
                    let single = Single {
                        key: record.key.clone(),
                        value: self.cut(record),
                        time: record.time,
                        watermark,
                        input: record.input as u16,
                    };
                    (Item::Single(single), &record.key, record.time)
                }
                Due::Timer(alarm) => {
                    let id = self.declared.timer_id(&alarm.name);
                    let fired = Fired {
                        timer: id.expect("only declared timers are set") as u32,
                        time: alarm.time,
                        watermark,
                        key: alarm.key.clone(),
                    };
                    let own_time = alarm.clock == Clock::EventTime || watermark == i64::MIN;
                    let time = if own_time { alarm.time } else { watermark };
                    (Item::Timer(fired), &alarm.key, time)
                }
                Due::Refused(_, cause) => {
                    self.dead_letters.push(dead_letter(&due, cause));
                    continue;
                }
            };
            self.current = Some(Current {
                key: key.clone(),
                time,
                due,
                bytes: 0,
                timers: Vec::new(),
                emitted: Vec::new(),
                counts: Vec::new(),
            });
            return item;
        }
        Item::End
    }

    fn commit(&mut self) {
        let Some(item) = self.current.take() else {
            return;
        };
        self.store.commit();
        for (alarm, set) in item.timers {
            match set {
                true => self.schedule.set(alarm),
                false => self.schedule.cancel(&alarm),
            }
        }
        for (output, record) in item.emitted {
            self.outputs.entry(output).or_default().push(record);
        }
        for (counter, amount) in item.counts {
            let count = self.counters.entry(counter).or_default();
            *count = count.saturating_add(amount);
        }
    }

    pub fn fail(&mut self, cause: &str) {
        let item = self.current.take();
        let item = item.unwrap_or_else(|| panic!("the operator failed between items: {cause}"));
        self.store.roll_back();
        self.dead_letters.push(dead_letter(&item.due, cause));
    }

    pub fn view(&mut self, state: usize) -> Result<View<'_>, Trap> {
        let item = self.current.as_ref().ok_or(NO_ITEM)?;
        let mut now = self.schedule.clocks();
        now.event = now.event.max(item.time);
        Ok(self.store.view(&self.declared.states[state], &item.key, now))
    }

    /// Checks a key and value against the limits, and then applies the change to a state.
    pub fn write(
        &mut self,
        state: usize,
        map_key: &[u8],
        value: &[u8],
        change: impl FnOnce(&mut View),
    ) -> Result<(), Trap> {
        self.charge(map_key, value)?;
        change(&mut self.view(state)?);
        Ok(())
    }

    pub fn change_timer(&mut self, id: usize, time: i64, set: bool) -> Result<(), Trap> {
        let (name, clock) = self.declared.timers[id].clone();
        let item = self.charge(&[], &[])?;
        let key = item.key.clone();
        item.timers.push((Alarm { clock, time, key, name }, set));
        Ok(())
    }

    pub fn emit(
        &mut self,
        output: &str,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        time: Option<i64>,
    ) -> Result<(), Trap> {
        let item = self.charge(key.unwrap_or_default(), value.unwrap_or_default())?;
        let record = emitted(key.unwrap_or(&item.key), value, time.unwrap_or(item.time));
        item.emitted.push((output.to_owned(), record));
        Ok(())
    }

    pub fn forward(&mut self, output: &str) -> Result<(), Trap> {
        let (Due::Record(record) | Due::Held(record)) = self.current.as_ref().ok_or(NO_ITEM)?.due.clone() else {
            return Err("it forwarded the current record, but the item is a timer".into());
        };
        self.emit(output, None, record.value.as_deref(), None)
    }

    pub fn count(&mut self, counter: &str, amount: u64) -> Result<(), Trap> {
        let item = self.current.as_mut().ok_or(NO_ITEM)?;
        item.counts.push((counter.to_owned(), amount));
        Ok(())
    }

    fn charge(&mut self, key: &[u8], value: &[u8]) -> Result<&mut Current, Trap> {
        let item = self.current.as_mut().ok_or(NO_ITEM)?;
        item.bytes += CALL_BYTES + key.len() + value.len();
        for (what, bytes, limit) in [
            ("a key", key.len(), MAP_KEY_BYTES_MAX),
            ("a value", value.len(), VALUE_BYTES_MAX),
            ("what one item writes and emits", item.bytes, ITEM_BYTES_MAX),
        ] {
            if bytes > limit {
                return Err(format!("{what} takes {bytes} bytes; the limit is {limit}"));
            }
        }
        Ok(item)
    }
}

const NO_ITEM: &str = "state, timers, outputs and counters can be used only during an item";

pub fn empty_batch() -> Batch {
    Batch {
        data: Vec::new(),
        key_ends: Vec::new(),
        value_ends: Vec::new(),
        times: Vec::new(),
        watermarks: Vec::new(),
        inputs: Vec::new(),
    }
}

fn emitted(key: &[u8], value: Option<&[u8]>, time: i64) -> Emitted {
    Emitted { key: Key(key.to_vec().into()), time: time.into(), value: value.map(|bytes| bytes.to_vec().into()) }
}

fn dead_letter(due: &Due, cause: &str) -> DeadLetter {
    let (key, time, timer, record) = match due {
        Due::Record(record) | Due::Held(record) => (&record.key, record.time, None, record.value.clone()),
        Due::Timer(alarm) | Due::Refused(alarm, _) => (&alarm.key, alarm.time, Some(alarm.name.clone()), None),
    };
    DeadLetter {
        key: Key(key.clone().into()),
        time: time.into(),
        timer,
        record: record.map(Raw::from),
        error: cause.to_owned(),
    }
}
