//! Compares a file's bytes with what has been read: is it the same file, an edited one, or another?

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tidemill_core::Result;

use super::input::{FileInput, Handle};
use crate::format::{Format, Mismatch, Next, Records, SAMPLES_MAX, StreamPosition, is_compressed};

const BLOCK_BYTES: usize = 64 << 10;
/// How far into a file `resembles` searches for the records that were read.
const SEARCHED_BYTES_MAX: usize = 256 << 20;

/// A file, with the name and format that are needed to parse it.
#[derive(Clone)]
pub struct Content {
    pub handle: Handle,
    /// Decides the format and compression, and is shown in messages.
    pub name: String,
    pub format: Arc<Format>,
}

impl Content {
    pub fn open(&self, limit: u64, is_final: bool) -> Result<(Records, FileInput)> {
        let input = FileInput::new(self.handle.clone(), limit, is_final);
        Ok((self.format.records(&self.name, Box::new(input.clone()))?, input))
    }

    /// Checks that the file starts with the bytes that were read, by rereading them. If so, returns the position in the
    /// current version's form.
    pub fn holds(&self, read: &StreamPosition) -> Result<Result<StreamPosition, Mismatch>> {
        let is_short = self.handle.stamp().is_none_or(|stamp| stamp.bytes < read.offset);
        if is_short && self.format.is_verbatim(&self.name) {
            return Ok(Err(Mismatch::Shorter));
        }
        let found = self.open(u64::MAX, false)?.0.seek(read, false)?;
        Ok(found.map(|mut found| {
            if found.first.is_empty() && found.offset > 0 {
                found.first = self.first_samples();
            }
            found
        }))
    }

    /// The checksum of each whole record, up to the first read error.
    fn samples(&self) -> impl Iterator<Item = u32> {
        let mut records = self.open(u64::MAX, false).ok().map(|(records, _)| records);
        let pieces = std::iter::from_fn(move || match records.as_mut()?.read(BLOCK_BYTES) {
            Ok(Next::Piece(piece)) => Some(piece.samples().collect::<Vec<_>>()),
            _ => None,
        });
        pieces.take(SEARCHED_BYTES_MAX / BLOCK_BYTES).flatten()
    }

    pub fn first_samples(&self) -> Vec<u32> {
        self.samples().take(SAMPLES_MAX).collect()
    }

    /// Whether the file's first records match the samples `first`, as far as the shorter list goes. False if either is
    /// empty.
    pub fn starts_like(&self, first: &[u32]) -> bool {
        let own = self.first_samples();
        !own.is_empty() && !first.is_empty() && own.iter().zip(first).all(|(own, other)| own == other)
    }

    /// Whether this file may be a prefix of `other`. Compares only this file's last block.
    pub fn may_be_start_of(&self, other: &Self) -> bool {
        let compare = || {
            let own = self.handle.open().ok()??;
            let others = other.handle.open().ok()??;
            let end = own.metadata().ok()?.len();
            let from = end.saturating_sub(BLOCK_BYTES as u64);
            let tail = |file: &File| {
                let mut tail = vec![0; (end - from) as usize];
                file.read_exact_at(&mut tail, from).ok().map(|()| tail)
            };
            Some(Some(tail(&own)?) == tail(&others))
        };
        is_compressed(&self.name) != is_compressed(&other.name) || compare().unwrap_or(true)
    }

    /// Whether the file contains, anywhere, the first records or the last records that were read. One record of either
    /// group may be missing, if that group has at least `few`.
    pub fn resembles(&self, read: &StreamPosition, few: usize) -> bool {
        let mut unseen = [read.first.clone(), read.last.clone()];
        let spared = unseen.clone().map(|samples| usize::from(samples.len() >= few));
        self.samples().any(|sample| {
            unseen.iter_mut().zip(spared).any(|(unseen, spared)| {
                let found = unseen.iter().position(|other| *other == sample);
                found.map(|index| unseen.swap_remove(index)).is_some() && unseen.len() <= spared
            })
        })
    }

    /// The position after the file's last whole record.
    pub fn end(&self) -> Result<StreamPosition> {
        let mut records = self.open(u64::MAX, false)?.0;
        let mut end = StreamPosition::default();
        while let Next::Piece(piece) = records.read(BLOCK_BYTES)? {
            end = piece.end();
        }
        Ok(end)
    }
}
