//! How far a file has been read, with enough of its bytes to notice that it was written anew.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use crate::format::FINGERPRINTED_BYTES;

#[derive(Default)]
pub struct Bookmark {
    pub offset: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Bookmark {
    /// Whether `file` holds what was read.
    pub fn fits(&self, file: &File) -> io::Result<bool> {
        let holds = |expected: &[u8], at| {
            let found = &mut [0; FINGERPRINTED_BYTES][..expected.len()];
            match file.read_exact_at(found, at) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
                read => read.map(|()| found == expected),
            }
        };
        Ok(holds(&self.tail, self.offset - self.tail.len() as u64)? && holds(&self.head, 0)?)
    }

    /// Whether `file` could be a copy that was made before all of this had been written.
    pub fn extends(&self, file: &File) -> bool {
        let length = file.metadata().map_or(0, |found| found.len());
        let head = &mut [0; FINGERPRINTED_BYTES][..self.head.len().min(length as usize)];
        (1..self.offset).contains(&length) && file.read_exact_at(head, 0).is_ok() && self.head.starts_with(head)
    }

    /// Appends up to `bytes` from before `limit`, and gives how many. `None` if `file` no longer fits.
    pub fn read(
        &mut self,
        mut file: &File,
        buffer: &mut Vec<u8>,
        bytes: usize,
        limit: u64,
    ) -> io::Result<Option<usize>> {
        let (start, wanted) =
            (buffer.len(), file.metadata()?.len().min(limit).saturating_sub(self.offset).min(bytes as u64));
        buffer.reserve_exact(wanted as usize);
        file.seek(SeekFrom::Start(self.offset))?;
        let read = file.take(wanted).read_to_end(buffer)?;
        // Only afterwards, or the file could be written anew between the check and the read.
        if !self.fits(file)? {
            buffer.truncate(start);
            return Ok(None);
        }
        if self.offset == self.head.len() as u64 {
            self.head.extend(&buffer[start..][..read.min(FINGERPRINTED_BYTES - self.head.len())]);
        }
        self.offset += read as u64;
        self.tail.extend(&buffer[buffer.len() - read.min(FINGERPRINTED_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(FINGERPRINTED_BYTES));
        Ok(Some(read))
    }

    pub fn jump(&mut self, bytes: u64) -> u64 {
        self.offset += bytes;
        self.tail.drain(..if bytes > 0 { self.tail.len() } else { 0 });
        bytes
    }
}
