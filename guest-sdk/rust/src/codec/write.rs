//! Writes structs, numbers and plain text directly, and passes any other field to the library.

use std::marker::PhantomData;

use serde::ser::{Impossible, SerializeMap, SerializeStruct, SerializeTuple};
use serde::{Serialize, Serializer};

use super::Declined;
use super::formats::Format;
use crate::Result;

/// Appends `value` to `out`.
#[inline(always)]
pub(crate) fn write<F: Format, T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    let writer = Writer::<F> { out, is_first: true, format: PhantomData };
    value.serialize(writer).or_else(|Declined| write_again::<F, T>(value, start, out))
}

#[inline(never)]
fn write_again<F: Format, T: Serialize + ?Sized>(value: &T, start: usize, out: &mut Vec<u8>) -> Result<()> {
    out.truncate(start);
    F::library(value, out)
}

struct Writer<'a, F> {
    out: &'a mut Vec<u8>,
    is_first: bool,
    format: PhantomData<F>,
}

type Written<T = ()> = Result<T, Declined>;
type Never = Impossible<(), Declined>;
type Name = &'static str;

macro_rules! scalars {
    ($($method:ident($type:ty) as $spell:ident)*) => {$(
        #[inline(always)]
        fn $method(self, value: $type) -> Written {
            F::$spell(value.into(), self.out).ok_or(Declined)
        }
    )*};
}

macro_rules! declined {
    ($($method:ident $(<$T:ident>)? ($($type:ty),*) -> $ok:ty;)*) => {$(
        #[inline(always)]
        fn $method $(<$T: Serialize + ?Sized>)? (self $(, _: $type)*) -> Written<$ok> {
            Err(Declined)
        }
    )*};
}

impl<F: Format> Serializer for Writer<'_, F> {
    type Ok = ();
    type Error = Declined;
    type SerializeStruct = Self;
    type SerializeSeq = Never;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Self;
    type SerializeStructVariant = Never;

    scalars! {
        serialize_i8(i8) as signed serialize_u8(u8) as unsigned
        serialize_i16(i16) as signed serialize_u16(u16) as unsigned
        serialize_i32(i32) as signed serialize_u32(u32) as unsigned
        serialize_i64(i64) as signed serialize_u64(u64) as unsigned
        serialize_f64(f64) as float serialize_str(&str) as text
    }

    declined! {
        serialize_bool(bool) -> ();
        serialize_f32(f32) -> ();
        serialize_char(char) -> ();
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_unit() -> ();
        serialize_unit_struct(Name) -> ();
        serialize_unit_variant(Name, u32, Name) -> ();
        serialize_newtype_struct<T>(Name, &T) -> ();
        serialize_newtype_variant<T>(Name, u32, Name, &T) -> ();
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple_struct(Name, usize) -> Never;
        serialize_tuple_variant(Name, u32, Name, usize) -> Never;
        serialize_struct_variant(Name, u32, Name, usize) -> Never;
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_struct(self, name: Name, fields: usize) -> Written<Self> {
        // serde_json passes raw JSON as a struct whose name starts with `$`.
        if name.starts_with('$') {
            return Err(Declined);
        }
        F::open(fields, self.out).ok_or(Declined)?;
        Ok(self)
    }

    #[inline(always)]
    fn serialize_tuple(self, length: usize) -> Written<Self> {
        F::open_tuple(length, self.out).map(|()| self).ok_or(Declined)
    }

    /// MessagePack needs the length first.
    #[inline(always)]
    fn serialize_map(self, length: Option<usize>) -> Written<Self> {
        let length = if F::IS_TEXT { 0 } else { length.ok_or(Declined)? };
        F::open(length, self.out).map(|()| self).ok_or(Declined)
    }

    fn is_human_readable(&self) -> bool {
        F::IS_TEXT
    }
}

impl<F: Format> SerializeStruct for Writer<'_, F> {
    type Ok = ();
    type Error = Declined;

    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Written {
        F::name(name, std::mem::take(&mut self.is_first), self.out).ok_or(Declined)?;
        write::<F, T>(value, self.out).map_err(|_| Declined)
    }

    #[inline(always)]
    fn end(self) -> Written {
        F::close(self.out);
        Ok(())
    }
}

impl<F: Format> SerializeMap for Writer<'_, F> {
    type Ok = ();
    type Error = Declined;

    #[inline(always)]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        if !F::IS_TEXT {
            return write::<F, T>(key, self.out).map_err(|_| Declined);
        }
        self.out.extend((!std::mem::take(&mut self.is_first)).then_some(b','));
        let start = self.out.len();
        key.serialize(Writer::<F> { out: self.out, is_first: true, format: PhantomData })?;
        self.out.push(b':');
        // Decline a numeric key, which the library would put in quotes.
        (self.out[start] == b'"').then_some(()).ok_or(Declined)
    }

    #[inline(always)]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        write::<F, T>(value, self.out).map_err(|_| Declined)
    }

    #[inline(always)]
    fn end(self) -> Written {
        SerializeStruct::end(self)
    }
}

impl<F: Format> SerializeTuple for Writer<'_, F> {
    type Ok = ();
    type Error = Declined;

    #[inline(always)]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        write::<F, T>(value, self.out).map_err(|_| Declined)
    }

    #[inline(always)]
    fn end(self) -> Written {
        Ok(())
    }
}
