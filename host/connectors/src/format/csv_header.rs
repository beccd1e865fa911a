//! Finds a CSV file's header, which may be under a title, and the file's separator.
//!
//! The start of the file is split with each candidate separator. The header is the first row that names all the fields
//! that the pipeline reads. Failing that, the separator that gives the most rows of equal width wins, and the header is
//! its first row of full width. If the header looks like data, or a row above it does, the file is refused, because a
//! wrong guess would silently lose a record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidemill_core::error::list_names;

use super::Format;
use super::csv_cells::CellType;
use super::csv_rows::{Columns, Rows, Splitter, unpadded};
use super::framer::{Detected, Extent, Framer, strip_bom, utf8};

/// The candidate separators. In a tie the later one wins.
const SEPARATORS: [u8; 4] = [b'|', b';', b'\t', b','];
/// How many rows are examined, unless `header_line` says where the header is.
const ROWS_MAX: usize = 50;

struct Row {
    start: usize,
    end: usize,
    cells: Vec<String>,
}

/// The first rows of a file, as one separator splits them.
struct Table {
    splitter: Splitter,
    rows: Vec<Row>,
}

pub fn detect(format: &Arc<Format>, sample: &[u8], extent: Extent) -> Result<Option<Detected>, String> {
    let csv = &format.csv;
    let is_last = extent == Extent::Whole;
    if sample.ends_with(b"\r") && extent == Extent::Part {
        return Ok(None);
    }
    let has_no_feeds = !sample.contains(&b'\n') && sample.trim_ascii_end().contains(&b'\r');
    let line_break = if has_no_feeds { b'\r' } else { b'\n' };
    let start = match csv.header_line {
        None | Some(1) => sample.len() - strip_bom(sample).len(),
        Some(line) => match memchr::memchr_iter(line_break, sample).nth(line - 2) {
            Some(end) => end + 1,
            None if is_last => return Err(format!("it has no line {line}; correct the source's `header_line`")),
            None => return Ok(None),
        },
    };
    let separators = csv.separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
    let rows_max = if csv.header_line.is_some() { 1 } else { ROWS_MAX };
    let mut tables: Vec<_> = separators
        .iter()
        .map(|by| Table::read(sample, start, Splitter::new(*by, csv.quoting != Some(false)), rows_max, is_last))
        .collect();
    tables.retain(|table| !table.rows.is_empty());

    let lines = |end: usize| memchr::memchr_iter(line_break, &sample[..end]).count() as u64;
    if let Some(names) = &csv.header {
        let fit = |table: &Table| (table.rows[0].cells.len() == names.len(), table.rows[0].cells.len());
        if let Some(Table { splitter, rows }) = tables.into_iter().max_by_key(fit) {
            // If `header_line` is given too, that line is skipped and these names replace it.
            let bytes = if csv.header_line.is_some() { rows[0].end } else { start };
            let columns = Columns { names: names.clone(), is_padded: false, format: format.clone() };
            let framer = Framer::Csv(Box::new(Rows { splitter, columns, line_break }));
            return Ok(Some(Detected { framer, bytes, lines: lines(bytes) }));
        }
        return Ok(no_rows(sample, is_last));
    }
    let named = tables.iter().enumerate().filter_map(|(index, table)| Some((index, table.naming(&csv.wanted)?)));
    // Split by the wrong separator, a data row may happen to contain a wanted name. So prefer a candidate whose next
    // row has the same width.
    let fit = |(index, row): &(usize, usize)| {
        let rows = &tables[*index].rows;
        let cells = tables[*index].rows[*row].cells.len();
        (cells > 1 && rows.get(row + 1).is_some_and(|next| next.cells.len() == cells), cells)
    };
    let seen = tables.iter().map(|table| table.rows.len()).max().unwrap_or(0);
    let can_tell = match extent {
        Extent::Part => seen == rows_max,
        Extent::Present => seen >= rows_max.min(2),
        Extent::Whole => true,
    };
    let likeliest = || {
        let (index, table) = tables.iter().enumerate().max_by_key(|(_, table)| table.evenness())?;
        // If every line so far has one cell, the lines may be a title whose header has not been written yet.
        let may_be_title =
            extent == Extent::Present && !csv.wanted.is_empty() && !table.evenness().0 && seen < rows_max;
        (can_tell && !may_be_title).then(|| (index, table.first_full_row()))
    };
    let named = named.max_by_key(fit);
    let Some((index, row)) = named.or_else(likeliest) else {
        return Ok(no_rows(sample, is_last));
    };
    let Table { splitter, rows } = tables.swap_remove(index);
    let above = &rows[..row];
    let header = &rows[row];
    let below = &rows[row + 1..];
    let line = lines(header.start) + 1;
    if named.is_none() && csv.header_line.is_none() && header.looks_like_data(below, &csv.wanted, row > 0) {
        return Err(format!(
            "line {line} looks like data, not like a header. If the file has no header, name its columns in the source, as \
             in `header = [\"id\", \"time\"]`; if it has one, set `header_line`"
        ));
    }
    if let Some(lost) = above.iter().find(|above| above.could_be_row(header, below, &csv.wanted)) {
        return Err(format!(
            "line {} could be a row, but it stands above the header on line {line}. Move the header to the top, or set the \
             source's `header_line = {line}` to pass over all that is above it",
            lines(lost.start) + 1
        ));
    }
    if named.is_none() && row > 0 {
        let cells = list_names(&header.cells);
        tracing::warn!(
            "line {line} of a CSV file is taken for its header: {cells}; if it is not, set the source's `header_line`"
        );
    }
    let columns = utf8(&sample[header.start..header.end]).and_then(|_| columns(header, format));
    let columns = columns.map_err(|why| format!("the header on line {line}: {why}"))?;
    let framer = Framer::Csv(Box::new(Rows { splitter, columns, line_break }));
    Ok(Some(Detected { framer, bytes: header.end, lines: lines(header.end) }))
}

