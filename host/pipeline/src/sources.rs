//! Turns a source's table into its plan. Checks the keys that all sources share, and leaves the rest to the connector.

use std::collections::BTreeMap;

use tidemill_connectors::connector::{Extent, FileOptions, FormatName, Mistake, Share, SourceRequest, ensure};
use tidemill_connectors::format::TextFormat;
use tidemill_core::Result;
use tidemill_core::limits::Caps;
use tidemill_core::plan::{FormatSettings, SourcePlan, TimePlan, TimeUnit};
use tidemill_core::record::KeyPlan;
use tidemill_dataflow::graph::Graph;
use toml::Spanned;

use crate::tables::{Key, SourceTable, TimeTable};
use crate::values::Span;
use crate::{Pipeline, normalizers};

impl Pipeline {
    pub(crate) fn source(&self, name: &str, table: &SourceTable, caps: Caps, share: Share) -> Result<SourcePlan> {
        self.build_source(name, table, caps, share, false)
    }

    /// The source as it is opened to infer its columns.
    pub(crate) fn source_to_sample(&self, name: &str, table: &SourceTable) -> Result<SourcePlan> {
        self.build_source(name, table, self.caps()?, Share::default(), true)
    }

    pub(crate) fn build_source(
        &self,
        name: &str,
        table: &SourceTable,
        caps: Caps,
        share: Share,
        is_sample: bool,
    ) -> Result<SourcePlan> {
        let plan = || -> Result<_, Mistake> {
            let text =
                table.pattern.as_deref().map(TextFormat::with_pattern).transpose().map_err(|why| (".pattern", why))?;
            let format = table.format.or(text.as_ref().map(|_| FormatName::Text));
            ensure(text.is_none() || format == Some(FormatName::Text), ".pattern", "it is for `format = \"text\"`")?;
            let time = time_plan(table);
            let time_unit = match &time {
                Ok(Some(time)) if time.format.is_some() => None,
                Ok(Some(TimePlan { unit: Some(unit), .. })) => Some(*unit),
                _ => Some(TimeUnit::Milliseconds),
            };
            let source = table.config()?.build(SourceRequest {
                job: self.name(),
                name,
                base: &self.base,
                format,
                text,
                file_options: file_options(table),
                follow: table.follow,
                preload: table.preload,
                wanted_fields: self.fields_read_from(name, table),
                time_unit,
                are_keys_used: !is_sample && self.uses_keys_of(name),
                is_sample,
                caps,
                share,
            })?;
            let normalizer = normalizers::name_for(name, table);
            Ok(SourcePlan {
                preload: table.preload,
                is_json: format != Some(FormatName::Bytes),
                is_changelog: format == Some(FormatName::DebeziumJson) || normalizer.is_some(),
                normalizer,
                skip_lost: table.skip_lost,
                format: settings(table),
                ..SourcePlan::new(name, source, time?)
            })
        };
        plan().map_err(|(key, why)| self.document.mistake_by_key(&format!("sources.{name}{key}: {why}")))
    }

    /// Whether a source's record keys can reach an operator, or a sink that writes keys.
    fn uses_keys_of(&self, source: &str) -> bool {
        let names_key = |plan: &KeyPlan| match plan {
            KeyPlan::Single(path) => path.starts_with("@key"),
            KeyPlan::Composite(paths) => paths.iter().any(|path| path.starts_with("@key")),
        };
        let keeps_key = |key: Option<&Key>| match key {
            None => true,
            Some(Key::Shared(plan)) => names_key(plan),
            Some(Key::PerInput(plans)) => plans.get(source).is_none_or(names_key),
        };
        let reads = |inputs: &[String]| inputs.iter().any(|input| input == source);
        let mut operators = self.file.operators.values().filter(|table| reads(table.inputs.get_ref()));
        operators.any(|table| keeps_key(table.key.as_ref().map(Spanned::get_ref)))
            || self.file.sinks.values().any(|table| {
                reads(table.inputs.get_ref())
                    && table.configs().iter().any(|sink| sink.writes_keys() || sink.applies_changes())
            })
    }

    /// Refuses an operator that works by event time on a finite file whose records have none.
    pub(crate) fn check_times(&self, graph: &Graph) -> Result<()> {
        let is_untimed = |table: &SourceTable| {
            let is_finite = table.has(|source| source.extent == Extent::Finite) && !table.follow;
            is_finite && !table.preload && (table.time.is_none() || table.is_unordered_without_time())
        };
        let untimed = self.file.sources.iter().filter(|(_, table)| is_untimed(table));
        // Maps each source or operator that emits untimed records to the source that they come from.
        let mut fed: BTreeMap<&str, &str> = untimed.map(|(name, _)| (&*name.0, &*name.0)).collect();
        for node in &graph.operators {
            let Some(source) = node.plan.inputs.iter().find_map(|input| fed.get(input.producer()).copied()) else {
                continue;
            };
            // The planner has checked what a query needs of time.
            if node.uses_event_time() && !self.is_part(&node.plan.name) {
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

fn file_options(table: &SourceTable) -> FileOptions {
    FileOptions {
        encoding: table.encoding.map(|charset| charset.0),
        records: table.records.clone(),
        multiline: table.multiline,
        null: table.null.clone(),
        separator: table.separator.map(|separator| separator.0),
        header_line: table.header_line.map(usize::from),
        header: table.header.clone(),
        quoting: table.quoting,
        decimal: table.decimal.map(char::from),
    }
}

/// The format's settings as checkpoints store them, so that a later run can tell when they have changed.
fn settings(table: &SourceTable) -> FormatSettings {
    let given = [
        ("format", table.format.filter(|format| *format != FormatName::Jsonl).map(|format| format!("{format:?}"))),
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
    let has_own_times = source.has(|source| source.has_times);
    let Some(TimeTable { field, format, zone, unit, max_delay, idle_after, max_ahead, follow_clock, wall_clock }) =
        &source.time
    else {
        return Ok(has_own_times.then(|| TimePlan::new(None)));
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
    let needs_no_field = (has_own_times && !is_about_field) || source.is_unordered_without_time();
    let has_field = field.as_ref().map_or(needs_no_field, |field| !field.is_empty());
    ensure(has_field, ".time", "`field` is missing or empty; name the field that holds each record's time")?;
    ensure(
        format.as_ref().is_none_or(|format| format.contains('%')),
        ".time",
        "`format` is a strftime pattern, such as \"%Y-%m-%d %H:%M:%S\"",
    )?;
    let default = TimePlan::new(field.as_deref());
    let max_delay = max_delay.map_or(default.max_delay, |delay| delay.0);
    let why = "with `max_delay = \"all\"` windows close at the end of input, and this source has none; give a duration";
    ensure(max_delay != TimePlan::DELAY_ALL || !source.is_endless(), ".time", why)?;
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
