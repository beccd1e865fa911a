//! Cuts a stream of bytes into blocks of whole records, each with the position after it.

use std::sync::Arc;

use bytes::Bytes;
use tidemill_engine::connector::{Block, Framed, Partition, Position, Read};
use tidemill_engine::error::At;
use tidemill_engine::limits::{Caps, past_cap, size};
use tidemill_engine::{Error, Result};

use super::cutter::{Cut, Cutter, Extent, Value, plain_json_lines};
use super::{Filled, Format, Input, Kind};

/// A fingerprint covers this much of the start, and as much again just before its position.
pub const FINGERPRINTED_BYTES: usize = 256;
/// How much of a record that is too long goes into its dead letter.
pub const EXCERPT_BYTES: usize = 1 << 10;
/// The rest of it is passed over this much at a time.
const SKIPPED_BYTES: usize = 1 << 20;
/// A decoded record takes about this much memory however short it is, so it counts as this long.
pub const RECORD_BYTES_MIN: usize = 64;
/// A stream's format is told from no more than this.
const SAMPLE_BYTES_MAX: usize = 1 << 20;

/// Why a stream is not the one that a position was taken in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("has been cut short")]
    Shorter,
    #[error("has been edited or replaced")]
    Different,
}

pub fn too_long(limit: usize) -> String {
    format!("the record is too long, and only its start is kept here; {}", past_cap("record", limit))
}

pub(super) fn fingerprint(head: &[u8], tail: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(head);
    crc.update(tail);
    crc.finalize()
}

pub struct Records {
    input: Box<dyn Input>,
    name: String,
    kind: Kind,
    format: Arc<Format>,
    /// `None` until enough of the start has been seen.
    cutter: Option<Cutter>,
    /// A little of what came before `offset`, for fingerprints, then all that has been read since.
    buffer: Vec<u8>,
    /// Where in `buffer` `offset` is.
    start: usize,
    /// Whether the buffer is known to hold no whole record.
    is_spent: bool,
    offset: u64,
    line: u64,
    /// The first bytes of the stream.
    head: Arc<Vec<u8>>,
    /// The start of a line that is too long, while the rest of it is being passed over.
    skipping: Option<Vec<u8>>,
}

impl Records {
    pub(super) fn new(input: Box<dyn Input>, name: &str, kind: Kind, format: Arc<Format>) -> Self {
        let (cutter, buffer, head, skipping) = Default::default();
        let name = name.into();
        Self {
            input,
            name,
            kind,
            format,
            cutter,
            buffer,
            start: 0,
            is_spent: false,
            offset: 0,
            line: 0,
            head,
            skipping,
        }
    }

