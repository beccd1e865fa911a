//! Bytes with more after them in the same buffer, so that short ones can be read and copied as blocks.

/// No reader needs more padding than this, and none may rely on having any.
pub const PADDING_BYTES: usize = 30;

#[derive(Clone, Copy, Default)]
pub struct Padded<'a> {
    pub bytes: &'a [u8],
    /// How many of them are meant.
    pub length: usize,
}

impl<'a> Padded<'a> {
    #[inline(always)]
    pub fn get(self) -> &'a [u8] {
        &self.bytes[..self.length]
    }

    #[inline(always)]
    pub fn part(self, start: usize, end: usize) -> Self {
        Self { bytes: &self.bytes[start..], length: end - start }
    }

    /// For a short one this is a copy of fixed size, and so no call.
    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        match self.bytes.first_chunk::<PADDING_BYTES>() {
            Some(block) if self.length <= PADDING_BYTES && out.capacity() - out.len() >= PADDING_BYTES => {
                let end = out.len() + self.length;
                out.extend_from_slice(block);
                out.truncate(end);
            }
            _ => out.extend_from_slice(self.get()),
        }
    }
}

impl<'a> From<&'a [u8]> for Padded<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, length: bytes.len() }
    }
}
