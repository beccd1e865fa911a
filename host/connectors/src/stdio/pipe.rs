//! Reads standard input on a thread, because a read may block. What a sample has read is kept for the job.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::LazyLock;
use std::thread;

use crossbeam_channel::{Receiver, TryRecvError, bounded};
use parking_lot::Mutex;

use crate::format::{Filled, Input};

/// The usual capacity of a pipe, so one read returns no more than this.
const PIECE_BYTES: usize = 64 << 10;
const PIECES_AHEAD: usize = 16;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A process has one standard input, so all readers share this. The thread starts at the first use.
static STDIN: LazyLock<Mutex<Stdin>> =
    LazyLock::new(|| Mutex::new(Stdin { incoming: read_in_background(), kept: VecDeque::new(), is_taken: false }));

struct Stdin {
    incoming: Receiver<io::Result<Vec<u8>>>,
    /// The pieces that have been received, and that the job has yet to take.
    kept: VecDeque<Vec<u8>>,
    /// Whether a job has begun to read, so that the start of the input is gone.
    is_taken: bool,
}

impl Stdin {
    /// Makes sure that `kept` has a piece at `index`, if one has arrived.
    fn receive(&mut self, index: usize) -> io::Result<Filled> {
        if index >= self.kept.len() {
            match self.incoming.try_recv() {
                Ok(piece) => self.kept.push_back(piece?),
                Err(TryRecvError::Empty) => return Ok(Filled::Empty),
                Err(TryRecvError::Disconnected) => return Ok(Filled::End),
            }
        }
        Ok(Filled::Some)
    }
}

/// The job's view of standard input.
pub(super) struct Pipe;

impl Input for Pipe {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let mut stdin = STDIN.lock();
        stdin.is_taken = true;
        let start = buffer.len();
        while buffer.len() - start < bytes {
            match stdin.receive(0)? {
                Filled::Some => buffer.extend(stdin.kept.pop_front().expect("one was received")),
                _ if buffer.len() > start => break,
                nothing => return Ok(nothing),
            }
        }
        Ok(Filled::Some)
    }
}

/// A sample's view of standard input, which leaves all of it for the job.
#[derive(Default)]
pub(super) struct Peek {
    pieces_read: usize,
}

impl Input for Peek {
    fn fill(&mut self, buffer: &mut Vec<u8>, _: usize) -> io::Result<Filled> {
        let mut stdin = STDIN.lock();
        if stdin.is_taken {
            return Err(io::Error::other("the job is already reading it"));
        }
        let filled = stdin.receive(self.pieces_read)?;
        if let Some(piece) = stdin.kept.get(self.pieces_read) {
            buffer.extend(piece);
            self.pieces_read += 1;
        }
        Ok(filled)
    }
}

/// Waits for the first byte of standard input that is not white space, and leaves it to be read.
pub fn first_visible_byte() -> io::Result<Option<u8>> {
    let mut stdin = STDIN.lock();
    let is_visible = |byte: &&u8| !byte.is_ascii_whitespace() && !BYTE_ORDER_MARK.contains(byte);
    while stdin.kept.len() < PIECES_AHEAD && !stdin.kept.iter().flatten().any(|byte| is_visible(&byte)) {
        let Ok(piece) = stdin.incoming.recv() else { break };
        stdin.kept.push_back(piece?);
    }
    Ok(stdin.kept.iter().flatten().find(is_visible).copied())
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
