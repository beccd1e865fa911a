//! Keeps both clocks, and decides which timer or record comes next. Knows nothing of state.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::Clock;

/// Caps the already-due timers that fire after one item.
const PAST_TIMERS_MAX: u32 = 10_000;
/// Caps a chain of timers, each set by the one before, after the input has ended.
const CHAIN_LINKS_MAX: u32 = 10_000;

#[derive(Clone, Copy)]
pub struct Clocks {
    pub event: i64,
    pub processing: i64,
}

impl Clocks {
    pub fn of(self, clock: Clock) -> i64 {
        match clock {
            Clock::EventTime => self.event,
            Clock::ProcessingTime => self.processing,
        }
    }
}

/// Timers sort in the order in which they fire.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm {
    pub clock: Clock,
    pub time: i64,
    pub key: Vec<u8>,
    pub name: String,
}

#[derive(Clone)]
pub struct Arrival {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub time: i64,
    pub input: usize,
}

#[derive(Clone)]
pub enum Due {
    /// The record in the batch.
    Record(Arrival),
    Held(Arrival),
    Timer(Alarm),
    /// A timer that exceeded a cap, with the reason. It is not delivered.
    Refused(Alarm, String),
}

#[derive(Clone)]
pub struct Schedule {
    /// The operator's clocks, which advance towards `target` one due timer or record at a time.
    now: Clocks,
    target: Clocks,
    greatest_read: i64,
    pub ending: bool,
    /// The pending timers, each with the length of the chain that led to it after the input ended.
    waiting: BTreeMap<Alarm, u32>,
    past: BTreeSet<Alarm>,
    past_fired: u32,
    current_links: u32,
    held: BTreeMap<(i64, u64), Arrival>,
    arrivals: u64,
    incoming: Option<Arrival>,
}

impl Schedule {
    pub fn new() -> Self {
        let now = Clocks { event: i64::MIN, processing: 0 };
        Self {
            now,
            target: now,
            greatest_read: i64::MIN,
            ending: false,
            waiting: BTreeMap::new(),
            past: BTreeSet::new(),
            past_fired: 0,
            current_links: 0,
            held: BTreeMap::new(),
            arrivals: 0,
            incoming: None,
        }
    }

    pub fn clocks(&self) -> Clocks {
        self.now
    }

    pub fn timers(&self) -> impl Iterator<Item = &Alarm> {
        self.waiting.keys()
    }

    /// Raises the watermark to at least `to`, and returns it.
    pub fn raise_watermark(&mut self, to: i64) -> i64 {
        self.target.event = self.target.event.max(to);
        self.target.event
    }

    pub fn pass(&mut self, millis: i64) {
        self.target.processing = self.target.processing.saturating_add(millis.max(0));
    }

    pub fn end_input(&mut self) {
        self.ending = true;
        self.raise_watermark(i64::MAX);
    }

    pub fn admit(&mut self, record: Arrival, hold: bool) {
        self.greatest_read = self.greatest_read.max(record.time);
        self.arrivals += 1;
        if hold {
            self.held.insert((record.time, self.arrivals), record);
        } else {
            self.incoming = Some(record);
        }
    }

    /// Sets a timer on behalf of the item that was given out last.
    pub fn set(&mut self, alarm: Alarm) {
        if alarm.time <= self.now.of(alarm.clock) {
            // The same timer may already be queued behind the one that is firing.
            self.waiting.remove(&alarm);
            self.past.insert(alarm);
        } else {
            let extends = self.ending && alarm.time > self.greatest_read;
            let links = self.current_links + u32::from(extends);
            self.waiting.insert(alarm, links);
        }
    }

    pub fn cancel(&mut self, alarm: &Alarm) {
        self.waiting.remove(alarm);
        self.past.remove(alarm);
    }

    pub fn take_next(&mut self) -> Option<Due> {
        if let Some(alarm) = self.past.pop_first() {
            self.past_fired += 1;
            if self.past_fired > PAST_TIMERS_MAX {
                let cause = format!("one item led to over {PAST_TIMERS_MAX} timers in the past");
                return Some(Due::Refused(alarm, cause));
            }
            return Some(Due::Timer(alarm));
        }
        self.past_fired = 0;
        self.current_links = 0;

        let held_at = self.held.first_key_value().map(|((time, _), _)| *time);
        let held_at = held_at.filter(|&time| time <= self.target.event);
        let until = held_at.unwrap_or(self.target.event);
        if let Some((alarm, links)) = self.take_timer(Clock::EventTime, until) {
            self.now.event = self.now.event.max(alarm.time);
            self.current_links = links;
            if links > CHAIN_LINKS_MAX {
                let cause = format!("over {CHAIN_LINKS_MAX} timers in a row were set after the end of input");
                return Some(Due::Refused(alarm, cause));
            }
            return Some(Due::Timer(alarm));
        }
        self.now.event = self.now.event.max(until);
        if held_at.is_some() {
            return self.held.pop_first().map(|(_, record)| Due::Held(record));
        }

        if let Some((alarm, _)) = self.take_timer(Clock::ProcessingTime, self.target.processing) {
            self.now.processing = self.now.processing.max(alarm.time);
            return Some(Due::Timer(alarm));
        }
        self.now.processing = self.target.processing;
        self.incoming.take().map(Due::Record)
    }

    fn take_timer(&mut self, clock: Clock, until: i64) -> Option<(Alarm, u32)> {
        let least = Alarm { clock, time: i64::MIN, key: Vec::new(), name: String::new() };
        let (first, _) = self.waiting.range(least..).next()?;
        let due = (first.clock == clock && first.time <= until).then(|| first.clone())?;
        self.waiting.remove_entry(&due)
    }
}
