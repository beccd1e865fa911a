//! How far a file has been read, with enough of its bytes to notice that it was written anew.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// This much of the start, and as much again before the offset, is compared with each read.
const COMPARED_BYTES: usize = 256;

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
            let found = &mut [0; COMPARED_BYTES][..expected.len()];
            match file.read_exact_at(found, at) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
                read => read.map(|()| found == expected),
            }
        };
        Ok(holds(&self.tail, self.offset - self.tail.len() as u64)? && holds(&self.head, 0)?)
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
            self.head.extend(&buffer[start..][..read.min(COMPARED_BYTES - self.head.len())]);
        }
        self.offset += read as u64;
        self.tail.extend(&buffer[buffer.len() - read.min(COMPARED_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(COMPARED_BYTES));
        Ok(Some(read))
    }

    pub fn jump(&mut self, bytes: u64) -> u64 {
        self.offset += bytes;
        self.tail.drain(..if bytes > 0 { self.tail.len() } else { 0 });
        bytes
    }
}
