//! Makes a pipeline for one query that names its inputs by path, as `tidemill sql` takes it.
//!
//! The pipeline starts with no source. Each attempt to plan the query shows a path, a time field or a lookup table that
//! it lacks, until it has them all.

use std::fmt::Write;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use tidemill_connectors::format::is_compressed;
use tidemill_connectors::resolve;
use tidemill_connectors::stdio::first_visible_byte;
use tidemill_core::error::At;
use tidemill_core::limits::Caps;
use tidemill_core::{Error, Result};
use tidemill_sql::Remedy;

use super::planner::{Failure, Planner};
use super::sample::Samples;
use super::{KnownTables, Queries};
use crate::document::Document;
use crate::{Pipeline, STDIO};

/// The name of the operator.
const QUERY: &str = "query";
/// Leaves room in a name for a number that makes it unique.
const NAME_CHARS_MAX: usize = 56;
/// Past the year 9999, so that no date is too far ahead of the wall clock.
const MAX_AHEAD: &str = "8000y";

#[derive(Clone, Default)]
pub struct StandaloneOptions {
    pub zone: Option<String>,
    /// If set, the inputs are followed, and may be this far out of order.
    pub follow: Option<Duration>,
}

pub struct Standalone {
    sql: String,
    options: StandaloneOptions,
    /// By path.
    inputs: IndexMap<String, Input>,
    samples: Samples,
}

struct Input {
    name: String,
    is_csv: bool,
    time_field: Option<String>,
    preload: bool,
}

/// Whether a message tells the user to change a setting that only a pipeline file has.
pub fn needs_pipeline_file(message: &str) -> bool {
    let marks =
        ["the source's", "in the source", "`schema", "[limits]", "[sources.", "`encoding", "`records", "`quoting"];
    marks.iter().any(|mark| message.contains(mark))
}

impl Standalone {
    pub fn new(sql: &str, options: StandaloneOptions) -> Self {
        Self { sql: sql.replace("\r\n", "\n"), options, inputs: IndexMap::new(), samples: Samples::default() }
    }

    /// Returns the pipeline, and its one query.
    pub fn plan(&mut self) -> Result<(Pipeline, Queries)> {
        loop {
            let mut text = self.pipeline_text(QUERY, &self.sql, |path| path.into());
            // Every bad record is counted, however many come in a row.
            let _ = write!(text, "\n[limits]\nfailures = {}\n", Caps::GREATEST.failures);
            let pipeline = Pipeline::parse(Document::generated(text))?;
            let known = KnownTables::default();
            let planner = Planner::new(&pipeline, &known, &mut self.samples);
            match planner.with_final_rows(self.options.follow.is_none()).plan() {
                Ok(_) if self.inputs.is_empty() => {
                    return Err(self.with_path_hint(Error::Pipeline("the query reads no input".into())));
                }
                Ok(planned) => return Ok((pipeline, Queries { planned, samples: Samples::default() })),
                Err(Failure::Query { path: Some(path), .. }) if !self.inputs.contains_key(&path) => {
                    self.add_input(path)?
                }
                Err(Failure::Query { mistake, .. }) if mistake.remedy.as_ref().is_some_and(|it| self.apply(it)) => {}
                Err(failure) => return Err(self.with_path_hint(failure.into_error(&pipeline))),
            }
        }
    }

