//! Turns a source's table into its plan: files, objects, standard input or a topic, and their format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidemill_connectors::format::{self, CsvFormat, Kind, TextFormat};
use tidemill_connectors::kafka::Share;
use tidemill_connectors::{FileSource, Location, ObjectSource, StdinSource};
use tidemill_core::Result;
use tidemill_core::connector::Source;
use tidemill_core::limits::Caps;
use tidemill_core::plan::{FormatSettings, SourcePlan, TimePlan};
use tidemill_dataflow::graph::Graph;
use toml::Spanned;

use crate::file::{Format, Key, SourceTable, TimeTable};
use crate::values::Span;
use crate::{Pipeline, STDIO};

/// A key below a table, and what is wrong with it.
pub(crate) type Mistake = (&'static str, String);

pub(crate) fn ensure(holds: bool, key: &'static str, why: &str) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err((key, why.into())) }
}

impl Pipeline {
    pub(crate) fn source(&self, name: &str, table: &SourceTable, caps: Caps, share: Share) -> Result<SourcePlan> {
        let plan = || -> Result<_, Mistake> {
            let text =
                table.pattern.as_deref().map(TextFormat::with_pattern).transpose().map_err(|why| (".pattern", why))?;
            let format = table.format.or(text.as_ref().map(|_| Format::Text));
            ensure(text.is_none() || format == Some(Format::Text), ".pattern", "it is for `format = \"text\"`")?;
            let source = match (&table.path, &table.kafka) {
                (Some(path), None) => self.files(name, table, path, format, text.unwrap_or_default(), caps)?,
                (None, Some(kafka)) => {
                    file_settings(table).try_for_each(|key| ensure(false, key, "it is for files, not for a topic"))?;
                    self.kafka_source(name, kafka, format, text.unwrap_or_default(), caps, share)?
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
        ensure(
            !table.multiline || table.pattern.is_some(),
            ".multiline",
            "it needs a `pattern`, which tells where a record starts",
        )?;
        let is_json = kind.unwrap_or(Kind::of(path)) == Kind::Json || kind == Some(Kind::JsonLines);
        ensure(table.records.is_none() || is_json, ".records", "it is for JSON")?;
        let names = table.header.iter().flatten().filter(|name| !name.is_empty());
        let is_distinct = names.clone().collect::<BTreeSet<_>>().len() == names.clone().count();
        ensure(
            table.header.is_none() || (is_distinct && names.count() > 0),
            ".header",
            "give each column a name of its own",
        )?;
        let csv = CsvFormat {
            header: table.header.clone(),
            quoting: table.quoting,
            decimal: table.decimal.map(char::from),
            separator: table.separator.map(|separator| separator.0).or((format == Some(Format::Tsv)).then_some(b'\t')),
            header_line: table.header_line.map(usize::from),
            null: table.null.clone().unwrap_or_default(),
            wanted: self.fields_read_from(name, table),
        };
        let format = Arc::new(format::Format {
            kind,
            encoding: table.encoding.map(|charset| charset.0),
            records: table.records.clone(),
            text,
            is_multiline: table.multiline,
            csv,
            caps,
        });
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

    /// Refuses an operator that works by event time on a finite file whose records have none.
    pub(crate) fn check_times(&self, graph: &Graph) -> Result<()> {
        let is_untimed = |table: &SourceTable| {
            let is_finite = table.path.as_ref().is_some_and(|path| path.get_ref() != STDIO) && !table.follow;
            is_finite && !table.preload && table.time.is_none()
        };
        let untimed = self.file.sources.iter().filter(|(_, table)| is_untimed(table));
        // For each part that gets such records, their source.
        let mut fed: BTreeMap<&str, &str> = untimed.map(|(name, _)| (&*name.0, &*name.0)).collect();
        for node in &graph.operators {
            let Some(source) = node.plan.inputs.iter().find_map(|input| fed.get(input.producer()).copied()) else {
                continue;
            };
            if node.uses_event_time() {
                return Err(self.document.mistake_by_key(&format!(
                    "sources.{source}: it has no `time`, so the results of operator `{}` would depend on when the file is \
                     read. Name the field with each record's time, as in `time = {{ field = \"ts\" }}`; set `preload = true` \
                     for a lookup table; or write `time = {{ wall_clock = true }}` if the clock is meant",
                    node.plan.name
                )));
            }
            fed.insert(&node.plan.name, source);
        }
        Ok(())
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
}

fn file_settings(table: &SourceTable) -> impl Iterator<Item = &'static str> {
    csv_settings(table)
        .chain(table.encoding.map(|_| ".encoding"))
        .chain(table.records.as_ref().map(|_| ".records"))
        .chain(table.multiline.then_some(".multiline"))
}

fn csv_settings(table: &SourceTable) -> impl Iterator<Item = &'static str> {
    [
        table.null.as_ref().map(|_| ".null"),
        table.separator.map(|_| ".separator"),
        table.header_line.map(|_| ".header_line"),
        table.header.as_ref().map(|_| ".header"),
        table.quoting.map(|_| ".quoting"),
        table.decimal.map(|_| ".decimal"),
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
        ("header", table.header.as_ref().map(|names| names.join("\n"))),
        ("quoting", table.quoting.map(|quoting| quoting.to_string())),
        ("decimal", table.decimal.map(|mark| char::from(mark).into())),
        ("records", table.records.clone()),
        ("multiline", table.multiline.then(|| "true".into())),
    ];
    given.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn time_plan(source: &SourceTable) -> Result<Option<TimePlan>, Mistake> {
    let is_topic = source.kafka.is_some();
    let Some(TimeTable { field, format, zone, unit, max_delay, idle_after, max_ahead, follow_clock, wall_clock }) =
        &source.time
    else {
        return Ok(is_topic.then(|| TimePlan::new(None)));
    };
    let is_about_field = format.is_some() || zone.is_some() || unit.is_some();
    if *wall_clock {
        let has_more = field.is_some()
            || is_about_field
            || max_delay.is_some()
            || max_ahead.is_some()
            || idle_after.is_some()
            || *follow_clock;
        ensure(
            !has_more,
            ".time",
            "with `wall_clock = true` no time is read from the records, so leave the other keys out",
        )?;
        return Ok(None);
    }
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
    let why = "with `max_delay = \"all\"` the watermark waits for the end of input, so it cannot `follow_clock`";
    ensure(max_delay != TimePlan::DELAY_ALL || !follow_clock, ".time", why)?;
    let or = |span: &Option<Span>, default| span.map_or(default, |span| span.0);
    Ok(Some(TimePlan {
        format: format.clone(),
        zone: zone.as_ref().map_or(default.zone, |zone| zone.0.clone()),
        unit: *unit,
        max_delay,
        idle_after: or(idle_after, default.idle_after),
        max_ahead: or(max_ahead, default.max_ahead),
        follows_clock: *follow_clock,
        field: default.field,
    }))
}
