//! Decodes the WIT's `packed` interface, which carries several of a guest's calls in one buffer.

use tidemill_core::declaration::{Fault, StateKind};
use tidemill_core::store::Direction;
use tidemill_core::time::Timestamp;

use super::Call;
use super::cursor::Cursor;
use super::replies::{NONE, write_bytes, write_page};

/// Calls with this code or a higher one are reads, and return a result.
const FIRST_READ: u8 = 16;

struct CallDecoder<'a>(&'a [u8]);

impl<'a> CallDecoder<'a> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    #[inline(always)]
    fn time(&mut self) -> Option<Timestamp> {
        self.array().map(i64::from_le_bytes).map(Timestamp)
    }

    #[inline(always)]
    fn optional(&mut self) -> Option<Option<&'a [u8]>> {
        match u32::from_le_bytes(self.array()?) {
            NONE => Some(None),
            length => self.0.split_off(..length as usize).map(Some),
        }
    }

    #[inline(always)]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        self.optional()?
    }
}

pub(super) fn apply(cursor: &mut Cursor, calls: &[u8]) -> Call {
    match apply_writes(cursor, calls)? {
        [] => Ok(()),
        rest => Err(malformed(calls, rest)),
    }
}

pub(super) fn exchange(cursor: &mut Cursor, calls: &[u8], reply: &mut Vec<u8>) -> Call {
    let rest = apply_writes(cursor, calls)?;
    let mut call = CallDecoder(rest);
    match rest {
        [] => Ok(()),
        [FIRST_READ, _] => {
            cursor.begin_run(reply);
            Ok(())
        }
        _ => {
            read(cursor, &mut call, reply).filter(|_| call.0.is_empty()).unwrap_or_else(|| Err(malformed(calls, rest)))
        }
    }
}

/// Makes the calls up to the first read, and returns the rest of the buffer. The host has then caught up
/// with the guest's item, so the run ends.
fn apply_writes<'a>(cursor: &mut Cursor, calls: &'a [u8]) -> Call<&'a [u8]> {
    let mut decoder = CallDecoder(calls);
    let outcome = loop {
        let rest @ [..FIRST_READ, ..] = decoder.0 else { break Ok(decoder.0) };
        match write(cursor, &mut decoder) {
            Some(Ok(())) => {}
            Some(Err(fault)) => break Err(fault),
            None => break Err(malformed(calls, rest)),
        }
    };
    cursor.end_run();
    outcome
}

/// Decodes and makes one write. `None` if the call is truncated, or names a handle that the guest does not have.
#[inline(always)]
fn write(cursor: &mut Cursor, call: &mut CallDecoder<'_>) -> Option<Call> {
    let [code, id] = call.array()?;
    let declared = &cursor.node().declared;
    let index = usize::from(id);
    let id = u32::from(id);
    let is = |kind| declared.states.get(index).is_some_and(|state| state.kind == kind);
    Some(match code {
        0 if is(StateKind::Value) => cursor.value_put(id, call.bytes()?),
        1 if is(StateKind::Value) => cursor.value_clear(id),
        2 if is(StateKind::List) => cursor.list_append(id, call.bytes()?),
        3 if is(StateKind::Map) => cursor.map_put(id, call.bytes()?, call.bytes()?),
        4 if is(StateKind::Map) => cursor.map_remove(id, call.bytes()?),
        5 if index < declared.timers.len() => cursor.timer_set(id, call.time()?),
        6 if index < declared.timers.len() => cursor.timer_cancel(id, call.time()?),
        7 if index < declared.outputs.len() => cursor.emit(id, call.bytes()?),
        8 if index < declared.outputs.len() => cursor.emit_record(id, call.optional()?, call.optional()?, call.time()?),
        9 if index < declared.outputs.len() => cursor.forward(id),
        10 if is(StateKind::List) || is(StateKind::Map) => cursor.collection_clear(id),
        11 if index < declared.counters.len() => cursor.count(id, u64::from_le_bytes(call.array()?)),
        12 => cursor.continue_run(),
        _ => return None,
    })
}

#[inline(never)]
fn read(cursor: &mut Cursor, call: &mut CallDecoder<'_>, reply: &mut Vec<u8>) -> Option<Call> {
    let [code, id] = call.array()?;
    let kind = cursor.node().declared.states.get(usize::from(id))?.kind;
    let id = u32::from(id);
    Some(match (code, kind) {
        (17, StateKind::Value) => cursor.value_get(id).map(|value| write_bytes(value, reply)),
        (18, StateKind::Map) => cursor.map_get(id, call.bytes()?).map(|value| write_bytes(value, reply)),
        (19 | 20, StateKind::Map) => {
            let range = (call.optional()?.unwrap_or_default(), call.optional()?);
            let direction = if code == 19 { Direction::Ascending } else { Direction::Descending };
            cursor.map_scan(id, range, direction, u32::from_le_bytes(call.array()?)).map(|page| write_page(page, reply))
        }
        (21, StateKind::List) => {
            let start = u64::from_le_bytes(call.array()?);
            let limit = u32::from_le_bytes(call.array()?);
            cursor.list_read(id, Some(start), limit).map(|page| write_page(page, reply))
        }
        _ => return None,
    })
}

#[cold]
fn malformed(calls: &[u8], from: &[u8]) -> Fault {
    Fault(format!("its packed call at byte {} is malformed", calls.len() - from.len()))
}
