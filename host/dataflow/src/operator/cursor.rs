//! Walks one worker through its records and timers in the total order, one item at a time.

use std::sync::Arc;

use tidemill_core::error::Error;
use tidemill_core::json::Shape;
use tidemill_core::limits::{Caps, FAN_OUT_BYTES_MAX, PAST_TIMERS_MAX, size};
use tidemill_core::plan::{LATE_OUTPUT, Order};
use tidemill_core::record::hash_key;
use tidemill_core::time::{Clock, PerClock, Timestamp};

use super::current::{Current, What};
use super::keyed_state::Page;
use super::order::Place;
use super::records::Prepared;
use super::runs::Runs;
use super::view::{Emitted, Fired, HeldRecord, Outcome, Subject, Turn, View, Work};
use crate::operator::Node;
use crate::state::{ItemKey, Queue, ShardState, TimerKey};

/// What the guest is given next, as the WIT's `item`.
#[derive(Debug)]
pub enum Item<'a> {
    Event(u32),
    Tombstone(u32),
    Single { key: &'a [u8], value: Option<&'a [u8]>, time: Timestamp, watermark: Timestamp, input: u16 },
    Timer { timer: u32, time: Timestamp, watermark: Timestamp, key: &'a [u8] },
    End,
}

/// The host's side of the operator interface, for one worker of one operator.
pub struct Cursor {
    pub(super) node: Arc<Node>,
    pub(super) caps: Caps,
    pub state: ShardState,
    /// Numbers list elements. It only has to rise, so it is never undone.
    pub next_element: u64,
    pub largest_value: usize,
    pub(super) view: Option<Arc<View>>,
    /// This worker's records in the view, and how many of them it has taken.
    pub(super) mine: Vec<u32>,
    pub(super) taken: usize,
    /// The batch starts at this one of `mine`.
    pub(super) packed_from: usize,
    pub(super) prepared: Vec<Prepared>,
    /// How many more items from outside the batch this call may take. Time is checked between calls.
    pub(super) unpacked_left: usize,
    /// No timer is due before these, so most records need no look at the queues.
    pub(super) calm_until: PerClock<Timestamp>,
    pub(super) runs: Runs,
    /// The step's wall clock.
    now: Timestamp,
    pub(super) work: Work,
    /// The rows and bytes that each port got in the last step, which it is likely to get again.
    emitted_before: Vec<(usize, usize)>,
    pub(super) item: Current,
    pub(super) turn: TurnSoFar,
    /// The state's size when the step began, and what has been emitted or dead-lettered since.
    bytes_before: usize,
    pub(super) bytes_out: usize,
    /// Whether it must stop at the next root, whatever the budget.
    pub(super) out_of_time: bool,
    finished: bool,
    /// Counts items, so that a guest's time can be measured for each without reading a clock.
    pub(super) serial: u64,
    pub(super) store_error: Option<Error>,
    /// For each port, to check its records.
    pub(super) shapes: Vec<Shape>,
    /// Buffers that are kept for their room.
    pub(super) page: Page,
    pub(super) forwarded: Vec<u8>,
}

pub(super) struct TurnSoFar {
    pub place: Place,
    past_timers: u32,
    bytes: usize,
}

/// An item without its borrowed parts.
pub(super) enum Given {
    Packed { index: u32, is_tombstone: bool },
    Single { input: u16 },
    Timer { id: u32, time: Timestamp },
    End,
}

impl Cursor {
    pub fn new(node: Arc<Node>, state: ShardState, next_element: u64, largest_value: usize) -> Self {
        Self {
            emitted_before: vec![(0, 0); node.ports.len()],
            shapes: node.ports.iter().map(|_| Shape::default()).collect(),
            runs: Runs::new(&node.declared.states),
            caps: node.caps,
            node,
            state,
            next_element,
            largest_value,
            view: None,
            mine: Vec::new(),
            taken: 0,
            packed_from: 0,
            prepared: Vec::new(),
            unpacked_left: 0,
            calm_until: PerClock::default(),
            now: Timestamp::NONE,
            work: Work::default(),
            item: Current::default(),
            turn: TurnSoFar { place: Place::END, past_timers: 0, bytes: 0 },
            bytes_before: 0,
            bytes_out: 0,
            out_of_time: false,
            finished: true,
            serial: 0,
            store_error: None,
            page: Page::default(),
            forwarded: Vec::new(),
        }
    }

