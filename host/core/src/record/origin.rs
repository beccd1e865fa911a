//! Where a record came from, as dead letters and held records say it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::json;

use crate::time::Timestamp;

/// The source record or timer that a failed item derives from. It is stored with buffered records.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    Line {
        file: Arc<str>,
        line: u64,
    },
    Timer {
        operator: String,
        timer: String,
        key: String,
        time: Timestamp,
    },
    Offset {
        topic: Arc<str>,
        partition: i32,
        offset: u64,
    },
    /// The output of a checkpoint. Staged output does not say where each record came from.
    Output {
        checkpoint: u64,
    },
    Change {
        table: Arc<str>,
        lsn: u64,
    },
}

/// Spells a place in Postgres's write-ahead log as Postgres does.
pub fn show_lsn(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

fn parse_lsn(text: &str) -> Option<u64> {
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    let (high, low) = text.split_once('/')?;
    Some(half(high)? << 32 | half(low)?)
}

impl Origin {
    /// The form that dead letters show.
    pub(super) fn serialize_plainly<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let fields = match self {
            Self::Line { file, line } => json!({ "file": file, "line": line }),
            Self::Offset { topic, partition, offset } => {
                json!({ "topic": topic, "partition": partition, "offset": offset })
            }
            Self::Output { checkpoint } => json!({ "checkpoint": checkpoint }),
            Self::Change { table, lsn } => json!({ "table": table, "lsn": show_lsn(*lsn) }),
            Self::Timer { operator, timer, key, time } => {
                json!({ "operator": operator, "timer": timer, "key": key, "time": time })
            }
        };
        fields.serialize(to)
    }

    pub(super) fn deserialize_plainly<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "`origin` is not as Tidemill wrote it")]
        enum Plain {
            Line { file: Arc<str>, line: u64 },
            Offset { topic: Arc<str>, partition: i32, offset: u64 },
            Output { checkpoint: u64 },
            Change { table: Arc<str>, lsn: String },
            Timer { operator: String, timer: String, key: String, time: Timestamp },
        }
        Ok(match Plain::deserialize(from)? {
            Plain::Line { file, line } => Self::Line { file, line },
            Plain::Offset { topic, partition, offset } => Self::Offset { topic, partition, offset },
            Plain::Output { checkpoint } => Self::Output { checkpoint },
            Plain::Timer { operator, timer, key, time } => Self::Timer { operator, timer, key, time },
            Plain::Change { table, lsn } => {
                let lsn = parse_lsn(&lsn).ok_or_else(|| de::Error::custom("`lsn` is not as Tidemill wrote it"))?;
                Self::Change { table, lsn }
            }
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(f, "{file}, line {line}"),
            Self::Offset { topic, partition, offset } => write!(f, "{topic}, partition {partition}, offset {offset}"),
            Self::Output { checkpoint } => write!(f, "the output of checkpoint {checkpoint}"),
            Self::Change { table, lsn } => write!(f, "{table}, LSN {}", show_lsn(*lsn)),
            Self::Timer { operator, timer, key, time } => {
                write!(f, "timer `{operator}.{timer}` of key {key:?} at {time}")
            }
        }
    }
}
