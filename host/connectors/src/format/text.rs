//! Makes a line of text a JSON object, with a field for each named group of a pattern.

use regex::Regex;

use super::cutter::{utf8, write_string};

const LINE: &str = "line";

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

    pub(crate) fn write(&self, line: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let line = utf8(line)?;
        let mut fields = Vec::new();
        if let Some(pattern) = &self.0 {
            let groups = pattern.captures(line).ok_or("the line does not match the source's `pattern`")?;
            let named = pattern.capture_names().zip(groups.iter());
            fields.extend(named.filter_map(|(name, group)| Some((name?, group.map(|group| group.as_str())))));
        }
        if fields.iter().all(|(name, _)| *name != LINE) {
            fields.push((LINE, Some(line)));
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
