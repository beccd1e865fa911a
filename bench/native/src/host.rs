//! Stands where the SDK's bindings to the WIT do, and answers from the engine's cursor.
//!
//! It has the calls that `packed` stands for. A plain call is made only for a value of over 16 KiB,
//! or outside an item, and ends the run.

use std::cell::RefCell;

use tidemill_core::declaration::{Declared, Fault, StateDeclaration, StateKind};
use tidemill_dataflow::operator::Cursor;

pub use crate::packed::*;
pub use tidemill_core::declaration::Ttl;
pub use tidemill_core::store::Direction;
pub use tidemill_core::time::Clock;
pub use tidemill_dataflow::operator::Packed as Batch;
pub use tidemill_dataflow::operator::Page as MapPage;

thread_local! {
    pub static DECLARED: RefCell<Declared> = RefCell::default();
    pub static CURSOR: RefCell<Option<Box<Cursor>>> = const { RefCell::new(None) };
    static REPLY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Takes the place of the SDK's `export!`.
macro_rules! link_in {
    ($operator:ty) => {
        pub(crate) fn open(config: &str) -> Result<Box<dyn $crate::runtime::Running>> {
            Ok(Box::new($crate::runtime::Instance::<$operator>::open(config)?))
        }
    };
}
pub(crate) use link_in;

pub enum Item {
    Event(u32),
    Tombstone(u32),
    Single(Single),
    Timer(Fired),
    Other(u32),
    End,
}

pub struct Single {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub time: i64,
    pub watermark: i64,
    pub input: u16,
}

pub struct Fired {
    pub timer: u32,
    pub time: i64,
    pub watermark: i64,
    pub key: Vec<u8>,
}

pub struct Declaration {
    pub name: String,
    pub version: u32,
    pub encoding: String,
    pub ttl: Option<Ttl>,
}

pub struct ListPage {
    pub data: Vec<u8>,
    pub ends: Vec<u32>,
    pub next: Option<u64>,
}

pub struct Entry {
    pub state: String,
    pub version: u32,
    pub key: Vec<u8>,
    pub map_key: Option<Vec<u8>>,
    pub value: Vec<u8>,
}

fn cursor<T>(call: impl FnOnce(&mut Cursor) -> T) -> T {
    CURSOR.with_borrow_mut(|cursor| call(cursor.as_mut().expect("it is within `process`")))
}

fn declare(add: impl FnOnce(&mut Declared) -> Result<u32, Fault>) -> u8 {
    DECLARED.with_borrow_mut(add).expect("the example declares nothing wrong") as u8
}

fn declare_state(kind: StateKind, state: &Declaration, key_encoding: Option<&str>) -> u8 {
    let (name, encoding, key_encoding) = (state.name.clone(), state.encoding.clone(), key_encoding.map(Into::into));
    let state = StateDeclaration { name, kind, version: state.version, encoding, key_encoding, ttl: state.ttl };
    declare(|declared| declared.add_state(state))
}

#[inline(always)]
pub fn exchange(calls: &[u8], frame: &mut [u8; 1024]) {
    REPLY.with_borrow_mut(|reply| {
        reply.clear();
        cursor(|cursor| cursor.exchange(calls, reply)).expect("the example breaks no rule");
        frame[..4].copy_from_slice(&(reply.len() as u32).to_le_bytes());
        if let Some(room) = frame[4..].get_mut(..reply.len()) {
            room.copy_from_slice(reply);
        }
    });
}

pub fn select(fields: &[String]) {
    declare(|declared| declared.select(fields.to_vec()).map(|()| 0));
}

pub fn expect(_: &[String], _: &str) {
    panic!("the example expects no field: a record without its own is a dead letter")
}

pub fn input_names() -> Vec<String> {
    vec![crate::job::SOURCE.into()]
}

pub fn processing_time() -> i64 {
    cursor(|cursor| cursor.processing_time().0)
}

pub fn ending() -> bool {
    cursor(|cursor| cursor.is_ending())
}

/// A resource: how it is declared, and its plain calls.
macro_rules! handle {
    ($name:ident($($argument:ident: $type:ty),*) = $id:expr; $($call:ident($($given:ty),*) $(-> $gives:ty)?),*) => {
        pub struct $name(u8);

        impl $name {
            pub fn new($($argument: $type),*) -> Self {
                Self($id)
            }

            pub fn id(&self) -> u8 {
                self.0
            }

            $(pub fn $call(&self $(, _: $given)*) $(-> $gives)? {
                panic!("the example made a plain call, which only the sandbox takes")
            })*
        }
    };
}

pub mod imports {
    pub mod state {
        use tidemill_core::declaration::TimerDeclaration;

        use super::super::{Clock, Declaration, Direction, ListPage, MapPage, StateKind, declare, declare_state};

        type Bytes<'a> = Option<&'a [u8]>;

        handle!(ValueState(state: &Declaration) = declare_state(StateKind::Value, state, None);
            get() -> Option<Vec<u8>>, put(&[u8]), clear());
        handle!(ListState(state: &Declaration) = declare_state(StateKind::List, state, None);
            append(&[u8]), read(Option<u64>, u32) -> ListPage, clear());
        handle!(MapState(state: &Declaration, keys: &str) = declare_state(StateKind::Map, state, Some(keys));
            get(&[u8]) -> Option<Vec<u8>>, put(&[u8], &[u8]), remove(&[u8]), clear(),
            scan(Bytes, Bytes, Direction, u32) -> MapPage);
        handle!(Timer(name: &str, clock: Clock) =
            declare(|declared| declared.add_timer(TimerDeclaration { name: name.into(), clock }));
            set(i64), cancel(i64));
    }

    pub mod flow {
        use super::super::{Item, cursor, declare};

        handle!(Output(name: &str) = declare(|declared| declared.add_output(name.into()));
            emit(&[u8]), emit_record(Option<&[u8]>, Option<&[u8]>, i64), forward());
        handle!(Counter(name: &str) = declare(|declared| declared.add_counter(name.into())); add(u64));

        pub fn next() -> Item {
            panic!("the example made a plain call, which only the sandbox takes")
        }

        pub fn fail(cause: &str) {
            cursor(|cursor| cursor.fail(cause));
        }
    }

    pub mod packed {
        pub fn apply(calls: &[u8]) {
            super::super::cursor(|cursor| cursor.apply(calls)).expect("the example breaks no rule");
        }

        pub fn overflow() -> Vec<u8> {
            super::super::REPLY.take()
        }
    }
}
