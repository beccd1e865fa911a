//! One output file, locked while the job runs and written only at the offsets that it is given.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tidemill_core::connector::{Held, Sink};
use tidemill_core::error::At;
use tidemill_core::{Error, Result};

use crate::local::{identity, lock, sync_folder};

pub struct FileSink {
    file: File,
    path: PathBuf,
}

impl FileSink {
    pub fn open(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path).at(path.display())?;
        let folder = absolute.parent().unwrap_or(&absolute);
        std::fs::create_dir_all(folder).at(folder.display())?;
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            let way_out =
                "a sink's `path` names a file, ends in `/` for a folder of parts, or is \"-\" for standard output";
            return Err(Error::Refused(format!("{} is not a plain file; {way_out}", path.display())));
        }
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path).at(path.display())?;
        sync_folder(folder)?;
        Ok(Self { file: lock(file, path)?, path: path.into() })
    }

    /// The start of the file, long enough to include any CSV header.
    pub fn start(&self) -> Result<Vec<u8>> {
        let mut start = vec![0; self.len()?.min(1 << 20) as usize];
        self.file.read_exact_at(&mut start, 0).at(self.path.display()).map(|()| start)
    }

    /// Fails if the file is no longer at its path, since output written to it would be lost.
    fn check_in_place(&self) -> Result<()> {
        let own = identity(&self.file.metadata().at(self.path.display())?);
        if self.path.metadata().is_ok_and(|there| identity(&there) == own) {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{} was deleted, moved or replaced while the job was writing it. Put it back and run again, or start over with \
             `--fresh`. To take output away as it comes, write to a folder, whose parts may be removed",
            self.path.display()
        )))
    }

    fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().at(self.path.display())?.len())
    }
}

/// Whether a job has this file locked as its output. Output can have the same bytes as input, and must not be taken for
/// a copy of it.
pub fn is_output(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Sink for FileSink {
    fn held(&self) -> Result<Held> {
        self.len().map(Held::Bytes)
    }

    fn end_line(&self) -> Result<()> {
        let end = self.len()?;
        let mut last = [b'\n'];
        if end > 0 {
            self.file.read_exact_at(&mut last, end - 1).at(self.path.display())?;
        }
        if last == [b'\n'] { Ok(()) } else { self.write(end, b"\n") }
    }

    fn write(&self, offset: u64, lines: &[u8]) -> Result<()> {
        self.check_in_place()?;
        // Writing past the end would leave a hole of zero bytes.
        if self.len()? < offset {
            return Err(Error::io(self.path.display(), "something else cut it short; put it back, or use `--fresh`"));
        }
        self.file.write_all_at(lines, offset).at(self.path.display())
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_data().at(self.path.display())?;
        self.check_in_place()
    }

    fn reset(&self) -> Result<()> {
        self.file.set_len(0).at(self.path.display())?;
        self.sync()
    }
}
