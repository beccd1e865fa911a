//! What a native host provides to an operator.

use super::{Clock, Declaration, Direction, Item, Level, Trap};
use crate::state;

/// The imports of `wit/operator.wit`, which specifies each of them.
///
/// A handle is the number that its declaration returned. Returning an error stops the operator, as a trap does in Wasm.
pub trait Host {
    /// Whether an operator's panic is also printed, as any other panic is.
    fn prints_panics(&self) -> bool;

    /// The constructors of `value-state`, `list-state` and `map-state`.
    fn declare_state(&mut self, declaration: &Declaration, kind: StateKind<'_>) -> Result<u32, Trap>;
    /// The constructor of `timer`.
    fn declare_timer(&mut self, name: &str, clock: Clock) -> Result<u32, Trap>;
    /// The constructor of `output`.
    fn declare_output(&mut self, name: &str) -> Result<u32, Trap>;
    /// The constructor of `counter`.
    fn declare_counter(&mut self, name: &str) -> Result<u32, Trap>;
    /// `flow.select`.
    fn select(&mut self, fields: &[String]) -> Result<(), Trap>;
    /// `flow.expect`.
    fn expect(&mut self, fields: &[String], advice: &str) -> Result<(), Trap>;

    /// `flow.next`.
    fn next(&mut self) -> Result<Item, Trap>;
    /// `flow.fail`.
    fn fail(&mut self, message: &str);
    /// `flow.input-names`.
    fn input_names(&mut self) -> Vec<String>;
    /// `flow.processing-time`.
    fn processing_time(&mut self) -> i64;
    /// `flow.ending`.
    fn ending(&mut self) -> bool;
    /// `flow.log`.
    fn log(&mut self, level: Level, message: &str);

    /// `value-state.get`. Appends the value to `value`, and returns whether there is one.
    fn value_get(&mut self, state: u32, value: &mut Vec<u8>) -> Result<bool, Trap>;
    /// `value-state.put`.
    fn value_put(&mut self, state: u32, value: &[u8]) -> Result<(), Trap>;
    /// `value-state.clear`.
    fn value_clear(&mut self, state: u32) -> Result<(), Trap>;
    /// `list-state.append`.
    fn list_append(&mut self, state: u32, value: &[u8]) -> Result<(), Trap>;
    /// `list-state.read`.
    fn list_read(&mut self, state: u32, start: Option<u64>, limit: u32) -> Result<Page, Trap>;
    /// `map-state.get`. Appends the value to `value`, and returns whether there is one.
    fn map_get(&mut self, state: u32, key: &[u8], value: &mut Vec<u8>) -> Result<bool, Trap>;
    /// `map-state.put`.
    fn map_put(&mut self, state: u32, key: &[u8], value: &[u8]) -> Result<(), Trap>;
    /// `map-state.remove`.
    fn map_remove(&mut self, state: u32, key: &[u8]) -> Result<(), Trap>;
    /// `map-state.scan`.
    fn map_scan(
        &mut self,
        state: u32,
        start: Option<&[u8]>,
        end: Option<&[u8]>,
        direction: Direction,
        limit: u32,
    ) -> Result<Page, Trap>;
    /// `list-state.clear` and `map-state.clear`.
    fn collection_clear(&mut self, state: u32) -> Result<(), Trap>;

    /// `timer.set`.
    fn timer_set(&mut self, timer: u32, time: i64) -> Result<(), Trap>;
    /// `timer.cancel`.
    fn timer_cancel(&mut self, timer: u32, time: i64) -> Result<(), Trap>;

    /// `output.emit`.
    fn emit(&mut self, output: u32, value: &[u8]) -> Result<(), Trap>;
    /// `output.emit-record`.
    fn emit_record(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>, time: i64) -> Result<(), Trap>;
    /// `output.forward`.
    fn forward(&mut self, output: u32) -> Result<(), Trap>;
    /// `counter.add`.
    fn count(&mut self, counter: u32, amount: u64) -> Result<(), Trap>;
}

/// Which of the WIT's three state resources is declared.
#[derive(Clone, Copy, Debug)]
pub enum StateKind<'a> {
    /// `value-state`.
    Value,
    /// `list-state`.
    List,
    /// `map-state`, with its `key-encoding`.
    Map(&'a str),
}

/// A page of a list or a map.
pub struct Page(pub(crate) state::Page);

impl Page {
    /// Copies the fields of the WIT's `list-page`.
    pub fn of_list(data: &[u8], ends: &[u32], next: Option<u64>) -> Self {
        Self(state::Page::of_list(data, ends, next))
    }

    /// Copies the fields of the WIT's `map-page`.
    pub fn of_map(data: &[u8], key_ends: &[u32], value_ends: &[u32], more: bool) -> Self {
        Self(state::Page::of_map(data, key_ends, value_ends, more))
    }
}
