//! Drives an [`Operator`]: opens it, pulls items from the host and hands each to its handler.

use std::panic::PanicHookInfo;
use std::rc::Rc;

use crate::bytes::Spare;
use crate::host::{self, Batch, Entry, Item};
use crate::item::Shared;
use crate::state::Migrations;
use crate::{Fired, Key, Operator, Raw, Record, Result, Setup, json};

/// An opened operator.
pub(crate) struct Instance<O> {
    operator: O,
    migrations: Migrations,
}

/// An [`Instance`] of any operator.
pub(crate) trait Running {
    fn process(&mut self, batch: Batch);
    fn migrate(&self, entry: Entry) -> Result<Option<Vec<u8>>>;
}

impl<O: Operator> Instance<O> {
    pub(crate) fn open(config: &str) -> Result<Self> {
        let mut setup = Setup::new();
        let operator = O::open(json::read_config(config)?, &mut setup)?;
        if let Some(fields) = json::selection::<O::Input>(setup.paths) {
            host::select(&fields);
        }
        Ok(Self { operator, migrations: setup.migrations })
    }

    #[inline(always)]
    fn deliver(&mut self, head: Record<()>, value: Option<Shared>) -> Result<()> {
        let Some(value) = value else {
            return self.operator.on_tombstone(head);
        };
        self.operator.on_record(Record {
            value: json::read_input(Raw(value))?,
            key: head.key,
            time: head.time,
            watermark: head.watermark,
            input: head.input,
        })
    }
}

impl<O: Operator> Running for Instance<O> {
    fn process(&mut self, mut batch: Batch) {
        let data = Rc::new(std::mem::take(&mut batch.data));
        let mut key = Rc::default();
        loop {
            // All kinds of record share one call to `deliver`, so that the handler is inlined only once.
            let record = match host::next() {
                Item::Event(index) => {
                    let (head, value) = unpack(&batch, &data, index as usize);
                    Ok((head, Some(value)))
                }
                Item::Tombstone(index) => Ok((unpack(&batch, &data, index as usize).0, None)),
                Item::Single(single) => {
                    let head = Record {
                        key: reuse(&mut key, single.key),
                        value: (),
                        time: single.time.into(),
                        watermark: single.watermark.into(),
                        input: single.input.into(),
                    };
                    Ok((head, single.value.map(Shared::from)))
                }
                Item::Timer(fired) => Err(Fired {
                    key: reuse(&mut key, fired.key),
                    time: fired.time.into(),
                    watermark: fired.watermark.into(),
                    timer: fired.timer,
                }),
                // Sent only to guests that ask for it, which this one never does.
                Item::Other(_) => continue,
                Item::End => return,
            };
            let outcome = match record {
                Ok((head, value)) => self.deliver(head, value),
                Err(fired) => self.operator.on_timer(fired),
            };
            if let Err(error) = outcome {
                host::fail(&error.to_string());
            }
        }
    }

    fn migrate(&self, entry: Entry) -> Result<Option<Vec<u8>>> {
        self.migrations.apply(entry)
    }
}

/// Wraps `key`, reusing the last key's allocation unless the operator still holds a reference to it.
fn reuse(last: &mut Rc<Vec<u8>>, key: Vec<u8>) -> Key {
    match Rc::get_mut(last) {
        Some(last) => drop(Spare::from(std::mem::replace(last, key))),
        None => *last = Rc::new(key),
    }
    Key(Shared::slice(last, 0..last.len()))
}

#[inline(always)]
fn unpack(batch: &Batch, data: &Rc<Vec<u8>>, index: usize) -> (Record<()>, Shared) {
    let start = index.checked_sub(1).map_or(0, |at| batch.value_ends[at]) as usize;
    let key_end = batch.key_ends[index] as usize;
    let head = Record {
        key: Key(Shared::slice(data, start..key_end)),
        value: (),
        time: batch.times[index].into(),
        watermark: batch.watermarks[index].into(),
        input: batch.inputs[index].into(),
    };
    let value = Shared::slice(data, key_end..batch.value_ends[index] as usize);
    (head, value)
}

pub(crate) fn describe_panic(panic: &PanicHookInfo) -> String {
    let message = panic.payload_as_str().unwrap_or("no message");
    match panic.location() {
        Some(place) => format!("panicked at {place}: {message}"),
        None => format!("panicked: {message}"),
    }
}

#[cfg(target_family = "wasm")]
pub(crate) mod component {
    use std::cell::RefCell;
    use std::marker::PhantomData;

    use super::*;
    use crate::host::bindings::exports::tidemill::operator::{migration, processor};

    thread_local! {
        static INSTANCE: RefCell<Option<Box<dyn Running>>> = const { RefCell::new(None) };
    }

    fn opened<T>(call: impl FnOnce(&mut dyn Running) -> T) -> T {
        INSTANCE.with_borrow_mut(|slot| call(slot.as_deref_mut().expect("`open` is called first")))
    }

    /// The exports of a module that runs `O`.
    pub struct Component<O>(PhantomData<O>);

    impl<O: Operator> processor::Guest for Component<O> {
        fn open(config: String) -> Result<(), String> {
            std::panic::set_hook(Box::new(|panic| {
                host::fail(&describe_panic(panic));
                std::arch::wasm32::unreachable()
            }));
            let instance = Instance::<O>::open(&config).map_err(|error| error.to_string())?;
            INSTANCE.set(Some(Box::new(instance)));
            Ok(())
        }

        fn process(batch: Batch) {
            opened(|instance| instance.process(batch));
        }
    }

    impl<O: Operator> migration::Guest for Component<O> {
        fn migrate(entry: Entry) -> Result<Option<Vec<u8>>, String> {
            opened(|instance| instance.migrate(entry)).map_err(|error| error.to_string())
        }
    }
}
