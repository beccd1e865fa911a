//! Reads JSON in the form that the host's projection produces: only a struct's own fields, in order, with no spaces.

use serde::de::{DeserializeSeed, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::in_order::{self, Members};
use super::{DEPTH_MAX, Declined, Read};
use crate::bytes::{self, is_same};
use crate::number::AS_WRITTEN;

/// Returns `None` if the value needs the library, either to read it or to report its error.
#[inline]
pub(crate) fn read_json<'de, T: Deserialize<'de>>(json: &'de [u8]) -> Option<T> {
    let mut reader = Reader { json, depth: 0, opener: b'{' };
    T::deserialize(&mut reader).ok().filter(|_| reader.json.is_empty())
}

struct Reader<'de> {
    json: &'de [u8],
    depth: u8,
    /// The byte expected before the next member: a brace or a comma.
    opener: u8,
}

impl<'de> Reader<'de> {
    #[inline(always)]
    fn skip(&mut self, expected: &[u8]) -> bool {
        let split = self.json.split_at_checked(expected.len()).filter(|(head, _)| is_same(head, expected));
        split.map(|(_, rest)| self.json = rest).is_some()
    }

    /// Consumes the bytes before the first `one` or `other`, or up to the end.
    #[inline(always)]
    fn until(&mut self, one: u8, other: u8) -> Read<&'de [u8]> {
        self.json.split_off(..bytes::until(self.json, one, other)).ok_or(Declined)
    }

    fn text(&mut self) -> Read<&'de str> {
        let text = self.until(b'"', b'"')?;
        self.json.split_off_first().ok_or(Declined)?;
        bytes::text(text).filter(|_| !bytes::needs_escape(text)).ok_or(Declined)
    }

    #[inline(always)]
    fn number<V: Visitor<'de>>(&mut self, visitor: V) -> Read<V::Value> {
        let number = self.until(b',', b'}')?;
        match bytes::digits(number).filter(|_| number[0] != b'0' || number.len() == 1) {
            Some(whole) => visitor.visit_u64(whole.unsigned_abs()),
            None => serde_json::from_slice::<serde_json::Number>(number)
                .ok()
                .and_then(|number| number.deserialize_any(visitor).ok())
                .ok_or(Declined),
        }
    }

    /// Passes any number except a small integer as text, so that no digit is lost.
    #[inline(always)]
    fn number_as_written<V: Visitor<'de>>(&mut self, visitor: V) -> Read<V::Value> {
        let number = self.until(b',', b'}')?;
        if let Some(whole) = bytes::digits(number).filter(|_| number[0] != b'0' || number.len() == 1) {
            return visitor.visit_u64(whole.unsigned_abs());
        }
        serde_json::from_slice::<serde_json::Number>(number).map_err(|_| Declined)?;
        visitor.visit_borrowed_str(bytes::text(number).ok_or(Declined)?)
    }
}

impl<'de> Members<'de> for Reader<'de> {
    #[inline(always)]
    fn enter(&mut self, name: &'static str) -> bool {
        let (before, name) = (self.json, name.as_bytes());
        let is_there =
            !bytes::needs_escape(name) && self.skip(&[self.opener, b'"']) && self.skip(name) && self.skip(b"\":");
        if is_there {
            self.opener = b','
        } else {
            self.json = before
        }
        is_there
    }

    #[inline(always)]
    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        seed.deserialize(self)
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.number(visitor)
        }
    )*};
}

macro_rules! declined {
    ($($method:ident($($type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $type,)* _: V) -> Read<V::Value> {
            Err(Declined)
        }
    )*};
}

type Name = &'static str;

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Declined;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if self.skip(b"\"") { visitor.visit_borrowed_str(self.text()?) } else { self.number(visitor) }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if self.skip(b"\"") { visitor.visit_borrowed_str(self.text()?) } else { Err(Declined) }
    }

    #[inline(always)]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let is_true = self.skip(b"true");
        if is_true || self.skip(b"false") { visitor.visit_bool(is_true) } else { Err(Declined) }
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if self.skip(b"null") { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: Name, visitor: V) -> Read<V::Value> {
        if name == AS_WRITTEN && !self.json.starts_with(b"\"") {
            return self.number_as_written(visitor);
        }
        // serde_json requests raw JSON through a name that starts with `$`.
        if name.starts_with('$') { Err(Declined) } else { visitor.visit_newtype_struct(self) }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(self, _: Name, names: &'static [Name], visitor: V) -> Read<V::Value> {
        if self.depth == DEPTH_MAX {
            return Err(Declined);
        }
        self.depth += 1;
        self.opener = b'{';
        let value = in_order::visit(self, names, visitor)?;
        self.depth -= 1;
        (self.opener == b',' && self.skip(b"}")).then_some(value).ok_or(Declined)
    }

    numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_f32);
    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_f64);

    declined! {
        deserialize_char() deserialize_bytes() deserialize_byte_buf() deserialize_unit() deserialize_seq()
        deserialize_map() deserialize_identifier() deserialize_unit_struct(Name) deserialize_tuple(usize)
        deserialize_tuple_struct(Name, usize) deserialize_enum(Name, &'static [Name])
    }

    forward_to_deserialize_any!(ignored_any);
}
