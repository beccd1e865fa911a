//! Shows the pipeline's sources and operators to one query as tables.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use tidemill_core::Error;
use tidemill_core::plan::{MAIN_OUTPUT, producer_of};
use tidemill_sql::table::{Catalog, Table, TableName, TableTime};

use super::{KnownTables, PlannedQuery, columns};
use crate::Pipeline;
use crate::tables::{OperatorTable, SourceTable};

/// Why the catalog could not describe a table, if that is no mistake in the query.
pub enum Obstacle {
    /// This other query must be planned first.
    Unplanned(String),
    /// The query has this quoted path, for which the pipeline has no source.
    Path(String),
    Error(Error),
}

pub struct PipelineCatalog<'a> {
    pub pipeline: &'a Pipeline,
    pub known: &'a KnownTables,
    pub planned: &'a [PlannedQuery],
    /// The name of the query that is being planned.
    pub query: &'a str,
    /// Whether a quoted path stands for the source that has it.
    pub takes_paths: bool,
    /// The sources that the query has asked for. They are kept from one attempt to the next.
    pub sources: IndexMap<String, Table>,
    pub obstacle: Option<Obstacle>,
}

impl Catalog for PipelineCatalog<'_> {
    fn names(&self) -> Vec<String> {
        let file = &self.pipeline.file;
        if self.pipeline.document.is_generated() {
            return file.sources.keys().map(|name| name.0.clone()).collect();
        }
        file.sources.keys().chain(file.operators.keys()).chain(file.queries.keys()).map(|name| name.0.clone()).collect()
    }

    fn picks_time_fields(&self) -> bool {
        self.pipeline.document.is_generated()
    }

    fn table(&mut self, name: TableName<'_>) -> Result<Table, String> {
        let file = &self.pipeline.file;
        let stream = match name {
            TableName::Name(stream) => stream,
            TableName::Path(path) => return self.at_path(path),
        };
        let producer = producer_of(stream);
        if let Some(source) = file.sources.get(producer) {
            return match stream == producer {
                true => self.source(stream, source),
                false => Err(format!("`{producer}` is a source, which has no named outputs; read `{producer}`")),
            };
        }
        if let Some(operator) = file.operators.get(producer) {
            return self.operator(stream, operator);
        }
        if stream.split_once('.').is_some_and(|(_, output)| output != MAIN_OUTPUT) {
            return Err(format!(
                "`{stream}` is not a table; a query can read `{producer}`, and a sink its other outputs"
            ));
        }
        Ok(self.query(producer)?.query.result())
    }
}

impl<'a> PipelineCatalog<'a> {
    fn give_up<T>(&mut self, obstacle: Obstacle, why: String) -> Result<T, String> {
        self.obstacle = Some(obstacle);
        Err(why)
    }

    fn at_path(&mut self, path: &str) -> Result<Table, String> {
        let has_path = |source: &SourceTable| source.path.as_ref().is_some_and(|own| own.get_ref() == path);
        let found = self.pipeline.file.sources.iter().find(|(_, source)| has_path(source));
        let way_out = match found {
            Some((name, source)) if self.takes_paths => return self.source(&name.0, source),
            Some((name, _)) => format!("write `{}`", name.0),
            None => format!("add [sources.NAME] with `path = {}`, and write NAME", toml::Value::from(path)),
        };
        self.give_up(Obstacle::Path(path.into()), format!("in a pipeline, a query reads sources by name; {way_out}"))
    }

    fn source(&mut self, name: &str, source: &SourceTable) -> Result<Table, String> {
        if !self.sources.contains_key(name) {
            match columns::unsampled(self.pipeline, name, source, self.known.find(self.query, name)) {
                Ok(table) => self.sources.insert(name.into(), table),
                Err(error) => return self.give_up(Obstacle::Error(error.clone()), error.to_string()),
            };
        }
        Ok(self.sources[name].clone())
    }

    fn query(&mut self, name: &str) -> Result<&'a PlannedQuery, String> {
        match self.planned.iter().find(|planned| planned.name == name) {
            Some(planned) => Ok(planned),
            None => self.give_up(Obstacle::Unplanned(name.into()), format!("`{name}` depends on this query's result")),
        }
    }

    fn operator(&mut self, stream: &str, operator: &OperatorTable) -> Result<Table, String> {
        let name = producer_of(stream);
        if operator.schema.0.is_empty() {
            return Err(format!(
                "the columns of operator `{name}` are not known; declare them under [operators.{name}], as in `schema = \
                 {{ id = \"STRING\", n = \"BIGINT\" }}`"
            ));
        }
        let mut streamed = self.roots(name)?;
        streamed.retain(|source| !source.preload);
        let mut table = Table {
            stream: stream.into(),
            is_complete: true,
            time: TableTime::Any,
            is_unordered: !streamed.is_empty() && streamed.iter().all(|source| source.is_unordered()),
            is_finite: !streamed.is_empty() && streamed.iter().all(|source| !source.is_endless()),
            ..Table::default()
        };
        columns::declare_all(&mut table.columns, &operator.schema)?;
        Ok(table)
    }

    /// The sources that an operator's records descend from.
    fn roots(&mut self, operator: &str) -> Result<Vec<&'a SourceTable>, String> {
        let file = &self.pipeline.file;
        let mut roots = Vec::new();
        let mut seen = BTreeSet::new();
        let mut waiting = vec![operator.to_string()];
        while let Some(stream) = waiting.pop() {
            let name = producer_of(&stream);
            if !seen.insert(name.to_string()) {
                continue;
            }
            roots.extend(file.sources.get(name));
            waiting.extend(file.operators.get(name).into_iter().flat_map(|table| table.inputs.get_ref().clone()));
            if file.queries.contains_key(name) {
                waiting.extend(self.query(name)?.query.tables().iter().map(|table| table.stream.clone()));
            }
        }
        Ok(roots)
    }
}
