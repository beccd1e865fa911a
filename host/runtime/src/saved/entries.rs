//! Reads stored state entry by entry, in the form that `state export` writes and `import` takes.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tidemill_core::declaration::StateKind;
use tidemill_core::error::{Error, Result, list_names};
use tidemill_core::limits::{Caps, PAGE_BYTES_MAX};
use tidemill_core::store::layout::{self, TableId};
use tidemill_core::store::{Direction, StateStore};
use tidemill_core::time::{Clock, Timestamp};
use tidemill_dataflow::operator::HeldRecord;
use tidemill_dataflow::state::TimerKey;
use tidemill_storage::{OperatorRecord, Snapshot, StateRecord};

use super::elements;
use super::encoding::to_json;
use super::queued::{self, QueuePosition};
use super::summary::{self, Summary};

/// A value, a list element, a map entry, a timer or a held record. Where JSON cannot represent a field's bytes exactly,
/// the `_hex` field beside it holds them.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub operator: String,
    /// Exactly one of `state`, `timer` and `held` is set. `held` is the record's number in order of arrival.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub key: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_hex: Option<Hex>,
    /// A list element's index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub map_key: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map_key_hex: Option<Hex>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub value: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_hex: Option<Hex>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// Only for an import.
    #[serde(default, skip_serializing)]
    pub delete: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Hex(#[serde(with = "hex")] pub Vec<u8>);

/// Distinguishes a `null` from a missing field.
fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

fn show(encoding: &str, bytes: &[u8]) -> (Option<Box<RawValue>>, Option<Hex>) {
    let (json, is_exact) = to_json(encoding, bytes);
    (json, (!is_exact).then(|| Hex(bytes.into())))
}

/// A store, and the snapshot that says what its tables are.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub store: &'a dyn StateStore,
    pub snapshot: &'a Snapshot,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// `OPERATOR` or `OPERATOR.STATE`. A query's name stands for all of its parts.
    pub only: Option<String>,
    /// Selects one key. Timers and held records are not stored by key, so only `visit_queued` finds a key's.
    pub key: Option<String>,
}

