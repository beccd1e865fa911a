//! Picks one worker's next item, by merging its records and timers in the total order.

use std::sync::Arc;

use tidemill_core::limits::FAN_OUT_BYTES_MAX;
use tidemill_core::plan::Order;
use tidemill_core::record::{DeadLetter, KeyPlan, LetterKind, Stage, hash_key};
use tidemill_core::time::{Clock, PerClock, Timestamp};

use super::Call;
use super::budget::StepBudget;
use super::current::{CurrentItem, ItemKind};
use super::log::InvocationLog;
use super::order::SequenceNumber;
use super::records::{Prepared, RecordQueue};
use super::view::{Dead, Emitted, HeldRecord, Outcome, Subject, View, Work, timer_origin};
use crate::operator::{Node, Packed};
use crate::state::{KeyIndex, Queue, ShardState, TimerKey};

/// What the guest is given next. Mirrors the WIT's `item`.
#[derive(Debug)]
pub enum Item<'a> {
    Event(u32),
    Tombstone(u32),
    Single { key: &'a [u8], value: Option<&'a [u8]>, time: Timestamp, watermark: Timestamp, input: u16 },
    Timer { timer: u32, time: Timestamp, watermark: Timestamp, key: &'a [u8] },
    End,
}

/// An `Item` without its borrowed parts.
pub(super) enum Given {
    Packed { index: u32, is_tombstone: bool },
    Single { input: u16 },
    Timer { id: u32, time: Timestamp },
    End,
}

/// Why the item that was just opened does not go to the guest.
pub(super) enum Diverted {
    /// The record is ahead of the watermark, and now waits in the timer queue.
    Held,
    /// The record is behind the watermark, and belongs in the `late` output.
    Late,
    Unkeyed,
    TooManyPastTimers,
    TooManyRearms,
}

type Next = Result<Given, Diverted>;

/// Where a method takes `bytes_out`, that is what the worker has emitted or dead-lettered in this step.
pub(super) struct Scheduler {
    node: Arc<Node>,
    /// Set during a step.
    view: Option<Arc<View>>,
    records: RecordQueue,
    item: CurrentItem,
    log: InvocationLog,
    budget: StepBudget,
    /// How many more items from outside the batch this call of the guest may take. Time is checked between calls.
    unpacked_left: usize,
    /// How many of the next timers have had their keys warmed.
    warmed_timers: usize,
    /// The input that the latest held record came from.
    held_input: u16,
    is_finished: bool,
}

impl Scheduler {
    pub fn new(node: Arc<Node>) -> Self {
        Self {
            item: CurrentItem::new(node.caps),
            node,
            view: None,
            records: RecordQueue::default(),
            log: InvocationLog::with_capacity(0),
            budget: StepBudget::default(),
            unpacked_left: 0,
            warmed_timers: 0,
            held_input: 0,
            is_finished: true,
        }
    }

    pub fn begin_step(&mut self, view: Arc<View>, assigned: Vec<u32>, state: &ShardState) {
        self.log = InvocationLog::with_capacity(assigned.len());
        self.budget = StepBudget::new(state);
        self.item.begin_step(view.frame.now);
        self.records.begin_step(assigned);
        self.view = Some(view);
        self.is_finished = self.records.peek().is_none() && self.due_timer(SequenceNumber::END, state).is_none();
    }

    pub fn end_step(&mut self, outputs: Vec<Emitted>, dead: Vec<Dead>) -> Work {
        self.view = None;
        self.log.take_work(outputs, dead)
    }

    /// Prepares one call of the guest. Returns the batch's keys that missed the cache.
    pub fn pack(&mut self, state: &mut ShardState, batch: &mut Packed, records_max: usize) -> Vec<KeyIndex> {
        self.unpacked_left = records_max;
        let view = self.view.as_deref().expect("a step has begun");
        self.item.fill_batch_keys(|keys| self.records.pack(&self.node, view, state, batch, keys, records_max))
    }

