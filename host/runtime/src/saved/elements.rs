//! Shows the arrays that a query's parts store as objects with named fields, and turns such objects back into arrays.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serializer;
use serde_json::value::{RawValue, to_raw_value};
use tidemill_core::error::list_names;

/// Returns `None` unless `array` is an array with one element for each of `names`, and the names are distinct.
pub(super) fn to_object(array: &RawValue, names: &[String]) -> Option<Box<RawValue>> {
    let elements: Vec<&RawValue> = serde_json::from_str(array.get()).ok()?;
    if elements.len() != names.len() || BTreeSet::from_iter(names).len() != names.len() {
        return None;
    }
    let mut object = Vec::new();
    serde_json::Serializer::new(&mut object).collect_map(names.iter().zip(elements)).ok()?;
    serde_json::from_slice(&object).ok()
}

/// The reverse of `to_object`. Any value but an object is returned as it is.
pub(super) fn to_array(value: &RawValue, names: &[String]) -> Result<Box<RawValue>, String> {
    let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()) else {
        return Ok(value.to_owned());
    };
    if let Some(unknown) = fields.keys().find(|field| !names.contains(field)) {
        return Err(format!("`value` has the unknown field `{unknown}`; it needs {}", list_names(names)));
    }
    let element = |name| fields.get(name).ok_or_else(|| format!("`value` lacks the field `{name}`"));
    let elements: Vec<_> = names.iter().map(element).collect::<Result<_, _>>()?;
    Ok(to_raw_value(&elements).expect("they are JSON already"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(json: &str) -> Box<RawValue> {
        RawValue::from_string(json.into()).unwrap()
    }

    #[test]
    fn an_array_goes_to_an_object_and_back_with_its_digits() {
        let names = ["sum(\"x\")".to_string(), "n".into()];
        let object = to_object(&raw("[1.50,[18446744073709551615]]"), &names).unwrap();
        assert_eq!(object.get(), r#"{"sum(\"x\")":1.50,"n":[18446744073709551615]}"#);
        assert_eq!(to_array(&object, &names).unwrap().get(), "[1.50,[18446744073709551615]]");
        assert_eq!(to_array(&raw("[1,2]"), &names).unwrap().get(), "[1,2]");
    }

    #[test]
    fn a_value_that_does_not_fit_the_names_is_left_or_refused() {
        let names = ["a".to_string(), "b".into()];
        assert!(to_object(&raw("[1]"), &names).is_none());
        assert!(to_object(&raw("7"), &names).is_none());
        assert!(to_object(&raw("[1,2]"), &["a".into(), "a".into()]).is_none());
        assert!(to_array(&raw(r#"{"a":1}"#), &names).unwrap_err().contains("lacks the field `b`"));
        assert!(to_array(&raw(r#"{"a":1,"b":2,"c":3}"#), &names).unwrap_err().contains("unknown field `c`"));
    }
}
