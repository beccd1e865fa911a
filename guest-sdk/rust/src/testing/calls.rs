//! Implements the WIT's functions and resources on the harness that is active on this thread.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Once;

use super::declared::Kind;
use super::machine::{Machine, Trap};
use crate::host::{Clock, Declaration, Direction, Item, Level};
use crate::runtime::describe_panic;
use crate::state::Page;

thread_local! {
    static MACHINE: RefCell<Option<Rc<RefCell<Machine>>>> = const { RefCell::new(None) };
    static LAST_PANIC: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs guest code against `machine`. A panic stands for a trap, and gives its cause.
pub(super) fn enter<T>(machine: &Rc<RefCell<Machine>>, guest: impl FnOnce() -> T) -> Result<T, Trap> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            LAST_PANIC.set(describe_panic(info));
            previous(info);
        }));
    });
    let outer = MACHINE.replace(Some(Rc::clone(machine)));
    let outcome = panic::catch_unwind(AssertUnwindSafe(guest));
    MACHINE.set(outer);
    outcome.map_err(|payload| match payload.downcast::<Trapped>() {
        Ok(trapped) => trapped.0,
        Err(_) => LAST_PANIC.take(),
    })
}

/// Unwinds out of a guest that broke a rule of the interface.
struct Trapped(Trap);

fn call<T>(answer: impl FnOnce(&mut Machine) -> Result<T, Trap>) -> T {
    let machine = MACHINE.with_borrow(Clone::clone);
    let machine = machine.expect("outside Wasm, an operator runs only inside a `Harness`");
    let mut machine = machine.borrow_mut();
    machine.host_calls += 1;
    answer(&mut machine).unwrap_or_else(|trap| panic::resume_unwind(Box::new(Trapped(trap))))
}

pub fn next() -> Item {
    call(|machine| Ok(machine.next()))
}

pub fn fail(message: &str) {
    call(|machine| {
        machine.fail(message);
        Ok(())
    });
}

pub fn select(fields: &[String]) {
    call(|machine| {
        let selected = machine.declaring()?.selected.get_or_insert_default();
        selected.extend_from_slice(fields);
        Ok(())
    });
}

pub fn expect(fields: &[String], _advice: &str) {
    call(|machine| {
        machine.declaring()?.expected.extend_from_slice(fields);
        Ok(())
    });
}

pub fn input_names() -> Vec<String> {
    call(|machine| Ok(machine.pipeline.inputs.clone()))
}

pub fn processing_time() -> i64 {
    call(|machine| Ok(machine.schedule.clocks().processing))
}

pub fn ending() -> bool {
    call(|machine| Ok(machine.schedule.ending))
}

pub fn log(_: Level, message: &str) {
    call(|machine| {
        machine.logs.push(message.to_owned());
        Ok(())
    });
}

fn declare(declaration: &Declaration, kind: Kind) -> usize {
    call(|machine| machine.declaring()?.add_state(declaration, kind))
}

pub struct ValueState(usize);

impl ValueState {
    pub fn new(declaration: &Declaration) -> Self {
        Self(declare(declaration, Kind::Value))
    }

    pub fn read<T>(&self, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        read(call(|machine| Ok(machine.view(self.0)?.get(&[]))).as_deref())
    }

    pub fn put(&self, value: &[u8]) {
        call(|machine| machine.write(self.0, &[], value, |view| view.put(&[], value)));
    }

    pub fn clear(&self) {
        call(|machine| machine.write(self.0, &[], &[], |view| view.clear()));
    }
}

pub struct ListState(usize);

impl ListState {
    pub fn new(declaration: &Declaration) -> Self {
        Self(declare(declaration, Kind::List))
    }

    pub fn append(&self, value: &[u8]) {
        call(|machine| machine.write(self.0, &[], value, |view| view.append(value)));
    }

    pub fn read(&self, start: Option<u64>, limit: u32) -> Page {
        call(|machine| Ok(machine.view(self.0)?.read(start, limit).into()))
    }

    pub fn clear(&self) {
        call(|machine| machine.write(self.0, &[], &[], |view| view.clear()));
    }
}

pub struct MapState(usize);

impl MapState {
    pub fn new(declaration: &Declaration, _key_encoding: &str) -> Self {
        Self(declare(declaration, Kind::Map))
    }

    pub fn read<T>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        read(call(|machine| Ok(machine.view(self.0)?.get(key))).as_deref())
    }

    pub fn put(&self, key: &[u8], value: &[u8]) {
        call(|machine| machine.write(self.0, key, value, |view| view.put(key, value)));
    }

    pub fn remove(&self, key: &[u8]) {
        call(|machine| machine.write(self.0, key, &[], |view| view.remove(key)));
    }

    pub fn scan(&self, start: Option<&[u8]>, end: Option<&[u8]>, direction: Direction, limit: u32) -> Page {
        call(|machine| Ok(machine.view(self.0)?.scan(start, end, direction, limit).into()))
    }

    pub fn clear(&self) {
        call(|machine| machine.write(self.0, &[], &[], |view| view.clear()));
    }
}

pub struct Timer(usize);

impl Timer {
    pub fn new(name: &str, clock: Clock) -> Self {
        Self(call(|machine| machine.declaring()?.add_timer(name, clock)))
    }

    pub fn id(&self) -> u32 {
        self.0 as u32
    }

    pub fn set(&self, time: i64) {
        call(|machine| machine.change_timer(self.0, time, true));
    }

    pub fn cancel(&self, time: i64) {
        call(|machine| machine.change_timer(self.0, time, false));
    }
}

pub struct Output(String);

impl Output {
    pub fn new(name: &str) -> Self {
        call(|machine| machine.declaring()?.add_output(name));
        Self(name.to_owned())
    }

    pub fn emit(&self, value: &[u8]) {
        call(|machine| machine.emit(&self.0, None, Some(value), None));
    }

    pub fn emit_record(&self, key: Option<&[u8]>, value: Option<&[u8]>, time: i64) {
        call(|machine| machine.emit(&self.0, key, value, Some(time)));
    }

    pub fn forward(&self) {
        call(|machine| machine.forward(&self.0));
    }
}

pub struct Counter(String);

impl Counter {
    pub fn new(name: &str) -> Self {
        call(|machine| machine.declaring().map(drop));
        Self(name.to_owned())
    }

    pub fn add(&self, amount: u64) {
        call(|machine| machine.count(&self.0, amount));
    }
}
