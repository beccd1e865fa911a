//! Records that are not parsed before the handler sees them.

use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

use crate::item::Shared;
use crate::{Error, Result};

/// A record's value, whole and unparsed. Cloning it copies nothing.
///
/// As an operator's `Input` it may hold any bytes. Inside an output it is embedded as the JSON that
/// it holds, and in state it is stored as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Raw(pub(crate) Shared);

impl Raw {
    /// Reads the JSON as `T`, as for an operator's `Input`. `T` may borrow from the record.
    #[inline]
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        crate::codec::read_json(self.as_ref()).map_or_else(|| self.parse_fully(), Ok)
    }

    #[inline(never)]
    fn parse_fully<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        super::read(self.text()?).map_err(|(path, error)| match path {
            Some(path) => error.at(format_args!("field `{path}`")),
            None => error,
        })
    }

    /// The value as text, if it is UTF-8.
    #[inline]
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.as_ref()).map_err(|error| Error::new(error).at("not valid JSON"))
    }
}

impl AsRef<[u8]> for Raw {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl From<Vec<u8>> for Raw {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<String> for Raw {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl Serialize for Raw {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return self.0.store(serializer);
        }
        let json: &RawValue = serde_json::from_slice(self.as_ref()).map_err(ser::Error::custom)?;
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Shared::load(deserializer).map(Self);
        }
        let json: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        Ok(String::from(json).into())
    }
}

/// The `Input` of an operator that reads only the paths it gave to
/// [`Setup::field`](crate::Setup::field) or [`Setup::fields`](crate::Setup::fields). The host may
/// leave every other field out, which is much faster than [`Raw`].
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Selected(pub(crate) Raw);

impl Deref for Selected {
    type Target = Raw;

    fn deref(&self) -> &Raw {
        &self.0
    }
}
