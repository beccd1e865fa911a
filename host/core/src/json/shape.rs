//! Caches the layout of the previous object, meaning the text before each value, to predict the next object.
//!
//! Most records of a stream have the same names in the same order. One comparison then replaces scanning a comma, a
//! name and a colon, and looking up the name.

use wide::i8x16;

use super::tokens::block;

/// Members beyond this count, or with a label longer than `LABEL_BYTES_MAX`, are not cached.
const MEMBERS_MAX: usize = 64;
const LABEL_BYTES_MAX: usize = 128;

#[derive(Default)]
pub struct Shape {
    pub(super) members: Vec<Member>,
}

/// A cached label, such as `,"price":`, that is known to be valid after the labels before it.
pub(super) struct Member {
    head: i8x16,
    /// A bit for each byte of `head` that is past the label's end.
    unused: u32,
    rest: Box<[u8]>,
    length: usize,
    /// The node of the wanted field that this label names. No earlier member names the same field.
    pub node: usize,
    /// The shape of the member's value, if that is an object.
    pub inner: Shape,
}

impl Member {
    /// Returns the end of the label, if `json` has this label at `at`.
    #[inline(always)]
    pub fn end(&self, json: &[u8], at: usize) -> Option<usize> {
        let has_head = block(json, at).simd_eq(self.head).to_bitmask() | self.unused == 0xffff;
        (has_head && (self.length <= 16 || json[at + 16..].starts_with(&self.rest))).then_some(at + self.length)
    }
}

impl Shape {
    /// Appends a member and returns the shape of its value, or `None` if the member exceeds the limits.
    pub(super) fn detect(&mut self, label: &[u8], node: usize) -> Option<&mut Shape> {
        if self.members.len() == MEMBERS_MAX || label.len() > LABEL_BYTES_MAX {
            return None;
        }
        let length = label.len();
        let rest = label.get(16..).unwrap_or_default().into();
        let unused = (0xffff << length.min(16)) & 0xffff;
        self.members.push(Member { head: block(label, 0), unused, rest, length, node, inner: Self::default() });
        self.members.last_mut().map(|member| &mut member.inner)
    }
}
