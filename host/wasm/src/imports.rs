//! The host functions that a guest imports. They only convert types; the engine's `Cursor` does the work.

use std::sync::Arc;

use tidemill_core::declaration::{Declared, Fault, StateDeclaration, StateKind, TimerDeclaration, Ttl};
use tidemill_core::store::Direction;
use tidemill_core::time::{Clock, Timestamp};
use tidemill_dataflow::operator::{Cursor, Item};
use wasmtime::Result;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::binding::Binding;
use crate::bindings::tidemill::operator::{flow, state};
use crate::limits::Limiter;
use crate::log::GuestLog;

/// The host's state for one instance. A handle is the index of its declaration, so no resource table is needed.
pub struct Host {
    /// Present only during `open`.
    pub declaring: Option<Declared>,
    /// Present only during `process`.
    pub cursor: Option<Box<Cursor>>,
    /// The message that the guest passed to `fail` while it had no current item. It explains the trap that follows.
    pub failure_message: Option<String>,
    /// The last reply of `packed.exchange` that did not fit its frame.
    pub overflow: Vec<u8>,
    pub limiter: Limiter,
    pub binding: Arc<Binding>,

    log: Arc<GuestLog>,
    wasi: WasiCtx,
    wasi_table: ResourceTable,
}

impl Host {
    pub fn new(binding: Arc<Binding>, log: Arc<GuestLog>) -> Self {
        /// Caps WASI handles. A guest needs only a few streams, and each one that it leaks costs host memory.
        const WASI_HANDLES_MAX: usize = 10_000;
        let mut wasi_table = ResourceTable::new();
        wasi_table.set_max_capacity(WASI_HANDLES_MAX);
        let limiter = Limiter::new(binding.limits);
        let wasi = crate::wasi::context(&log);
        Self {
            declaring: None,
            cursor: None,
            failure_message: None,
            overflow: Vec::new(),
            limiter,
            binding,
            log,
            wasi,
            wasi_table,
        }
    }

    fn declaring(&mut self) -> Result<&mut Declared, Fault> {
        self.declaring.as_mut().ok_or_else(|| Fault("it declared something outside `open`".into()))
    }

    pub fn cursor(&mut self) -> Result<&mut Cursor, Fault> {
        self.cursor.as_deref_mut().ok_or_else(outside_process)
    }

    fn declare<T>(
        &mut self,
        kind: StateKind,
        state: state::Declaration,
        key_encoding: Option<String>,
    ) -> Result<Resource<T>> {
        let state::Declaration { name, version, encoding, ttl } = state;
        let ttl =
            ttl.map(|ttl| Ttl { millis: ttl.millis, clock: ttl.clock.into(), refresh_on_read: ttl.refresh_on_read });
        let declaration = StateDeclaration { name, kind, version, encoding, key_encoding, ttl };
        Ok(Resource::new_own(self.declaring()?.add_state(declaration)?))
    }
}

#[cold]
pub fn outside_process() -> Fault {
    Fault("it asked for an item, or used a handle, outside `process`".into())
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.wasi_table }
    }
}

impl From<state::Clock> for Clock {
    fn from(clock: state::Clock) -> Self {
        match clock {
            state::Clock::EventTime => Self::EventTime,
            state::Clock::ProcessingTime => Self::ProcessingTime,
        }
    }
}

impl state::Host for Host {}

impl state::HostValueState for Host {
    fn new(&mut self, declaration: state::Declaration) -> Result<Resource<state::ValueState>> {
        self.declare(StateKind::Value, declaration, None)
    }

    fn id(&mut self, this: Resource<state::ValueState>) -> Result<u8> {
        Ok(this.rep().try_into()?)
    }

    fn get(&mut self, this: Resource<state::ValueState>) -> Result<Option<Vec<u8>>> {
        Ok(self.cursor()?.value_get(this.rep())?.map(Vec::from))
    }

    fn put(&mut self, this: Resource<state::ValueState>, value: Vec<u8>) -> Result<()> {
        Ok(self.cursor()?.value_put(this.rep(), &value)?)
    }

