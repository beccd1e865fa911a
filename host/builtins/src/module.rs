//! Presents native code to the engine as a `Module` and its `Guest`s.

use std::sync::Arc;

use bytes::Bytes;
use tidemill_core::declaration::{Declared, Fault};
use tidemill_dataflow::operator::{Cursor, Guest, Module, Packed, StoredEntry};
use tidemill_sdk::native::{Batch, Code, Entry};
use tidemill_wasm::Binding;

use crate::instances::Template;

/// Opens `code` once to find out what it declares. The binding's limits do not apply.
///
/// The module's [`Module::code`] is `name`, an `@` and the highest version among its states. A new build of the same
/// operator is therefore the same module, and a restart migrates nothing.
pub fn load(name: &str, code: Code, binding: Binding) -> Result<Arc<dyn Module>, Fault> {
    let template = Template::new(code, binding).map_err(|fault| Fault(format!("it did not open: {fault}")))?;
    let version = template.declared().states.iter().map(|state| state.version).max().unwrap_or(0);
    Ok(Arc::new(NativeModule { identity: format!("{name}@{version}").into(), template }))
}

struct NativeModule {
    identity: Bytes,
    template: Arc<Template>,
}

impl Module for NativeModule {
    fn code(&self) -> Bytes {
        self.identity.clone()
    }

    fn declared(&self) -> &Declared {
        self.template.declared()
    }

    fn instantiate(&self) -> Result<Box<dyn Guest>, Fault> {
        Ok(Box::new(NativeGuest(self.template.clone())))
    }
}

/// Runs on the instance of whichever thread calls it.
struct NativeGuest(Arc<Template>);

impl Guest for NativeGuest {
    fn process(&mut self, batch: &Packed, cursor: Box<Cursor>) -> (Box<Cursor>, Result<(), Fault>) {
        let Packed { data, key_ends, value_ends, times, watermarks, inputs } = batch.clone();
        let batch = Batch { data, key_ends, value_ends, times, watermarks, inputs };
        let mut cursor = Some(cursor);
        let outcome = self.0.with_instance(|instance, calls| {
            calls.borrow_mut().swap_cursor(&mut cursor);
            let outcome = instance.process(batch);
            calls.borrow_mut().swap_cursor(&mut cursor);
            outcome
        });
        (cursor.expect("it is swapped back"), outcome)
    }

    fn migrate(&mut self, entry: StoredEntry<'_>) -> Result<Option<Vec<u8>>, Fault> {
        let entry = Entry {
            state: entry.state.into(),
            version: entry.version,
            key: entry.key.into(),
            map_key: entry.map_key.map(Vec::from),
            value: entry.value.into(),
        };
        self.0.with_instance(|instance, _| instance.migrate(entry))
    }
}
