//! Works out where and how each sink and the dead letters are written, and opens them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidemill_connectors::format::{CsvLayout, CsvSink, is_compressed};
use tidemill_connectors::kafka::{KafkaSink, SinkSettings};
use tidemill_connectors::{FileSink, FolderSink, Location, StdoutSink};
use tidemill_core::Result;
use tidemill_core::connector::{Held, Outages, Sink};
use tidemill_core::plan::{Delivery, FormatSettings, SinkPlan};
use toml::Spanned;

use crate::file::Format;
use crate::kafka::KafkaSinkTable;
use crate::sources::{Mistake, ensure};
use crate::{DEAD_LETTERS, Pipeline, STDIO};

const DEAD_LETTER_COLUMNS: [&str; 7] = ["origin", "source", "operator", "sink", "error", "record", "record_escaped"];
/// Extensions that promise something other than JSON Lines or CSV.
const OTHER_FORMATS: [&str; 26] = [
    "parquet", "pq", "orc", "avro", "arrow", "feather", "xlsx", "xlsm", "xls", "ods", "xml", "html", "yaml", "yml",
    "toml", "pdf", "db", "sqlite", "duckdb", "sql", "zip", "tar", "bz2", "xz", "lz4", "snappy",
];
const TOPIC: &str = "kafka://";

/// A sink, or the dead letters.
pub struct Output {
    /// Its table's key in the file.
    pub key: String,
    pub plan: SinkPlan,
    pub place: Place,
    pub csv: Option<CsvLayout>,
}

pub enum Place {
    Stdout,
    File(PathBuf),
    Folder(Location),
    Topic(Box<SinkSettings>),
}

/// What a sink's table and [errors] have in common.
struct Asked<'a> {
    path: Option<&'a str>,
    kafka: Option<&'a KafkaSinkTable>,
    format: Option<Format>,
    columns: Option<Vec<String>>,
    separator: Option<u8>,
    delivery: Option<Delivery>,
}

impl Pipeline {
    /// The sinks, and then the dead letters.
    pub fn outputs(&self) -> Result<Vec<Output>> {
        fn path(path: &Option<Spanned<String>>) -> Option<&str> {
            path.as_ref().map(|path| path.get_ref().as_str())
        }
        let mut outputs = Vec::new();
        for (name, table) in &self.file.sinks {
            let asked = Asked {
                path: path(&table.path),
                kafka: table.kafka.as_ref(),
                format: table.format,
                columns: table.columns.clone(),
                separator: table.separator.map(|separator| separator.0),
                delivery: table.delivery.as_ref().map(|delivery| *delivery.get_ref()),
            };
            outputs.push(self.output(format!("sinks.{}", name.0), &name.0, table.inputs.get_ref(), &asked)?);
        }
        let (errors, default) = (&self.file.errors, format!(".tidemill/{}/{DEAD_LETTERS}", self.name()));
        let (path, kafka) = (path(&errors.path).or(errors.kafka.is_none().then_some(&default)), errors.kafka.as_ref());
        if errors.format == Some(Format::Avro) {
            return Err(self.document.mistake_by_key("errors.format: dead letters are JSON or CSV"));
        }
        let asked = Asked { path, kafka, format: errors.format, columns: None, separator: None, delivery: None };
        let mut dead = self.output("errors".into(), "dead letters", &[], &asked)?;
        dead.csv.iter_mut().for_each(|csv| csv.columns = Some(DEAD_LETTER_COLUMNS.map(String::from).into()));
        outputs.push(dead);
        Ok(outputs)
    }

    fn output(&self, key: String, name: &str, inputs: &[String], asked: &Asked<'_>) -> Result<Output> {
        let output = || -> Result<_, Mistake> {
            let mut delivery = asked.delivery.unwrap_or_default();
            let (target, place, csv) = match (asked.path, asked.kafka) {
                (Some(path), None) => (path.into(), self.place(path)?, csv_layout(path, asked)?),
                (None, Some(kafka)) => {
                    let target = format!(
                        "{TOPIC}{}{}",
                        kafka.topic,
                        kafka.group.as_ref().map_or(String::new(), |group| format!("#{group}"))
                    );
                    (target, Place::Topic(Box::new(self.sink_settings(kafka, asked.format, asked.delivery)?)), None)
                }
                _ => return Err(("", "give it either a `path` or a `kafka` table".into())),
            };
            ensure(csv.is_some() || asked.columns.is_none(), ".columns", "it is for CSV; add `format = \"csv\"`")?;
            ensure(csv.is_some() || asked.separator.is_none(), ".separator", "it is for CSV; add `format = \"csv\"`")?;
            match place {
                Place::Stdout => {
                    let why = "standard output is always at least once; write to a file for exactly once";
                    ensure(asked.delivery != Some(Delivery::ExactlyOnce), ".delivery", why)?;
                    delivery = Delivery::AtLeastOnce;
                }
                // A part for each step would be a flood of tiny files.
                Place::Folder(_) => delivery = Delivery::ExactlyOnce,
                Place::File(_) | Place::Topic(_) => {}
            }
            let format = csv.iter().map(|csv| {
                ("csv", format!("{} {}", csv.separator, csv.columns.clone().unwrap_or_default().join("\n")))
            });
            let (is_json, format) = (asked.format != Some(Format::Bytes), format.collect::<FormatSettings>());
            let plan = SinkPlan { is_json, format, ..SinkPlan::new(name, inputs.into(), &target, delivery) };
            Ok(Output { key: key.clone(), plan, place, csv })
        };
        output().map_err(|(below, why)| self.document.mistake_by_key(&format!("{key}{below}: {why}")))
    }

