//! The tables that a job's queries were planned with. Planning with them again keeps types from changing under a job.

use std::collections::BTreeMap;

use tidemill_core::Result;
use tidemill_sql::Query;
use tidemill_sql::table::Table;
use tidemill_storage::Saved;

use super::text::may_be_query;
use crate::Pipeline;

/// The default knows no table, as for a fresh start.
#[derive(Clone, Default)]
pub struct KnownTables {
    /// Each query has its own, so that a column that is found for one does not appear in another's `SELECT *`.
    by_operator: BTreeMap<String, Vec<Table>>,
}

impl KnownTables {
    /// The tables in a checkpoint or a savepoint.
    pub fn of(saved: &Saved) -> Result<Self> {
        let mut known = Self::default();
        known.add(saved)?;
        Ok(known)
    }

    /// Adds the tables in one more checkpoint, such as that of another stage of a cluster's task.
    pub fn add(&mut self, saved: &Saved) -> Result<()> {
        let snapshot = &saved.manifest.snapshot;
        // A job that has yet to take its first checkpoint lists its operators, but has stored no code.
        let stored = snapshot.operators.iter().filter(|record| snapshot.modules.contains_key(&record.module));
        for record in stored.filter(|record| may_be_query(&record.config)) {
            self.add_code(&record.name, &saved.module(&record.module)?);
        }
        Ok(())
    }

    /// Adds the tables in an operator's `Module::code`, if it is a query's. What was added first is kept.
    pub fn add_code(&mut self, operator: &str, code: &[u8]) {
        if let Some(tables) = Query::is_code(code).then(|| Query::tables_in(code)).flatten() {
            self.by_operator.entry(operator.into()).or_insert(tables);
        }
    }

    /// The table as this query knew it, or else as another one did.
    pub(super) fn find(&self, query: &str, stream: &str) -> Option<&Table> {
        let own = self.by_operator.get(query).into_iter();
        own.chain(self.by_operator.values()).flatten().find(|table| table.stream == stream)
    }
}

impl Pipeline {
    /// The tables in the job's last checkpoint. Reads nothing if the pipeline has no query.
    pub fn known_tables(&self) -> Result<KnownTables> {
        self.known_tables_at_start(None, false)
    }

    /// The tables in whatever a run will start from. `is_new_lineage` says that it leaves the job's checkpoints behind.
    pub fn known_tables_at_start(&self, savepoint: Option<&Saved>, is_new_lineage: bool) -> Result<KnownTables> {
        if self.file.queries.is_empty() {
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
