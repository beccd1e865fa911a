//! Seeds or repairs state from exported entries. The result is one new checkpoint, or nothing.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use serde_json::value::RawValue;
use tidemill_core::connector::Outages;
use tidemill_core::declaration::StateKind;
use tidemill_core::error::{At, Error, Result, list_names};
use tidemill_core::limits::{Caps, past_cap};
use tidemill_core::store::layout::{self, Expiry, TableId};
use tidemill_core::store::{Direction, StateBackend, StateStore};
use tidemill_core::time::{Clock, PerClock, Timestamp};
use tidemill_dataflow::operator::{Guest, HeldRecord, Module, StoredEntry};
use tidemill_dataflow::state::{CACHE_ENCODING, TimerKey, Writes};
use tidemill_storage::{Manifest, OperatorRecord, Saved, Snapshot, StateRecord, Store};

use super::elements;
use super::encoding::{from_json, to_json};
use super::entries::{Entry, Hex};
use super::restore;
use crate::committer::{Committer, Draft};

pub struct Import<'a> {
    /// The state that the entries are applied to.
    pub base: &'a Saved,
    /// Where the result goes. Either `base` is this store's last checkpoint, or the store must have no checkpoint.
    pub checkpoints: &'a Store,
    /// A module for each of the base's operators. Every imported value is passed through its operator's module first.
    pub modules: Vec<Arc<dyn Module>>,
    pub backend: Arc<dyn StateBackend>,
    pub scratch: &'a Path,
    pub memory_bytes: usize,
    pub now: Timestamp,
    pub caps: Caps,
}

pub struct Imported {
    pub entries: u64,
    pub saved: Saved,
}

impl Import<'_> {
    /// `name` is how messages refer to `lines`.
    pub fn run(self, name: &str, mut lines: impl BufRead) -> Result<Imported> {
        let Manifest { id, job, snapshot, .. } = &self.base.manifest;
        let store = restore(&self.base.store, snapshot, &*self.backend, self.scratch, self.memory_bytes)?;
        let guests = self.modules.iter().map(|module| module.instantiate().map_err(|fault| Error::Refused(fault.0)));
        let mut editor = Editor {
            store: &*store,
            snapshot: Snapshot { parts: None, ..snapshot.clone() },
            guests: guests.collect::<Result<_>>()?,
            now: self.now,
            caps: self.caps,
            listing: None,
        };
        let mut entries = 0;
        let mut line = Vec::new();
        // A line must have room for the largest value, shown both as JSON and in hexadecimal.
        let line_bytes_max = 8 * self.caps.value_bytes.max(self.caps.record_bytes).max(self.caps.key_bytes) as u64;
        for number in 1.. {
            line.clear();
            if lines.by_ref().take(line_bytes_max).read_until(b'\n', &mut line).at(name)? == 0 {
                break;
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                let refuse = |why| Error::Refused(format!("{name}, line {number}: {why}; nothing was imported"));
                let entry =
                    serde_json::from_slice(text).map_err(|error| refuse(error.to_string().replace("line 1 ", "")))?;
                let writes = editor.change(&entry).map_err(refuse)??;
                writes.report_expiries(&mut editor.snapshot.expiries);
                store.write(&mut writes.changes())?;
                entries += 1;
            }
        }

        let files = store.snapshot(&self.scratch.join("snapshot"))?;
        let mut snapshot = Snapshot { files: BTreeMap::new(), modules: BTreeMap::new(), ..editor.snapshot };
        let is_in_place = !self.checkpoints.manifest_ids()?.is_empty();
        let claim = if is_in_place { self.base.manifest.snapshot.clone() } else { Snapshot::default() };
        if !is_in_place {
            for staged in snapshot.sinks.iter_mut().flat_map(|sink| &mut sink.staged) {
                *staged = self.checkpoints.put(staged.path.clone(), self.base.store.get(staged)?)?;
            }
        }
        let claim = Manifest::new(id.next(), job, self.now, claim);
        let mut committer = Committer::claim(
            self.checkpoints.clone(),
            claim,
            BTreeMap::new(),
            self.backend,
            Outages::default(),
            Arc::default(),
        )?;
        let modules =
            snapshot.operators.iter().zip(&self.modules).map(|(record, module)| (record.module.clone(), module.code()));
        let modules = modules.collect();
        committer.commit(Draft {
            snapshot,
            taken_at: self.now,
            modules,
            staged: Vec::new(),
            files: Some(files),
            committing: None,
        })?;
        committer.clean_up()?;
        Ok(Imported { entries, saved: Saved { store: self.checkpoints.clone(), manifest: committer.last().clone() } })
    }
}

