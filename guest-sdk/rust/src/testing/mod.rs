//! Runs an operator under `cargo test`, with an in-memory host and virtual time.
//!
//! The harness follows the host's rules for timers, TTL, order, undo and upgrades. It stands for
//! one source partition, and sets no limit on memory or running time. It works in native builds.

mod calls;
mod declared;
mod inspect;
mod machine;
pub(crate) mod projection;
mod schedule;
mod store;

use std::cell::RefCell;
use std::rc::Rc;

use serde::Serialize;

pub use inspect::{DeadLetter, Emitted};
use machine::Machine;
use schedule::Arrival;

use crate::native::{Code, Instance};
use crate::{Duration, Error, Operator, Raw, Result, Timestamp, host};

/// The parts of a pipeline file that an operator can notice.
#[derive(Clone, Debug)]
pub struct Pipeline {
    max_delay: Option<Duration>,
    event_time_order: bool,
    inputs: Vec<String>,
}

impl Default for Pipeline {
    /// One input, in arrival order, with no `max_delay`.
    fn default() -> Self {
        Self { max_delay: Some(Duration::ZERO), event_time_order: false, inputs: vec!["input".into()] }
    }
}

impl Pipeline {
    /// Keeps the watermark this far behind the greatest timestamp.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.max_delay = Some(delay);
        self
    }

    /// Moves the watermark only through [`Harness::advance_watermark`].
    pub fn manual_watermark(mut self) -> Self {
        self.max_delay = None;
        self
    }

    /// As `order = "event-time"`.
    pub fn event_time_order(mut self) -> Self {
        self.event_time_order = true;
        self
    }

    /// Names the operator's inputs.
    pub fn inputs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.inputs = names.into_iter().map(Into::into).collect();
        self
    }

    /// Opens an operator with this config, or gives the error that would refuse the pipeline.
    pub fn open<O: Operator>(self, config: impl Serialize) -> Result<Harness> {
        let module = Module::of::<O>(config)?;
        let machine = Rc::new(RefCell::new(Machine::new(self)));
        Ok(Harness { instance: module.start(&machine)?, module, machine })
    }
}

/// An operator and its config, from which instances are started.
struct Module {
    code: Code,
    config: String,
}

impl Module {
    fn of<O: Operator>(config: impl Serialize) -> Result<Self> {
        Ok(Self { code: Code::of::<O>(), config: serde_json::to_string(&config)? })
    }

    fn start(&self, machine: &Rc<RefCell<Machine>>) -> Result<Instance> {
        machine.borrow_mut().begin_open();
        let opened = Instance::open(self.code, &self.config, machine.clone());
        machine.borrow_mut().opening = false;
        opened.map_err(Error::new)
    }
}

/// A running operator. Each call returns once everything that it makes due has been handled.
///
/// Dropping it with dead letters that were never taken fails the test.
pub struct Harness {
    machine: Rc<RefCell<Machine>>,
    module: Module,
    instance: Instance,
}

impl Harness {
    /// Opens an operator in the default [`Pipeline`]. The processing time starts at 0.
    pub fn open<O: Operator>(config: impl Serialize) -> Result<Self> {
        Pipeline::default().open::<O>(config)
    }

    /// Feeds the first input a record, written as JSON.
    pub fn record(&mut self, key: &str, time: impl Into<Timestamp>, value: impl Serialize) {
        self.record_on(0, key, time, value);
    }

    /// Feeds a record to the input at this index in [`Pipeline::inputs`].
    pub fn record_on(&mut self, input: usize, key: &str, time: impl Into<Timestamp>, value: impl Serialize) {
        let json = serde_json::to_vec(&value).expect("a test's record is written as JSON");
        self.send(input, key, time, Some(json.into()));
    }

    /// Feeds any bytes, or with `None` a tombstone.
    pub fn send(&mut self, input: usize, key: impl AsRef<[u8]>, time: impl Into<Timestamp>, value: Option<Raw>) {
        let batch = self.machine.borrow_mut().accept(Arrival {
            key: key.as_ref().to_vec(),
            value: value.map(|raw| raw.as_ref().to_vec()),
            time: time.into().millis(),
            input,
        });
        self.run(batch);
    }

    /// Raises the watermark, as a record for another operator would. It never falls.
    pub fn advance_watermark(&mut self, to: impl Into<Timestamp>) {
        let to = to.into().millis();
        self.machine.borrow_mut().schedule.raise_watermark(to);
        self.run(machine::empty_batch());
    }

    /// Lets this much wall-clock time pass.
    pub fn advance_processing_time(&mut self, by: Duration) {
        self.machine.borrow_mut().schedule.pass(by.millis());
        self.run(machine::empty_batch());
    }

    /// Ends the input, which fires every event-time timer.
    pub fn finish(&mut self) {
        self.machine.borrow_mut().schedule.end_input();
        self.run(machine::empty_batch());
    }

    /// Replaces the instance, as the host may at any time. Only state and timers remain.
    pub fn restart(&mut self) {
        let instance = self.module.start(&self.machine);
        self.instance = instance.expect("an operator that has opened once opens again");
    }

    /// Swaps in another operator or config and migrates the state. An error changes nothing.
    pub fn upgrade<O: Operator>(&mut self, config: impl Serialize) -> Result<()> {
        let module = Module::of::<O>(config)?;
        let machine = Rc::new(RefCell::new(self.machine.borrow().clone()));
        let instance = module.start(&machine)?;
        let old = self.machine.borrow();
        declared::check_upgrade(&old, &machine.borrow().declared)?;
        let store = old.store.rewrite(old.schedule.clocks(), |slot, value| {
            let state = old.declared.state(&slot.state);
            let state = state.expect("only declared states hold values");
            let entry = host::Entry {
                state: slot.state.clone(),
                version: state.version,
                key: slot.key.clone(),
                map_key: (state.kind == declared::Kind::Map).then(|| slot.part.clone()),
                value: value.to_vec(),
            };
            instance.migrate(entry).map_err(Error::new)
        })?;
        drop(old);
        machine.borrow_mut().store = store;
        self.machine = machine;
        self.module = module;
        self.instance = instance;
        Ok(())
    }

    fn run(&mut self, batch: host::Batch) {
        while let Err(trap) = self.instance.process(batch.clone()) {
            self.machine.borrow_mut().fail(&trap);
            self.restart();
        }
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        let dead = &self.machine.borrow().dead_letters;
        if !dead.is_empty() && !std::thread::panicking() {
            panic!("items failed, and the test did not call `take_dead_letters`: {dead:#?}");
        }
    }
}
