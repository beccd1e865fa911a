//! Buffers shuffle messages until they are read: in memory up to a limit, and beyond that on the local disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tidemill_core::error::{At, Result};

/// Spill files are unnamed, and vanish with their last message. Each file belongs to one channel, so that no channel
/// keeps another's data on the disk.
const FILE_BYTES_MAX: u64 = 16 << 20;
/// The memory that a message costs beyond its bytes. A message on the disk is charged more, to limit their number.
const OVERHEAD_BYTES: usize = 128;
const DISK_OVERHEAD_BYTES: usize = 4096;

pub(super) struct Spool {
    folder: PathBuf,
    memory_bytes: usize,
    channel_disk_bytes: usize,
    in_memory: usize,
    on_disk: usize,
    channels: Vec<Spilled>,
}

#[derive(Clone, Default)]
struct Spilled {
    bytes: usize,
    /// The file that is being filled, and its length.
    file: Option<(Arc<File>, u64)>,
}

pub(super) enum Spooled {
    Memory(Bytes),
    Disk { file: Arc<File>, at: u64, bytes: usize },
}

impl Spool {
    pub fn new(folder: PathBuf, memory_bytes: usize, disk_bytes: usize, channels: usize) -> Self {
        let channel_disk_bytes = disk_bytes / channels;
        let channels = vec![Spilled::default(); channels];
        Self { folder, memory_bytes, channel_disk_bytes, in_memory: 0, on_disk: 0, channels }
    }

    /// Whether the spool holds more than would fit in memory.
    pub fn is_full(&self) -> bool {
        self.in_memory + self.on_disk >= self.memory_bytes
    }

    /// Returns `None` if the channel has used up its share. A channel with nothing spooled always has room.
    pub fn put(&mut self, channel: usize, bytes: &[u8]) -> Result<Option<Spooled>> {
        if self.in_memory < self.memory_bytes {
            self.in_memory += bytes.len() + OVERHEAD_BYTES;
            return Ok(Some(Spooled::Memory(Bytes::copy_from_slice(bytes))));
        }
        let channel = &mut self.channels[channel];
        if channel.bytes > self.channel_disk_bytes {
            return Ok(None);
        }
        let (file, at) = match channel.file.take().filter(|(_, length)| *length < FILE_BYTES_MAX) {
            Some(open) => open,
            None => (Arc::new(tempfile::tempfile_in(&self.folder).at(self.folder.display())?), 0),
        };
        file.write_all_at(bytes, at).at(self.folder.display())?;
        channel.file = Some((file.clone(), at + bytes.len() as u64));
        channel.bytes += bytes.len() + DISK_OVERHEAD_BYTES;
        self.on_disk += bytes.len();
        Ok(Some(Spooled::Disk { file, at, bytes: bytes.len() }))
    }

    pub fn take(&mut self, channel: usize, spooled: Spooled) -> Result<Bytes> {
        match spooled {
            Spooled::Memory(bytes) => {
                self.in_memory -= bytes.len() + OVERHEAD_BYTES;
                Ok(bytes)
            }
            Spooled::Disk { file, at, bytes } => {
                let mut read = vec![0; bytes];
                let channel = &mut self.channels[channel];
                file.read_exact_at(&mut read, at).at(self.folder.display())?;
                channel.bytes -= bytes + DISK_OVERHEAD_BYTES;
                self.on_disk -= bytes;
                channel.file.take_if(|_| channel.bytes == 0);
                Ok(read.into())
            }
        }
    }
}
