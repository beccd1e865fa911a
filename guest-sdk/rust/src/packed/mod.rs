//! Implements the WIT's handles on its `packed` interface, so that most records need no host call of their own.
//!
//! The host delivers records in *runs*, and prefetches a *row* of state for each record. Writes wait in a buffer until
//! the run ends, or until something has to be read from the host.

mod buffer;
mod handles;

use std::cell::{Cell, RefCell};

use buffer::{Buffer, Frame, REPLY_AT, Reader};
pub use handles::{Counter, ListState, MapState, Output, Timer, ValueState};

use crate::bytes::Spare;
use crate::host::imports::{flow, packed};
use crate::host::{Fired, Item, Single};

/// The length that marks absent bytes.
const NONE: u32 = u32::MAX;
const GO_ON: [u8; 2] = [12, 0];
const NEXT: [u8; 2] = [16, 0];
const ROWS_AT: usize = REPLY_AT + 14;
/// The host prefetches only the states whose ids are below this.
const SENT_STATES_MAX: u8 = 16;

struct Session {
    buffer: Buffer,
    read: Frame,
    /// Whether `exchange` returned an item. If not, calls are not buffered, since a call in `open` must trap at once.
    has_item: bool,
    is_plain: bool,
    /// How many states a row has.
    states: u8,
    /// Where in the buffer the current item's calls start.
    item_at: usize,
    /// The buffer offset of the current item's row, or 0 if it has none; and the offset of the pointer to the next
    /// record's row.
    row: usize,
    next_row_at: usize,
    /// The current record's index in the batch, and the number of records left in the run.
    index: u32,
    left: u8,
    /// An event-time timer at or before this time may come due within the run.
    horizon: i64,
    forwards: u8,
}

thread_local! {
    /// Whether the host is known to be at the same item as the guest.
    static IS_ALONE: Cell<bool> = const { Cell::new(true) };
    static SESSION: RefCell<Session> = const {
        RefCell::new(Session {
            buffer: Buffer::ZERO,
            read: Frame([0; _]),
            has_item: false,
            is_plain: false,
            states: 0,
            item_at: 0,
            row: 0,
            next_row_at: 0,
            index: 0,
            left: 0,
            horizon: 0,
            forwards: 0,
        })
    };
}

/// Runs `work` on the session. `LocalKey` does only the lookup, because its methods are not inlined.
#[inline(always)]
#[expect(unsafe_code, reason = "a call here would cost more than most that is done with the session")]
fn session<T>(work: impl FnOnce(&mut Session) -> T) -> T {
    // SAFETY: the session lives as long as this thread, and the reference ends with this call.
    work(&mut unsafe { &*SESSION.with(std::ptr::from_ref) }.borrow_mut())
}

/// Makes every later call directly instead of packing it, so that a test operator can exercise both interfaces.
pub fn use_plain_calls() {
    session(|session| session.is_plain = true);
}

#[inline(always)]
pub fn next() -> Item {
    session(|session| {
        if session.left == 0 || !session.buffer.has_room(0) {
            return session.begin_run();
        }
        session.buffer.add(GO_ON);
        session.left -= 1;
        session.index += 1;
        session.enter();
        Item::Event(session.index)
    })
}

pub fn fail(message: &str) {
    SESSION.with(|session| {
        // The session is still borrowed after a panic inside it. The trap then makes the host redeliver the run one
        // record at a time.
        let Ok(mut session) = session.try_borrow_mut() else {
            return if IS_ALONE.get() {
                flow::fail(message)
            };
        };
        session.buffer.end = session.item_at;
        session.send_calls();
        session.has_item = false;
        session.row = 0;
        flow::fail(message);
    });
}

impl Session {
    #[inline(always)]
    fn enter(&mut self) {
        self.row = self.buffer.follow(self.next_row_at);
        self.item_at = self.buffer.end;
        self.next_row_at += 2;
    }

