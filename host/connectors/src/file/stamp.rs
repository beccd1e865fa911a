//! A file's metadata: enough to tell, without reading the file, that it has not changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tidemill_core::time::Timestamp;

/// An inode and its creation time, which both survive a rename. The device number is left out, because a reboot may
/// change it.
pub type FileId = (u64, i64);

/// Times are nanoseconds since the epoch. A stamp is stored as an array, to keep checkpoints small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Stamp {
    pub inode: u64,
    /// 0 if the file system keeps no creation time.
    pub created: i64,
    pub bytes: u64,
    pub modified: i64,
    /// The inode's change time. Unlike `modified`, no program can set it back.
    pub changed: i64,
}

type Stored = (u64, i64, u64, i64, i64);

impl From<Stored> for Stamp {
    fn from((inode, created, bytes, modified, changed): Stored) -> Self {
        Self { inode, created, bytes, modified, changed }
    }
}

impl From<Stamp> for Stored {
    fn from(stamp: Stamp) -> Self {
        (stamp.inode, stamp.created, stamp.bytes, stamp.modified, stamp.changed)
    }
}

pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

fn since(time: i64) -> Duration {
    Duration::from_nanos(now().saturating_sub(time).max(0).unsigned_abs())
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let nanos = |seconds: i64, nanos| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
        let created = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            inode: file.ino(),
            created: created.unwrap_or_default().as_nanos() as i64,
            bytes: file.len(),
            modified: nanos(file.mtime(), file.mtime_nsec()),
            changed: nanos(file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn id(self) -> FileId {
        (self.inode, self.created)
    }

    /// The time of the last write. `changed` caps it, because `modified` may have been copied from a machine whose
    /// clock is ahead.
    fn written(self) -> i64 {
        self.modified.min(self.changed)
    }

    pub fn written_at(self) -> Timestamp {
        Timestamp(self.written() / 1_000_000)
    }

    /// The time since the last write.
    pub fn quiet_for(self) -> Duration {
        since(self.written())
    }

    /// The time since the last change of any kind, such as a write or a rename.
    pub fn untouched_for(self) -> Duration {
        since(self.changed)
    }
}