struct Editor<'a> {
    store: &'a dyn StateStore,
    snapshot: Snapshot,
    guests: Vec<Box<dyn Guest>>,
    now: Timestamp,
    caps: Caps,
    /// The list that the last entry belonged to, and the index that may come next.
    listing: Option<(Vec<u8>, u64)>,
}

/// The outer error says what is wrong with the entry. The inner error comes from the store.
type Changed = Result<Result<Writes>, String>;

impl Editor<'_> {
    fn change(&mut self, entry: &Entry) -> Changed {
        let names = || list_names(self.snapshot.operators.iter().map(|operator| &operator.name));
        let rank = self.snapshot.operators.iter().position(|operator| operator.name == entry.operator);
        let rank = rank.ok_or_else(|| format!("there is no operator `{}`; there are {}", entry.operator, names()))?;
        // As in a record, a number is the same key as its text.
        let key = match entry.key.as_deref().map(RawValue::get) {
            Some(number) if number.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => number.into(),
            _ => bytes("key", "utf8", &entry.key, &entry.key_hex)?,
        };
        if key.len() > self.caps.key_bytes {
            return Err(format!("the key is too long; {}", past_cap("key", self.caps.key_bytes)));
        }
        match (&entry.state, &entry.timer, entry.held) {
            (Some(state), None, None) => self.change_state(rank, state, &key, entry),
            (None, Some(_), None) | (None, None, Some(_)) => self.change_timer(rank, &key, entry).map(Ok),
            _ => Err("it needs exactly one of `state`, `timer` and `held`".into()),
        }
    }

    fn change_state(&mut self, rank: usize, name: &str, key: &[u8], entry: &Entry) -> Changed {
        let clocks = self.snapshot.clocks;
        let OperatorRecord { states, next_element, largest_value, element_names, .. } =
            &mut self.snapshot.operators[rank];
        let names = || list_names(states.iter().map(|state| &state.declared.name));
        let state = states.iter().find(|state| state.declared.name == name);
        let StateRecord { table, declared } =
            state.ok_or_else(|| format!("there is no state `{name}`; there are {}", names()))?;
        let has_map_key = entry.map_key.is_some() || entry.map_key_hex.is_some();
        if (has_map_key && declared.kind != StateKind::Map)
            || (entry.index.is_some() && declared.kind != StateKind::List)
        {
            return Err(format!("`{name}` is a {}; `map_key` is for a map, and `index` for a list", declared.kind));
        }
        let listing =
            std::mem::replace(&mut self.listing, entry.index.map(|index| (table.owner(key), index.saturating_add(1))));
        if entry.index.is_some_and(|index| entry.delete || (index > 0 && listing != Some((table.owner(key), index)))) {
            return Err(
                "one element of a list cannot be changed by itself; give the whole list from `index` 0, or leave \
                        `index` out to append to the list or to delete all of it"
                    .into(),
            );
        }
        let mut writes = Writes::default();
        // The operator computes these again, from the state as it is after the import.
        for cache in states.iter().filter(|state| state.declared.encoding == CACHE_ENCODING) {
            if let Err(error) = clear(self.store, cache.table, key, &mut writes) {
                return Ok(Err(error));
            }
        }
        if declared.encoding == CACHE_ENCODING {
            return Ok(Ok(writes));
        }
        let is_whole = if entry.delete { !has_map_key } else { entry.index == Some(0) };
        if is_whole && let Err(error) = clear(self.store, *table, key, &mut writes) {
            return Ok(Err(error));
        }
        let element = match (declared.kind, &declared.key_encoding) {
            _ if entry.delete && is_whole => return Ok(Ok(writes)),
            (StateKind::List, _) => std::mem::replace(next_element, *next_element + 1).to_be_bytes().into(),
            (_, Some(encoding)) => bytes("map_key", encoding, &entry.map_key, &entry.map_key_hex)?,
            (_, None) => Vec::new(),
        };
        let mut value = None;
        if !entry.delete {
            let version = entry.version.unwrap_or(declared.version);
            if version > declared.version {
                return Err(format!("it has version {version}, and `{name}` is at {}", declared.version));
            }
            let json = match (&entry.value, element_names.get(name)) {
                (Some(value), Some(names)) => Some(elements::to_array(value, names)?),
                (value, _) => value.clone(),
            };
            let given = bytes("value", &declared.encoding, &json, &entry.value_hex)?;
            let stored =
                StoredEntry { state: name, version, key, map_key: has_map_key.then_some(&element), value: &given };
            value = self.guests[rank]
                .migrate(stored)
                .map_err(|fault| format!("the operator does not take the value: {fault}"))?;
        }
        let value_bytes = value.as_ref().map_or(0, Vec::len);
        for (what, bytes, limit) in
            [("value", value_bytes, self.caps.value_bytes), ("key", element.len(), self.caps.key_bytes)]
        {
            if bytes > limit {
                return Err(format!("it has a {what} of {bytes} bytes, and {}", past_cap(what, limit)));
            }
        }
        *largest_value = value_bytes.max(*largest_value);
        let now = PerClock { event: clocks.latest.max(clocks.reached), processing: self.now };
        let expiry = match (declared.ttl.filter(|_| value.is_some()), entry.expires) {
            (None, _) => None,
            (Some(ttl), Some(time)) => Some(Expiry { clock: ttl.clock, time }),
            (Some(ttl), None) if now[ttl.clock] == Timestamp::NONE => {
                return Err(format!(
                    "`{name}` has a TTL on event time, which has not begun; give `expires`, in epoch milliseconds"
                ));
            }
            (Some(ttl), None) => Some(Expiry { clock: ttl.clock, time: now[ttl.clock].plus(ttl.span()) }),
        };
        writes.set(*table, key, &element, value.as_deref().map(|value| (expiry, value)));
        Ok(Ok(writes))
    }

    fn change_timer(&mut self, rank: usize, key: &[u8], entry: &Entry) -> Result<Writes, String> {
        let operator = &mut self.snapshot.operators[rank];
        let time = entry.time.ok_or("it has no `time`")?;
        let (clock, timer, payload) = match (&entry.timer, entry.held) {
            (Some(name), _) => {
                let names = || list_names(operator.timers.iter().map(|timer| &timer.name));
                let declared = operator.timers.iter().find(|timer| timer.name == *name);
                let declared = declared.ok_or_else(|| format!("there is no timer `{name}`; there are {}", names()))?;
                (declared.clock, TimerKey::timer(time, key, name), &[][..])
            }
            (None, arrival) => {
                let arrival = arrival.unwrap_or_default();
                operator.arrivals = operator.arrivals.max(arrival.saturating_add(1));
                (Clock::EventTime, TimerKey::held(time, arrival, key), held_payload(operator, entry)?)
            }
        };
        let reached = self.snapshot.clocks.reached;
        if clock == Clock::EventTime && time <= reached && !entry.delete {
            return Err(format!("its time, {time}, is not after the watermark, {reached}"));
        }
        let mut writes = Writes::default();
        let mut element = Vec::new();
        timer.write_element(&mut element);
        writes.set(operator.timer_tables[clock], &[], &element, (!entry.delete).then_some((None, payload)));
        Ok(writes)
    }
}

