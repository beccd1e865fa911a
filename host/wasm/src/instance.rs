//! One instance of an operator, and the calls into it.

use std::sync::Arc;

use tidemill_core::declaration::{Declared, Fault};
use tidemill_core::error::excerpt;
use tidemill_core::limits::FAULT_BYTES_MAX;
use tidemill_dataflow::operator::{Cursor, Guest, Packed, StoredEntry};
use wasmtime::component::InstancePre;
use wasmtime::{Store, Trap, UpdateDeadline, WasmBacktrace};

use crate::binding::Binding;
use crate::bindings::exports::tidemill::operator::{migration, processor};
use crate::imports::Host;
use crate::log::GuestLog;

/// A compiled and linked module, with all that is needed to start an instance of it.
pub struct Template {
    pub linked: InstancePre<Host>,
    pub processor: processor::GuestIndices,
    pub migration: Option<migration::GuestIndices>,
    pub binding: Arc<Binding>,
    pub log: Arc<GuestLog>,
}

pub struct Instance {
    store: Store<Host>,
    processor: processor::Guest,
    migration: Option<migration::Guest>,
    /// The declared version of each state, used when the module exports no migration.
    versions: Vec<(String, u32)>,
}

impl Template {
    pub fn open(&self) -> Result<(Instance, Declared), Fault> {
        let mut store = Store::new(self.linked.engine(), Host::new(self.binding.clone(), self.log.clone()));
        // Cap what one call can make the host copy. A list that repeats one string could far exceed the guest's memory.
        store.set_hostcall_fuel(store.hostcall_fuel().max(self.binding.limits.memory_bytes / 2));
        store.limiter(|host| &mut host.limiter);
        store.epoch_deadline_callback(|mut store| {
            let host = store.data_mut();
            host.limiter.tick(host.cursor.as_deref().map_or(0, Cursor::serial))?;
            Ok(UpdateDeadline::Continue(1))
        });
        let (processor, migration) = call(&mut store, |store| {
            let instance = self.linked.instantiate(&mut *store)?;
            let migration = self.migration.as_ref().map(|indices| indices.load(&mut *store, &instance));
            Ok((self.processor.load(&mut *store, &instance)?, migration.transpose()?))
        })?;
        store.data_mut().declaring = Some(Declared::default());
        call(&mut store, |store| processor.call_open(store, &self.binding.config))?
            .map_err(|message| quoted(self.binding.secrets.hide(message)))?;
        let declared = store.data_mut().declaring.take().expect("only this takes it");
        let versions = declared.states.iter().map(|state| (state.name.clone(), state.version)).collect();
        Ok((Instance { store, processor, migration, versions }, declared))
    }
}

impl Guest for Instance {
    fn process(&mut self, batch: &Packed, cursor: Box<Cursor>) -> (Box<Cursor>, Result<(), Fault>) {
        let batch = processor::Batch {
            data: batch.data.clone(),
            key_ends: batch.key_ends.clone(),
            value_ends: batch.value_ends.clone(),
            times: batch.times.clone(),
            watermarks: batch.watermarks.clone(),
            inputs: batch.inputs.clone(),
        };
        self.store.data_mut().cursor = Some(cursor);
        let outcome = call(&mut self.store, |store| self.processor.call_process(store, &batch));
        (self.store.data_mut().cursor.take().expect("only this takes it"), outcome)
    }

    fn migrate(&mut self, entry: StoredEntry<'_>) -> Result<Option<Vec<u8>>, Fault> {
        let Some(migration) = &self.migration else {
            let is_same = self.versions.iter().any(|(name, version)| name == entry.state && *version == entry.version);
            let refusal = || Fault("the module raises the state's version, but exports no `migration`".into());
            return is_same.then(|| Some(entry.value.into())).ok_or_else(refusal);
        };
        let entry = migration::Entry {
            state: entry.state.into(),
            version: entry.version,
            key: entry.key.into(),
            map_key: entry.map_key.map(Vec::from),
            value: entry.value.into(),
        };
        call(&mut self.store, |store| migration.call_migrate(store, &entry))?
            .map_err(|message| quoted(self.store.data().binding.secrets.hide(message)))
    }
}

fn quoted(message: String) -> Fault {
    Fault(excerpt(message.as_bytes(), FAULT_BYTES_MAX))
}

/// Runs guest code with a fresh time limit, and converts a trap to a readable `Fault`.
fn call<T>(store: &mut Store<Host>, run: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<T>) -> Result<T, Fault> {
    store.set_epoch_deadline(1);
    store.data_mut().limiter.restart();
    let outcome = run(store);
    let failure_message = store.data_mut().failure_message.take();
    outcome.map_err(|error| match (error.downcast_ref::<Trap>(), failure_message) {
        (Some(Trap::UnreachableCodeReached), Some(message)) => quoted(message),
        (Some(Trap::StackOverflow), _) => Fault("it overflowed its stack; look for recursion without an end".into()),
        (Some(trap), _) => {
            let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
            let names: String =
                frames.iter().filter_map(|frame| Some(format!("\n  in {}", frame.func_name()?))).collect();
            Fault(format!("{trap}{names}"))
        }
        (None, _) => Fault(error.root_cause().to_string()),
    })
}
