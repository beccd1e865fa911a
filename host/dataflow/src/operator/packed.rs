//! The WIT's `packed` interface: several of a guest's calls in one buffer.

use tidemill_core::declaration::{Fault, StateKind};
use tidemill_core::store::Direction;
use tidemill_core::time::Timestamp;

use super::cursor::Cursor;
use super::keyed_state::Call;
use super::replies::{write_bytes, write_page};

/// The length of bytes that are absent.
pub(super) const NONE: u32 = u32::MAX;
/// Calls from this code on give something back.
const FIRST_READ: u8 = 16;

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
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

impl Cursor {
    pub fn apply(&mut self, calls: &[u8]) -> Call {
        match self.apply_writes(calls)? {
            [] => Ok(()),
            rest => Err(malformed(calls, rest)),
        }
    }

    /// Makes the calls, of which the last may be a read, and writes what that gives to an empty `reply`.
    pub fn exchange(&mut self, calls: &[u8], reply: &mut Vec<u8>) -> Call {
        let rest = self.apply_writes(calls)?;
        let mut call = Reader(rest);
        match rest {
            [] => Ok(()),
            [FIRST_READ, _] => {
                self.begin_run(reply);
                Ok(())
            }
            _ => {
                self.read(&mut call, reply).filter(|_| call.0.is_empty()).unwrap_or_else(|| Err(malformed(calls, rest)))
            }
        }
    }

    /// Gives what is left, from the first read on. The host is then at the guest's item, so the run ends.
    fn apply_writes<'a>(&mut self, calls: &'a [u8]) -> Call<&'a [u8]> {
        let mut reader = Reader(calls);
        let outcome = loop {
            let rest @ [..FIRST_READ, ..] = reader.0 else { break Ok(reader.0) };
            match self.write(&mut reader) {
                Some(Ok(())) => {}
                Some(Err(fault)) => break Err(fault),
                None => break Err(malformed(calls, rest)),
            }
        };
        self.runs.end();
        outcome
    }

    /// `None` if the call is cut short, or names a handle that the guest does not have.
    #[inline(always)]
    fn write(&mut self, call: &mut Reader<'_>) -> Option<Call> {
        let [code, id] = call.array()?;
        let (declared, index, id) = (&self.node.declared, usize::from(id), u32::from(id));
        let is = |kind| declared.states.get(index).is_some_and(|state| state.kind == kind);
        Some(match code {
            0 if is(StateKind::Value) => self.value_put(id, call.bytes()?),
            1 if is(StateKind::Value) => self.value_clear(id),
            2 if is(StateKind::List) => self.list_append(id, call.bytes()?),
            3 if is(StateKind::Map) => self.map_put(id, call.bytes()?, call.bytes()?),
            4 if is(StateKind::Map) => self.map_remove(id, call.bytes()?),
            5 if index < declared.timers.len() => self.timer_set(id, call.time()?),
            6 if index < declared.timers.len() => self.timer_cancel(id, call.time()?),
            7 if index < declared.outputs.len() => self.emit(id, call.bytes()?),
            8 if index < declared.outputs.len() => {
                self.emit_record(id, call.optional()?, call.optional()?, call.time()?)
            }
            9 if index < declared.outputs.len() => self.forward(id),
            10 if is(StateKind::List) || is(StateKind::Map) => self.collection_clear(id),
            11 if index < declared.counters.len() => self.count(id, u64::from_le_bytes(call.array()?)),
            12 => self.go_on(),
            _ => return None,
        })
    }

    #[inline(never)]
    fn read(&mut self, call: &mut Reader<'_>, reply: &mut Vec<u8>) -> Option<Call> {
        let [code, id] = call.array()?;
        let (kind, id) = (self.node.declared.states.get(usize::from(id))?.kind, u32::from(id));
        Some(match (code, kind) {
            (17, StateKind::Value) => self.value_get(id).map(|value| write_bytes(value, reply)),
            (18, StateKind::Map) => self.map_get(id, call.bytes()?).map(|value| write_bytes(value, reply)),
            (19 | 20, StateKind::Map) => {
                let range = (call.optional()?.unwrap_or_default(), call.optional()?);
                let direction = if code == 19 { Direction::Ascending } else { Direction::Descending };
                self.map_scan(id, range, direction, u32::from_le_bytes(call.array()?))
                    .map(|page| write_page(page, reply))
            }
            (21, StateKind::List) => {
                let (start, limit) = (u64::from_le_bytes(call.array()?), u32::from_le_bytes(call.array()?));
                self.list_read(id, Some(start), limit).map(|page| write_page(page, reply))
            }
            _ => return None,
        })
    }
}

#[cold]
fn malformed(calls: &[u8], from: &[u8]) -> Fault {
    Fault(format!("its packed call at byte {} is malformed", calls.len() - from.len()))
}
