//! What checkpoints store as the code of a query's parts. With the query's text, it is enough to plan the query again.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidemill_core::plan::producer_of;

use crate::table::{Catalog, Table, TableName};

const PREFIX: &[u8] = b"builtin:sql\n";

/// All that decides a query's plan, apart from its text and its tables. Checkpoints store this.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The operator's name.
    pub name: String,
    /// The zone of calendar windows and date functions, by IANA name or offset. `None` is UTC.
    pub zone: Option<String>,
    pub state_ttl: Option<Duration>,
    /// If set, a final aggregate merges each group's changes for this long.
    pub mini_batch: Option<Duration>,
    /// The outputs that something reads, out of `main`, `UPSERTS_OUTPUT` and `CHANGES_OUTPUT`. There is always `late`.
    pub outputs: Vec<String>,
    /// Whether an updating query emits only its final rows, at the end of input.
    pub is_final: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Code {
    pub settings: Settings,
    pub tables: Vec<Table>,
}

impl Code {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes.strip_prefix(PREFIX)?).ok()
    }

    pub fn to_bytes(&self) -> Bytes {
        [PREFIX, &serde_json::to_vec(self).expect("it is plain data")].concat().into()
    }
}

impl Catalog for Code {
    fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.tables.iter().map(|table| producer_of(&table.stream).to_string()).collect();
        names.sort();
        names.dedup();
        names
    }

    fn table(&mut self, name: TableName<'_>) -> Result<Table, String> {
        let (TableName::Name(name) | TableName::Path(name)) = name;
        let is_it = |table: &&Table| table.stream == name || name.strip_suffix(".main") == Some(&table.stream);
        self.tables.iter().find(is_it).cloned().ok_or_else(|| format!("the checkpoint has no table `{name}`"))
    }
}
