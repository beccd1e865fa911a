//! Dead letters: what failed, where it came from, why, and what a replay needs to give it back.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::{LetterId, Origin};
use crate::error::excerpt;
use crate::json;
use crate::limits::{Caps, FAULT_BYTES_MAX};
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Source(String),
    Operator(String),
    Sink(String),
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(name) => write!(f, "source `{name}`"),
            Self::Operator(name) => write!(f, "operator `{name}`"),
            Self::Sink(name) => write!(f, "sink `{name}`"),
        }
    }
}

/// What a dead letter's `record` stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LetterKind {
    /// A whole record. If `record` is a string, its text is the record.
    #[default]
    Record,
    /// A whole record that is itself a JSON string.
    Quoted,
    Tombstone,
    Timer,
    /// Input that its source could not turn into a record, or the start of a long record.
    Unread,
    /// Something that an operator made of a record, such as a row within a query.
    Derived,
}

/// What a replay needs besides the record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplayInfo {
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<LetterId>,
    #[serde(skip_serializing_if = "is_default")]
    pub kind: LetterKind,
    #[serde(skip_serializing_if = "is_default")]
    pub late: bool,
    /// The operator's input, and how many earlier inputs have that name too.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub input_repeat: usize,
    /// The record's own key, or a timer's key.
    #[serde(skip_serializing_if = "is_default")]
    key: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    key_escaped: Option<String>,
    /// The record's event time. A time from the wall clock is left out, so that dead letters are repeatable.
    #[serde(skip_serializing_if = "is_default")]
    pub time: Option<Timestamp>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct DeadLetter {
    #[serde(serialize_with = "Origin::serialize_plainly")]
    pub origin: Origin,
    #[serde(flatten)]
    pub stage: Stage,
    pub error: String,
    /// The record itself if it is JSON, and otherwise its text as a JSON string.
    record: Option<Box<RawValue>>,
    /// The exact bytes, escaped, if the record is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    record_escaped: Option<String>,
    pub replay: ReplayInfo,
}

/// A dead letter as it is read back. `RawValue` does not work beside a flattened field.
#[derive(Deserialize)]
#[serde(expecting = "a dead letter")]
struct Written {
    #[serde(deserialize_with = "Origin::deserialize_plainly")]
    origin: Origin,
    source: Option<String>,
    operator: Option<String>,
    sink: Option<String>,
    error: Option<String>,
    record: Option<Box<RawValue>>,
    record_escaped: Option<String>,
    replay: Option<ReplayInfo>,
}

impl TryFrom<Written> for DeadLetter {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let Written { origin, source, operator, sink, error, record, record_escaped, replay } = written;
        let stage = match (source, operator, sink) {
            (Some(name), None, None) => Stage::Source(name),
            (None, Some(name), None) => Stage::Operator(name),
            (None, None, Some(name)) => Stage::Sink(name),
            _ => return Err("it needs exactly one of `source`, `operator` and `sink`"),
        };
        let record = record.and_then(|record| on_one_line(record.get().as_bytes()));
        let error = error.unwrap_or_default();
        Ok(Self { origin, stage, error, record, record_escaped, replay: replay.unwrap_or_default() })
    }
}

fn on_one_line(json: &[u8]) -> Option<Box<RawValue>> {
    let mut json = json.to_vec();
    json::flatten(&mut json);
    serde_json::from_slice(&json).ok()
}

/// `None` for UTF-8, which needs no escapes.
fn escaped(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).is_err().then(|| bytes.escape_ascii().to_string())
}

/// The reverse of `escape_ascii`.
fn unescaped(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut rest = text.bytes();
    while let Some(byte) = rest.next() {
        bytes.push(match if byte == b'\\' { Some(rest.next()?) } else { None } {
            None => byte,
            Some(b'x') => hex::decode([rest.next()?, rest.next()?]).ok()?[0],
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(other) => other,
        });
    }
    Some(bytes)
}

impl DeadLetter {
    pub fn new(origin: Origin, stage: Stage, error: &str, record: Option<&[u8]>) -> Self {
        let is_json = record.is_some_and(|bytes| json::is_json(bytes, &mut Default::default(), Caps::USUAL.nesting));
        let as_json = |bytes: &[u8]| match is_json {
            true => on_one_line(bytes),
            false => serde_json::value::to_raw_value(&String::from_utf8_lossy(bytes)).ok(),
        };
        let kind = match record {
            None => LetterKind::Tombstone,
            Some(bytes) if is_json && bytes.trim_ascii_start().starts_with(b"\"") => LetterKind::Quoted,
            Some(_) => LetterKind::Record,
        };
        Self {
            origin,
            stage,
            error: excerpt(error.as_bytes(), FAULT_BYTES_MAX),
            record: record.and_then(as_json),
            record_escaped: record.and_then(escaped),
            replay: ReplayInfo { kind, ..ReplayInfo::default() },
        }
    }

    /// Adds the record's own key and its time.
    #[must_use]
    pub fn with_key_and_time(mut self, key: Option<&[u8]>, time: Timestamp) -> Self {
        self.replay.key = key.and_then(|key| str::from_utf8(key).ok()).map(String::from);
        self.replay.key_escaped = key.and_then(escaped);
        self.replay.time = Some(time).filter(|time| !time.is_none());
        self
    }

    #[must_use]
    pub fn of_kind(mut self, kind: LetterKind) -> Self {
        self.replay.kind = kind;
        self
    }

