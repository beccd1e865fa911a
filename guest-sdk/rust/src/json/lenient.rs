//! Reads a number or a boolean from text wherever a type asks for one, since CSV cells are text.

use std::fmt;

use serde::de::{self, DeserializeSeed, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Number;
use crate::number::{AS_WRITTEN, comma_advice};

/// Wraps a deserializer, and in turn each visitor, seed and accessor that leads to a nested value.
pub(super) struct Lenient<T>(pub T);

/// Visits a scalar, first parsing it as the wanted kind if it is text.
struct FromText<V>(V, Wanted);

enum Wanted {
    Boolean,
    Number,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for FromText<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<V::Value, E> {
        self.0.visit_bool(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<V::Value, E> {
        self.0.visit_i64(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<V::Value, E> {
        self.0.visit_u64(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<V::Value, E> {
        self.0.visit_f64(value)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<V::Value, E> {
        let Self(visitor, wanted) = self;
        let is = |word| text.trim().eq_ignore_ascii_case(word);
        match wanted {
            Wanted::Boolean if is("true") || is("1") => visitor.visit_bool(true),
            Wanted::Boolean if is("false") || is("0") => visitor.visit_bool(false),
            Wanted::Boolean => Err(E::invalid_value(Unexpected::Str(text), &visitor)),
            Wanted::Number => match text.parse() {
                Ok(Number::Whole(whole)) => match (whole.try_into(), whole.try_into()) {
                    (Ok(unsigned), _) => visitor.visit_u64(unsigned),
                    (_, Ok(signed)) => visitor.visit_i64(signed),
                    _ => visitor.visit_f64(whole as f64),
                },
                Ok(fraction) => visitor.visit_f64(fraction.to_f64()),
                Err(_) => {
                    let expected = format!("{}{}", &visitor as &dyn de::Expected, comma_advice(text));
                    Err(E::invalid_value(Unexpected::Str(text), &expected.as_str()))
                }
            },
        }
    }
}

macro_rules! from_text {
    ($wanted:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.deserialize_any(FromText(visitor, Wanted::$wanted))
        }
    )*};
}

/// `deserialize_any` would round these to a float, so they are parsed from the JSON's own text.
macro_rules! wide {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            let json = <&RawValue>::deserialize(self.0)?.get();
            match json.trim_matches('"').trim().parse() {
                Ok(value) => visitor.$visit(value),
                Err(_) => Err(de::Error::invalid_value(Unexpected::Other(json), &visitor)),
            }
        }
    )*};
}

macro_rules! unchanged {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.0.$method(visitor)
        }
    )*};
}

macro_rules! nested {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(
            self,
            $($argument: $type,)*
            visitor: V,
        ) -> Result<V::Value, D::Error> {
            self.0.$method($($argument,)* Lenient(visitor))
        }
    )*};
}

type Name = &'static str;
type Names = &'static [&'static str];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Lenient<D> {
    type Error = D::Error;

    from_text!(Boolean: deserialize_bool);
    from_text!(Number: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    from_text!(Number: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    from_text!(Number: deserialize_f32 deserialize_f64);
    wide!(deserialize_i128 visit_i128 deserialize_u128 visit_u128);

    unchanged! {
        deserialize_any deserialize_char deserialize_str deserialize_string deserialize_bytes
        deserialize_byte_buf deserialize_unit deserialize_identifier deserialize_ignored_any
    }

    nested! {
        deserialize_option()
        deserialize_seq()
        deserialize_map()
        deserialize_unit_struct(name: Name)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: Name, length: usize)
        deserialize_struct(name: Name, fields: Names)
        deserialize_enum(name: Name, variants: Names)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: Name, visitor: V) -> Result<V::Value, D::Error> {
        if name != AS_WRITTEN {
            return self.0.deserialize_newtype_struct(name, Lenient(visitor));
        }
        let json = <&RawValue>::deserialize(self.0)?;
        match json.get().as_bytes() {
            [b'-' | b'0'..=b'9', ..] => visitor.visit_str(json.get()),
            _ => json.deserialize_any(visitor).map_err(|error| de::Error::custom(super::describe(error))),
        }
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Lenient<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    fn visit_unit<E: de::Error>(self) -> Result<V::Value, E> {
        self.0.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Lenient(inner))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(Lenient(inner))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Lenient(access))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Lenient(access))
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(Lenient(access))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Lenient<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Lenient(inner))
    }
}

impl<'de, A: de::SeqAccess<'de>> de::SeqAccess<'de> for Lenient<A> {
    type Error = A::Error;

    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        self.0.next_element_seed(Lenient(seed))
    }
}

impl<'de, A: de::MapAccess<'de>> de::MapAccess<'de> for Lenient<A> {
    type Error = A::Error;

    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        self.0.next_key_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(Lenient(seed))
    }
}

impl<'de, A: de::EnumAccess<'de>> de::EnumAccess<'de> for Lenient<A> {
    type Error = A::Error;
    type Variant = Lenient<A::Variant>;

    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        let (name, variant) = self.0.variant_seed(seed)?;
        Ok((name, Lenient(variant)))
    }
}

impl<'de, A: de::VariantAccess<'de>> de::VariantAccess<'de> for Lenient<A> {
    type Error = A::Error;

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Lenient(seed))
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, A::Error> {
        self.0.tuple_variant(length, Lenient(visitor))
    }

    fn struct_variant<V: Visitor<'de>>(self, names: Names, visitor: V) -> Result<V::Value, A::Error> {
        self.0.struct_variant(names, Lenient(visitor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Raw, Result, Timestamp};

    #[derive(Debug, PartialEq, Deserialize)]
    enum Size {
        Litres(f64),
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Row {
        zip: String,
        paid: bool,
        at: Timestamp,
        counts: Vec<Option<u8>>,
        size: Size,
        wide: u128,
        extra: Raw,
    }

    const ROW: &str = r#"{"zip":"01234","paid":"TRUE","at":"-5","counts":["7",null,8],
        "size":{"Litres":"2"},"wide":18446744073709551617,"extra":{"a": "1"}}"#;

    fn parse(json: &str) -> Result<Row> {
        Raw::from(json.to_owned()).parse()
    }

    #[test]
    fn text_is_converted_only_where_the_type_asks() {
        let row = Row {
            zip: "01234".into(),
            paid: true,
            at: Timestamp::from_millis(-5),
            counts: vec![Some(7), None, Some(8)],
            size: Size::Litres(2.0),
            wide: (1 << 64) + 1,
            extra: r#"{"a": "1"}"#.to_owned().into(),
        };
        assert_eq!(parse(ROW).unwrap(), row);
    }

    #[test]
    fn errors_name_the_field_and_the_cause() {
        let error = |from, to| parse(&ROW.replace(from, to)).unwrap_err().to_string();
        assert_eq!(error(r#""7""#, r#""many""#), r#"field `counts[0]`: invalid value: string "many", expected u8"#);
        assert_eq!(error(r#""7""#, r#""300""#), "field `counts[0]`: invalid value: integer `300`, expected u8");
        assert_eq!(error("paid", "due"), "missing field `paid`");
        assert!(error("}}", "}").starts_with("not valid JSON"));
    }
}
