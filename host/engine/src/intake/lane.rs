//! Reads ahead in one partition, so that its next record is decoded by the time it is wanted.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::{Receiver, bounded};
use rayon::ThreadPool;

use super::PartitionId;
use super::decode::{Chunk, Decoder};
use crate::connector::{Partition, Position, Read};
use crate::error::Result;
use crate::time::Timestamp;

/// Small enough to stay in a core's cache while it is decoded.
const BLOCK_BYTES_MAX: usize = 256 << 10;
/// Reading less costs more in system calls than it saves in memory.
const BLOCK_BYTES_MIN: usize = 1 << 10;
/// A block below this is decoded sooner than a worker could be woken for it.
const HANDED_OVER_BYTES_MIN: usize = 16 << 10;

/// Each partition's share of the read-ahead.
#[derive(Clone, Copy)]
pub(super) struct Share {
    block_bytes: usize,
    blocks: usize,
}

impl Share {
    pub fn new(read_ahead_bytes: usize, partitions: usize) -> Self {
        let bytes = read_ahead_bytes / partitions.max(1);
        let block_bytes = (bytes / 4).clamp(BLOCK_BYTES_MIN, BLOCK_BYTES_MAX);
        Self { block_bytes, blocks: if block_bytes < HANDED_OVER_BYTES_MIN { 1 } else { bytes / block_bytes / 2 } }
    }
}

/// As `Read`, with blocks decoded.
pub(super) enum Next {
    Chunk(Arc<Chunk>),
    Empty,
    Waiting,
    Unreachable,
    Moved(Position),
    End,
    Gone,
}

enum Ahead {
    Ready(Next),
    Decoding(Receiver<Chunk>),
}

pub(super) struct Lane {
    pub id: PartitionId,
    pub decoder: Arc<Decoder>,
    /// `None` once it has ended.
    partition: Option<Box<dyn Partition>>,
    /// With the blocks that each is worth.
    ahead: VecDeque<(Ahead, usize)>,
}

impl Lane {
    pub fn new(id: PartitionId, decoder: Arc<Decoder>, partition: Box<dyn Partition>) -> Self {
        Self { id, decoder, partition: Some(partition), ahead: VecDeque::new() }
    }

    pub fn next(&mut self, share: Share, pool: &ThreadPool, now: Timestamp) -> Result<Next> {
        let mut blocks: usize = self.ahead.iter().map(|(_, worth)| worth).sum();
        let mut nothing = Next::Empty;
        while let Some(partition) = self.partition.as_mut().filter(|_| blocks < share.blocks) {
            let block = match partition.read(share.block_bytes)? {
                Read::Block(block) => block,
                Read::Empty => break,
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
            let (bytes, id) = (block.data.len(), self.id.clone());
            let ahead = if bytes < HANDED_OVER_BYTES_MIN {
                Ahead::Ready(Next::Chunk(Arc::new(self.decoder.decode(block, id, now))))
            } else {
                let ((done, decoding), decoder) = (bounded(1), self.decoder.clone());
                pool.spawn(move || drop(done.send(decoder.decode(block, id, now))));
                Ahead::Decoding(decoding)
            };
            let worth = (bytes / share.block_bytes).max(1);
            self.ahead.push_back((ahead, worth));
            blocks += worth;
        }
        Ok(match self.ahead.pop_front() {
            Some((Ahead::Ready(next), _)) => next,
            Some((Ahead::Decoding(decoding), _)) => Next::Chunk(Arc::new(decoding.recv().expect("a decoder answers"))),
            None => nothing,
        })
    }
}