/// A file with no rows has no records, in any format.
fn no_rows(sample: &[u8], is_last: bool) -> Option<Detected> {
    is_last.then_some(Detected { framer: Framer::JsonLines { splits: false }, bytes: sample.len(), lines: 0 })
}

fn columns(header: &Row, format: &Arc<Format>) -> Result<Columns, String> {
    let cells = &header.cells[..header.width()];
    let names: Vec<String> = cells.iter().map(|cell| unpadded(cell).into()).collect();
    let mut seen = BTreeSet::new();
    if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        return Err(format!(
            "two columns are named `{twice}`; rename one, or set the source's `header_line` if this is not the header"
        ));
    }
    let is_padded = cells.iter().any(|cell| cell.trim() != cell);
    Ok(Columns { names, is_padded, format: format.clone() })
}

impl Row {
    fn cell_type(&self, column: usize) -> CellType {
        self.cells.get(column).map_or(CellType::Empty, |cell| CellType::of(cell))
    }

    /// Whether this row resembles the rows below. Each non-empty cell must look like some cell in its column, unless
    /// that column is empty.
    fn is_like(&self, below: &[Self]) -> bool {
        (0..self.width()).filter(|&column| self.cell_type(column) != CellType::Empty).all(|column| {
            let mut cell_types = below
                .iter()
                .map(|row| row.cell_type(column))
                .filter(|cell_type| *cell_type != CellType::Empty)
                .peekable();
            cell_types.peek().is_none() || cell_types.any(|cell_type| cell_type == self.cell_type(column))
        })
    }

    /// Whether a guessed header is more likely a row of data. Used only if no row has all the `wanted` names.
    fn looks_like_data(&self, below: &[Self], wanted: &[String], is_under_title: bool) -> bool {
        // Numbers in a header suggest data, unless they are labels: a table may have a column for each year, month or
        // hour.
        let figures: Vec<_> =
            self.cells.iter().filter(|cell| CellType::of(cell).is_numeric()).map(|cell| cell.trim()).collect();
        let are_labels = !is_under_title
            && self.cell_type(0) == CellType::Text
            && figures.iter().all(|cell| {
                cell.get(..4).and_then(|year| year.parse().ok()).is_some_and(|year: u16| (1900..2100).contains(&year))
            })
            && figures.windows(2).all(|pair| pair[0].len() == pair[1].len() && pair[0] != pair[1])
            && figures.iter().all(|cell| cell.len() == 4 || figures.len() > 1);
        let has_a_name = self.cells.iter().any(|cell| wanted.iter().any(|name| unpadded(cell) == *name));
        !figures.is_empty() && !are_labels && !has_a_name && (is_under_title || self.is_like(below))
    }

    /// Whether this row, which is above the header, could be data and not a title.
    fn could_be_row(&self, header: &Self, below: &[Self], wanted: &[String]) -> bool {
        let filled = (0..self.width()).filter(|&column| self.cell_type(column) != CellType::Empty).count();
        let is_wanted = |column: &usize| wanted.iter().any(|name| unpadded(&header.cells[*column]) == *name);
        let has_wanted = (0..header.width()).filter(is_wanted).all(|column| self.cell_type(column) != CellType::Empty);
        let fits = self.cells.len() >= header.width() && self.width() <= header.width();
        fits && has_wanted && filled > 1 && filled * 2 > header.width() && self.is_like(below)
    }

    /// The number of cells, without trailing empty ones. Spreadsheets pad short rows with those.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }
}

impl Table {
    fn read(sample: &[u8], mut start: usize, mut splitter: Splitter, rows_max: usize, is_last: bool) -> Self {
        let mut rows = Vec::new();
        while rows.len() < rows_max {
            start += sample[start..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            let Some(bytes) = splitter.split(&sample[start..], is_last).filter(|bytes| *bytes > 0) else { break };
            let cells = splitter.cells().map(|cell| String::from_utf8_lossy(cell).into()).collect();
            let row = Row { start, end: start + bytes, cells };
            start = row.end;
            rows.extend((row.width() > 0).then_some(row));
        }
        Self { splitter, rows }
    }

    /// The index of the first row that has all of these names.
    fn naming(&self, wanted: &[String]) -> Option<usize> {
        let has_all = |row: &Row| wanted.iter().all(|name| row.cells.iter().any(|cell| unpadded(cell) == *name));
        self.rows.iter().position(has_all).filter(|_| !wanted.is_empty())
    }

    /// Scores the separator. Splitting rows at all counts most, then how many rows have the commonest number of cells,
    /// then that number.
    fn evenness(&self) -> (bool, usize, usize) {
        let (rows, cells) = commonest(self.rows.iter().map(|row| row.cells.len()));
        (cells > 1, rows, cells)
    }

    fn first_full_row(&self) -> usize {
        let (_, width) = commonest(self.rows.iter().map(Row::width));
        // The last column may be empty in most rows, so take the widest of the regular rows.
        let (.., cells) = self.evenness();
        let usual = self.rows.iter().filter(|row| row.cells.len() == cells);
        let width = usual.map(Row::width).fold(width, usize::max);
        let is_even_title = |row: &Row| row.width() == 1 && row.cells.len() > 1;
        self.rows.iter().position(|row| row.width() >= width && !is_even_title(row)).unwrap_or(0)
    }
}

/// Returns the count of the commonest number, and then that number.
fn commonest(numbers: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    numbers.for_each(|number| *counts.entry(number).or_insert(0) += 1);
    counts.into_iter().map(|(number, count)| (count, number)).max().unwrap_or_default()
}