    /// Moves from the start to `from`, if that is a position in this stream.
    pub fn seek(&mut self, from: Position) -> Result<Result<(), Mismatch>> {
        if from.offset == 0 {
            return Ok(Ok(()));
        }
        let covered = from.offset.min(FINGERPRINTED_BYTES as u64) as usize;
        while self.buffer.len() < covered && self.fill(EXCERPT_BYTES)? == Filled::Some {}
        let head = self.buffer[..covered.min(self.buffer.len())].to_vec();
        let learnt = self.learn();
        while self.offset + (self.unread().len() as u64) < from.offset {
            self.consume(self.buffer.len());
            let jumped = self.input.jump((from.offset - self.offset).saturating_sub(covered as u64)).at(&self.name)?;
            self.offset += jumped;
            if self.fill(((from.offset - self.offset) as usize).min(SAMPLE_BYTES_MAX))? != Filled::Some {
                return Ok(Err(Mismatch::Shorter));
            }
        }
        let Some(ahead) = from.offset.checked_sub(self.offset) else { return Ok(Err(Mismatch::Different)) };
        self.consume(self.start + ahead as usize);
        if fingerprint(&head, &self.buffer[self.start - covered..self.start]) != from.fingerprint {
            return Ok(Err(Mismatch::Different));
        }
        (self.head, self.line) = (Arc::new(head), from.line);
        Ok(if learnt? == Filled::Some { Ok(()) } else { Err(Mismatch::Different) })
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    fn fill(&mut self, bytes: usize) -> Result<Filled> {
        let filled = self.input.fill(&mut self.buffer, bytes);
        let filled =
            filled.map_err(|error| error.downcast::<Error>().unwrap_or_else(|error| Error::io(&self.name, error)))?;
        self.is_spent &= filled != Filled::Some;
        Ok(filled)
    }

    /// Gives `Some` once the format is known, and else what stopped the input.
    fn learn(&mut self) -> Result<Filled> {
        let mut filled = Filled::Some;
        while self.cutter.is_none() {
            let extent = match filled {
                _ if self.buffer.len() >= SAMPLE_BYTES_MAX => Extent::Whole,
                Filled::Some => Extent::Part,
                Filled::Empty | Filled::Pause => Extent::Present,
                Filled::End => Extent::Whole,
            };
            let sample = &self.buffer[..self.buffer.len().min(SAMPLE_BYTES_MAX)];
            let learnt = Cutter::learn(self.kind, &self.format, sample, extent);
            match learnt.map_err(|why| Error::Refused(format!("{}: {why}", self.name)))? {
                Some(learnt) => {
                    (self.cutter, self.line) = (Some(learnt.cutter), learnt.lines);
                    self.consume(learnt.bytes);
                }
                None if extent == Extent::Part => filled = self.fill(self.buffer.len().max(EXCERPT_BYTES))?,
                None => return Ok(filled),
            }
        }
        Ok(Filled::Some)
    }

    fn skip_long_line(&mut self) -> Result<()> {
        if let Some(Cutter::JsonValues) = self.cutter {
            return Err(Error::Refused(format!(
                "{}, line {}: the JSON value here does not end within {}; mend its brackets, write one record to a \
                 line, or raise `record` under [limits]",
                self.name,
                self.line + 1,
                size(self.format.caps.record_bytes)
            )));
        }
        self.skipping.get_or_insert_with(|| self.buffer[self.start..][..EXCERPT_BYTES].to_vec());
        self.consume(self.buffer.len());
        Ok(())
    }

    /// Moves `offset` on to `end` of the buffer. Gives the buffer as it was.
    fn consume(&mut self, end: usize) -> Vec<u8> {
        if self.head.len() < FINGERPRINTED_BYTES {
            let more = &self.buffer[self.start..end];
            let missing = FINGERPRINTED_BYTES - self.head.len();
            Arc::make_mut(&mut self.head).extend_from_slice(&more[..more.len().min(missing)]);
        }
        self.offset += (end - self.start) as u64;
        let kept = end.saturating_sub(FINGERPRINTED_BYTES);
        self.start = end - kept;
        let rest = self.buffer[kept..].to_vec();
        std::mem::replace(&mut self.buffer, rest)
    }

    /// Takes whole records off the buffer. `None` if it has none.
    fn cut(&mut self, bytes: usize, is_last: bool) -> Option<Block> {
        let (first, first_offset, records_max) = (self.start, self.offset, (bytes / RECORD_BYTES_MIN).max(1));
        let limit = self.format.caps.record_bytes;
        let line_break = if let Some(Cutter::Csv(rows)) = &self.cutter { rows.line_break } else { b'\n' };
        let room = records_max.min(self.unread().len() / RECORD_BYTES_MIN / 2);
        let (mut records, mut ends, mut refused) = (Vec::with_capacity(room), Vec::with_capacity(room), Vec::new());
        // What is not a part of the buffer goes here, and then after it.
        let (mut written, mut written_records, mut start) = (Vec::new(), Vec::new(), first);
        while records.len() < records_max && written.len() <= bytes {
            if let (Some(Cutter::JsonLines), None) = (&self.cutter, &self.skipping) {
                for line in plain_json_lines(&self.buffer, start, limit).take(records_max - records.len() - 1) {
                    (self.line, start) = (self.line + 1, line.end + 1);
                    records.push(Framed { value: line.start as u32..line.end as u32, line: self.line });
                    ends.push((start, self.line));
                }
            }
            let (text, mark) = (&self.buffer[start..], written.len());
            let cut = match &self.skipping {
                Some(excerpt) => {
                    memchr::memchr(line_break, text).map(|at| at + 1).or(is_last.then_some(text.len())).map(|bytes| {
                        written.extend(excerpt);
                        Cut { bytes, lines: 1, value: Value::Written }
                    })
                }
                None if text.is_empty() => None,
                // A value past the limit stops the job, whether or not its end happens to have been read.
                None if text.len() > limit + 1 && matches!(self.cutter, Some(Cutter::JsonValues)) => {
                    self.cutter.as_mut()?.cut(&text[..=limit], false, &mut written)
                }
                None => self.cutter.as_mut()?.cut(text, is_last, &mut written),
            };
            let Some(cut) = cut else {
                self.is_spent = true;
                break;
            };
            let (line, from) = (self.line + 1, start);
            (self.line, start) = (self.line + cut.lines, start + cut.bytes);
            let (mut value, mut refusal) = match cut.value {
                Value::Nothing => continue,
                // As it would be had its end not been read yet.
                _ if cut.bytes > limit + 2 && self.skipping.is_none() => {
                    written.truncate(mark);
                    (from..start, None)
                }
                Value::Verbatim(part) => (from + part.start..from + part.end, None),
                Value::Refused(part, cause) => (from + part.start..from + part.end, Some(cause)),
                Value::Written => {
                    written_records.push(records.len());
                    (mark..written.len(), None)
                }
            };
            if value.len() > limit || self.skipping.take().is_some() {
                value.end = value.end.min(value.start + EXCERPT_BYTES);
                refusal = Some(too_long(limit));
            }
            refused.extend(refusal.map(|cause| (records.len(), cause)));
            records.push(Framed { value: value.start as u32..value.end as u32, line });
            ends.push((start, self.line));
        }
        let mut data = self.consume(start);
        data.truncate(start);
        for index in written_records {
            let value = &mut records[index].value;
            *value = value.start + start as u32..value.end + start as u32;
        }
        data.extend(written);
        if data.capacity() > 2 * data.len() {
            data.shrink_to_fit();
        }
        let (data, head) = (Bytes::from(data), self.head.clone());
        let text = data.clone();
        let position_after = Box::new(move |record: usize| {
            let (end, line) = ends[record];
            let offset = first_offset + (end - first) as u64;
            let head = &head[..offset.min(head.len() as u64) as usize];
            Position {
                offset,
                line,
                fingerprint: fingerprint(head, &text[end.saturating_sub(FINGERPRINTED_BYTES)..end]),
            }
        });
        (!records.is_empty()).then(|| Block {
            data,
            records,
            messages: Vec::new(),
            refused,
            position_after,
            relayed: None,
        })
    }
}

impl Partition for Records {
    fn read(&mut self, bytes: usize) -> Result<Read> {
        let mut filled = self.learn()?;
        loop {
            match filled {
                Filled::Some => {}
                Filled::Empty => {
                    self.buffer.shrink_to(self.buffer.len() * 2);
                    return Ok(Read::Empty);
                }
                Filled::Pause => {
                    if !self.unread().trim_ascii().is_empty() {
                        tracing::warn!(
                            "{:?} is not read from line {} on, which has no line break yet or opens a quote",
                            self.name,
                            self.line + 1
                        );
                    }
                    return Ok(Read::End);
                }
                Filled::End => return Ok(self.cut(bytes, true).map_or(Read::End, Read::Block)),
            }
            if let Some(block) = (!self.is_spent).then(|| self.cut(bytes, false)).flatten() {
                return Ok(Read::Block(block));
            }
            if self.skipping.is_some() || self.unread().len() > self.format.caps.record_bytes + 1 {
                self.skip_long_line()?;
            }
            // Doubling keeps a long line linear.
            let most = self.format.caps.record_bytes.max(Caps::USUAL.record_bytes) / 4;
            let wanted = bytes.max(self.unread().len()).clamp(EXCERPT_BYTES, most);
            filled = self.fill(if self.skipping.is_some() { SKIPPED_BYTES } else { wanted })?;
        }
    }
}
