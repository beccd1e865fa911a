//! A byte string that is stored inline when short, as most keys and values are, and is copied and compared by words.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::buffer::Padded;

/// Holds up to `N` bytes without allocating. `N` must be 16 to 255, and packs best at two less than a multiple of 8.
#[derive(Clone)]
pub enum Small<const N: usize> {
    /// The length and the bytes. Bytes past the length are zero.
    Inline(u8, [u8; N]),
    Heap(Box<[u8]>),
}

const HEAD_BYTES: usize = 16;

impl<const N: usize> Small<N> {
    #[inline(always)]
    pub fn new(bytes: &[u8]) -> Self {
        Self::joined([bytes])
    }

    #[inline(always)]
    pub fn joined<const PIECES: usize>(pieces: [&[u8]; PIECES]) -> Self {
        if pieces.iter().map(|piece| piece.len()).sum::<usize>() > N {
            return Self::Heap(pieces.concat().into());
        }
        let mut inline = [0; N];
        let mut end = 0;
        for piece in pieces {
            inline[end..][..piece.len()].copy_from_slice(piece);
            end += piece.len();
        }
        Self::Inline(end as u8, inline)
    }

    /// Like `new`, but avoids a call to `memcpy` for short content.
    #[inline(always)]
    pub fn from_padded(padded: Padded<'_>) -> Self {
        let Some(head) = padded.bytes.first_chunk().filter(|_| padded.length < HEAD_BYTES) else {
            return Self::new(padded.get());
        };
        let mut inline = [0; N];
        let mask = (1 << (8 * padded.length)) - 1;
        inline[..HEAD_BYTES].copy_from_slice(&(u128::from_le_bytes(*head) & mask).to_le_bytes());
        Self::Inline(padded.length as u8, inline)
    }

    #[inline(always)]
    pub fn padded(&self) -> Padded<'_> {
        match self {
            Self::Inline(length, bytes) => Padded { bytes, length: usize::from(*length) },
            Self::Heap(bytes) => bytes[..].into(),
        }
    }

    /// The first 16 bytes, padded with zeros. If two heads differ, they sort in the same order as the whole strings.
    #[inline(always)]
    pub fn head(&self) -> u128 {
        let bytes: &[u8] = match self {
            Self::Inline(_, bytes) => bytes,
            Self::Heap(bytes) => bytes,
        };
        u128::from_be_bytes(*bytes.first_chunk().expect("either kind has room for a head"))
    }

    /// The heap memory in use, including the allocator's overhead.
    #[inline(always)]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Inline(..) => 0,
            Self::Heap(bytes) => bytes.len() + 16,
        }
    }
}

impl<const N: usize> Default for Small<N> {
    fn default() -> Self {
        Self::Inline(0, [0; N])
    }
}

impl<const N: usize> Deref for Small<N> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Self::Heap(bytes) => bytes,
        }
    }
}

impl<const N: usize> DerefMut for Small<N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Inline(length, bytes) => &mut bytes[..usize::from(*length)],
            Self::Heap(bytes) => bytes,
        }
    }
}

impl<const N: usize, const M: usize> PartialEq<Small<M>> for Small<N> {
    #[inline(always)]
    fn eq(&self, other: &Small<M>) -> bool {
        self.len() == other.len()
            && self.head() == other.head()
            && (self.len() <= HEAD_BYTES || self[HEAD_BYTES..] == other[HEAD_BYTES..])
    }
}

impl<const N: usize> Eq for Small<N> {}

impl<const N: usize> Ord for Small<N> {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        self.head().cmp(&other.head()).then_with(|| match self.len().min(other.len()) {
            ..=HEAD_BYTES => self.len().cmp(&other.len()),
            _ => self[HEAD_BYTES..].cmp(&other[HEAD_BYTES..]),
        })
    }
}

impl<const N: usize> PartialOrd for Small<N> {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<const N: usize> fmt::Debug for Small<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.escape_ascii().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_compares_as_its_bytes_do_on_either_side_of_the_inline_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = || (0..random.usize(..28)).map(|_| u8::from(random.u8(..16) == 0)).collect::<Vec<_>>();
        for _ in 0..20_000 {
            let (a, b) = (bytes(), bytes());
            assert_eq!(*Small::<22>::new(&a), *a);
            let padded = Padded { bytes: &[&a[..], &b].concat(), length: a.len() };
            assert_eq!(Small::<22>::from_padded(padded), Small::<22>::new(&a));
            assert_eq!(Small::<22>::new(&a).cmp(&Small::new(&b)), a.cmp(&b), "{a:?} {b:?}");
            assert_eq!(Small::<22>::new(&a) == Small::<46>::new(&b), a == b, "{a:?} {b:?}");
        }
    }
}
