//! Turns a row's key columns into the text that the engine partitions by and `state get` shows, and back.
//!
//! One column gives its plain text, with `\N` for NULL. Any other number gives a JSON array of strings and nulls.
//! Checkpoints hold these keys.

use std::borrow::Cow;

use super::Done;
use super::codec::malformed;
use crate::expression::{ColumnId, Row};
use crate::plan::columns::Columns;
use crate::value::{Decimal, Type, Value, json};

const NULL: &[u8] = b"\\N";

#[derive(Clone)]
pub struct KeyCodec {
    columns: Vec<(ColumnId, Type)>,
    /// Whether times are written as in the result. Such a key cannot be read back.
    is_for_result: bool,
}

impl KeyCodec {
    pub fn new(ids: &[ColumnId], columns: &Columns) -> Self {
        Self { columns: ids.iter().map(|&id| (id, columns[id].kind.clone())).collect(), is_for_result: false }
    }

    pub fn for_result(ids: &[ColumnId], columns: &Columns) -> Self {
        Self { is_for_result: true, ..Self::new(ids, columns) }
    }

    pub fn is_global(&self) -> bool {
        self.columns.is_empty()
    }

    #[inline]
    pub fn write(&self, row: &Row, out: &mut Vec<u8>) {
        if let [(column, kind)] = &self.columns[..] {
            return match &row[*column] {
                Value::Null => out.extend_from_slice(NULL),
                Value::Text(text) => {
                    out.extend(text.starts_with('\\').then_some(b'\\'));
                    out.extend_from_slice(text.as_bytes());
                }
                value => self.write_scalar(value, kind, out),
            };
        }
        out.push(b'[');
        for (index, (column, kind)) in self.columns.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            match &row[*column] {
                Value::Null => out.extend_from_slice(b"null"),
                Value::Text(text) => json::write_string(text, out),
                value => {
                    out.push(b'"');
                    self.write_scalar(value, kind, out);
                    out.push(b'"');
                }
            }
        }
        out.push(b']');
    }

    /// Equal numbers give equal text whatever their types, so that the two sides of a join agree.
    #[inline]
    fn write_scalar(&self, value: &Value, kind: &Type, out: &mut Vec<u8>) {
        let start = out.len();
        json::write(value, if self.is_for_result { kind } else { &Type::Number }, out);
        if out[start] == b'"' {
            out.remove(start);
            out.pop();
        }
    }

    pub fn read(&self, key: &[u8], row: &mut Row) -> Done {
        if let [(column, kind)] = &self.columns[..] {
            let text = str::from_utf8(key.strip_prefix(b"\\").unwrap_or(key)).map_err(|_| malformed())?;
            row[*column] = if key == NULL { Value::Null } else { parse(text, kind)? };
            return Ok(());
        }
        let parts: Vec<Option<Cow<'_, str>>> = serde_json::from_slice(key).map_err(|_| malformed())?;
        for ((column, kind), part) in self.columns.iter().zip(parts) {
            row[*column] = part.map_or(Ok(Value::Null), |text| parse(&text, kind))?;
        }
        Ok(())
    }
}

fn parse(text: &str, kind: &Type) -> Done<Value> {
    let value = match kind {
        _ if *kind == Type::String || kind.is_nested() => Some(text.into()),
        Type::Boolean => text.parse().ok().map(Value::Bool),
        Type::Double => text.parse().ok().map(Value::Double),
        _ => Decimal::parse(text.as_bytes()).map(Value::from),
    };
    value.ok_or_else(malformed)
}
