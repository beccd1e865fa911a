//! Reads stored MessagePack that holds only structs, maps, arrays and scalars.

use serde::de::{DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::in_order::{self, Members};
use super::{DEPTH_MAX, Declined, Read};
use crate::bytes::{self, is_same};

/// Returns `None` if the value needs the library, either to read it or to report its error.
#[inline(always)]
pub(crate) fn read_message_pack<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    T::deserialize(&mut Reader::<true> { bytes, depth: 0 }).ok().or_else(|| read_by_name(bytes))
}

#[inline(never)]
fn read_by_name<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    T::deserialize(&mut Reader::<false> { bytes, depth: 0 }).ok()
}

struct Reader<'de, const IN_ORDER: bool> {
    bytes: &'de [u8],
    depth: u8,
}

impl<'de, const IN_ORDER: bool> Reader<'de, IN_ORDER> {
    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Read<[u8; N]> {
        let (head, rest) = self.bytes.split_first_chunk().ok_or(Declined)?;
        self.bytes = rest;
        Ok(*head)
    }

    #[inline(always)]
    fn slice(&mut self, length: usize) -> Read<&'de [u8]> {
        self.bytes.split_off(..length).ok_or(Declined)
    }

    /// The length that follows a tag for text, an array or a map.
    #[inline(always)]
    fn length(&mut self, tag: u8) -> Read<usize> {
        Ok(match tag {
            0x80..=0x9f => usize::from(tag & 0x0f),
            0xa0..=0xbf => usize::from(tag & 0x1f),
            0xd9 => self.take::<1>()?[0].into(),
            0xda | 0xdc | 0xde => u16::from_be_bytes(self.take()?).into(),
            _ => u32::from_be_bytes(self.take()?) as usize,
        })
    }

    #[inline(always)]
    fn nested<T>(&mut self, tag: u8, visit: impl FnOnce(&mut Items<'_, 'de, IN_ORDER>) -> Read<T>) -> Read<T> {
        if self.depth == DEPTH_MAX {
            return Err(Declined);
        }
        self.depth += 1;
        let left = self.length(tag)?;
        let mut items = Items { reader: self, left };
        let value = visit(&mut items)?;
        let is_used_up = items.left == 0;
        self.depth -= 1;
        is_used_up.then_some(value).ok_or(Declined)
    }

    /// Reads any value except an unsigned integer.
    #[inline(never)]
    fn other<V: Visitor<'de>>(&mut self, tag: u8, visitor: V) -> Read<V::Value> {
        match tag {
            0xe0..=0xff => visitor.visit_i64(tag.cast_signed().into()),
            0xd0 => visitor.visit_i64(i8::from_be_bytes(self.take()?).into()),
            0xd1 => visitor.visit_i64(i16::from_be_bytes(self.take()?).into()),
            0xd2 => visitor.visit_i64(i32::from_be_bytes(self.take()?).into()),
            0xd3 => visitor.visit_i64(i64::from_be_bytes(self.take()?)),
            0xca => visitor.visit_f32(f32::from_be_bytes(self.take()?)),
            0xcb => visitor.visit_f64(f64::from_be_bytes(self.take()?)),
            0xc0 => visitor.visit_unit(),
            0xc2 | 0xc3 => visitor.visit_bool(tag == 0xc3),
            0xa0..=0xbf | 0xd9..=0xdb => {
                let length = self.length(tag)?;
                visitor.visit_borrowed_str(bytes::text(self.slice(length)?).ok_or(Declined)?)
            }
            0x90..=0x9f | 0xdc | 0xdd => self.nested(tag, |items| visitor.visit_seq(items)),
            0x80..=0x8f | 0xde | 0xdf => self.nested(tag, |items| visitor.visit_map(items)),
            _ => Err(Declined),
        }
    }
}

macro_rules! whole {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.deserialize_any(visitor)
        }
    )*};
}

impl<'de, const IN_ORDER: bool> Deserializer<'de> for &mut Reader<'de, IN_ORDER> {
    type Error = Declined;

    /// Handles unsigned integers directly, since they are most stored scalars and their code is short enough to inline.
    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let unsigned = match self.take()? {
            [tag @ ..0x80] => tag.into(),
            [0xcf] => u64::from_be_bytes(self.take()?),
            [0xce] => u32::from_be_bytes(self.take()?).into(),
            [0xcd] => u16::from_be_bytes(self.take()?).into(),
            [0xcc] => u8::from_be_bytes(self.take()?).into(),
            [tag] => {
                // Lend out a copy of the reader, so that `self` can stay in registers.
                let mut reader = Reader::<IN_ORDER> { ..*self };
                return reader.other(tag, visitor).inspect(|_| self.bytes = reader.bytes);
            }
        };
        visitor.visit_u64(unsigned)
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        match self.take()? {
            [tag @ 0x80..=0x8f] if IN_ORDER => self.nested(tag, |items| in_order::visit(items, names, visitor)),
            [tag @ (0x80..=0x8f | 0xde)] if !IN_ORDER => self.nested(tag, |items| visitor.visit_map(items)),
            _ => Err(Declined),
        }
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        let [tag @ (0x90..=0x9f | 0xdc)] = self.take()? else { return Err(Declined) };
        self.nested(tag, |items| visitor.visit_seq(items))
    }

    /// Passes the name as bytes. Derived types accept that, and it avoids UTF-8 validation.
    #[inline(always)]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let [tag @ (0xa0..=0xbf | 0xd9)] = self.take()? else {
            return Err(Declined);
        };
        let length = self.length(tag)?;
        visitor.visit_borrowed_bytes(self.slice(length)?)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.bytes.strip_prefix(&[0xc0]) {
            Some(rest) => {
                self.bytes = rest;
                visitor.visit_none()
            }
            None => visitor.visit_some(self),
        }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    // An enum's visitor refuses all that `deserialize_any` offers, so enums go to the library.
    forward_to_deserialize_any! {
        bool f32 f64 char str string bytes byte_buf unit unit_struct seq tuple_struct map enum ignored_any
    }

    whole!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    whole!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
}

struct Items<'a, 'de, const IN_ORDER: bool> {
    reader: &'a mut Reader<'de, IN_ORDER>,
    left: usize,
}

impl<'de, const IN_ORDER: bool> SeqAccess<'de> for Items<'_, 'de, IN_ORDER> {
    type Error = Declined;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else {
            return Ok(None);
        };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

impl<'de, const IN_ORDER: bool> MapAccess<'de> for Items<'_, 'de, IN_ORDER> {
    type Error = Declined;

    #[inline(always)]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    #[inline(always)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(&mut *self.reader)
    }
}

impl<'de, const IN_ORDER: bool> Members<'de> for Items<'_, 'de, IN_ORDER> {
    #[inline(always)]
    fn enter(&mut self, name: &'static str) -> bool {
        let Some(([tag, stored @ ..], rest)) = self.reader.bytes.split_at_checked(1 + name.len()) else { return false };
        let is_there =
            self.left > 0 && name.len() < 32 && *tag == 0xa0 | name.len() as u8 && is_same(stored, name.as_bytes());
        if is_there {
            self.reader.bytes = rest;
            self.left -= 1;
        }
        is_there
    }

    #[inline(always)]
    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(&mut *self.reader)
    }
}
