//! The item that a guest is working on, and what becomes of it if it fails.

use tidemill_core::record::{DeadLetter, Origin, Stage};
use tidemill_core::time::{PerClock, Timestamp};

use super::cursor::Cursor;
use super::view::{Dead, Outcome, timer_origin};
use crate::state::{ItemKey, KeyIndex, TimerKey};

#[derive(Default)]
pub(super) struct Current {
    pub is_open: bool,
    pub what: What,
    pub key: ItemKey,
    pub has_key: bool,
    pub index: KeyIndex,
    pub time: Timestamp,
    /// A timer set at or before these is in the past.
    pub clocks: PerClock<Timestamp>,
    /// How many timers led to this one since the end of input.
    pub rearms: u32,
    undo_mark: usize,
    dead_mark: usize,
    /// The port of each record that it emitted, and where that starts in the port's data.
    pub emitted: Vec<(u16, usize)>,
    pub bytes: usize,
    /// These say more of a `What`, and are apart so that a record has nothing to drop.
    pub timer: TimerKey,
    pub held_from: Option<Origin>,
    pub held_value: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum What {
    #[default]
    Timer,
    /// Of the view's records.
    Record(u32),
    Held {
        is_tombstone: bool,
    },
}

impl Cursor {
    #[inline(always)]
    pub(super) fn open_item(&mut self, what: What, time: Timestamp) {
        self.serial += 1;
        let item = &mut self.item;
        (item.is_open, item.what, item.time, item.bytes) = (true, what, time, 0);
        (item.undo_mark, item.dead_mark) = (self.state.mark(), self.work.dead.len());
        item.emitted.clear();
    }

    pub fn has_item(&self) -> bool {
        self.item.is_open
    }

    /// With all of its fields, whatever the operator selected.
    pub(super) fn record_value(&self) -> Option<&[u8]> {
        match self.item.what {
            What::Record(record) => self.view().whole_value(record),
            What::Held { is_tombstone: false } => Some(&self.item.held_value),
            _ => None,
        }
    }

    pub(super) fn set_outcome(&mut self, outcome: Outcome) {
        self.work.turns.last_mut().expect("an item is part of a turn").outcome = outcome;
    }

    /// Closes the current item and takes back all that it did. False if there is none.
    fn undo_item(&mut self) -> bool {
        if !std::mem::take(&mut self.item.is_open) {
            return false;
        }
        self.state.undo_to(self.item.undo_mark);
        self.work.dead.truncate(self.item.dead_mark);
        for (port, start) in self.item.emitted.drain(..).rev() {
            let output = &mut self.work.outputs[usize::from(port)];
            output.data.truncate(start);
            output.rows.pop();
            output.turns.pop();
        }
        true
    }

    /// As `fail`, for a guest that has stopped. In the middle of a run it may have been at any
    /// record, so those that are left are given again, one by one.
    pub(super) fn abort(&mut self, cause: &str) {
        if self.runs.left == 0 {
            return self.fail(cause);
        }
        self.runs.fall_back();
        if self.undo_item() {
            self.work.turns.pop();
            self.work.late.pop_if(|turn| *turn as usize == self.work.turns.len());
            self.taken -= 1;
        }
    }

    /// Undoes the current item, if there is one, and makes it a dead letter.
    pub fn fail(&mut self, cause: &str) {
        self.runs.end();
        if !self.undo_item() {
            return;
        }
        if self.item.what != What::Timer {
            self.set_outcome(Outcome::Failed);
        }
        let letter = self.letter(cause, self.record_value());
        self.reject(letter, false);
    }

    pub(super) fn letter(&self, cause: &str, record: Option<&[u8]>) -> DeadLetter {
        let origin = match self.item.what {
            What::Record(_) => self.view().origin(self.turn.place),
            What::Timer => timer_origin(&self.node, &self.item.timer),
            What::Held { .. } => self.item.held_from.clone().expect("it is set with the item"),
        };
        DeadLetter::new(origin, Stage::Operator(self.node.plan.name.clone()), cause, record)
    }

    pub(super) fn reject(&mut self, letter: DeadLetter, is_late: bool) {
        self.bytes_out += letter.bytes();
        self.work.dead.push(Dead { turn: self.work.turns.len() as u32 - 1, letter, is_late });
    }
}
