//! The sink that prints a query's rows, and stops the job once it has all that the query can give.

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tidemill_connectors::StdoutSink;
use tidemill_connectors::format::{CsvLayout, CsvSink};
use tidemill_core::connector::{Encoder, Held, Outgoing, Sink};
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};
use tidemill_runtime::job::Control;
use tidemill_sql::Query;

use super::table::TextTable;

/// The first column of a followed, updating query in a table or in CSV. It holds Debezium's `c`, `u` or `d`.
const CHANGE_COLUMN: &str = "(op)";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    /// One JSON object a line
    Jsonl,
    Csv,
}

enum Printer {
    Table(TextTable),
    Jsonl,
    Csv(Box<CsvSink>),
}

pub struct Results {
    printer: Mutex<Printer>,
    rows: Mutex<u64>,
    limit: Option<u64>,
    row_for_no_input: Option<Vec<u8>>,
    is_changelog: bool,
    /// Whether more input may be long in coming, so that no row should be held back.
    is_live: bool,
    control: Control,
}

impl Results {
    pub fn new(query: &Query, format: Format, is_followed: bool, is_live: bool, control: Control) -> Self {
        let result = query.result();
        let is_changelog = is_followed && result.is_changelog;
        let mut columns = Vec::from_iter(is_changelog.then(|| (CHANGE_COLUMN.to_string(), false)));
        columns.extend(result.columns.iter().map(|column| (column.name.clone(), column.kind.is_numeric())));
        let printer = match format {
            Format::Table => Printer::Table(TextTable::new(columns)),
            Format::Jsonl => Printer::Jsonl,
            Format::Csv => {
                let layout =
                    CsvLayout { separator: b',', columns: Some(columns.into_iter().map(|(name, _)| name).collect()) };
                Printer::Csv(Box::new(CsvSink::new(Box::new(StdoutSink), "standard output", layout, &[])))
            }
        };
        let limit = query.limit();
        if limit == Some(0) {
            control.stop();
        }
        let row_for_no_input = query.row_for_no_input().filter(|_| !is_changelog);
        Self {
            printer: Mutex::new(printer),
            rows: Mutex::new(0),
            limit,
            row_for_no_input,
            is_changelog,
            is_live,
            control,
        }
    }

    /// Prints what is still held back. `is_complete` says that all input was read.
    pub fn finish(&self, is_complete: bool) -> Result<()> {
        let is_empty = self.control.progress().totals.read == 0;
        if let Some(row) = self.row_for_no_input.as_ref().filter(|_| is_complete && is_empty) {
            self.write(0, &[row.trim_ascii_end(), b"\n"].concat())?;
        }
        let rows = *self.rows.lock();
        if rows == 0 && !is_complete && self.limit != Some(0) {
            return Ok(());
        }
        match &mut *self.printer.lock() {
            Printer::Table(table) => StdoutSink.write(0, table.finish().as_bytes()),
            Printer::Jsonl => Ok(()),
            // This prints the header of an empty result.
            Printer::Csv(csv) => csv.write(0, b""),
        }
    }

    fn print(&self, lines: &[u8]) -> Result<()> {
        let rows = lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let rows =
            rows.map(|line| self.is_changelog.then(|| row_of_change(line)).flatten().unwrap_or_else(|| line.into()));
        match &mut *self.printer.lock() {
            Printer::Jsonl => StdoutSink.write(0, lines),
            Printer::Csv(csv) => {
                let mut out = Vec::new();
                for row in rows {
                    let record = Outgoing { key: None, value: Some(&row), time: Timestamp::NONE };
                    csv.encode(record, &mut out).map_err(Error::Refused)?;
                }
                csv.write(0, &out)
            }
            Printer::Table(table) => {
                for row in rows {
                    table.add(&row);
                    if table.is_full() {
                        StdoutSink.write(0, table.take().as_bytes())?;
                    }
                }
                if self.is_live { StdoutSink.write(0, table.take().as_bytes()) } else { Ok(()) }
            }
        }
    }
}

impl Sink for Results {
    fn held(&self) -> Result<Held> {
        Ok(Held::Unknown)
    }

    fn write(&self, _: u64, lines: &[u8]) -> Result<()> {
        self.print(lines)?;
        let mut rows = self.rows.lock();
        *rows += lines.iter().filter(|byte| **byte == b'\n').count() as u64;
        if self.limit.is_some_and(|limit| *rows >= limit) {
            self.control.stop();
        }
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        Ok(())
    }
}

/// The new row of a change, or the old one if it is deleted, with `CHANGE_COLUMN` added.
fn row_of_change(change: &[u8]) -> Option<Vec<u8>> {
    type Members<'a> = IndexMap<String, &'a RawValue>;
    let change: Members<'_> = serde_json::from_slice(change).ok()?;
    let row = |side| serde_json::from_str::<Members<'_>>(change.get(side)?.get()).ok();
    let mut row = row("after").or_else(|| row("before"))?;
    row.insert(CHANGE_COLUMN.into(), change.get("op")?);
    serde_json::to_vec(&row).ok()
}
