//! Turns a source's table into its plan: files, objects, standard input or a topic, and their format.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidemill_connectors::format::{self, CsvFormat, Kind, TextFormat};
use tidemill_connectors::kafka::{Decoding, KafkaSource, Registry, Share, Start, Topic};
use tidemill_connectors::{FileSource, Location, ObjectSource, StdinSource};
use tidemill_engine::Result;
use tidemill_engine::connector::Source;
use tidemill_engine::limits::Caps;
use tidemill_engine::plan::{FormatSettings, SourcePlan, TimePlan};
use toml::Spanned;

use super::file::{Format, KafkaSourceTable, Key, SourceTable, TimeTable};
use super::values::{Property, Span, flatten};
use super::{Pipeline, STDIO};

/// A key below a table, and what is wrong with it.
pub(super) type Mistake = (&'static str, String);

pub(super) fn ensure(holds: bool, key: &'static str, why: &str) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err((key, why.into())) }
}

impl Pipeline {
    pub(super) fn source(&self, name: &str, table: &SourceTable, caps: Caps, share: Share) -> Result<SourcePlan> {
        let plan = || -> Result<_, Mistake> {
            let text =
                table.pattern.as_deref().map(TextFormat::with_pattern).transpose().map_err(|why| (".pattern", why))?;
            let format = table.format.or(text.as_ref().map(|_| Format::Text));
            ensure(text.is_none() || format == Some(Format::Text), ".pattern", "it is for `format = \"text\"`")?;
            let source = match (&table.path, &table.kafka) {
                (Some(path), None) => self.files(name, table, path, format, text.unwrap_or_default(), caps)?,
                (None, Some(kafka)) => {
                    let decoding = decoding(table, kafka, format, text.unwrap_or_default(), caps)?;
                    let topic = topic(&kafka.brokers, &kafka.topic, &kafka.properties)?;
                    let start = kafka.start.map_or(Start::Earliest, |start| start.0);
                    Arc::new(KafkaSource::new(topic, self.group(name, kafka), start, decoding, share))
                }
                _ => return Err(("", "give it either a `path` or a `kafka` table".into())),
            };
            Ok(SourcePlan {
                preload: table.preload,
                is_json: format != Some(Format::Bytes),
                skip_lost: table.skip_lost,
                format: settings(table),
                ..SourcePlan::new(name, source, time_plan(table)?)
            })
        };
        plan().map_err(|(key, why)| self.document.mistake_by_key(&format!("sources.{name}{key}: {why}")))
    }

    fn files(
        &self,
        name: &str,
        table: &SourceTable,
        path: &Spanned<String>,
        format: Option<Format>,
        text: TextFormat,
        caps: Caps,
    ) -> Result<Arc<dyn Source>, Mistake> {
        let path = path.get_ref();
        let kind = match format {
            None => None,
            Some(Format::Jsonl) => Some(Kind::JsonLines),
            Some(Format::Json) => Some(Kind::Json),
            Some(Format::Csv | Format::Tsv) => Some(Kind::Csv),
            Some(Format::Text) => Some(Kind::Text),
            Some(Format::Bytes) => Some(Kind::Bytes),
            Some(Format::Avro) => {
                return Err((".format", "Avro is read only from Kafka; convert the files to JSON Lines or CSV".into()));
            }
        };
        let may_be_csv =
            kind.map_or(Kind::of(path) == Kind::Csv || path.ends_with(['*', '/']), |kind| kind == Kind::Csv);
        csv_settings(table).try_for_each(|key| {
            ensure(may_be_csv, key, "it is for CSV; add `format = \"csv\"` if that is what this is")
        })?;
        let csv = CsvFormat {
            separator: table.separator.map(|separator| separator.0).or((format == Some(Format::Tsv)).then_some(b'\t')),
            header_line: table.header_line.map(usize::from),
            null: table.null.clone().unwrap_or_default(),
            wanted: self.fields_read_from(name, table),
        };
        let format =
            Arc::new(format::Format { kind, encoding: table.encoding.map(|charset| charset.0), text, csv, caps });
        if path == STDIO {
            ensure(!table.preload, ".path", "standard input has no present end to `preload` up to; use a file")?;
            return Ok(Arc::new(StdinSource(format)));
        }
        Ok(match Location::parse("".as_ref(), path).map_err(|why| (".path", why))? {
            Location::Local(path) => {
                Arc::new(FileSource::new(&self.base, &path.to_string_lossy(), format, table.follow))
            }
            Location::Remote(remote) => Arc::new(ObjectSource::new(remote, path.ends_with('/'), format, table.follow)),
        })
    }

    /// The source's time field, and the key fields of the operators that read it.
    fn fields_read_from(&self, source: &str, table: &SourceTable) -> Vec<String> {
        let readers = self
            .file
            .operators
            .values()
            .filter(|operator| operator.inputs.get_ref().iter().any(|input| input == source));
        let keys = readers.filter_map(|operator| match operator.key.as_ref()?.get_ref() {
            Key::Shared(key) => Some(key),
            Key::PerInput(keys) => keys.get(source),
        });
        keys.flat_map(|key| key.parts()).chain(table.time.iter().flat_map(|time| &time.field)).cloned().collect()
    }

    fn group(&self, source: &str, kafka: &KafkaSourceTable) -> String {
        kafka.group.clone().unwrap_or_else(|| format!("tidemill-{}-{source}", self.name()))
    }

    pub(super) fn commits_to(&self, topic: &str, group: &str) -> bool {
        let mut topics = self.file.sources.iter().filter_map(|(name, table)| Some((&name.0, table.kafka.as_ref()?)));
        topics.any(|(name, kafka)| kafka.topic == topic && self.group(name, kafka) == group)
    }
}

fn decoding(
    table: &SourceTable,
    kafka: &KafkaSourceTable,
    format: Option<Format>,
    text: TextFormat,
    caps: Caps,
) -> Result<Decoding, Mistake> {
    csv_settings(table)
        .chain(table.encoding.map(|_| ".encoding"))
        .try_for_each(|key| ensure(false, key, "it is for files, not for a topic"))?;
    ensure(
        !matches!(format, Some(Format::Csv | Format::Tsv)),
        ".format",
        "a topic's values are \"json\", \"avro\", \"text\" or \"bytes\"",
    )?;
    ensure(
        kafka.headers.is_none() || format != Some(Format::Bytes),
        ".kafka.headers",
        "raw bytes have no fields to add it to",
    )?;
    Ok(Decoding {
        text: (format == Some(Format::Text)).then_some(text),
        registry: registry(kafka.registry.as_deref(), format)?,
        headers: kafka.headers.clone(),
        caps,
    })
}

pub(super) fn topic(brokers: &str, name: &str, properties: &BTreeMap<String, Property>) -> Result<Topic, Mistake> {
    Topic::new(brokers, name, flatten(properties)).map_err(|why| (".kafka", why))
}

pub(super) fn registry(url: Option<&str>, format: Option<Format>) -> Result<Option<Registry>, Mistake> {
    let why = "`format = \"avro\"` and a `registry` in this table go together";
    ensure(url.is_some() == (format == Some(Format::Avro)), ".kafka", why)?;
    url.map(Registry::new).transpose().map_err(|why| (".kafka.registry", why))
}

fn csv_settings(table: &SourceTable) -> impl Iterator<Item = &'static str> {
    [
        table.null.as_ref().map(|_| ".null"),
        table.separator.map(|_| ".separator"),
        table.header_line.map(|_| ".header_line"),
    ]
    .into_iter()
    .flatten()
}

