//! Frames the rows under a CSV header, and turns each into a JSON object whose values are text or null.
//!
//! A row with a misplaced quote or the wrong number of cells becomes a dead letter. Blank rows and repeats of the
//! header are skipped. A different header stops the job, and so do quotes that may be joining separate rows.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use tidemill_core::error::list_names;

use super::Format;
use super::csv_cells::{CellType, plain_number};
use super::framer::{Frame, Value, strip_bom, utf8, write_string};

/// The most lines in one row. Bounds how much is reparsed after a stray quote, and how long a followed file waits for
/// the quote to close.
const ROW_LINES_MAX: usize = 2000;

/// Splits one row into its cells.
pub struct Splitter {
    reader: Reader,
    pub separator: u8,
    /// The last row's cells, concatenated, and the end of each. Both vectors are longer than the part in use.
    data: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Splitter {
    pub fn new(separator: u8, quoting: bool) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).quoting(quoting).build();
        Self { reader, separator, data: vec![0; 256], ends: vec![0; 16], count: 0 }
    }

    /// Splits the row at the start of `text`, and returns its length in bytes. Returns `None` if the row is incomplete.
    pub fn split(&mut self, text: &[u8], is_last: bool) -> Option<usize> {
        self.reader.reset();
        let mut read = 0;
        let mut written = 0;
        self.count = 0;
        while read < text.len() || is_last {
            let (result, more_read, more_written, cells) =
                self.reader.read_record(&text[read..], &mut self.data[written..], &mut self.ends[self.count..]);
            read += more_read;
            written += more_written;
            self.count += cells;
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.data.resize(self.data.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::Record | ReadRecordResult::End => return Some(read),
            }
        }
        None
    }

    pub fn cells(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.count).map(|index| &self.data[index.checked_sub(1).map_or(0, |i| self.ends[i])..self.ends[index]])
    }

    /// Whether the row's quotes are all in valid places. `csv_core` accepts a misplaced quote, and would then merge
    /// rows or drop quotes.
    fn is_well_quoted(&self, mut row: &[u8]) -> bool {
        memchr::memchr(b'"', row).is_none()
            || self.cells().all(|cell| {
                let is_quoted = row.first() == Some(&b'"');
                let quotes = if is_quoted { memchr::memchr_iter(b'"', cell).count() + 2 } else { 0 };
                let Some((written, rest)) = row.split_at_checked(cell.len() + quotes) else { return false };
                row = rest.get(1..).unwrap_or_default();
                let doubled = cell.iter().flat_map(|byte| std::iter::repeat_n(byte, 1 + usize::from(*byte == b'"')));
                !is_quoted || (written.ends_with(b"\"") && doubled.eq(&written[1..written.len() - 1]))
            })
    }
}

pub struct Rows {
    pub splitter: Splitter,
    pub columns: Columns,
    /// The byte that ends a line: a line feed, or a carriage return in files that have no line feeds.
    pub line_break: u8,
}

pub struct Columns {
    /// A name is empty if the header's cell is.
    pub names: Vec<String>,
    /// Whether to trim the spaces around cells. Set if the header's cells have such spaces.
    pub is_padded: bool,
    pub format: Arc<Format>,
}

impl Rows {
    pub fn frame(&mut self, text: &[u8], is_last: bool, out: &mut Vec<u8>) -> Option<Frame> {
        let line_break = self.line_break;
        let frame = |bytes: usize, value| {
            Some(Frame { bytes, lines: memchr::memchr_iter(line_break, &text[..bytes]).count() as u64, value })
        };
        let blank = text.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        if blank > 0 {
            return frame(blank, Value::Nothing);
        }
        let line_end = memchr::memchr2(b'\r', b'\n', text).or(is_last.then_some(text.len()))?;
        if strip_bom(&text[..line_end]).is_empty() {
            return frame(line_end, Value::Nothing);
        }
        let bytes = self.splitter.split(&text[..text.len().min(line_end + 1)], false).or_else(|| {
            // A quote that is still open at the line or size limit is taken to be a stray one.
            let last_line = memchr::memchr_iter(line_break, text).nth(ROW_LINES_MAX - 1).map(|end| end + 1);
            let limit = last_line.unwrap_or(usize::MAX).min(self.columns.format.caps.record_bytes).max(line_end + 1);
            self.splitter.split(&text[..text.len().min(limit)], is_last || limit <= text.len())
        })?;
        let row = bytes - text[..bytes].iter().rev().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
        let outcome =
            |written: Result<Value, String>, length| written.unwrap_or_else(|why| Value::Refused(0..length, why));
        let quoting = self.columns.format.csv.quoting;
        let separator = self.splitter.separator;
        let joins_rows = quoting.is_none() && row > line_end && self.joins_rows(&text[..row]);
        let is_well_quoted = quoting == Some(false) || self.splitter.is_well_quoted(strip_bom(&text[..bytes]));
        if joins_rows && is_well_quoted && separator != b'\t' {
            let why = "a quote here joins lines that each look like a row; set the source's `quoting = false` if quotes are \
                       plain text, or `quoting = true` if the cell does span lines";
            return frame(0, Value::Stop(why.into()));
        }
        if is_well_quoted && !joins_rows {
            let written = utf8(&text[..bytes]).and_then(|_| self.columns.write(self.splitter.cells(), out));
            if written.is_ok() || row <= line_end {
                return frame(bytes, outcome(written, row));
            }
        }
        let line = &text[..line_end];
        let written = utf8(line).and_then(|_| match separator {
            // Most programs that write TSV quote nothing, so take the quotes as plain text.
            b'\t' => self.columns.write(line.split(|byte| *byte == separator).collect::<Vec<_>>().into_iter(), out),
            _ => {
                Err("a quote in it is out of place or never closed; quote the whole cell, and double each quote within"
                    .into())
            }
        });
        frame(line_end, outcome(written, line_end))
    }

