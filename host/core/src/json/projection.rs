//! Reduces a scanned record to the fields that an operator selected, so that the operator has less to parse.

use super::fields::{Fields, Found, ROOT, segments};
use crate::buffer::{PADDING_BYTES, Padded};

/// Deeper objects are kept whole, which bounds the members that one long path adds.
const LEVELS_MAX: usize = 8;

#[derive(Default)]
pub struct Projection {
    node: usize,
    /// `,"name":`, ready to write, and then padding.
    label: Vec<u8>,
    whole: bool,
    members: Vec<Projection>,
}

impl Projection {
    pub fn new(paths: &[String], fields: &mut Fields) -> Self {
        let mut root = Self { node: ROOT, ..Self::default() };
        for path in paths {
            root.add(path, LEVELS_MAX, fields);
        }
        root
    }

    /// Keeps every member whose name is a prefix of `path` up to a dot, since a name may contain dots.
    fn add(&mut self, path: &str, levels: usize, fields: &mut Fields) {
        let mut end = 0;
        for (index, name) in segments(path).enumerate() {
            end += name.len() + usize::from(index > 0);
            let member = self.member(&path[..end], fields);
            match path.get(end + 1..).filter(|_| index == 0 && levels > 1) {
                Some(rest) => member.add(rest, levels - 1, fields),
                None => member.whole = true,
            }
        }
    }

    fn member(&mut self, name: &str, fields: &mut Fields) -> &mut Self {
        let node = fields.child(self.node, name);
        let index = self.members.iter().position(|member| member.node == node).unwrap_or_else(|| {
            let mut label = format!(",{}:", serde_json::Value::from(name)).into_bytes();
            label.extend([0; PADDING_BYTES]);
            self.members.push(Self { node, label, ..Self::default() });
            self.members.len() - 1
        });
        &mut self.members[index]
    }

    #[inline(never)]
    fn write_nested(&self, record: Padded<'_>, found: &Found, out: &mut Vec<u8>) {
        self.write(record, found, out);
    }

    #[inline(always)]
    pub fn write(&self, record: Padded<'_>, found: &Found, out: &mut Vec<u8>) {
        let value = found.node(self.node, record).expect("only values that were found are written");
        if self.whole || value.bytes[0] != b'{' {
            return out.extend_from_slice(value.get());
        }
        let start = out.len();
        for member in &self.members {
            let Some(value) = found.node(member.node, record) else { continue };
            Padded { bytes: &member.label, length: member.label.len() - PADDING_BYTES }.append_to(out);
            if member.whole { value.append_to(out) } else { member.write_nested(record, found, out) }
        }
        // Replace the first label's comma with the opening brace.
        match out.get_mut(start) {
            Some(comma) => *comma = b'{',
            None => out.push(b'{'),
        }
        out.push(b'}');
    }
}
