//! The `ordered` encoding of map keys, which is self-describing and preserves sort order.
//! `docs/guides/other-languages.md` specifies it.

use crate::bytes::{Spare, word};
use crate::{Error, Result, Timestamp, bail};

const END: u8 = 0x00;
const BYTES: u8 = 0x01;
const TEXT: u8 = 0x02;
const TUPLE: u8 = 0x05;
/// An integer's tag is this, plus or minus the number of bytes that follow.
const ZERO: u8 = 0x14;
const FALSE: u8 = 0x26;
const TRUE: u8 = 0x27;
/// Follows a zero byte that is data. No tag has this value, so it cannot follow an `END`.
const ESCAPE: u8 = 0xff;

/// A key of a [`Map`](crate::Map): an integer, text, a boolean, bytes, a [`Timestamp`] or a tuple
/// of keys. Implement it for a type of your own by delegating to one of those.
pub trait MapKey: 'static {
    /// Appends the encoding.
    fn write(&self, out: &mut Vec<u8>);

    /// Takes one key off the front of `input`.
    fn read(input: &mut &[u8]) -> Result<Self>
    where
        Self: Sized;
}

#[inline]
pub(crate) fn encode<K: MapKey + ?Sized>(key: &K) -> Spare {
    let mut out = Spare::new();
    key.write(&mut out);
    out
}

pub(crate) fn decode<K: MapKey>(mut input: &[u8]) -> Result<K> {
    let key = K::read(&mut input)?;
    if !input.is_empty() {
        bail!("a stored map key is longer than its type");
    }
    Ok(key)
}

fn mismatch(expected: &str) -> Error {
    Error::new(format_args!("a stored map key is not {expected}"))
}

fn expect(input: &mut &[u8], tag: u8, expected: &str) -> Result<()> {
    *input = (input.strip_prefix(&[tag])).ok_or_else(|| mismatch(expected))?;
    Ok(())
}

#[inline]
fn write_integer(negative: bool, magnitude: u64, out: &mut Vec<u8>) {
    let length = 8 - magnitude.leading_zeros() as u8 / 8;
    let (tag, bits) = match negative {
        true => (ZERO - length, !magnitude),
        false => (ZERO + length, magnitude),
    };
    out.push(tag);
    // In Wasm, a fixed-size copy is one store, while any other copy is a call.
    let end = out.len() + usize::from(length);
    let leading = bits.unbounded_shl(64 - 8 * u32::from(length));
    out.extend_from_slice(&leading.to_be_bytes());
    out.truncate(end);
}

#[inline]
fn read_integer(input: &mut &[u8]) -> Option<i128> {
    let tag = *input.split_off_first()?;
    let length = Some(tag.abs_diff(ZERO)).filter(|&length| length <= 8)?;
    let bits = word(input.split_off(..usize::from(length))?);
    let magnitude = (if tag < ZERO { !bits } else { bits }).swap_bytes().unbounded_shr(64 - 8 * u32::from(length));
    let magnitude = i128::from(magnitude);
    Some(if tag < ZERO { -magnitude } else { magnitude })
}

