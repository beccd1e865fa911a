//! One partition's messages that are fetched but not yet read. They are packed to take about as much space as on the
//! broker.

use std::collections::VecDeque;

use super::Incoming;

/// Chunks are small, because each partition has up to two that are not compressed.
const CHUNK_BYTES: usize = 8 << 10;
/// Each message is prefixed with its length.
const LENGTH_BYTES: usize = size_of::<u32>();

enum Chunk {
    Plain(Vec<u8>),
    /// The compressed bytes, and their uncompressed length.
    Compressed(Box<[u8]>, usize),
}

impl Chunk {
    fn bytes(&self) -> usize {
        match self {
            Self::Plain(bytes) => bytes.len(),
            Self::Compressed(bytes, _) => bytes.len(),
        }
    }
}

#[derive(Default)]
pub struct Backlog {
    chunks: VecDeque<Chunk>,
    chunk_bytes: usize,
    /// The newest messages.
    open: Vec<u8>,
}

impl Backlog {
    pub fn bytes(&self) -> usize {
        self.chunk_bytes + self.open.len()
    }

    /// Adds a message. Compression costs time, so it begins only once the backlog exceeds `plain_bytes`.
    pub fn push(&mut self, message: &Incoming<'_>, plain_bytes: usize, compressor: &mut zstd::bulk::Compressor<'_>) {
        let start = self.open.len();
        self.open.extend([0; LENGTH_BYTES]);
        rmp_serde::encode::write(&mut self.open, message).expect("memory takes any write");
        let length = (self.open.len() - start - LENGTH_BYTES) as u32;
        self.open[start..][..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        if self.open.len() < CHUNK_BYTES {
            return;
        }
        let is_long = self.bytes() > plain_bytes;
        let mut plain = std::mem::take(&mut self.open);
        let chunk = if is_long {
            Chunk::Compressed(compressor.compress(&plain).expect("memory takes any write")[..].into(), plain.len())
        } else {
            plain.shrink_to_fit();
            Chunk::Plain(plain)
        };
        self.chunk_bytes += chunk.bytes();
        self.chunks.push_back(chunk);
    }

    /// Removes the oldest chunk of messages. The result is empty only if the backlog is.
    pub fn pop(&mut self) -> Unpacked {
        let chunk = self.chunks.pop_front().inspect(|chunk| self.chunk_bytes -= chunk.bytes());
        let bytes = match chunk {
            None => std::mem::take(&mut self.open),
            Some(Chunk::Plain(bytes)) => bytes,
            Some(Chunk::Compressed(bytes, length)) => {
                zstd::bulk::decompress(&bytes, length).expect("it was compressed here")
            }
        };
        Unpacked { bytes, read: 0 }
    }
}

/// Some messages of a backlog, ready to read.
#[derive(Default)]
pub struct Unpacked {
    bytes: Vec<u8>,
    read: usize,
}

impl Unpacked {
    pub fn is_empty(&self) -> bool {
        self.read == self.bytes.len()
    }

    pub fn next(&mut self) -> Option<Incoming<'_>> {
        let (length, rest) = self.bytes[self.read..].split_first_chunk()?;
        let message = &rest[..u32::from_le_bytes(*length) as usize];
        self.read += length.len() + message.len();
        Some(rmp_serde::from_slice(message).expect("it was packed here"))
    }
}
