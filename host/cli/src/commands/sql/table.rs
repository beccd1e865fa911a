//! Lays out JSON rows as a table for a terminal. It holds one page of rows at a time, to measure the columns.

use std::collections::HashMap;

use serde_json::value::RawValue;
use tidemill_server::observe::text::counted;
use unicode_width::UnicodeWidthStr;

const PAGE_ROWS_MAX: usize = 1000;
const PAGE_BYTES_MAX: usize = 1 << 20;
/// A wider cell is shown whole, but does not widen its column.
const WIDTH_MAX: usize = 60;
const GAP: &str = "  ";

pub struct TextTable {
    columns: Vec<Column>,
    page: Vec<Vec<String>>,
    page_bytes: usize,
    rows: usize,
    /// Whether the header has yet to be printed with the present widths.
    needs_header: bool,
}

struct Column {
    name: String,
    is_numeric: bool,
    width: usize,
}

impl TextTable {
    /// Takes each column's name, and whether it holds numbers.
    pub fn new(columns: Vec<(String, bool)>) -> Self {
        let column = |(name, is_numeric): (String, bool)| Column { width: escaped(&name).width(), name, is_numeric };
        Self {
            columns: columns.into_iter().map(column).collect(),
            page: Vec::new(),
            page_bytes: 0,
            rows: 0,
            needs_header: true,
        }
    }

    pub fn add(&mut self, row: &[u8]) {
        let members: HashMap<String, &RawValue> = serde_json::from_slice(row).unwrap_or_default();
        let cells = self.page.push_mut(Vec::new());
        for column in &mut self.columns {
            let cell = cells.push_mut(cell(members.get(&column.name).map_or("null", |value| value.get())));
            let width = cell.width().min(WIDTH_MAX);
            self.needs_header |= width > column.width;
            column.width = column.width.max(width);
        }
        self.page_bytes += row.len();
        self.rows += 1;
    }

    pub fn is_full(&self) -> bool {
        self.page.len() >= PAGE_ROWS_MAX || self.page_bytes >= PAGE_BYTES_MAX
    }

    /// The text of the rows that were added since the last call.
    pub fn take(&mut self) -> String {
        let mut text = String::new();
        if std::mem::take(&mut self.needs_header) {
            if self.rows > self.page.len() {
                text.push('\n');
            }
            self.write_line(self.columns.iter().map(|column| escaped(&column.name)), &mut text);
            self.write_line(self.columns.iter().map(|column| "-".repeat(column.width)), &mut text);
        }
        for row in std::mem::take(&mut self.page) {
            self.write_line(row.into_iter(), &mut text);
        }
        self.page_bytes = 0;
        text
    }

    /// The remaining rows, and the count of all.
    pub fn finish(&mut self) -> String {
        format!("{}({})\n", self.take(), counted(self.rows, "row"))
    }

    fn write_line(&self, cells: impl Iterator<Item = String>, text: &mut String) {
        let padded = cells.zip(&self.columns).map(|(cell, column)| {
            let padding = " ".repeat(column.width.saturating_sub(cell.width()));
            if column.is_numeric { padding + &cell } else { cell + &padding }
        });
        *text += padded.collect::<Vec<_>>().join(GAP).trim_end_matches(' ');
        text.push('\n');
    }
}

fn cell(json: &str) -> String {
    match json {
        "null" => "NULL".into(),
        _ => escaped(&serde_json::from_str::<String>(json).unwrap_or_else(|_| json.into())),
    }
}

/// Spells out the characters that would move the cursor, start a terminal's command or reverse the line.
fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for char in text.chars() {
        match char {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => shown.extend(char.escape_default()),
            _ if char.is_control() => shown.extend(char.escape_default()),
            _ => shown.push(char),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> TextTable {
        TextTable::new(vec![("shop".into(), false), ("n".into(), true)])
    }

    #[test]
    fn cells_line_up_by_their_width_on_screen_and_cannot_command_the_terminal() {
        let mut table = table();
        for row in [r#"{"n":1.50,"shop":"東京"}"#, r#"{"shop":"\u001b[m\n","n":null}"#] {
            table.add(row.as_bytes());
        }
        let lines = ["shop           n", "----------  ----", "東京        1.50", r"\u{1b}[m\n  NULL", "(2 rows)", ""];
        assert_eq!(table.finish(), lines.join("\n"));
    }

    #[test]
    fn the_header_is_repeated_only_when_a_column_widens() {
        let mut table = table();
        let mut take = |row: &str| {
            table.add(row.as_bytes());
            table.take()
        };
        assert_eq!(take(r#"{"shop":"a","n":1}"#), "shop  n\n----  -\na     1\n");
        assert_eq!(take(r#"{"shop":"b","n":2}"#), "b     2\n");
        assert_eq!(take(r#"{"shop":"c","n":10}"#), "\nshop   n\n----  --\nc     10\n");
    }
}
