//! What is wrong with a query, and where.

use std::fmt::Write;

use sqlparser::tokenizer::Span;

#[derive(Clone, Debug)]
pub struct Mistake {
    pub message: String,
    /// The line and the column in the query, both from 1.
    pub place: Option<(usize, usize)>,
    /// Set if a change to a table would resolve the mistake.
    pub remedy: Option<Remedy>,
}

/// A change to a table that the caller can make before it plans again. Each names the table's `stream`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// The query names a column that no table has, or one with no type, or `*`. More of the input may show it.
    Sample,
    /// The query uses this field as the table's event time.
    Time { stream: String, path: String },
    /// The query looks rows up in this table, so it must be read first.
    Preload { stream: String },
}

pub(crate) type Planned<T> = Result<T, Mistake>;

impl Mistake {
    pub(crate) fn at(span: Span, message: impl Into<String>) -> Self {
        let place = (span.start.line > 0).then_some((span.start.line as usize, span.start.column as usize));
        Self { message: message.into(), place, remedy: None }
    }

    pub(crate) fn unsupported(span: Span, construct: &str) -> Self {
        Self::at(span, format!("{construct} is not supported; rewrite the query without it"))
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// The message, followed by the query's line with a mark under the place.
    pub fn show(&self, sql: &str) -> String {
        /// How much of a long line is shown on each side of the place.
        const CONTEXT_CHARS: usize = 60;
        let Some((line, column)) = self.place else { return self.message.clone() };
        let mut shown = format!("line {line}, column {column} of the query: {}", self.message);
        let skipped = (column - 1).saturating_sub(CONTEXT_CHARS);
        let text = sql.lines().nth(line - 1).unwrap_or_default().chars().skip(skipped).take(2 * CONTEXT_CHARS);
        let text: String = text.map(|char| if char.is_control() { ' ' } else { char }).collect();
        let _ = write!(shown, "\n  | {text}\n  | {}^", " ".repeat(column - 1 - skipped));
        shown
    }
}
