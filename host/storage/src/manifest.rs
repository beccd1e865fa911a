//! The manifest, which describes one checkpoint of a job. Every later release must be able to read this format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tidemill_core::declaration::{StateDeclaration, TimerDeclaration};
use tidemill_core::error::{Error, Result};
use tidemill_core::plan::{Delivery, InputPlan, Order, TASK_SETTING};
use tidemill_core::record::{Ledger, LetterId};
use tidemill_core::store::layout::TableId;
use tidemill_core::time::{PerClock, Timestamp};
use tidemill_dataflow::input::PartitionProgress;
use tidemill_dataflow::operator::Sighting;
use tidemill_dataflow::state::ExpiryLedger;
use tidemill_dataflow::step::{Clocks, Streak, Totals};
use uuid::Uuid;

use crate::inline::Inline;
use crate::parts::Parts;

/// The format version. It covers the manifest, `store::layout`, and the entries of timer queues.
const FORMAT: u32 = 2;
/// The version of a manifest with `parts`. A release that ignored them would restore no state.
const FORMAT_WITH_PARTS: u32 = 3;

/// Increases over the whole life of the store, even when the job starts over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckpointId(pub u64);

impl CheckpointId {
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Returns `None` for the first id, which is 1.
    pub fn previous(self) -> Option<Self> {
        (self.0 > 1).then(|| Self(self.0 - 1))
    }
}

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: CheckpointId,
    pub job: String,
    /// Identifies the process or savepoint that wrote this manifest.
    pub owner: Uuid,
    pub taken_at: Timestamp,
    /// Whether the previous manifest is kept until the next is written. Keeping two makes it possible to detect the
    /// loss of the latest.
    #[serde(default)]
    pub keeps_previous: bool,
    pub snapshot: Snapshot,
}

/// The state of a job between two steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Identifies an unbroken chain of checkpoints. It changes whenever the job starts from anything but its own last
    /// checkpoint.
    pub lineage: Uuid,
    /// The `owner` of the savepoint that this lineage began from.
    pub restored_from: Option<Uuid>,
    pub clocks: Clocks,
    pub totals: Totals,
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub dead_letters: Ledger,
    /// The `max_delay` that would have kept every record from being late.
    pub needed_delay: Option<Duration>,
    pub partitions: Vec<PartitionProgress>,
    /// The object that holds most of `partitions`, if there are many. Reading the manifest merges them back in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition_list: Option<PartitionList>,
    /// The sources that have processed a record successfully.
    #[serde(rename = "proven_sources")]
    pub succeeded_sources: Vec<String>,
    /// The current failure streak of each stage that has one, keyed by the stage's name in messages.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub streaks: BTreeMap<String, Streak>,
    /// Sightings of expected fields, by operator and then by the checksum of the field's path. The path itself is not
    /// stored, since it may contain a variable's value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sightings: BTreeMap<String, BTreeMap<String, Sighting>>,
    pub operators: Vec<OperatorRecord>,
    pub sinks: Vec<SinkRecord>,
    /// `Plan::settings`, used to detect whether a finished job would now produce different output.
    pub settings: BTreeMap<String, serde_json::Value>,
    pub next_table: TableId,
    pub expiries: ExpiryLedger,
    /// The state store's files, by name.
    pub files: BTreeMap<String, Object>,
    /// The operators' code, by digest.
    pub modules: BTreeMap<String, Object>,
    /// Set only in a cluster's savepoint. The parts then hold all the state, and `files` is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<Parts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionList {
    pub object: Object,
    /// The indexes of listed partitions that have since advanced or disappeared, in ascending order.
    pub outdated: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OperatorRecord {
    pub name: String,
    /// A key of the snapshot's `modules`.
    pub module: String,
    pub config: String,
    pub inputs: Vec<InputPlan>,
    pub order: Order,
    pub states: Vec<StateRecord>,
    pub timers: Vec<TimerDeclaration>,
    pub timer_tables: PerClock<TableId>,
    pub counters: BTreeMap<String, u64>,
    /// Whether the operator has processed a record successfully.
    #[serde(rename = "proven")]
    pub has_succeeded: bool,
    /// The number of records received, which gives buffered records their sequence numbers.
    pub arrivals: u64,
    /// Greater than the sequence number of every list element.
    pub next_element: u64,
    pub largest_value: usize,
    /// This field and the next four are set only for a part of a query. `Declared` describes them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub element_names: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_updating: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key_columns: Vec<Vec<String>>,
}

