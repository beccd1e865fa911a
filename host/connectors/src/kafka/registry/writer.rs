//! Encodes JSON with one schema of a registry: a zero byte, the schema's id, then the value.

use serde::de::IgnoredAny;
use tidemill_core::{Error, Result};

use super::{Codec, Fault, Registry, SchemaKind};

/// Where a sink finds the schema of its keys or its values.
#[derive(Clone)]
pub struct Subject {
    pub registry: Registry,
    pub name: String,
    /// The kind of `schema`. Without `schema`, the subject's latest is used whatever its kind.
    pub kind: SchemaKind,
    /// A schema to register. If `None`, the subject's latest is used.
    pub schema: Option<String>,
}

pub struct SchemaWriter {
    id: u32,
    codec: Codec,
}

impl SchemaWriter {
    pub fn new(Subject { registry, name, kind, schema }: &Subject) -> Result<Self> {
        let refuse = |why: &str| Error::Refused(format!("{}, subject `{name}`: {why}", registry.place()));
        let entry = match schema {
            Some(schema) => registry.register(name, schema, *kind)?,
            None => registry.latest(name)?,
        };
        let entry = entry.ok_or_else(|| {
            refuse(
                "it has no schema; give the sink's `kafka` a `schema` file or another `subject`, or for keys a \
                    `key_schema` or `key_subject`",
            )
        })?;
        let id = entry.id;
        let codec = registry.codec(entry)?.map_err(|(Fault::Missing(why) | Fault::Unusable(why))| refuse(&why))?;
        Ok(Self { id, codec })
    }

    pub fn write(&self, json: &[u8]) -> Result<Vec<u8>, String> {
        let mut message = [&[0], &self.id.to_be_bytes()[..]].concat();
        match &self.codec {
            Codec::Json { .. } => message.extend(json),
            Codec::Avro(schema) => {
                schema
                    .encode(json, &mut message)
                    .map_err(|why| format!("it does not fit Avro schema {}: {why}", self.id))?;
            }
        }
        Ok(message)
    }

    /// A key is JSON, except that a string has no quotes.
    pub fn write_key(&self, key: &[u8]) -> Result<Vec<u8>, String> {
        let quoted = serde_json::to_vec(str::from_utf8(key).map_err(|_| "it is not text")?).expect("it is text");
        let is_json = !key.starts_with(b"\"") && serde_json::from_slice::<IgnoredAny>(key).is_ok();
        match &self.codec {
            Codec::Json { is_string } => self.write(if *is_string || !is_json { &quoted } else { key }),
            Codec::Avro(_) if is_json => self.write(key).or_else(|fault| self.write(&quoted).map_err(|_| fault)),
            Codec::Avro(_) => self.write(&quoted),
        }
    }
}
