//! A log of a job's savepoints and swaps. It is a file in the job's folder, to which any command can append.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tidemill_runtime::job::Upgraded;

pub const JOURNAL: &str = "journal.jsonl";
const READ_BYTES_MAX: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// Epoch milliseconds.
    pub at: i64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Event {
    Savepoint {
        place: String,
        bytes: u64,
    },
    /// An upgrade by `swap`, or by `run` with a changed pipeline.
    Swap(Upgraded),
    RefusedSwap {
        cause: String,
    },
}

/// Appends an event. The journal is only informative, so a failure is ignored.
pub fn add(home: &Path, event: Event) {
    let line =
        serde_json::to_string(&Entry { at: jiff::Timestamp::now().as_millisecond(), event }).expect("it is plain data");
    drop(
        File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(home.join(JOURNAL))
            .and_then(|mut file| file.write_all(format!("{line}\n").as_bytes())),
    );
}

/// The latest entries, newest first.
pub fn recent(home: &Path) -> Vec<Entry> {
    let mut tail = Vec::new();
    let read = |mut file: File| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(READ_BYTES_MAX)))?;
        file.read_to_end(&mut tail)
    };
    drop(File::open(home.join(JOURNAL)).and_then(read));
    tail.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).take(50).collect()
}