fn settings(table: &SourceTable) -> FormatSettings {
    let given = [
        ("format", table.format.filter(|format| *format != Format::Jsonl).map(|format| format!("{format:?}"))),
        ("encoding", table.encoding.map(|charset| charset.0.name().into())),
        ("pattern", table.pattern.clone()),
        ("null", table.null.as_ref().map(|null| null.join("\n"))),
        ("separator", table.separator.map(|separator| char::from(separator.0).into())),
        ("header_line", table.header_line.map(|line| line.to_string())),
    ];
    given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn time_plan(source: &SourceTable) -> Result<Option<TimePlan>, Mistake> {
    let is_topic = source.kafka.is_some();
    let Some(TimeTable { field, format, zone, unit, max_delay, idle_after, max_ahead }) = &source.time else {
        return Ok(is_topic.then(|| TimePlan::new(None)));
    };
    let is_about_field = format.is_some() || zone.is_some() || unit.is_some();
    let has_field = field.as_ref().map_or(is_topic && !is_about_field, |field| !field.is_empty());
    ensure(has_field, ".time", "`field` is missing or empty; name the field that holds each record's time")?;
    ensure(
        format.as_ref().is_none_or(|format| format.contains('%')),
        ".time",
        "`format` is a strftime pattern, such as \"%Y-%m-%d %H:%M:%S\"",
    )?;
    let default = TimePlan::new(field.as_deref());
    let max_delay = max_delay.map_or(default.max_delay, |delay| delay.0);
    let why = "with `max_delay = \"all\"` windows close at the end of input, and this source has none; give a duration";
    ensure(max_delay != TimePlan::DELAY_ALL || !(is_topic || source.follow), ".time", why)?;
    let or = |span: &Option<Span>, default| span.map_or(default, |span| span.0);
    Ok(Some(TimePlan {
        format: format.clone(),
        zone: zone.as_ref().map_or(default.zone, |zone| zone.0.clone()),
        unit: *unit,
        max_delay,
        idle_after: or(idle_after, default.idle_after),
        max_ahead: or(max_ahead, default.max_ahead),
        field: default.field,
    }))
}
