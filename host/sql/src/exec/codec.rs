//! Encodes rows as MessagePack, for state and for the records between parts. Checkpoints hold this format.
//!
//! A number that is neither a 64-bit integer nor a double is written as text, so reading needs the column's type.

use rmp::Marker;
use rmp::encode::{write_array_len, write_f64, write_sint, write_str};
use tidemill_core::declaration::Fault;

use super::Done;
use crate::expression::{ColumnId, Row};
use crate::plan::columns::Columns;
use crate::value::{Decimal, Value};

/// Writes and reads some of a row's columns, in a fixed order.
#[derive(Clone, Default)]
pub struct RowCodec {
    /// Each with whether its type is an exact number.
    columns: Vec<(ColumnId, bool)>,
}

impl RowCodec {
    pub fn new(ids: &[ColumnId], columns: &Columns) -> Self {
        Self { columns: ids.iter().map(|&id| (id, columns[id].kind.is_exact())).collect() }
    }

    pub fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.columns.iter().map(|(column, _)| *column)
    }

    #[inline]
    pub fn write(&self, row: &Row, out: &mut Vec<u8>) {
        self.columns().for_each(|column| write(&row[column], out));
    }

    #[inline]
    pub fn read(&self, bytes: &mut &[u8], row: &mut Row) -> Done {
        for &(column, is_exact) in &self.columns {
            row[column] = read(bytes, is_exact)?;
        }
        Ok(())
    }

    /// Replaces `out` with an array of some counts and then the columns.
    #[inline]
    pub fn store<const N: usize>(&self, counts: [i64; N], row: &Row, out: &mut Vec<u8>) {
        begin_array(N + self.columns.len(), out);
        counts.into_iter().for_each(|count| write(&Value::Int(count), out));
        self.write(row, out);
    }

    /// The reverse of `store`.
    #[inline]
    pub fn load<const N: usize>(&self, bytes: &[u8], row: &mut Row) -> Done<[i64; N]> {
        let (counts, mut rest) = split_counts(bytes)?;
        self.read(&mut rest, row)?;
        Ok(counts)
    }

    pub fn set_null(&self, row: &mut Row) {
        self.columns().for_each(|column| row[column] = Value::Null);
    }
}

/// Replaces `out` with the start of an array.
#[inline]
pub fn begin_array(length: usize, out: &mut Vec<u8>) {
    out.clear();
    write_array_len(out, length as u32).expect("a Vec takes any write");
}

/// The integers that an array starts with, and the bytes of its other elements.
#[inline]
pub fn split_counts<const N: usize>(mut bytes: &[u8]) -> Done<([i64; N], &[u8])> {
    rmp::decode::read_array_len(&mut bytes).map_err(|_| malformed())?;
    let mut counts = [0; N];
    for count in &mut counts {
        *count = read(&mut bytes, false)?.as_int().ok_or_else(malformed)?;
    }
    Ok((counts, bytes))
}

#[inline(always)]
pub fn write(value: &Value, out: &mut Vec<u8>) {
    match *value {
        Value::Int(number @ 0..128) => out.push(number as u8),
        Value::Int(number @ 65_536..=0xffff_ffff) => {
            let [a, b, c, d] = (number as u32).to_be_bytes();
            out.extend_from_slice(&[Marker::U32.to_u8(), a, b, c, d]);
        }
        Value::Bool(truth) => out.push(if truth { Marker::True } else { Marker::False }.to_u8()),
        _ => write_any(value, out),
    }
}

#[inline(never)]
fn write_any(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(Marker::Null.to_u8()),
        Value::Bool(truth) => out.push(if *truth { Marker::True } else { Marker::False }.to_u8()),
        Value::Int(number) => _ = write_sint(out, *number),
        Value::Double(number) => _ = write_f64(out, *number),
        Value::Text(text) => _ = write_str(out, text),
        Value::Decimal(number) => {
            // The text is always shorter than 256 bytes.
            out.extend_from_slice(&[Marker::Str8.to_u8(), 0]);
            let start = out.len();
            number.write(out);
            out[start - 1] = (out.len() - start) as u8;
        }
    }
}

#[inline(always)]
pub fn read(bytes: &mut &[u8], is_exact: bool) -> Done<Value> {
    try_read(bytes, is_exact).ok_or_else(malformed)
}

#[inline(always)]
fn try_read(bytes: &mut &[u8], is_exact: bool) -> Option<Value> {
    let length = match Marker::from_u8(*bytes.split_off_first()?) {
        Marker::Null => return Some(Value::Null),
        Marker::True => return Some(Value::Bool(true)),
        Marker::False => return Some(Value::Bool(false)),
        Marker::FixPos(number) => return Some(Value::Int(number.into())),
        Marker::FixNeg(number) => return Some(Value::Int(number.into())),
        Marker::U8 => return Some(Value::Int(u8::from_be_bytes(take(bytes)?).into())),
        Marker::U16 => return Some(Value::Int(u16::from_be_bytes(take(bytes)?).into())),
        Marker::U32 => return Some(Value::Int(u32::from_be_bytes(take(bytes)?).into())),
        Marker::I8 => return Some(Value::Int(i8::from_be_bytes(take(bytes)?).into())),
        Marker::I16 => return Some(Value::Int(i16::from_be_bytes(take(bytes)?).into())),
        Marker::I32 => return Some(Value::Int(i32::from_be_bytes(take(bytes)?).into())),
        Marker::U64 | Marker::I64 => return Some(Value::Int(i64::from_be_bytes(take(bytes)?))),
        Marker::F64 => return Some(Value::Double(f64::from_be_bytes(take(bytes)?))),
        Marker::FixStr(length) => length.into(),
        Marker::Str8 => u8::from_be_bytes(take(bytes)?).into(),
        Marker::Str16 => u16::from_be_bytes(take(bytes)?).into(),
        Marker::Str32 => u32::from_be_bytes(take(bytes)?) as usize,
        _ => return None,
    };
    let text = bytes.split_off(..length)?;
    if is_exact { Decimal::parse(text).map(Value::from) } else { str::from_utf8(text).ok().map(Value::from) }
}

#[inline(always)]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (taken, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*taken)
}

#[cold]
pub fn malformed() -> Fault {
    Fault("its state holds a value that the query did not write; undo the `state import`, or use `--drop-state`".into())
}
