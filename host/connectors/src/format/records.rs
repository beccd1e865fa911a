//! Splits a stream of bytes into pieces of whole records, from its start or from a saved position.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tidemill_core::connector::Framed;
use tidemill_core::error::At;
use tidemill_core::limits::{Caps, past_cap, size};
use tidemill_core::{Error, Result};

use super::framer::{Extent, Frame, Framer, Value, plain_json_lines};
use super::piece::{Piece, Text, extend};
use super::position::{Fingerprint, StreamPosition};
use super::{Filled, Format, Input, Kind};

/// How much of a record that is too long goes into its dead letter.
pub const EXCERPT_BYTES: usize = 1 << 10;
/// The rest of such a record is skipped this many bytes at a time.
const SKIPPED_BYTES: usize = 1 << 20;
/// A decoded record takes about this much memory however short it is, so budgets count it as at least this long.
pub const RECORD_BYTES_MIN: usize = 64;
/// The most bytes that format detection looks at.
const SAMPLE_BYTES_MAX: usize = 1 << 20;
/// A multiline record is taken to be complete once nothing has followed it for this long.
const LINES_WAIT: Duration = Duration::from_secs(1);

/// Why a stream is not the one that a position was taken in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("has been cut short")]
    Shorter,
    #[error("has been edited or replaced")]
    Different,
}

pub enum Next {
    Piece(Piece),
    /// Nothing now; there may be more later.
    Empty,
    End,
}

pub fn too_long(limit: usize) -> String {
    format!("the record is too long, and only its start is kept here; {}", past_cap("record", limit))
}

pub struct Records {
    input: Box<dyn Input>,
    name: String,
    kind: Kind,
    format: Arc<Format>,
    /// `None` until the format has been detected.
    framer: Option<Framer>,
    /// The bytes that have been read from `input` past the position `at`.
    buffer: Vec<u8>,
    at: StreamPosition,
    /// Whether the buffer is known to hold no whole record.
    needs_input: bool,
    filled_at: Instant,
    /// The start of a line that is too long, while the rest of that line is being skipped.
    skipping: Option<Vec<u8>>,
    /// Set only while seeking to a position of version 1.
    fingerprint: Option<Fingerprint>,
}

/// The records that one call of `frame` has found so far.
#[derive(Default)]
struct Found {
    records: Vec<Framed>,
    stretches: Vec<(Range<u32>, u64)>,
    refused: Vec<(usize, String)>,
    /// The converted values, which are not in the buffer, and the indexes of their records.
    written: Vec<u8>,
    written_records: Vec<usize>,
    /// How many bytes of the buffer have been framed, and the stream's line count at that point.
    bytes: usize,
    line: u64,
}

impl Records {
    pub(super) fn new(input: Box<dyn Input>, name: &str, kind: Kind, format: Arc<Format>) -> Self {
        Self {
            input,
            name: name.into(),
            kind,
            format,
            framer: None,
            buffer: Vec::new(),
            at: StreamPosition::default(),
            needs_input: false,
            filled_at: Instant::now(),
            skipping: None,
            fingerprint: None,
        }
    }

    /// Moves from the start of the stream to `from`, and returns that position in the current version's form. All bytes
    /// before it are read and checked against its checksum, unless the caller knows that the stream `is_unchanged`.
    pub fn seek(&mut self, from: &StreamPosition, is_unchanged: bool) -> Result<Result<StreamPosition, Mismatch>> {
        if from.offset == 0 {
            return Ok(Ok(from.clone()));
        }
        self.fingerprint = from.fingerprint.map(|_| Fingerprint::default());
        let detected = self.detect_again(from.sample);
        while self.at.offset + (self.buffer.len() as u64) < from.offset {
            self.consume(self.buffer.len());
            if is_unchanged {
                self.at.offset += self.input.jump(from.offset - self.at.offset - 1).at(&self.name)?;
            }
            if self.fill(((from.offset - self.at.offset) as usize).min(SAMPLE_BYTES_MAX))? != Filled::Some {
                return Ok(Err(Mismatch::Shorter));
            }
        }
        let Some(ahead) = from.offset.checked_sub(self.at.offset) else { return Ok(Err(Mismatch::Different)) };
        self.consume(ahead as usize);
        let crc32 = if is_unchanged { from.crc32 } else { self.at.crc32 };
        let fingerprint = self.fingerprint.take().map(Fingerprint::finish);
        let is_same = if fingerprint.is_some() { fingerprint == from.fingerprint } else { crc32 == from.crc32 };
        if !is_same || detected? != Filled::Some {
            return Ok(Err(Mismatch::Different));
        }
        self.at = StreamPosition { crc32, sample: self.at.sample, fingerprint: None, ..from.clone() };
        Ok(Ok(self.at.clone()))
    }

