//! What a window keeps in place of its records, and the answer that it gives to each formula.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;
use tidemill_sdk::window::Accumulator;

use super::formula::{Formula, Function};

/// Columns are stored by path, so open windows keep their meaning when a swap changes the formulas.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    records: i64,
    /// How many of the records a complete column has read. Those that were stored without this
    /// count are taken to be in every column.
    #[serde(default)]
    read: i64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    columns: BTreeMap<String, Column>,
}

#[derive(Default, Serialize, Deserialize)]
struct Column {
    /// How many records have a value in this field that is not null.
    values: i64,
    numbers: Option<Numbers>,
    /// How many records the field was looked for in.
    #[serde(default)]
    read: i64,
}

#[derive(Serialize, Deserialize)]
struct Numbers {
    count: i64,
    sum: Number,
    min: Number,
    max: Number,
}

impl Summary {
    pub fn add_record(&mut self) {
        self.records += 1;
        self.read += 1;
    }

    pub fn add_null(&mut self, path: &str) -> Result<()> {
        self.merge_column(path, Column { values: 0, numbers: None, read: 1 })
    }

    /// `number` is none for a field that is only counted.
    pub fn add_value(&mut self, path: &str, number: Option<Number>) -> Result<()> {
        let numbers = number.map(|number| Numbers { count: 1, sum: number, min: number, max: number });
        self.merge_column(path, Column { values: 1, numbers, read: 1 })
    }

    /// As in SQL, a count of no values is 0 and anything else of no values is null. A formula that
    /// a swap added too late to see every value is null as well.
    pub fn answer(&self, formula: &Formula) -> Option<Number> {
        let Some(path) = &formula.path else {
            return Some(self.records.into());
        };
        let empty = Column::default();
        let column = Some(self.columns.get(path).unwrap_or(&empty)).filter(|column| column.read == self.read)?;
        let numbers = column.numbers.as_ref().filter(|numbers| numbers.count == column.values);
        match formula.function {
            Function::Count => Some(column.values.into()),
            Function::Sum => Some(numbers?.sum),
            Function::Min => Some(numbers?.min),
            Function::Max => Some(numbers?.max),
            Function::Avg => numbers?.sum.mean(numbers?.count.unsigned_abs()),
        }
    }

    fn merge_column(&mut self, path: &str, new: Column) -> Result<()> {
        let Some(column) = self.columns.get_mut(path) else {
            self.columns.insert(path.to_owned(), new);
            return Ok(());
        };
        column.values += new.values;
        column.read += new.read;
        column.numbers = match (column.numbers.take(), new.numbers) {
            (Some(old), Some(new)) => Some(Numbers {
                count: old.count + new.count,
                sum: old.sum.plus(new.sum)?,
                min: old.min.min(new.min),
                max: old.max.max(new.max),
            }),
            (old, new) => old.or(new),
        };
        Ok(())
    }
}

impl Accumulator for Summary {
    fn merge(&mut self, later: Self) -> Result<()> {
        self.records += later.records;
        self.read += later.read;
        (later.columns.into_iter()).try_for_each(|(path, column)| self.merge_column(&path, column))
    }
}
