//! Works out what a restart changes, and the baseline that its trial compares the new configuration with.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tidemill_core::error::Result;
use tidemill_core::plan::{LIMITS_SETTING, SourcePlan, TimePlan};
use tidemill_core::record::{Router, Stage};
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::input::Decoder;
use tidemill_dataflow::operator::OperatorPlan;
use tidemill_storage::{OperatorRecord, Saved, Snapshot};

use super::baseline::{Baseline, LineTest, OldSource};
use super::trial::Changes;
use crate::upgrade::Upgrade;

/// Rebuilds parts of the configuration that a checkpoint was taken with.
pub trait OldSetup: Send + Sync {
    fn operator(&self, saved: &Saved, record: &OperatorRecord) -> Result<OperatorPlan>;

    /// Whether [`Self::operator`] would rebuild the config that this operator had. The variables in that config may
    /// have changed since.
    fn has_config_of(&self, record: &OperatorRecord) -> bool;

    /// The line test of a source that had this `pattern`.
    fn line_test(&self, pattern: &str) -> Option<LineTest>;
}

/// How a start tries what has changed since the checkpoint.
#[derive(Clone)]
pub struct StartTrial {
    pub length: Duration,
    pub old: Arc<dyn OldSetup>,
}

impl StartTrial {
    /// `saved` has the old settings, and `before` is the job as it starts, with its old operators.
    pub(super) fn changes(
        &self,
        saved: Saved,
        before: Snapshot,
        graph: &Arc<Graph>,
        upgrade: Option<&Upgrade>,
    ) -> Changes {
        let new = graph.plan.settings();
        // A cluster's savepoint has no settings.
        let old = Some(&saved.manifest.snapshot.settings).filter(|old| !old.is_empty()).unwrap_or(&new).clone();
        let mut is_baseline_exact =
            saved.manifest.snapshot.operators.iter().all(|record| self.old.has_config_of(record));
        let old_setup = self.old.clone();
        let present = graph.clone();
        let mut baseline = Baseline::new(before, move || {
            let operators = saved.manifest.snapshot.operators.iter().map(|record| old_setup.operator(&saved, record));
            Graph::with_operators(&present.plan, operators.collect::<Result<_>>()?).map(Arc::new)
        });
        let successors = graph.plan.operators.iter().zip(upgrade.iter().flat_map(|upgrade| &upgrade.operators));
        let mut stages: Vec<_> =
            successors.filter(|(_, next)| next.is_changed).map(|(plan, _)| plan.name.clone()).collect();
        if old.get(LIMITS_SETTING) != new.get(LIMITS_SETTING) {
            is_baseline_exact = false;
            stages.extend(graph.plan.sources.iter().map(|source| source.name.clone()));
            stages.extend(graph.plan.operators.iter().map(|operator| operator.name.clone()));
        }
        for source in &graph.plan.sources {
            let part = Stage::Source(source.name.clone()).to_string();
            let Some(was) = old.get(&part).filter(|was| **was != new[&part]) else { continue };
            let pattern = was["pattern"].as_str().filter(|_| was["pattern"] != new[&part]["pattern"]);
            let plan = SourcePlan { time: TimePlan::from_settings(&was["time"]), ..source.clone() };
            let decoder = Decoder::new(plan, Router::new(graph.plan.caps));
            let takes_line = pattern.and_then(|pattern| self.old.line_test(pattern));
            let reading = |time: &TimePlan| (time.field.clone(), time.format.clone(), time.zone.clone(), time.unit);
            let is_retimed =
                decoder.plan.time.as_ref().is_some_and(|old| Some(reading(old)) != source.time.as_ref().map(reading));
            baseline.sources.insert(source.name.clone(), OldSource { decoder, takes_line, is_retimed });
            stages.push(source.name.clone());
            if without(was, "time") != without(&new[&part], "time") {
                is_baseline_exact = false;
                let readers = graph
                    .plan
                    .operators
                    .iter()
                    .filter(|reader| reader.inputs.iter().any(|input| input.from == source.name));
                stages.extend(readers.map(|reader| reader.name.clone()));
            }
        }
        for sink in &graph.plan.sinks {
            let part = Stage::Sink(sink.name.clone()).to_string();
            baseline.new_sinks.extend((old.get(&part) != new.get(&part)).then(|| sink.name.clone()));
        }
        Changes { baseline, stages, is_baseline_exact }
    }
}

fn without<'a>(settings: &'a Value, left_out: &str) -> BTreeMap<&'a String, &'a Value> {
    settings.as_object().into_iter().flatten().filter(|(name, _)| *name != left_out).collect()
}