    /// The record's own key, or the timer's key.
    pub fn key(&self) -> Option<Cow<'_, [u8]>> {
        let ReplayInfo { key, key_escaped, .. } = &self.replay;
        key.as_ref().map(|key| key.as_bytes().into()).or_else(|| Some(unescaped(key_escaped.as_ref()?)?.into()))
    }

    /// The bytes of the record, as they were or as someone has corrected them. `None` for a tombstone or a timer.
    pub fn value(&self) -> Option<Cow<'_, [u8]>> {
        let Some(record) = self.record() else {
            return matches!(self.replay.kind, LetterKind::Record).then_some(b"null"[..].into());
        };
        let text = serde_json::from_str::<String>(record).ok().filter(|_| self.replay.kind != LetterKind::Quoted);
        let Some(text) = text else { return Some(record.as_bytes().into()) };
        // The exact bytes count only while the text beside them is unchanged.
        let exact = self.record_escaped.as_deref().and_then(unescaped);
        Some(exact.filter(|exact| String::from_utf8_lossy(exact) == text).unwrap_or(text.into_bytes()).into())
    }

    /// The record as JSON. A record that was not JSON is given as a JSON string.
    pub fn record(&self) -> Option<&str> {
        self.record.as_deref().map(RawValue::get)
    }

    /// The approximate memory use, in bytes.
    pub fn bytes(&self) -> usize {
        let record = self.record.as_ref().map_or(0, |record| record.get().len());
        let texts = [&self.record_escaped, &self.replay.key, &self.replay.key_escaped].into_iter().flatten();
        size_of::<Self>() + self.error.len() + record + texts.map(String::len).sum::<usize>()
    }

    /// A summary with each part truncated, for the list of recent dead letters.
    pub fn glimpse(&self, at: Timestamp) -> serde_json::Value {
        const SHOWN_BYTES: usize = 2 << 10;
        let [origin, error] = [&self.origin.to_string(), &self.error].map(|text| excerpt(text.as_bytes(), SHOWN_BYTES));
        let record = self.record.as_ref().map(|record| excerpt(record.get().as_bytes(), SHOWN_BYTES));
        json!({ "at": at, "origin": origin, "stage": self.stage.to_string(), "error": error, "record": record })
    }

    /// A copy with the record and error truncated, for a sink that rejects the full dead letter as too large.
    pub fn shortened(&self) -> Self {
        const KEPT_BYTES: usize = 256;
        let record = self.record.as_ref().map(|record| excerpt(record.get().as_bytes(), KEPT_BYTES));
        let error = format!("{}; only the start of the record fits here", excerpt(self.error.as_bytes(), KEPT_BYTES));
        let kind = if self.replay.kind == LetterKind::Derived { LetterKind::Derived } else { LetterKind::Unread };
        let is_short = |key: &String| key.len() <= KEPT_BYTES;
        let key = self.replay.key.clone().filter(is_short);
        let key_escaped = self.replay.key_escaped.clone().filter(is_short);
        Self {
            replay: ReplayInfo { kind, key, key_escaped, ..self.replay.clone() },
            ..Self::new(self.origin.clone(), self.stage.clone(), &error, record.as_ref().map(String::as_bytes))
        }
    }
}

impl fmt::Display for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.origin, self.error)?;
        match &self.record {
            Some(record) => write!(f, "\n  record: {}", excerpt(record.get().as_bytes(), 300)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn letter(record: Option<&[u8]>) -> DeadLetter {
        DeadLetter::new(Origin::Change { table: "t".into(), lsn: 7 << 32 | 9 }, Stage::Sink("out".into()), "no", record)
    }

    #[test]
    fn any_record_and_key_come_back_as_the_same_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces: [&[u8]; 12] =
            [b"\"", b"\\", b"x", b"1", b"null", b"{}", b"\xe9", b"\t", b"'", b"\0", b"n", b"\xc3\xa9"];
        let mut bytes = || {
            (random.u8(..10) > 0).then(|| {
                (0..random.usize(..5)).flat_map(|_| random.choice(pieces).unwrap()).copied().collect::<Vec<u8>>()
            })
        };
        for _ in 0..5000 {
            let [record, key] = [bytes(), bytes()];
            let written = letter(record.as_deref()).with_key_and_time(key.as_deref(), Timestamp(5));
            let read: DeadLetter = serde_json::from_str(&serde_json::to_string(&written).unwrap()).unwrap();
            // JSON loses the white space around it.
            let is_json = |bytes: &&[u8]| json::is_json(*bytes, &mut Default::default(), 8);
            let expected = record.as_deref().filter(is_json).map(<[u8]>::trim_ascii).or(record.as_deref());
            assert_eq!(read.value().as_deref(), expected, "{written:?}");
            assert_eq!(read.key().as_deref(), key.as_deref());
            assert_eq!(
                (read.origin, read.stage, read.replay.time),
                (written.origin, written.stage, Some(Timestamp(5)))
            );
        }
    }

    #[test]
    fn a_corrected_record_takes_the_place_of_the_exact_bytes() {
        let mut written = serde_json::to_value(letter(Some(b"{\"name\":\"Zo\xeb\"}"))).unwrap();
        for (correction, expected) in [(json!("{\"a\":1}"), "{\"a\":1}"), (json!({ "a": 2 }), "{\"a\":2}")] {
            written["record"] = correction;
            let read: DeadLetter = serde_json::from_str(&written.to_string()).unwrap();
            assert_eq!(read.value().as_deref(), Some(expected.as_bytes()));
        }
    }
}
