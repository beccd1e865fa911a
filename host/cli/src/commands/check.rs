//! `tidemill check`: validates a pipeline and its modules without running it, and lists its state.

use std::fmt::Write;

use tidemill_engine::Result;
use tidemill_engine::error::list_names;
use tidemill_engine::graph::Node;
use tidemill_engine::guest::Declared;

use super::{PipelineArgument, summary};
use crate::console::say;
use crate::pipeline::Loader;

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    pipeline: PipelineArgument,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        let graph = pipeline.graph(&Loader::new())?;
        let mut warnings = graph.warnings.clone();
        for source in &graph.plan.sources {
            match source.source.survey() {
                Ok(partitions) if partitions.len() == 1 => say(&format!("source {}: {}", source.name, partitions[0])),
                Ok(partitions) => say(&format!("source {}: {} partitions", source.name, partitions.len())),
                // The input may well arrive between now and the run.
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

/// Indented lines, each after a line break.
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