    #[inline(never)]
    fn begin_run(&mut self) -> Item {
        if self.is_plain {
            return flow::next();
        }
        self.buffer.end = self.buffer.end.max(Buffer::CALLS_AT);
        self.buffer.add(NEXT);
        let overflow = self.buffer.exchange();
        self.buffer.end = Buffer::CALLS_AT;
        self.next_row_at = ROWS_AT;
        self.enter();
        self.row = if overflow.is_some() { 0 } else { self.row };
        let mut reply = overflow.as_deref().map_or(self.buffer.reader(REPLY_AT), Reader);
        let ([kind, count], number) = (reply.array(), u32::from_le_bytes(reply.array()));
        self.index = number;
        self.left = count - 1;
        self.has_item = kind != 4;
        self.forwards = 0;
        IS_ALONE.set(count == 1);
        self.horizon = i64::from_le_bytes(reply.array());
        match kind {
            0 => return Item::Event(number),
            1 => return Item::Tombstone(number),
            4 => return Item::End,
            _ => reply.array::<2>(),
        };
        let (time, watermark) = (i64::from_le_bytes(reply.array()), i64::from_le_bytes(reply.array()));
        let key = std::mem::take(&mut *Spare::holding(reply.optional().unwrap_or_default()));
        match kind {
            2 => Item::Single(Single {
                key,
                value: reply.optional().map(Vec::from),
                time,
                watermark,
                input: number as u16,
            }),
            _ => Item::Timer(Fired { timer: number, time, watermark, key }),
        }
    }

    #[cold]
    fn send_calls(&mut self) {
        if !self.buffer.calls().is_empty() || !IS_ALONE.get() {
            packed::apply(self.buffer.calls());
        }
        self.calls_sent();
    }

    /// Resets after sending. Sending ends the run, and frees buffer space that the row may point into.
    #[inline]
    fn calls_sent(&mut self) {
        IS_ALONE.set(true);
        self.buffer.end = Buffer::CALLS_AT;
        self.item_at = Buffer::CALLS_AT;
        self.left = 0;
        self.row = 0;
    }

    /// Buffers a call: its code and handle, its byte arguments, and its numeric arguments. Returns the offset of the
    /// arguments.
    ///
    /// If the call does not fit, sends the earlier calls and returns `None`. The caller must then make the call
    /// directly, which avoids copying a big value.
    #[inline(always)]
    fn add<const N: usize>(&mut self, call: [u8; 2], parts: &[Option<&[u8]>], numbers: [u8; N]) -> Option<usize> {
        let (first, second) = (parts.first().copied(), parts.get(1).copied());
        let length = |part: Option<Option<&[u8]>>| part.flatten().map_or(0, <[u8]>::len);
        if !self.has_item || !self.buffer.has_room(length(first) + length(second)) {
            self.send_calls();
            return None;
        }
        self.buffer.add(call);
        let start = self.buffer.end;
        first.inspect(|part| self.buffer.add_optional(*part));
        second.inspect(|part| self.buffer.add_optional(*part));
        self.buffer.add(numbers);
        Some(start)
    }

    /// Like `add`, for a call that returns a result.
    #[inline(always)]
    fn ask<T, const N: usize>(
        &mut self,
        call: [u8; 2],
        parts: &[Option<&[u8]>],
        numbers: [u8; N],
        take: impl FnOnce(Reader<'_>) -> T,
    ) -> Option<T> {
        self.add(call, parts, numbers)?;
        let answer = self.buffer.ask(&mut self.read, take);
        let row = self.row;
        self.calls_sent();
        // Row entries that point into the reply remain valid. Those that point into the sent calls do not.
        self.row = row;
        for state in 0..self.states {
            if self.known(state).is_some_and(|at| at >= Buffer::CALLS_AT) {
                self.forget(state);
            }
        }
        Some(answer)
    }

    /// The buffer offset of a state's value, if it was prefetched with the item and reflects every write since.
    #[inline(always)]
    fn known(&self, state: u8) -> Option<usize> {
        let is_sent = self.row != 0 && state < SENT_STATES_MAX;
        is_sent.then(|| self.buffer.follow(self.row + 2 * usize::from(state))).filter(|&at| at != 0)
    }

    /// Points the row at a newly written value. A state that was not prefetched stays unknown, since reading it may
    /// have to refresh its TTL.
    #[inline(always)]
    fn follow_write(&mut self, state: u8, at: usize) {
        if self.known(state).is_some() {
            self.buffer.point(self.row + 2 * usize::from(state), at);
        }
    }

    #[inline(always)]
    fn forget(&mut self, state: u8) {
        self.follow_write(state, 0);
    }
}
