//! Splits a pipeline into stages wherever its records must move between tasks.
//!
//! The first stage reads the sources. Each later stage begins with an operator whose input is shuffled, and includes
//! every operator that can run on its output without another shuffle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tidemill_core::connector::Source;
use tidemill_core::error::{Error, Result};
use tidemill_core::plan::{Delivery, SinkPlan, SourcePlan, TimePlan, producer_of};
use tidemill_core::record::KeyPlan;
use tidemill_core::task::Task;
use tidemill_dataflow::graph::{Graph, Plan, Share};
use tidemill_dataflow::operator::OperatorPlan;

#[derive(Clone)]
pub struct Stages {
    /// The operator that each stage begins with. The first stage has none.
    pub heads: Vec<Option<String>>,
    pub edges: Vec<Edge>,
    /// By the name of a source or an operator.
    homes: BTreeMap<String, Home>,
    /// The streams whose records must already be in the task that owns their key.
    placed: BTreeSet<String>,
    /// Keyed operators that were not told to repartition their input.
    joins: Vec<String>,
}

#[derive(Clone)]
struct Home {
    stage: usize,
    /// The sources that the records descend from.
    roots: BTreeSet<String>,
}

/// One input of a stage's first operator, which arrives by a shuffle.
#[derive(Clone, Debug)]
pub struct Edge {
    pub from_stage: usize,
    pub to_stage: usize,
    pub operator: String,
    pub input: String,
    /// The key to shuffle by. A record that lacks it stays in its task.
    pub key: KeyPlan,
    /// Whether the records all come from lookup tables.
    pub is_preloaded: bool,
}

fn own_key() -> KeyPlan {
    KeyPlan::Single("@key".into())
}

impl Stages {
    /// The input of the operators named in `moved` is shuffled, whatever their key.
    pub fn split(graph: &Graph, moved: &[&str]) -> Self {
        let plan = &graph.plan;
        let home = |source: &SourcePlan| (source.name.clone(), Home { stage: 0, roots: [source.name.clone()].into() });
        let homes = plan.sources.iter().map(home).collect();
        let mut stages =
            Self { heads: vec![None], edges: Vec::new(), homes, placed: BTreeSet::new(), joins: Vec::new() };
        plan.operators.iter().for_each(|operator| stages.add(operator, moved.contains(&&*operator.name), plan));
        for operator in plan.operators.iter().rev() {
            let is_in_place = stages.heads[stages.stage_of(&operator.name)].as_ref() != Some(&operator.name);
            let feeds_placed = stages.placed.iter().any(|stream| producer_of(stream) == operator.name);
            let inputs = operator.inputs.iter().filter(|input| is_in_place && (feeds_placed || input.key.is_some()));
            stages.placed.extend(inputs.map(|input| input.from.clone()));
        }
        stages
    }

    fn add(&mut self, operator: &OperatorPlan, is_moved: bool, plan: &Plan) {
        let homes: Vec<_> = operator.inputs.iter().map(|input| self.homes[input.producer()].clone()).collect();
        let roots = homes.iter().flat_map(|home| home.roots.iter().cloned()).collect();
        let is_rekeyed = operator.inputs.iter().flat_map(|input| &input.key).any(|key| *key != own_key());
        let mut stage = homes[0].stage;
        if is_moved || is_rekeyed || homes.iter().any(|home| home.stage != stage) {
            stage = self.heads.len();
            self.heads.push(Some(operator.name.clone()));
            for (input, home) in operator.inputs.iter().zip(&homes) {
                let mut roots = plan.sources.iter().filter(|source| home.roots.contains(&source.name));
                let edge = Edge {
                    from_stage: home.stage,
                    to_stage: stage,
                    operator: operator.name.clone(),
                    input: input.from.clone(),
                    key: input.key.clone().unwrap_or_else(own_key),
                    is_preloaded: roots.all(|source| source.preload),
                };
                if self.edges.iter().all(|known| known.name() != edge.name()) {
                    self.edges.push(edge);
                }
            }
        }
        self.joins.extend((operator.inputs[0].key.is_some() && !is_moved).then(|| operator.name.clone()));
        self.homes.insert(operator.name.clone(), Home { stage, roots });
    }

