//! A sink: a stream of encoded records, addressed by byte offset so that a repeat can be told.

use object_store::PutPayload;

use crate::error::Result;
use crate::json;
use crate::time::Timestamp;

/// After `Error::Unavailable`, the engine repeats `write`, `sync` and `publish`.
pub trait Sink: Send + Sync {
    /// `None` for JSON Lines.
    fn encoder(&self) -> Option<&dyn Encoder> {
        None
    }

    fn held(&self) -> Result<Held>;

    /// Makes sure that the next write begins a line, after a crash that cut one short.
    fn end_line(&self) -> Result<()> {
        Ok(())
    }

    /// Learns, once the job is this process's, that all before `offset` is published. If
    /// `is_in_doubt`, the next publish may repeat one that went through.
    fn resume(&self, _offset: u64, _is_in_doubt: bool) -> Result<()> {
        Ok(())
    }

    /// Writes whole records ahead of their checkpoint.
    fn write(&self, offset: u64, records: &[u8]) -> Result<()>;

    /// Returns once all writes would survive a power cut.
    fn sync(&self) -> Result<()>;

    /// Writes and syncs what one checkpoint staged, in parts that may end within a record.
    /// Recovery may repeat it; a repeat publishes nothing new.
    fn publish(&self, mut offset: u64, staged: &PutPayload) -> Result<()> {
        for part in staged {
            self.write(offset, part)?;
            offset += part.len() as u64;
        }
        self.sync()
    }

    /// Discards all that it can, for a job that starts over.
    fn reset(&self) -> Result<()>;
}

/// How much of the job's stream a sink has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Bytes(u64),
    /// No record, but something that goes before them, such as a header.
    Preamble,
    /// It may have had more, since others may clear away what it is given.
    AtLeast(u64),
    /// What is written cannot be read back.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    pub time: Timestamp,
}

pub trait Encoder: Send + Sync {
    /// Appends the record, or says why the sink cannot take it. What a refusal appended is dropped.
    fn encode(&self, record: Outgoing<'_>, out: &mut Vec<u8>) -> Result<(), String>;
}

/// The value must be valid JSON. A tombstone is written as `null`.
pub fn write_json_line(value: Option<&[u8]>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(value.unwrap_or(b"null"));
    json::flatten(&mut out[start..]);
    out.push(b'\n');
}
