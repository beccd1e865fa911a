//! `tidemill check`: validates a pipeline and its modules without running it, and lists its state.

use std::collections::BTreeMap;
use std::fmt::Write;

use tidemill_core::Result;
use tidemill_core::declaration::Declared;
use tidemill_core::error::list_names;
use tidemill_dataflow::operator::Node;
use tidemill_pipeline::Loader;
use tidemill_server::observe::text::counted;

use super::{PipelineArgument, summary};
use crate::console::say;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// Also check that it can run as a cluster, and show where its records would move
    #[arg(long)]
    cluster: bool,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        let graph = pipeline.graph(&Loader::new())?;
        let mut warnings = graph.warnings.clone();
        let mut counts = BTreeMap::new();
        for source in &graph.plan.sources {
            let found = source.source.survey();
            counts.extend(found.iter().map(|partitions| (source.name.clone(), partitions.len() as u32)));
            match found {
                Ok(partitions) if partitions.len() == 1 => say(&format!("source {}: {}", source.name, partitions[0])),
                Ok(partitions) => say(&format!("source {}: {} partitions", source.name, partitions.len())),
                // Only a warning, since the input may appear before the job is run.
                Err(error) => warnings.push(format!("source `{}` cannot be read yet: {error}", source.name)),
            }
        }
        for node in &graph.operators {
            say(&describe(node));
            warnings.extend(node.declared.states.iter().filter(|state| state.ttl.is_none()).map(|state| {
                format!(
                    "state `{}.{}` has no TTL, so each key's entry stays until the operator clears it",
                    node.plan.name, state.name
                )
            }));
        }
        for sink in &graph.plan.sinks {
            say(&format!("sink {}: {} to {}", sink.name, list_names(&sink.inputs), pipeline.show(&sink.target)));
        }
        let is_for_cluster = self.cluster || pipeline.is_meant_for_cluster();
        if is_for_cluster {
            pipeline.check_for_cluster()?;
        }
        let stages = pipeline.stages(&graph);
        let is_all_kafka = pipeline.topics()?.len() == graph.plan.sources.len();
        match (is_all_kafka && counts.len() == graph.plan.sources.len()).then(|| pipeline.count_tasks(&stages, &counts))
        {
            Some(Err(mismatch)) if is_for_cluster => return Err(mismatch),
            Some(Err(mismatch)) => warnings.push(mismatch.to_string()),
            Some(Ok(tasks)) if is_for_cluster => say(&format!("cluster: {}", counted(tasks as usize, "task"))),
            _ => {}
        }
        for edge in stages.edges.iter().filter(|_| is_for_cluster) {
            say(&format!("repartition: `{}` by {}, for operator `{}`", edge.input, edge.key, edge.operator));
        }
        warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
        say(&format!("`{}` is valid", pipeline.name()));
        Ok(())
    }
}

fn describe(node: &Node) -> String {
    let inputs = node.plan.inputs.iter().map(|input| match &input.key {
        Some(key) => format!("`{}` by {key}", input.from),
        None => format!("`{}`", input.from),
    });
    format!("operator {}: {}{}", node.plan.name, inputs.collect::<Vec<_>>().join(", "), declarations(&node.declared))
}

/// Lists what an operator declares, as indented lines that each begin with a line break.
pub fn declarations(declared: &Declared) -> String {
    let mut text = String::new();
    for state in &declared.states {
        let ttl = state.ttl.map_or("no TTL".into(), |ttl| format!("TTL {}", summary::ttl(Some(ttl))));
        let _ = write!(text, "\n  state {}: {}, version {}, {ttl}", state.name, state.kind, state.version);
    }
    for timer in &declared.timers {
        let _ = write!(text, "\n  timer {}: {}", timer.name, timer.clock);
    }
    if !declared.counters.is_empty() {
        let _ = write!(text, "\n  counters: {}", list_names(&declared.counters));
    }
    format!("{text}\n  outputs: {}", list_names(&declared.outputs))
}
