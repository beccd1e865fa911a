//! Keeps parcels until their turn: in memory up to a limit, and past that on the local disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::{At, Result};

/// A file has no name, and goes with the last parcel in it.
const FILE_BYTES_MAX: u64 = 64 << 20;
/// What a parcel costs beside its bytes.
const OVERHEAD_BYTES: usize = 128;

pub(super) struct Spool {
    folder: PathBuf,
    memory_bytes: usize,
    in_memory: usize,
    on_disk: usize,
    /// With its length.
    file: Option<(Arc<File>, u64)>,
}

pub(super) enum Spooled {
    Memory(Bytes),
    Disk { file: Arc<File>, at: u64, bytes: usize },
}

impl Spool {
    pub fn new(folder: PathBuf, memory_bytes: usize) -> Self {
        Self { folder, memory_bytes, in_memory: 0, on_disk: 0, file: None }
    }

    pub fn is_full(&self) -> bool {
        self.in_memory + self.on_disk >= self.memory_bytes
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<Spooled> {
        if self.in_memory < self.memory_bytes {
            self.in_memory += bytes.len() + OVERHEAD_BYTES;
            return Ok(Spooled::Memory(Bytes::copy_from_slice(bytes)));
        }
        let (file, at) = match self.file.take().filter(|(_, length)| *length < FILE_BYTES_MAX) {
            Some(open) => open,
            None => (Arc::new(tempfile::tempfile_in(&self.folder).at(self.folder.display())?), 0),
        };
        file.write_all_at(bytes, at).at(self.folder.display())?;
        (self.file, self.on_disk) = (Some((file.clone(), at + bytes.len() as u64)), self.on_disk + bytes.len());
        Ok(Spooled::Disk { file, at, bytes: bytes.len() })
    }

    pub fn take(&mut self, spooled: Spooled) -> Result<Bytes> {
        match spooled {
            Spooled::Memory(bytes) => {
                self.in_memory -= bytes.len() + OVERHEAD_BYTES;
                Ok(bytes)
            }
            Spooled::Disk { file, at, bytes } => {
                let mut read = vec![0; bytes];
                file.read_exact_at(&mut read, at).at(self.folder.display())?;
                self.on_disk -= bytes;
                self.file.take_if(|_| self.on_disk == 0);
                Ok(read.into())
            }
        }
    }
}
