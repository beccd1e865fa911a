//! The sink's output as checkpoints hold it: a line for each record, which is a letter for its form and then its JSON.
//!
//! It says nothing of the table, so output that the table refused can be published once the table has been changed.

use tidemill_core::connector::{Encoder, Outgoing, write_json_line};

pub const ROW: u8 = b'r';
pub const DEAD_LETTER: u8 = b'd';
pub const CHANGE: u8 = b'c';
pub const CHANGE_TO_ONLY_ROW: u8 = b'o';
/// Its JSON is the record's key, as a string.
pub const TOMBSTONE: u8 = b't';

/// The one field of a dead letter that its table need not have a column for.
pub const REPLAY_FIELD: &str = "replay";

/// What the sink's records are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Rows,
    /// Changes in Debezium's form.
    Changes,
    /// The changes to a result that has at most one row, and so no key.
    ChangesToOnlyRow,
    DeadLetters,
}

impl Encoder for Form {
    fn encode(&self, record: Outgoing<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        match (self, record.value) {
            (Self::Rows, Some(_)) => out.push(ROW),
            (Self::DeadLetters, Some(_)) => out.push(DEAD_LETTER),
            (Self::Changes, Some(_)) => out.push(CHANGE),
            (Self::ChangesToOnlyRow, Some(_)) => out.push(CHANGE_TO_ONLY_ROW),
            // Debezium follows each delete with a tombstone, which adds nothing.
            (Self::Changes | Self::ChangesToOnlyRow, None) => return Ok(()),
            (Self::Rows | Self::DeadLetters, None) => {
                let key = record.key.and_then(|key| str::from_utf8(key).ok());
                let key = key.ok_or("a tombstone needs a key, in UTF-8, to say which row to delete")?;
                out.push(TOMBSTONE);
                write_json_line(Some(serde_json::Value::from(key).to_string().as_bytes()), out);
                return Ok(());
            }
        }
        write_json_line(record.value, out);
        if *self == Self::DeadLetters {
            replace_nuls(&mut out[start..]);
        }
        Ok(())
    }
}

/// Postgres cannot store NUL, and a dead letter that it refused would stop the job.
fn replace_nuls(json: &mut [u8]) {
    let mut at = 0;
    while let Some(backslash) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += backslash + 1;
        if json[at..].starts_with(b"u0000") {
            json[at..at + 5].copy_from_slice(b"ufffd");
        }
        at += 1;
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// Counts the records of one publish.
    pub index: u64,
    /// Counts the bytes of one publish.
    pub start: usize,
    pub letter: u8,
    pub json: &'a [u8],
}

impl<'a> Record<'a> {
    /// The value that the sink was given.
    pub fn value(&self) -> Option<&'a [u8]> {
        (self.letter != TOMBSTONE).then_some(self.json)
    }
}

pub fn records(staged: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let mut next = 0;
    memchr::memchr_iter(b'\n', staged).zip(0..).map(move |(end, index)| {
        let start = std::mem::replace(&mut next, end + 1);
        Record { index, start, letter: staged[start], json: staged.get(start + 1..end).unwrap_or_default() }
    })
}
