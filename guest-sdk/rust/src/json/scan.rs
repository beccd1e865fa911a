//! Walks a JSON record towards a tree of paths, and stops as soon as it has found them all.
//!
//! It follows the structure and does not validate what it skips: the host has done that for
//! records from a source, and parsing twice would cost more than the rest of a typical item.

use std::ops::Range;

use crate::bytes::{any_word, is_same, mark};

/// A node in the tree of paths: one name, which several paths may share.
#[derive(Default)]
pub(super) struct Node {
    name: String,
    index: Option<usize>,
    /// The index in `spans` of each path that ends at this node.
    pub slots: Vec<usize>,
    children: Vec<Node>,
}

impl Node {
    pub fn child(&mut self, name: &str) -> &mut Node {
        let known = self.children.iter().position(|child| child.name == name);
        let at = known.unwrap_or_else(|| {
            self.children.push(Node { name: name.to_owned(), index: as_index(name), ..Node::default() });
            self.children.len() - 1
        });
        &mut self.children[at]
    }

    /// `quoted` is a field's name as JSON writes it.
    #[inline]
    fn named(&self, quoted: &[u8], has_escapes: bool) -> Option<&Node> {
        if has_escapes {
            let name: String = serde_json::from_slice(quoted).ok()?;
            return self.children.iter().find(|child| child.name == name);
        }
        let name = &quoted[1..quoted.len() - 1];
        self.children.iter().find(|child| is_same(child.name.as_bytes(), name))
    }
}

fn as_index(name: &str) -> Option<usize> {
    name.parse().ok().filter(|_| !name.starts_with('+'))
}

pub(super) struct Scanner<'a> {
    pub json: &'a [u8],
    pub at: usize,
    /// The location of each path's value, empty until it is found. The scan ends once all are found.
    pub spans: &'a mut [Range<usize>],
    pub found: usize,
    /// Whether a member that was skipped may have a dot in its name.
    pub met_dotted_name: bool,
}

/// Each method returns `None` to stop the scan, either because every path is found or because the record is not JSON.
impl Scanner<'_> {
    #[inline]
    pub fn value(&mut self, node: &Node) -> Option<()> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'{' | b'[' if !node.children.is_empty() => self.members(node, first)?,
            _ => self.skip(first)?,
        }
        for &slot in &node.slots {
            if self.spans[slot].is_empty() {
                self.spans[slot] = start..self.at;
                self.found += 1;
            }
        }
        (self.found < self.spans.len()).then_some(())
    }

    fn members(&mut self, node: &Node, opener: u8) -> Option<()> {
        let closer = if opener == b'{' { b'}' } else { b']' };
        self.at += 1;
        let mut index = 0;
        while self.peek()? != closer {
            if index > 0 {
                self.expect(b',')?;
            }
            let child = if opener == b'{' {
                self.expect(b'"')?;
                let start = self.at - 1;
                let has_escapes = self.finish_string()?;
                let child = node.named(&self.json[start..self.at], has_escapes);
                if child.is_none() {
                    let has_dot = |word| mark(word, b'.') != 0;
                    self.met_dotted_name |= has_escapes || any_word(&self.json[start..self.at], has_dot);
                }
                self.expect(b':')?;
                child
            } else {
                node.children.iter().find(|child| child.index == Some(index))
            };
            match child {
                Some(child) => self.value(child)?,
                None => self.peek().and_then(|first| self.skip(first))?,
            }
            index += 1;
        }
        self.expect(closer)
    }

    /// Finds one path, trying each dot both as a separator and as part of a name.
    pub fn search(json: &[u8], path: &str) -> Option<Range<usize>> {
        Scanner { json, at: 0, spans: &mut [], found: 0, met_dotted_name: false }.search_value(path)?
    }

    /// Skips a value, and returns the location of `path` within it.
    fn search_value(&mut self, path: &str) -> Option<Option<Range<usize>>> {
        let opener = self.peek()?;
        let closer = match opener {
            b'{' => b'}',
            b'[' => b']',
            _ => return self.skip(opener).map(|()| None),
        };
        self.at += 1;
        let first_name = path.split_once('.').map_or(path, |(name, _)| name);
        let mut best = None;
        let mut best_length = usize::MAX;
        let mut index = 0;
        while self.peek()? != closer {
            if index > 0 {
                self.expect(b',')?;
            }
            let length = match opener {
                b'{' => self.name_within(path)?,
                _ => (as_index(first_name) == Some(index)).then_some(first_name.len()),
            };
            let first = self.peek()?;
            let start = self.at;
            let found = match length.filter(|&length| length < best_length) {
                Some(length) if length < path.len() => self.search_value(&path[length + 1..])?,
                length => self.skip(first).map(|()| length.map(|_| start..self.at))?,
            };
            if let (Some(found), Some(length)) = (found, length) {
                best = Some(found);
                best_length = length;
            }
            index += 1;
        }
        self.expect(closer).map(|()| best)
    }

    /// Moves past a member's name and colon, and gives the name's length if `path` starts with it.
    fn name_within(&mut self, path: &str) -> Option<Option<usize>> {
        self.expect(b'"')?;
        let start = self.at - 1;
        let unescaped: String;
        let name = match self.finish_string()? {
            true => {
                unescaped = serde_json::from_slice(&self.json[start..self.at]).unwrap_or_default();
                unescaped.as_bytes()
            }
            false => &self.json[start + 1..self.at - 1],
        };
        let is_step = matches!(path.as_bytes().strip_prefix(name), Some([] | [b'.', ..]));
        let length = is_step.then_some(name.len());
        self.expect(b':').map(|()| length)
    }

    #[inline(always)]
    fn skip(&mut self, first: u8) -> Option<()> {
        self.at += 1;
        match first {
            b'"' => self.finish_string().map(drop),
            b'{' | b'[' => self.finish_nested(),
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => {
                let goes_on = |byte: &u8| !matches!(byte, b',' | b'}' | b']' | ..=b' ');
                while self.json.get(self.at).is_some_and(goes_on) {
                    self.at += 1;
                }
                Some(())
            }
            _ => None,
        }
    }

    fn finish_nested(&mut self) -> Option<()> {
        let mut depth = 1usize;
        while depth > 0 {
            match self.take()? {
                b'"' => drop(self.finish_string()?),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Some(())
    }

    /// Moves past the closing quote, and says whether there were escapes.
    #[inline(always)]
    fn finish_string(&mut self) -> Option<bool> {
        let mut has_escapes = false;
        loop {
            while let Some(word) = self.json.get(self.at..)?.first_chunk() {
                let word = u64::from_le_bytes(*word);
                let plain = (mark(word, b'"') | mark(word, b'\\')).trailing_zeros() / 8;
                self.at += plain as usize;
                if plain < 8 {
                    break;
                }
            }
            match self.take()? {
                b'"' => return Some(has_escapes),
                b'\\' => {
                    self.at += 1;
                    has_escapes = true;
                }
                _ => {}
            }
        }
    }

    /// The next byte that is not whitespace.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.json.get(self.at)? {
                ..=b' ' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self) -> Option<u8> {
        self.json.get(self.at).copied().inspect(|_| self.at += 1)
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }
}
