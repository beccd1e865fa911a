//! A byte slice followed by spare bytes of the same buffer, so that a short slice can be copied as one fixed-size
//! block.

/// The most padding that any reader uses. Readers must also work with no padding.
pub const PADDING_BYTES: usize = 30;

#[derive(Clone, Copy, Default)]
pub struct Padded<'a> {
    pub bytes: &'a [u8],
    /// How many of `bytes` are content. The rest is padding.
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

    /// Appends the content to `out`. Short content takes a fixed-size copy, which avoids a call to `memcpy`.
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