macro_rules! integers {
    ($($int:ty)*) => {$(
        impl MapKey for $int {
            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                let wide = i128::from(*self);
                write_integer(wide < 0, wide.unsigned_abs() as u64, out);
            }

            #[inline]
            fn read(input: &mut &[u8]) -> Result<Self> {
                (read_integer(input).and_then(|wide| wide.try_into().ok()))
                    .ok_or_else(|| mismatch(concat!("an integer that fits ", stringify!($int))))
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 u8 u16 u32 u64);

impl MapKey for Timestamp {
    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        self.millis().write(out);
    }

    #[inline]
    fn read(input: &mut &[u8]) -> Result<Self> {
        i64::read(input).map(Self::from_millis)
    }
}

impl MapKey for bool {
    fn write(&self, out: &mut Vec<u8>) {
        out.push(if *self { TRUE } else { FALSE });
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        match input.split_off_first() {
            Some(&FALSE) => Ok(false),
            Some(&TRUE) => Ok(true),
            _ => Err(mismatch("a boolean")),
        }
    }
}

fn write_escaped(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    for &byte in bytes {
        out.push(byte);
        if byte == END {
            out.push(ESCAPE);
        }
    }
    out.push(END);
}

fn read_escaped(tag: u8, input: &mut &[u8], expected: &str) -> Result<Vec<u8>> {
    expect(input, tag, expected)?;
    let mut bytes = Vec::new();
    loop {
        let end = input.iter().position(|&byte| byte == END);
        let end = end.ok_or_else(|| mismatch(expected))?;
        bytes.extend_from_slice(&input[..end]);
        *input = &input[end + 1..];
        match input.strip_prefix(&[ESCAPE]) {
            Some(rest) => *input = rest,
            None => return Ok(bytes),
        }
        bytes.push(END);
    }
}

impl MapKey for str {
    fn write(&self, out: &mut Vec<u8>) {
        write_escaped(TEXT, self.as_bytes(), out);
    }
}

impl MapKey for String {
    fn write(&self, out: &mut Vec<u8>) {
        self.as_str().write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        Self::from_utf8(read_escaped(TEXT, input, "text")?).map_err(|_| mismatch("UTF-8"))
    }
}

impl MapKey for [u8] {
    fn write(&self, out: &mut Vec<u8>) {
        write_escaped(BYTES, self, out);
    }
}

impl MapKey for Vec<u8> {
    fn write(&self, out: &mut Vec<u8>) {
        self.as_slice().write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self> {
        read_escaped(BYTES, input, "bytes")
    }
}

macro_rules! tuples {
    ($($length:literal: $($part:ident $index:tt)*;)*) => {$(
        impl<$($part: MapKey),*> MapKey for ($($part,)*) {
            fn write(&self, out: &mut Vec<u8>) {
                out.push(TUPLE);
                $(self.$index.write(out);)*
                out.push(END);
            }

            fn read(input: &mut &[u8]) -> Result<Self> {
                let expected = concat!("a tuple of ", $length);
                expect(input, TUPLE, expected)?;
                let tuple = ($($part::read(input)?,)*);
                expect(input, END, expected)?;
                Ok(tuple)
            }
        }
    )*};
}

tuples! {
    1: A 0;
    2: A 0 B 1;
    3: A 0 B 1 C 2;
    4: A 0 B 1 C 2 D 3;
    5: A 0 B 1 C 2 D 3 E 4;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode<K: MapKey + ?Sized>(key: &K) -> Vec<u8> {
        super::encode(key).to_vec()
    }

    #[test]
    fn the_stored_bytes_are_those_in_the_manual() {
        assert_eq!(encode(&0), [0x14]);
        assert_eq!(encode(&300), [0x16, 0x01, 0x2c]);
        assert_eq!(encode(&-1), [0x13, 0xfe]);
        assert_eq!(encode("a\0"), [0x02, 0x61, 0x00, 0xff, 0x00]);
        assert_eq!(encode(&vec![7u8]), [0x01, 0x07, 0x00]);
        assert_eq!(encode(&(1, true)), [0x05, 0x15, 0x01, 0x27, 0x00]);
    }

    #[test]
    fn keys_sort_as_their_bytes_do_and_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut key = || {
            let text: String = (0..random.usize(..3)).map(|_| ['\0', 'a', 'é'][random.usize(..3)]).collect();
            let bytes = (0..random.usize(..3)).map(|_| [0, 0xff][random.usize(..2)]);
            let bytes: Vec<u8> = bytes.collect();
            let signed = random.i64(..) >> random.u32(..64);
            (text, (bytes, random.bool()), signed, random.u64(..))
        };
        let mut keys: Vec<_> = (0..5_000).map(|_| key()).collect();
        for (signed, unsigned) in [(i64::MIN, 0), (i64::MAX, u64::MAX)] {
            keys.push((String::new(), (Vec::new(), false), signed, unsigned));
        }
        let mut stored: Vec<_> = keys.iter().map(encode).collect();
        keys.sort();
        stored.sort();
        for (key, bytes) in keys.iter().zip(&stored) {
            assert_eq!(*key, decode(bytes).unwrap());
        }
    }

    #[test]
    fn a_key_of_another_type_is_an_error() {
        assert!(decode::<String>(&encode(&1)).is_err());
        assert!(decode::<u8>(&encode(&256)).is_err());
        assert!(decode::<u64>(&encode(&-1)).is_err());
        assert!(decode::<(i64,)>(&encode(&(1, 2))).is_err());
        assert!(decode::<i64>(&[0x16, 0x01]).is_err());
        assert!(decode::<String>(&[0x02, 0x61]).is_err());
    }
}
