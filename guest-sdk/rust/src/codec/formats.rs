//! The JSON and MessagePack encodings of the few types that the fast path writes.

use serde::Serialize;

use crate::Result;
use crate::bytes::{ONES, append, append_word, needs_escape};

/// An output format. A method returns `None` to decline a value, which `library` then writes.
pub(crate) trait Format {
    const IS_TEXT: bool;

    fn library<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()>;
    fn signed(value: i64, out: &mut Vec<u8>) -> Option<()>;
    fn unsigned(value: u64, out: &mut Vec<u8>) -> Option<()>;
    fn text(value: &str, out: &mut Vec<u8>) -> Option<()>;
    fn open(fields: usize, out: &mut Vec<u8>) -> Option<()>;
    fn name(name: &str, is_first: bool, out: &mut Vec<u8>) -> Option<()>;
    fn close(out: &mut Vec<u8>);

    /// Implemented only by formats that store a float's raw bits.
    fn float(_value: f64, _out: &mut Vec<u8>) -> Option<()> {
        None
    }

    /// Implemented only by formats that need no separator between elements.
    fn open_tuple(_length: usize, _out: &mut Vec<u8>) -> Option<()> {
        None
    }
}

pub(crate) struct Json;

impl Format for Json {
    const IS_TEXT: bool = true;

    fn library<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
        Ok(serde_json::to_writer(out, value)?)
    }

    #[inline]
    fn signed(value: i64, out: &mut Vec<u8>) -> Option<()> {
        if value < 0 {
            out.push(b'-');
        }
        Self::unsigned(value.unsigned_abs(), out)
    }

    #[inline]
    fn unsigned(value: u64, out: &mut Vec<u8>) -> Option<()> {
        append_decimal(value, out);
        Some(())
    }

    #[inline(always)]
    fn text(value: &str, out: &mut Vec<u8>) -> Option<()> {
        if needs_escape(value.as_bytes()) {
            return None;
        }
        out.push(b'"');
        append(value.as_bytes(), out);
        out.push(b'"');
        Some(())
    }

    #[inline(always)]
    fn open(_: usize, out: &mut Vec<u8>) -> Option<()> {
        out.push(b'{');
        Some(())
    }

    #[inline(always)]
    fn name(name: &str, is_first: bool, out: &mut Vec<u8>) -> Option<()> {
        let start: &[u8] = if is_first { b"\"" } else { b",\"" };
        (!needs_escape(name.as_bytes())).then(|| append_joined([start, name.as_bytes(), b"\":"], out))
    }

    #[inline(always)]
    fn close(out: &mut Vec<u8>) {
        out.push(b'}');
    }
}

pub(crate) struct MessagePack;

impl Format for MessagePack {
    const IS_TEXT: bool = false;

    fn library<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
        Ok(rmp_serde::encode::write_named(out, value)?)
    }

    #[inline(always)]
    fn signed(value: i64, out: &mut Vec<u8>) -> Option<()> {
        Self::unsigned(value.try_into().ok()?, out)
    }

    #[inline(always)]
    fn unsigned(value: u64, out: &mut Vec<u8>) -> Option<()> {
        // An unsigned integer is either one byte, or a tag followed by 1, 2, 4 or 8 bytes.
        let doublings = u8::from(value > 0xff) + u8::from(value > 0xffff) + u8::from(value > 0xffff_ffff);
        if value < 0x80 {
            out.push(value as u8)
        } else {
            tagged(0xcc + doublings, value, 1 << doublings, out)
        }
        Some(())
    }

    #[inline(always)]
    fn float(value: f64, out: &mut Vec<u8>) -> Option<()> {
        tagged(0xcb, value.to_bits(), 8, out);
        Some(())
    }

    #[inline(always)]
    fn text(value: &str, out: &mut Vec<u8>) -> Option<()> {
        match u8::try_from(value.len()).ok()? {
            length @ ..32 => out.push(0xa0 | length),
            length => out.extend_from_slice(&[0xd9, length]),
        }
        append(value.as_bytes(), out);
        Some(())
    }

    #[inline(always)]
    fn open(fields: usize, out: &mut Vec<u8>) -> Option<()> {
        (fields < 16).then(|| out.push(0x80 | fields as u8))
    }

    #[inline(always)]
    fn name(name: &str, _: bool, out: &mut Vec<u8>) -> Option<()> {
        (name.len() < 32).then(|| append_joined([&[0xa0 | name.len() as u8], name.as_bytes()], out))
    }

    #[inline(always)]
    fn close(_: &mut Vec<u8>) {}

    #[inline(always)]
    fn open_tuple(length: usize, out: &mut Vec<u8>) -> Option<()> {
        (length < 16).then(|| out.push(0x90 | length as u8))
    }
}

const ZEROS: u64 = ONES * b'0' as u64;

/// Eight digits at a time, with no table and no loop.
#[inline(always)]
fn append_decimal(value: u64, out: &mut Vec<u8>) {
    const EIGHT_DIGITS: u64 = 100_000_000;
    #[inline(never)]
    fn append_long(value: u64, out: &mut Vec<u8>) {
        append_decimal(value / EIGHT_DIGITS, out);
        append_word(eight_digits(value % EIGHT_DIGITS) + ZEROS, 8, out);
    }
    if value >= EIGHT_DIGITS {
        return append_long(value, out);
    }
    let digits = eight_digits(value);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    append_word((digits + ZEROS) >> (8 * zeros), 8 - zeros as usize, out);
}

/// Splits a number into eight decimal digits, one in each byte, with the most significant in the lowest byte.
#[inline(always)]
fn eight_digits(low: u64) -> u64 {
    // Each round splits every lane in two, dividing by a multiplication and a shift.
    let fours = (low / 10_000) | (low % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs - tens * 10) << 8
}

/// Writes the last `length` of a number's big-endian bytes after the tag.
#[inline(always)]
fn tagged(tag: u8, value: u64, length: usize, out: &mut Vec<u8>) {
    out.push(tag);
    append_word(value.swap_bytes() >> (64 - 8 * length), length, out);
}

/// Appends pieces whose lengths are known at compile time, with one capacity check for all of them.
#[inline(always)]
fn append_joined<const N: usize>(pieces: [&[u8]; N], out: &mut Vec<u8>) {
    let (mut joined, mut end) = ([0; 32], 0);
    if pieces.iter().map(|piece| piece.len()).sum::<usize>() > joined.len() {
        return pieces.iter().for_each(|piece| out.extend_from_slice(piece));
    }
    for piece in pieces {
        joined[end..][..piece.len()].copy_from_slice(piece);
        end += piece.len();
    }
    out.extend_from_slice(&joined[..end]);
}
