//! Turns a topic's messages into records: their values by format, with their keys and headers.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use indexmap::IndexMap;
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Headers};
use tidemill_engine::Result;
use tidemill_engine::connector::{Framed, Message, Outages};
use tidemill_engine::limits::Caps;
use tidemill_engine::time::Timestamp;

use super::avro;
use super::registry::Registry;
use crate::format::{EXCERPT_BYTES, TextFormat, too_long};

/// With neither `text` nor `registry`, values are taken as they are.
#[derive(Clone, Default)]
pub struct Decoding {
    pub text: Option<TextFormat>,
    pub registry: Option<Registry>,
    /// The field that gets the message's headers.
    pub headers: Option<String>,
    pub caps: Caps,
}

#[derive(Default)]
pub struct Decoded {
    pub data: Vec<u8>,
    pub records: Vec<Framed>,
    pub messages: Vec<Message>,
    pub refused: Vec<(usize, String)>,
}

pub struct Decoder {
    decoding: Decoding,
    avro: Option<avro::Reader>,
}

impl Decoder {
    pub fn new(decoding: Decoding, outages: Outages) -> Self {
        let reader = |registry| avro::Reader::new(registry, outages, decoding.caps.record_bytes);
        Self { avro: decoding.registry.clone().map(reader), decoding }
    }

    pub fn add(&self, message: &BorrowedMessage<'_>, decoded: &mut Decoded) -> Result<()> {
        let Decoded { data, records, messages, refused } = decoded;
        let key = message.key().map(|key| self.write_key(key, data)).transpose()?;
        let start = data.len();
        if let Some(value) = message.payload() {
            let written = self.write_value(value, data)?.and_then(|()| self.add_headers(message, start, data));
            let limit = self.decoding.caps.record_bytes;
            if let Some(cause) = written.err().or_else(|| (data.len() - start > limit).then(|| too_long(limit))) {
                data.truncate(start);
                data.extend(&value[..if value.len() > limit { EXCERPT_BYTES } else { value.len() }]);
                refused.push((records.len(), cause));
            }
        }
        records.push(Framed { value: start as u32..data.len() as u32, line: message.offset() as u64 });
        let time = message.timestamp().to_millis().map(Timestamp);
        messages.push(Message { key, time, is_tombstone: message.payload().is_none() });
        Ok(())
    }

    /// A key that is Avro too becomes JSON, or plain text if it is a string.
    fn write_key(&self, key: &[u8], data: &mut Vec<u8>) -> Result<Range<u32>> {
        let (start, mut json) = (data.len(), Vec::new());
        match &self.avro {
            Some(avro) if avro.read(key, &mut json)?.is_ok() => {
                data.extend(serde_json::from_slice::<String>(&json).map_or(json, String::into_bytes));
            }
            _ => data.extend(key),
        }
        Ok(start as u32..data.len() as u32)
    }

    fn write_value(&self, value: &[u8], data: &mut Vec<u8>) -> Result<Result<(), String>> {
        if let Some(avro) = &self.avro {
            return avro.read(value, data);
        }
        if let Some(text) = &self.decoding.text {
            return Ok(text.write(value, data));
        }
        data.extend(value);
        Ok(Ok(()))
    }

    /// The value is at the end of `data`, from `start`. Of two fields with one name, the last counts.
    fn add_headers(&self, message: &BorrowedMessage<'_>, start: usize, data: &mut Vec<u8>) -> Result<(), String> {
        let Some(field) = &self.decoding.headers else { return Ok(()) };
        let [b'{', members @ .., b'}'] = data[start..].trim_ascii() else {
            return Err(format!("it is not a JSON object, so it cannot get the field `{field}` for its `headers`"));
        };
        let is_empty = members.trim_ascii().is_empty();
        let read = || {
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            headers.map(|header| (header.key, header.value.map(String::from_utf8_lossy))).collect::<IndexMap<_, _>>()
        };
        // The library panics on such a name.
        let headers =
            catch_unwind(AssertUnwindSafe(read)).map_err(|_| "the name of one of its headers is not UTF-8")?;
        data.truncate(data.trim_ascii_end().len() - 1);
        let member = serde_json::to_vec(&IndexMap::from([(field, headers)])).expect("headers are plain data");
        data.extend((!is_empty).then_some(b','));
        data.extend(&member[1..]);
        Ok(())
    }
}
