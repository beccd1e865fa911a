//! Turns records into the messages that a sink stages, refusing any that its topic would.
//!
//! A staged message is a MessagePack array: time, key, value and headers. Checkpoints hold these.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use tidemill_engine::connector::{Encoder, Outgoing};

use super::avro;
use super::registry::Registry;

/// What a batch of one message takes beside its key, value and headers, with room to spare.
const OVERHEAD_BYTES: usize = 128;
const HEADER_OVERHEAD_BYTES: usize = 10;

#[derive(Clone, Default)]
pub struct Encoding {
    /// The field that is taken out of each value and written as headers.
    pub headers: Option<String>,
    /// For Avro: the registry, the subject, and a schema to register, if the latest is not to be used.
    pub avro: Option<(Registry, String, Option<String>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Staged<'a> {
    pub time: i64,
    #[serde(borrow, serialize_with = "as_binary")]
    pub key: Option<&'a [u8]>,
    #[serde(borrow, serialize_with = "as_binary")]
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(String, Option<String>)>,
}

fn as_binary<S: Serializer>(bytes: &Option<&[u8]>, to: S) -> Result<S::Ok, S::Error> {
    match bytes {
        Some(bytes) => to.serialize_bytes(bytes),
        None => to.serialize_none(),
    }
}

/// The messages in some staged bytes, up to the first that cannot be read.
pub fn unstage(bytes: &[u8]) -> impl Iterator<Item = Result<Staged<'_>, rmp_serde::decode::Error>> {
    use rmp_serde::decode::Error::InvalidMarkerRead;
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    // Staged bytes have passed their checksum, so only their end has no marker to read.
    std::iter::from_fn(move || {
        Some(Staged::deserialize(&mut reader)).filter(|read| !matches!(read, Err(InvalidMarkerRead(_))))
    })
}

pub struct Stager {
    pub headers: Option<String>,
    pub avro: Option<avro::Writer>,
    pub rules: Rules,
    /// The wall clock as it was last read.
    pub now: AtomicI64,
}

impl Stager {
    /// Most topics limit only how far ahead a time may be, and for that an old reading will do.
    fn is_near_enough(&self, time: i64) -> bool {
        let limits = &self.rules.millis_from_now;
        let fits = |now: i64| limits.contains(&time.saturating_sub(now));
        (*limits.start() == -i64::MAX && fits(self.now.load(Relaxed))) || {
            let now = jiff::Timestamp::now().as_millisecond();
            self.now.store(now, Relaxed);
            fits(now)
        }
    }
}

/// What a topic takes.
pub struct Rules {
    pub message_bytes_max: usize,
    pub needs_key: bool,
    pub millis_from_now: RangeInclusive<i64>,
}

impl Encoder for Stager {
    fn encode(&self, record: Outgoing<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let (mut value, mut headers) = (record.value.map(Cow::Borrowed), Vec::new());
        if let (Some(field), Some(json)) = (&self.headers, &mut value) {
            headers = take_headers(field, json)?;
        }
        if let (Some(avro), Some(json)) = (&self.avro, &mut value) {
            *json = avro.write(json)?.into();
        }
        if self.rules.needs_key && record.key.is_none() {
            return Err("it has no key, and the topic is compacted; pass it through an operator with a `key`".into());
        }
        if !self.is_near_enough(record.time.0) {
            return Err(format!(
                "its time, {}, is further from now than the topic allows; raise the topic's \
                 `message.timestamp.after.max.ms` or `message.timestamp.before.max.ms`",
                record.time
            ));
        }
        let header_bytes = headers
            .iter()
            .map(|(name, text)| name.len() + text.as_ref().map_or(0, String::len) + HEADER_OVERHEAD_BYTES);
        let bytes =
            [record.key, value.as_deref()].iter().flatten().map(|part| part.len()).chain(header_bytes).sum::<usize>();
        if bytes + OVERHEAD_BYTES > self.rules.message_bytes_max {
            return Err(format!(
                "it has {bytes} bytes, and the limit is {}; raise the topic's `max.message.bytes`, and \
                 `message.max.bytes` if `properties` has it",
                self.rules.message_bytes_max.saturating_sub(OVERHEAD_BYTES)
            ));
        }
        let staged = Staged { time: record.time.0, key: record.key, value: value.as_deref(), headers };
        rmp_serde::encode::write(out, &staged).map_err(|error| error.to_string())
    }
}

fn take_headers(field: &str, json: &mut Cow<'_, [u8]>) -> Result<Vec<(String, Option<String>)>, String> {
    let Ok(mut members) = serde_json::from_slice::<IndexMap<String, &RawValue>>(json) else { return Ok(Vec::new()) };
    let Some(headers) = members.shift_remove(field) else { return Ok(Vec::new()) };
    let headers: Option<IndexMap<String, &RawValue>> = serde_json::from_str(headers.get())
        .map_err(|_| format!("its field `{field}` is for `headers`, so it must be an object"))?;
    let text = |value: &RawValue| serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().into()));
    let headers = headers.into_iter().flatten().map(|(name, value)| (name, text(value))).collect();
    *json = serde_json::to_vec(&members).expect("it was JSON").into();
    Ok(headers)
}
