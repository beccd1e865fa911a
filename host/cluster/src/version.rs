//! One host's version of the pipeline. Builds the graph and the sinks for each stage of each task.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidemill_connectors::kafka::{self, Decoding, KafkaShuffleWriter, KafkaSource, Keys, Share, Start, Topic};
use tidemill_core::connector::{Outages, Sink};
use tidemill_core::limits::Caps;
use tidemill_core::plan::producer_of;
use tidemill_core::task::Task;
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_pipeline::{Loader, Pipeline};
use tidemill_runtime::shuffle::{Bundler, ParkedTasks, ShuffleSink, ShuffleSource, Stages};
use tidemill_runtime::upgrade::{Chain, empty_snapshot};
use tidemill_storage::{OperatorRecord, Saved, Snapshot, StateRecord};

use crate::cluster::Cluster;
use crate::history::{History, StageVersion};
use crate::spec::{ClusterSpec, Layout, Shuffle};
use crate::topics::{record_bytes_within, shuffle_message_bytes};

/// The disk space that one shuffle of one task may fill while it waits for a sender.
const SPOOL_BYTES: usize = 1 << 30;

pub struct Version {
    pipeline: Arc<Pipeline>,
    graph: Arc<Graph>,
    stages: Stages,
    layout: Layout,
    drop_state: Vec<String>,
    /// The stored operator versions that `drop_state` applies to. A task may arrive later with newer ones.
    droppable: Vec<OperatorRecord>,
    /// For each name in `drop_state`, the versions that it does not apply to.
    spared: BTreeMap<String, BTreeSet<StageVersion>>,
    /// The writer of each shuffle, while some task uses it.
    bundlers: Mutex<BTreeMap<usize, Weak<Bundler>>>,
    /// The topic of the first source by name. The repartition topics are on the same brokers.
    topic: Topic,
}

impl Version {
    pub fn new(pipeline: Arc<Pipeline>, graph: Arc<Graph>, drop_state: Vec<String>) -> Result<Self> {
        pipeline.check_for_cluster()?;
        pipeline.check_upserts_for_cluster(&graph)?;
        check_dropped_parts(&graph, &drop_state)?;
        let stages = pipeline.stages(&graph);
        let mut topics = pipeline.topics()?;
        let shuffles = stages.edges.iter().map(|edge| Shuffle {
            name: edge.name(),
            input: edge.input.clone(),
            key: edge.key.clone(),
            from_stage: edge.from_stage,
            to_stage: edge.to_stage,
        });
        let layout = Layout {
            topics: topics.iter().map(|(source, topic)| (source.clone(), topic.name.to_string())).collect(),
            heads: stages.heads.iter().flatten().cloned().collect(),
            shuffles: shuffles.collect(),
        };
        let (_, topic) = topics.pop_first().expect("a pipeline has a source");
        Ok(Self {
            pipeline,
            graph,
            stages,
            layout,
            drop_state,
            droppable: Vec::new(),
            spared: BTreeMap::new(),
            bundlers: Mutex::default(),
            topic,
        })
    }

    /// Plans the queries again with the column types of the cluster that this host has joined.
    pub fn with_tables_of(self, cluster: &Cluster, loader: &Loader) -> Result<Self> {
        if !self.pipeline.has_queries() {
            return Ok(self);
        }
        let graph = Arc::new(self.pipeline.graph_with(loader, &cluster.known_tables()?)?);
        let version = Self::new(self.pipeline, graph, self.drop_state)?;
        cluster.spec().check_layout(version.layout())?;
        Ok(version)
    }

