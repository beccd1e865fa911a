//! Works out which fields an operator's `Input` reads, so that the host can leave out the rest.

use std::any::TypeId;

use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::Selected;

/// The fields to select for `T`, or none if it needs whole records.
pub(crate) fn selection<T: DeserializeOwned + 'static>(paths: Vec<String>) -> Option<Vec<String>> {
    if TypeId::of::<T>() == TypeId::of::<Selected>() {
        return Some(paths);
    }
    if TypeId::of::<T>() == TypeId::of::<IgnoredAny>() {
        return Some(Vec::new());
    }
    let mut survey = Survey::default();
    // The survey always ends in an error, since it has no values to supply.
    let _ = T::deserialize(&mut survey);
    let names = survey.names.filter(|_| survey.skips_unknown)?;
    Some(names.iter().map(|&name| name.to_owned()).collect())
}

/// A deserializer that poses as a record with one unknown field. If a struct ignores that field, it is safe to send the
/// struct only the fields that it names.
///
/// serde lists aliases among a struct's names. With `flatten` it asks for a map and lists none,
/// and with `deny_unknown_fields` it refuses the field before asking to skip its value.
#[derive(Default)]
struct Survey {
    names: Option<&'static [&'static str]>,
    skips_unknown: bool,
}

fn stop<T>() -> Result<T, Error> {
    Err(de::Error::custom("the survey is over"))
}

impl<'de> Deserializer<'de> for &mut Survey {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        stop()
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.names.is_some() {
            return stop();
        }
        self.names = Some(names);
        visitor.visit_map(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        self.skips_unknown = true;
        stop()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier
    }
}

impl<'de> de::MapAccess<'de> for &mut Survey {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, key: K) -> Result<Option<K::Value>, Error> {
        key.deserialize(StrDeserializer::new("\0unknown")).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, value: V) -> Result<V::Value, Error> {
        value.deserialize(&mut **self).and_then(|_| stop())
    }
}

#[cfg(test)]
#[allow(dead_code)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::Raw;

    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Plain {
        unit_price: u32,
        #[serde(alias = "qty")]
        quantity: Option<u32>,
    }

    #[test]
    fn a_struct_selects_its_names_and_aliases() {
        let mut names = selection::<Plain>(vec![]).unwrap();
        names.sort();
        assert_eq!(names, ["qty", "quantity", "unitPrice"]);
    }

    #[test]
    fn types_that_look_at_other_fields_get_whole_records() {
        #[derive(Deserialize)]
        struct Flattened {
            id: u32,
            #[serde(flatten)]
            rest: Plain,
        }

        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Strict {
            id: u32,
        }

        #[derive(Deserialize)]
        #[serde(tag = "type")]
        enum Tagged {
            Sale(Plain),
        }

        assert_eq!(selection::<Flattened>(vec![]), None);
        assert_eq!(selection::<Strict>(vec![]), None);
        assert_eq!(selection::<Tagged>(vec![]), None);
        assert_eq!(selection::<serde_json::Value>(vec![]), None);
        assert_eq!(selection::<Raw>(vec!["a".into()]), None);
    }
}
