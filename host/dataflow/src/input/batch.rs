//! What a step takes in: decoded records in their order, the watermark at each, and changes to the partitions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidemill_core::connector::{Locator, Position};
use tidemill_core::record::{DeadLetter, Run, Stage};
use tidemill_core::time::Timestamp;

use super::decode::{Chunk, Decoder};

#[derive(Clone)]
pub struct PartitionId {
    pub source: usize,
    /// The index among all of the job's partitions.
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
    /// The time of the last record. Used to resolve an ambiguous local time.
    #[serde(default)]
    pub last_time: Timestamp,
    /// The wall-clock time at which the partition last gave a record, or else was discovered.
    #[serde(default)]
    pub read_at: Timestamp,
}

/// A change to a partition that does not come with a record. Each variant starts with the partition's index.
pub enum PartitionEvent {
    Added(usize, PartitionProgress),
    Moved(usize, Position),
    /// The partition is gone, and its index may be reused.
    Gone(usize),
    /// A shuffle's block is done, with this watermark. Records of later blocks may be done too.
    Passed(usize, Position, Timestamp),
}

impl PartitionEvent {
    pub fn apply(&self, partitions: &mut Vec<PartitionProgress>) {
        match self {
            Self::Added(index, progress) if *index == partitions.len() => partitions.push(progress.clone()),
            Self::Added(index, progress) => partitions[*index] = progress.clone(),
            Self::Moved(index, position) => partitions[*index].position = Some(position.clone()),
            Self::Gone(index) => partitions[*index].position = None,
            Self::Passed(index, position, watermark) => {
                let partition = &mut partitions[*index];
                partition.greatest_time = partition.greatest_time.max(*watermark);
                if partition.position.as_ref().is_none_or(|done| position.progress() > done.progress()) {
                    partition.position = Some(position.clone());
                }
            }
        }
    }
}

#[derive(Default)]
pub struct Batch {
    pub chunks: Vec<Arc<Chunk>>,
    pub ticks: Vec<Tick>,
    /// These events apply once all the ticks are done.
    pub events: Vec<PartitionEvent>,
    /// Whether all available input has been read.
    pub is_caught_up: bool,
    /// Whether the batch ended because it had no room for more.
    pub is_full: bool,
    /// Whether all available input of the lookup tables has been read.
    pub has_tables: bool,
    /// Set if the batch is not input, but dead letters that are given back.
    pub replay: Option<Replay>,
}

/// Dead letters that all go to one place. Their batch has one chunk, and a tick for each letter.
pub struct Replay {
    pub target: Target,
    /// The stage that `target` belongs to.
    pub stage: Stage,
    pub letters: Vec<DeadLetter>,
}

/// Where a dead letter re-enters the graph. Sources and sinks are given by their indexes, and operators by rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Source(usize),
    Input { rank: usize, position: usize },
    Timer { rank: usize, timer: u32 },
    Sink(usize),
}

impl Batch {
    /// Each chunk's records, routed for the operators that `decoders` were made for.
    pub fn runs(&self, decoders: &[Arc<Decoder>]) -> Vec<Arc<Run>> {
        self.chunks.iter().map(|chunk| chunk.routed_by(&decoders[chunk.partition.source])).collect()
    }

    /// Roughly how much memory the batch holds.
    pub fn bytes(&self) -> usize {
        const DECODED_RECORD_BYTES: usize = 160;
        self.chunks.iter().map(|chunk| chunk.run.data.len()).sum::<usize>() + self.ticks.len() * DECODED_RECORD_BYTES
    }
}

/// A rise of the watermark, optionally followed by a record.
#[derive(Clone, Copy)]
pub struct Tick {
    pub watermark: Timestamp,
    pub time: Timestamp,
    /// The index of a chunk in the batch, and of a row in that chunk.
    pub record: Option<(u32, u32)>,
}
