//! Turns each sink's table, and `[errors]`, into a plan and a destination that can be opened.

use std::sync::Arc;

use tidemill_connectors::connector::{
    CheckedSink, Destination, FormatName, Mistake, OutputFiles, PartOptions, SinkConfig, SinkRequest, ensure,
};
use tidemill_connectors::format::CsvLayout;
use tidemill_core::Result;
use tidemill_core::connector::{Outages, Sink};
use tidemill_core::plan::{FormatSettings, SinkPlan};
use tidemill_core::schema::Schema;
use tidemill_dataflow::graph::Graph;

use crate::Pipeline;
use crate::home::usual_dead_letters;
use crate::queries::Queries;
use crate::tables::describe_target;

const DEAD_LETTER_COLUMNS: [&str; 7] = ["origin", "source", "operator", "sink", "error", "record", "record_escaped"];

/// A sink, or the dead letters.
pub struct Output {
    /// The key of its table in the pipeline file, such as `sinks.out`.
    pub(crate) key: String,
    pub plan: SinkPlan,
    pub(crate) destination: Box<dyn Destination>,
    csv: Option<CsvLayout>,
}

impl Output {
    /// Opens and locks the output.
    pub fn open(self, outages: &Outages) -> Result<Arc<dyn Sink>> {
        self.destination.open(self.csv, outages)
    }

    pub(crate) fn is_csv(&self) -> bool {
        self.csv.is_some()
    }

    pub(crate) fn files(&self) -> Option<OutputFiles> {
        self.destination.files(self.csv.as_ref())
    }
}

