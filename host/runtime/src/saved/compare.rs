//! Finds where two jobs' state differs, walking both in their stored order.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde_json::Value;
use tidemill_core::error::Result;
use tidemill_storage::OperatorRecord;

use super::entries::{Entry, Raw, State, Table};

/// Counts the differences between pairs of an old and a new item. Either item of a pair may be missing.
#[derive(Debug, Default)]
pub struct Differences {
    pub old_count: u64,
    pub new_count: u64,
    pub differing: u64,
    /// The first few pairs that differ.
    pub first: Vec<(Option<String>, Option<String>)>,
}

impl Differences {
    const SHOWN: usize = 3;

    pub fn count<T: ToString>(&mut self, old: Option<T>, new: Option<T>, is_same: impl FnOnce(&T, &T) -> bool) {
        self.old_count += u64::from(old.is_some());
        self.new_count += u64::from(new.is_some());
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| is_same(old, new)) {
            return;
        }
        self.differing += 1;
        if self.first.len() < Self::SHOWN {
            self.first.push((old.map(|old| old.to_string()), new.map(|new| new.to_string())));
        }
    }
}

type Side<'a> = Option<(&'a OperatorRecord, Table<'a>)>;

/// Compares two states. Tables are matched by the names of their operator and their state or clock.
pub fn compare(old: State<'_>, new: State<'_>) -> Result<Differences> {
    let mut pairs = BTreeMap::<_, [Side<'_>; 2]>::new();
    for (side, state) in [old, new].into_iter().enumerate() {
        for operator in &state.snapshot.operators {
            for table in Table::all(operator) {
                let name = match table {
                    Table::State(state) => (false, state.declared.name.clone()),
                    Table::Timers(clock) => (true, clock.to_string()),
                };
                pairs.entry((&operator.name, name)).or_default()[side] = Some((operator, table));
            }
        }
    }
    let mut differences = Differences::default();
    for sides in pairs.into_values() {
        let [old_layout, new_layout] = sides.map(|side| side.and_then(|(operator, _)| operator.layout.as_ref()));
        let has_same_layout = old_layout.is_some() && old_layout == new_layout;
        let mut readers = [old, new]
            .into_iter()
            .zip(sides)
            .map(|(state, side)| side.map(|(operator, table)| state.read(operator, table, None)).into_iter().flatten());
        let mut old_entries = readers.next().expect("there are two");
        let mut new_entries = readers.next().expect("there are two");
        let mut old = old_entries.next().transpose()?;
        let mut new = new_entries.next().transpose()?;
        while old.is_some() || new.is_some() {
            // Skip the table ids, which differ. The rest of the stored keys sort alike.
            let order = match (&old, &new) {
                (Some(old), Some(new)) => old.stored_key[4..].cmp(&new.stored_key[4..]),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            let entry = |raw: Option<Raw>, side: Side<'_>| {
                raw.zip(side).map(|(raw, (operator, table))| raw.entry(operator, table))
            };
            let from_old =
                if order.is_le() { std::mem::replace(&mut old, old_entries.next().transpose()?) } else { None };
            let from_new =
                if order.is_ge() { std::mem::replace(&mut new, new_entries.next().transpose()?) } else { None };
            // An edit can rename the elements of a part's values without changing what they mean.
            let is_untouched =
                has_same_layout && from_old.as_ref().map(|raw| &raw.stored) == from_new.as_ref().map(|raw| &raw.stored);
            let (from_old, from_new) = (entry(from_old, sides[0]), entry(from_new, sides[1]));
            differences.count(from_old, from_new, |old, new| is_untouched || is_same(old, new));
        }
    }
    Ok(differences)
}

/// Two entries that differ only in version or in the order of their fields count as the same.
fn is_same(old: &Entry, new: &Entry) -> bool {
    let text = |entry: &Entry| entry.value.as_ref().map(|value| value.get().to_owned());
    let parsed = |entry: &Entry| text(entry).and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let is_same_value = text(old) == text(new) || (parsed(old).is_some() && parsed(old) == parsed(new));
    is_same_value && old.value_hex == new.value_hex && old.expires == new.expires
}
