//! The host's side of the operator interface: every call that a guest can make while it processes items.

use std::sync::Arc;

use tidemill_core::declaration::Fault;
use tidemill_core::error::{Error, Result};
use tidemill_core::limits::{FAN_OUT_BYTES_MAX, PAST_TIMERS_MAX, size};
use tidemill_core::plan::LATE_OUTPUT;
use tidemill_core::record::LetterKind;
use tidemill_core::store::Direction;
use tidemill_core::time::{Clock, Timestamp};

use super::current::ItemKind;
use super::keyed_state::{KeyedState, Page};
use super::outputs::Outputs;
use super::runs::{self, Runs};
use super::scheduler::{Diverted, Item, Scheduler};
use super::view::{Outcome, View, Work};
use super::{Call, packed, replies};
use crate::operator::{Node, Packed};
use crate::state::ShardState;

/// Serves one worker of one operator. It routes each call to the part that handles it, and commits
/// or undoes an item in all parts together.
pub struct Cursor {
    scheduler: Scheduler,
    state: KeyedState,
    outputs: Outputs,
    runs: Runs,
}

impl Cursor {
    pub fn new(node: Arc<Node>, state: ShardState, next_element: u64, largest_value: usize) -> Self {
        Self {
            outputs: Outputs::new(&node),
            runs: Runs::new(&node.declared.states),
            state: KeyedState::new(node.clone(), state, next_element, largest_value),
            scheduler: Scheduler::new(node),
        }
    }