    /// Returns about `bytes` of records, or one record if that is longer.
    pub fn read(&mut self, bytes: usize) -> Result<Next> {
        let mut filled = self.detect()?;
        loop {
            match filled {
                Filled::Some => {}
                Filled::Empty if self.filled_at.elapsed() >= LINES_WAIT => return self.read_whole_lines(bytes),
                Filled::Empty => return Ok(Next::Empty),
                Filled::End => {
                    let piece = self.frame(bytes, Extent::Whole)?;
                    return piece
                        .map_or_else(|| self.check_closed().map(|()| Next::End), |piece| Ok(Next::Piece(piece)));
                }
            }
            if !self.needs_input
                && let Some(piece) = self.frame(bytes, Extent::Part)?
            {
                return Ok(Next::Piece(piece));
            }
            if self.skipping.is_some() || self.buffer.len() > self.format.caps.record_bytes + 1 {
                self.skip_long_line()?;
            }
            // Doubling the buffer keeps the time for a long line linear in its length.
            let most = self.format.caps.record_bytes.max(Caps::USUAL.record_bytes) / 4;
            let wanted = bytes.max(self.buffer.len()).clamp(EXCERPT_BYTES, most);
            filled = self.fill(if self.skipping.is_some() { SKIPPED_BYTES } else { wanted })?;
        }
    }

    /// Call after `Next::Empty`. Returns a multiline record that was held back in case the next line continued it.
    pub fn read_whole_lines(&mut self, bytes: usize) -> Result<Next> {
        self.buffer.shrink_to(self.buffer.len() * 2);
        let piece = if self.format.is_multiline { self.frame(bytes, Extent::Present)? } else { None };
        Ok(piece.map_or(Next::Empty, Next::Piece))
    }

    /// Call after `Next::Empty`. Returns the line on which an incomplete record begins, if there is one.
    pub fn unfinished_line(&self) -> Option<u64> {
        (self.skipping.is_some() || !self.buffer.trim_ascii().is_empty()).then_some(self.at.line + 1)
    }

    /// Whether the reader is inside a JSON array whose closing bracket has not come yet.
    pub fn is_open(&self) -> bool {
        matches!(&self.framer, Some(Framer::JsonValues(values)) if values.is_open())
    }

