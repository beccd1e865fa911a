//! The WIT's `packed` interface, linked by hand: the generated glue would copy each buffer of calls,
//! and write a frame a word at a time.

use std::cell::Cell;
use std::mem::MaybeUninit;

use tidemill_core::declaration::Fault;
use tidemill_dataflow::operator::Cursor;
use wasmtime::component::__internal::{CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext};
use wasmtime::component::{ComponentType, Linker, Lower, WasmList};
use wasmtime::{Result, StoreContextMut};

use crate::bindings::tidemill::operator::{flow, packed};
use crate::imports::{Host, outside_process};

const FRAME_BYTES: usize = size_of::<packed::Frame>();
const LENGTH_BYTES: usize = size_of::<u32>();

thread_local! {
    /// The last frame's buffer, kept for reuse.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

type Store<'a> = StoreContextMut<'a, Host>;

pub fn link(linker: &mut Linker<Host>) -> Result<()> {
    let mut packed = linker.instance("tidemill:operator/packed@0.1.0")?;
    packed.func_wrap("apply", |mut store: Store<'_>, (calls,)| Ok(with_calls(&mut store, &calls, Cursor::apply)?))?;
    packed.func_wrap("next", |mut store: Store<'_>, (calls,)| {
        with_calls(&mut store, &calls, Cursor::apply)?;
        let host = store.data_mut();
        Ok(((flow::Host::next(host)?, host.cursor()?.values_ahead()),))
    })?;
    packed.func_wrap("exchange", |mut store: Store<'_>, (calls,)| {
        let mut reply = SPARE.take();
        reply.clear();
        with_calls(&mut store, &calls, |cursor, calls| cursor.exchange(calls, &mut reply))?;
        let length = reply.len() as u32;
        if LENGTH_BYTES + reply.len() > FRAME_BYTES {
            store.data_mut().overflow = std::mem::take(&mut reply);
        }
        Ok((Frame { length, reply },))
    })?;
    packed.func_wrap("overflow", |mut store: Store<'_>, ()| Ok((std::mem::take(&mut store.data_mut().overflow),)))
}

/// Calls `run` with the cursor and the encoded calls, which are read in place from the guest's memory.
#[inline(always)]
fn with_calls(
    store: &mut Store<'_>,
    calls: &WasmList<u8>,
    run: impl FnOnce(&mut Cursor, &[u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut cursor = store.data_mut().cursor.take().ok_or_else(outside_process)?;
    let outcome = run(&mut cursor, calls.as_le_slice(&*store));
    store.data_mut().cursor = Some(cursor);
    outcome
}

/// The used prefix of a WIT `frame`. The rest of the frame in guest memory is left unchanged, which the WIT allows.
struct Frame {
    length: u32,
    reply: Vec<u8>,
}

impl Drop for Frame {
    fn drop(&mut self) {
        SPARE.set(std::mem::take(&mut self.reply));
    }
}

// SAFETY: its type, size and alignment are those of the generated `Frame`.
#[expect(unsafe_code, reason = "wasmtime has no safe way to lower a type in one copy")]
unsafe impl ComponentType for Frame {
    type Lower = <packed::Frame as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = <packed::Frame as ComponentType>::ABI;
    const MAY_REQUIRE_REALLOC: bool = false;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        packed::Frame::typecheck(ty, types)
    }
}

// SAFETY: it writes only within the frame, through a checked slice, and any bytes are a valid frame.
#[expect(unsafe_code, reason = "wasmtime has no safe way to lower a type in one copy")]
unsafe impl Lower for Frame {
    fn linear_lower_to_flat<T>(
        &self,
        _: &mut LowerContext<'_, T>,
        _: InterfaceType,
        _: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        unreachable!("a result of more than one word is returned through memory")
    }

    #[inline]
    fn linear_lower_to_memory<T>(&self, cx: &mut LowerContext<'_, T>, _: InterfaceType, offset: usize) -> Result<()> {
        let (length, reply) = cx.get::<FRAME_BYTES>(offset).split_at_mut(LENGTH_BYTES);
        length.copy_from_slice(&self.length.to_le_bytes());
        reply[..self.reply.len()].copy_from_slice(&self.reply);
        Ok(())
    }
}
