//! Resolves field paths, which are names joined by dots.
//!
//! In an array, a name made of digits is an index from 0. A member's name may itself contain dots; in each object, the
//! shortest name that leads to a value wins.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Returns the JSON of the value at `path`.
pub fn find_path<'a>(json: &'a [u8], path: &str) -> Option<&'a [u8]> {
    let below = |value: &'a RawValue, name_end: usize| match path.get(name_end + 1..) {
        Some(rest) => find_path(value.get().as_bytes(), rest),
        None => Some(value.get().as_bytes()),
    };
    let mut name_ends = path.match_indices('.').map(|(at, _)| at).chain([path.len()]);
    match json.trim_ascii_start().first()? {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
            name_ends.find_map(|end| below(members.get(&path[..end])?, end))
        }
        b'[' => {
            let end = name_ends.next().filter(|&end| path[..end].bytes().all(|byte| byte.is_ascii_digit()))?;
            let elements: Vec<&RawValue> = serde_json::from_slice(json).ok()?;
            below(elements.get(path[..end].parse::<usize>().ok()?)?, end)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reaches_dotted_names_and_elements_at_any_level() {
        for (json, path, expected) in [
            (r#"{"labels":{"app.kubernetes.io/name":"web"}}"#, "labels.app.kubernetes.io/name", Some(r#""web""#)),
            (r#"{"items":[{"sku":1},{"sku":2}]}"#, "items.1.sku", Some("2")),
            (r#"{"a":{"x":1},"a.b":{"c":3}}"#, "a.b.c", Some("3")),
            (r#"{"a.b":1,"a":{"b":2}}"#, "a.b", Some("2")),
            (r#"{"a":{"0":null}}"#, "a.0", Some("null")),
            (r#"[[4]]"#, "0.0", Some("4")),
            (r#"{"items":[1]}"#, "items.1", None),
            (r#"{"items":[1]}"#, "items.+0", None),
            (r#"{"a":1}"#, "a.", None),
        ] {
            assert_eq!(find_path(json.as_bytes(), path), expected.map(str::as_bytes), "{path} of {json}");
        }
    }
}
