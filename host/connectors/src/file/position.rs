//! What a checkpoint keeps of one file.

use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_core::connector::Position;
use tidemill_core::time::Timestamp;

use super::stamp::Stamp;
use crate::format::StreamPosition;

const VERSION: u32 = 2;
/// No path that is listed has this in it.
const MARK: &str = "//";

/// What followed the position when the file was last looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rest {
    #[default]
    Unread,
    /// No record, but it is compressed or an array and may yet prove to be cut short.
    Unsure,
    Nothing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FilePosition {
    pub stream: StreamPosition,
    pub rest: Rest,
    /// With this stamp the file is known to hold what was read.
    pub stamp: Stamp,
    /// The name that gives its format, and that its rotations are named after, if the partition's is not that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// Where it is now, if not at its origin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A path that it was seen to leave other than by a rotation, so that the next file there may be a version of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vacated: Option<String>,
    /// For a followed file: a time by which it had not been rotated, in nanoseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub followed_at: Option<i64>,
    /// A length and when the file reached it, if the same bytes have since been written again.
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
        // A followed file that had given no record had the time and a part of its inode there.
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
