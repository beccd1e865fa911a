//! A planned query: its parts as the engine's operators, and what users and other queries need to know of it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidemill_core::plan::{InputPlan, Order};
use tidemill_dataflow::operator::Module;

use crate::mistake::Mistake;
use crate::table::{Catalog, Table};

/// The output that has each row under the result's key, and a tombstone for a row that is deleted.
pub const UPSERTS_OUTPUT: &str = "upserts";
/// The output that is in Debezium's form even if the query takes no row back.
pub const CHANGES_OUTPUT: &str = "changes";

/// All that decides a query's plan, apart from its text and its tables. Checkpoints store this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The operator's name.
    pub name: String,
    /// The zone of calendar windows and date functions, by IANA name or offset. `None` is UTC.
    pub zone: Option<String>,
    pub state_ttl: Option<Duration>,
    /// The outputs that something reads, out of `main`, `UPSERTS_OUTPUT` and `CHANGES_OUTPUT`. There is always `late`.
    pub outputs: Vec<String>,
    /// Whether an updating query emits only its final rows, at the end of input.
    pub is_final: bool,
}

pub struct Query {}

/// One of the engine's operators that a query runs as.
pub struct Part {
    /// The last part has the query's own name. The others start with that name and `--`.
    pub name: String,
    pub inputs: Vec<InputPlan>,
    pub order: Order,
    pub module: Arc<dyn Module>,
}

impl Query {
    pub fn plan(_sql: &str, _settings: Settings, _catalog: &mut dyn Catalog) -> Result<Self, Mistake> {
        todo!()
    }

    /// Plans a query again from what a checkpoint holds: its text, and the `Module::code` of any of its parts.
    pub fn restore(_sql: &str, _code: &Bytes) -> Result<Self, Mistake> {
        todo!()
    }

    /// Whether this `Module::code` belongs to a query.
    pub fn is_code(_code: &[u8]) -> bool {
        todo!()
    }

    /// The tables that a query was planned with, from the `Module::code` of any of its parts.
    pub fn tables_in(_code: &[u8]) -> Option<Vec<Table>> {
        todo!()
    }

    /// In a cluster, every part that has a key needs a shuffle.
    pub fn parts(&self) -> Vec<Part> {
        todo!()
    }

    /// The tables that the query reads.
    pub fn tables(&self) -> &[Table] {
        todo!()
    }

    /// The result as another query would read it. `is_changelog` says whether rows can be taken back.
    pub fn result(&self) -> Table {
        todo!()
    }

    /// Whether all changes to one key of the result come from one task of a cluster, so that they stay in order.
    pub fn is_result_key_partitioned(&self) -> bool {
        todo!()
    }

    /// The parts, with their keys and state, and which state is unbounded.
    pub fn explain(&self) -> String {
        todo!()
    }

    /// One for each part whose state grows without limit.
    pub fn warnings(&self) -> Vec<String> {
        todo!()
    }

    /// The row that SQL gives when no row reaches an aggregate that has no GROUP BY, as JSON.
    pub fn row_for_no_input(&self) -> Option<Vec<u8>> {
        todo!()
    }

    /// The most rows that the query can emit, if it takes none back. A caller that has them all can stop the job.
    pub fn limit(&self) -> Option<u64> {
        todo!()
    }
}
