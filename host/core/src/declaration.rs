//! What an operator declares when it opens: its states, timers, outputs and counters. Mirrors `wit/operator.wit`.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::excerpt;
use crate::limits::DECLARATIONS_MAX;
use crate::time::Clock;

/// An error in a guest, worded for the guest's author.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StateKind {
    Value,
    List,
    Map,
}

impl fmt::Display for StateKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Value => "value",
            Self::List => "list",
            Self::Map => "map",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ttl {
    pub millis: u64,
    pub clock: Clock,
    pub refresh_on_read: bool,
}

impl Ttl {
    pub fn span(self) -> Duration {
        Duration::from_millis(self.millis)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateDeclaration {
    pub name: String,
    pub kind: StateKind,
    pub version: u32,
    pub encoding: String,
    /// Maps only.
    pub key_encoding: Option<String>,
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerDeclaration {
    pub name: String,
    pub clock: Clock,
}

/// What an operator declares when it opens. A handle is an index into one of these lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Declared {
    pub states: Vec<StateDeclaration>,
    pub timers: Vec<TimerDeclaration>,
    pub outputs: Vec<String>,
    pub counters: Vec<String>,
    /// The only fields that the operator reads, or `None` if it reads whole records.
    pub fields: Option<Vec<String>>,
    /// Set by a part of a query that takes each record as the [`Values`](crate::json::Values) of these members.
    #[serde(skip)]
    pub values: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expected: Vec<Expected>,
    /// Set by every part of a query, stateless ones too: the query's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// Set by the last part of a query if it spells all of each row itself, so that its output needs no check.
    #[serde(skip)]
    pub writes_json: bool,
    /// Set by a part of a query: a digest of what its state, timers and held records mean. An upgrade keeps them as
    /// they are if it stays the same, and cannot keep them otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
    /// Set by a part of a query: for a state whose values are arrays, the names of their elements.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub element_names: BTreeMap<String, Vec<String>>,
    /// Set by a stateful part of a query: whether it can take back rows that it has sent to the next part.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_updating: bool,
    /// Set by a stateful part of a query: for each input, the names of the columns that make up the key.
    #[serde(skip)]
    pub key_columns: Vec<Vec<String>>,
}

/// A field that the operator expects at least one record to have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Expected {
    pub path: String,
    /// The path as shown in messages, with the values of config variables redacted.
    pub shown: String,
    /// Tells the user how to mark the field as optional.
    pub advice: String,
    /// Set if the field is a column that a `schema` declares, and not one that a `config` names.
    #[serde(skip)]
    pub column: Option<ExpectedColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedColumn {
    /// Whether the input may lack the column, as long as it has no similar name either.
    pub may_be_absent: bool,
    /// The paths at which a record may hold its row. If there are none, the record is the row.
    pub row_paths: &'static [&'static str],
    /// The columns that the `schema` declares. None of them is what this one was meant to be.
    pub declared: std::sync::Arc<[String]>,
}

impl Declared {
    pub fn add_state(&mut self, state: StateDeclaration) -> Result<u32, Fault> {
        const ENCODING_BYTES_MAX: usize = 4 << 10;
        self.check_unused(&state.name)?;
        if state.key_encoding.iter().chain([&state.encoding]).any(|name| name.len() > ENCODING_BYTES_MAX) {
            return Err(Fault(format!("state `{}` names an encoding of over {ENCODING_BYTES_MAX} bytes", state.name)));
        }
        if state.ttl.is_some_and(|ttl| ttl.millis == 0) {
            return Err(Fault(format!("state `{}` has a TTL of zero; give it a longer one, or none", state.name)));
        }
        push(&mut self.states, state, "states")
    }

    pub fn add_timer(&mut self, timer: TimerDeclaration) -> Result<u32, Fault> {
        self.check_unused(&timer.name)?;
        push(&mut self.timers, timer, "timers")
    }

    pub fn add_output(&mut self, name: String) -> Result<u32, Fault> {
        intern(&mut self.outputs, name, "outputs")
    }

    pub fn add_counter(&mut self, name: String) -> Result<u32, Fault> {
        intern(&mut self.counters, name, "counters")
    }

    pub fn select(&mut self, fields: Vec<String>) -> Result<(), Fault> {
        const SELECTED_BYTES_MAX: usize = 64 << 10;
        let selected = self.fields.get_or_insert_default();
        selected.extend(fields);
        if selected.iter().map(|field| field.len() + 1).sum::<usize>() > SELECTED_BYTES_MAX {
            return Err(Fault("it selects over 64 KiB of field names; select none to get whole records".into()));
        }
        Ok(())
    }

    pub fn expect(&mut self, paths: Vec<String>, advice: &str, hide: impl Fn(String) -> String) -> Result<(), Fault> {
        const TEXT_BYTES_MAX: usize = 1 << 10;
        for path in paths {
            if path.len() > TEXT_BYTES_MAX {
                return Err(Fault(format!("it expects a field with a path of over {TEXT_BYTES_MAX} bytes")));
            }
            let shown = hide(path.clone());
            let advice = excerpt(hide(advice.into()).as_bytes(), TEXT_BYTES_MAX);
            push(&mut self.expected, Expected { path, shown, advice, column: None }, "expected fields")?;
        }
        Ok(())
    }

    fn check_unused(&self, name: &str) -> Result<(), Fault> {
        check_name(name).map_err(Fault)?;
        let states = self.states.iter().map(|state| &state.name);
        if states.chain(self.timers.iter().map(|timer| &timer.name)).any(|used| used == name) {
            return Err(Fault(format!("it declares `{name}` twice; each state and timer needs its own name")));
        }
        Ok(())
    }
}

/// Checks that a name uses only characters that are safe in paths, metric labels and commands.
pub fn check_name(name: &str) -> Result<(), String> {
    let safe = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    if (1..=64).contains(&name.len()) && name.bytes().all(safe) {
        return Ok(());
    }
    Err(format!("{:?} cannot be a name; use 1 to 64 ASCII letters, digits, `-` or `_`", excerpt(name.as_bytes(), 80)))
}

fn intern(names: &mut Vec<String>, name: String, what: &str) -> Result<u32, Fault> {
    check_name(&name).map_err(Fault)?;
    match names.iter().position(|known| *known == name) {
        Some(index) => Ok(index as u32),
        None => push(names, name, what),
    }
}

fn push<T>(list: &mut Vec<T>, item: T, what: &str) -> Result<u32, Fault> {
    if list.len() == DECLARATIONS_MAX {
        return Err(Fault(format!("it declares more than {DECLARATIONS_MAX} {what}")));
    }
    list.push(item);
    Ok(list.len() as u32 - 1)
}
