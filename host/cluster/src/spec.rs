//! The cluster spec: all that is fixed for a cluster's lifetime. A restore or a fresh start creates a new cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemill_connectors::Location;
use tidemill_core::record::KeyPlan;
use tidemill_core::{Error, Result};
use tidemill_pipeline::queries::KnownTables;
use tidemill_storage::{SinkRecord, Store};
use uuid::Uuid;

use crate::objects::{encode, read};

const SPECS: &str = "cluster/charters";
pub(crate) const FORMAT: u32 = 1;

/// A stored format: every later release must be able to read it.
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
    /// The partition count of each source at bootstrap.
    pub partitions: BTreeMap<String, u32>,
    /// The replication factor of the internal topics, copied from the input.
    pub replicas: i32,
    /// The largest message that the repartition topics take. Specs from the first release lack this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_bytes_max: Option<usize>,
    pub layout: Layout,
    /// The lineage of the single-host job that this cluster replaced.
    pub replaces: Option<Uuid>,
    pub restored: Option<Restored>,
    /// The sinks' positions from the job's time on one host, kept in case it returns to one.
    pub sinks: Vec<SinkRecord>,
    /// The column types at bootstrap. Hosts that start together may sample different ones, and all must use the same.
    #[serde(default, skip_serializing_if = "KnownTables::is_empty")]
    pub tables: KnownTables,
}

/// Everything that decides which task and stage a piece of state belongs to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The topic of each source.
    pub topics: BTreeMap<String, String>,
    /// The operator that begins each stage after the first.
    pub heads: Vec<String>,
    #[serde(rename = "relays")]
    pub shuffles: Vec<Shuffle>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shuffle {
    /// The name of the shuffle's sink in `from_stage`.
    pub name: String,
    /// The name of the shuffle's source in `to_stage`.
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
    /// Set if the savepoint's cluster was divided as this one is, so that each task starts from its own parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_division: Option<Division>,
}

/// How a cluster has divided its state. Savepoints store this.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Division {
    pub layout: Layout,
    pub partitions: BTreeMap<String, u32>,
    /// See [`ClusterSpec::are_keys_hashed`].
    pub are_keys_hashed: bool,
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

    /// Stores the spec. Returns `Error::Fenced` if another spec already has its number.
    pub fn create(&self, root: &Store) -> Result<()> {
        root.create_object(&Self::path(self.number), encode(self))
    }

    /// Whether a restore has placed the first stage's keys by their hash. Otherwise the topics' producers placed them.
    pub fn are_keys_hashed(&self) -> bool {
        let is_hashed = |restored: &Restored| restored.same_division.as_ref().is_none_or(|old| old.are_keys_hashed);
        self.restored.as_ref().is_some_and(is_hashed)
    }

    pub fn division(&self) -> Division {
        Division {
            layout: self.layout.clone(),
            partitions: self.partitions.clone(),
            are_keys_hashed: self.are_keys_hashed(),
        }
    }

    pub fn stages(&self) -> usize {
        self.layout.heads.len() + 1
    }

    pub fn stage_name(&self, stage: usize) -> String {
        stage.checked_sub(1).map_or("sources".into(), |index| format!("by-{}", self.layout.heads[index]))
    }

    /// A prefix of the cluster's id, which keeps its topic and folder names apart from those of earlier clusters.
    pub fn tag(&self) -> String {
        format!("{:08x}", self.id.as_fields().0)
    }

    /// The topic whose partitions stand for the tasks. The consumer group has the same name.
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
