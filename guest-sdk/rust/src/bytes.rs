//! Processes short byte strings a word at a time, and pools buffers for reuse.
//!
//! In Wasm, a copy of unknown length calls the host, every loop iteration checks the time limit, and the allocator is
//! slow. For keys and small values, those costs would dominate.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

/// A word with each byte set to 1.
pub const ONES: u64 = u64::MAX / 0xff;

/// Up to eight bytes as a little-endian word, with zeros after them.
#[inline(always)]
pub fn word(bytes: &[u8]) -> u64 {
    let length = bytes.len();
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) => {
            u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (length - 4))
        }
        _ if length == 0 => 0,
        _ => {
            let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
            byte(0) | byte(length / 2) | byte(length - 1)
        }
    }
}

/// Whether `test` holds for any word of the bytes. Words may overlap, and are padded with letters.
#[inline(always)]
pub fn any_word(bytes: &[u8], test: impl Fn(u64) -> bool) -> bool {
    match bytes.last_chunk() {
        None => test(word(bytes) | (ONES * u64::from(b'a')) << (8 * bytes.len())),
        Some(last) => {
            test(u64::from_le_bytes(*last)) || bytes.as_chunks().0.iter().any(|word| test(u64::from_le_bytes(*word)))
        }
    }
}

/// Returns a word whose lowest set bit is in the first byte of `word` that equals `byte`, or 0 if none does.
#[inline(always)]
pub fn mark(word: u64, byte: u8) -> u64 {
    let differences = word ^ (ONES * u64::from(byte));
    differences.wrapping_sub(ONES) & !differences & (ONES << 7)
}

/// How many bytes come before the first that is `one` or `other`, or before the end.
#[inline(always)]
pub fn until(bytes: &[u8], one: u8, other: u8) -> usize {
    let mut at = 0;
    while let Some(rest) = bytes.get(at..) {
        let word = rest.first_chunk().map_or_else(|| word(rest), |word| u64::from_le_bytes(*word));
        match mark(word, one) | mark(word, other) {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
    bytes.len()
}

/// Whether a JSON string would have to escape any of the bytes.
#[inline(always)]
pub fn needs_escape(bytes: &[u8]) -> bool {
    any_word(bytes, |word| {
        let control = word.wrapping_sub(ONES * u64::from(b' ')) & !word & (ONES << 7);
        control | mark(word, b'"') | mark(word, b'\\') != 0
    })
}

#[inline(always)]
pub fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        length if length != b.len() => false,
        ..=8 => word(a) == word(b),
        9..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        _ => a == b,
    }
}

#[inline(always)]
#[expect(unsafe_code, reason = "the library's check takes longer than all else that is done to a key")]
pub fn text(bytes: &[u8]) -> Option<&str> {
    if any_word(bytes, |word| word & (ONES << 7) != 0) {
        return str::from_utf8(bytes).ok();
    }
    // SAFETY: every byte is ASCII.
    Some(unsafe { str::from_utf8_unchecked(bytes) })
}

/// Reads 1 to 18 decimal digits, which cannot overflow.
#[inline(always)]
pub fn digits(text: &[u8]) -> Option<i64> {
    #[inline(always)]
    fn up_to_eight(text: &[u8]) -> Option<i64> {
        let digits = (word(text) ^ (ONES * u64::from(b'0'))) << (64 - 8 * text.len());
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        let are_digits = (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) == 0;
        are_digits.then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
    }
    fn more(text: &[u8]) -> Option<i64> {
        let (high, low) = text.split_at(text.len() - 8);
        Some(digits(high)? * 100_000_000 + up_to_eight(low)?)
    }
    match text.len() {
        1..=8 => up_to_eight(text),
        9..=18 => more(text),
        _ => None,
    }
}

/// Appends the first `length` of the word's little-endian bytes.
#[inline(always)]
pub fn append_word(word: u64, length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

#[inline(always)]
pub fn append(bytes: &[u8], out: &mut Vec<u8>) {
    /// Two copies of a fixed size, which overlap.
    #[inline(always)]
    fn twice<const N: usize>(bytes: &[u8], out: &mut Vec<u8>) {
        let last = out.len() + bytes.len() - N;
        out.extend_from_slice(&bytes[..N]);
        out.truncate(last);
        out.extend_from_slice(&bytes[bytes.len() - N..][..N]);
    }
    match bytes.len() {
        ..=8 => append_word(word(bytes), bytes.len(), out),
        9..=16 => twice::<8>(bytes, out),
        17..=32 => twice::<16>(bytes, out),
        33..=64 => twice::<32>(bytes, out),
        _ => out.extend_from_slice(bytes),
    }
}

/// Copies `from` to `to`, which must have the same length.
#[cfg_attr(not(any(target_family = "wasm", test)), allow(dead_code, reason = "only calls to the real host need it"))]
#[inline(always)]
pub fn copy(from: &[u8], to: &mut [u8]) {
    #[inline(always)]
    fn twice<const N: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..][..N].copy_from_slice(&from[last..][..N]);
    }
    match from.len() {
        4..8 => twice::<4>(from, to),
        8..16 => twice::<8>(from, to),
        16..32 => twice::<16>(from, to),
        32..=64 => twice::<32>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// An empty buffer from a thread-local pool. It returns to the pool when dropped.
pub struct Spare(Vec<u8>);

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

impl Spare {
    #[inline]
    pub fn new() -> Self {
        Self(SPARES.with_borrow_mut(Vec::pop).unwrap_or_default())
    }

    #[inline]
    pub fn holding(bytes: &[u8]) -> Self {
        let mut spare = Self::new();
        append(bytes, &mut spare);
        spare
    }
}

impl From<Vec<u8>> for Spare {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Drop for Spare {
    #[inline]
    fn drop(&mut self) {
        const KEPT_MAX: usize = 16;
        const KEPT_BYTES_MAX: usize = 4 << 10;
        self.0.clear();
        // An instance that a host keeps in a thread-local may be dropped after the pool.
        let _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < KEPT_MAX && (1..=KEPT_BYTES_MAX).contains(&self.0.capacity()) {
                spares.push(std::mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Spare {
    type Target = Vec<u8>;

    #[inline(always)]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Spare {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_give_what_bytes_one_by_one_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut numbers = 0;
        for _ in 0..50_000 {
            let mut bytes: Vec<u8> =
                (0..random.usize(..80) >> random.u32(..4)).map(|_| random.u8(b'0'..=b'9')).collect();
            let before = bytes.clone();
            if !bytes.is_empty() && random.bool() {
                bytes[random.usize(..before.len())] = random.u8(..);
            }
            assert_eq!(is_same(&bytes, &before), bytes == before);
            assert_eq!(text(&bytes), str::from_utf8(&bytes).ok());
            assert_eq!(needs_escape(&bytes), bytes.iter().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\')));
            assert_eq!(until(&bytes, b',', b'7'), bytes.iter().take_while(|byte| !b",7".contains(byte)).count());
            let is_small = bytes.len() <= 18 && bytes.iter().all(u8::is_ascii_digit);
            assert_eq!(digits(&bytes), text(&bytes).filter(|_| is_small).and_then(|text| text.parse().ok()));
            numbers += usize::from(is_small);
            let mut joined = before.clone();
            append(&bytes, &mut joined);
            assert_eq!(joined, [&before[..], &bytes].concat());
            copy(&bytes, &mut joined[..bytes.len()]);
            assert_eq!(joined, bytes.repeat(2));
        }
        assert!(numbers > 1000);
    }
}
