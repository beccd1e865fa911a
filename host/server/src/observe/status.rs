//! What `status --json` prints and the dashboard draws. Users rely on these names.
//!
//! Times are epoch milliseconds. Rates and shares cover the last few seconds. Counts are since this
//! process started, except for `totals`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemill_core::connector::Outage;
use tidemill_dataflow::step::Totals;
use tidemill_runtime::metrics::{CheckpointReport, Phase};

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub job: String,
    pub phase: Phase,
    pub at: i64,
    pub uptime_seconds: f64,
    pub workers: usize,
    /// Over the job's life.
    pub totals: Totals,
    /// None before the first watermark, and at the end of input.
    pub watermark: Option<i64>,
    pub sources: Vec<SourceStatus>,
    /// In topological order: each operator comes after its inputs.
    pub operators: Vec<OperatorStatus>,
    pub sinks: Vec<SinkStatus>,
    pub checkpoint: Option<CheckpointStatus>,
    pub checkpoint_interval_seconds: f64,
    /// Free space on the disk that holds the state.
    pub disk_free_bytes: Option<u64>,
    pub outages: Vec<Outage>,
    /// Set while a changed configuration is on trial. The counts do not advance meanwhile.
    #[serde(default)]
    pub trial: Option<TrialStatus>,
    /// Empty for a healthy job.
    pub findings: Vec<Finding>,
    /// `tasks` and `hosts` are only for a cluster, where the other fields are summed over the tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostStatus>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TrialStatus {
    pub seconds_left: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskStatus {
    pub task: u32,
    pub host: Option<String>,
    pub phase: TaskPhase,
    /// Why the task is not running, if that is known.
    pub problem: Option<String>,
    /// By operator.
    pub versions: BTreeMap<String, Version>,
    /// Over the job's life.
    pub read: u64,
    /// Source records that the task has yet to read.
    pub lag: Option<u64>,
    /// Messages in repartition topics that the task has yet to read. Each holds many records.
    pub repartition_lag: Option<u64>,
    /// The age of the oldest of its stages' last checkpoints.
    pub checkpoint_age_seconds: Option<f64>,
}

/// A task's phase is that of its least advanced stage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskPhase {
    Running,
    Starting,
    /// The host's operators cannot accept the task's state.
    Refused,
    /// The task keeps failing, so it is tried again only now and then.
    Parked,
    Unassigned,
}

impl TaskPhase {
    pub const ON_A_HOST: [Self; 4] = [Self::Running, Self::Starting, Self::Refused, Self::Parked];
}

impl std::fmt::Display for TaskPhase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    pub module: String,
    pub states: BTreeMap<String, u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HostStatus {
    pub name: String,
    pub workers: usize,
    /// For a standby, the other hosts' tasks whose last checkpoints it has on its disk.
    pub standby_for: Option<Vec<u32>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    #[serde(skip)]
    #[serde(rename = "is_relay")]
    pub is_shuffle: bool,
    pub read: u64,
    pub rate: f64,
    pub late: u64,
    pub dead: u64,
    pub partitions: usize,
    /// What is there to read, in `lag_unit`. None if that cannot be known.
    pub lag: Option<u64>,
    pub lag_unit: LagUnit,
    /// The WAL that a database keeps for this source's replication slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_bytes: Option<u64>,
    /// The lowest of its partitions' watermarks, each raised to at least the job's.
    pub watermark: Option<i64>,
    /// Up to ten of its partitions that hold the job's watermark, lowest first.
    #[serde(default)]
    pub holding: Vec<HolderStatus>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HolderStatus {
    pub partition: String,
    pub watermark: Option<i64>,
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LagUnit {
    Bytes,
    Records,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OperatorStatus {
    pub name: String,
    /// The query that this operator is a part of, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    pub inputs: Vec<String>,
    /// The start of its module's SHA-256.
    pub module: String,
    /// By the name of each state.
    #[serde(default)]
    pub state_versions: BTreeMap<String, u32>,
    pub records: u64,
    pub rate: f64,
    pub emitted: u64,
    /// The share of the time, from 0 to 1, that the job spends in this operator.
    pub busy: f64,
    pub late: u64,
    pub dead: u64,
    /// Summed over `states`.
    pub state_entries: u64,
    pub state_bytes: u64,
    pub states: Vec<StateStatus>,
    /// Timers that are set, and records held for `order = "event-time"`.
    pub timers: u64,
    pub timers_fired: u64,
    /// None if the operator has not looked up a key lately.
    pub cache_hit_rate: Option<f64>,
    /// The operator's own counters, over the job's life.
    pub counters: BTreeMap<String, u64>,
}

/// A state's size at the last estimate, which covers only what checkpoints have flushed.
#[derive(Clone, Serialize, Deserialize)]
pub struct StateStatus {
    pub name: String,
    pub version: u32,
    pub has_ttl: bool,
    pub entries: u64,
    /// The size of keys and values, before compression.
    pub bytes: u64,
    /// Whether the state was too large to count exactly.
    pub is_estimate: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SinkStatus {
    pub name: String,
    #[serde(skip)]
    #[serde(rename = "is_relay")]
    pub is_shuffle: bool,
    pub inputs: Vec<String>,
    pub target: String,
    pub written: u64,
    pub rate: f64,
    /// The share of the time spent writing to this sink.
    pub busy: f64,
    pub dead: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckpointStatus {
    pub age_seconds: f64,
    #[serde(flatten)]
    pub report: CheckpointReport,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    /// What the finding is about: "source", "operator", "sink" or "job".
    pub part: String,
    pub name: String,
    /// What is happening, and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Outage,
    Bottleneck,
    HeldWatermark,
    HotKey,
    GrowingState,
    SlowCheckpoints,
    FailingRecords,
    QuietInput,
    Trial,
    /// Anything else that the log has warned of.
    Warning,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Outage,
        Self::Bottleneck,
        Self::HeldWatermark,
        Self::HotKey,
        Self::GrowingState,
        Self::SlowCheckpoints,
        Self::FailingRecords,
        Self::QuietInput,
        Self::Trial,
        Self::Warning,
    ];

    pub fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| name.as_str().map(String::from)).expect("a kind is a word")
    }
}

/// One second of the dashboard's charts.
#[derive(Clone, Serialize)]
pub struct Point {
    pub at: i64,
    pub read_rate: f64,
    pub written_rate: f64,
    /// Each lag is None if no source's lag is known in that unit.
    pub lag_bytes: Option<u64>,
    pub lag_records: Option<u64>,
    pub state_bytes: u64,
    /// How long the last checkpoint took.
    pub checkpoint_seconds: Option<f64>,
}

impl Point {
    pub fn of(status: &Status) -> Self {
        let lag = |unit| {
            status
                .sources
                .iter()
                .filter(|source| source.lag_unit == unit)
                .filter_map(|source| source.lag)
                .reduce(|a, b| a + b)
        };
        Self {
            at: status.at,
            read_rate: status.sources.iter().map(|source| source.rate).sum(),
            written_rate: status.sinks.iter().map(|sink| sink.rate).sum(),
            lag_bytes: lag(LagUnit::Bytes),
            lag_records: lag(LagUnit::Records),
            state_bytes: status.operators.iter().map(|operator| operator.state_bytes).sum(),
            checkpoint_seconds: status.checkpoint.as_ref().and_then(|last| last.report.duration_seconds),
        }
    }
}