    /// The stage of a source, an operator or an output. An unknown name counts as the first stage.
    pub fn stage_of(&self, stream: &str) -> usize {
        self.homes.get(producer_of(stream)).map_or(0, |home| home.stage)
    }

    /// Whether some state relies on each key of this source being in one partition.
    pub fn is_placed(&self, source: &str) -> bool {
        self.placed.contains(source)
    }

    /// How many tasks there are for sources with these numbers of partitions.
    pub fn count_tasks(&self, partitions: &BTreeMap<String, u32>) -> Result<u32> {
        for operator in &self.joins {
            let mut roots = self.homes[operator].roots.iter().map(|source| (source, partitions[source]));
            let (first, count) = roots.next().expect("an operator has an input");
            // Shuffled records are spread over all tasks, whatever source they came from.
            let is_moved_already = self.heads[self.stage_of(operator)].as_ref().is_some_and(|head| head != operator)
                || self.edges.iter().any(|edge| edge.operator == *operator && edge.from_stage > 0);
            if let Some((other, differing)) = roots.find(|(_, other)| *other != count && !is_moved_already) {
                return Err(Error::Pipeline(format!(
                    "operators.{operator}.inputs: in a cluster, inputs that are joined must have the same partition \
                     count, but `{first}` has {count} and `{other}` has {differing}; make them equal, or give this \
                     operator `repartition = true`"
                )));
            }
        }
        Ok(partitions.values().copied().max().unwrap_or(1))
    }

    /// How many tasks an operator's keys are spread over.
    pub fn spread(&self, operator: &str, partitions: &BTreeMap<String, u32>) -> u32 {
        let in_place = self.homes.get(operator).filter(|home| home.stage == 0);
        let counts = partitions.iter().filter(|(source, _)| in_place.is_none_or(|home| home.roots.contains(*source)));
        counts.map(|(_, count)| *count).max().unwrap_or(1)
    }

    /// The plan for one stage of one task. Its sinks are those of the pipeline's sinks that it feeds, then its
    /// shuffles.
    pub fn plan(&self, whole: &Plan, stage: usize, task: Task, sources: Vec<SourcePlan>) -> Plan {
        let is_here = |stream: &&String| self.stage_of(stream) == stage;
        let sinks = whole
            .sinks
            .iter()
            .map(|sink| SinkPlan { inputs: sink.inputs.iter().filter(is_here).cloned().collect(), ..sink.clone() });
        let shuffles = self.edges.iter().filter(|edge| edge.from_stage == stage).map(|edge| SinkPlan {
            is_json: false,
            shuffle_key: Some(edge.key.clone()),
            ..SinkPlan::new(&edge.name(), vec![edge.input.clone()], &edge.name(), Delivery::ExactlyOnce)
        });
        Plan {
            sources,
            operators: whole.operators.iter().filter(|operator| is_here(&&operator.name)).cloned().collect(),
            sinks: sinks.filter(|sink| !sink.inputs.is_empty()).chain(shuffles).collect(),
            dead_letters_stay_behind: false,
            share: Some(Share { task, placed: self.placed.iter().filter(is_here).cloned().collect() }),
            ..whole.clone()
        }
    }
}

impl Edge {
    /// The name and target of the shuffle's sink. No sink of a pipeline can have such a name.
    pub fn name(&self) -> String {
        format!("{} to {}", self.input, self.operator)
    }

    /// The shuffle's source takes the input's own name, so that the operator and its state notice no difference.
    pub fn source_plan(&self, source: Arc<dyn Source>) -> SourcePlan {
        let time = TimePlan { idle_after: Duration::MAX, max_ahead: Duration::MAX, ..TimePlan::new(None) };
        SourcePlan {
            preload: self.is_preloaded,
            is_json: false,
            is_shuffle: true,
            ..SourcePlan::new(&self.input, source, Some(time))
        }
    }
}
