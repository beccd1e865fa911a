//! OVER windows. Rows wait until the watermark has put them in order, and are then emitted with their frame's totals.

use tidemill_core::declaration::{StateKind, Ttl};
use tidemill_core::time::Clock;

use super::Operator;
use super::accumulators::{Accumulators, Totals, WHOLE_KEY};
use crate::exec::codec::RowCodec;
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::{MapKey, time_of};
use crate::exec::{Change, Done};
use crate::plan::aggregates::AggregateCall;
use crate::plan::{Frame, Over};

/// The length of `Context::arrival`, which ends the key of a waiting row.
const ARRIVAL_BYTES: usize = 8;

#[derive(Clone)]
pub struct OverWindow {
    plan: Over,
    accumulators: Accumulators,
    state: u32,
    /// The rows that wait, in the window's order. On processing time, none do.
    waiting: Option<u32>,
    stored: RowCodec,
    /// For a frame with a start, holds the arguments of its rows, so that they can be taken back when they leave it.
    frame: Option<(u32, RowCodec)>,
    /// How long after its time a row is due.
    delay: i64,
    totals: Totals,
}

impl OverWindow {
    pub fn new(plan: &Over, stored: RowCodec, ttl: Option<Ttl>, declarations: &mut Declarations<'_>) -> Self {
        let Over { time, frame, calls, .. } = plan;
        let is_sliding = matches!(frame, Frame::Rows(Some(_)) | Frame::Range(Some(_)));
        let accumulators = Accumulators::new(calls, is_sliding, None, &[], declarations);
        let state = accumulators.declare("totals", StateKind::Value, declarations);
        let waiting = (time.clock == Clock::EventTime).then(|| {
            declarations.timer(Clock::EventTime);
            declarations.rows("waiting", StateKind::Map, &[], &stored)
        });
        let mut arguments: Vec<_> = calls.iter().flat_map(AggregateCall::inputs).collect();
        arguments.dedup();
        let arguments = RowCodec::new(&arguments, declarations.columns);
        let delay = time.lag + i64::from(plan.waits_for_peers());
        declarations.expiry(match *frame {
            Frame::Range(Some(range)) => {
                Some(Ttl { millis: (range + delay + 1) as u64, clock: time.clock, refresh_on_read: false })
            }
            _ => ttl,
        });
        let frame = is_sliding.then(|| (declarations.rows("frame", StateKind::Map, &[], &arguments), arguments));
        Self { plan: plan.clone(), accumulators, state, waiting, stored, frame, delay, totals: Totals::new() }
    }

    fn load(&mut self, cx: &mut Context<'_>) -> Done {
        self.accumulators.load(cx.cursor.value_get(self.state)?, &mut self.totals)
    }

    fn store(&mut self, cx: &mut Context<'_>, time: i64) -> Done {
        Accumulators::store(&self.totals, cx.buffer);
        cx.cursor.value_put(self.state, cx.buffer)?;
        cx.keep_alive(matches!(self.plan.frame, Frame::Range(Some(_))).then_some(time))
    }

    /// Takes back the rows that are not in the frame of a next row at `time`. This overwrites `cx.row`.
    fn slide(&mut self, cx: &mut Context<'_>, time: i64) -> Done {
        let Some((map, arguments)) = &self.frame else { return Ok(()) };
        let mut leaving = match self.plan.frame {
            Frame::Range(Some(range)) => Entries::in_times(*map, i64::MIN, time - range - 1),
            _ => Entries::all(*map).expecting(1),
        };
        let frame = self.plan.frame;
        while !matches!(frame, Frame::Rows(Some(rows)) if Accumulators::rows(&self.totals) <= rows)
            && let Some((key, stored)) = leaving.next(cx.cursor)?
        {
            arguments.load::<0>(stored, cx.row)?;
            self.accumulators.apply(cx, WHOLE_KEY, &mut self.totals, Change::Delete)?;
            cx.cursor.map_remove(*map, key)?;
        }
        Ok(())
    }

    fn add(&mut self, cx: &mut Context<'_>, time: i64, row: &[u8]) -> Done {
        self.slide(cx, time)?;
        self.stored.load::<0>(row, cx.row)?;
        self.accumulators.apply(cx, WHOLE_KEY, &mut self.totals, Change::Insert)?;
        let Some((map, arguments)) = &self.frame else { return Ok(()) };
        let key = MapKey::at(time).with(&cx.arrival());
        cx.put_row(*map, &key, [], arguments)
    }

    /// Adds and emits rows that all have the same frame.
    fn take(&mut self, cx: &mut Context<'_>, time: i64, peers: &mut Vec<Vec<u8>>) -> Done {
        peers.iter().try_for_each(|row| self.add(cx, time, row))?;
        peers.drain(..).try_for_each(|row| {
            self.stored.load::<0>(&row, cx.row)?;
            self.accumulators.emit(cx, WHOLE_KEY, &mut self.totals, Change::Insert)
        })
    }
}

impl Operator for OverWindow {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, _: usize, _: Change) -> Done {
        let Some(waiting) = self.waiting else {
            let now = cx.cursor.processing_time().0;
            let mut row = Vec::new();
            self.stored.store([], cx.row, &mut row);
            self.load(cx)?;
            self.add(cx, now, &row)?;
            self.accumulators.emit(cx, WHOLE_KEY, &mut self.totals, Change::Insert)?;
            return self.store(cx, now);
        };
        let time = cx.int(self.plan.time.column)?;
        let key = MapKey::at(time).with_order(&self.plan.ties, cx.row).with(&cx.arrival());
        cx.put_row(waiting, &key, [], &self.stored)?;
        cx.set_timer(time + self.delay)
    }

    fn fire(&mut self, cx: &mut Context<'_>, due: i64) -> Done {
        let waiting = self.waiting.expect("only a row that waits sets a timer");
        let time = due - self.delay;
        if !self.plan.waits_for_peers() {
            cx.emitter.set_time(due);
        }
        self.load(cx)?;
        let mut peers = Vec::new();
        let mut place = MapKey::default();
        let mut rows = Entries::in_times(waiting, time, time);
        while let Some((key, stored)) = rows.next(cx.cursor)? {
            let own_place = &key[..key.len() - ARRIVAL_BYTES];
            if own_place != &*place || matches!(self.plan.frame, Frame::Rows(_)) {
                self.take(cx, time_of(key), &mut peers)?;
                place = MapKey::of(own_place);
            }
            peers.push(stored.to_vec());
            cx.cursor.map_remove(waiting, key)?;
        }
        self.take(cx, time, &mut peers)?;
        self.store(cx, time)
    }

    fn expire(&mut self, cx: &mut Context<'_>) -> Done {
        cx.cursor.value_clear(self.state)?;
        self.frame.iter().try_for_each(|(map, _)| cx.cursor.collection_clear(*map))?;
        self.accumulators.clear_details(cx.cursor)
    }
}