    /// Commits the current item, and makes the next one current.
    #[inline]
    pub fn next_item(&mut self) -> Item<'_> {
        self.runs.end();
        let given = loop {
            self.outputs.commit_item();
            match self.scheduler.open_next(self.state.shard_mut(), self.outputs.bytes()) {
                Ok(given) => break given,
                Err(diverted) => self.divert(diverted),
            }
        };
        self.scheduler.deliver(given)
    }

    /// Handles an item that the guest is not to see.
    #[inline(never)]
    fn divert(&mut self, diverted: Diverted) {
        match diverted {
            Diverted::Held => {}
            Diverted::Late => {
                let late = self.node().ports.iter().position(|port| port.name == LATE_OUTPUT);
                if let Err(fault) = self.forward(late.expect("the graph adds it") as u32) {
                    self.fail(&fault.0);
                }
            }
            Diverted::Unkeyed => {
                self.fail(&self.scheduler.unkeyed_cause());
                self.scheduler.set_outcome(Outcome::Unkeyed);
            }
            Diverted::TooManyPastTimers => self.fail(&format!(
                "one item led to more than {PAST_TIMERS_MAX} timers in the past, or to over {:.0} from them; \
                 a timer that sets itself again must choose a time after the watermark",
                size(self.node().caps.item_bytes())
            )),
            Diverted::TooManyRearms => self.fail(&format!(
                "after the end of input, timers set further timers {} times over; stop when the job is ending, \
                 or raise `limits.rearms`",
                self.node().plan.rearms_max
            )),
        }
    }

    /// Undoes the current item, if there is one, and makes it a dead letter.
    pub fn fail(&mut self, cause: &str) {
        self.runs.end();
        if !self.undo_item() {
            return;
        }
        if self.scheduler.item().kind() != ItemKind::Timer {
            self.scheduler.set_outcome(Outcome::Failed);
        }
        let letter = self.scheduler.dead_letter(cause, self.scheduler.record_value());
        self.outputs.reject(self.scheduler.invocation(), letter, false);
    }

    /// Writes a dead letter for one of the rows that the current item gives rise to, and keeps the item's effects.
    pub fn reject_row(&mut self, cause: &str, row: &[u8]) {
        let letter = self.scheduler.dead_letter(cause, Some(row)).of_kind(LetterKind::Derived);
        self.outputs.reject(self.scheduler.invocation(), letter, false);
        if self.scheduler.item().kind() != ItemKind::Timer {
            self.scheduler.set_outcome(Outcome::Failed);
        }
    }

    /// Like `fail`, for an item whose own bytes would mean nothing to the user. The dead letter holds `row` instead.
    pub fn fail_row(&mut self, cause: &str, row: &[u8]) {
        self.runs.end();
        if self.undo_item() {
            self.reject_row(cause, row);
        }
    }

    /// Stops the job once the guest returns, and commits nothing of this step. Returns a fault with which to end the item.
    pub fn stop_job(&mut self, cause: String) -> Fault {
        self.state.halt(Error::Refused(cause))
    }

    /// Like `fail`, for a guest that has stopped. A guest that stopped in the middle of a run may have
    /// been at any of its records, so the remaining records are given again, one by one.
    pub(super) fn abort(&mut self, cause: &str) {
        if !self.runs.has_more() {
            return self.fail(cause);
        }
        self.runs.fall_back();
        if self.undo_item() {
            self.scheduler.put_back();
        }
    }

    /// Closes the current item and undoes all that it did. Returns false if there is no current item.
    fn undo_item(&mut self) -> bool {
        let was_open = self.scheduler.item_mut().undo(self.state.shard_mut());
        if was_open {
            self.outputs.undo_item();
        }
        was_open
    }

    /// Makes the next item current, and writes it to an empty `reply` with the records that are sure to follow.
    pub(super) fn begin_run(&mut self, reply: &mut Vec<u8>) {
        self.runs.end();
        let length = self.runs.next_length();
        let first = runs::write_header(self.next_item(), length, reply);
        self.runs.announce(first, length, &self.scheduler, self.state.shard(), reply);
    }

    /// Commits the current record, and makes the next record of its run current.
    #[inline(always)]
    pub(super) fn continue_run(&mut self) -> Call {
        self.runs
            .advance(self.scheduler.records().is_next_before_timers() && self.outputs.bytes() <= FAN_OUT_BYTES_MAX)?;
        self.outputs.commit_item();
        if let Err(diverted) = self.scheduler.take_packed(self.state.shard()) {
            self.divert(diverted);
        }
        Ok(())
    }

    pub(super) fn begin_step(&mut self, view: Arc<View>, assigned: Vec<u32>) {
        self.outputs.begin_step();
        self.state.shard_mut().begin();
        self.scheduler.begin_step(view, assigned, self.state.shard());
    }

    pub(super) fn end_step(&mut self) -> Work {
        let (outputs, dead) = self.outputs.end_step();
        self.scheduler.end_step(outputs, dead)
    }

    /// Packs up to `records_max` of the next records into `batch`, and reads their values from the store.
    pub(super) fn pack(&mut self, batch: &mut Packed, records_max: usize) -> Result<()> {
        self.runs.end();
        let misses = self.scheduler.pack(self.state.shard_mut(), batch, records_max);
        self.state.prefetch(&misses)
    }

    #[inline]
    pub fn has_item(&self) -> bool {
        self.scheduler.item().is_open()
    }

    /// Changes whenever the guest moves on to another item.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.scheduler.item().serial()
    }

    /// The wall clock, which stands still during a step.
    #[inline(always)]
    pub fn processing_time(&self) -> Timestamp {
        self.scheduler.item().processing_time()
    }

    /// What a clock reads for the current item. A timer that is set at or before this time is in the past.
    #[inline(always)]
    pub fn clock(&self, clock: Clock) -> Timestamp {
        self.scheduler.item().clock(clock)
    }

    /// The current record's value with all of its fields, whichever the operator selected.
    pub fn whole_record(&self) -> Option<&[u8]> {
        self.scheduler.record_value()
    }

    #[inline]
    pub fn is_ending(&self) -> bool {
        self.scheduler.is_ending()
    }

    #[inline]
    pub fn value_get(&mut self, state: u32) -> Call<Option<&[u8]>> {
        self.state.value_get(self.scheduler.item_mut(), state)
    }

    #[inline(always)]
    pub fn value_put(&mut self, state: u32, value: &[u8]) -> Call {
        self.state.value_put(self.scheduler.item_mut(), state, value)
    }

    #[inline]
    pub fn value_clear(&mut self, state: u32) -> Call {
        self.state.value_clear(self.scheduler.item_mut(), state)
    }

    #[inline]
    pub fn list_append(&mut self, state: u32, value: &[u8]) -> Call {
        self.state.list_append(self.scheduler.item_mut(), state, value)
    }

    #[inline]
    pub fn list_read(&mut self, state: u32, start: Option<u64>, limit: u32) -> Call<&Page> {
        self.state.list_read(self.scheduler.item_mut(), state, start, limit)
    }

    #[inline]
    pub fn map_get(&mut self, state: u32, key: &[u8]) -> Call<Option<&[u8]>> {
        self.state.map_get(self.scheduler.item_mut(), state, key)
    }

    #[inline]
    pub fn map_put(&mut self, state: u32, key: &[u8], value: &[u8]) -> Call {
        self.state.map_put(self.scheduler.item_mut(), state, key, value)
    }

    #[inline]
    pub fn map_remove(&mut self, state: u32, key: &[u8]) -> Call {
        self.state.map_remove(self.scheduler.item_mut(), state, key)
    }

    #[inline]
    pub fn map_scan(
        &mut self,
        state: u32,
        range: (&[u8], Option<&[u8]>),
        direction: Direction,
        limit: u32,
    ) -> Call<&Page> {
        self.state.map_scan(self.scheduler.item_mut(), state, range, direction, limit)
    }

    /// Clears a list or a map.
    #[inline]
    pub fn collection_clear(&mut self, state: u32) -> Call {
        self.state.collection_clear(self.scheduler.item_mut(), state)
    }

    #[inline]
    pub fn timer_set(&mut self, timer: u32, time: Timestamp) -> Call {
        self.scheduler.set_timer(timer, time, self.state.shard_mut())
    }

    #[inline]
    pub fn timer_cancel(&mut self, timer: u32, time: Timestamp) -> Call {
        self.scheduler.cancel_timer(timer, time, self.state.shard_mut())
    }

    #[inline(always)]
    pub fn emit(&mut self, output: u32, value: &[u8]) -> Call {
        self.outputs.emit(&mut self.scheduler, output, value)
    }

    #[inline]
    pub fn emit_record(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>, time: Timestamp) -> Call {
        self.outputs.emit_record(&mut self.scheduler, output, key, value.map(|value| [value]), time)
    }

    /// Like `emit_record`, for a value that is these parts end to end.
    #[inline]
    pub fn emit_joined<const N: usize>(
        &mut self,
        output: u32,
        key: Option<&[u8]>,
        parts: [&[u8]; N],
        time: Timestamp,
    ) -> Call {
        self.outputs.emit_record(&mut self.scheduler, output, key, Some(parts), time)
    }

    /// Emits the current record unchanged.
    #[inline]
    pub fn forward(&mut self, output: u32) -> Call {
        self.outputs.forward(&mut self.scheduler, output)
    }

    #[inline]
    pub fn count(&mut self, counter: u32, amount: u64) -> Call {
        self.state.count(self.scheduler.item_mut(), counter, amount)
    }

    /// Makes the packed `calls`, none of which may be a read.
    #[inline]
    pub fn apply(&mut self, calls: &[u8]) -> Call {
        packed::apply(self, calls)
    }

    /// Makes the packed `calls`. The last may be a read, whose result is written to the empty `reply`.
    #[inline]
    pub fn exchange(&mut self, calls: &[u8], reply: &mut Vec<u8>) -> Call {
        packed::exchange(self, calls, reply)
    }

    /// Encodes the current item's values that are small and cached, and whose TTL a read would not renew.
    #[inline]
    pub fn values_ahead(&self) -> Option<Vec<u8>> {
        replies::values_ahead(&self.node().declared.states, self.scheduler.item(), &self.state)
    }

    /// The number that the next list element gets.
    #[inline]
    pub fn next_element(&self) -> u64 {
        self.state.next_element()
    }

    /// Takes a number that is greater than all those that this key has been given, to keep map entries in order.
    #[inline]
    pub fn take_element(&mut self) -> u64 {
        self.state.take_element()
    }

    /// The size in bytes of the largest value that has been put.
    #[inline]
    pub fn largest_value(&self) -> usize {
        self.state.largest_value()
    }

    #[inline(always)]
    pub(super) fn node(&self) -> &Node {
        self.scheduler.node()
    }

    #[inline]
    pub(super) fn state(&self) -> &ShardState {
        self.state.shard()
    }

    #[inline]
    pub(super) fn state_mut(&mut self) -> &mut ShardState {
        self.state.shard_mut()
    }

    #[inline]
    pub(super) fn end_run(&mut self) {
        self.runs.end();
    }

    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        self.scheduler.is_finished()
    }

    /// The bytes that have been emitted or dead-lettered in this step.
    #[inline]
    pub(super) fn bytes_out(&self) -> usize {
        self.outputs.bytes()
    }

    #[inline]
    pub(super) fn set_out_of_time(&mut self, out_of_time: bool) {
        self.scheduler.set_out_of_time(out_of_time);
    }

    #[inline]
    pub(super) fn take_store_error(&mut self) -> Option<Error> {
        self.state.take_store_error()
    }
}