    /// Fails if the stream stops inside a JSON array. Call it once no more input is expected.
    pub fn check_closed(&self) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        Err(self.refusal(
            self.at.line + 1,
            "the JSON array breaks off here, so the file is cut short; put back a whole copy, or end it with `]` after its \
             last whole element",
        ))
    }

    fn refusal(&self, line: u64, why: &str) -> Error {
        Error::Refused(format!("{}, line {line}: {why}", self.name))
    }

    fn fill(&mut self, bytes: usize) -> Result<Filled> {
        let filled = self.input.fill(&mut self.buffer, bytes);
        let filled =
            filled.map_err(|error| error.downcast::<Error>().unwrap_or_else(|error| Error::io(&self.name, error)))?;
        if filled == Filled::Some {
            self.needs_input = false;
            self.filled_at = Instant::now();
        }
        Ok(filled)
    }

    /// Counts the NUL bytes at `from`. A writer that keeps its offset after a truncation leaves such a hole before its
    /// next line.
    fn hole_bytes(&self, from: usize) -> usize {
        self.buffer[from..].iter().take_while(|byte| **byte == 0 && self.kind != Kind::Bytes).count()
    }

    /// Skips a hole before the first record. A single NUL is not skipped, since it more likely means UTF-16.
    fn skip_first_hole(&mut self) {
        let hole = self.hole_bytes(0);
        if hole > usize::from(self.at.offset == 0) {
            self.consume(hole);
        }
    }

    /// Tries to detect the format from the buffer's first `bytes`. Returns whether that succeeded.
    fn detect_from(&mut self, bytes: usize, extent: Extent) -> Result<bool> {
        let detected = Framer::detect(self.kind, &self.format, &self.buffer[..bytes], extent);
        let Some(detected) = detected.map_err(|why| Error::Refused(format!("{}: {why}", self.name)))? else {
            return Ok(false);
        };
        self.framer = Some(detected.framer);
        self.at.line = detected.lines;
        self.at.sample = Some((bytes, extent));
        self.consume(detected.bytes);
        Ok(true)
    }

    /// Reads until the format is known, and then returns `Filled::Some`. Otherwise returns why the input stopped.
    fn detect(&mut self) -> Result<Filled> {
        let mut filled = Filled::Some;
        while self.framer.is_none() {
            self.skip_first_hole();
            let extent = match filled {
                _ if self.buffer.len() >= SAMPLE_BYTES_MAX => Extent::Whole,
                Filled::Some => Extent::Part,
                Filled::Empty => Extent::Present,
                Filled::End => Extent::Whole,
            };
            match self.detect_from(self.buffer.len().min(SAMPLE_BYTES_MAX), extent)? {
                true => {}
                false if extent == Extent::Part => {
                    let wanted = self.buffer.len().max(self.at.offset as usize);
                    filled = self.fill(wanted.clamp(EXCERPT_BYTES, SAMPLE_BYTES_MAX))?;
                }
                false => return Ok(filled),
            }
        }
        Ok(Filled::Some)
    }

    /// Like `detect`, but from the same sample that an earlier run used.
    fn detect_again(&mut self, sample: Option<(usize, Extent)>) -> Result<Filled> {
        if let Some((bytes, extent)) = sample {
            while self.buffer.len() < bytes && self.fill(bytes.max(EXCERPT_BYTES))? == Filled::Some {
                self.skip_first_hole();
            }
            if self.detect_from(bytes.min(self.buffer.len()), extent)?
                && let Some(framer) = &mut self.framer
            {
                framer.resume();
                return Ok(Filled::Some);
            }
        }
        let filled = self.detect()?;
        self.framer.iter_mut().for_each(Framer::resume);
        Ok(filled)
    }

    fn skip_long_line(&mut self) -> Result<()> {
        if let Some(Framer::JsonValues(_)) = self.framer {
            let why = format!(
                "the JSON value here does not end within {}; fix its brackets, write one record to a line, or raise \
                 `record` under [limits]",
                size(self.format.caps.record_bytes)
            );
            return Err(self.refusal(self.at.line + 1, &why));
        }
        self.skipping.get_or_insert_with(|| self.buffer[..EXCERPT_BYTES].to_vec());
        self.consume(self.buffer.len());
        Ok(())
    }

    /// Advances `at` past the buffer's first `bytes`.
    fn consume(&mut self, bytes: usize) {
        self.fingerprint.iter_mut().for_each(|fingerprint| fingerprint.update(&self.buffer[..bytes]));
        self.at.crc32 = extend(self.at.crc32, &self.buffer[..bytes]);
        self.at.offset += bytes as u64;
        self.buffer.drain(..bytes);
    }

    /// Handles what follows a line that was accepted without its line break. The line break may still arrive, and is
    /// skipped. Anything else means that the line was incomplete, which is an error.
    fn skip_late_line_break(&mut self) -> Result<()> {
        let bytes = match self.buffer[..] {
            _ if !self.at.lacks_line_break => return Ok(()),
            [] | [b'\r'] => return Ok(()),
            [b'\r', b'\n', ..] => 2,
            [b'\r' | b'\n', ..] => 1,
            _ => {
                return Err(self.refusal(
                    self.at.line,
                    "the line had no line break and was read as it stood once the file was idle, but now it goes on. If \
                     what was added is a new line, put a line break before it; otherwise start over with `--fresh`, and \
                     raise `idle_after` or set `follow = true`",
                ));
            }
        };
        self.at.lacks_line_break = false;
        self.consume(bytes);
        Ok(())
    }

    /// Takes about `bytes` of whole records off the buffer. `extent` says how much of the stream the buffer covers.
    fn frame(&mut self, bytes: usize, extent: Extent) -> Result<Option<Piece>> {
        self.skip_late_line_break()?;
        if self.at.lacks_line_break {
            return Ok(None);
        }
        let records_max = (bytes / RECORD_BYTES_MIN).max(1);
        let room = records_max.min(self.buffer.len() / RECORD_BYTES_MIN / 2);
        let mut found = Found {
            records: Vec::with_capacity(room),
            stretches: Vec::with_capacity(room),
            line: self.at.line,
            ..Found::default()
        };
        let mut plain_end = 0;
        while found.records.len() < records_max && found.written.len() <= bytes {
            if let (Some(Framer::JsonLines { splits }), None) = (&self.framer, &self.skipping) {
                if plain_end <= found.bytes {
                    let joint = splits.then(|| memchr::memmem::find(&self.buffer[found.bytes..], b"}{")).flatten();
                    plain_end = joint.map_or(self.buffer.len(), |joint| found.bytes + joint + 1);
                }
                let lines = plain_json_lines(&self.buffer[..plain_end], found.bytes, self.format.caps.record_bytes);
                for line in lines.take(records_max - found.records.len() - 1) {
                    found.line += 1;
                    found.bytes = line.end + 1;
                    found.records.push(Framed { value: line.start as u32..line.end as u32, line: found.line });
                    found.stretches.push((line.start as u32..found.bytes as u32, found.line));
                }
            }
            match self.frame_one(&mut found, extent) {
                Ok(true) => {}
                Ok(false) => {
                    self.needs_input = true;
                    break;
                }
                Err(why) if found.records.is_empty() => return Err(self.refusal(found.line + 1, &why)),
                // Return the records before the error first. The next call reports it.
                Err(_) => break,
            }
        }
        Ok(self.take(found))
    }

    /// Takes one frame, which need not be a record. Returns false if the buffer has no whole frame.
    fn frame_one(&mut self, found: &mut Found, extent: Extent) -> Result<bool, String> {
        let limit = self.format.caps.record_bytes;
        let hole = self.hole_bytes(found.bytes);
        let text = &self.buffer[found.bytes..];
        let mark = found.written.len();
        let Some(framer) = &mut self.framer else { return Ok(false) };
        let frame = match &self.skipping {
            Some(excerpt) => {
                let end = memchr::memchr(framer.line_break(), text).map(|at| at + 1);
                end.or((extent == Extent::Whole).then_some(text.len())).map(|bytes| {
                    found.written.extend(excerpt);
                    Frame { bytes, lines: 1, value: Value::Written }
                })
            }
            None if text.is_empty() => None,
            None if hole > 0 => Some(Frame { bytes: hole, lines: 0, value: Value::Nothing }),
            // A JSON value over the size limit must stop the job whether or not its end is already in the buffer, so
            // hide the end.
            None if text.len() > limit + 1 && matches!(framer, Framer::JsonValues(_)) => {
                framer.frame(&text[..=limit], Extent::Part, &mut found.written)
            }
            None => framer.frame(text, extent, &mut found.written),
        };
        let Some(frame) = frame else { return Ok(false) };
        if let Value::Stop(why) = frame.value {
            return Err(why);
        }
        let line = found.line + 1;
        let from = found.bytes;
        found.line += frame.lines;
        found.bytes += frame.bytes;
        let (mut value, mut refusal) = match frame.value {
            Value::Nothing | Value::Stop(_) => return Ok(true),
            // Treat a line that is too long just as if its end had not been in the buffer yet.
            _ if frame.bytes > limit + 2 && self.skipping.is_none() => {
                found.written.truncate(mark);
                (from..found.bytes, None)
            }
            Value::Verbatim(part) => (from + part.start..from + part.end, None),
            Value::Refused(part, cause) => (from + part.start..from + part.end, Some(cause)),
            Value::Written => {
                found.written_records.push(found.records.len());
                (mark..found.written.len(), None)
            }
        };
        if value.len() > limit || self.skipping.take().is_some() {
            value.end = value.end.min(value.start + EXCERPT_BYTES);
            refusal = Some(too_long(limit));
        }
        found.refused.extend(refusal.map(|cause| (found.records.len(), cause)));
        found.records.push(Framed { value: value.start as u32..value.end as u32, line });
        found.stretches.push((from as u32..found.bytes as u32, found.line));
        Ok(true)
    }

    /// Advances past what was found, and makes a piece of its records.
    fn take(&mut self, found: Found) -> Option<Piece> {
        let Found { mut records, mut stretches, refused, written, written_records, bytes, line } = found;
        let Some((last, end_line)) = stretches.last_mut() else {
            self.at.line = line;
            self.consume(bytes);
            return None;
        };
        let end = last.end as usize;
        let is_in_lines = !matches!(self.framer, Some(Framer::JsonValues(_)));
        let lacks_line_break =
            is_in_lines && end == self.buffer.len() && !matches!(self.buffer.last(), Some(b'\n' | b'\r'));
        if lacks_line_break {
            *end_line = (*end_line).max(records.last().map_or(0, |last| last.line));
        }
        let line = line.max(*end_line);
        let rest = self.buffer[bytes..].to_vec();
        let mut data = std::mem::replace(&mut self.buffer, rest);
        data.truncate(bytes);
        for index in written_records {
            let value = &mut records[index].value;
            *value = value.start + bytes as u32..value.end + bytes as u32;
        }
        data.extend(written);
        if data.capacity() > 2 * data.len() {
            data.shrink_to_fit();
        }
        let text = Text {
            crc32: extend(self.at.crc32, &data[..end]),
            data: Bytes::from(data),
            before: self.at.clone(),
            refused: refused.iter().map(|(index, _)| *index).collect(),
            stretches,
            lacks_line_break,
        };
        let piece = Piece { records, refused, text: Arc::new(text) };
        self.at = piece.end();
        self.at.crc32 = extend(self.at.crc32, &piece.text.data[end..bytes]);
        self.at.offset += (bytes - end) as u64;
        self.at.line = line;
        Some(piece)
    }
}