    /// Whether the first and the last line of a multiline row could each be a whole row.
    fn joins_rows(&self, row: &[u8]) -> bool {
        let separator = self.splitter.separator;
        let columns = self.columns.names.len();
        let cell_types = |line: Option<&[u8]>| -> Vec<_> {
            let cells = line.unwrap_or_default().split(|byte| *byte == separator);
            cells.map(|cell| CellType::of(&String::from_utf8_lossy(cell))).collect()
        };
        let mut lines = row.split(|byte| *byte == self.line_break);
        let first = cell_types(lines.next());
        let last = cell_types(lines.next_back());
        // Prose often has commas but seldom tabs, so with commas the cells' types must match too.
        let are_alike = separator == b'\t' || (first == last && first.iter().any(|cell_type| cell_type.is_numeric()));
        columns > 1 && first.len() == columns && last.len() == columns && are_alike
    }
}

impl Columns {
    /// Appends the row to `out` as a JSON object, or appends nothing if it refuses the row. The cells must be UTF-8.
    fn write<'a>(
        &self,
        cells: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        out: &mut Vec<u8>,
    ) -> Result<Value, String> {
        let cells = cells.map(|cell| self.text(cell));
        let is_header = || {
            cells.len() >= self.names.len() && cells.clone().zip(&self.names).all(|(cell, name)| cell.trim() == name)
        };
        if cells.clone().all(|cell| cell.trim().is_empty()) || is_header() {
            return Ok(Value::Nothing);
        }
        if self.is_other_header(cells.clone()) {
            return Ok(Value::Stop(format!(
                "this is a second header, and its columns differ from the first one's, {}; put the rows from here on in a \
                 file of their own, which a glob can read beside this one",
                list_names(&self.names)
            )));
        }
        if cells.len() < self.names.len() || cells.clone().skip(self.names.len()).any(|cell| !cell.is_empty()) {
            return Err(format!(
                "the row has {} cells, and the header {}; quote any cell that holds the separator, or set the \
                 source's `separator` or `header_line`",
                cells.len(),
                self.names.len()
            ));
        }
        let start = out.len();
        for (index, (name, cell)) in self.names.iter().zip(cells).enumerate() {
            out.push(if out.len() == start { b'{' } else { b',' });
            match name.as_str() {
                "" => write_string(&format!("column {}", index + 1), out),
                name => write_string(name, out),
            }
            out.push(b':');
            match cell.is_empty() || self.format.csv.null.iter().any(|null| *null == cell) {
                true => out.extend_from_slice(b"null"),
                false => match self.format.csv.decimal.and_then(|decimal| plain_number(&cell, decimal)) {
                    Some(number) => write_string(&number, out),
                    None => write_string(&cell, out),
                },
            }
        }
        out.push(b'}');
        Ok(Value::Written)
    }

    /// Whether the row has most of the columns' names, and so is a header.
    fn is_other_header<'a>(&self, cells: impl Iterator<Item = Cow<'a, str>> + Clone) -> bool {
        let is_name = |cell: &str| !cell.is_empty() && self.names.iter().any(|name| name == cell.trim());
        if !cells.clone().take(2).any(|cell| is_name(&cell)) {
            return false;
        }
        let names: BTreeSet<_> = cells.filter(|cell| is_name(cell)).collect();
        names.len() > 1 && names.len() * 2 > self.names.len()
    }

    fn text<'a>(&self, cell: &'a [u8]) -> Cow<'a, str> {
        let cell = str::from_utf8(cell).expect("the row is UTF-8, and is split at ASCII");
        if self.is_padded { unpadded(cell) } else { cell.into() }
    }
}

/// Trims a cell. Also unquotes it if the quote follows a space, because `csv_core` takes such a quote as plain text.
pub fn unpadded(cell: &str) -> Cow<'_, str> {
    let trimmed = cell.trim();
    let inner = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|_| cell.starts_with(' ')).map_or(trimmed.into(), |inner| inner.replace("\"\"", "\"").into())
}