    fn clear(&mut self, this: Resource<state::ValueState>) -> Result<()> {
        Ok(self.cursor()?.value_clear(this.rep())?)
    }

    fn drop(&mut self, _: Resource<state::ValueState>) -> Result<()> {
        Ok(())
    }
}

impl state::HostListState for Host {
    fn new(&mut self, declaration: state::Declaration) -> Result<Resource<state::ListState>> {
        self.declare(StateKind::List, declaration, None)
    }

    fn id(&mut self, this: Resource<state::ListState>) -> Result<u8> {
        Ok(this.rep().try_into()?)
    }

    fn append(&mut self, this: Resource<state::ListState>, value: Vec<u8>) -> Result<()> {
        Ok(self.cursor()?.list_append(this.rep(), &value)?)
    }

    fn read(&mut self, this: Resource<state::ListState>, start: Option<u64>, limit: u32) -> Result<state::ListPage> {
        let page = self.cursor()?.list_read(this.rep(), start, limit)?.clone();
        Ok(state::ListPage { data: page.data, ends: page.value_ends, next: page.next })
    }

    fn clear(&mut self, this: Resource<state::ListState>) -> Result<()> {
        Ok(self.cursor()?.collection_clear(this.rep())?)
    }

    fn drop(&mut self, _: Resource<state::ListState>) -> Result<()> {
        Ok(())
    }
}

impl state::HostMapState for Host {
    fn new(&mut self, declaration: state::Declaration, key_encoding: String) -> Result<Resource<state::MapState>> {
        self.declare(StateKind::Map, declaration, Some(key_encoding))
    }

    fn id(&mut self, this: Resource<state::MapState>) -> Result<u8> {
        Ok(this.rep().try_into()?)
    }

    fn get(&mut self, this: Resource<state::MapState>, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        Ok(self.cursor()?.map_get(this.rep(), &key)?.map(Vec::from))
    }

    fn put(&mut self, this: Resource<state::MapState>, key: Vec<u8>, value: Vec<u8>) -> Result<()> {
        Ok(self.cursor()?.map_put(this.rep(), &key, &value)?)
    }

    fn remove(&mut self, this: Resource<state::MapState>, key: Vec<u8>) -> Result<()> {
        Ok(self.cursor()?.map_remove(this.rep(), &key)?)
    }

    fn scan(
        &mut self,
        this: Resource<state::MapState>,
        start: Option<Vec<u8>>,
        end: Option<Vec<u8>>,
        direction: state::Direction,
        limit: u32,
    ) -> Result<state::MapPage> {
        let direction = match direction {
            state::Direction::Ascending => Direction::Ascending,
            state::Direction::Descending => Direction::Descending,
        };
        let range = (start.as_deref().unwrap_or_default(), end.as_deref());
        let page = self.cursor()?.map_scan(this.rep(), range, direction, limit)?.clone();
        Ok(state::MapPage { data: page.data, key_ends: page.key_ends, value_ends: page.value_ends, more: page.more })
    }

    fn clear(&mut self, this: Resource<state::MapState>) -> Result<()> {
        Ok(self.cursor()?.collection_clear(this.rep())?)
    }

    fn drop(&mut self, _: Resource<state::MapState>) -> Result<()> {
        Ok(())
    }
}

impl state::HostTimer for Host {
    fn new(&mut self, name: String, clock: state::Clock) -> Result<Resource<state::Timer>> {
        Ok(Resource::new_own(self.declaring()?.add_timer(TimerDeclaration { name, clock: clock.into() })?))
    }

    fn id(&mut self, this: Resource<state::Timer>) -> Result<u32> {
        Ok(this.rep())
    }

    fn set(&mut self, this: Resource<state::Timer>, time: i64) -> Result<()> {
        Ok(self.cursor()?.timer_set(this.rep(), Timestamp(time))?)
    }

    fn cancel(&mut self, this: Resource<state::Timer>, time: i64) -> Result<()> {
        Ok(self.cursor()?.timer_cancel(this.rep(), Timestamp(time))?)
    }

    fn drop(&mut self, _: Resource<state::Timer>) -> Result<()> {
        Ok(())
    }
}