impl OperatorRecord {
    /// Whether `name` is the name of this operator, or of the query that it is a part of.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.query.as_deref() == Some(name)
    }

    /// Whether the operator can have state, timers or held records.
    pub fn is_stateful(&self) -> bool {
        !self.states.is_empty() || !self.timers.is_empty() || self.order == Order::EventTime
    }

    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.states.iter().map(|state| state.table).chain([self.timer_tables.event, self.timer_tables.processing])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRecord {
    pub table: TableId,
    pub declared: StateDeclaration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkRecord {
    pub target: String,
    pub delivery: Delivery,
    /// The number of bytes that the sink holds once `staged` is published.
    pub end: u64,
    /// Committed output that may not all be published yet.
    pub staged: Option<Object>,
    /// For a shuffle sink: whether its last message said that the job had caught up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_caught_up: bool,
}

impl SinkRecord {
    /// Whether the job may have written past `end` before it stopped.
    pub fn is_open_ended(&self) -> bool {
        self.delivery == Delivery::AtLeastOnce && self.staged.is_none()
    }

    pub fn staged_from(&self) -> u64 {
        self.end - self.staged.as_ref().map_or(0, |staged| staged.bytes)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// Relative to the root of the store, so that the store can be moved.
    pub path: String,
    pub bytes: u64,
    pub crc32: u32,
    /// The bytes themselves, if the manifest holds them. Nothing is stored at `path` then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<Inline>,
}

impl Object {
    /// An object that its manifest holds. `path` names it in messages.
    pub fn inline(path: String, bytes: Bytes) -> Self {
        Self { path, bytes: bytes.len() as u64, crc32: crc32fast::hash(&bytes), inline: Some(Inline(bytes)) }
    }

    /// Where the object is stored, unless its manifest holds it.
    pub fn stored_path(&self) -> Option<&String> {
        self.inline.is_none().then_some(&self.path)
    }
}

impl Snapshot {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        let staged = self.sinks.iter().flat_map(|sink| &sink.staged);
        self.lasting_objects().chain(staged)
    }

    /// The objects that a later checkpoint may also refer to.
    pub fn lasting_objects(&self) -> impl Iterator<Item = &Object> {
        self.files.values().chain(self.modules.values()).chain(self.partition_list.iter().map(|list| &list.object))
    }

    /// Whether the manifest itself holds staged output.
    pub fn has_inline_output(&self) -> bool {
        self.sinks.iter().flat_map(|sink| &sink.staged).any(|staged| staged.inline.is_some())
    }

    pub fn sink(&self, target: &str) -> Option<&SinkRecord> {
        self.sinks.iter().find(|sink| sink.target == target)
    }

    pub fn begun_partitions(&self) -> impl Iterator<Item = &PartitionProgress> {
        self.partitions.iter().filter(|partition| partition.position.is_some())
    }

    pub fn is_finished(&self) -> bool {
        self.clocks.reached == Timestamp::END
    }

    /// Whether rewinding to `saved` would publish some output a second time.
    pub fn has_output_since(&self, saved: &Self) -> bool {
        let output = |snapshot: &Self| snapshot.totals.written + snapshot.totals.dead;
        output(self) > output(saved) || (self.lineage != saved.lineage && output(self) > 0)
    }

    /// The series in which the steps of `job` number their dead letters. Each stage of each task has its own. It names
    /// the job, since several jobs may write to one topic.
    pub fn letter_series(&self, job: &str) -> Arc<str> {
        let task = self.settings.get(TASK_SETTING);
        task.map_or(job.into(), |task| format!("{job}.task{task}-{:08x}", self.lineage.as_fields().0).into())
    }

    /// The series of the records that sinks reject as they publish, which are numbered on another thread.
    pub fn rejection_series(&self, job: &str) -> Arc<str> {
        format!("{}.sink", self.letter_series(job)).into()
    }

    /// The task that wrote a dead letter, if a task did.
    pub fn task_of_letter(id: &LetterId) -> Option<u32> {
        id.series().split_once(".task")?.1.split_once('-')?.0.parse().ok()
    }

    /// Fails if this snapshot holds only one task's share of a job.
    pub fn check_whole(&self) -> Result<()> {
        let Some(task) = self.settings.get(TASK_SETTING) else { return Ok(()) };
        Err(Error::Refused(format!(
            "this savepoint has only what task {task} of a cluster held before an upgrade, which `tidemill state` can \
             read; restore one that `tidemill savepoint` took"
        )))
    }

    /// Whether the job has done nothing yet, in which case any pipeline may take it over.
    pub fn is_blank(&self) -> bool {
        self.totals.read == 0 && self.files.is_empty() && self.restored_from.is_none() && !self.is_finished()
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    crc32: u32,
    #[serde(borrow)]
    manifest: &'a RawValue,
}

impl Manifest {
    pub fn new(id: CheckpointId, job: &str, taken_at: Timestamp, snapshot: Snapshot) -> Self {
        Self { id, job: job.into(), owner: Uuid::new_v4(), taken_at, keeps_previous: true, snapshot }
    }

    pub fn encode(&self) -> Vec<u8> {
        let manifest = serde_json::value::to_raw_value(self).expect("a manifest is plain data");
        let format = if self.snapshot.parts.is_some() { FORMAT_WITH_PARTS } else { FORMAT };
        let envelope = Envelope { format, crc32: crc32fast::hash(manifest.get().as_bytes()), manifest: &manifest };
        serde_json::to_vec(&envelope).expect("a manifest is plain data")
    }

    pub fn decode(bytes: &[u8], place: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let damaged = |cause| Error::damaged(place, cause);
        let Versioned { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        if !(1..=FORMAT_WITH_PARTS).contains(&format) {
            return Err(Error::Refused(format!(
                "{place} has format version {format}, and this release reads up to version {FORMAT_WITH_PARTS}; use the \
                 release that wrote it, or a later one"
            )));
        }
        let Envelope { crc32, manifest, .. } = serde_json::from_slice(bytes).map_err(damaged)?;
        if crc32fast::hash(manifest.get().as_bytes()) != crc32 {
            return Err(Error::damaged(place, "it fails its checksum"));
        }
        let manifest: Self = match format {
            1 => serde_json::from_str(manifest.get()).map(from_format_1).and_then(|text| serde_json::from_str(&text)),
            _ => serde_json::from_str(manifest.get()),
        }
        .map_err(damaged)?;
        if manifest.snapshot.parts.is_some() != (format == FORMAT_WITH_PARTS) {
            return Err(Error::damaged(place, "its format version does not match its content"));
        }
        Ok(manifest)
    }
}

/// Upgrades a format 1 manifest. All sources then shared one position type, which is now each connector's version 1.
fn from_format_1(mut manifest: Value) -> String {
    let partitions = manifest.pointer_mut("/snapshot/partitions").and_then(Value::as_array_mut);
    for position in partitions.into_iter().flatten().filter_map(|partition| partition.get_mut("position")) {
        let is_unopened = *position == json!({ "offset": 0, "line": 0, "fingerprint": 0 });
        *position = if is_unopened { Value::Null } else { json!({ "version": 1, "data": position.take() }) };
    }
    manifest.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_is_noticed() {
        let manifest = Manifest::new(CheckpointId(7), "job", Timestamp(1), Snapshot::default());
        let bytes = manifest.encode();
        assert_eq!(Manifest::decode(&bytes, "here").unwrap(), manifest);
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Manifest::decode(&flipped, "here").is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = Manifest::decode(br#"{"format":4,"shape":"unknown"}"#, "here").unwrap_err();
        assert!(error.to_string().contains("format version 4"), "{error}");
    }
}
