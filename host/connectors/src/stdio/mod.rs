//! Standard input as a source, and standard output as a sink. Neither can be read again.

mod pipe;
mod settings;

use std::io::{self, Write};
use std::sync::Arc;

use tidemill_core::connector::{Found, Held, Locator, Opened, Partition, Position, Quiet, Read, Reading, Sink, Source};
use tidemill_core::{Error, Result};

use self::pipe::{Peek, Pipe};
use crate::format::{Format, Input, Next, Records};

pub use pipe::first_visible_byte;
pub use settings::StdioPath;

const STDIN: &str = "standard input";

pub struct StdinSource {
    format: Arc<Format>,
    is_sample: bool,
}

impl Source for StdinSource {
    fn survey(&self) -> Result<Vec<String>> {
        Ok(vec![STDIN.into()])
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        if reading.position(STDIN).is_some() {
            tracing::warn!(
                "standard input cannot be read again: the job keeps its state, and takes all that it is given \
                 now as new; `--fresh` starts over"
            );
        }
        for name in reading.saved.keys().filter(|name| **name != STDIN) {
            let what = format!("source `{}` has read {name}, which its `path` no longer covers", reading.source);
            reading.lost(what, "give the source a new name to leave that input behind, ")?;
        }
        let locator = Locator::File(STDIN.into());
        let input: Box<dyn Input> = if self.is_sample { Box::new(Peek::default()) } else { Box::new(Pipe) };
        let partition = Box::new(Lines(self.format.records(STDIN, input)?));
        let found = Found { name: STDIN.into(), locator, from: None, end: None, lag: Arc::new(|_| None), partition };
        Ok(Opened { partitions: vec![found], watcher: None })
    }
}

struct Lines(Records);

impl Partition for Lines {
    fn read(&mut self, bytes: usize) -> Result<Read> {
        Ok(match self.0.read(bytes)? {
            // Standard input cannot be rewound, so the position only records that something was read.
            Next::Piece(piece) => Read::Block(piece.into_block(|stream| Position::new(2, &(), stream.offset))),
            Next::Empty => Read::Empty,
            Next::End => Read::End,
        })
    }

    fn quiet(&self) -> Quiet {
        Quiet { since: None, unfinished_line: self.0.unfinished_line() }
    }
}

/// The error for a failed write to standard output. A broken pipe means that the reader has closed it.
pub fn print_failure(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::BrokenPipe { Error::SinkClosed } else { Error::io("standard output", error) }
}

pub struct StdoutSink;

impl Sink for StdoutSink {
    fn held(&self) -> Result<Held> {
        Ok(Held::Unknown)
    }

    fn write(&self, _: u64, lines: &[u8]) -> Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(lines).and_then(|()| out.flush()).map_err(print_failure)
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        Ok(())
    }
}