    pub(super) fn begin(&mut self, view: Arc<View>, mine: Vec<u32>) {
        let outputs = self.emitted_before.iter().map(|&(rows, bytes)| Emitted::with_room(rows, bytes)).collect();
        self.work = Work { turns: Vec::with_capacity(mine.len()), outputs, ..Work::default() };
        self.state.begin();
        (self.now, self.calm_until) = (view.frame.now, PerClock::default());
        (self.view, self.mine, self.taken) = (Some(view), mine, 0);
        (self.bytes_before, self.bytes_out) = (self.state.step_bytes(), 0);
        self.out_of_time = false;
        self.finished = self.mine.is_empty() && self.due_timer(Place::END).is_none();
    }

    pub(super) fn end(&mut self) -> Work {
        self.view = None;
        self.emitted_before = self.work.outputs.iter().map(|output| (output.rows.len(), output.data.len())).collect();
        std::mem::take(&mut self.work)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.finished
    }

    #[inline(always)]
    pub(super) fn view(&self) -> &View {
        self.view.as_deref().expect("a guest runs only within a step")
    }

    pub fn next_element(&self) -> u64 {
        self.next_element
    }

    pub fn largest_value(&self) -> usize {
        self.largest_value
    }

    /// Changes whenever the guest moves on to another item.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Commits the current item, and makes the next one current.
    #[inline]
    pub fn next_item(&mut self) -> Item<'_> {
        self.runs.end();
        let given = loop {
            if std::mem::take(&mut self.item.is_open) {
                self.turn.bytes += self.item.bytes;
            }
            if let Some(given) = if self.is_calm() { self.take_packed() } else { self.advance() } {
                break given;
            }
        };
        self.unpacked_left -= usize::from(matches!(given, Given::Single { .. } | Given::Timer { .. }));
        let (item, watermark) = (&self.item, self.item.clocks.event);
        match given {
            Given::Packed { index, is_tombstone: false } => Item::Event(index),
            Given::Packed { index, is_tombstone: true } => Item::Tombstone(index),
            Given::Single { input } => {
                Item::Single { key: &item.key, value: self.record_value(), time: item.time, watermark, input }
            }
            Given::Timer { id, time } => Item::Timer { timer: id, time, watermark, key: &item.key },
            Given::End => Item::End,
        }
    }

    /// Whether the next record of the batch is sure to be the next item.
    #[inline(always)]
    fn is_calm(&self) -> bool {
        let next = self.prepared.get(self.taken - self.packed_from);
        next.is_some_and(|next| self.is_before_timers(next) && !self.is_spent())
    }

    #[inline(always)]
    pub(super) fn is_before_timers(&self, Prepared { clocks, .. }: &Prepared) -> bool {
        clocks.event < self.calm_until.event && clocks.processing < self.calm_until.processing
    }

    /// `None` if the host has dealt with the item itself.
    #[inline(never)]
    fn advance(&mut self) -> Option<Given> {
        if self.finished || self.unpacked_left == 0 || self.bytes_out > FAN_OUT_BYTES_MAX {
            return Some(Given::End);
        }
        if let Some(clock) = self.state.past_clock() {
            return self.fire_past(clock);
        }
        let record = self.mine.get(self.taken).map(|&record| (record, self.view().records[record as usize].place));
        if let Some((clock, place)) = self.due_timer(record.map_or(Place::END, |(_, place)| place)) {
            return self.fire_pending(clock, place);
        }
        let Some((record, place)) = record else { return self.finish(None) };
        if place != self.turn.place && self.is_spent() {
            return self.finish(Some(Subject::Record(record)));
        }
        if self.node.plan.order == Order::EventTime {
            return self.take_in_order(record, place);
        }
        if self.taken == self.packed_from + self.prepared.len() {
            return Some(Given::End);
        }
        let first =
            |clock| self.state.first_timer(Queue::Pending(clock)).map_or(Timestamp::END, |(timer, _)| timer.time);
        self.calm_until = PerClock::from_fn(first);
        self.take_packed()
    }

    fn finish(&mut self, stopped_at: Option<Subject>) -> Option<Given> {
        (self.finished, self.work.stopped_at, self.calm_until) = (true, stopped_at, PerClock::default());
        Some(Given::End)
    }

    /// Never before the first turn, so that every step gets somewhere.
    #[inline(always)]
    fn is_spent(&self) -> bool {
        let (view, grown) = (self.view(), self.state.step_bytes().saturating_sub(self.bytes_before));
        let is_full = grown + self.bytes_out > view.bytes_max || self.work.fired.len() >= view.timers_max;
        (is_full || self.out_of_time) && !self.work.turns.is_empty()
    }

    /// The first of this worker's timers, if it fires before `next`.
    fn due_timer(&self, next: Place) -> Option<(Clock, Place)> {
        let view = self.view();
        let clocks = view.frame.clocks(next);
        let due = |clock| {
            let (timer, _) = self.state.first_timer(Queue::Pending(clock))?;
            if timer.time > clocks[clock] {
                return None;
            }
            Some((clock, view.frame.timer_place(clock, timer.time, self.node.rank).filter(|&place| place < view.cut)?))
        };
        match (due(Clock::EventTime), due(Clock::ProcessingTime)) {
            (Some(event), Some(processing)) => Some(if event.1 < processing.1 { event } else { processing }),
            (event, processing) => event.or(processing),
        }
    }

    #[inline(always)]
    fn begin_turn(&mut self, place: Place, clocks: PerClock<Timestamp>, outcome: Outcome) {
        self.work.turns.push(Turn { undo_mark: self.state.mark(), outcome });
        self.turn = TurnSoFar { place, past_timers: 0, bytes: 0 };
        (self.item.clocks, self.item.rearms) = (clocks, 0);
    }

    #[inline(always)]
    fn open_record(&mut self, place: Place, clocks: PerClock<Timestamp>, time: Timestamp) {
        let record = self.mine[self.taken];
        self.taken += 1;
        if time < clocks.event && !self.view().is_preloaded(place) {
            self.work.late.push(self.work.turns.len() as u32);
        }
        self.begin_turn(place, clocks, Outcome::Passed);
        self.open_item(What::Record(record), time);
    }

    #[inline(always)]
    pub(super) fn take_packed(&mut self) -> Option<Given> {
        let index = self.taken - self.packed_from;
        let (next, item) = (&mut self.prepared[index], &mut self.item);
        std::mem::swap(&mut item.key, &mut next.key);
        (item.has_key, item.index) = (next.has_key, next.index);
        let Prepared { place, clocks, time, is_sound, is_tombstone, .. } = *next;
        self.open_record(place, clocks, time);
        if is_sound { Some(Given::Packed { index: index as u32, is_tombstone }) } else { self.refuse_unkeyed() }
    }

    /// Makes a dead letter of the record that was just opened.
    #[cold]
    fn refuse_unkeyed(&mut self) -> Option<Given> {
        let cause = self.view().keyed(&self.node, self.mine[self.taken - 1]).err().map(String::from);
        self.fail(&cause.expect("it has no key"));
        self.set_outcome(Outcome::Unkeyed);
        None
    }

    /// For `order = "event-time"`, where records do not come in the batch.
    fn take_in_order(&mut self, record: u32, place: Place) -> Option<Given> {
        let (time, input) = (self.view().records[record as usize].time, self.view().records.input(record));
        self.open_record(place, self.view().frame.clocks(place), time);
        let view = self.view.as_deref().expect("a step has begun");
        let Ok(keyed) = view.keyed(&self.node, record) else { return self.refuse_unkeyed() };
        (self.item.key, self.item.has_key) = (ItemKey::from_padded(keyed.key.unwrap_or_default()), keyed.key.is_some());
        if time == self.item.clocks.event || view.is_preloaded(place) {
            self.item.index = self.state.resolve(keyed.hash, &self.item.key).0;
            return Some(Given::Single { input });
        }
        self.withhold(record, input);
        None
    }

    /// Holds a record that is ahead of the watermark, or sends one that is behind it to `late`.
    fn withhold(&mut self, record: u32, input: u16) {
        self.set_outcome(Outcome::Withheld);
        let time = self.item.time;
        if time < self.item.clocks.event {
            let late = self.node.ports.iter().position(|port| port.name == LATE_OUTPUT);
            if let Err(fault) = self.forward(late.expect("the graph adds it") as u32) {
                self.fail(&fault.0);
            }
            return;
        }
        let view = self.view.as_deref().expect("a step has begun");
        let value = view.whole_value(record);
        let (earlier, rest) = self.node.plan.inputs.split_at(input.into());
        let input = rest[0].from.clone();
        let repeat = earlier.iter().filter(|earlier| earlier.from == input).count();
        let held = HeldRecord { input, repeat, is_tombstone: value.is_none(), origin: view.origin(self.turn.place) };
        let timer = TimerKey::held(time, view.arrivals + u64::from(record), &self.item.key);
        self.state.set_timer(Queue::Pending(Clock::EventTime), timer, Some(&held.encode(value)));
    }

    fn fire_pending(&mut self, clock: Clock, place: Place) -> Option<Given> {
        let (timer, payload) = self.state.first_timer(Queue::Pending(clock)).expect("it is due");
        let must_stop = payload.is_none() || self.is_spent();
        let (subject, due) = (Subject::Timer(self.work.fired.len() as u32), timer.time);
        self.work.fired.push(Fired { place, timer: timer.clone(), held_from: None });
        if must_stop {
            return self.finish(Some(subject));
        }
        self.begin_turn(place, self.view().frame.clocks(place), Outcome::Timer);
        self.item.clocks[clock] = due;
        self.fire(Queue::Pending(clock), clock)
    }

    fn fire_past(&mut self, clock: Clock) -> Option<Given> {
        let given = self.fire(Queue::Past(clock), clock)?;
        self.turn.past_timers += 1;
        if self.turn.past_timers > PAST_TIMERS_MAX || self.turn.bytes > self.caps.item_bytes() {
            self.fail(&format!(
                "one item led to more than {PAST_TIMERS_MAX} timers in the past, or to over {:.0} from them; \
                 a timer that sets itself again must choose a time after the watermark",
                size(self.caps.item_bytes())
            ));
            return None;
        }
        Some(given)
    }

    /// Uses up the first timer of a queue, and makes it the current item.
    fn fire(&mut self, queue: Queue, clock: Clock) -> Option<Given> {
        let (timer, payload) = self.state.first_timer(queue).expect("it is due");
        let (payload, (key, name)) = (payload.expect("it has been read"), timer.parts());
        let hash = hash_key(&key);
        (self.item.key, self.item.has_key) = (ItemKey::new(&key), true);
        let watermark = self.item.clocks.event;
        let time = if clock == Clock::EventTime || watermark == Timestamp::NONE { timer.time } else { watermark };
        let (what, given) = match name {
            Some(name) => {
                self.item.rearms = payload.try_into().map_or(0, u32::from_be_bytes);
                let id = self.node.declared.timers.iter().position(|declared| declared.name.as_bytes() == name);
                let id = id.expect("an upgrade leaves only declared timers") as u32;
                self.item.timer = timer.clone();
                (What::Timer, Given::Timer { id, time: timer.time })
            }
            None => {
                let (HeldRecord { input, repeat, is_tombstone, origin }, value) = HeldRecord::decode(payload);
                self.item.held_value.clear();
                self.item.held_value.extend_from_slice(value.unwrap_or_default());
                self.work.fired.last_mut().expect("it is a root").held_from = Some(Box::new(origin.clone()));
                self.item.held_from = Some(origin);
                self.set_outcome(Outcome::Passed);
                let inputs = &self.node.plan.inputs;
                let input = (0..inputs.len()).filter(|&at| inputs[at].from == input).take(repeat + 1).last();
                let input = input.expect("an upgrade keeps the inputs of held records") as u16;
                (What::Held { is_tombstone }, Given::Single { input })
            }
        };
        self.item.index = self.state.resolve(hash, &self.item.key).0;
        self.state.pop_timer(queue);
        self.open_item(what, time);
        if self.item.rearms > self.node.plan.rearms_max {
            self.fail(&format!(
                "after the end of input, timers set further timers {} times over; stop when the job is ending, \
                 or raise `limits.rearms`",
                self.node.plan.rearms_max
            ));
            return None;
        }
        Some(given)
    }

    /// The wall clock, which stands still during a step.
    #[inline(always)]
    pub fn processing_time(&self) -> Timestamp {
        self.now
    }

    pub fn is_ending(&self) -> bool {
        !self.work.turns.is_empty() && self.view().frame.target(self.turn.place) == Timestamp::END
    }
}
