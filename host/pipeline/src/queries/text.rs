//! A query's text: reads it from the pipeline file or its `sql_file`, and reports mistakes at their line there.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use tidemill_core::{Error, Result};
use tidemill_sql::Mistake;

use crate::Pipeline;
use crate::config::Config;
use crate::tables::QueryTable;

/// The only key in the config of a query's parts.
const SQL: &str = "sql";
/// Far above the planner's own limit. It keeps a wrong path from filling memory.
const FILE_BYTES_MAX: u64 = 16 << 20;

pub struct QueryText {
    /// The text with its variables replaced.
    pub sql: String,
    pub config: Config,
    name: String,
    /// The file that holds the text, and the line on which it starts. `None` if it came from the command line.
    place: Option<(PathBuf, usize)>,
}

impl QueryText {
    pub fn read(pipeline: &Pipeline, name: &str, table: &QueryTable) -> Result<Self> {
        let document = &pipeline.document;
        let (written, path, line) = match &table.sql_file {
            Some(file) => {
                let path = pipeline.base.join(file.get_ref());
                let way_out = "`sql_file` names a UTF-8 file, from the pipeline file's folder";
                let refuse = |error| format!("operator `{name}`: {}: {error}; {way_out}", path.display());
                (read_sql_file(&path).map_err(|error| pipeline.mistake(file, &refuse(error)))?, path, 1)
            }
            None => {
                let (sql, line) = document.sql_as_written(name).expect("a query has `sql` or `sql_file`");
                (sql, document.path.clone(), line)
            }
        };
        // Line endings differ between checkouts of one file, and must not look like an edit.
        let config = Config::new(toml::Table::from_iter([(SQL.into(), written.replace("\r\n", "\n").into())]));
        let config = config.map_err(|why| Error::Pipeline(format!("{}: operator `{name}`: {why}", path.display())))?;
        let sql = sql_in(&config).expect("it was just put there");
        Ok(Self { sql, config, name: name.into(), place: (!document.is_generated()).then_some((path, line)) })
    }

    pub fn error(&self, mistake: &Mistake) -> Error {
        let shown = self.config.secrets.hide(mistake.show(&self.sql));
        let Some((path, first_line)) = &self.place else { return Error::Pipeline(shown) };
        let line = first_line + mistake.place.map_or(0, |(line, _)| line - 1);
        Error::Pipeline(format!("{}, line {line}: operator `{}`: {shown}", path.display(), self.name))
    }
}

/// Reads a query from a file, without any byte order mark.
pub fn read_sql_file(path: &std::path::Path) -> std::io::Result<String> {
    let mut text = String::new();
    if File::open(path)?.take(FILE_BYTES_MAX).read_to_string(&mut text)? as u64 == FILE_BYTES_MAX {
        return Err(std::io::Error::other("it is too large to be a query"));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn sql_in(config: &Config) -> Option<String> {
    serde_json::from_str::<serde_json::Value>(&config.expanded).ok()?.get(SQL)?.as_str().map(String::from)
}
