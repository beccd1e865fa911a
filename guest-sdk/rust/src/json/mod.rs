//! Reads records and config from JSON, with errors that name the field.

mod fields;
mod lenient;
mod raw;
mod scan;
mod select;

use std::any::Any;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

pub use fields::{Field, Fields, Found};
use lenient::Lenient;
pub use raw::{Raw, Selected};
pub(crate) use select::selection;

use crate::{Error, Result};

pub(crate) fn read_config<T: DeserializeOwned>(json: &str) -> Result<T> {
    read(json).map_err(|(path, error)| match path {
        Some(path) => error.at(format_args!("config key `{path}`")),
        None => error.at("config"),
    })
}

#[inline]
pub(crate) fn read_input<T: DeserializeOwned + 'static>(raw: Raw) -> Result<T> {
    // These three types accept any bytes without parsing. The downcasts are resolved at compile time.
    let mut input = None::<T>;
    let slot: &mut dyn Any = &mut input;
    if let Some(slot) = slot.downcast_mut() {
        *slot = Some(raw);
    } else if let Some(slot) = slot.downcast_mut() {
        *slot = Some(Selected(raw));
    } else if let Some(slot) = slot.downcast_mut() {
        *slot = Some(IgnoredAny);
    } else {
        return raw.parse();
    }
    Ok(input.expect("one of the casts filled it"))
}

/// Parses `json`. On failure, returns the path of the offending field with the error.
#[inline]
fn read<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, (Option<String>, Error)> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    T::deserialize(Lenient(&mut deserializer))
        .and_then(|value| deserializer.end().map(|()| value))
        .map_err(|error| (locate::<T>(json), describe(error)))
}

/// Reads again, this time tracking the path, which costs too much to do for every record.
#[cold]
fn locate<'a, T: Deserialize<'a>>(json: &'a str) -> Option<String> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let error = serde_path_to_error::deserialize::<_, T>(Lenient(&mut deserializer)).err()?;
    let named = error.inner().is_data() && error.path().iter().len() > 0;
    named.then(|| error.path().to_string())
}

#[cold]
fn describe(error: serde_json::Error) -> Error {
    if !error.is_data() {
        return Error::new(error).at("not valid JSON");
    }
    // Drop the line and column. They refer to the host's projection of the record, so they would mislead.
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    Error::new(message.strip_suffix(&position).unwrap_or(&message))
}
