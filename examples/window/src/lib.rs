//! Counts, sums and averages over tumbling, sliding or session windows, all chosen by config.

mod formula;
mod reader;
mod summary;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use tidemill_sdk::prelude::*;
use tidemill_sdk::window::{Span, Window, Windowing, Windows};

use formula::Formula;
use reader::Reader;
use summary::Summary;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    kind: Kind,
    size: Option<Span>,
    slide: Option<Span>,
    /// Whose calendar places days, weeks and months. The default is UTC.
    zone: Option<String>,
    gap: Option<Duration>,
    #[serde(default)]
    allowed_lateness: Duration,
    /// Output fields, each with a formula such as `count` or `sum(order.total)`.
    aggregates: BTreeMap<String, String>,
    /// Fields of the formulas that may be absent from every record.
    #[serde(default)]
    optional: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Tumbling,
    Sliding,
    Session,
}

impl Config {
    fn windowing(&self) -> Result<Windowing> {
        // Naming the default changes nothing, not even the name of the state.
        let zone = self.zone.as_deref().filter(|zone| !zone.eq_ignore_ascii_case("UTC"));
        let windowing = match (self.kind, self.size, self.slide, self.gap) {
            (Kind::Tumbling, Some(size), None, None) => Windowing::calendar(size, size, zone),
            (Kind::Sliding, Some(size), Some(slide), None) => Windowing::calendar(size, slide, zone),
            (Kind::Session, ..) if zone.is_some() => bail!("session windows follow their records, and take no `zone`"),
            (Kind::Session, None, None, Some(gap)) => Windowing::sessions(gap),
            (Kind::Tumbling, ..) => bail!("tumbling windows take `size`, and no `slide` or `gap`"),
            (Kind::Sliding, ..) => bail!("sliding windows take `size` and `slide`, and no `gap`"),
            (Kind::Session, ..) => bail!("session windows take `gap`, and no `size` or `slide`"),
        };
        Ok(windowing.allowed_lateness(self.allowed_lateness))
    }
}

struct Aggregate {
    name: String,
    formula: Formula,
}

impl Aggregate {
    fn parse(name: &str, formula: &str) -> Result<Self> {
        ensure!(
            !["key", "start", "end"].contains(&name),
            "every row already has a field `{name}`; choose another name"
        );
        Ok(Self { name: name.to_owned(), formula: Formula::parse(formula)? })
    }
}

/// Its fields come from the config, so it cannot derive `Serialize`.
struct Row {
    key: Key,
    window: Window<Summary>,
    aggregates: Rc<[Aggregate]>,
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(None)?;
        row.serialize_entry("key", &self.key)?;
        row.serialize_entry("start", &self.window.start)?;
        row.serialize_entry("end", &self.window.end)?;
        for aggregate in self.aggregates.iter() {
            row.serialize_entry(&aggregate.name, &self.window.value.answer(&aggregate.formula))?;
        }
        row.end()
    }
}

struct Windowed {
    aggregates: Rc<[Aggregate]>,
    reader: Reader,
    windows: Windows<Summary>,
    rows: Output<Row>,
    late: Output<Raw>,
}

impl Operator for Windowed {
    type Config = Config;
    type Input = Selected;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let aggregates = config.aggregates.iter().map(|(name, formula)| {
            let blame = |error: Error| error.at(format_args!("config key `aggregates.{name}`"));
            Aggregate::parse(name, formula).map_err(blame)
        });
        let aggregates: Rc<[Aggregate]> = aggregates.collect::<Result<_>>()?;
        let formulas = aggregates.iter().map(|aggregate| &aggregate.formula);
        Ok(Self {
            reader: Reader::new(setup, formulas, &config.optional)?,
            aggregates,
            windows: config.windowing()?.declare(setup, "windows")?,
            rows: setup.output(),
            late: setup.named_output("late"),
        })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let add = |summary: &mut Summary| self.reader.add(&record.value, summary);
        if self.windows.add(&record, add)?.is_late() {
            self.late.forward();
        }
        Ok(())
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        self.windows.on_timer(&fired, |window| {
            let row = Row { key: fired.key.clone(), aggregates: Rc::clone(&self.aggregates), window };
            self.rows.emit_at(row.window.time(), &row)
        })
    }
}

export!(Windowed);

#[cfg(test)]
mod tests;
