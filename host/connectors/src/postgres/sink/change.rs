//! Reads a staged record as a change to a table: a key to delete, a row to write, or both.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tidemill_core::error::{excerpt, list_names};

use super::staged::{self, Record};
use super::table::Table;

const QUOTED_BYTES_MAX: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The record has no such field, so the column gets its default or keeps its value.
    Missing,
    Null,
    Text(Cow<'a, str>),
}

/// A cell for each of the table's columns.
pub type Row<'a> = Vec<Cell<'a>>;

#[derive(Default)]
pub struct Change<'a> {
    /// A row whose key is to be deleted first. In a table with no key, that deletes every row.
    pub delete: Option<Row<'a>>,
    pub write: Option<Row<'a>>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    op: Option<Name<'a>>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    payload: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in order, with any repeats.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl Cell<'_> {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_given(&self) -> bool {
        !matches!(self, Self::Missing)
    }
}

impl<'a> Change<'a> {
    /// An error is the cause for the record's dead letter.
    pub fn read(record: Record<'a>, table: &Table) -> Result<Self, String> {
        let json = str::from_utf8(record.json).map_err(|_| "it is not UTF-8")?;
        match record.letter {
            staged::TOMBSTONE => Ok(Self { delete: Some(tombstone_key(json, table)?), write: None }),
            staged::CHANGE => Self::of_envelope(json, table),
            staged::CHANGE_TO_ONLY_ROW => {
                let write = Self::of_envelope(json, table)?.write;
                Ok(Self { delete: Some(vec![Cell::Missing; table.columns.len()]), write })
            }
            staged::DEAD_LETTER => {
                let mut members = members(json)?;
                members.retain(|(Name(field), _)| field != staged::REPLAY_FIELD || table.find(field).is_some());
                Ok(Self { delete: None, write: Some(row_of(members, table)?) })
            }
            _ => Ok(Self { delete: None, write: Some(row(json, table)?) }),
        }
    }

    fn of_envelope(json: &'a str, table: &Table) -> Result<Self, String> {
        const NO_CHANGE: &str = "it is not a change in Debezium's form, with `op`, `before` and `after`";
        let parse = |json: &'a str| serde_json::from_str::<Envelope<'a>>(json).map_err(|_| NO_CHANGE);
        let Envelope { op, before, after, .. } = match parse(json)? {
            Envelope { op: None, payload: Some(payload), .. } => parse(payload.get())?,
            envelope => envelope,
        };
        match (&*op.ok_or(NO_CHANGE)?.0, before, after) {
            ("d", Some(before), _) => Ok(Self { delete: Some(key(before.get(), table)?), write: None }),
            ("c" | "r" | "u", before, Some(after)) => {
                let write = row(after.get(), table)?;
                check_key(&write, table)?;
                check_key_for_null(&write, table)?;
                // An old row with no usable key was never written.
                let old = before.and_then(|before| key(before.get(), table).ok());
                let delete = old.filter(|old| table.key.iter().any(|&index| old[index] != write[index]));
                Ok(Self { delete, write: Some(write) })
            }
            ("c" | "r" | "u" | "d", ..) => Err("the change lacks its row".into()),
            (other, ..) => Err(format!("the `op` is `{}`, and only c, r, u and d are applied", quoted(other))),
        }
    }
}

fn quoted(text: &str) -> String {
    excerpt(text.as_bytes(), QUOTED_BYTES_MAX)
}

fn members(json: &str) -> Result<Vec<(Name<'_>, &RawValue)>, String> {
    serde_json::from_str(json).map(|Members(members)| members).map_err(|_| "it is not a JSON object".into())
}

fn cell<'a>(json: &'a str, table: &Table, index: usize) -> Result<Cell<'a>, String> {
    if json == "null" {
        return Ok(Cell::Null);
    }
    let column = &table.columns[index];
    let refuse = |why| format!("`{}` is {}, and {} {why}", column.name, column.shown, quoted(json));
    column.kind.convert(json).map(Cell::Text).map_err(refuse)
}

fn row<'a>(json: &'a str, table: &Table) -> Result<Row<'a>, String> {
    row_of(members(json)?, table)
}

fn row_of<'a>(members: Vec<(Name<'a>, &'a RawValue)>, table: &Table) -> Result<Row<'a>, String> {
    let mut row = vec![Cell::Missing; table.columns.len()];
    let mut next = 0;
    for (Name(field), value) in members {
        // Fields usually come in the table's order.
        let index = table.columns.get(next).filter(|column| column.name == field).map(|_| next);
        let index = index.or_else(|| table.find(&field)).ok_or_else(|| {
            format!("the table has no column `{}`; add it, or leave the field out with a query", quoted(&field))
        })?;
        if table.columns[index].is_generated {
            return Err(format!("the table generates `{field}` itself; leave the field out with a query"));
        }
        if row[index].is_given() {
            return Err(format!("two fields go to the column `{}`", table.columns[index].name));
        }
        row[index] = cell(value.get(), table, index)?;
        next = index + 1;
    }
    Ok(row)
}

/// Reads only the key's fields of an object.
fn key<'a>(json: &'a str, table: &Table) -> Result<Row<'a>, String> {
    let mut row = vec![Cell::Missing; table.columns.len()];
    for (Name(field), value) in members(json)? {
        if let Some(index) = table.find(&field).filter(|index| table.key.contains(index)) {
            row[index] = cell(value.get(), table, index)?;
        }
    }
    check_key(&row, table).map(|()| row)
}

fn check_key(row: &Row<'_>, table: &Table) -> Result<(), String> {
    match table.key.iter().find(|&&index| !row[index].is_given()) {
        Some(&index) => Err(format!("it lacks `{}`, which is in the primary key", table.columns[index].name)),
        None => Ok(()),
    }
}

fn check_key_for_null(row: &Row<'_>, table: &Table) -> Result<(), String> {
    match table.key.iter().find(|&&index| row[index] == Cell::Null && !table.traits.is_key_nullable) {
        Some(&index) => Err(format!(
            "`{}` is NULL, which a primary key cannot hold; give the table UNIQUE NULLS NOT DISTINCT in place of its \
             PRIMARY KEY",
            table.columns[index].name
        )),
        None => Ok(()),
    }
}

/// A record's key is an object of the key's columns, an array of their values, or the only column's value.
fn tombstone_key(json: &str, table: &Table) -> Result<Row<'static>, String> {
    if table.key.is_empty() {
        return Err("it is a tombstone, and the table has no primary key to delete by".into());
    }
    let text: String = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let mut row = vec![Cell::Missing; table.columns.len()];
    match (key(&text, table), serde_json::from_str::<Vec<&RawValue>>(&text), &table.key[..]) {
        (Ok(named), ..) => row = named,
        (_, _, &[only]) => row[only] = cell(json, table, only)?,
        (_, Ok(values), key) if values.len() == key.len() => {
            for (value, &index) in values.iter().zip(key) {
                row[index] = cell(value.get(), table, index)?;
            }
        }
        _ => {
            return Err(format!(
                "the tombstone's key {} does not give {}",
                quoted(json),
                list_names(table.key_names())
            ));
        }
    }
    let own = |cell: Cell<'_>| match cell {
        Cell::Missing => Cell::Missing,
        Cell::Null => Cell::Null,
        Cell::Text(text) => Cell::Text(text.into_owned().into()),
    };
    Ok(row.into_iter().map(own).collect())
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
