//! Records what an operator declared in `open`, and checks whether an upgrade's declarations are compatible.

use super::machine::Machine;
use crate::host::{Clock, Declaration, Ttl};
use crate::native::Trap;
use crate::{Result, bail, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Value,
    List,
    Map,
}

#[derive(Clone)]
pub struct DeclaredState {
    pub name: String,
    pub kind: Kind,
    pub version: u32,
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Default)]
pub struct Declared {
    pub states: Vec<DeclaredState>,
    pub timers: Vec<(String, Clock)>,
    pub outputs: Vec<String>,
    pub counters: Vec<String>,
    pub selected: Option<Vec<String>>,
    pub expected: Vec<String>,
}

impl Declared {
    pub fn add_state(&mut self, declaration: &Declaration, kind: Kind) -> Result<usize, Trap> {
        let name = self.claim(&declaration.name)?;
        if declaration.ttl.is_some_and(|ttl| ttl.millis == 0) {
            return Err(format!("the TTL of state `{name}` must be above zero"));
        }
        self.states.push(DeclaredState { name, kind, version: declaration.version, ttl: declaration.ttl });
        Ok(self.states.len() - 1)
    }

    pub fn add_timer(&mut self, name: &str, clock: Clock) -> Result<usize, Trap> {
        self.timers.push((self.claim(name)?, clock));
        Ok(self.timers.len() - 1)
    }

    pub fn add_output(&mut self, name: &str) -> Result<usize, Trap> {
        self.outputs.push(well_formed(name)?);
        Ok(self.outputs.len() - 1)
    }

    pub fn add_counter(&mut self, name: &str) -> usize {
        self.counters.push(name.to_owned());
        self.counters.len() - 1
    }

    pub fn state(&self, name: &str) -> Option<&DeclaredState> {
        self.states.iter().find(|state| state.name == name)
    }

    pub fn timer_id(&self, name: &str) -> Option<usize> {
        self.timers.iter().position(|(other, _)| other == name)
    }

    fn claim(&self, name: &str) -> Result<String, Trap> {
        if self.state(name).is_some() || self.timer_id(name).is_some() {
            return Err(format!("`{name}` is declared twice"));
        }
        well_formed(name)
    }
}

fn well_formed(name: &str) -> Result<String, Trap> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if !(1..=64).contains(&name.len()) || !name.bytes().all(allowed) {
        let rule = "1 to 64 ASCII letters, digits, `-` or `_`";
        return Err(format!("the name {name:?} must be {rule}"));
    }
    Ok(name.to_owned())
}

pub fn check_upgrade(old: &Machine, new: &Declared) -> Result<()> {
    for before in &old.declared.states {
        let name = &before.name;
        let Some(after) = new.state(name) else {
            let mut live = old.store.live(old.schedule.clocks());
            ensure!(
                !live.any(|(slot, _)| slot.state == *name),
                "state `{name}` holds values, and the new operator does not declare it"
            );
            continue;
        };
        ensure!(before.kind == after.kind, "state `{name}` changes its kind");
        ensure!(
            before.version <= after.version,
            "state `{name}` would fall from version {} to {}",
            before.version,
            after.version
        );
        if let (Some(before), Some(after)) = (before.ttl, after.ttl) {
            ensure!(before.clock == after.clock, "state `{name}` changes its clock");
        }
    }
    for (name, clock) in &old.declared.timers {
        match new.timer_id(name) {
            Some(id) => ensure!(new.timers[id].1 == *clock, "timer `{name}` changes its clock"),
            None if old.schedule.timers().any(|timer| timer.name == *name) => {
                bail!("timer `{name}` is set, and the new operator does not declare it")
            }
            None => {}
        }
    }
    Ok(())
}
