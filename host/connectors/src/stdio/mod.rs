//! Standard input as a source, and standard output as a sink. Neither can be read again.

mod settings;

use std::io::{self, Read as _, Write};
use std::sync::Arc;
use std::thread;

use crossbeam_channel::{Receiver, TryRecvError, bounded};
use tidemill_core::connector::{Found, Held, Locator, Opened, Partition, Position, Quiet, Read, Reading, Sink, Source};
use tidemill_core::{Error, Result};

use crate::format::{Filled, Format, Input, Next, Records};

pub use settings::StdioPath;

const STDIN: &str = "standard input";
/// The usual capacity of a pipe, so one read returns no more than this.
const PIECE_BYTES: usize = 64 << 10;
const PIECES_AHEAD: usize = 16;

pub struct StdinSource(pub Arc<Format>);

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
        let partition = Box::new(Lines(self.0.records(STDIN, Box::new(Pipe(None)))?));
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

/// Reads standard input on a thread, because a read may block. The thread starts at the first `fill`.
struct Pipe(Option<Receiver<io::Result<Vec<u8>>>>);

impl Input for Pipe {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let pieces = self.0.get_or_insert_with(read_in_background);
        let start = buffer.len();
        while buffer.len() - start < bytes {
            match pieces.try_recv() {
                Ok(piece) => buffer.extend(piece?),
                Err(_) if buffer.len() > start => break,
                Err(TryRecvError::Empty) => return Ok(Filled::Empty),
                Err(TryRecvError::Disconnected) => return Ok(Filled::End),
            }
        }
        Ok(Filled::Some)
    }
}

fn read_in_background() -> Receiver<io::Result<Vec<u8>>> {
    let (send, pieces) = bounded(PIECES_AHEAD);
    thread::spawn(move || {
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            match io::stdin().read(&mut piece) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => {
                    if send.send(read.map(|bytes| piece[..bytes].to_vec())).is_err() {
                        return;
                    }
                }
            }
        }
    });
    pieces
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