    fn with_path_hint(&self, error: Error) -> Error {
        let after_from = self.sql.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case("from")).nth(1);
        let has_no_path = self.inputs.is_empty() && after_from.is_none_or(|word| !word.contains(['\'', '(']));
        match error {
            Error::Pipeline(message) if has_no_path => {
                Error::Pipeline(format!("{message}\n  name a file in single quotes, as in FROM 'orders.csv'"))
            }
            error => error,
        }
    }

    fn add_input(&mut self, path: String) -> Result<()> {
        let stem = name_for(&path);
        // A WITH clause of the same name would hide the source once the query is saved.
        let sql = self.sql.to_lowercase().replace(|char: char| char.is_whitespace() || "`\"".contains(char), "");
        let is_free = |name: &String| {
            let mut taken = self.inputs.values().map(|input| &*input.name).chain([QUERY]);
            !taken.any(|taken| taken.eq_ignore_ascii_case(name))
                && !sql.contains(&format!("{}as(", name.to_lowercase()))
        };
        let numbered = (2..).map(|number: usize| format!("{stem}_{number}"));
        let name = std::iter::once(stem.clone()).chain(numbered).find(is_free).expect("the numbers do not end");
        // Standard input has no extension to tell its format.
        let is_csv =
            path == STDIO && first_visible_byte().at("standard input")?.is_some_and(|byte| !b"{[".contains(&byte));
        self.inputs.insert(path, Input { name, is_csv, time_field: None, preload: false });
        Ok(())
    }

    /// Returns false if the remedy cannot be applied, or already has been.
    fn apply(&mut self, remedy: &Remedy) -> bool {
        let (Remedy::Time { stream, .. } | Remedy::Preload { stream }) = remedy else { return false };
        let Some((path, input)) = self.inputs.iter_mut().find(|(_, input)| input.name == *stream) else { return false };
        match remedy {
            Remedy::Time { path: field, .. } if input.time_field.is_none() => input.time_field = Some(field.clone()),
            Remedy::Preload { .. } if !input.preload && path != STDIO => input.preload = true,
            _ => return false,
        }
        true
    }

    /// The same job as the text of a pipeline file that will be kept in `folder`. Call `plan` first.
    pub fn saved_text(&mut self, folder: &Path) -> Result<String> {
        let sql = self.with_table_names()?;
        let folder = resolve(folder);
        let here = std::env::current_dir().at("the current folder")?;
        let job = name_for(&folder.to_string_lossy());
        Ok(self.pipeline_text(&job, &sql, |path| path_from(&folder, &here, path)))
    }

    /// The query with each quoted path replaced by its source's name. Only the planner can tell a path from a string, so
    /// this plans the query with no path allowed, and replaces the one at the place of each mistake.
    fn with_table_names(&mut self) -> Result<String> {
        let mut sql = self.sql.clone();
        loop {
            let text = self.pipeline_text(QUERY, &sql, |path| path.into());
            let pipeline = Pipeline::parse(Document::generated(text))?;
            let known = KnownTables::default();
            let planner = Planner::new(&pipeline, &known, &mut self.samples).without_paths();
            let Err(Failure::Query { mistake, path: Some(path), .. }) = planner.plan() else { return Ok(sql) };
            if !self.inputs.contains_key(&path) {
                self.add_input(path.clone())?;
            }
            let literal = format!("'{}'", path.replace('\'', "''"));
            let from = mistake.place.map_or(0, |place| offset_of(&sql, place));
            let unplaced =
                || Error::Pipeline(format!("the path {literal} cannot be saved; write it in plain single quotes"));
            let start = from + sql[from..].find(&literal).ok_or_else(unplaced)?;
            sql.replace_range(start..start + literal.len(), &format!("`{}`", self.inputs[&path].name));
        }
    }

    fn pipeline_text(&self, job: &str, sql: &str, locate: impl Fn(&str) -> String) -> String {
        let mut lines = vec![format!("name = \"{job}\"")];
        if self.inputs.is_empty() {
            lines.push("[sources]".into());
        }
        let zone = self.options.zone.as_deref().map(|zone| format!("zone = {}", quoted(zone)));
        for (path, input) in &self.inputs {
            lines.push(format!("\n[sources.{}]\npath = {}", input.name, quoted(&locate(path))));
            lines.extend(input.is_csv.then(|| "format = \"csv\"".into()));
            lines.extend((self.options.follow.is_some() && path != STDIO).then(|| "follow = true".into()));
            lines.extend(input.preload.then(|| "preload = true".into()));
            let mut time =
                Vec::from_iter(input.time_field.as_deref().map(|field| format!("field = {}", quoted(field))));
            match self.options.follow {
                None => time.push("max_delay = \"all\"".into()),
                Some(_) if input.time_field.is_none() => continue,
                Some(delay) => time.push(format!("max_delay = \"{}\"", humantime::format_duration(delay))),
            }
            time.extend(input.time_field.as_ref().map(|_| format!("max_ahead = \"{MAX_AHEAD}\"")));
            time.extend(zone.clone());
            lines.push(format!("time = {{ {} }}", time.join(", ")));
        }
        lines.push(format!("\n[operators.{QUERY}]\nsql = {}", quoted(sql)));
        lines.extend(zone);
        lines.push(format!("\n[sinks.out]\ninputs = [\"{QUERY}\"]\npath = \"{STDIO}\"\n"));
        lines.join("\n")
    }
}

/// A TOML string that a pipeline reads as exactly this text.
fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

/// A valid name from the stem of a path's file, or of its folder if the file is only a pattern.
fn name_for(path: &str) -> String {
    if path == STDIO {
        return "stdin".into();
    }
    let uncompressed = path.rsplit_once('.').filter(|_| is_compressed(path)).map_or(path, |(rest, _)| rest);
    let name = |part: &str| {
        let stem = part.rsplit_once('.').map_or(part, |(stem, _)| stem);
        let words = stem.split(|char: char| !char.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name: String = words.collect::<Vec<_>>().join("_").chars().take(NAME_CHARS_MAX).collect();
        (!name.is_empty()).then_some(name)
    };
    uncompressed.rsplit('/').find_map(name).unwrap_or_else(|| "input".into())
}

/// The byte offset of a line and a column, both from 1.
fn offset_of(text: &str, (line, column): (usize, usize)) -> usize {
    let line_start: usize = text.split_inclusive('\n').take(line - 1).map(str::len).sum();
    line_start + text[line_start..].chars().take(column - 1).map(char::len_utf8).sum::<usize>()
}

/// Rewrites a path that starts from `here` so that it starts from `folder`. Both folders are absolute.
fn path_from(folder: &Path, here: &Path, path: &str) -> String {
    if path == STDIO || path.contains("://") || Path::new(path).is_absolute() {
        return path.into();
    }
    let way: PathBuf = match folder.strip_prefix(here) {
        Ok(below) => below.components().map(|_| Component::ParentDir).collect(),
        Err(_) if path.contains(['*', '?', '[']) => glob::Pattern::escape(&here.to_string_lossy()).into(),
        Err(_) => here.into(),
    };
    way.join(path).to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_named_after_its_file_or_folder() {
        for (path, name) in [
            ("orders.csv", "orders"),
            ("data/Orders 2024-03.csv.gz", "Orders_2024_03"),
            ("logs/*.jsonl", "logs"),
            ("s3://lake/clicks/", "clicks"),
            ("注文.csv", "input"),
            ("-", "stdin"),
        ] {
            assert_eq!(name_for(path), name);
        }
    }

    #[test]
    fn a_saved_path_leads_to_the_same_input() {
        for (folder, path, saved) in [
            ("/a[1]/jobs/x", "in.csv", "../../in.csv"),
            ("/a[1]", "in.csv", "in.csv"),
            ("/b", "in.csv", "/a[1]/in.csv"),
            ("/b", "*.csv", "/a[[]1[]]/*.csv"),
            ("/b", "s3://lake/in.csv", "s3://lake/in.csv"),
        ] {
            assert_eq!(path_from(Path::new(folder), Path::new("/a[1]"), path), saved);
        }
    }
}
