//! The names that an expression can use, and how a written name is matched to one of them.

use sqlparser::ast::Ident;
use tidemill_core::error::list_names;

use crate::expression::ColumnId;
use crate::mistake::{Mistake, Planned};

/// Caps the names that a message lists.
const LISTED_MAX: usize = 30;

#[derive(Clone, Default)]
pub struct Scope {
    pub entries: Vec<Entry>,
    /// Whether a table has only the columns that its `schema` declares, and may have more.
    pub is_partial: bool,
}

#[derive(Clone)]
pub struct Entry {
    /// The table's name or alias. A column that USING has merged has none.
    pub table: Option<String>,
    pub name: String,
    pub column: ColumnId,
    /// Whether USING has merged the column with another, so that only `table.name` reaches it.
    pub is_shadowed: bool,
}

impl Scope {
    pub fn of(table: Option<&str>, columns: impl IntoIterator<Item = (String, ColumnId)>) -> Self {
        let entry = |(name, column)| Entry { table: table.map(Into::into), name, column, is_shadowed: false };
        Self { entries: columns.into_iter().map(entry).collect(), is_partial: false }
    }

    pub fn append(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.is_partial |= other.is_partial;
    }

    pub fn visible(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().filter(|entry| !entry.is_shadowed)
    }

    pub fn of_table(&self, table: &Ident) -> Vec<&Entry> {
        matching(self.entries.iter(), &table.value, |entry| entry.table.as_deref().unwrap_or_default())
    }

    /// Finds the column that a dotted name starts with. Returns it, and how many parts of the name that took.
    pub fn resolve(&self, parts: &[Ident]) -> Planned<Option<(ColumnId, usize)>> {
        if let [table, name, ..] = parts
            && let Some(column) = only(matching(self.of_table(table).into_iter(), &name.value, |it| &it.name), name)?
        {
            return Ok(Some((column, 2)));
        }
        // A column's own name may hold dots, as `log.level` does.
        for used in 1..=parts.len() {
            let name = parts[..used].iter().map(|part| &*part.value).collect::<Vec<_>>().join(".");
            if let Some(column) = only(matching(self.visible(), &name, |entry| &entry.name), &parts[0])? {
                return Ok(Some((column, used)));
            }
        }
        Ok(None)
    }

    /// Explains why `resolve` found nothing.
    pub fn unknown(&self, parts: &[Ident]) -> Mistake {
        let of_table = self.of_table(&parts[0]);
        if let Some(name) = parts.get(1).filter(|_| !of_table.is_empty()) {
            let advice = advise(&name.value, of_table.iter().map(|entry| &*entry.name));
            return Mistake::at(name.span, format!("`{}` has no column `{}`; {advice}", parts[0].value, name.value));
        }
        let name = &parts[0];
        let tables = self.entries.iter().filter(|_| parts.len() > 1).filter_map(|entry| entry.table.as_deref());
        let advice = advise(&name.value, tables.chain(self.visible().map(|entry| &*entry.name)));
        let what = if parts.len() > 1 { "table or column" } else { "column" };
        let quotes = if name.quote_style == Some('"') { ". Text is written in single quotes" } else { "" };
        Mistake::at(name.span, format!("there is no {what} `{}`; {advice}{quotes}", name.value))
    }
}

fn only(entries: Vec<&Entry>, name: &Ident) -> Planned<Option<ColumnId>> {
    let Some(first) = entries.first() else { return Ok(None) };
    if entries.iter().all(|entry| entry.column == first.column) {
        return Ok(Some(first.column));
    }
    let full =
        |entry: &&Entry| entry.table.as_ref().map_or(entry.name.clone(), |table| format!("{table}.{}", entry.name));
    let choices = list_names(entries.iter().take(LISTED_MAX).map(full));
    Err(Mistake::at(
        name.span,
        format!("`{}` could be any of {choices}; write the one that is meant, or use AS", name.value),
    ))
}

/// The items with exactly this name, or else those that have it in another case.
pub fn matching<'a, T>(
    items: impl Iterator<Item = &'a T> + Clone,
    wanted: &str,
    name: impl Fn(&'a T) -> &'a str,
) -> Vec<&'a T> {
    let exact: Vec<_> = items.clone().filter(|item| name(item) == wanted).collect();
    if !exact.is_empty() {
        return exact;
    }
    let lower = |text: &'a str| text.chars().flat_map(char::to_lowercase);
    items.filter(|item| lower(name(item)).eq(wanted.chars().flat_map(char::to_lowercase))).collect()
}

/// Suggests the nearest name, or lists the names if none is near.
pub fn advise<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    /// Comparing two names takes time in the product of their lengths.
    const COMPARED_CHARS_MAX: usize = 64;
    let mut names: Vec<_> = names.collect();
    names.dedup();
    let start = |name: &str| name.chars().take(COMPARED_CHARS_MAX).collect::<String>().to_lowercase();
    let likeness = |name: &&str| (strsim::normalized_damerau_levenshtein(&start(wanted), &start(name)) * 100.0) as u32;
    match names.iter().copied().rev().max_by_key(likeness).filter(|name| likeness(name) >= 50) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if names.len() > LISTED_MAX => format!("there are {}, and more", list_names(&names[..LISTED_MAX])),
        None => format!("there are {}", list_names(names)),
    }
}