    fn place(&self, path: &str) -> Result<Place, Mistake> {
        ensure(!path.is_empty(), ".path", "give the path of a file, or of a folder with `/` at its end")?;
        ensure(!is_compressed(path), ".path", "output is not compressed; name it `.jsonl` or `.csv`")?;
        match Location::parse(&self.base, path).map_err(|why| (".path", why))? {
            _ if path == STDIO => Ok(Place::Stdout),
            folder if path.ends_with('/') => Ok(Place::Folder(folder)),
            Location::Local(file) => Ok(Place::File(file)),
            Location::Remote(_) => {
                Err((".path", "an object cannot be added to; end the URL with `/` for a folder of parts".into()))
            }
        }
    }

    /// Where a sink's or the dead letters' target is, as the user would look for it.
    pub fn show(&self, target: &str) -> String {
        match target.strip_prefix(TOPIC) {
            Some(topic) => format!("topic {}", topic.split('#').next().unwrap_or(topic)),
            None if target == STDIO => "standard output".into(),
            None if target.contains("://") => target.into(),
            None => self.base.join(target).display().to_string(),
        }
    }

    /// Whether a plain file is known to hold exactly so much.
    pub fn holds(&self, target: &str, bytes: u64) -> bool {
        let is_plain = |output: &Output| {
            output.plan.target == target && output.csv.is_none() && matches!(output.place, Place::File(_))
        };
        self.outputs().is_ok_and(|outputs| outputs.iter().any(is_plain))
            && self.base.join(target).metadata().is_ok_and(|file| file.len() == bytes)
    }
}

fn csv_layout(path: &str, asked: &Asked<'_>) -> Result<Option<CsvLayout>, Mistake> {
    let is = |extension: &str| {
        !path.ends_with('/') && Path::new(path).extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
    };
    if let Some(extension) = OTHER_FORMATS.into_iter().find(|extension| asked.format.is_none() && is(extension)) {
        return Err((".path", format!("`.{extension}` files are not written; name it `.jsonl`, `.csv` or `.tsv`")));
    }
    let usual = match asked.format {
        None | Some(Format::Csv) if is("tsv") => b'\t',
        None if is("csv") => b',',
        Some(Format::Csv) => b',',
        Some(Format::Tsv) => b'\t',
        None | Some(Format::Jsonl | Format::Json) => return Ok(None),
        Some(Format::Text | Format::Bytes | Format::Avro) => {
            return Err((".format", "files are written as \"jsonl\", \"csv\" or \"tsv\"".into()));
        }
    };
    ensure(
        asked.columns.as_ref().is_none_or(|columns| !columns.is_empty()),
        ".columns",
        "name at least one, or leave it out",
    )?;
    Ok(Some(CsvLayout { separator: asked.separator.unwrap_or(usual), columns: asked.columns.clone() }))
}

impl Output {
    /// Opens and locks it.
    pub fn open(self, outages: &Outages) -> Result<Arc<dyn Sink>> {
        Ok(match (self.place, self.csv) {
            (Place::Stdout, None) => Arc::new(StdoutSink),
            (Place::Stdout, Some(csv)) => Arc::new(CsvSink::new(Box::new(StdoutSink), "standard output", csv, &[])),
            (Place::File(path), None) => Arc::new(FileSink::open(&path)?),
            (Place::File(path), Some(csv)) => {
                let file = FileSink::open(&path)?;
                let start = file.start()?;
                Arc::new(CsvSink::new(Box::new(file), &path.to_string_lossy(), csv, &start))
            }
            (Place::Folder(folder), csv) => Arc::new(FolderSink::open(&folder, csv)?),
            (Place::Topic(settings), _) => Arc::new(KafkaSink::open(*settings, outages)?),
        })
    }

    /// Its folder, if that is remote and has parts of one host, or of the cluster with this tag.
    pub fn remote_parts(&self, tag: Option<&str>) -> Result<Option<&Location>> {
        let Place::Folder(folder @ Location::Remote(_)) = &self.place else { return Ok(None) };
        let has_own = FolderSink::open(folder, None)?.held()? != Held::AtLeast(0);
        Ok((has_own || !super::cluster::task_parts(&folder.open()?, tag)?.is_empty()).then_some(folder))
    }
}