impl Selection {
    pub(super) fn covers(&self, operator: &OperatorRecord, table: Table<'_>) -> bool {
        let Some(only) = &self.only else { return true };
        match (only.split_once('.'), table) {
            (None, _) => operator.is_named(only),
            (Some((owner, name)), Table::State(state)) => operator.is_named(owner) && state.declared.name == name,
            (Some(_), Table::Timers(_)) => false,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Table<'a> {
    State(&'a StateRecord),
    Timers(Clock),
}

impl<'a> Table<'a> {
    pub fn all(operator: &'a OperatorRecord) -> impl Iterator<Item = Self> {
        operator.states.iter().map(Self::State).chain(Clock::BOTH.map(Self::Timers))
    }

    pub fn id(self, operator: &OperatorRecord) -> TableId {
        match self {
            Self::State(state) => state.table,
            Self::Timers(clock) => operator.timer_tables[clock],
        }
    }
}

/// An entry as it is stored, but with a list's elements numbered from 0.
pub(super) struct Raw {
    pub stored_key: Vec<u8>,
    pub stored: Vec<u8>,
}

impl<'a> State<'a> {
    /// Visits the selected entries that have not expired, in stored order.
    pub fn visit(self, selection: &Selection, mut visit: impl FnMut(Entry) -> Result<ControlFlow<()>>) -> Result<()> {
        for (operator, table) in self.select(selection)? {
            for raw in self.read(operator, table, selection.key.as_deref()) {
                if visit(raw?.entry(operator, table))?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Scans one slice of the timer tables for the selected key. Returns where the next slice begins, or `None` if the
    /// tables have ended or `visit` has broken off. A selection of one state has no timer tables.
    pub fn visit_queued(
        self,
        selection: &Selection,
        from: &QueuePosition,
        visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> Result<Option<QueuePosition>> {
        queued::visit_queued(self, selection, from, visit)
    }

    /// Counts what each operator has stored. This reads all of the state.
    pub fn summarize(self) -> Result<Vec<Summary>> {
        summary::summarize(self)
    }

    fn select(self, selection: &Selection) -> Result<Vec<(&'a OperatorRecord, Table<'a>)>> {
        let full_name = |operator: &OperatorRecord, table| match table {
            Table::State(state) => format!("{}.{}", operator.name, state.declared.name),
            Table::Timers(_) => operator.name.clone(),
        };
        let all = || {
            self.snapshot.operators.iter().flat_map(|operator| Table::all(operator).map(move |table| (operator, table)))
        };
        let mut selected: Vec<_> = all().filter(|(operator, table)| selection.covers(operator, *table)).collect();
        if let Some(only) = selection.only.as_ref().filter(|_| selected.is_empty()) {
            let names: std::collections::BTreeSet<_> =
                all().map(|(operator, table)| full_name(operator, table)).collect();
            return Err(Error::Refused(format!(
                "`{only}` is not an operator or a state; there are {}",
                list_names(names)
            )));
        }
        selected.retain(|(_, table)| selection.key.is_none() || matches!(table, Table::State(_)));
        Ok(selected)
    }

    pub(super) fn read(self, operator: &OperatorRecord, table: Table<'_>, key: Option<&str>) -> Reader<'a> {
        let id = table.id(operator);
        let unread = match key {
            Some(key) if key.len() > Caps::GREATEST.key_bytes => None,
            Some(key) => Some(id.owner(key.as_bytes())..layout::after(&id.owner(key.as_bytes()))),
            None => Some(id.keys().start.into()..id.keys().end.into()),
        };
        let is_list = matches!(table, Table::State(state) if state.declared.kind == StateKind::List);
        Reader { state: self, unread, page: VecDeque::new(), list: is_list.then(Default::default) }
    }
}

pub(super) struct Reader<'a> {
    state: State<'a>,
    unread: Option<Range<Vec<u8>>>,
    page: VecDeque<Raw>,
    /// For a list: the key whose elements are being read, and how many have been read so far.
    list: Option<(Vec<u8>, u64)>,
}

impl Reader<'_> {
    fn read_page(&mut self, unread: &Range<Vec<u8>>) -> Result<()> {
        let horizon = self.state.snapshot.clocks.horizon();
        let mut bytes = 0;
        self.state.store.scan(&unread.start[..]..&unread.end[..], Direction::Ascending, &mut |key, stored| {
            if bytes > PAGE_BYTES_MAX {
                self.unread = Some(key.into()..unread.end.clone());
                return ControlFlow::Break(());
            }
            if !layout::is_expired(stored, horizon) {
                bytes += key.len() + stored.len() + size_of::<Raw>();
                self.page.push_back(Raw { stored_key: key.into(), stored: stored.into() });
            }
            ControlFlow::Continue(())
        })
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Raw>;

    fn next(&mut self) -> Option<Result<Raw>> {
        if let Some(unread) = self.unread.take_if(|_| self.page.is_empty())
            && let Err(error) = self.read_page(&unread)
        {
            return Some(Err(error));
        }
        let mut raw = self.page.pop_front()?;
        if let Some((owner, count)) = &mut self.list {
            raw.stored_key.truncate(raw.stored_key.len() - size_of::<u64>());
            if *owner != raw.stored_key {
                *owner = raw.stored_key.clone();
                *count = 0;
            }
            raw.stored_key.extend(count.to_be_bytes());
            *count += 1;
        }
        Some(Ok(raw))
    }
}

impl Raw {
    pub fn entry(&self, operator: &OperatorRecord, table: Table<'_>) -> Entry {
        let (key, element) = layout::split_key(&self.stored_key);
        let (expiry, value) = layout::split_value(&self.stored);
        let mut entry =
            Entry { operator: operator.name.clone(), expires: expiry.map(|expiry| expiry.time), ..Entry::default() };
        let Table::State(StateRecord { declared, .. }) = table else {
            let timer = TimerKey::from_element(element);
            let (key, name) = timer.parts();
            (entry.key, entry.key_hex) = show("utf8", &key);
            entry.time = Some(timer.time);
            entry.held = timer.arrival();
            entry.timer = name.map(|name| String::from_utf8_lossy(name).into_owned());
            if entry.held.is_some() {
                entry.value = HeldRecord::decode(value).1.and_then(|record| to_json("json", record).0);
                entry.value_hex = Some(Hex(value.into()));
            }
            return entry;
        };
        entry.state = Some(declared.name.clone());
        entry.version = Some(declared.version);
        (entry.key, entry.key_hex) = show("utf8", key);
        (entry.value, entry.value_hex) = show(&declared.encoding, value);
        if let (Some(array), Some(names)) = (&entry.value, operator.element_names.get(&declared.name)) {
            entry.value = elements::to_object(array, names).or(entry.value);
        }
        match (declared.kind, &declared.key_encoding) {
            (StateKind::List, _) => entry.index = element.try_into().ok().map(u64::from_be_bytes),
            (_, Some(encoding)) => (entry.map_key, entry.map_key_hex) = show(encoding, element),
            (_, None) => {}
        }
        entry
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&serde_json::to_string(self).expect("an entry is plain data"))
    }
}
