//! One buffer that holds the host's last reply, followed by the pending calls. A single offset can point into either.

use super::NONE;
use crate::bytes::copy;
use crate::host::exchange;
use crate::host::imports::packed;

const FRAME_BYTES: usize = 1024;
/// Where a reply starts in its frame, after its length.
pub const REPLY_AT: usize = 4;
/// Pending calls are sent once they reach this offset, which also lets the host stop an item that writes endlessly.
const CALLS_END: usize = FRAME_BYTES + (16 << 10);
/// Slack for the fixed-size parts of a call, and for the short calls that are added without a capacity check.
const SPARE_BYTES: usize = 64;

#[repr(C, align(8))]
pub struct Buffer {
    bytes: [u8; CALLS_END + SPARE_BYTES],
    pub end: usize,
}

#[repr(C, align(8))]
pub struct Frame(pub [u8; FRAME_BYTES]);

impl Buffer {
    /// All zeros, so that it takes no space in the module. `end` must be reset before use.
    pub const ZERO: Self = Self { bytes: [0; CALLS_END + SPARE_BYTES], end: 0 };
    pub const CALLS_AT: usize = FRAME_BYTES;

    #[inline(always)]
    pub fn has_room(&self, bytes: usize) -> bool {
        self.end + bytes < CALLS_END
    }

    #[inline(always)]
    pub fn add<const N: usize>(&mut self, bytes: [u8; N]) {
        self.set(self.end, bytes);
        self.end += N;
    }

    #[inline(always)]
    pub fn add_optional(&mut self, bytes: Option<&[u8]>) {
        self.add(bytes.map_or(NONE, |bytes| bytes.len() as u32).to_le_bytes());
        if let Some(bytes) = bytes {
            copy(bytes, &mut self.bytes[self.end..][..bytes.len()]);
            self.end += bytes.len();
        }
    }

    #[inline(always)]
    pub fn set<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.bytes[at..at + N].copy_from_slice(&bytes);
    }

    #[inline(always)]
    pub fn reader(&self, at: usize) -> Reader<'_> {
        Reader(&self.bytes[at..])
    }

    /// Reads the reply offset stored at `at` and converts it to a buffer offset. 0, meaning absent, stays 0.
    #[inline(always)]
    pub fn follow(&self, at: usize) -> usize {
        match u16::from_le_bytes(self.reader(at).array()) {
            0 => 0,
            offset => REPLY_AT + usize::from(offset),
        }
    }

    #[inline(always)]
    pub fn point(&mut self, at: usize, to: usize) {
        self.set(at, (to.saturating_sub(REPLY_AT) as u16).to_le_bytes());
    }

    pub fn calls(&self) -> &[u8] {
        self.bytes.get(FRAME_BYTES..self.end).unwrap_or_default()
    }

    /// Sends the calls, and overwrites the last reply with the new one. Returns the reply instead if it does not fit
    /// the frame.
    #[inline(always)]
    pub fn exchange(&mut self) -> Option<Vec<u8>> {
        let (frame, calls) = self.bytes.split_first_chunk_mut().expect("it starts with a frame");
        exchange(&calls[..self.end - FRAME_BYTES], frame);
        in_frame(frame).is_none().then(packed::overflow)
    }

    /// Sends the calls and reads the reply into a separate frame, so that the current item's reply is preserved.
    #[inline(always)]
    pub fn ask<T>(&self, Frame(frame): &mut Frame, take: impl FnOnce(Reader<'_>) -> T) -> T {
        exchange(self.calls(), frame);
        let overflow = if in_frame(frame).is_none() { packed::overflow() } else { Vec::new() };
        take(Reader(in_frame(frame).unwrap_or(&overflow)))
    }
}

#[inline(always)]
fn in_frame(frame: &[u8; FRAME_BYTES]) -> Option<&[u8]> {
    frame[REPLY_AT..].get(..u32::from_le_bytes(*frame.first_chunk()?) as usize)
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).expect("the host gives whole replies")
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        *self.take(N).first_chunk().expect("it has that length")
    }

    #[inline(always)]
    pub fn optional(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.array());
        (length != NONE).then(|| self.take(length as usize))
    }
}
