//! A message's headers as a JSON object, and back.
//!
//! A header's value is text if it is UTF-8, and else an array of its bytes. A name that is repeated has an array of its
//! values.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_bytes::ByteBuf;
use serde_json::Value;
use serde_json::value::RawValue;

use super::fetch::Header;

/// The member that lists all header names in order. It is present only if repeats of a name are not adjacent.
const ORDER: &str = "@order";

pub type OwnedHeader = (String, Option<ByteBuf>);

/// Adds the headers as a last member to the object that `data` has from `start` on.
pub fn add_field(field: &str, headers: &[Header<'_>], start: usize, data: &mut Vec<u8>) -> Result<(), String> {
    let [b'{', members @ .., b'}'] = data[start..].trim_ascii() else {
        return Err(format!("it is not a JSON object, so it cannot get the field `{field}` for its `headers`"));
    };
    let is_empty = members.trim_ascii().is_empty();
    let member = serde_json::to_vec(&IndexMap::from([(field, to_object(headers))])).expect("headers are plain data");
    data.truncate(data.trim_ascii_end().len() - 1);
    data.extend((!is_empty).then_some(b','));
    data.extend(&member[1..]);
    Ok(())
}

fn to_object<'a>(headers: &[Header<'a>]) -> IndexMap<&'a str, Value> {
    let mut groups = IndexMap::<_, Vec<Value>>::new();
    for (name, value) in headers {
        let value = value.map(|bytes| str::from_utf8(bytes).map_or_else(|_| Value::from(&bytes[..]), Value::from));
        groups.entry(*name).or_default().push(value.into());
    }
    if headers.chunk_by(|a, b| a.0 == b.0).count() > groups.len() {
        groups.entry(ORDER).or_insert_with(|| headers.iter().map(|(name, _)| Value::from(*name)).collect());
    }
    let member =
        |(name, mut values): (_, Vec<_>)| (name, if values.len() == 1 { values.remove(0) } else { values.into() });
    groups.into_iter().map(member).collect()
}

/// Removes the field from the JSON, if it is there, and returns the headers that it describes.
pub fn take_field(field: &str, json: &mut Cow<'_, [u8]>) -> Result<Vec<OwnedHeader>, String> {
    let Ok(mut members) = serde_json::from_slice::<IndexMap<String, &RawValue>>(json) else { return Ok(Vec::new()) };
    let Some(object) = members.shift_remove(field) else { return Ok(Vec::new()) };
    let object: Option<_> = serde_json::from_str(object.get())
        .map_err(|_| format!("its field `{field}` is for `headers`, so it must be an object"))?;
    let headers = from_object(object.unwrap_or_default());
    *json = serde_json::to_vec(&members).expect("it was JSON").into();
    Ok(headers)
}

fn from_object(mut object: IndexMap<String, &RawValue>) -> Vec<OwnedHeader> {
    let order = object.get(ORDER).and_then(|names| serde_json::from_str::<Vec<String>>(names.get()).ok());
    if order.is_some() {
        object.shift_remove(ORDER);
    }
    let groups = object.into_iter().map(|(name, json)| {
        let values = match (bytes_of(json), serde_json::from_str::<Vec<&RawValue>>(json.get())) {
            (None, Ok(values)) => values,
            _ => vec![json],
        };
        (name, values.into_iter())
    });
    let mut groups: IndexMap<_, _> = groups.collect();
    // An operator may have added or removed headers since the order was noted.
    let ordered =
        order.into_iter().flatten().filter_map(|name| groups.get_mut(&name)?.next().map(|json| (name, value_of(json))));
    let mut headers: Vec<_> = ordered.collect();
    for (name, values) in groups {
        headers.extend(values.map(|json| (name.clone(), value_of(json))));
    }
    headers
}

fn bytes_of(json: &RawValue) -> Option<Vec<u8>> {
    serde_json::from_str::<Vec<u8>>(json.get()).ok().filter(|bytes| !bytes.is_empty())
}

/// Any value but text, bytes or null is written as its JSON.
fn value_of(json: &RawValue) -> Option<ByteBuf> {
    let bytes = match serde_json::from_str::<Option<String>>(json.get()) {
        Ok(text) => text?.into_bytes(),
        Err(_) => bytes_of(json).unwrap_or_else(|| json.get().into()),
    };
    Some(bytes.into())
}
