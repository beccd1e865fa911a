//! Reads ahead in one partition, so that its next record is decoded by the time it is wanted.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_channel::{Receiver, bounded};
use rayon::ThreadPool;
use tidemill_core::connector::{Partition, Position, Quiet, Read};
use tidemill_core::error::Result;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::input::{Chunk, Decoder, PartitionId};

/// Small enough to stay in a core's cache while it is decoded.
const BLOCK_BYTES_MAX: usize = 256 << 10;
/// Smaller reads cost more in system calls than they save in memory.
const BLOCK_BYTES_MIN: usize = 1 << 10;
/// A smaller block is decoded in place, which is faster than waking a worker for it.
const HANDED_OVER_BYTES_MIN: usize = 16 << 10;

/// One partition's share of the read-ahead budget.
#[derive(Clone, Copy)]
pub(super) struct ReadAhead {
    block_bytes: usize,
    blocks: usize,
}

impl ReadAhead {
    /// For a partition that has not been chosen yet. Only the time of its first record is needed.
    pub const PEEK: Self = Self { block_bytes: BLOCK_BYTES_MIN, blocks: 1 };

    pub fn new(read_ahead_bytes: usize, partitions: usize) -> Self {
        let bytes = read_ahead_bytes / partitions.max(1);
        let block_bytes = (bytes / 4).clamp(BLOCK_BYTES_MIN, BLOCK_BYTES_MAX);
        Self { block_bytes, blocks: if block_bytes < HANDED_OVER_BYTES_MIN { 1 } else { bytes / block_bytes / 2 } }
    }
}

/// Like [`Read`], but with blocks decoded.
pub(super) enum Next {
    Chunk(Arc<Chunk>),
    Empty,
    Dormant,
    Waiting,
    Unreachable,
    Moved(Position),
    End,
    Gone,
}

enum Ahead {
    Ready(Next),
    Decoded(Box<Chunk>),
    Decoding(Receiver<Chunk>),
}

pub(super) struct PartitionReader {
    pub id: PartitionId,
    pub decoder: Arc<Decoder>,
    /// `None` once the partition has ended.
    partition: Option<Box<dyn Partition>>,
    /// What has been read ahead, each with the number of blocks that it counts as.
    ahead: VecDeque<(Ahead, usize)>,
    /// The time of the last record that was returned.
    last_time: Timestamp,
    /// What the partition reported when it last had nothing to read.
    pub quiet: Quiet,
}

impl PartitionReader {
    pub fn new(id: PartitionId, decoder: Arc<Decoder>, partition: Box<dyn Partition>, last_time: Timestamp) -> Self {
        Self { id, decoder, partition: Some(partition), ahead: VecDeque::new(), last_time, quiet: Quiet::default() }
    }

    /// See [`Partition::set_waker`].
    pub fn set_waker(&mut self, waker: &Waker) -> bool {
        self.partition.as_mut().is_none_or(|partition| partition.set_waker(waker))
    }

    pub fn next(&mut self, share: ReadAhead, pool: &ThreadPool, now: Timestamp) -> Result<Next> {
        let mut blocks: usize = self.ahead.iter().map(|(_, worth)| worth).sum();
        let mut nothing = Next::Empty;
        while let Some(partition) = self.partition.as_mut().filter(|_| blocks < share.blocks) {
            let read = partition.read(share.block_bytes)?;
            if matches!(read, Read::Empty | Read::Dormant | Read::End) {
                self.quiet = partition.quiet();
            }
            let block = match read {
                Read::Block(block) => block,
                Read::Empty => break,
                Read::Dormant => {
                    nothing = Next::Dormant;
                    break;
                }
                Read::Waiting => {
                    nothing = Next::Waiting;
                    break;
                }
                Read::Unreachable => {
                    nothing = Next::Unreachable;
                    break;
                }
                Read::Moved(position) => {
                    self.ahead.push_back((Ahead::Ready(Next::Moved(position)), 1));
                    break;
                }
                end @ (Read::End | Read::Gone) => {
                    self.ahead.push_back((Ahead::Ready(if let Read::End = end { Next::End } else { Next::Gone }), 0));
                    self.partition = None;
                    break;
                }
            };
            let bytes = block.data.len();
            let id = self.id.clone();
            let ahead = if bytes < HANDED_OVER_BYTES_MIN {
                Ahead::Decoded(Box::new(self.decoder.decode(block, id, now)))
            } else {
                let (done, decoding) = bounded(1);
                let decoder = self.decoder.clone();
                pool.spawn(move || drop(done.send(decoder.decode(block, id, now))));
                Ahead::Decoding(decoding)
            };
            let worth = (bytes / share.block_bytes).max(1);
            self.ahead.push_back((ahead, worth));
            blocks += worth;
        }
        let mut chunk = match self.ahead.pop_front() {
            Some((Ahead::Ready(next), _)) => return Ok(next),
            Some((Ahead::Decoded(chunk), _)) => *chunk,
            Some((Ahead::Decoding(decoding), _)) => decoding.recv().expect("a decoder answers"),
            None => return Ok(nothing),
        };
        chunk.resolve_repeated_times(&mut self.last_time);
        Ok(Next::Chunk(Arc::new(chunk)))
    }
}
