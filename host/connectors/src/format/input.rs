//! A stream of bytes that may have none available yet, and the layers that decompress it and convert it to UTF-8.

use std::io::{self, BufRead, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding};
use flate2::bufread::MultiGzDecoder;

pub trait Input: Send {
    /// Appends about `bytes` more to `buffer`, or fewer.
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled>;

    /// Skips up to `bytes` without reading them, if the input supports that. Returns how many it skipped.
    fn jump(&mut self, _bytes: u64) -> io::Result<u64> {
        Ok(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filled {
    Some,
    /// Nothing now; there may be more later.
    Empty,
    /// The input has ended. Any remaining bytes count as a line, even without a line break.
    End,
}

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub fn of(name: &Path) -> Option<Self> {
        match name.extension()?.to_ascii_lowercase().to_str()? {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn undo(self, input: Box<dyn Input>) -> io::Result<Box<dyn Input>> {
        let packed = Packed { input, buffer: Vec::new(), taken: 0 };
        Ok(Box::new(Unpacked(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        })))
    }
}

/// Adapts an `Input` to the reader that a decompressor needs. Both gzip and zstd can continue after `WouldBlock`.
struct Packed {
    input: Box<dyn Input>,
    buffer: Vec<u8>,
    taken: usize,
}

/// Carries the input's own error through the decompressor.
#[derive(Debug, thiserror::Error)]
#[error("the input has stopped")]
struct Stopped(io::Result<Filled>);

impl BufRead for Packed {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        const PIECE_BYTES: usize = 16 << 10;
        while self.taken == self.buffer.len() {
            self.buffer.clear();
            self.taken = 0;
            match self.input.fill(&mut self.buffer, PIECE_BYTES) {
                Ok(Filled::Some) => {}
                Ok(Filled::End) => break,
                stopped => return Err(io::Error::new(io::ErrorKind::WouldBlock, Stopped(stopped))),
            }
        }
        // A decompressor releases decoded bytes only while it has input left, so offer the last byte separately.
        let rest = &self.buffer[self.taken..];
        Ok(&rest[..rest.len().saturating_sub(1).max(1).min(rest.len())])
    }

    fn consume(&mut self, bytes: usize) {
        self.taken += bytes;
    }
}

impl Read for Packed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(into).inspect(|bytes| self.consume(*bytes))
    }
}

struct Unpacked(Box<dyn Read + Send>);

impl Input for Unpacked {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let before = buffer.len();
        let stopped = match self.0.by_ref().take(bytes as u64).read_to_end(buffer).map_err(io::Error::downcast) {
            Ok(_) => Filled::End,
            Err(Ok(Stopped(stopped))) => stopped?,
            Err(Err(error)) => {
                let cause = "it is damaged, cut short, or not compressed as its name says";
                return Err(io::Error::other(format!("{error}: {cause}; put back a whole copy, or rename it")));
            }
        };
        Ok(if buffer.len() > before { Filled::Some } else { stopped })
    }
}

pub fn recode(input: Box<dyn Input>, encoding: &'static Encoding) -> Box<dyn Input> {
    Box::new(Recoded { input, decoder: Some(encoding.new_decoder()) })
}

struct Recoded {
    input: Box<dyn Input>,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
}

impl Input for Recoded {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        /// Replaces bytes that are invalid in the encoding. It is invalid in UTF-8 too, so their record is refused.
        const NEVER_UTF8: u8 = 0xff;
        let Some(decoder) = &mut self.decoder else { return Ok(Filled::End) };
        let mut encoded = Vec::new();
        let before = buffer.len();
        let mut piece = [0; 4096];
        let filled = self.input.fill(&mut encoded, bytes)?;
        let mut rest = &encoded[..];
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(rest, &mut piece, filled == Filled::End);
            buffer.extend_from_slice(&piece[..written]);
            rest = &rest[read..];
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => buffer.push(NEVER_UTF8),
            }
        }
        self.decoder.take_if(|_| filled == Filled::End);
        Ok(if buffer.len() > before { Filled::Some } else { filled })
    }
}
