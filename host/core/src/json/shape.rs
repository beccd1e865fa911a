//! What stood before each value of the last object in some place, as a guess for the next.
//!
//! Most records of a stream have the same names in the same order, so one comparison usually takes
//! the place of scanning a comma, a name and a colon, and of looking that name up.

use wide::i8x16;

use super::tokens::block;

/// Members past this many, or with a label this long, are scanned without a guess.
const MEMBERS_MAX: usize = 64;
const LABEL_BYTES_MAX: usize = 128;

#[derive(Default)]
pub struct Shape {
    pub(super) members: Vec<Member>,
}

/// A label, such as `,"price":`, that was valid after those before it.
pub(super) struct Member {
    head: i8x16,
    /// A bit for each byte of `head` that is past the label's end.
    unused: u32,
    rest: Box<[u8]>,
    length: usize,
    /// The wanted field that it names, which none before it does.
    pub node: usize,
    /// For a value that is an object.
    pub inner: Shape,
}

impl Member {
    /// Where the label ends, if it is at `at`.
    #[inline(always)]
    pub fn end(&self, json: &[u8], at: usize) -> Option<usize> {
        let has_head = block(json, at).simd_eq(self.head).to_bitmask() | self.unused == 0xffff;
        (has_head && (self.length <= 16 || json[at + 16..].starts_with(&self.rest))).then_some(at + self.length)
    }
}

impl Shape {
    /// Adds the next member, unless there is no room for it.
    pub(super) fn detect(&mut self, label: &[u8], node: usize) -> Option<&mut Shape> {
        if self.members.len() == MEMBERS_MAX || label.len() > LABEL_BYTES_MAX {
            return None;
        }
        let (length, rest) = (label.len(), label.get(16..).unwrap_or_default().into());
        let unused = (0xffff << length.min(16)) & 0xffff;
        self.members.push(Member { head: block(label, 0), unused, rest, length, node, inner: Self::default() });
        self.members.last_mut().map(|member| &mut member.inner)
    }
}
