//! Leaves out the fields that an operator did not select, as the host may.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Keeps only the fields at `paths`. Anything but a JSON object is returned unchanged.
pub fn cut(json: &[u8], paths: &[impl AsRef<str>]) -> Vec<u8> {
    let Ok(object) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(json) else {
        return json.to_vec();
    };
    let mut members = Vec::new();
    for (name, value) in object {
        let paths = paths.iter().map(AsRef::as_ref);
        let inner = paths.clone().filter_map(|path| path.strip_prefix(&name)?.strip_prefix('.'));
        let inner: Vec<&str> = inner.collect();
        let value = if paths.clone().any(|path| path == name) {
            value.get().as_bytes().to_vec()
        } else if !inner.is_empty() {
            cut(value.get().as_bytes(), &inner)
        } else {
            continue;
        };
        let label = serde_json::Value::from(name).to_string();
        members.push([label.as_bytes(), b":", &value].concat());
    }
    [b"{", &members.join(&b',')[..], b"}"].concat()
}