    pub fn set_out_of_time(&mut self, out_of_time: bool) {
        self.budget.set_out_of_time(out_of_time);
    }

    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    #[inline(always)]
    pub fn node(&self) -> &Node {
        &self.node
    }

    #[inline(always)]
    pub fn records(&self) -> &RecordQueue {
        &self.records
    }

    #[inline(always)]
    pub fn item(&self) -> &CurrentItem {
        &self.item
    }

    #[inline(always)]
    pub fn item_mut(&mut self) -> &mut CurrentItem {
        &mut self.item
    }

    #[inline(always)]
    pub fn view(&self) -> &View {
        self.view.as_deref().expect("a guest runs only within a step")
    }

    /// The index of the current item's invocation.
    #[inline(always)]
    pub fn invocation(&self) -> u32 {
        self.log.current()
    }

    pub fn set_outcome(&mut self, outcome: Outcome) {
        self.log.set_outcome(outcome);
    }

    /// Whether the input has ended, as of the current item.
    #[inline]
    pub fn is_ending(&self) -> bool {
        !self.log.is_empty() && self.view().frame.target(self.log.seq()) == Timestamp::END
    }

    /// The current record's value with all of its fields, whichever the operator selected.
    pub fn record_value(&self) -> Option<&[u8]> {
        match self.item.kind() {
            ItemKind::Record(record) => self.view().whole_value(record),
            ItemKind::Held { is_tombstone: false } => Some(self.item.held_value()),
            _ => None,
        }
    }

    /// Builds a dead letter for the current item. `record` is what it shows, which need not be the item's own record.
    pub fn dead_letter(&self, cause: &str, record: Option<&[u8]>) -> DeadLetter {
        let view = self.view();
        let item_key = Some(self.item.key());
        let (origin, key, input) = match self.item.kind() {
            ItemKind::Record(at) => (view.origin(self.log.seq()), view.own_key(at), Some(view.records.input(at))),
            ItemKind::Timer => (timer_origin(&self.node, self.item.timer()), item_key, None),
            ItemKind::Held { .. } => {
                // A held record keeps only the operator's key, which may not be the record's own.
                let plan = &self.node.plan.inputs[usize::from(self.held_input)].key;
                let is_own = matches!(plan, Some(KeyPlan::Single(path)) if path == "@key");
                (self.item.held_from().clone(), item_key.filter(|_| is_own), Some(self.held_input))
            }
        };
        let letter = DeadLetter::new(origin, Stage::Operator(self.node.plan.name.clone()), cause, record);
        if record != self.record_value() || input.is_some_and(|input| self.node.is_internal_input(input.into())) {
            return letter.of_kind(LetterKind::Derived);
        }
        let Some(input) = input else {
            return letter.with_key_and_time(key, Timestamp::NONE).of_kind(LetterKind::Timer);
        };
        let mut letter = letter.with_key_and_time(key, self.item.time());
        let (name, repeat) = self.node.name_input(input.into());
        letter.replay.input = Some(name.into());
        letter.replay.input_repeat = repeat;
        letter
    }

    /// Explains a `Diverted::Unkeyed`.
    pub fn unkeyed_cause(&self) -> String {
        self.view().keyed(&self.node, self.records.last_taken()).err().expect("it has no key").into()
    }

    /// Returns the record that was just undone to the queue, as if it had never been taken.
    pub fn put_back(&mut self) {
        self.log.pop();
        self.records.put_back();
    }

    /// Commits the current item, and opens the next one.
    #[inline(always)]
    pub fn open_next(&mut self, state: &mut ShardState, bytes_out: usize) -> Next {
        self.item.commit();
        if self.records.is_next_before_timers() && !self.is_spent(state, bytes_out) {
            self.take_packed(state)
        } else {
            self.advance(state, bytes_out)
        }
    }

