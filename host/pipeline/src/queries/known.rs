use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_dataflow::graph::Graph;
use tidemill_sql::Query;
use tidemill_sql::table::Table;
use tidemill_storage::Saved;

use crate::Pipeline;

/// The default knows no table, as for a fresh start. A cluster's spec stores this.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KnownTables {
    /// Each query has its own, so that a column that is found for one does not appear in another's `SELECT *`.
    by_query: BTreeMap<String, Vec<Table>>,
}

impl KnownTables {
    /// The tables in a checkpoint or a savepoint.
    pub fn of(saved: &Saved) -> Result<Self> {
        let mut known = Self::default();
        known.add(saved)?;
        Ok(known)
    }

    /// The tables that a graph's queries were planned with.
    pub fn in_graph(graph: &Graph) -> Self {
        let parts = graph.operators.iter().filter_map(|node| Some((node.declared.query.clone()?, &node.plan.module)));
        let tables = parts.filter_map(|(query, module)| Some((query, Query::tables_in(&module.code())?)));
        Self { by_query: tables.collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_query.is_empty()
    }

    /// Adds the tables in one more checkpoint, such as that of another stage of a cluster. What was added first is kept.
    pub fn add(&mut self, saved: &Saved) -> Result<()> {
        let snapshot = &saved.manifest.snapshot;
        // A job that has yet to take its first checkpoint lists its operators, but has stored no code.
        for record in snapshot.operators.iter().filter(|record| snapshot.modules.contains_key(&record.module)) {
            if let Some(query) = record.query.as_ref().filter(|query| !self.by_query.contains_key(*query))
                && let Some(tables) = Query::tables_in(&saved.module(&record.module)?)
            {
                self.by_query.insert(query.clone(), tables);
            }
        }
        Ok(())
    }

    /// Takes from `other` the tables of the queries that have none here.
    pub fn or(self, other: &Self) -> Self {
        let mut by_query = other.by_query.clone();
        by_query.extend(self.by_query);
        Self { by_query }
    }

    /// The table as this query knew it, or else as another one did.
    pub(super) fn find(&self, query: &str, stream: &str) -> Option<&Table> {
        let own = self.by_query.get(query).into_iter();
        own.chain(self.by_query.values()).flatten().find(|table| table.stream == stream)
    }
}

impl Pipeline {
    pub fn has_queries(&self) -> bool {
        !self.file.queries.is_empty()
    }

    /// The tables in the job's last checkpoint. Reads nothing if the pipeline has no query.
    pub fn known_tables(&self) -> Result<KnownTables> {
        self.known_tables_at_start(None, false)
    }

    /// The tables in whatever a run will start from. `is_new_lineage` says that it leaves the job's checkpoints behind.
    pub fn known_tables_at_start(&self, savepoint: Option<&Saved>, is_new_lineage: bool) -> Result<KnownTables> {
        if !self.has_queries() {
            return Ok(KnownTables::default());
        }
        let is_continued = |last: &Saved| match savepoint {
            Some(savepoint) => last.manifest.snapshot.restored_from == Some(savepoint.manifest.owner),
            None => !last.manifest.snapshot.is_blank(),
        };
        let last = if is_new_lineage { None } else { self.last_checkpoint()?.filter(is_continued) };
        last.as_ref().or(savepoint).map_or_else(|| Ok(KnownTables::default()), KnownTables::of)
    }
}
