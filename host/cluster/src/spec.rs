//! What is fixed for as long as a cluster lasts. A restore or a fresh start founds another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemill_connectors::Location;
use tidemill_core::record::KeyPlan;
use tidemill_core::{Error, Result};
use tidemill_storage::{SinkRecord, Store};
use uuid::Uuid;

use crate::objects::{encode, read};

const SPECS: &str = "cluster/charters";
pub(crate) const FORMAT: u32 = 1;

/// Every later release must read what this writes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClusterSpec {
    pub format: u32,
    pub number: u64,
    pub id: Uuid,
    pub job: String,
    /// Whether the job has gone back to one host.
    #[serde(rename = "is_dissolved")]
    pub is_decommissioned: bool,
    pub tasks: u32,
    /// By source, when the cluster was founded.
    pub partitions: BTreeMap<String, u32>,
    /// For its own topics: as many as its input has.
    pub replicas: i32,
    /// The largest message that its repartition topics take. A charter of the first release does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_bytes_max: Option<usize>,
    pub layout: Layout,
    /// The lineage of the checkpoints that one host had there before.
    pub replaces: Option<Uuid>,
    pub restored: Option<Restored>,
    /// How far the job's sinks had got on one host, for when it goes back to one.
    pub sinks: Vec<SinkRecord>,
}

/// All that decides which task and stage a piece of state is in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// By source.
    pub topics: BTreeMap<String, String>,
    /// The operator that begins each stage after the first.
    pub heads: Vec<String>,
    #[serde(rename = "relays")]
    pub shuffles: Vec<Shuffle>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shuffle {
    /// That of its sink in `from_stage`.
    pub name: String,
    /// That of its source in `to_stage`.
    pub input: String,
    pub key: KeyPlan,
    pub from_stage: usize,
    pub to_stage: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Restored {
    pub savepoint: Location,
    pub owner: Uuid,
    pub drop_state: Vec<String>,
}

impl ClusterSpec {
    pub fn latest(root: &Store) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Some(path) = root.list(SPECS)?.into_iter().max() else { return Ok(None) };
        match read(root, &path)? {
            Some(Versioned { format }) if format != FORMAT => Err(Error::Refused(format!(
                "{} has format version {format}, and this release reads version {FORMAT}; use the release that wrote \
                 it, or a later one",
                root.place(&path)
            ))),
            _ => read(root, &path),
        }
    }

    /// The spec before this one, which may be of a decommissioned cluster.
    pub fn predecessor(&self, root: &Store) -> Result<Option<Self>> {
        read(root, &Self::path(self.number - 1))
    }

    pub fn is_latest(&self, root: &Store) -> Result<bool> {
        Ok(root.list(SPECS)?.into_iter().max() == Some(Self::path(self.number)))
    }

    fn path(number: u64) -> String {
        format!("{SPECS}/{number:020}.json")
    }

    /// Gives `Error::Fenced` if another has taken its number.
    pub fn create(&self, root: &Store) -> Result<()> {
        root.create_object(&Self::path(self.number), encode(self))
    }

    pub fn stages(&self) -> usize {
        self.layout.heads.len() + 1
    }

    pub fn stage_name(&self, stage: usize) -> String {
        stage.checked_sub(1).map_or("sources".into(), |index| format!("by-{}", self.layout.heads[index]))
    }

    /// Enough of its id to keep its names apart from those of the job's earlier clusters.
    pub fn tag(&self) -> String {
        format!("{:08x}", self.id.as_fields().0)
    }

    /// Also the name of the consumer group.
    pub fn task_topic(&self) -> String {
        format!("tidemill-{}-{}-tasks", self.job, self.tag())
    }

    pub fn shuffle_topic(&self, index: usize) -> String {
        format!(
            "tidemill-{}-{}-{}-{index}",
            self.job,
            self.tag(),
            self.stage_name(self.layout.shuffles[index].to_stage)
        )
    }

    pub fn check_layout(&self, layout: &Layout) -> Result<()> {
        let what = match &self.layout {
            own if own == layout => return Ok(()),
            own if own.topics != layout.topics => "its sources or their topics",
            _ => "where its records are repartitioned, or by which key,",
        };
        Err(Error::Refused(format!(
            "the pipeline has changed {what} since this cluster began, and that moves state between tasks. With the \
             old file, run `tidemill stop --savepoint URL`; then, with the new one, `run --cluster --from-savepoint URL`. \
             If that is the savepoint that this cluster began from, add `--rewind`"
        )))
    }
}
