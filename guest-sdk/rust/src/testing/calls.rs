//! Answers an operator's calls from the in-memory host, and counts them.

use super::declared::Kind;
use super::machine::Machine;
use crate::native::{Clock, Declaration, Direction, Host, Item, Level, Page, StateKind, Trap};

fn counted(machine: &mut Machine) -> &mut Machine {
    machine.host_calls += 1;
    machine
}

fn copy(found: Option<Vec<u8>>, value: &mut Vec<u8>) -> bool {
    found.map(|found| value.extend(found)).is_some()
}

impl Host for Machine {
    fn prints_panics(&self) -> bool {
        true
    }

    fn declare_state(&mut self, declaration: &Declaration, kind: StateKind<'_>) -> Result<u32, Trap> {
        let kind = match kind {
            StateKind::Value => Kind::Value,
            StateKind::List => Kind::List,
            StateKind::Map(_) => Kind::Map,
        };
        Ok(counted(self).declaring()?.add_state(declaration, kind)? as u32)
    }

    fn declare_timer(&mut self, name: &str, clock: Clock) -> Result<u32, Trap> {
        Ok(counted(self).declaring()?.add_timer(name, clock)? as u32)
    }

    fn declare_output(&mut self, name: &str) -> Result<u32, Trap> {
        Ok(counted(self).declaring()?.add_output(name)? as u32)
    }

    fn declare_counter(&mut self, name: &str) -> Result<u32, Trap> {
        Ok(counted(self).declaring()?.add_counter(name) as u32)
    }

    fn select(&mut self, fields: &[String]) -> Result<(), Trap> {
        counted(self).declaring()?.selected.get_or_insert_default().extend_from_slice(fields);
        Ok(())
    }

    fn expect(&mut self, fields: &[String], _advice: &str) -> Result<(), Trap> {
        counted(self).declaring()?.expected.extend_from_slice(fields);
        Ok(())
    }

    fn next(&mut self) -> Result<Item, Trap> {
        Ok(Machine::next(counted(self)))
    }

    fn fail(&mut self, message: &str) {
        Machine::fail(counted(self), message);
    }

    fn input_names(&mut self) -> Vec<String> {
        counted(self).pipeline.inputs.clone()
    }

    fn processing_time(&mut self) -> i64 {
        counted(self).schedule.clocks().processing
    }

    fn ending(&mut self) -> bool {
        counted(self).schedule.ending
    }

    fn log(&mut self, _: Level, message: &str) {
        counted(self).logs.push(message.to_owned());
    }

    fn value_get(&mut self, state: u32, value: &mut Vec<u8>) -> Result<bool, Trap> {
        self.map_get(state, &[], value)
    }

    fn value_put(&mut self, state: u32, value: &[u8]) -> Result<(), Trap> {
        self.map_put(state, &[], value)
    }

    fn value_clear(&mut self, state: u32) -> Result<(), Trap> {
        self.collection_clear(state)
    }

    fn list_append(&mut self, state: u32, value: &[u8]) -> Result<(), Trap> {
        counted(self).write(state as usize, &[], value, |view| view.append(value))
    }

    fn list_read(&mut self, state: u32, start: Option<u64>, limit: u32) -> Result<Page, Trap> {
        Ok(Page(counted(self).view(state as usize)?.read(start, limit).into()))
    }

    fn map_get(&mut self, state: u32, key: &[u8], value: &mut Vec<u8>) -> Result<bool, Trap> {
        Ok(copy(counted(self).view(state as usize)?.get(key), value))
    }

    fn map_put(&mut self, state: u32, key: &[u8], value: &[u8]) -> Result<(), Trap> {
        counted(self).write(state as usize, key, value, |view| view.put(key, value))
    }

    fn map_remove(&mut self, state: u32, key: &[u8]) -> Result<(), Trap> {
        counted(self).write(state as usize, key, &[], |view| view.remove(key))
    }

    fn map_scan(
        &mut self,
        state: u32,
        start: Option<&[u8]>,
        end: Option<&[u8]>,
        direction: Direction,
        limit: u32,
    ) -> Result<Page, Trap> {
        Ok(Page(counted(self).view(state as usize)?.scan(start, end, direction, limit).into()))
    }

    fn collection_clear(&mut self, state: u32) -> Result<(), Trap> {
        counted(self).write(state as usize, &[], &[], |view| view.clear())
    }

    fn timer_set(&mut self, timer: u32, time: i64) -> Result<(), Trap> {
        counted(self).change_timer(timer as usize, time, true)
    }

    fn timer_cancel(&mut self, timer: u32, time: i64) -> Result<(), Trap> {
        counted(self).change_timer(timer as usize, time, false)
    }

    fn emit(&mut self, output: u32, value: &[u8]) -> Result<(), Trap> {
        let name = self.declared.outputs[output as usize].clone();
        Machine::emit(counted(self), &name, None, Some(value), None)
    }

    fn emit_record(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>, time: i64) -> Result<(), Trap> {
        let name = self.declared.outputs[output as usize].clone();
        Machine::emit(counted(self), &name, key, value, Some(time))
    }

    fn forward(&mut self, output: u32) -> Result<(), Trap> {
        let name = self.declared.outputs[output as usize].clone();
        Machine::forward(counted(self), &name)
    }

    fn count(&mut self, counter: u32, amount: u64) -> Result<(), Trap> {
        let name = self.declared.counters[counter as usize].clone();
        Machine::count(counted(self), &name, amount)
    }
}
