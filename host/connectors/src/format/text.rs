//! Turns a line of text, with any lines that continue it, into a JSON object. Each named group of the pattern becomes a
//! field.

use regex::Regex;

use super::framer::{Extent, Frame, Value, frame_line, strip_bom, utf8, write_string};

const LINE: &str = "line";
/// The most lines in one record. Bounds how much is rescanned while a multiline record is still being written.
const LINES_MAX: u64 = 2000;

#[derive(Clone, Default)]
pub struct TextFormat(Option<Regex>);

impl TextFormat {
    pub fn with_pattern(pattern: &str) -> Result<Self, String> {
        let pattern = Regex::new(pattern).map_err(|error| error.to_string())?;
        if pattern.capture_names().flatten().next().is_none() {
            return Err(r"it has no named group; write one for each field, as in '(?<ip>\S+)'".into());
        }
        Ok(Self(Some(pattern)))
    }

    pub fn matches(&self, line: &str) -> bool {
        self.0.as_ref().is_none_or(|pattern| pattern.is_match(line))
    }

    /// Frames a line that matches the pattern, together with the following lines that do not.
    pub(super) fn frame_lines(&self, text: &[u8], extent: Extent, out: &mut Vec<u8>) -> Option<Frame> {
        let starts_record = |line: &[u8]| self.matches(&String::from_utf8_lossy(strip_bom(line)));
        let line_at = |at: usize| {
            let mut starts = false;
            let frame = frame_line(&text[at..], extent == Extent::Whole, |line| {
                starts = starts_record(line);
                Value::Verbatim(0..line.len())
            });
            Some((frame?, starts))
        };
        let (first, starts) = line_at(0)?;
        let Value::Verbatim(head) = first.value else { return Some(first) };
        let mut bytes = first.bytes;
        let mut lines = 1;
        let mut end = head.end;
        while starts && lines < LINES_MAX {
            let (next, starts_next) = match line_at(bytes).filter(|_| bytes < text.len()) {
                Some(next) => next,
                None if extent == Extent::Part || bytes < text.len() => return None,
                None => break,
            };
            if starts_next {
                break;
            }
            if let Value::Verbatim(line) = next.value {
                end = bytes + line.end;
            }
            bytes += next.bytes;
            lines += 1;
        }
        let value = match self.write_lines(strip_bom(&text[..end]), end - head.end, out) {
            Ok(()) => Value::Written,
            Err(cause) => Value::Refused(0..end, cause),
        };
        Some(Frame { bytes, lines, value })
    }

    pub(crate) fn write(&self, line: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        self.write_lines(line, 0, out)
    }

    /// The last `more_bytes` of `lines` are continuation lines. The pattern is matched against the first line only, and
    /// the field `line` gets all of them.
    fn write_lines(&self, lines: &[u8], more_bytes: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let lines = utf8(lines)?;
        let first = &lines[..lines.len() - more_bytes];
        let mut fields = Vec::new();
        if let Some(pattern) = &self.0 {
            let groups = pattern.captures(first).ok_or(
                "the line does not match the source's `pattern`; if it continues the line before, as a stack trace does, \
                 set `multiline = true`",
            )?;
            let text = |name, group: regex::Match<'_>| {
                &lines[group.start()..if name == LINE && more_bytes > 0 { lines.len() } else { group.end() }]
            };
            let named = pattern.capture_names().zip(groups.iter());
            fields.extend(
                named.filter_map(|(name, group)| name.map(|name| (name, group.map(|group| text(name, group))))),
            );
        }
        if fields.iter().all(|(name, _)| *name != LINE) {
            fields.push((LINE, Some(lines)));
        }
        for (index, (name, text)) in fields.into_iter().enumerate() {
            out.push(if index == 0 { b'{' } else { b',' });
            write_string(name, out);
            out.push(b':');
            serde_json::to_writer(&mut *out, &text).expect("memory takes any write");
        }
        out.push(b'}');
        Ok(())
    }
}
