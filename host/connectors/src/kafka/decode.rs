//! Turns a topic's messages into records: their values and keys by format, with their headers.

use tidemill_core::connector::{Framed, Message, Outages};
use tidemill_core::limits::Caps;
use tidemill_core::schema::{Schema, Type};
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};

use super::fetch::Incoming;
use super::headers;
use super::protobuf::MessageType;
use super::registry::{ColumnSubject, Part, Registry, SchemaReader, unframed_json};
use crate::format::{EXCERPT_BYTES, TextFormat, too_long};

/// By default, values and keys are taken as they are.
#[derive(Clone, Default)]
pub struct Decoding {
    pub values: ValueFormat,
    pub keys: KeyFormat,
    /// Set if the key or value format needs a registry.
    pub registry: Option<Registry>,
    /// The field that gets the message's headers.
    pub headers: Option<String>,
    pub caps: Caps,
}

#[derive(Clone, Default)]
pub enum ValueFormat {
    #[default]
    Bytes,
    Json,
    Text(TextFormat),
    /// Each value names its schema in the registry.
    Registered(ColumnSubject),
    /// Each value is this message, with no framing.
    Protobuf(MessageType),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum KeyFormat {
    #[default]
    Bytes,
    /// Four bytes, big-endian, as Java writes them. The key is the number as text.
    Int,
    /// Like `Int`, with eight bytes.
    Long,
    /// Each key names its schema in the registry. The key becomes its JSON, or plain text if it is a string.
    Registered,
    /// The source has a registry but no `key_format`. A key that looks `Registered` stops the job.
    Unstated,
}

impl Decoding {
    pub(super) fn needs_headers(&self) -> bool {
        self.headers.is_some() || self.registry.is_some()
    }

    /// The columns that the values' schema states, if they have one.
    pub(super) fn schema(&self) -> Result<Option<Schema>> {
        let columns = match (&self.values, &self.registry) {
            (ValueFormat::Registered(subject), Some(registry)) => subject.columns(registry)?,
            (ValueFormat::Protobuf(message), _) => message.columns(),
            _ => None,
        };
        Ok(columns.map(|mut columns| {
            if let Some(field) = &self.headers {
                columns.retain(|(name, _)| name != field);
                columns.push((field.clone(), Type::Map(Type::Json.into())));
            }
            Schema { columns, ..Schema::default() }
        }))
    }
}

#[derive(Default)]
pub struct Decoded {
    pub data: Vec<u8>,
    pub records: Vec<Framed>,
    pub messages: Vec<Message>,
    pub refused: Vec<(usize, String)>,
}

/// An error here is a fault in the message itself.
type Written = Result<(), String>;

pub struct Decoder {
    decoding: Decoding,
    place: String,
    schemas: Option<SchemaReader>,
}

impl Decoder {
    pub fn new(decoding: Decoding, place: String, outages: Outages) -> Self {
        let reader = |registry| SchemaReader::new(registry, outages, decoding.caps.record_bytes);
        Self { schemas: decoding.registry.clone().map(reader), decoding, place }
    }

    pub fn needs_registry(&self) -> bool {
        self.schemas.is_some()
    }

    pub fn add(&self, message: &Incoming<'_>, decoded: &mut Decoded) -> Result<()> {
        let Decoded { data, records, messages, refused } = decoded;
        let key_start = data.len();
        let mut written = message.key.map_or(Ok(Ok(())), |key| self.write_key(key, message, data))?;
        let start = data.len();
        let key = message.key.filter(|_| written.is_ok()).map(|_| key_start as u32..start as u32);
        if let (Ok(()), Some(value)) = (&written, message.value) {
            written = self.write_value(value, message, data)?.and_then(|()| self.add_headers(message, start, data));
        }
        let limit = self.decoding.caps.record_bytes;
        if let Some(cause) = written.err().or_else(|| (data.len() - start > limit).then(|| too_long(limit))) {
            let value = message.value.unwrap_or_default();
            data.truncate(start);
            data.extend(&value[..if value.len() > limit { EXCERPT_BYTES } else { value.len() }]);
            refused.push((records.len(), cause));
        }
        records.push(Framed { value: start as u32..data.len() as u32, line: message.offset });
        messages.push(Message { key, time: message.time.map(Timestamp), is_tombstone: message.value.is_none() });
        Ok(())
    }

