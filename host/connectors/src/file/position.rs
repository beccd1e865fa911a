//! What a checkpoint keeps of one file.

use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_core::connector::Position;
use tidemill_core::time::Timestamp;

use super::stamp::Stamp;
use crate::format::StreamPosition;

const VERSION: u32 = 2;
/// Separates a path from a number in a partition's name. No listed path contains it.
const MARK: &str = "//";

/// What came after the position when the file was last checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rest {
    #[default]
    Unread,
    /// No record. But the file is compressed or is a JSON array, and may yet prove to be cut short.
    Unsure,
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    pub stream: StreamPosition,
    pub rest: Rest,
    /// While the file has this stamp, it is known to have the bytes that were read.
    pub stamp: Stamp,
    /// The path that decides the file's format, and that its rotations are named after. `None` if that is the path in
    /// the partition's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The file's present path, if that is not its origin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A path that the file left other than by rotation. The next file there may be a new version of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vacated: Option<String>,
    /// For a followed file: a time at which it had not yet been rotated, in nanoseconds since the epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followed_at: Option<i64>,
    /// A length and when the file first reached it. Set if the file has since been rewritten to the same length.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grown_to: Option<(u64, Timestamp)>,
}

impl FilePosition {
    pub fn read(position: &Position, partition: &str) -> Result<Self> {
        if position.version() > 1 {
            return position.read(VERSION, partition);
        }
        let (stream, line, fingerprint) = StreamPosition::from_version_1(position, partition)?;
        if stream.offset > 0 {
            return Ok(Self { stream, followed_at: partition.contains(MARK).then_some(0), ..Self::default() });
        }
        // For a followed file with no record read, version 1 stored a time in `line` and part of the inode in
        // `fingerprint`.
        let stamp = Stamp { inode: fingerprint.into(), ..Stamp::default() };
        Ok(Self { stamp, followed_at: Some(line as i64), rest: Rest::Nothing, ..Self::default() })
    }

    pub fn write(&self) -> Position {
        Position::new(VERSION, self, self.stream.offset)
    }
}

/// The first partition at a path is named by that path, and a later one by the path and a rising number.
pub fn partition_name(path: &str, number: u64) -> String {
    if number == 0 { path.into() } else { format!("{path}{MARK}{number}") }
}

/// The reverse of `partition_name`.
pub fn name_parts(partition: &str) -> (u64, &str) {
    partition.rsplit_once(MARK).map_or((0, partition), |(path, number)| (number.parse().unwrap_or(0), path))
}
