//! Feeds batches to one worker's instance of an operator during a step, and replaces the instance when it traps.

use std::sync::Arc;
use std::time::Duration;

use tidemill_core::declaration::Fault;
use tidemill_core::error::{Error, Result};
use tidemill_core::limits::FAN_OUT_BYTES_MAX;
use tidemill_core::record::Run;
use tidemill_core::time::WallClock;

use super::cursor::Cursor;
use super::view::{View, Work};
use crate::operator::{Guest, Packed};
use crate::state::ShardState;

/// Large enough to make the cost of a call into the guest negligible.
const BATCH_RECORDS_MAX: usize = 1024;
/// Caps how long a checkpoint or a stop waits for a slow guest, give or take one batch.
const STEP_TIME_MAX: Duration = Duration::from_millis(250);

pub struct Worker {
    /// Lent to the guest while it runs.
    cursor: Option<Box<Cursor>>,
    guest: Option<Box<dyn Guest>>,
    batch: Packed,
    /// The next batch's size. Starts small, and grows while the guest is quick.
    batch_records: usize,
}

impl Worker {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor: Some(Box::new(cursor)), guest: None, batch: Packed::default(), batch_records: 16 }
    }

    pub fn cursor(&self) -> &Cursor {
        self.cursor.as_deref().expect("the guest gave it back")
    }

    fn cursor_mut(&mut self) -> &mut Cursor {
        self.cursor.as_deref_mut().expect("the guest gave it back")
    }

    pub fn state(&self) -> &ShardState {
        self.cursor().state()
    }

    pub fn state_mut(&mut self) -> &mut ShardState {
        self.cursor_mut().state_mut()
    }

    /// Does this worker's part of a step. Returns what it did, and a `Run` for each of the operator's ports.
    pub(super) fn run(
        &mut self,
        view: Arc<View>,
        assigned: Vec<u32>,
        clock: &dyn WallClock,
    ) -> Result<(Work, Vec<Run>)> {
        let began = clock.now();
        self.cursor_mut().begin_step(view, assigned);
        let mut is_retry = false;
        while !self.cursor().is_finished() {
            let called = clock.now();
            is_retry = self.call(is_retry)?;
            if self.cursor().bytes_out() > FAN_OUT_BYTES_MAX {
                return Err(self.fan_out_error());
            }
            let now = clock.now();
            self.cursor_mut().set_out_of_time(now.since(began) > STEP_TIME_MAX);
            self.batch_records = match now.since(called) > STEP_TIME_MAX / 4 {
                true => self.batch_records.div_ceil(4),
                false => (self.batch_records * 2).min(BATCH_RECORDS_MAX),
            };
        }
        let mut work = self.cursor_mut().end_step();
        let runs = work.outputs.iter_mut().zip(&self.cursor().node().ports).map(|(emitted, port)| {
            let rows = std::mem::take(&mut emitted.rows);
            let data = std::mem::take(&mut emitted.data);
            Run { routes: port.router.route_all(&rows, &data), data: data.into(), rows }
        });
        let runs = runs.collect();
        Ok((work, runs))
    }

    fn fan_out_error(&self) -> Error {
        Error::Refused(format!(
            "one record or timer led operator `{}` to emit over {} MiB, by way of the operators before it; have \
             them spread their output over timers",
            self.cursor().node().plan.name,
            FAN_OUT_BYTES_MAX >> 20
        ))
    }

    /// Gives the guest one batch. Returns whether to retry, which is when a first try ended before the
    /// guest took any item.
    fn call(&mut self, is_retry: bool) -> Result<bool> {
        let mut cursor = self.cursor.take().expect("the guest gave it back");
        let mut guest = match self.guest.take() {
            Some(guest) => guest,
            None => cursor.node().plan.module.instantiate().map_err(|fault| {
                Error::Refused(format!(
                    "operator `{}` could not start another instance: {fault}",
                    cursor.node().plan.name
                ))
            })?,
        };
        cursor.pack(&mut self.batch, if is_retry { 1 } else { self.batch_records })?;
        let serial = cursor.serial();
        let (mut cursor, outcome) = guest.process(&self.batch, cursor);
        if let Some(error) = cursor.take_store_error() {
            return Err(error);
        }
        let is_stuck = cursor.serial() == serial && !cursor.is_finished();
        // The retry had a single record and still took nothing, so the next item is charged with the failure.
        if is_stuck && is_retry {
            cursor.next_item();
        }
        match outcome {
            Ok(()) => {
                cursor.abort("it returned from `process` before `next` gave `end`");
                self.guest = Some(guest);
            }
            Err(Fault(cause)) => {
                cursor.abort(&cause);
                // The rest of the batch is packed again, which would be most of the work if many records trap.
                self.batch_records = self.batch_records.div_ceil(4);
            }
        }
        self.cursor = Some(cursor);
        Ok(is_stuck && !is_retry)
    }
}
