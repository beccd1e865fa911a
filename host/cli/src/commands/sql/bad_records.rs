//! The sink for a query's dead letters. It shows the first few, and counts the rest.

use parking_lot::Mutex;
use serde_json::Value;
use tidemill_core::connector::{Held, Sink};
use tidemill_core::error::excerpt;
use tidemill_core::{Error, Result};
use tidemill_server::observe::text::counted;

use crate::console::say;

const SHOWN_MAX: usize = 5;
const RECORD_BYTES_SHOWN: usize = 300;

pub struct BadRecords {
    /// Whether each is shown as it comes, and not after the rows.
    is_live: bool,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    count: usize,
    first: Vec<String>,
}

impl BadRecords {
    pub fn new(is_live: bool) -> Self {
        Self { is_live, seen: Mutex::default() }
    }

    /// Fails if there were any.
    pub fn finish(&self) -> Result<()> {
        let Seen { count, first } = &*self.seen.lock();
        if *count == 0 {
            return Ok(());
        }
        let which = if *count > first.len() { format!(". The first {}", first.len()) } else { String::new() };
        let shown = first.join("\n").replace('\n', "\n  ");
        Err(Error::Refused(format!("the result leaves out {}{which}:\n  {shown}", counted(*count, "bad record"))))
    }
}

impl Sink for BadRecords {
    fn held(&self) -> Result<Held> {
        Ok(Held::Unknown)
    }

    fn write(&self, _: u64, letters: &[u8]) -> Result<()> {
        let mut seen = self.seen.lock();
        for letter in letters.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            seen.count += 1;
            if seen.first.len() < SHOWN_MAX {
                let described = seen.first.push_mut(describe(letter));
                if self.is_live {
                    say(&format!("bad record: {described}"));
                }
            }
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

fn describe(line: &[u8]) -> String {
    let Ok(letter) = serde_json::from_slice::<Value>(line) else { return excerpt(line, RECORD_BYTES_SHOWN) };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let origin = &letter["origin"];
    let place = match origin["file"].as_str() {
        Some(file) => format!("{file}, line {}", origin["line"]),
        None => "a row of the result".into(),
    };
    let mut described = format!("{place}: {}", text(&letter["error"]));
    // Past the first part of a query, a record is in the query's own encoding, which would mean nothing to the user.
    if !letter["record"].is_null() && letter["record_escaped"].is_null() {
        described += &format!("\n  {}", excerpt(text(&letter["record"]).as_bytes(), RECORD_BYTES_SHOWN));
    }
    described
}