impl flow::Host for Host {
    fn next(&mut self) -> Result<flow::Item> {
        Ok(match self.cursor()?.next_item() {
            Item::Event(index) => flow::Item::Event(index),
            Item::Tombstone(index) => flow::Item::Tombstone(index),
            Item::Single { key, value, time, watermark, input } => {
                let key = key.into();
                let value = value.map(Vec::from);
                flow::Item::Single(flow::Single { key, value, time: time.0, watermark: watermark.0, input })
            }
            Item::Timer { timer, time, watermark, key } => {
                flow::Item::Timer(flow::Fired { timer, time: time.0, watermark: watermark.0, key: key.into() })
            }
            Item::End => flow::Item::End,
        })
    }

    fn fail(&mut self, message: String) -> Result<()> {
        let message = self.binding.secrets.hide(message);
        match self.cursor.as_deref_mut().filter(|cursor| cursor.has_item()) {
            Some(cursor) => cursor.fail(&message),
            None => self.failure_message = Some(message),
        }
        Ok(())
    }

    fn select(&mut self, fields: Vec<String>) -> Result<()> {
        Ok(self.declaring()?.select(fields)?)
    }

    fn expect(&mut self, fields: Vec<String>, advice: String) -> Result<()> {
        let binding = self.binding.clone();
        Ok(self.declaring()?.expect(fields, &advice, |text| binding.secrets.hide(text))?)
    }

    fn input_names(&mut self) -> Result<Vec<String>> {
        Ok(self.binding.inputs.clone())
    }

    fn processing_time(&mut self) -> Result<i64> {
        Ok(self.cursor.as_deref().map_or_else(|| self.binding.clock.now(), Cursor::processing_time).0)
    }

    fn ending(&mut self) -> Result<bool> {
        Ok(self.cursor.as_deref().is_some_and(Cursor::is_ending))
    }

    fn log(&mut self, level: flow::Level, message: String) -> Result<()> {
        let level = match level {
            flow::Level::Trace => tracing::Level::TRACE,
            flow::Level::Debug => tracing::Level::DEBUG,
            flow::Level::Info => tracing::Level::INFO,
            flow::Level::Warn => tracing::Level::WARN,
            flow::Level::Error => tracing::Level::ERROR,
        };
        self.log.write(level, message.as_bytes());
        Ok(())
    }
}

impl flow::HostOutput for Host {
    fn new(&mut self, name: String) -> Result<Resource<flow::Output>> {
        Ok(Resource::new_own(self.declaring()?.add_output(name)?))
    }

    fn id(&mut self, this: Resource<flow::Output>) -> Result<u8> {
        Ok(this.rep().try_into()?)
    }

    fn emit(&mut self, this: Resource<flow::Output>, value: Vec<u8>) -> Result<()> {
        Ok(self.cursor()?.emit(this.rep(), &value)?)
    }

    fn emit_record(
        &mut self,
        this: Resource<flow::Output>,
        key: Option<Vec<u8>>,
        value: Option<Vec<u8>>,
        time: i64,
    ) -> Result<()> {
        Ok(self.cursor()?.emit_record(this.rep(), key.as_deref(), value.as_deref(), Timestamp(time))?)
    }

    fn forward(&mut self, this: Resource<flow::Output>) -> Result<()> {
        Ok(self.cursor()?.forward(this.rep())?)
    }

    fn drop(&mut self, _: Resource<flow::Output>) -> Result<()> {
        Ok(())
    }
}

impl flow::HostCounter for Host {
    fn new(&mut self, name: String) -> Result<Resource<flow::Counter>> {
        Ok(Resource::new_own(self.declaring()?.add_counter(name)?))
    }

    fn id(&mut self, this: Resource<flow::Counter>) -> Result<u8> {
        Ok(this.rep().try_into()?)
    }

    fn add(&mut self, this: Resource<flow::Counter>, amount: u64) -> Result<()> {
        Ok(self.cursor()?.count(this.rep(), amount)?)
    }

    fn drop(&mut self, _: Resource<flow::Counter>) -> Result<()> {
        Ok(())
    }
}
