//! A job as its author describes it: sources, operators and sinks that refer to each other by name.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use tidemill_core::limits::Caps;
use tidemill_core::plan::{ErrorPolicy, FormatSettings, LIMITS_SETTING, SinkPlan, SourcePlan, TASK_SETTING, TimePlan};
use tidemill_core::task::Task;

use crate::metrics::Counters;
use crate::operator::OperatorPlan;

#[derive(Clone)]
pub struct Plan {
    pub name: String,
    pub sources: Vec<SourcePlan>,
    pub operators: Vec<OperatorPlan>,
    pub sinks: Vec<SinkPlan>,
    /// Where the dead letters go, as the pipeline file spells it.
    pub dead_letters: String,
    /// Whether each machine that runs the job may have its own file of dead letters.
    pub dead_letters_stay_behind: bool,
    pub policy: ErrorPolicy,
    pub checkpoint_interval: Duration,
    pub caps: Caps,
    /// Set if this is one stage of one of a cluster's tasks.
    pub share: Option<Share>,
}

#[derive(Clone)]
pub struct Share {
    pub task: Task,
    /// The streams that are read by their records' own keys, with no shuffle, so their keys must not change.
    pub placed: Vec<String>,
}

impl Plan {
    /// Zeroed counters for each source, operator and sink.
    pub fn new_counters(&self) -> Counters {
        Counters::new(self.sources.len(), self.operators.len(), self.sinks.len())
    }

    /// For each source and sink, the settings that affect the output.
    pub fn settings(&self) -> BTreeMap<String, serde_json::Value> {
        let sources = self.sources.iter().map(|source| {
            let time = source.time.as_ref().map(TimePlan::settings);
            let settings = json!({ "time": time, "preload": source.preload });
            (format!("source `{}`", source.name), joined(settings, &source.format))
        });
        let sink = |sink: &SinkPlan| {
            let settings = json!({ "inputs": sink.inputs, "path": sink.target });
            (format!("sink `{}`", sink.name), joined(settings, &sink.format))
        };
        let task = self.share.iter().map(|share| (TASK_SETTING.into(), json!(share.task.number)));
        let sizes = |caps: Caps| [caps.record_bytes, caps.key_bytes, caps.value_bytes, caps.nesting];
        let is_lowered = sizes(self.caps).into_iter().zip(sizes(Caps::USUAL)).any(|(set, usual)| set < usual);
        let limits = is_lowered.then(|| (LIMITS_SETTING.into(), json!(sizes(self.caps))));
        sources.chain(self.sinks.iter().map(sink)).chain(task).chain(limits).collect()
    }
}

fn joined(mut settings: serde_json::Value, format: &FormatSettings) -> serde_json::Value {
    format.iter().for_each(|(name, value)| settings[name] = json!(value));
    settings
}
