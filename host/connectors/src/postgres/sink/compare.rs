//! Compares a sink's inputs with its table, and writes the CREATE TABLE for a table that is missing. Does no I/O.

use indexmap::IndexMap;
use tidemill_core::error::list_names;
use tidemill_core::schema::{Schema, Type};

use super::staged::Form;
use super::table::{Column, Table};
use super::value::Kind;
use crate::postgres::name::{TableName, quote};

/// How a field's type suits a column's.
enum Fit {
    Good,
    /// Some values will be dead letters. Holds the advice.
    Doubtful(&'static str),
    Bad(&'static str),
}

#[derive(Default)]
pub struct Findings {
    pub mistakes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn check_table(&mut self, table: &Table) {
        if !table.traits.is_table {
            self.mistakes.push("it is not a table; name the table that holds the rows".into());
        }
        if table.traits.is_key_deferrable {
            self.mistakes.push("Postgres cannot upsert by a DEFERRABLE primary key; make it NOT DEFERRABLE".into());
        }
    }

    pub fn check_rights(&mut self, table: &Table, form: Form, may_upsert: bool) {
        let needed: &[&str] = match form {
            Form::Changes => &["SELECT", "INSERT", "UPDATE", "DELETE"],
            Form::ChangesToOnlyRow => &["SELECT", "INSERT", "DELETE"],
            Form::Rows if may_upsert => &["SELECT", "INSERT", "UPDATE"],
            Form::Rows | Form::DeadLetters => &["INSERT"],
        };
        let missing: Vec<_> = needed.iter().copied().filter(|right| !table.allows(right)).collect();
        if !missing.is_empty() {
            let (name, role) = (table.name.quoted(), quote(&table.traits.role));
            self.mistakes
                .push(format!("the role lacks rights; run: GRANT {} ON {name} TO {role};", missing.join(", ")));
        }
    }

    /// A changelog that states no key is applied by the table's.
    pub fn check_key(&mut self, table: &Table, schema: &Schema) {
        let primary = list_names(table.key_names());
        let mistake = match &schema.key {
            _ if !schema.is_changelog => return,
            None if table.key.is_empty() => {
                "the input updates and deletes rows, so the table needs a primary key".into()
            }
            Some(key) if key.is_empty() && !table.key.is_empty() => {
                format!("the input is a single row with no key, and the table has the primary key {primary}; drop that")
            }
            Some(key) if !is_primary_key(table, key) => format!(
                "the input updates and deletes rows by {}, so that must be the primary key, and the table has {primary}",
                list_names(key)
            ),
            _ => return,
        };
        self.mistakes.push(mistake);
    }

    /// If `is_sampled`, the columns were only seen in some records, so a mismatch is a warning.
    pub fn check_columns(&mut self, table: &Table, schema: &Schema, is_sampled: bool) {
        let mut mistakes = Vec::new();
        let mut is_given = vec![false; table.columns.len()];
        for (name, kind) in &schema.columns {
            let Some(index) = table.find(name) else {
                let add =
                    format!("ALTER TABLE {} ADD COLUMN {} {};", table.name.quoted(), quote(name), column_type(kind));
                mistakes.push(format!("it has no column `{name}`; leave that out with a query, or run: {add}"));
                continue;
            };
            let Column { name: column, shown, kind: stored, is_generated, .. } = &table.columns[index];
            if std::mem::replace(&mut is_given[index], true) {
                mistakes.push(format!("two fields go to the column `{column}`; rename one"));
            }
            if *is_generated {
                mistakes.push(format!("it generates `{column}` itself; leave that out with a query"));
            }
            let differs = |advice| format!("`{name}` is {kind} in the input, and {shown} in the table; {advice}");
            match fit(kind, stored) {
                Fit::Bad(advice) => mistakes.push(differs(advice)),
                Fit::Doubtful(advice) if !is_sampled => self.warnings.push(differs(advice)),
                Fit::Good | Fit::Doubtful(_) => {}
            }
        }
        let unfilled = table.columns.iter().zip(is_given).filter(|(column, is_given)| column.is_required && !is_given);
        for (Column { name, .. }, _) in unfilled.filter(|_| !schema.columns.is_empty()) {
            mistakes.push(format!("`{name}` is NOT NULL and has no default, and the input has no such column"));
        }
        if is_sampled { &mut self.warnings } else { &mut self.mistakes }.extend(mistakes);
    }
}

/// Whether the input is known to leave part of the table's primary key to its default.
pub fn lacks_key(table: &Table, schema: &Schema) -> bool {
    let is_given = |index: &usize| schema.columns.iter().any(|(name, _)| table.find(name) == Some(*index));
    !schema.columns.is_empty() && !table.key.iter().all(is_given)
}

fn is_primary_key(table: &Table, key: &[String]) -> bool {
    let is_in_primary = |name: &String| table.find(name).is_some_and(|index| table.key.contains(&index));
    key.len() == table.key.len() && key.iter().all(is_in_primary)
}

fn fit(given: &Type, column: &Kind) -> Fit {
    const CONVERT: &str = "change the column, or convert the value in a query";
    const ROUND: &str = "a value with more decimal places will be a dead letter, so round it in a query";
    let scale = match column {
        Kind::Integer => Some(0),
        Kind::Numeric { scale } => *scale,
        _ => None,
    };
    match (given, column) {
        (Type::String, Kind::Json) => {
            Fit::Bad("write JSON(x) in a query if the text is JSON, or JSON(JSON_QUOTE(x)) to store it as a string")
        }
        (Type::Null | Type::Json, _) | (_, Kind::Json | Kind::Text { .. }) => Fit::Good,
        (Type::Array(element), Kind::Array(stored)) => match &**element {
            Type::Array(_) if !matches!(**stored, Kind::Json | Kind::Bytes) => fit(element, column),
            _ => fit(element, stored),
        },
        (_, Kind::Array(_)) | (Type::Map(_) | Type::Row(_), _) => Fit::Bad(CONVERT),
        (Type::Decimal { scale: places, .. }, _) if scale.is_some_and(|scale| i32::from(*places) > scale) => {
            Fit::Bad("the table would round it, so change the column, or cast the value in a query")
        }
        (Type::Double, _) if scale.is_some() => Fit::Doubtful(ROUND),
        (_, Kind::Integer | Kind::Numeric { .. } | Kind::Float) if given.is_numeric() => Fit::Good,
        (Type::BigInt | Type::Number, Kind::Timestamp { .. }) => Fit::Doubtful("it is read as epoch milliseconds"),
        (Type::Timestamp, Kind::Date) => Fit::Doubtful("a time other than midnight will be a dead letter"),
        (Type::String, _)
        | (_, Kind::Other)
        | (Type::Boolean, Kind::Boolean)
        | (Type::Timestamp | Type::Date, Kind::Timestamp { .. } | Kind::Date)
        | (Type::Time, Kind::Time { .. })
        | (Type::Interval | Type::Months, Kind::Interval)
        | (Type::Array(_), Kind::Bytes) => Fit::Good,
        _ => Fit::Bad(CONVERT),
    }
}

/// Returns `None` if no column is known.
pub fn create_table<'a>(name: &TableName, schemas: impl Iterator<Item = &'a Schema>, form: Form) -> Option<String> {
    let mut columns = IndexMap::new();
    let mut key = None;
    for schema in schemas {
        for (name, kind) in &schema.columns {
            // A bad record may be JSON that only the type `json` takes.
            let is_verbatim = form == Form::DeadLetters && name == "record";
            columns.entry(name).or_insert_with(|| if is_verbatim { "json".into() } else { column_type(kind) });
        }
        key = key.or(schema.key.as_ref().filter(|key| schema.is_changelog && !key.is_empty()));
    }
    let mut lines: Vec<_> = columns.iter().map(|(name, kind)| format!("    {} {kind}", quote(name))).collect();
    if form == Form::DeadLetters {
        lines.push(format!("    {} jsonb", quote(super::staged::REPLAY_FIELD)));
    }
    match key {
        _ if lines.is_empty() => return None,
        Some(key) => {
            lines.push(format!(
                "    -- If the key can be NULL, write UNIQUE NULLS NOT DISTINCT in place of PRIMARY KEY.\n    PRIMARY KEY ({})",
                key.iter().map(|name| quote(name)).collect::<Vec<_>>().join(", ")
            ));
        }
        None if form == Form::Changes => lines.push("    -- Add the PRIMARY KEY that identifies a row.".into()),
        None => {}
    }
    Some(format!("CREATE TABLE {} (\n{}\n);", name.quoted(), lines.join(",\n")))
}

fn column_type(kind: &Type) -> String {
    match kind {
        Type::Null | Type::String => "text".into(),
        Type::Boolean => "boolean".into(),
        Type::BigInt => "bigint".into(),
        Type::Number => "numeric".into(),
        Type::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        Type::Double => "double precision".into(),
        Type::Timestamp => "timestamptz".into(),
        Type::Date => "date".into(),
        Type::Time => "time".into(),
        Type::Interval | Type::Months => "interval".into(),
        Type::Array(element) if !element.is_nested() && **element != Type::Null => {
            format!("{}[]", column_type(element))
        }
        Type::Array(_) | Type::Map(_) | Type::Row(_) | Type::Json => "jsonb".into(),
    }
}