impl Pipeline {
    /// The sinks, and then the dead letters.
    pub fn outputs(&self) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for (name, table) in &self.file.sinks {
            let request = SinkRequest {
                columns: table.columns.clone(),
                separator: table.separator.map(|separator| separator.0),
                parts: table.part_options(),
                delivery: table.delivery.as_ref().map(|delivery| *delivery.get_ref()),
                ..self.sink_request(&name.0, table.format)
            };
            let key = format!("sinks.{}", name.0);
            outputs.push(self.output(
                &key,
                &name.0,
                &self.streams_of_sink(&name.0, table)?,
                table.config(),
                &request,
            )?);
        }
        let errors = &self.file.errors;
        if matches!(
            errors.format,
            Some(FormatName::Avro | FormatName::Protobuf | FormatName::DebeziumJson | FormatName::Parquet)
        ) {
            return Err(self.document.mistake_by_key("errors.format: dead letters are JSON or CSV"));
        }
        let config = errors.config(&self.dead_letters_path());
        let mut dead =
            self.output("errors", "dead letters", &[], config, &self.sink_request("[errors]", errors.format))?;
        dead.csv.iter_mut().for_each(|csv| csv.columns = Some(DEAD_LETTER_COLUMNS.map(String::from).into()));
        if errors.has_default_target() {
            dead.plan.target = usual_dead_letters(self.name());
        }
        outputs.push(dead);
        Ok(outputs)
    }

    /// Like `outputs`, with each sink told what `graph` gives it. Only these may be opened.
    pub fn outputs_of(&self, graph: &Graph) -> Result<Vec<Output>> {
        self.with_schemas(self.outputs()?, &graph.plan.sinks)
    }

    /// Asks each destination whether it can take what `graph` gives it, and returns the warnings. With `queries`, a
    /// table is also compared with a sample of each source that it is fed by.
    pub fn verify_sinks(&self, graph: &Graph, mut queries: Option<&mut Queries>) -> Vec<Result<Vec<String>>> {
        let outputs = match self.outputs_of(graph) {
            Ok(outputs) => outputs,
            Err(error) => return vec![Err(error)],
        };
        let verify = |output: &Output| {
            let inputs = output.plan.inputs.iter().zip(&output.plan.schemas);
            let unknown = inputs.filter(|(_, schema)| schema.as_ref().is_none_or(|schema| schema.columns.is_empty()));
            let sampled: Vec<_> = match queries.as_deref_mut().filter(|_| self.applies_changes(&output.plan.name)) {
                Some(queries) => unknown.filter_map(|(stream, _)| self.sampled_schema(stream, queries)).collect(),
                None => Vec::new(),
            };
            output.destination.verify(&sampled)
        };
        outputs.iter().map(verify).collect()
    }

    /// Whether the sink of this name keeps a table.
    pub(crate) fn applies_changes(&self, sink: &str) -> bool {
        self.file.sinks.get(sink).is_some_and(|table| table.configs().iter().any(|sink| sink.applies_changes()))
    }

    /// Refuses a fresh start that would delete data that is not the job's.
    pub fn check_fresh(&self) -> Result<()> {
        self.outputs()?.iter().try_for_each(|output| output.destination.check_clear())
    }

    pub(crate) fn with_schemas(&self, mut outputs: Vec<Output>, plans: &[SinkPlan]) -> Result<Vec<Output>> {
        for output in &mut outputs {
            if let Some(plan) = plans.iter().find(|plan| plan.name == output.plan.name) {
                self.accept(output, plan.schemas.clone())?;
            }
        }
        Ok(outputs)
    }

    pub(crate) fn accept(&self, output: &mut Output, schemas: Vec<Option<Schema>>) -> Result<()> {
        let refuse = |(below, why)| self.document.mistake_by_key(&format!("{}{below}: {why}", output.key));
        output.destination.accept(&schemas).map_err(refuse)?;
        output.plan.schemas = schemas;
        output.plan.format.extend(output.destination.input_layout().map(|layout| ("inputs as", layout)));
        Ok(())
    }

    fn sink_request<'a>(&'a self, name: &'a str, format: Option<FormatName>) -> SinkRequest<'a> {
        SinkRequest {
            job: self.name(),
            name,
            base: &self.base,
            format,
            columns: None,
            separator: None,
            parts: PartOptions::default(),
            delivery: None,
        }
    }

    fn output(
        &self,
        key: &str,
        name: &str,
        inputs: &[String],
        config: Result<Box<dyn SinkConfig>, Mistake>,
        request: &SinkRequest<'_>,
    ) -> Result<Output> {
        let output = || -> Result<_, Mistake> {
            let CheckedSink { target, csv, destination } = config?.check(request)?;
            ensure(csv.is_some() || request.columns.is_none(), ".columns", "it is for CSV; add `format = \"csv\"`")?;
            ensure(
                csv.is_some() || request.separator.is_none(),
                ".separator",
                "it is for CSV; add `format = \"csv\"`",
            )?;
            if let Some(key) = request.parts.given_key()
                && !matches!(destination.files(csv.as_ref()), Some(OutputFiles::Folder { .. }))
            {
                return Err((key, "it is for a folder of parts; give the sink a `path` that ends in `/`".into()));
            }
            let delivery = destination.delivery(request.delivery)?;
            let format = csv.iter().map(|csv| {
                ("csv", format!("{} {}", csv.separator, csv.columns.clone().unwrap_or_default().join("\n")))
            });
            let plan = SinkPlan {
                is_json: request.format != Some(FormatName::Bytes),
                has_fixed_columns: destination.has_fixed_columns(),
                format: format.collect::<FormatSettings>(),
                ..SinkPlan::new(name, inputs.into(), &target, delivery)
            };
            Ok(Output { key: key.into(), plan, destination, csv })
        };
        output().map_err(|(below, why)| self.document.mistake_by_key(&format!("{key}{below}: {why}")))
    }

    /// The target of a sink or of the dead letters, as the user would look for it.
    pub fn show(&self, target: &str) -> String {
        match describe_target(target) {
            Some(description) => description,
            None if target.contains("://") => target.into(),
            None => self.folders().path_of(target).display().to_string(),
        }
    }

    /// Where the dead letters go, as the user would look for them.
    pub fn show_dead_letters(&self, is_cluster: bool) -> Result<String> {
        if is_cluster && self.file.errors.has_default_target() {
            return Ok(self.checkpoints()?.join("dead-letters").to_string());
        }
        Ok(self.show(&self.outputs()?.pop().expect("the dead letters come last").plan.target))
    }

    /// Whether `target` is a single file that is not CSV, and is exactly `bytes` long.
    pub fn holds(&self, target: &str, bytes: u64) -> bool {
        let is_plain = |output: &Output| {
            output.plan.target == target && output.csv.is_none() && matches!(output.files(), Some(OutputFiles::File(_)))
        };
        self.outputs().is_ok_and(|outputs| outputs.iter().any(is_plain))
            && self.folders().path_of(target).metadata().is_ok_and(|file| file.len() == bytes)
    }
}