fn held_payload<'a>(operator: &OperatorRecord, entry: &'a Entry) -> Result<&'a [u8], String> {
    let payload = entry.value_hex.as_ref().map_or(&[][..], |hex| &hex.0);
    let is_as_exported = HeldRecord::try_decode(payload).is_some_and(|(held, record)| {
        let shown = record.and_then(|record| to_json("json", record).0);
        held.position(&operator.inputs).is_some() && is_same_json(&shown, &entry.value)
    });
    if is_as_exported || entry.delete {
        Ok(payload)
    } else {
        Err("a held record goes back only as it was exported".into())
    }
}

/// Removes everything that a key has in a table. A range delete is costly, so this first checks that one is needed.
fn clear(store: &dyn StateStore, table: TableId, key: &[u8], writes: &mut Writes) -> Result<()> {
    let owner = table.owner(key);
    store.scan(&owner[..]..&layout::after(&owner)[..], Direction::Ascending, &mut |found, _| {
        if found == owner {
            writes.set(table, key, &[], None)
        } else {
            writes.wipe(owner.clone())
        }
        ControlFlow::Break(())
    })
}

fn is_same_json(a: &Option<Box<RawValue>>, b: &Option<Box<RawValue>>) -> bool {
    let parse = |json: &Option<Box<RawValue>>| serde_json::from_str::<serde_json::Value>(json.as_ref()?.get()).ok();
    parse(a) == parse(b)
}

/// Returns a field's bytes, from its JSON or its hexadecimal form. If both are given they must agree, so that an edit
/// to the JSON is never silently lost.
fn bytes(field: &str, encoding: &str, json: &Option<Box<RawValue>>, hex: &Option<Hex>) -> Result<Vec<u8>, String> {
    match (json, hex) {
        (None, None) => Err(format!("it has no `{field}`")),
        (Some(json), None) => from_json(encoding, json).map_err(|why| format!("`{field}`: {why}")),
        (_, Some(Hex(bytes))) if json.is_none() || is_same_json(json, &to_json(encoding, bytes).0) => Ok(bytes.clone()),
        _ => Err(format!("`{field}` and `{field}_hex` disagree; remove the one that is out of date")),
    }
}