    fn schemas(&self) -> &SchemaReader {
        self.schemas.as_ref().expect("a format that needs a registry has one")
    }

    fn write_key(&self, key: &[u8], message: &Incoming<'_>, data: &mut Vec<u8>) -> Result<Written> {
        let wrong_length = |bytes| format!("it has {} bytes, not {bytes}; check the source's `key_format`", key.len());
        let text = match self.decoding.keys {
            KeyFormat::Unstated if Part::Key.may_be_framed(key, message) => return Err(self.unstated(message.offset)),
            KeyFormat::Bytes | KeyFormat::Unstated => {
                data.extend(key);
                return Ok(Ok(()));
            }
            KeyFormat::Int => {
                key.try_into().map(|key| i32::from_be_bytes(key).to_string().into()).map_err(|_| wrong_length(4))
            }
            KeyFormat::Long => {
                key.try_into().map(|key| i64::from_be_bytes(key).to_string().into()).map_err(|_| wrong_length(8))
            }
            KeyFormat::Registered => {
                let mut json = Vec::new();
                let read = self.schemas().read(Part::Key, key, message, &mut json)?;
                read.map(|()| serde_json::from_slice::<String>(&json).map_or(json, String::into_bytes))
            }
        };
        Ok(text.map(|text: Vec<u8>| data.extend(text)).map_err(|why| format!("its key cannot be read: {why}")))
    }

    fn unstated(&self, offset: u64) -> Error {
        Error::Refused(format!(
            "{}: the key at offset {offset} could be Avro, or a number or other bytes that begin alike, and a wrong \
             guess would split a key's state. Add `key_format` to the source's `kafka`: \"avro\", \"long\" for Java's \
             Long, or \"bytes\" to take keys as they are",
            self.place
        ))
    }

    fn write_value(&self, value: &[u8], message: &Incoming<'_>, data: &mut Vec<u8>) -> Result<Written> {
        match &self.decoding.values {
            ValueFormat::Registered(_) => return self.schemas().read(Part::Value, value, message, data),
            // No field has the number 0, so no message starts with a zero byte.
            ValueFormat::Protobuf(_) if value.first() == Some(&0) => {
                return Ok(Err(
                    "it starts like the id of a schema; give the source a `registry` in place of `schema`".into()
                ));
            }
            ValueFormat::Protobuf(kind) => return Ok(kind.decode(value, self.decoding.caps.record_bytes, data)),
            ValueFormat::Json if self.schemas.is_some() && Part::Value.may_be_framed(value, message) => {
                return self.schemas().read(Part::Value, value, message, data);
            }
            ValueFormat::Text(text) => return Ok(text.write(value, data)),
            ValueFormat::Json => data.extend(unframed_json(value)),
            ValueFormat::Bytes => data.extend(value),
        }
        Ok(Ok(()))
    }

    /// The value is at the end of `data`, from `start`.
    fn add_headers(&self, message: &Incoming<'_>, start: usize, data: &mut Vec<u8>) -> Written {
        let Some(field) = &self.decoding.headers else { return Ok(()) };
        let mut all = message.headers.clone().ok_or("the name of one of its headers is not UTF-8")?;
        // These headers name the schema of bytes that are now decoded, so a sink must not pass them on.
        let is_schema_header = |name: &str| {
            (name == Part::Value.header() && self.schemas.is_some())
                || (name == Part::Key.header() && self.decoding.keys == KeyFormat::Registered)
        };
        all.retain(|(name, _)| !is_schema_header(name));
        headers::add_field(field, &all, start, data)
    }
}
