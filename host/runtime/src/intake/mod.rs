//! Reads, decodes and merges the sources on a thread of its own, one batch ahead of the steps.

mod decode;
#[cfg(test)]
mod fuzz;
mod lane;
mod merge;
mod open;
mod spellings;
mod timestamp;
mod watermarks;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded, unbounded};
use serde::{Deserialize, Serialize};

pub(crate) use decode::{Chunk, Decoder};
pub(crate) use merge::{Merger, Surroundings};
pub(crate) use open::{Opened, Sources, open, positions};

use crate::connector::{Locator, Position};
use crate::error::{At, Result};
use crate::graph::Graph;
use crate::record::Run;
use crate::time::Timestamp;

/// The pause between looks at quiet sources doubles from the first of these to the second.
const PAUSE_MIN: Duration = Duration::from_micros(250);
const PAUSE_MAX: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct PartitionId {
    pub source: usize,
    /// Among all of the job's partitions.
    pub index: usize,
    pub locator: Locator,
}

/// How far a partition has been processed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionProgress {
    pub source: Arc<str>,
    pub name: Arc<str>,
    /// `None` while there is nothing to remember. Checkpoints leave such a partition out.
    pub position: Option<Position>,
    pub greatest_time: Timestamp,
    /// The time of its last record, which settles a local time that comes twice.
    #[serde(default)]
    pub last_time: Timestamp,
    /// When it last gave a record, or else was found, by the wall clock.
    #[serde(default)]
    pub read_at: Timestamp,
}

/// A change to the partition at an index that no record brings.
pub(crate) enum News {
    Added(usize, PartitionProgress),
    Moved(usize, Position),
    /// Its index may be given to another.
    Gone(usize),
    /// A relay's block is done, with this watermark. Records of later ones may be done too.
    Passed(usize, Position, Timestamp),
}

impl News {
    pub fn apply(&self, partitions: &mut Vec<PartitionProgress>) {
        match self {
            Self::Added(index, progress) if *index == partitions.len() => partitions.push(progress.clone()),
            Self::Added(index, progress) => partitions[*index] = progress.clone(),
            Self::Moved(index, position) => partitions[*index].position = Some(position.clone()),
            Self::Gone(index) => partitions[*index].position = None,
            Self::Passed(index, position, watermark) => {
                let lane = &mut partitions[*index];
                lane.greatest_time = lane.greatest_time.max(*watermark);
                if lane.position.as_ref().is_none_or(|done| position.progress() > done.progress()) {
                    lane.position = Some(position.clone());
                }
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    pub chunks: Vec<Arc<Chunk>>,
    pub ticks: Vec<Tick>,
    /// It holds once all the ticks are done.
    pub news: Vec<News>,
    /// Whether nothing more was there to be read.
    pub is_caught_up: bool,
    /// The same, of the lookup tables alone.
    pub has_tables: bool,
}

impl Batch {
    /// Each chunk's records, as `graph`'s operators are to get them.
    pub fn runs(&self, graph: &Graph) -> Vec<Arc<Run>> {
        self.chunks.iter().map(|chunk| chunk.routed_by(&graph.sources[chunk.partition.source])).collect()
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        const DECODED_RECORD_BYTES: usize = 160;
        self.chunks.iter().map(|chunk| chunk.run.data.len()).sum::<usize>() + self.ticks.len() * DECODED_RECORD_BYTES
    }
}

/// The watermark rises, and then there may be a record.
#[derive(Clone, Copy)]
pub(crate) struct Tick {
    pub watermark: Timestamp,
    pub time: Timestamp,
    /// A chunk of the batch, and a row of it.
    pub record: Option<(u32, u32)>,
}

pub(crate) enum Feed {
    Batch(Batch),
    /// Nothing more will be read in this run.
    End,
}

/// The reading thread. It ends soon after this is dropped.
pub(crate) struct Intake {
    /// Its bound is the backpressure on the sources.
    pub feed: Receiver<Result<Feed>>,
    decoders: Sender<Vec<Arc<Decoder>>>,
}

impl Intake {
    pub fn start(merger: Merger) -> Result<Self> {
        let ((send, feed), (decoders, changed)) = (bounded(0), unbounded());
        thread::Builder::new().name("intake".into()).spawn(move || pump(merger, &send, &changed)).at("a new thread")?;
        Ok(Self { feed, decoders })
    }

    /// Has what is read from now on prepared for another graph's operators, with the same sources.
    pub fn decode_for(&self, graph: &Graph) {
        // If the input has ended there is nothing left to decode.
        drop(self.decoders.send(graph.sources.clone()));
    }
}

fn pump(mut merger: Merger, send: &Sender<Result<Feed>>, decoders: &Receiver<Vec<Arc<Decoder>>>) {
    let mut pause = PAUSE_MIN;
    loop {
        match decoders.try_recv() {
            Ok(decoders) => merger.decode_with(decoders),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return,
        }
        let feed = merger.next().transpose();
        let had_records = matches!(&feed, Some(Ok(Feed::Batch(batch))) if !batch.chunks.is_empty());
        if let Some(feed) = feed {
            let is_last = !matches!(feed, Ok(Feed::Batch(_)));
            if send.send(feed).is_err() || is_last {
                return;
            }
        }
        if had_records {
            pause = PAUSE_MIN;
        } else {
            thread::sleep(pause);
            pause = (pause * 2).min(PAUSE_MAX);
        }
    }
}
