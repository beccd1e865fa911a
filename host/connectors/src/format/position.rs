//! How far a stream of bytes has been read, with the checksums that identify the stream in a later run.

use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_core::connector::Position;

use super::framer::Extent;

/// How many records at each end of what was read are remembered.
pub const SAMPLES_MAX: usize = 4;
/// Version 1's fingerprint covers this much of the start, and as much again just before its position.
const FINGERPRINTED_BYTES: usize = 256;

/// Offsets count bytes after decompression and conversion to UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamPosition {
    pub offset: u64,
    /// The number of lines before `offset`.
    pub line: u64,
    /// The checksum of all bytes before `offset`.
    pub(super) crc32: u32,
    /// Checksums of the first and the last records before `offset`. They identify an edited copy.
    pub first: Vec<u32>,
    pub last: Vec<u32>,
    /// How much of the stream's start the format was detected from. A later run uses the same amount, and so detects
    /// the same format.
    pub(super) sample: Option<(usize, Extent)>,
    /// Whether the last record was accepted without a line break after it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) lacks_line_break: bool,
    /// Stands in for `crc32` in a position of version 1.
    #[serde(skip)]
    pub(super) fingerprint: Option<u32>,
}

impl StreamPosition {
    /// Also returns the stored `line` and `fingerprint`, which had other meanings at offset 0.
    pub fn from_version_1(position: &Position, partition: &str) -> Result<(Self, u64, u32)> {
        #[derive(Deserialize)]
        struct Version1 {
            offset: u64,
            line: u64,
            fingerprint: u32,
        }
        let Version1 { offset, line, fingerprint } = position.read(1, partition)?;
        let stream = Self { offset, line, fingerprint: Some(fingerprint), ..Self::default() };
        Ok((if offset == 0 { Self::default() } else { stream }, line, fingerprint))
    }
}

/// Computes version 1's fingerprint of the bytes that it is given.
#[derive(Default)]
pub(super) struct Fingerprint {
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Fingerprint {
    pub fn update(&mut self, bytes: &[u8]) {
        self.head.extend(bytes.iter().take(FINGERPRINTED_BYTES - self.head.len()));
        self.tail.extend(&bytes[bytes.len().saturating_sub(FINGERPRINTED_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(FINGERPRINTED_BYTES));
    }

    pub fn finish(self) -> u32 {
        crc32fast::hash(&[self.head, self.tail].concat())
    }
}