    /// Counts the item as handed to the guest, and adds its borrowed parts.
    #[inline(always)]
    pub fn deliver(&mut self, given: Given) -> Item<'_> {
        self.unpacked_left -= usize::from(matches!(given, Given::Single { .. } | Given::Timer { .. }));
        let item = &self.item;
        let watermark = item.watermark();
        match given {
            Given::Packed { index, is_tombstone: false } => Item::Event(index),
            Given::Packed { index, is_tombstone: true } => Item::Tombstone(index),
            Given::Single { input } => {
                Item::Single { key: item.key(), value: self.record_value(), time: item.time(), watermark, input }
            }
            Given::Timer { id, time } => Item::Timer { timer: id, time, watermark, key: item.key() },
            Given::End => Item::End,
        }
    }

    /// The slow path of `open_next`, for when the batch's next record may not be the next item.
    #[inline(never)]
    fn advance(&mut self, state: &mut ShardState, bytes_out: usize) -> Next {
        if self.is_finished || self.unpacked_left == 0 || bytes_out > FAN_OUT_BYTES_MAX {
            return Ok(Given::End);
        }
        if let Some(clock) = state.past_clock() {
            return self.fire_past(clock, state);
        }
        let record = self.records.peek().map(|record| (record, self.view().records[record as usize].seq));
        if let Some((clock, seq)) = self.due_timer(record.map_or(SequenceNumber::END, |(_, seq)| seq), state) {
            return self.fire_pending(clock, seq, state, bytes_out);
        }
        let Some((record, seq)) = record else { return self.finish(None) };
        if seq != self.log.seq() && self.is_spent(state, bytes_out) {
            return self.finish(Some(Subject::Record(record)));
        }
        if let Some(timer) = self.view().replayed_timer {
            return self.replay_timer(timer, record, seq, state);
        }
        if self.node.plan.order == Order::EventTime {
            return self.take_in_order(record, seq, state);
        }
        if self.records.is_batch_done() {
            return Ok(Given::End);
        }
        let first = |clock| state.first_timer(Queue::Pending(clock)).map_or(Timestamp::END, |(timer, _)| timer.time);
        self.records.set_no_timer_before(PerClock::from_fn(first));
        self.take_packed(state)
    }

    fn finish(&mut self, stopped_at: Option<Subject>) -> Next {
        self.is_finished = true;
        self.log.stop_at(stopped_at);
        // Turns off the fast path of `open_next`.
        self.records.set_no_timer_before(PerClock::default());
        Ok(Given::End)
    }

    /// Whether the worker must stop. Never true before the first invocation, so that every step makes progress.
    #[inline(always)]
    fn is_spent(&self, state: &ShardState, bytes_out: usize) -> bool {
        self.budget.is_spent(self.view(), state, bytes_out, self.log.timers_fired()) && !self.log.is_empty()
    }

    /// The first of this worker's timers, if it fires before `next`.
    fn due_timer(&self, next: SequenceNumber, state: &ShardState) -> Option<(Clock, SequenceNumber)> {
        let view = self.view();
        let clocks = view.frame.clocks(next);
        let due = |clock| {
            let (timer, _) = state.first_timer(Queue::Pending(clock))?;
            if timer.time > clocks[clock] {
                return None;
            }
            // Windows close together, so the timer before is often due at the same time.
            let seq = match self.log.last_timer().filter(|last| last.is_timer_at(clock, timer.time)) {
                Some(last) => last,
                None => view.frame.timer_seq(clock, timer.time, self.node.rank)?,
            };
            (seq < view.frontier).then_some((clock, seq))
        };
        match (due(Clock::EventTime), due(Clock::ProcessingTime)) {
            (Some(event), Some(processing)) => Some(if event.1 < processing.1 { event } else { processing }),
            (event, processing) => event.or(processing),
        }
    }

    #[inline(always)]
    fn open_record(&mut self, seq: SequenceNumber, clocks: PerClock<Timestamp>, time: Timestamp, state: &ShardState) {
        let record = self.records.take();
        if time < clocks.event && !self.view().is_preloaded(seq) {
            self.log.mark_next_late();
        }
        self.log.begin(seq, state.mark(), Outcome::Passed);
        self.item.begin_invocation(clocks);
        self.item.open(ItemKind::Record(record), time, state);
    }

    /// Opens the batch's next record. The caller has made sure that no timer comes first.
    #[inline(always)]
    pub fn take_packed(&mut self, state: &ShardState) -> Next {
        let (index, next) = self.records.next_prepared();
        self.item.set_batch_key(next.key, next.index);
        let Prepared { seq, clocks, time, is_valid, is_tombstone, .. } = *next;
        self.open_record(seq, clocks, time, state);
        if is_valid { Ok(Given::Packed { index: index as u32, is_tombstone }) } else { Err(Diverted::Unkeyed) }
    }

    /// Opens a record for `order = "event-time"`, where records do not come in the batch.
    fn take_in_order(&mut self, record: u32, seq: SequenceNumber, state: &mut ShardState) -> Next {
        let time = self.view().records[record as usize].time;
        let input = self.view().records.input(record);
        self.open_record(seq, self.view().frame.clocks(seq), time, state);
        let view = self.view.as_deref().expect("a step has begun");
        let Ok(keyed) = view.keyed(&self.node, record) else { return Err(Diverted::Unkeyed) };
        self.item.set_key(keyed.key);
        if time == self.item.watermark() || view.is_preloaded(seq) {
            self.item.resolve_key(keyed.hash, state);
            return Ok(Given::Single { input });
        }
        self.log.set_outcome(Outcome::Withheld);
        if time < self.item.watermark() {
            return Err(Diverted::Late);
        }
        self.hold(record, input, state);
        Err(Diverted::Held)
    }

    /// Fires the timer that a record stands for, as a timer in the past.
    #[cold]
    fn replay_timer(&mut self, timer: u32, record: u32, seq: SequenceNumber, state: &mut ShardState) -> Next {
        let view = self.view();
        let declared = &self.node.declared.timers[timer as usize];
        let clock = declared.clock;
        let key = view.own_key(record).unwrap_or_default();
        let timer = TimerKey::timer(view.records[record as usize].time, key, &declared.name);
        let clocks = view.frame.clocks(seq);
        self.records.take();
        self.log.begin(seq, state.mark(), Outcome::Timer);
        self.item.begin_invocation(clocks);
        state.set_timer(Queue::Past(clock), timer, Some(&[]));
        self.fire(Queue::Past(clock), clock, state)
    }

    /// Puts the current record in the timer queue, until the watermark reaches its time.
    fn hold(&self, record: u32, input: u16, state: &mut ShardState) {
        let view = self.view();
        let value = view.whole_value(record);
        let (input, repeat) = HeldRecord::name_input(&self.node, input.into());
        let held = HeldRecord { input, repeat, is_tombstone: value.is_none(), origin: view.origin(self.log.seq()) };
        let timer = TimerKey::held(self.item.time(), view.arrivals + u64::from(record), self.item.key());
        state.set_timer(Queue::Pending(Clock::EventTime), timer, Some(&held.encode(value)));
    }

    /// Begins an invocation for a timer that has come due, or stops the worker at that timer.
    fn fire_pending(&mut self, clock: Clock, seq: SequenceNumber, state: &mut ShardState, bytes_out: usize) -> Next {
        let (timer, payload) = state.first_timer(Queue::Pending(clock)).expect("it is due");
        let must_stop = payload.is_none() || self.is_spent(state, bytes_out);
        let subject = self.log.add_timer(seq, timer.clone());
        if must_stop {
            return self.finish(Some(subject));
        }
        let mut clocks = self.view().frame.clocks(seq);
        clocks[clock] = timer.time;
        if self.warmed_timers == 0 {
            self.warmed_timers = state.warm_timers(clock);
        }
        self.warmed_timers -= 1;
        self.log.begin(seq, state.mark(), Outcome::Timer);
        self.item.begin_invocation(clocks);
        self.fire(Queue::Pending(clock), clock, state)
    }

    /// Fires a timer that was set in the past, as part of the invocation that set it.
    fn fire_past(&mut self, clock: Clock, state: &mut ShardState) -> Next {
        let given = self.fire(Queue::Past(clock), clock, state)?;
        if self.item.admit_past_timer() { Ok(given) } else { Err(Diverted::TooManyPastTimers) }
    }

    /// Removes the first timer of a queue, and makes it the current item.
    fn fire(&mut self, queue: Queue, clock: Clock, state: &mut ShardState) -> Next {
        let (timer, payload) = state.first_timer(queue).expect("it is due");
        let payload = payload.expect("it has been read");
        let (key, name) = timer.parts();
        let hash = hash_key(&key);
        self.item.set_key(Some(key[..].into()));
        let watermark = self.item.watermark();
        let time = if clock == Clock::EventTime || watermark == Timestamp::NONE { timer.time } else { watermark };
        let (kind, given) = match name {
            Some(name) => {
                let id = self.node.declared.timers.iter().position(|declared| declared.name.as_bytes() == name);
                let id = id.expect("an upgrade leaves only declared timers") as u32;
                self.item.set_timer(timer.clone(), payload.try_into().map_or(0, u32::from_be_bytes));
                (ItemKind::Timer, Given::Timer { id, time: timer.time })
            }
            None => {
                let (held, value) = HeldRecord::decode(payload);
                let input = held.position(&self.node.plan.inputs);
                let HeldRecord { is_tombstone, origin, .. } = held;
                self.log.set_held_from(origin.clone());
                self.log.set_outcome(Outcome::Passed);
                self.item.set_held(origin, value.unwrap_or_default());
                let input = input.expect("an upgrade keeps the inputs of held records") as u16;
                self.held_input = input;
                (ItemKind::Held { is_tombstone }, Given::Single { input })
            }
        };
        self.item.resolve_key(hash, state);
        state.pop_timer(queue);
        self.item.open(kind, time, state);
        if self.item.rearms() > self.node.plan.rearms_max { Err(Diverted::TooManyRearms) } else { Ok(given) }
    }

    pub fn set_timer(&mut self, timer: u32, time: Timestamp, state: &mut ShardState) -> Call {
        // Only timers later than all of the data can go on for ever, so only those count as re-armed.
        let is_rearm = self.is_ending() && time > self.item.watermark().max(self.view().latest);
        let rearms = self.item.rearms().saturating_add(is_rearm.into());
        self.change_timer(timer, time, Some(&rearms.to_be_bytes()[..if rearms == 0 { 0 } else { 4 }]), state)
    }

    #[inline]
    pub fn cancel_timer(&mut self, timer: u32, time: Timestamp, state: &mut ShardState) -> Call {
        self.change_timer(timer, time, None, state)
    }

    fn change_timer(&mut self, timer: u32, time: Timestamp, payload: Option<&[u8]>, state: &mut ShardState) -> Call {
        self.item.charge(&[], &[])?;
        self.item.spend_key()?;
        let declared = &self.node.declared.timers[timer as usize];
        let clock = declared.clock;
        let timer = TimerKey::timer(time, self.item.key(), &declared.name);
        let now = self.item.clock(clock);
        if payload.is_some() {
            self.records.note_timer(clock, time);
        }
        if time == now {
            // An equal timer may still be pending, behind the timer that is firing.
            state.set_timer(Queue::Pending(clock), timer.clone(), None);
        }
        state.set_timer(if time <= now { Queue::Past(clock) } else { Queue::Pending(clock) }, timer, payload);
        Ok(())
    }
}
