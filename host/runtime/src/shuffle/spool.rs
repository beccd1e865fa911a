//! Keeps parcels until their turn: in memory up to a limit, and past that on the local disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tidemill_core::error::{At, Result};

/// A file has no name, and goes with the last parcel in it. Each is one lane's, so that none pins another's.
const FILE_BYTES_MAX: u64 = 16 << 20;
/// What a parcel costs in memory beside its bytes. On the disk it counts as more, so that few such are kept.
const OVERHEAD_BYTES: usize = 128;
const DISK_OVERHEAD_BYTES: usize = 4096;

pub(super) struct Spool {
    folder: PathBuf,
    memory_bytes: usize,
    lane_disk_bytes: usize,
    in_memory: usize,
    on_disk: usize,
    lanes: Vec<Spilled>,
}

#[derive(Clone, Default)]
struct Spilled {
    bytes: usize,
    /// With its length.
    file: Option<(Arc<File>, u64)>,
}

pub(super) enum Spooled {
    Memory(Bytes),
    Disk { file: Arc<File>, at: u64, bytes: usize },
}

impl Spool {
    pub fn new(folder: PathBuf, memory_bytes: usize, disk_bytes: usize, lanes: usize) -> Self {
        let lane_disk_bytes = disk_bytes / lanes;
        let lanes = vec![Spilled::default(); lanes];
        Self { folder, memory_bytes, lane_disk_bytes, in_memory: 0, on_disk: 0, lanes }
    }

    /// Whether it has more than would fit in memory.
    pub fn is_full(&self) -> bool {
        self.in_memory + self.on_disk >= self.memory_bytes
    }

    /// `None` if the lane has used up its share. One that has nothing here never has.
    pub fn put(&mut self, lane: usize, bytes: &[u8]) -> Result<Option<Spooled>> {
        if self.in_memory < self.memory_bytes {
            self.in_memory += bytes.len() + OVERHEAD_BYTES;
            return Ok(Some(Spooled::Memory(Bytes::copy_from_slice(bytes))));
        }
        let lane = &mut self.lanes[lane];
        if lane.bytes > self.lane_disk_bytes {
            return Ok(None);
        }
        let (file, at) = match lane.file.take().filter(|(_, length)| *length < FILE_BYTES_MAX) {
            Some(open) => open,
            None => (Arc::new(tempfile::tempfile_in(&self.folder).at(self.folder.display())?), 0),
        };
        file.write_all_at(bytes, at).at(self.folder.display())?;
        lane.file = Some((file.clone(), at + bytes.len() as u64));
        lane.bytes += bytes.len() + DISK_OVERHEAD_BYTES;
        self.on_disk += bytes.len();
        Ok(Some(Spooled::Disk { file, at, bytes: bytes.len() }))
    }

    pub fn take(&mut self, lane: usize, spooled: Spooled) -> Result<Bytes> {
        match spooled {
            Spooled::Memory(bytes) => {
                self.in_memory -= bytes.len() + OVERHEAD_BYTES;
                Ok(bytes)
            }
            Spooled::Disk { file, at, bytes } => {
                let mut read = vec![0; bytes];
                let lane = &mut self.lanes[lane];
                file.read_exact_at(&mut read, at).at(self.folder.display())?;
                lane.bytes -= bytes + DISK_OVERHEAD_BYTES;
                self.on_disk -= bytes;
                lane.file.take_if(|_| lane.bytes == 0);
                Ok(read.into())
            }
        }
    }
}