    pub(crate) fn pipeline(&self) -> &Arc<Pipeline> {
        &self.pipeline
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn stages(&self) -> &Stages {
        &self.stages
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn drop_state(&self) -> &[String] {
        &self.drop_state
    }

    pub(crate) fn stage_versions(&self) -> Vec<StageVersion> {
        self.stage_versions_of(&empty_snapshot(&self.graph).operators)
    }

    fn stage_versions_of(&self, operators: &[OperatorRecord]) -> Vec<StageVersion> {
        let of_stage = |stage| StageVersion::of(operators.iter().filter(|it| self.stages.stage_of(&it.name) == stage));
        (0..self.stages.heads.len()).map(of_stage).collect()
    }

    /// Records that a host starts with this version. A supervisor may repeat a command line long after its
    /// `--drop-state` has done its work, so that flag is limited to the versions that it can have been meant for.
    pub(crate) fn starting_in(mut self, cluster: &Cluster, savepoint: Option<&Saved>) -> Result<Self> {
        let stages = self.stage_versions();
        let mut stored = Vec::new();
        if History::read(cluster.folder())?.is_empty() {
            let pieces = cluster.pieces(0..1)?;
            stored.extend(pieces.iter().map(|piece| StageVersion::of(&piece.saved.manifest.snapshot.operators)));
            if let Some(saved) = savepoint.filter(|_| pieces.is_empty()) {
                stored = self.stage_versions_of(&saved.manifest.snapshot.operators);
            }
        }
        let history = History::update(cluster.folder(), |history| {
            history.begin_with(&stored);
            history.note_start(&stages, &self.drop_state);
        })?;
        if history.is_outdated(&stages) {
            tracing::warn!(
                "this host's pipeline is older than the cluster's, so it takes no task that has been upgraded"
            );
            self.drop_state.clear();
        }
        self.spared = self.drop_state.iter().map(|name| (name.clone(), history.spared_by(name))).collect();
        self.with_drops_bound_to(cluster).map(Self::sparing_newer_state)
    }

    /// Limits `--drop-state` to the operator versions that the cluster's tasks have now.
    pub(crate) fn with_drops_bound_to(mut self, cluster: &Cluster) -> Result<Self> {
        if !self.drop_state.is_empty() {
            let pieces = cluster.pieces(0..cluster.spec().tasks)?.into_iter();
            self.droppable = pieces.flat_map(|piece| piece.saved.manifest.snapshot.operators).collect();
            self.check_dropped_chains()?;
        }
        Ok(self)
    }

    /// Refuses to drop only one of two chained queries. A stage's own upgrade sees only one of them.
    fn check_dropped_chains(&self) -> Result<()> {
        let drops = self.drops_in_effect();
        let is_dropped = |part: &OperatorRecord| drops.iter().any(|name| part.is_named(name));
        let operators = empty_snapshot(&self.graph).operators;
        let chains = Chain::among(&operators);
        let Some(chain) = chains.iter().find(|chain| is_dropped(chain.writer) != is_dropped(chain.reader)) else {
            return Ok(());
        };
        let [writer, reader] = chain.queries();
        Err(Error::Refused(format!(
            "query `{reader}` reads the changes of `{writer}`, so neither can start from nothing alone; edit both, if \
             only by a comment, and pass `--drop-state {writer} --drop-state {reader}`"
        )))
    }

    /// Exempts state that is newer than this version's from `--drop-state`.
    fn sparing_newer_state(mut self) -> Self {
        let is_newer = |record: &OperatorRecord, StateRecord { declared: stored, .. }: &StateRecord| {
            let nodes = self.graph.operators.iter().filter(|node| node.plan.name == record.name);
            nodes
                .flat_map(|node| &node.declared.states)
                .any(|own| own.name == stored.name && own.version < stored.version)
        };
        self.droppable.retain(|record| !record.states.iter().any(|state| is_newer(record, state)));
        self
    }

    pub(crate) fn targets(&self) -> BTreeSet<String> {
        let plan = &self.graph.plan;
        let routes = plan.sinks.iter().flat_map(|sink| sink.inputs.iter().map(|input| (input.as_str(), &sink.target)));
        routes.chain([("dead letters", &plan.dead_letters)]).map(|(what, to)| format!("{what} -> {to}")).collect()
    }

    /// The `--drop-state` names that apply to a task whose checkpoint is `stored`.
    pub(crate) fn drops_for(&self, stored: &Snapshot) -> Vec<String> {
        let is_known = |record: &OperatorRecord| self.droppable.iter().any(|known| is_same_version(known, record));
        let is_meant = |name: &&String| {
            stored.operators.iter().any(|record| record.is_named(producer_of(name)) && is_known(record))
        };
        self.drop_state.iter().filter(is_meant).filter(|name| !self.spares(name, stored)).cloned().collect()
    }

    /// Whether `--drop-state name` has been used up, for a task whose checkpoint is `stored`.
    pub(crate) fn spares(&self, name: &str, stored: &Snapshot) -> bool {
        self.spared.get(name).is_some_and(|spared| spared.contains(&StageVersion::of(&stored.operators)))
    }

    /// The `--drop-state` names that match something that a task has stored under another module or config.
    pub(crate) fn drops_in_effect(&self) -> Vec<String> {
        let own = empty_snapshot(&self.graph).operators;
        let holds = |record: &OperatorRecord, name: &str| {
            let states = record.states.iter().map(|state| &state.declared.name);
            let mut parts = states.chain(record.timers.iter().map(|timer| &timer.name));
            (record.is_named(name) || parts.any(|part| format!("{}.{part}", record.name) == name))
                && !own.iter().any(|own| is_same_version(own, record))
        };
        self.drop_state.iter().filter(|name| self.droppable.iter().any(|record| holds(record, name))).cloned().collect()
    }

    fn shuffle_topic(&self, spec: &ClusterSpec, index: usize) -> Topic {
        self.topic.sibling(&spec.shuffle_topic(index))
    }

    /// The limits on records for a later stage. A record that the topic refused would block the task forever.
    fn shuffle_caps(&self, spec: &ClusterSpec) -> Caps {
        let caps = self.graph.plan.caps;
        let most = spec.message_bytes_max.map_or(usize::MAX, record_bytes_within);
        Caps { record_bytes: caps.record_bytes.min(most), value_bytes: caps.value_bytes.min(most), ..caps }
    }

    pub(crate) fn has_state(&self, stage: usize) -> bool {
        self.graph.operators.iter().any(|node| node.is_keyed() && self.stages.stage_of(&node.plan.name) == stage)
    }

    /// Whether a stage has the operator that `OPERATOR[.STATE]` names, or a part of the query of that name.
    pub(crate) fn is_in_stage(&self, name: &str, stage: usize) -> bool {
        let parts = self.graph.operators.iter().filter(|node| node.declared.query.as_deref() == Some(name));
        parts.map(|node| &*node.plan.name).chain([name]).any(|name| self.stages.stage_of(name) == stage)
    }

    /// The `--drop-state` names, without those of other stages' operators.
    pub(crate) fn drops_of(&self, stage: usize) -> Vec<String> {
        let is_elsewhere = |name: &str| {
            self.graph.plan.operators.iter().any(|operator| operator.name == producer_of(name))
                && !self.is_in_stage(name, stage)
        };
        self.drop_state.iter().filter(|name| !is_elsewhere(name)).cloned().collect()
    }

    pub(crate) fn stage_graph(
        &self,
        spec: &ClusterSpec,
        task: Task,
        stage: usize,
        spool_folder: &Path,
        parked_by_stage: &[ParkedTasks],
    ) -> Result<Arc<Graph>> {
        let share = |source: &str| {
            let placed = if spec.are_keys_hashed() { Keys::Hashed } else { Keys::Fixed };
            let keys = if self.stages.is_placed(source) { placed } else { Keys::Anywhere };
            Share { task, partitions: spec.partitions[source], keys, is_shuffle: false }
        };
        let shuffle: Vec<_> =
            self.stages.edges.iter().filter(|edge| edge.from_stage == stage).map(|edge| &edge.input).collect();
        let caps = |source: &str| match shuffle.iter().any(|input| *input == source) {
            true => self.shuffle_caps(spec),
            false => self.graph.plan.caps,
        };
        let mut sources = if stage == 0 { self.pipeline.task_sources(share, caps)? } else { Vec::new() };
        for (index, edge) in self.stages.edges.iter().enumerate().filter(|(_, edge)| edge.to_stage == stage) {
            let topic = self.shuffle_topic(spec, index);
            let group = topic.name.to_string();
            let partition = topic.partition_name(task.number as i32);
            let whole = Decoding { caps: Caps { record_bytes: usize::MAX, ..Caps::USUAL }, ..Decoding::default() };
            let log = KafkaSource::new(
                topic,
                group,
                Start::Earliest,
                whole,
                Share { task, is_shuffle: true, ..Share::default() },
            );
            let source = ShuffleSource {
                log: Arc::new(log),
                partition,
                position_at: kafka::position_at,
                senders: task.count,
                // Results would be wrong without all of a lookup table, so those senders are always waited for.
                parked: if edge.is_preloaded {
                    ParkedTasks::default()
                } else {
                    parked_by_stage[edge.from_stage].clone()
                },
                spool_folder: spool_folder.into(),
                spool_bytes: SPOOL_BYTES,
            };
            sources.push(edge.source_plan(Arc::new(source)));
        }
        let mut plan = self.stages.plan(&self.graph.plan, stage, task, sources);
        if plan.operators.iter().any(|operator| shuffle.iter().any(|input| producer_of(input) == operator.name)) {
            plan.caps.value_bytes = self.shuffle_caps(spec).value_bytes;
        }
        Graph::new(plan).map(Arc::new)
    }

    fn bundler(&self, spec: &ClusterSpec, shuffle: usize) -> Result<Arc<Bundler>> {
        let mut bundlers = self.bundlers.lock();
        if let Some(open) = bundlers.get(&shuffle).and_then(Weak::upgrade) {
            return Ok(open);
        }
        let message_bytes = shuffle_message_bytes(self.graph.plan.caps);
        let bundler =
            Bundler::new(Box::new(KafkaShuffleWriter::open(self.shuffle_topic(spec, shuffle), message_bytes)?));
        bundlers.insert(shuffle, Arc::downgrade(&bundler));
        Ok(bundler)
    }

    /// Opens the sinks of a stage's graph in order, followed by the dead-letter sink.
    pub(crate) fn open_sinks(
        &self,
        spec: &ClusterSpec,
        (task, stage): (Task, usize),
        graph: &Graph,
        outages: &Outages,
    ) -> Result<Vec<Arc<dyn Sink>>> {
        let writer = format!("{}-{}-{}", spec.tag(), spec.stage_name(stage), task.number);
        let mut outputs = self.pipeline.task_outputs(&writer, &self.graph.plan.sinks)?;
        let dead_letters = outputs.pop().expect("they come last");
        outputs.retain(|output| graph.plan.sinks.iter().any(|sink| sink.name == output.plan.name));
        let shuffles =
            self.stages.edges.iter().enumerate().filter(|(_, edge)| edge.from_stage == stage).map(|(index, _)| {
                Ok(Arc::new(ShuffleSink { bundler: self.bundler(spec, index)?, task }) as Arc<dyn Sink>)
            });
        outputs
            .into_iter()
            .map(|output| output.open(outages))
            .chain(shuffles)
            .chain([dead_letters.open(outages)])
            .collect()
    }
}

/// Refuses to drop a part of a query and keep state that depends on it: that of a later part, or of an earlier part that
/// takes rows back. A stage's own upgrade cannot tell, since it sees only the parts in that stage.
fn check_dropped_parts(graph: &Graph, drop_state: &[String]) -> Result<()> {
    for dropped in graph.operators.iter().filter(|node| drop_state.contains(&node.plan.name)) {
        let Some(query) = dropped.declared.query.as_ref().filter(|query| !drop_state.contains(query)) else { continue };
        let is_input = |name: &str| dropped.plan.inputs.iter().any(|input| input.producer() == name);
        let mut updating = graph.operators.iter().filter(|node| node.declared.is_updating).map(|node| &node.plan.name);
        if let Some(name) = updating.find(|name| is_input(name) && !drop_state.contains(name)) {
            return Err(Error::Refused(format!(
                "part `{name}` would take back rows that `{}` no longer has once that part starts again from nothing; \
                 add `--drop-state {name}`",
                dropped.plan.name
            )));
        }
        let mut fed = vec![&*dropped.plan.name];
        // Each operator comes after its inputs.
        for node in graph.operators.iter().filter(|node| node.declared.query.as_ref() == Some(query)) {
            if !node.plan.inputs.iter().any(|input| fed.contains(&input.producer())) {
                continue;
            }
            let name = &node.plan.name;
            if node.is_keyed() && !drop_state.contains(name) {
                return Err(Error::Refused(format!(
                    "the state of part `{name}` was built from the rows of `{}`, and would be wrong once that part \
                     starts again from nothing; add `--drop-state {name}`",
                    dropped.plan.name
                )));
            }
            fed.push(name);
        }
    }
    Ok(())
}

fn is_same_version(a: &OperatorRecord, b: &OperatorRecord) -> bool {
    (&a.name, &a.module, &a.config) == (&b.name, &b.module, &b.config)
}
